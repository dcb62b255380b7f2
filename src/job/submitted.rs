//! A job that has been submitted, and that this command waits for.

use std::path::PathBuf;

use ryarn_client::{ApplicationId, Client};

pub(super) struct Submitted<'a> {
    pub(super) client: &'a Client,
    pub(super) id: ApplicationId,
    /// Whether stdout is kept clear for the report in JSON.
    pub(super) as_json: bool,
    /// Where a private cluster keeps each application's outputs. It is unset for any other cluster.
    pub(super) private_outputs: Option<PathBuf>,
}

impl Submitted<'_> {
    pub(super) fn is_private(&self) -> bool {
        self.private_outputs.is_some()
    }
}

//! The records of schedules, and of what is kept so that an ended job can be run again.

use std::collections::BTreeMap;
use std::fmt;

use ryarn_common::token::Issue;
use ryarn_common::{ApplicationId, Digest, Schedule, Size, Time};
use serde::{Deserialize, Serialize};

/// Says that an ended job's description is in the history, and which uploads are kept for it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RerunRecord {
    pub(crate) id: ApplicationId,
    pub(crate) user: String,
    pub(crate) ended_at: Time,
    pub(crate) has_succeeded: bool,
    pub(crate) files: BTreeMap<Digest, Size>,
}

/// A schedule, by its owner and its name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ScheduleName {
    pub(crate) user: String,
    pub(crate) name: String,
}

impl ScheduleName {
    /// That of this user's schedule. Case and stray spaces make no other name.
    pub fn new(user: &str, name: &str) -> Self {
        Self { user: user.trim().into(), name: name.trim().to_ascii_lowercase() }
    }

    /// Stands for the name in a key, which must be plain.
    pub(super) fn digest(&self) -> Digest {
        Digest::of(format!("{}\0{}", self.user, self.name).as_bytes())
    }
}

impl fmt::Display for ScheduleName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "schedule {:.80} of {:.255}", self.name, self.user)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ScheduleRecord {
    pub(crate) user: String,
    pub(crate) schedule: Schedule,
    pub(crate) warrant: Warrant,
    /// Why it is paused, if it is.
    pub(crate) paused: Option<String>,
}

/// What is known of the token that added or last resumed a schedule. It outlasts that token's
/// expiry, but not its revocation.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Warrant {
    pub(crate) key: u32,
    pub(crate) issue: Option<Issue>,
    pub(crate) is_admin: bool,
    /// Whether `kerberos.users` had the owner then. Whoever it lacked was given a token instead.
    pub(crate) was_admitted: bool,
}

/// How far a schedule has come. It is apart from the schedule, which is large and seldom changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ProgressRecord {
    pub(crate) name: ScheduleName,
    /// No time up to this one is due any more. It goes back with a clock that is set back.
    pub(crate) cursor: Time,
    /// The furthest that the cursor had come when it went back.
    #[serde(default)]
    pub(crate) furthest: Time,
    /// The first and last of each run of times that have had their turn, and never get another.
    pub(crate) spent: Vec<(Time, Time)>,
    pub(crate) last_job: Option<(Time, ApplicationId)>,
    pub(crate) last_skip: Option<String>,
}

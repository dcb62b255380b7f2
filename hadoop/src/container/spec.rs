//! How a launch context travels to the launcher, inside a native launch.

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use prost::Message;
use ryarn_common::token::Secret;
use ryarn_common::{LaunchSpec, Program, Time};

use super::{resources, runtime, script};
use crate::client_conf::Tls;
use crate::credentials::{Credentials, STAGING_SERVICE, WEBHDFS_KIND, is_delegation};
use crate::format::FORMAT;
use crate::services;
use crate::wire::{LaunchContext, Token};

/// The word with which a node starts the launcher. Stored applications hold it.
pub const LAUNCHER: &str = "hadoop-container";
/// The launch context travels in variables, since arguments would show its tokens to anyone.
const CONTEXT_VARIABLE: &str = "RYARN_HADOOP_CONTEXT_";
/// The kernel allows one variable 128 KiB.
const PIECE_BYTES: usize = 90_000;
const MAX_CONTEXT_BYTES: usize = 360 << 10;
/// It holds a [`Tls`] in JSON.
pub(super) const TLS_VARIABLE: &str = "RYARN_HADOOP_TLS";
pub(super) const SUBMIT_TIME: &str = "APP_SUBMIT_TIME_ENV";
/// A client that passes on all its variables would pass on its user's token in this one.
pub(super) const TOKEN_VARIABLE: &str = "RYARN_TOKEN";

/// What a node must start, for this user's container, but for the files of its [image](runtime::image_of).
pub(crate) fn launch_spec(
    mut context: LaunchContext,
    user: &str,
    staging: &Secret,
) -> Result<LaunchSpec, String> {
    script::check(&context)?;
    services::check(&context)?;
    resources::check(&context.resources)?;
    let mut credentials = Credentials::read(&context.tokens)?;
    // Spark passes on all that it holds: a submitter its user's token, and a master its own.
    credentials.keep_own_only_if(is_delegation);
    context.environment.remove(TOKEN_VARIABLE);
    credentials.add(Token::new(staging, WEBHDFS_KIND, STAGING_SERVICE));
    context.tokens = credentials.to_bytes();
    let bytes = context.encode_to_vec();
    if bytes.len() > MAX_CONTEXT_BYTES {
        return Err(format!(
            "a container's commands, variables, tokens and list of resources may have {} KiB \
             together; put the bulk in a file, or many files in one archive",
            MAX_CONTEXT_BYTES >> 10
        ));
    }
    let mut spec = LaunchSpec::new(Program::Ryarn, [LAUNCHER.into(), FORMAT.to_string()]);
    let pieces = bytes.chunks(PIECE_BYTES).enumerate();
    spec.env.extend(pieces.map(|(at, it)| (format!("{CONTEXT_VARIABLE}{at}"), BASE64.encode(it))));
    spec.env.extend(["USER", "LOGNAME", "HADOOP_USER_NAME"].map(|it| (it.into(), user.into())));
    spec.keeps_files = true;
    runtime::apply(&context, &mut spec)?;
    Ok(spec)
}

pub(super) fn context_in(
    mut variable: impl FnMut(&str) -> Option<String>,
) -> Result<LaunchContext> {
    let pieces = (0..).map_while(|at| variable(&format!("{CONTEXT_VARIABLE}{at}")));
    let bytes = pieces.map(|it| BASE64.decode(it)).collect::<Result<Vec<_>, _>>()?.concat();
    Ok(LaunchContext::decode(&bytes[..])?)
}

/// The tokens that a launch of Hadoop's holds.
pub(crate) fn credentials_of(spec: &LaunchSpec) -> Option<Credentials> {
    Credentials::read(&context_in(|name| spec.env.get(name).cloned()).ok()?.tokens).ok()
}

/// Tells a launcher of the cluster's TLS. `authority` is `None` if there is none.
pub(crate) fn tell_of_tls(spec: &mut LaunchSpec, authority: Option<String>, is_required: bool) {
    let tls = authority.map(|authority| serde_json::json!(Tls { authority, is_required }));
    spec.env.extend(tls.map(|it| (TLS_VARIABLE.into(), it.to_string())));
}

/// What only a master is told.
pub(crate) fn tell_master(spec: &mut LaunchSpec, submitted_at: Time) {
    spec.env.insert(SUBMIT_TIME.into(), submitted_at.millis().to_string());
}

//! The exit of a container that its node has failed.

use nix::errno::Errno;
use ryarn_common::{Exit, ExitStatus};
use ryarn_process::supervisor::Stop;

/// The exit of a container for which the node could not `act`.
pub(crate) fn node_fault(act: &str, error: &std::io::Error) -> Exit {
    let remedy = match error.raw_os_error().map(Errno::from_raw) {
        Some(Errno::ENOSPC | Errno::EDQUOT) => "free some space on the node",
        Some(Errno::EMFILE | Errno::ENFILE) => "raise the node's limit on open files (ulimit -Hn)",
        Some(Errno::EAGAIN) => "raise the node's limit on processes (ulimit -u)",
        _ => "have an operator look at the node",
    };
    Exit::new(ExitStatus::NODE_FAULT, format!("the node could not {act}: {error}; {remedy}"))
}

/// Does a part of a container's preparation on another thread. A panic there is the node's fault.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Exit> + Send + 'static,
) -> Result<T, Exit> {
    let joined = tokio::task::spawn_blocking(work).await;
    joined.unwrap_or_else(|error| Err(node_fault("prepare its files", &error.into())))
}

/// Gives a part of a preparation up if its container is stopped. The core has the exit by then, and
/// ignores this one.
pub(crate) async fn unless_cancelled<T>(
    cancel: &Stop,
    work: impl Future<Output = Result<T, Exit>>,
) -> Result<T, Exit> {
    let outcome = cancel.run_until_cancelled(work).await;
    outcome.unwrap_or_else(|| Err(Exit::new(ExitStatus::ABORTED, "it was stopped")))
}

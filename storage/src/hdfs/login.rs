//! The principal as which a daemon reaches an HDFS that asks for Kerberos.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// Without it, HDFS is shown the ticket or the tokens that the process was started with.
pub(super) static LOGIN: OnceLock<(String, PathBuf)> = OnceLock::new();

/// It holds for the whole process, and only the first call counts.
pub fn log_in(principal: &str, keytab: &Path) {
    LOGIN.get_or_init(|| (principal.into(), keytab.into()));
}

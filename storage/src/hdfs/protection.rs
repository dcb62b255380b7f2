//! How well a connection to HDFS is protected, and how much the settings ask for.

use anyhow::{Context, Result};
use ryarn_config::Protection;

pub(super) const OF_CALLS: &str = "hadoop.rpc.protection";
pub(super) const OF_BLOCKS: &str = "dfs.data.transfer.protection";

/// By its name in DIGEST-MD5 (RFC 2831).
#[cfg(feature = "hdfs")]
pub(super) fn of_quality(name: &str) -> Option<Protection> {
    match name.trim() {
        "auth" => Some(Protection::Authentication),
        "auth-int" => Some(Protection::Integrity),
        "auth-conf" => Some(Protection::Privacy),
        _ => None,
    }
}

/// The weakest in the value of `key`. A server must agree to that, or to more.
pub(super) fn least(key: &str, list: &str) -> Result<Protection> {
    let all = list.split(',').filter(|it| !it.trim().is_empty()).map(|it| it.parse().ok());
    // One that is unknown is the least of all.
    let least: Option<Protection> = all.min().flatten();
    least.with_context(|| {
        format!("{key} is `{list}`; choose among authentication, integrity, privacy")
    })
}

/// Returns the best that a server offers, unless that is less than the `least` that `key` asks for.
pub(super) fn require(
    least: Protection,
    best: Option<Protection>,
    key: &str,
) -> Result<Protection> {
    best.filter(|it| *it >= least)
        .with_context(|| format!("it offers less than {least}; give both sides the same {key}"))
}

#[test]
fn the_weakest_of_a_list_counts_and_a_typo_is_not_taken_for_none() {
    assert_eq!(least("a", "privacy, Integrity").unwrap(), Protection::Integrity);
    for list in ["private", "privacy,none", ","] {
        assert!(least("a", list).unwrap_err().to_string().contains("choose among"));
    }
}

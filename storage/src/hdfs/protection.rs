//! How well a connection to HDFS is protected, and how much the settings ask for.

use anyhow::{Context, Result, ensure};

pub(super) const OF_CALLS: &str = "hadoop.rpc.protection";
pub(super) const OF_BLOCKS: &str = "dfs.data.transfer.protection";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Protection {
    #[default]
    Authentication,
    Integrity,
    Privacy,
}

impl Protection {
    pub(super) const ALL: [Self; 3] = [Self::Authentication, Self::Integrity, Self::Privacy];

    fn name(self) -> &'static str {
        ["authentication", "integrity", "privacy"][self as usize]
    }

    /// Its bit in GSSAPI's offers and choices (RFC 4752).
    pub(super) fn bit(self) -> u8 {
        1 << self as u8
    }

    /// By its name in DIGEST-MD5 (RFC 2831).
    #[cfg(feature = "hdfs")]
    pub(super) fn of_quality(name: &str) -> Option<Self> {
        let at = ["auth", "auth-int", "auth-conf"].iter().position(|it| *it == name.trim())?;
        Some(Self::ALL[at])
    }

    /// The weakest in the value of `key`. A server must agree to that, or to more.
    pub(super) fn least(key: &str, list: &str) -> Result<Self> {
        let find =
            |name: &str| Self::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(name));
        let all = list.split(',').map(str::trim).filter(|it| !it.is_empty()).map(find);
        // One that is unknown is the least of all.
        all.min().flatten().with_context(|| {
            format!("{key} is `{list}`; choose among {}", Self::ALL.map(Self::name).join(", "))
        })
    }

    /// Returns the best that a server offers, unless that is less than this, which `key` asks for.
    pub(super) fn require_of(self, best: Option<Self>, key: &str) -> Result<Self> {
        let least = self.name();
        ensure!(best >= Some(self), "it offers less than {least}; give both sides the same {key}");
        Ok(best.unwrap_or(self))
    }
}

#[test]
fn the_weakest_of_a_list_counts_and_a_typo_is_not_taken_for_none() {
    assert_eq!(Protection::least("a", "privacy, Integrity").unwrap(), Protection::Integrity);
    for list in ["private", "privacy,none", ","] {
        assert!(Protection::least("a", list).unwrap_err().to_string().contains("choose among"));
    }
}

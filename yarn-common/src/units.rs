//! Sizes, CPU shares and lengths of time, and how people write them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::ParseError;

/// An amount of memory or disk.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Size(u64);

/// An amount of CPU, in thousandths of a core.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Vcores(u64);

/// `count` mebibytes.
pub const fn mib(count: u64) -> Size {
    Size(count.saturating_mul(1 << 20))
}

/// `count` gibibytes.
pub const fn gib(count: u64) -> Size {
    Size(count.saturating_mul(1 << 30))
}

impl Size {
    /// No bytes.
    pub const ZERO: Self = Self(0);

    /// Exactly this many bytes.
    pub const fn from_bytes(bytes: u64) -> Self {
        Self(bytes)
    }

    /// The size in bytes.
    pub const fn bytes(self) -> u64 {
        self.0
    }

    /// The size in whole mebibytes, rounded down.
    pub const fn mib(self) -> u64 {
        self.0 >> 20
    }
}

impl Vcores {
    /// No CPU.
    pub const ZERO: Self = Self(0);

    /// This many whole cores.
    pub const fn cores(cores: u64) -> Self {
        Self(cores.saturating_mul(1000))
    }

    /// This many thousandths of a core.
    pub const fn from_millis(millis: u64) -> Self {
        Self(millis)
    }

    /// The amount in thousandths of a core.
    pub const fn millis(self) -> u64 {
        self.0
    }

    /// The amount in cores.
    pub fn as_f64(self) -> f64 {
        self.0 as f64 / 1000.0
    }
}

/// Splits `1.5 GiB` into its number and its unit, in lower case.
fn number_and_unit(text: &str) -> Option<(f64, String)> {
    let text = text.trim();
    let end = text.find(|it: char| !it.is_ascii_digit() && it != '.').unwrap_or(text.len());
    Some((text[..end].parse().ok()?, text[end..].trim().to_ascii_lowercase()))
}

/// Rounds to a whole number that a float holds exactly, so that sums cannot overflow either.
fn whole(amount: f64) -> Option<u64> {
    (amount < (1u64 << 53) as f64).then_some(amount.round() as u64)
}

impl FromStr for Size {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let read = || {
            let (number, unit) = number_and_unit(text)?;
            let shift = match unit.as_str() {
                "b" => 0,
                "k" | "kb" | "ki" | "kib" => 10,
                "" | "m" | "mb" | "mi" | "mib" => 20,
                "g" | "gb" | "gi" | "gib" => 30,
                "t" | "tb" | "ti" | "tib" => 40,
                "p" | "pb" | "pi" | "pib" => 50,
                _ => return None,
            };
            whole(number * (1u64 << shift) as f64).map(Self)
        };
        let remedy = "write one like 512M or 2G, below 8P (a bare number is MiB)";
        read().ok_or_else(|| ParseError::new(text, "a size", remedy))
    }
}

/// For people: rounded to two decimals.
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.0.max(1).ilog2() / 10).min(5);
        let amount = self.0 as f64 / (1u64 << (10 * power)) as f64;
        let unit = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power as usize];
        f.pad(&format!("{} {unit}", (amount * 100.0).round() / 100.0))
    }
}

impl FromStr for Vcores {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let read = || {
            let (cores, _) = number_and_unit(text).filter(|(_, unit)| unit.is_empty())?;
            let millis = whole(cores * 1000.0)?;
            ((millis as f64 - cores * 1000.0).abs() < 1e-4).then_some(Self(millis))
        };
        let remedy = "write one like 2 or 0.25, down to a thousandth";
        read().ok_or_else(|| ParseError::new(text, "a number of vcores", remedy))
    }
}

impl fmt::Display for Vcores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.as_f64().to_string())
    }
}

const TIME_UNITS: [(&str, u64); 5] =
    [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];

/// A whole number of GPUs or a part of one, in thousandths.
pub fn parse_gpus(text: &str) -> Result<u64, String> {
    let count = text.trim().parse::<f64>().ok().filter(|it| (0.0..=1e6).contains(it));
    let count = count.ok_or("write a number of GPUs, such as gpu=1, or a part, such as gpu=0.5")?;
    match (count * 1000.0).round() as u64 {
        0 if count > 0.0 => Err("the least part of a GPU is 0.001".into()),
        thousandths if thousandths > 1000 && thousandths % 1000 > 0 => Err(format!(
            "a container has whole GPUs or a part of one; ask for {} or for less than 1",
            count.ceil()
        )),
        thousandths => Ok(thousandths),
    }
}

/// Reads `90s`, `5m`, `250ms`, `1.5h`, `7d` or `1h30m`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, ParseError> {
    let is_number = |it: char| it.is_ascii_digit() || it == '.';
    let read = || {
        let (mut rest, mut sum, mut last_unit) = (text.trim(), 0.0, u64::MAX);
        loop {
            let unit_at = rest.find(|it| !is_number(it)).unwrap_or(rest.len());
            let end = rest[unit_at..].find(is_number).map_or(rest.len(), |it| unit_at + it);
            let (number, unit) = number_and_unit(&rest[..end])?;
            let unit = match unit.as_str() {
                "" if rest == text.trim() && end == rest.len() => "s",
                "sec" => "s",
                "min" => "m",
                other => other,
            };
            (_, last_unit) = *TIME_UNITS.iter().find(|it| it.0 == unit && it.1 < last_unit)?;
            (sum, rest) = (sum + number * last_unit as f64, &rest[end..]);
            if rest.is_empty() {
                return whole(sum).map(Duration::from_millis);
            }
        }
    };
    read().ok_or_else(|| ParseError::new(text, "a time", "write one like 90s, 5m, 1h30m or 250ms"))
}

/// Writes a time exactly, to the millisecond, in the form that [`parse_duration`] reads.
pub fn format_duration(duration: Duration) -> String {
    let millis = duration.as_millis() as u64;
    match TIME_UNITS.iter().find(|(_, unit)| millis > 0 && millis.is_multiple_of(*unit)) {
        Some((name, unit)) => format!("{}{name}", millis / unit),
        None => "0s".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary_in_any_spelling() {
        for text in ["2G", "2g", "2GiB", "2gb", " 2 GIB ", "2048", "2048M", "2097152k", "2.0G"] {
            assert_eq!(text.parse(), Ok(gib(2)), "{text}");
        }
        for text in ["", "G", "-1", "1X", "1e3", "1,5G", "1.2.3", "99999999999T", "NaN"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
        assert_eq!(mib(1536).to_string(), "1.5 GiB");
        assert_eq!(Size::ZERO.to_string(), "0 B");
    }

    #[test]
    fn vcores_go_down_to_a_thousandth() {
        for millis in 0..3000 {
            assert_eq!(Vcores(millis).to_string().parse(), Ok(Vcores(millis)));
        }
        for text in ["0.0001", "-1", "two", "1G"] {
            assert!(text.parse::<Vcores>().is_err(), "{text}");
        }
    }

    #[test]
    fn times_read_back() {
        for text in ["90s", "5m", "250ms", "2h", "7d", "0s"] {
            assert_eq!(format_duration(parse_duration(text).unwrap()), text);
        }
        assert_eq!(parse_duration("30"), Ok(Duration::from_secs(30)));
        assert_eq!(parse_duration("1h 30M"), Ok(Duration::from_secs(5400)));
        for text in ["soon", "", "1h30", "1 30", "30m1h", "1m1m", "01:30:00"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}

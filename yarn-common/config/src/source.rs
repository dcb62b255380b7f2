//! What every reader shares: bounded reading, line numbers and guesses at misspelt keys.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::{ConfigError, Origin};
use ryarn_common::{Size, decode_text, mib};

const MAX_FILE_SIZE: Size = mib(16);

/// Reads a configuration file, of at most 16 MiB.
pub fn read_file(path: &Path) -> Result<Vec<u8>, ConfigError> {
    let origin = Origin::file(path);
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_SIZE.bytes() + 1).read_to_end(&mut bytes))
        .map_err(|error| origin.error(format!("cannot read it: {error}")))?;
    if bytes.len() as u64 > MAX_FILE_SIZE.bytes() {
        return Err(origin.error(format!("a configuration file has at most {MAX_FILE_SIZE}")));
    }
    Ok(bytes)
}

/// The same, as text.
pub fn read_text(path: &Path) -> Result<String, ConfigError> {
    decode_text(&read_file(path)?).map_err(|error| Origin::file(path).error(error))
}

/// The one of `known` that `key` is probably a misspelling of.
pub fn closest<'a>(key: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |text: &str| text.to_lowercase().replace(['-', '_'], "");
    let key = plain(key);
    let allowed = (key.len() / 4).clamp(1, 3);
    let alike = known.into_iter().filter_map(|it| {
        let known = plain(it);
        let near = known.len().abs_diff(key.len()) <= allowed;
        near.then(|| (strsim::osa_distance(&key, &known), it))
    });
    alike.filter(|(distance, _)| *distance <= allowed).min().map(|(_, it)| it)
}

/// Finds the line of an offset in a text.
pub struct Lines(Vec<usize>);

impl Lines {
    pub fn of(text: &str) -> Self {
        Self(text.match_indices('\n').map(|(at, _)| at).collect())
    }

    pub fn at(&self, offset: usize) -> u32 {
        1 + self.0.partition_point(|end| *end < offset) as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_file_is_refused() {
        assert!(read_file(Path::new("/dev/zero")).unwrap_err().to_string().contains("16 MiB"));
    }
}

//! The file of `--each`.

use std::io::Read;
use std::path::Path;

use anyhow::{Result, bail};
use ryarn_common::decode_text;
use ryarn_shell::{MAX_ITEM_BYTES, MAX_TASKS};

const MAX_ITEMS_BYTES: u64 = 256 << 20;

/// The lines that are not blank, trimmed.
pub(super) fn read(path: &Path) -> Result<String> {
    let source: Box<dyn Read> = if path == Path::new("-") {
        Box::new(std::io::stdin())
    } else {
        Box::new(std::fs::File::open(path)?)
    };
    let mut bytes = Vec::new();
    if source.take(MAX_ITEMS_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_ITEMS_BYTES {
        bail!("it is larger than 256 MiB; split it, or list files that hold the items");
    }
    let text = decode_text(&bytes)?;
    if let Some(long) = text.lines().position(|line| line.len() > MAX_ITEM_BYTES) {
        bail!(
            "line {} is longer than 120 KiB, which no variable can hold; ship such data with --file",
            long + 1
        );
    }
    let items: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    match items.len() {
        0 => bail!("it is empty, so there is nothing to run; put one item on each line"),
        count if count > MAX_TASKS as usize => {
            bail!("it has more than {MAX_TASKS} lines; split it")
        }
        _ => Ok(items.join("\n")),
    }
}

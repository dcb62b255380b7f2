//! The file `ends` in an application's logs: one line of JSON for each container that has ended.
//!
//! It lets a reader that comes late, or after a restart, tell a whole run's output from a part.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use ryarn_common::ApplicationId;
use ryarn_common::protocol::ContainerEnd;

use crate::files::make_private_dir;
use crate::layout::Layout;

const FILE: &str = "ends";
/// These come out of the descriptors that the NodeManager keeps back for itself.
const MOST_OPEN: usize = 8;

/// A line that a full disk has cut short is passed over.
pub(super) fn read(folder: &Path) -> Vec<ContainerEnd> {
    let bytes = fs::read(folder.join(FILE)).unwrap_or_default();
    bytes.split(|it| *it == b'\n').flat_map(serde_json::from_slice).collect()
}

/// Appends ends. A busy application's file stays open, so an end costs one `write`.
#[derive(Default)]
pub(super) struct EndsWriter {
    open: Vec<(ApplicationId, File)>,
    line: Vec<u8>,
}

impl EndsWriter {
    /// The line is in the file when this returns, and so before a reader or the keeper hears of it.
    pub(super) fn append(&mut self, layout: &Layout, end: &ContainerEnd) -> io::Result<()> {
        let application = end.container.application();
        self.line.clear();
        serde_json::to_writer(&mut self.line, end)?;
        self.line.push(b'\n');
        if let Some((_, file)) = self.open.iter_mut().find(|(id, _)| *id == application) {
            return file.write_all(&self.line);
        }
        let folder = layout.logs_of(application);
        let open = || File::options().append(true).create(true).open(folder.join(FILE));
        let mut file = open().or_else(|_| make_private_dir(&folder).and_then(|()| open()))?;
        file.write_all(&self.line)?;
        if self.open.len() == MOST_OPEN {
            self.open.remove(0);
        }
        self.open.push((application, file));
        Ok(())
    }

    /// A file that a cleaner has removed is made again by the first end after this.
    pub(super) fn close_files(&mut self) {
        self.open.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_end_is_in_its_applications_file_at_once_however_many_take_turns() {
        let root = tempfile::tempdir().unwrap();
        let layout = Layout::create(root.path(), false).unwrap();
        let mut writer = EndsWriter::default();
        let mut append = |number: usize, closes: bool| {
            let mut end = ContainerEnd::default();
            end.container.attempt.application.number = number as u32;
            writer.append(&layout, &end).unwrap();
            assert!(writer.open.len() <= MOST_OPEN);
            if closes {
                writer.close_files();
            }
            read(&layout.logs_of(end.container.application())).len()
        };
        for earlier in [0, 2] {
            for number in 0..=MOST_OPEN {
                let counts = [append(number, false), append(number, false)];
                assert_eq!(counts, [earlier + 1, earlier + 2]);
            }
        }
        assert_eq!(append(0, true), 5);
        fs::remove_dir_all(layout.logs()).unwrap();
        assert_eq!(append(0, false), 1);
    }
}

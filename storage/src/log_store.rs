//! The logs of ended applications, where they outlast their nodes. `docs/formats.md` has the format.
//!
//! Invariant: a file is whole or absent. Nodes write, and the ResourceManager reads and removes. It
//! also writes for pools' nodes.

use std::io::{BufRead, BufReader, BufWriter, Read, Write};

use anyhow::{Context, Result, bail, ensure};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use ryarn_common::protocol::LogChunk;
use ryarn_common::{ApplicationId, NodeId, Time};

use crate::{Access, Location, NewFile, Storage};

const MAGIC: &str = "ryarn-logs";
const VERSION: u32 = 1;
const MAX_LINE_BYTES: u64 = 256;
const MAX_CHUNK_BYTES: usize = 2 << 20;

/// One cluster's folder of logs.
#[derive(Clone)]
pub struct LogStore {
    storage: Storage,
    root: Location,
}

/// One node's logs of one application, being written.
pub struct NewLogFile {
    storage: Storage,
    staged: Location,
    target: Location,
    file: GzEncoder<BufWriter<Box<dyn NewFile>>>,
}

/// The same, being read: the copy of each machine that has been that node, one after another.
pub struct LogFile {
    storage: Storage,
    open: GzFile,
    rest: Vec<(Location, u64)>,
}

struct GzFile(BufReader<GzDecoder<Box<dyn Read + Send>>>);

impl LogStore {
    /// Applications are spread over this many folders.
    pub const BUCKETS: u32 = 256;

    /// With the keys in this process's variables. It contacts nothing yet.
    pub fn at(root: &str) -> Result<Self> {
        Ok(Self::new(Storage::new(Access::from_env(&Default::default())), root.parse()?))
    }

    pub fn new(storage: Storage, root: Location) -> Self {
        Self { storage, root }
    }

    fn folder(&self, application: ApplicationId) -> Location {
        self.root.join(&format!("{}/{application}", application.number % Self::BUCKETS))
    }

    /// HDFS allows no colon in a name.
    fn file(&self, application: ApplicationId, node: &NodeId) -> Location {
        self.folder(application).join(&format!("{}.gz", node.as_str().replace(':', "_")))
    }

    /// One of a pool's machines after another may have a node's id, so each has a file of its own.
    fn machines(&self, application: ApplicationId, node: &NodeId) -> Location {
        self.folder(application).join(&node.as_str().replace(':', "_"))
    }

    /// It replaces an earlier copy once it is finished.
    pub fn create(&self, application: ApplicationId, node: &NodeId) -> Result<NewLogFile> {
        self.create_in(self.folder(application), self.file(application, node))
    }

    /// The same for a node on one of a pool's machines.
    pub fn create_for(
        &self,
        application: ApplicationId,
        node: &NodeId,
        machine: &str,
    ) -> Result<NewLogFile> {
        let folder = self.machines(application, node);
        self.create_in(folder.clone(), folder.join(&format!("{machine}.gz")))
    }

    /// Its folder, if it is on this machine's file system.
    pub fn local_path(&self) -> Option<&std::path::Path> {
        self.root.local_path()
    }

    fn create_in(&self, folder: Location, target: Location) -> Result<NewLogFile> {
        let staged = folder.join(&format!("_{}.{}", target.name(), Time::wall().millis()));
        let system = self.storage.system(&folder)?;
        let stage = || {
            system.make_private_folders(&self.root)?;
            system.make_folders(&folder)?;
            let file = BufWriter::new(system.stage(&staged, &target)?);
            let mut file = GzEncoder::new(file, Compression::fast());
            writeln!(file, "{MAGIC} {VERSION}")?;
            anyhow::Ok(file)
        };
        let file = stage().with_context(|| format!("cannot write in {folder}"))?;
        Ok(NewLogFile { storage: self.storage.clone(), staged, target, file })
    }

    pub fn open(&self, application: ApplicationId, node: &NodeId) -> Result<Option<LogFile>> {
        let at = self.file(application, node);
        let mut files = self.files_of_machines(application, node)?;
        files.extend(self.storage.stat(&at)?.map(|entry| (at, entry.size)));
        LogFile::new(self.storage.clone(), files)
    }

    /// The copies of the pools' machines that had the node's id, other than the one that has it now.
    pub fn open_forerunners(
        &self,
        application: ApplicationId,
        node: &NodeId,
        machine: Option<&str>,
    ) -> Result<Option<LogFile>> {
        let mut files = self.files_of_machines(application, node)?;
        files.retain(|(at, _)| at.name().strip_suffix(".gz") != machine);
        LogFile::new(self.storage.clone(), files)
    }

    fn files_of_machines(
        &self,
        application: ApplicationId,
        node: &NodeId,
    ) -> Result<Vec<(Location, u64)>> {
        let all = self.storage.list_if_present(&self.machines(application, node))?;
        let all = all.into_iter().map(|it| (it.location, it.size));
        Ok(all.filter(|(at, _)| !at.name().starts_with('_')).collect())
    }

    pub fn remove(&self, application: ApplicationId) -> Result<()> {
        let folder = self.folder(application);
        let removed = self.storage.system(&folder)?.discard(&folder);
        removed.with_context(|| format!("cannot remove {folder}"))
    }

    /// The applications that have logs in one bucket.
    pub fn applications(&self, bucket: u32) -> Result<Vec<ApplicationId>> {
        let all = self.storage.list_if_present(&self.root.join(&bucket.to_string()))?;
        Ok(all.iter().flat_map(|it| it.location.name().parse()).collect())
    }
}

impl NewLogFile {
    pub fn append(&mut self, chunk: &LogChunk) -> Result<()> {
        let LogChunk { container, stream, offset, data, end } = chunk;
        let (length, rest) = (data.len(), if *end { "end" } else { "more" });
        let line = format!("{container} {stream} {offset} {length} {rest}\n");
        let written = self.file.write_all(line.as_bytes()).and_then(|()| self.file.write_all(data));
        written.with_context(|| format!("cannot write {}", self.staged))
    }

    pub fn finish(self) -> Result<()> {
        let Self { storage, staged, target, file } = self;
        let finish = || {
            file.finish()?.into_inner().map_err(|it| it.into_error())?.finish()?;
            storage.system(&target)?.promote(&staged, &target)
        };
        finish().with_context(|| format!("cannot write {target}"))
    }

    /// What this fails to remove goes with the application's folder.
    pub fn abandon(self) {
        drop(self.file);
        let _ = self.storage.system(&self.staged).and_then(|it| it.discard(&self.staged));
    }
}

impl LogFile {
    fn new(storage: Storage, mut rest: Vec<(Location, u64)>) -> Result<Option<Self>> {
        rest.reverse();
        let first = rest.pop().map(|it| GzFile::open(&storage, it)).transpose()?;
        Ok(first.map(|open| Self { storage, open, rest }))
    }

    /// `None` at the end, once each file's checksum has been found right.
    pub fn next_chunk(&mut self) -> Result<Option<LogChunk>> {
        loop {
            let chunk = self.open.next_chunk()?;
            match self.rest.pop_if(|_| chunk.is_none()) {
                Some(next) => self.open = GzFile::open(&self.storage, next)?,
                None => return Ok(chunk),
            }
        }
    }
}

impl GzFile {
    fn open(storage: &Storage, (at, size): (Location, u64)) -> Result<Self> {
        Self::new(storage.open(&at, 0..size)?).with_context(|| format!("cannot read {at}"))
    }

    fn new(source: Box<dyn Read + Send>) -> Result<Self> {
        let mut file = Self(BufReader::new(GzDecoder::new(source)));
        let line = file.line()?;
        let version = line.strip_prefix(MAGIC).and_then(|it| it.trim().parse::<u32>().ok());
        let version = version.context("it is not a file of ryarn's logs")?;
        ensure!(
            version <= VERSION,
            "it has format {version}, but this ryarn reads only up to {VERSION}; upgrade ryarn"
        );
        Ok(file)
    }

    fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        (&mut self.0).take(MAX_LINE_BYTES).read_line(&mut line).context("it is damaged")?;
        Ok(line)
    }

    fn next_chunk(&mut self) -> Result<Option<LogChunk>> {
        let line = self.line()?;
        let mut read = || match line.split_whitespace().collect::<Vec<_>>()[..] {
            [] => Ok(None),
            [container, stream, offset, length, rest] => {
                let length = length.parse()?;
                ensure!(length <= MAX_CHUNK_BYTES, "a piece is too long");
                let mut data = vec![0; length];
                self.0.read_exact(&mut data)?;
                let (container, stream) = (container.parse()?, stream.parse()?);
                let (offset, data, end) = (offset.parse()?, data.into(), rest == "end");
                Ok(Some(LogChunk { container, stream, offset, data, end }))
            }
            _ => bail!("a piece has no heading"),
        };
        read().context("it is damaged")
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    const FORMAT_1: &str = include_str!("../fixtures/logs-1.txt");

    fn read_all(mut file: LogFile) -> Result<Vec<LogChunk>> {
        std::iter::from_fn(|| file.next_chunk().transpose()).collect()
    }

    fn read_text(text: &str, lost_bytes: usize) -> Result<Vec<LogChunk>> {
        let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
        packed.write_all(text.as_bytes())?;
        let mut packed = packed.finish()?;
        packed.truncate(packed.len() - lost_bytes);
        let mut file = GzFile::new(Box::new(std::io::Cursor::new(packed)))?;
        std::iter::from_fn(|| file.next_chunk().transpose()).collect()
    }

    #[test]
    fn format_1_opens_and_a_newer_or_a_cut_file_is_refused() {
        let chunks = read_text(FORMAT_1, 0).unwrap();
        let seen: Vec<_> = chunks.iter().map(|it| (it.offset, &it.data[..], it.end)).collect();
        assert_eq!(seen, [(0, &b"one\n"[..], false), (4, b"two\n", true), (70, b"oops\n", true)]);
        let newer = read_text(&FORMAT_1.replace("ryarn-logs 1", "ryarn-logs 2"), 0).unwrap_err();
        assert!(newer.to_string().starts_with("it has format 2"));
        assert!((1..40).all(|lost| read_text(FORMAT_1, lost).is_err()));
    }

    #[test]
    fn machines_that_had_one_node_id_each_keep_their_copy() {
        let folder = tempfile::tempdir().unwrap();
        let store = LogStore::at(folder.path().to_str().unwrap()).unwrap();
        let (chunks, node) = (read_text(FORMAT_1, 0).unwrap(), NodeId::new("host", 1));
        let application = chunks[0].container.application();
        for (machine, own) in
            [("p-1-1", &chunks[..1]), ("p-1-1", &chunks[..2]), ("p-1-2", &chunks[2..])]
        {
            let mut file = store.create_for(application, &node, machine).unwrap();
            own.iter().for_each(|chunk| file.append(chunk).unwrap());
            file.finish().unwrap();
        }
        assert_eq!(read_all(store.open(application, &node).unwrap().unwrap()).unwrap(), chunks);
        let earlier = store.open_forerunners(application, &node, Some("p-1-2")).unwrap();
        assert_eq!(read_all(earlier.unwrap()).unwrap(), chunks[..2]);
    }

    #[test]
    fn a_copy_is_private_and_appears_only_when_it_is_whole() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().join("cluster_1");
        let store = LogStore::at(root.to_str().unwrap()).unwrap();
        let (chunks, node) = (read_text(FORMAT_1, 0).unwrap(), NodeId::new("host", 1));
        let application = chunks[0].container.application();
        let mut file = store.create(application, &node).unwrap();
        chunks.iter().for_each(|chunk| file.append(chunk).unwrap());
        assert!(store.open(application, &node).unwrap().is_none());
        file.finish().unwrap();
        assert_eq!(read_all(store.open(application, &node).unwrap().unwrap()).unwrap(), chunks);
        assert_eq!(root.metadata().unwrap().permissions().mode() & 0o777, 0o700);
        assert_eq!(store.applications(7).unwrap(), [application]);
        store.remove(application).unwrap();
        assert_eq!(store.applications(7).unwrap(), []);
    }
}

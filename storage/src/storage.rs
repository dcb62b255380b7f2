//! One way in to every store, which connects to each when it is first used.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail};
use ryarn_process::sync::lock;

use crate::file_system::FileSystem;
use crate::location::Store;
use crate::{Access, Block, Entry, Location};

/// A way in to every store. Clones share their connections.
#[derive(Clone, Default)]
pub struct Storage {
    access: Arc<Access>,
    connected: Arc<Mutex<HashMap<Store, Arc<dyn FileSystem>>>>,
}

impl Storage {
    pub fn new(access: Access) -> Self {
        Self { access: Arc::new(access), connected: Arc::default() }
    }

    pub fn access(&self) -> &Access {
        &self.access
    }

    /// What is at a location, if anything.
    pub fn stat(&self, at: &Location) -> Result<Option<Entry>> {
        self.system(at)?.stat(at).with_context(|| format!("cannot look at {at}"))
    }

    /// What a folder holds, in the order of the names.
    pub fn list(&self, folder: &Location) -> Result<Vec<Entry>> {
        let listed = self.system(folder)?.list(folder);
        let mut entries = listed.with_context(|| format!("cannot list {folder}"))?;
        entries.sort_by(|a, b| a.location.cmp(&b.location));
        Ok(entries)
    }

    /// The same, but a folder that does not exist holds nothing.
    pub(crate) fn list_if_present(&self, folder: &Location) -> Result<Vec<Entry>> {
        self.stat(folder)?.map_or(Ok(Vec::new()), |_| self.list(folder))
    }

    /// Reads from the start of `wanted` to the end of the file; its end only limits read-ahead.
    pub fn open(&self, file: &Location, wanted: Range<u64>) -> Result<Box<dyn Read + Send>> {
        self.open_version(file, wanted, None)
    }

    /// Names a file's content as it is now, for [`Self::open_version`]. It fails if a local file
    /// cannot be read.
    pub fn pin(&self, file: &Entry) -> Result<String> {
        let at = &file.location;
        self.system(at)?.pin(file).with_context(|| format!("cannot read {at}"))
    }

    /// Like [`Self::open`], but it is an error to read any other version than the pinned one.
    pub fn open_version(
        &self,
        file: &Location,
        wanted: Range<u64>,
        version: Option<&str>,
    ) -> Result<Box<dyn Read + Send>> {
        let opened = self.system(file)?.open(file, wanted, version);
        opened.with_context(|| format!("cannot read {file}"))
    }

    /// Copies a file, or a folder with all that it holds, to a local path that does not exist yet.
    /// As in Hadoop, every copy gets the run bit, for which the remote stores have no place.
    pub fn download(&self, from: &Location, to: &Path) -> Result<()> {
        let entry = self.stat(from)?.with_context(|| format!("{from} does not exist"))?;
        self.download_entry(&entry, to)
    }

    /// Some S3 servers list a folder that has been emptied, and yet say that it does not exist.
    fn download_entry(&self, entry: &Entry, to: &Path) -> Result<()> {
        let from = &entry.location;
        if entry.is_folder {
            std::fs::create_dir(to)?;
            let mut children = self.list(from)?.into_iter().filter(|it| it.location.name() != "..");
            return children
                .try_for_each(|it| self.download_entry(&it, &to.join(it.location.name())));
        }
        let mut copy = File::options().write(true).create_new(true).mode(0o755).open(to)?;
        let copied = std::io::copy(&mut self.open(from, 0..entry.size)?, &mut copy);
        copied.map(drop).with_context(|| format!("cannot copy {from} to {}", to.display()))
    }

    /// Refuses a file that a reader could not follow to its end.
    pub fn require_readable(&self, file: &Entry) -> Result<()> {
        let checked = self.system(&file.location)?.require_readable(file);
        checked.with_context(|| format!("cannot read {}", file.location))
    }

    /// Where a file's data is. It is a hint, and empty where the store will not say.
    pub fn blocks(&self, file: &Entry) -> Vec<Block> {
        self.system(&file.location).map(|it| it.blocks(file)).unwrap_or_default()
    }

    pub(crate) fn system(&self, at: &Location) -> Result<Arc<dyn FileSystem>> {
        let mut connected = lock(&self.connected);
        if let Some(system) = connected.get(at.store()) {
            return Ok(system.clone());
        }
        let system = self.connect(at.store()).with_context(|| format!("cannot use {at}"))?;
        connected.insert(at.store().clone(), system.clone());
        Ok(system)
    }

    fn connect(&self, store: &Store) -> Result<Arc<dyn FileSystem>> {
        let access = &*self.access;
        if let Some(cause) = access.unreadable.as_ref().filter(|_| *store != Store::Local) {
            bail!("{cause}");
        }
        Ok(match store {
            Store::Local => Arc::new(crate::local::Local::new(access)),
            #[cfg(feature = "s3")]
            Store::S3(bucket) => Arc::new(crate::s3::S3::new(bucket, &access.s3)?),
            #[cfg(not(feature = "s3"))]
            Store::S3(_) => bail!("this program was built without the cargo feature `s3`"),
            #[cfg(feature = "hdfs")]
            Store::Hdfs(server) => Arc::new(crate::hdfs::Hdfs::new(server, access)?),
            #[cfg(not(feature = "hdfs"))]
            Store::Hdfs(_) => {
                bail!("this program was built without the cargo feature `hdfs`")
            }
        })
    }
}

//! HDFS, through hdfs-native.

use std::io::{self, Read, Write};
use std::ops::Range;
use std::sync::Mutex;

use anyhow::{Result, ensure};
use bytes::Bytes;
use hdfs_native::acl::AclEntryScope;
use hdfs_native::client::FileStatus;
use hdfs_native::file::FileWriter;
use hdfs_native::{Client, ClientBuilder, HdfsError, WriteOptions};
use ryarn_process::sync::lock;

use super::data_nodes::DataNodes;
use super::login::LOGIN;
use super::name_nodes::NameNodes;
use super::open_block::OpenBlock;
use super::relay;
use super::settings::HdfsSettings;
use crate::file_system::{FileSystem, check_version};
use crate::remote::{RangeReader, block_on};
use crate::{Access, Block, Entry, Location, NewFile};

const DEFAULT_UMASK: u32 = 0o022;
/// A path with no files beneath it, so that hdfs-native reads none of the node's own.
const NO_FOLDER: &str = "/dev/null";

pub(crate) struct Hdfs {
    client: Client,
    settings: HdfsSettings,
    umask: u32,
    /// Dropped at its first failure, so that a server that will not say is asked only once.
    locator: Mutex<Option<NameNodes>>,
    data_nodes: Mutex<DataNodes>,
}

impl Hdfs {
    pub(crate) fn new(server: &str, access: &Access) -> Result<Self> {
        let settings = HdfsSettings::new(server, &access.hdfs)?;
        let (server, properties) = match settings.has_kerberos {
            true => relay::interpose(&settings)?,
            false => (settings.server.clone(), settings.properties.clone()),
        };
        let mut builder = ClientBuilder::new()
            .with_url(format!("hdfs://{server}"))
            .with_config_dir(NO_FOLDER)
            .with_config(properties);
        let login = LOGIN.get().filter(|_| settings.has_kerberos);
        if let Some((principal, keytab)) = login {
            builder = builder
                .with_kerberos_principal(principal)
                .with_kerberos_keytab(keytab.to_string_lossy());
        } else if let Some(user) = access.hdfs.user.as_ref().filter(|_| !settings.has_kerberos) {
            // With Kerberos this would be a user to impersonate.
            builder = builder.with_user(user);
        }
        let locator = Some(NameNodes::new(&settings, None));
        Ok(Self {
            client: block_on(async { builder.build() })?,
            settings,
            umask: access.umask.unwrap_or(DEFAULT_UMASK),
            locator: Mutex::new(locator),
            data_nodes: Mutex::default(),
        })
    }

    /// The mode to ask for in an existing folder. Hadoop's client sends it both with and without
    /// the umask, and the NameNode takes the latter under a default ACL; hdfs-native sends one.
    fn mode_in(&self, folder: &Location, most: u32) -> Result<u32> {
        let entries = match block_on(self.client.get_acl_status(folder.path())) {
            // The server has no ACLs, or the call that follows fails for the same cause.
            Err(HdfsError::RPCError(..)) => Vec::new(),
            status => status.map_err(plain)?.entries,
        };
        let has_default = entries.iter().any(|it| it.scope == AclEntryScope::Default);
        Ok(if has_default && self.settings.inherits_acls { most } else { most & !self.umask })
    }

    fn create(&self, file: &Location, overwrite: bool) -> Result<Box<dyn NewFile>> {
        let options = WriteOptions {
            block_size: self.settings.block_size,
            replication: self.settings.replication,
            permission: self.mode_in(&file.parent(), 0o666)?,
            overwrite,
            create_parent: false,
        };
        Ok(Box::new(HdfsFile(block_on(self.client.create(file.path(), options)).map_err(plain)?)))
    }
}

/// It has no size, since a file that is open grows, and what has been written stays as it is.
fn version(status: &FileStatus) -> String {
    status.modification_time.to_string()
}

fn entry(location: Location, status: &FileStatus) -> Entry {
    Entry {
        location,
        is_folder: status.isdir,
        size: status.length as u64,
        block_size: status.blocksize.filter(|it| *it > 0),
        modified: Some(ryarn_common::Time::from_millis(status.modification_time)),
        version: version(status),
    }
}

/// The NameNode's own message says why, and is followed by a Java stack that does not.
fn plain(error: HdfsError) -> anyhow::Error {
    match error {
        HdfsError::RPCError(_, message) | HdfsError::FatalRPCError(_, message) => {
            anyhow::anyhow!("{}", message.lines().next().unwrap_or_default())
        }
        HdfsError::GSSAPIError(_, _, words) => {
            ryarn_kerberos::failure(&words).context("no ticket for it")
        }
        error => anyhow::anyhow!("{error:?}"),
    }
}

impl FileSystem for Hdfs {
    fn stat(&self, at: &Location) -> Result<Option<Entry>> {
        match block_on(self.client.get_file_info(at.path())) {
            Err(HdfsError::FileNotFound(_)) => Ok(None),
            found => Ok(Some(entry(at.clone(), &found.map_err(plain)?))),
        }
    }

    fn list(&self, folder: &Location) -> Result<Vec<Entry>> {
        let listed = block_on(self.client.list_status(folder.path(), false)).map_err(plain)?;
        Ok(listed.iter().map(|it| entry(folder.root().join(&it.path), it)).collect())
    }

    fn open(
        &self,
        file: &Location,
        wanted: Range<u64>,
        expected: Option<&str>,
    ) -> Result<Box<dyn Read + Send>> {
        let reader = block_on(self.client.read(file.path())).map_err(plain)?;
        let (start, length) = (wanted.start, reader.file_length() as u64);
        let whole_blocks = RangeReader::new(wanted, length, move |range| {
            let length = (range.end - range.start) as usize;
            block_on(reader.read_range(range.start as usize, length)).map_err(plain)
        });
        let (client, path) = (self.client.clone(), file.path().to_owned());
        let status = move || block_on(client.get_file_info(&path)).map_err(plain);
        let first = status()?;
        check_version(&version(&first), expected)?;
        // Only a file whose known blocks are all full, or that was opened to append, has an open one.
        let may_be_open =
            length.is_multiple_of(first.blocksize.unwrap_or(1)) || first.length as u64 != length;
        if !may_be_open || self.settings.has_kerberos {
            return Ok(Box::new(whole_blocks));
        }
        Ok(Box::new(whole_blocks.chain(OpenBlock {
            name_nodes: NameNodes::new(&self.settings, None),
            user: self.settings.user.clone(),
            uses_host_names: self.settings.uses_host_names,
            path: file.path().into(),
            position: start.max(length),
            check: Box::new(move || check_version(&version(&status()?), Some(&version(&first)))),
            fetched: Bytes::new(),
        })))
    }

    /// With Kerberos, a reader stops at the last whole block, which is mostly within a record.
    fn require_readable(&self, file: &Entry) -> Result<()> {
        if self.settings.has_kerberos {
            let mut locator = lock(&self.locator);
            let locator = locator.get_or_insert_with(|| NameNodes::new(&self.settings, None));
            let located = locator.locate(file.location.path(), file.size, 1)?;
            ensure!(!located.is_open, "it is still being written; wait until it is closed");
            located
                .last
                .iter()
                .try_for_each(|it| lock(&self.data_nodes).check(&self.settings, it))?;
        }
        Ok(())
    }

    fn blocks(&self, file: &Entry) -> Vec<Block> {
        let mut locator = lock(&self.locator);
        let located =
            locator.as_mut().and_then(|it| it.locate(file.location.path(), 0, file.size).ok());
        locator.take_if(|_| located.is_none());
        located.into_iter().flat_map(|it| it.blocks).map(Block::from).collect()
    }

    fn make_folders(&self, folder: &Location) -> Result<()> {
        let mut existing = folder.clone();
        while !existing.name().is_empty() && self.stat(&existing)?.is_none() {
            existing = existing.parent();
        }
        let mode = self.mode_in(&existing, 0o777)?;
        block_on(self.client.mkdirs(folder.path(), mode, true)).map_err(plain)
    }

    fn make_private_folders(&self, folder: &Location) -> Result<()> {
        block_on(self.client.mkdirs(folder.path(), 0o700, true)).map_err(plain)
    }

    fn make_folder(&self, folder: &Location) -> Result<bool> {
        // HDFS has no exclusive way to make a folder, so this leaves one round trip open.
        if self.stat(folder)?.is_some() {
            return Ok(false);
        }
        let mode = self.mode_in(&folder.parent(), 0o777)?;
        block_on(self.client.mkdirs(folder.path(), mode, false)).map_err(plain)?;
        Ok(true)
    }

    fn stage(&self, staged: &Location, _target: &Location) -> Result<Box<dyn NewFile>> {
        self.create(staged, false)
    }

    fn promote(&self, staged: &Location, target: &Location) -> Result<()> {
        block_on(self.client.rename(staged.path(), target.path(), true)).map_err(plain)
    }

    fn touch(&self, file: &Location) -> Result<()> {
        self.create(file, true)?.finish()
    }

    fn discard(&self, folder: &Location) -> Result<()> {
        block_on(self.client.delete(folder.path(), true)).map_err(plain)?;
        ensure!(self.stat(folder)?.is_none(), "it is still there");
        Ok(())
    }

    fn remove_if_empty(&self, folder: &Location) -> Result<()> {
        if self.list(folder)?.is_empty() {
            block_on(self.client.delete(folder.path(), false)).map_err(plain)?;
        }
        Ok(())
    }
}

struct HdfsFile(FileWriter);

impl Write for HdfsFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = block_on(self.0.write_bytes(Bytes::copy_from_slice(bytes)));
        written.map_err(|it| io::Error::other(plain(it).to_string()))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl NewFile for HdfsFile {
    fn finish(mut self: Box<Self>) -> Result<()> {
        block_on(self.0.close()).map_err(plain)
    }
}

//! An image whose tag has been resolved, wherever it comes from.

use std::path::PathBuf;

use anyhow::{Result, bail};
use bytes::Bytes;
use ryarn_common::{Digest, ShippedFile, Size};
use ryarn_process::home::write_private;
use tokio::sync::mpsc;

use crate::archive::Archive;
use crate::blob::Blob;
use crate::config::Config;
use crate::layout::Layout;
use crate::manifest::{self, Manifest};
use crate::reference::Reference;
use crate::registry::Registry;

/// An index may name an index, but not for ever.
const DEEPEST_INDEX: usize = 4;

#[derive(Clone, Default)]
pub struct Options {
    /// Whether to use the logins that this account has saved.
    pub uses_logins: bool,
    /// Keeps manifests and configurations by their digests, so that a registry is asked only once.
    pub cache: Option<PathBuf>,
    /// Which image of an index to take; by default this machine's.
    pub architecture: Option<String>,
}

pub struct Image {
    pub config: Config,
    config_bytes: Bytes,
    layers: Vec<Blob>,
    source: Source,
}

enum Source {
    Registry(Registry),
    Layout(Layout),
    Archive(Archive),
}

impl Image {
    pub async fn open(reference: &Reference, options: &Options) -> Result<Self> {
        let (source, first, tag) = match reference.clone() {
            Reference::Remote(remote) => {
                let digest = remote.digest;
                let registry = Registry::new(remote, options.uses_logins)?;
                let first = options.cached(digest, registry.manifest(None)).await?;
                (Source::Registry(registry), first, None)
            }
            Reference::Layout(folder, tag) => {
                let layout = Layout(folder);
                let index = layout.index()?;
                (Source::Layout(layout), index, tag)
            }
            Reference::Archive(file, tag) => {
                let mut archive =
                    tokio::task::spawn_blocking(move || Archive::open(&file)).await??;
                let Some(index) = archive.index() else {
                    let (config, layers) = archive.read_saved(tag.as_deref())?;
                    return Self::new(config, layers, Source::Archive(archive));
                };
                (Source::Archive(archive), index?, tag)
            }
        };
        let mut found = match (Manifest::parse(&first)?, &source) {
            (Manifest::Index(all), Source::Layout(_) | Source::Archive(_)) => {
                Manifest::Index(manifest::tagged(all, tag.as_deref())?)
            }
            (found, _) => found,
        };
        let architecture = options.architecture.clone().unwrap_or_else(Config::own_architecture);
        for _ in 0..=DEEPEST_INDEX {
            match found {
                Manifest::Index(entries) => {
                    let blob = manifest::for_architecture(&entries, &architecture)?;
                    found = Manifest::parse(&source.document(blob, true, options).await?)?;
                }
                Manifest::Image { config, layers } => {
                    let config = source.document(config, false, options).await?;
                    return Self::new(config, layers, source);
                }
            }
        }
        bail!("its indexes are nested more than {DEEPEST_INDEX} deep; build it again")
    }

    fn new(config: Vec<u8>, layers: Vec<Blob>, source: Source) -> Result<Self> {
        manifest::check_layer_count(layers.len())?;
        Ok(Self { config: Config::parse(&config)?, config_bytes: config.into(), layers, source })
    }

    /// The image as a launch names it: its configuration, and then its layers.
    pub fn files(&self) -> Vec<ShippedFile> {
        let config = (Digest::of(&self.config_bytes), self.config_bytes.len() as u64);
        let layers =
            self.layers.iter().enumerate().map(|(at, it)| (Some(at), (it.digest, it.size)));
        let file = |(at, (digest, size))| ShippedFile::of_image(at, digest, Size::from_bytes(size));
        [(None, config)].into_iter().chain(layers).map(file).collect()
    }

    /// Sends the bytes of one of its [`files`](Self::files). The receiver must check their digest.
    pub async fn copy(&self, file: &ShippedFile, to: mpsc::Sender<Bytes>) -> Result<()> {
        let Some(&blob) = self.layers.iter().find(|it| it.digest == file.digest) else {
            let _ = to.send(self.config_bytes.clone()).await;
            return Ok(());
        };
        match &self.source {
            Source::Registry(registry) => registry.copy(blob, to).await,
            Source::Layout(layout) => layout.find(blob)?.copy(to).await,
            Source::Archive(archive) => archive.find(blob)?.copy(to).await,
        }
    }
}

impl Source {
    async fn document(&self, blob: Blob, is_manifest: bool, options: &Options) -> Result<Vec<u8>> {
        let registry = match self {
            Self::Layout(layout) => return blob.check(layout.find(blob)?.document()?),
            Self::Archive(archive) => return blob.check(archive.find(blob)?.document()?),
            Self::Registry(registry) => registry,
        };
        let fetch = async {
            match is_manifest {
                true => registry.manifest(Some(blob.digest)).await,
                false => blob.check(registry.document(blob).await?),
            }
        };
        options.cached(Some(blob.digest), fetch).await
    }
}

impl Options {
    async fn cached(
        &self,
        digest: Option<Digest>,
        fetch: impl Future<Output = Result<Vec<u8>>>,
    ) -> Result<Vec<u8>> {
        let Some((folder, digest)) = self.cache.as_ref().zip(digest) else { return fetch.await };
        let path = folder.join(digest.to_string());
        if let Some(bytes) = std::fs::read(&path).ok().filter(|it| Digest::of(it) == digest) {
            return Ok(bytes);
        }
        // Without the copy, the next run only asks again.
        fetch.await.inspect(|bytes| _ = write_private(&path, bytes))
    }
}

//! The tar that `docker save` writes, plain or gzipped. Its files are read where they lie.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Seek};
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use crate::blob::{Blob, Extent, parse_digest};
use crate::config::Config;
use crate::layout::path_of;
use crate::manifest::is_tag;

const DAMAGED: &str = "it is damaged, or is not a tar; write it with `docker save`";
const MAX_FILES: usize = 100_000;
const GZIP: &[u8] = &[0x1f, 0x8b];
const ZSTD: &[u8] = &[0x28, 0xb5];

pub(crate) struct Archive(HashMap<PathBuf, Extent>);

/// One image of `manifest.json`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Vec<String>,
}

/// The name without `.` and `..`.
fn plain(name: &Path) -> PathBuf {
    name.components().fold(PathBuf::new(), |mut path, part| {
        match part {
            Component::Normal(part) => path.push(part),
            Component::ParentDir => _ = path.pop(),
            Component::CurDir | Component::RootDir | Component::Prefix(_) => {}
        }
        path
    })
}

fn head(file: &File, at: u64) -> [u8; 2] {
    let mut bytes = [0; 2];
    let _ = file.read_exact_at(&mut bytes, at);
    bytes
}

impl Archive {
    /// It blocks, as every method does.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let mut file = File::open(path).context("cannot open it; check the path")?;
        ensure!(file.metadata()?.is_file(), "it is not a file; for a layout, write oci:FOLDER");
        if head(&file, 0) == GZIP {
            let mut plain = tempfile::tempfile().context("cannot make a file in TMPDIR")?;
            io::copy(&mut flate2::read::MultiGzDecoder::new(file), &mut plain)
                .context("cannot decompress it into TMPDIR")?;
            plain.rewind()?;
            file = plain;
        }
        let (file, mut files, mut links) = (Arc::new(file), HashMap::new(), Vec::new());
        let mut archive = tar::Archive::new(&*file);
        for entry in archive.entries_with_seek().context(DAMAGED)?.take(MAX_FILES) {
            // The reader's message can quote the bytes that it stumbled over.
            let entry = entry.ok().context(DAMAGED)?;
            let name = plain(&entry.path()?);
            match entry.link_name()? {
                // A layer that two images share is written once.
                Some(target) => links.push((plain(&name.with_file_name(&*target)), name)),
                None => {
                    let (start, length) = (entry.raw_file_position(), entry.size());
                    files.insert(name, Extent { file: file.clone(), start, length });
                }
            }
        }
        for (target, name) in links {
            files.extend(files.get(&target).cloned().map(|it| (name, it)));
        }
        Ok(Self(files))
    }

    fn file(&self, name: &str) -> Result<&Extent> {
        let found = self.0.get(&plain(name.as_ref()));
        found.with_context(|| format!("it lacks its file {name:.200}; save it again"))
    }

    /// The index of the OCI layout that it holds, as Docker's do from version 25 on.
    pub(crate) fn index(&self) -> Option<Result<Vec<u8>>> {
        self.file("index.json").ok().map(Extent::document)
    }

    pub(crate) fn find(&self, blob: Blob) -> Result<Extent> {
        self.file(&path_of(blob)).cloned()
    }

    /// The configuration and the layers of an image in the older form. [`Self::find`] has them after.
    pub(crate) fn read_saved(&mut self, tag: Option<&str>) -> Result<(Vec<u8>, Vec<Blob>)> {
        let Ok(listed) = self.file("manifest.json") else {
            bail!("it holds no image; for the plain files of `docker export`, use --root");
        };
        let mut images: Vec<Saved> =
            serde_json::from_slice(&listed.document()?).context(DAMAGED)?;
        let known: Vec<_> = images.iter().flat_map(|it| it.repo_tags.clone()).flatten().collect();
        if let Some(tag) = tag {
            images.retain(|it| it.repo_tags.iter().flatten().any(|it| is_tag(it, tag)));
        }
        let [image] = &images[..] else {
            bail!("say which of its images to take, with one of :{}", known.join(", :"));
        };
        let config = self.file(&image.config)?.document()?;
        let diff_ids = Config::parse(&config)?.diff_ids;
        ensure!(diff_ids.len() == image.layers.len(), DAMAGED);
        let mut layers = Vec::new();
        for (name, diff_id) in image.layers.iter().zip(&diff_ids) {
            let extent = self.file(name)?.clone();
            let is_compressed = [GZIP, ZSTD].contains(&&head(&extent.file, extent.start)[..]);
            let digest = if is_compressed { extent.digest() } else { parse_digest(diff_id) };
            let blob = Blob { digest: digest?, size: extent.length };
            self.0.insert(path_of(blob).into(), extent);
            layers.push(blob);
        }
        Ok((config, layers))
    }
}

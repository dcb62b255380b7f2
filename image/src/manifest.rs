//! Indexes and manifests: which image to take, and which blobs it is made of.

use anyhow::{Context, Result, bail, ensure};
use oci_spec::image::{Descriptor, ImageIndex, ImageManifest, Os};
use ryarn_common::ShippedFile;

use crate::blob::Blob;

const TAG_KEYS: [&str; 2] = ["org.opencontainers.image.ref.name", "io.containerd.image.name"];

pub(crate) enum Manifest {
    Index(Vec<Descriptor>),
    Image { config: Blob, layers: Vec<Blob> },
}

impl Manifest {
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self> {
        const DAMAGED: &str = "its manifest cannot be read; build or push it again";
        let value: serde_json::Value = serde_json::from_slice(bytes).context(DAMAGED)?;
        ensure!(
            value["schemaVersion"] != 1,
            "it has Docker's retired schema 1; convert it with `skopeo copy --format oci`"
        );
        if value.get("manifests").is_some() {
            let index: ImageIndex = serde_json::from_value(value).context(DAMAGED)?;
            return Ok(Self::Index(index.manifests().clone()));
        }
        let image: ImageManifest = serde_json::from_value(value).context(DAMAGED)?;
        for kind in image.layers().iter().map(|it| it.media_type().to_string()) {
            ensure!(
                ["tar", "gzip", "zstd"].iter().any(|it| kind.ends_with(it)),
                "it has a layer of the type {kind:.100}; ryarn reads tars, plain or with gzip or zstd"
            );
        }
        let layers = image.layers().iter().map(Blob::of).collect::<Result<Vec<_>>>()?;
        Ok(Self::Image { config: Blob::of(image.config())?, layers })
    }
}

pub(crate) fn check_layer_count(count: usize) -> Result<()> {
    let most = ShippedFile::MAX_LAYERS;
    ensure!(count <= most, "it has {count} layers, and may have {most}; squash some");
    Ok(())
}

/// The entry of an index that is for Linux on this architecture. Of several variants the first is
/// taken, which is by custom the one that runs everywhere.
pub(crate) fn for_architecture(entries: &[Descriptor], architecture: &str) -> Result<Blob> {
    let platform = |it: &Descriptor| {
        it.platform().as_ref().map(|it| (it.os().clone(), it.architecture().to_string()))
    };
    let named = entries.iter().find(|it| platform(it) == Some((Os::Linux, architecture.into())));
    if let Some(entry) = named.or(entries.iter().find(|it| it.platform().is_none())) {
        return Blob::of(entry);
    }
    let offered = entries.iter().filter_map(platform).filter(|it| it.1 != "unknown");
    let offered: Vec<_> = offered.map(|(os, it)| format!("{os}/{it}")).collect();
    bail!("it is for {}, and not for linux/{architecture}; build it for that", offered.join(", "))
}

/// A user may leave out the registry and the folders that a `known` name begins with.
pub(crate) fn is_tag(known: &str, tag: &str) -> bool {
    known == tag || known.ends_with(&format!("/{tag}"))
}

/// The entries of a layout's index that have this tag. With no tag, there must be just one image.
pub(crate) fn tagged(mut entries: Vec<Descriptor>, tag: Option<&str>) -> Result<Vec<Descriptor>> {
    fn tags(entry: &Descriptor) -> impl Iterator<Item = &String> {
        TAG_KEYS.iter().filter_map(|key| entry.annotations().as_ref()?.get(*key))
    }
    let mut known: Vec<_> = entries.iter().filter_map(|it| tags(it).next()).cloned().collect();
    known.dedup();
    ensure!(!entries.is_empty(), "it holds no image");
    let Some(tag) = tag.or((known.len() > 1).then_some("latest")) else { return Ok(entries) };
    entries.retain(|it| tags(it).any(|it| is_tag(it, tag)));
    ensure!(!entries.is_empty(), "it has no tag `{tag}`; add one of :{}", known.join(", :"));
    Ok(entries)
}

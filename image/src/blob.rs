//! A part of an image, and how its bytes are passed on.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use oci_spec::image::Descriptor;
use ryarn_common::{Digest, Digester, Size};
use tokio::sync::mpsc;

/// The most bytes of an index, a manifest or a configuration, which are held in memory.
pub const MAX_DOCUMENT_BYTES: u64 = 4 << 20;
pub(crate) const PIECE_BYTES: usize = 1 << 20;
const CUT_SHORT: &str = "it is cut short; save it again";

/// A configuration or a layer, as it is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Blob {
    pub(crate) digest: Digest,
    pub(crate) size: u64,
}

/// A stretch of a file.
#[derive(Clone)]
pub(crate) struct Extent {
    pub(crate) file: Arc<File>,
    pub(crate) start: u64,
    pub(crate) length: u64,
}

pub(crate) fn parse_digest(text: &str) -> Result<Digest> {
    let digest = text.strip_prefix("sha256:").and_then(|it| it.parse().ok());
    digest.with_context(|| {
        format!("`{:.80}` is not a digest; write sha256: and 64 hexadecimal digits", text)
    })
}

pub(crate) fn check_document_size(bytes: u64) -> Result<()> {
    ensure!(
        bytes <= MAX_DOCUMENT_BYTES,
        "its manifest or configuration has more than {}; build the image again",
        Size::from_bytes(MAX_DOCUMENT_BYTES)
    );
    Ok(())
}

/// Says that the bytes of an image's part do not have its digest.
pub fn damage(part: Digest) -> String {
    format!("its part sha256:{part} is damaged where it is kept; build or push it again")
}

impl Blob {
    pub(crate) fn of(descriptor: &Descriptor) -> Result<Self> {
        Ok(Self { digest: parse_digest(descriptor.digest().as_ref())?, size: descriptor.size() })
    }

    pub(crate) fn check(&self, bytes: Vec<u8>) -> Result<Vec<u8>> {
        ensure!(Digest::of(&bytes) == self.digest, damage(self.digest));
        Ok(bytes)
    }
}

impl Extent {
    pub(crate) fn whole(file: File) -> std::io::Result<Self> {
        Ok(Self { start: 0, length: file.metadata()?.len(), file: Arc::new(file) })
    }

    fn piece(&self, offset: u64, length: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length as usize];
        self.file.read_exact_at(&mut bytes, self.start + offset).context(CUT_SHORT)?;
        Ok(bytes)
    }

    pub(crate) fn document(&self) -> Result<Vec<u8>> {
        check_document_size(self.length)?;
        self.piece(0, self.length)
    }

    pub(crate) fn digest(&self) -> Result<Digest> {
        let mut file = &*self.file;
        file.seek(SeekFrom::Start(self.start))?;
        let mut bytes = file.take(self.length);
        let digest = Digester::read(&mut bytes)?;
        ensure!(bytes.limit() == 0, CUT_SHORT);
        Ok(digest)
    }

    pub(crate) async fn copy(self, to: mpsc::Sender<Bytes>) -> Result<()> {
        let copy = move || {
            for offset in (0..self.length).step_by(PIECE_BYTES) {
                let piece = self.piece(offset, (self.length - offset).min(PIECE_BYTES as u64))?;
                if to.blocking_send(piece.into()).is_err() {
                    break;
                }
            }
            Ok(())
        };
        tokio::task::spawn_blocking(copy).await?
    }
}

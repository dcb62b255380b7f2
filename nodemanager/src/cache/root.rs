//! Finds the `/` in an archive that was shipped as a container's root.

use std::fs;
use std::path::{Path, PathBuf};

use super::unpack::Error;
use crate::files::names_in;

/// The tree itself, or its only folder if the archive was packed from one level above.
pub(super) fn find_top(tree: PathBuf) -> Result<PathBuf, Error> {
    let has = |folder: &Path, name: &str| fs::symlink_metadata(folder.join(name)).is_ok();
    let is_system = |folder: &Path| ["bin", "usr"].iter().any(|name| has(folder, name));
    if is_system(&tree) {
        return Ok(tree);
    }
    if has(&tree, "manifest.json") || has(&tree, "oci-layout") {
        let why = "it holds an image's layers, and not its files; run it with --image, or make it \
                   with `docker export`";
        return Err(Error::Archive(why.into()));
    }
    let is_folder = |path: &Path| fs::symlink_metadata(path).is_ok_and(|it| it.is_dir());
    Ok(match &names_in::<PathBuf>(&tree)[..] {
        [only] if is_folder(&tree.join(only)) && is_system(&tree.join(only)) => tree.join(only),
        _ => tree,
    })
}

//! Finds a configuration's files, and picks the reader for them.

use std::path::Path;

use anyhow::{Result, bail};
use ryarn_common::decode_text;
use ryarn_config::{Config, FILE_NAME, Origin, read_file, read_text};
use ryarn_hadoop::config::{self as hadoop, Scope};
use ryarn_site::xml;

/// Reads a configuration folder, or one file. It contacts nothing that the files name.
pub(crate) fn load(path: &Path) -> Result<Config> {
    read(path, Scope::default())
}

/// The same, with a finding for all that the folder's other files say.
pub(crate) fn examine(path: &Path) -> Result<Config> {
    read(path, Scope { with_other_files: true, ..Scope::default() })
}

/// Whether the folder has files of Hadoop's, or the file is one.
pub(crate) fn is_hadoops(path: &Path) -> bool {
    match path.is_dir() {
        true => hadoop::FILE_NAMES.iter().any(|name| path.join(name).exists()),
        false => read_file(path).is_ok_and(|bytes| is_xml(&bytes, path)),
    }
}

fn read(path: &Path, scope: Scope) -> Result<Config> {
    let mut config = read_files(path, scope)?;
    // Either kind of file may mend what the other lacks, so this is judged after both.
    let fault = config.zookeeper_fault().map(|it| Origin::file(path).says(it));
    config.blockers.extend(fault);
    Ok(config)
}

fn read_files(path: &Path, scope: Scope) -> Result<Config> {
    if !path.is_dir() {
        return load_file(path);
    }
    let own = path.join(FILE_NAME);
    match (own.exists(), is_hadoops(path)) {
        (true, true) => read_both(path, &own, scope),
        (true, false) => load_file(&own),
        (false, true) => Ok(hadoop::read_folder(path, scope)?),
        (false, false) => bail!(
            "the folder {} has none of {FILE_NAME}, {}",
            path.display(),
            hadoop::FILE_NAMES.join(", ")
        ),
    }
}

/// Lays ryarn's own keys over Hadoop's files.
fn read_both(folder: &Path, own: &Path, scope: Scope) -> Result<Config> {
    let (origin, mut beneath) = (Origin::file(own), Config::default());
    let mut config = Config::from_toml_over(&read_text(own)?, own, |without_queues| {
        beneath = hadoop::read_folder(folder, Scope { without_queues, ..scope })?;
        Ok(beneath.clone())
    })?;
    if scope.with_other_files {
        let changes = config.changes_from(&beneath).into_iter();
        config
            .harmless
            .extend(changes.map(|it| origin.says(format!("it wins over the XML; {it}"))));
    }
    Ok(config)
}

fn is_xml(bytes: &[u8], path: &Path) -> bool {
    xml::is_xml(bytes) || path.extension().is_some_and(|it| it.eq_ignore_ascii_case("xml"))
}

fn load_file(path: &Path) -> Result<Config> {
    let bytes = read_file(path)?;
    if is_xml(&bytes, path) {
        return Ok(hadoop::read_file(&bytes, path)?);
    }
    let text = decode_text(&bytes).map_err(|error| Origin::file(path).error(error))?;
    Ok(Config::from_toml(&text, path)?)
}

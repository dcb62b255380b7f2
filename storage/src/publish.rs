//! Copies a local folder to S3 or HDFS, where it appears only once all of it has arrived.

use std::fs::File;
use std::io;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ryarn_common::Digester;
use ryarn_common::token::random_text;

use crate::{Location, Storage};

/// The files and the folders beneath one, each folder before what it holds.
fn contents(root: &Path) -> Result<(Vec<String>, Vec<String>)> {
    let (mut files, mut folders, mut next) = (Vec::new(), vec![String::new()], 0);
    while let Some(folder) = folders.get(next).cloned() {
        for entry in root.join(&folder).read_dir()? {
            let (entry, not_text) = (entry?, |it| anyhow!("the name {it:?} is not UTF-8"));
            let name = folder.clone() + &entry.file_name().into_string().map_err(not_text)?;
            match entry.file_type()? {
                kind if kind.is_dir() => folders.push(name + "/"),
                kind if kind.is_file() => files.push(name),
                _ => bail!("`{name}` is a link, which only a local folder can hold"),
            }
        }
        next += 1;
    }
    Ok((files, folders))
}

impl Storage {
    /// It replaces no file. S3 cannot rename a folder, so there the files appear one after another,
    /// and a repeat adds those that an interruption has left out.
    pub fn publish(&self, from: &Path, to: &Location) -> Result<()> {
        let (system, (mut files, folders)) = (self.system(to)?, contents(from)?);
        let is_new = self.stat(to)?.is_none();
        for name in if is_new { Vec::new() } else { std::mem::take(&mut files) } {
            let Some(present) = self.stat(&to.join(&name))? else {
                files.push(name);
                continue;
            };
            let theirs = Digester::read(self.open(&present.location, 0..present.size)?)?;
            let is_same = theirs == Digester::read(File::open(from.join(&name))?)?;
            ensure!(is_same, "{} exists, and differs", present.location);
        }
        let staging = to.parent().join(&format!("_{}", random_text()));
        let copy = || {
            folders.iter().try_for_each(|it| system.make_folders(&staging.join(it)))?;
            for name in &files {
                let mut file = system.stage(&staging.join(name), &to.join(name))?;
                io::copy(&mut File::open(from.join(name))?, &mut file)?;
                file.finish()?;
            }
            if is_new && system.stages_in_place() {
                return system.promote(&staging, to);
            }
            folders.iter().try_for_each(|it| system.make_folders(&to.join(it)))?;
            files.iter().try_for_each(|it| system.promote(&staging.join(it), &to.join(it)))
        };
        let copied = copy().with_context(|| format!("cannot write {to}"));
        let _ = system.discard(&staging);
        copied
    }

    /// Unlike a list, it minds neither a folder that S3 does not have nor a link to nothing.
    pub fn names_in(&self, folder: &Location) -> Result<Vec<String>> {
        if let Some(path) = folder.local_path() {
            return path
                .read_dir()?
                .map(|it| Ok(it?.file_name().to_string_lossy().into()))
                .collect();
        }
        Ok(self.list_if_present(folder)?.iter().map(|it| it.location.name().into()).collect())
    }

    /// Makes a folder, and checks that a file can be written in it.
    pub fn require_writable(&self, folder: &Location) -> Result<()> {
        let (system, trial) = (self.system(folder)?, folder.join(&format!("_{}", random_text())));
        let write = || {
            system.make_folders(&trial)?;
            system.put(&trial.join("trial"), Vec::new())?;
            system.discard(&trial)
        };
        write().with_context(|| format!("cannot write in {folder}"))
    }
}

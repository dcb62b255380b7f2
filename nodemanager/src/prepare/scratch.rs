//! Gives each user a `/tmp` and a `/dev/shm` of their own, and hides other users' processes.
//!
//! One user's containers on a node share them, as the ranks of MPI and NCCL must. They go with the last.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ryarn_common::Exit;

use super::preparer::{Draft, Preparer};
use crate::annexes::Annexes;
use crate::confinement::View;
use crate::fault::{blocking, node_fault};
use crate::files::{make_dir, short_digest};
use crate::jail::Powers;
use crate::layout::Folder;
use crate::release::Janitor;
use crate::sandbox::Sandbox;

/// The folder of an annex that the container gets. The annex itself is closed to all.
const INNER: &str = "files";

pub(super) struct ScratchPreparer {
    pub(super) annexes: Annexes,
    pub(super) janitor: Janitor,
    pub(super) powers: Powers,
    /// The host's folders that are covered. There are none on a node with one account.
    pub(super) covered: Vec<PathBuf>,
    /// The node's own folders.
    pub(super) own: Vec<PathBuf>,
    /// Where this program was when it started.
    pub(super) program: Option<PathBuf>,
    /// Where containers get it, if they would not find it there.
    pub(super) programs: PathBuf,
}

/// Whether any account finds `ryarn` in this program's folder.
fn is_in_sight(program: &Path, covered: &[PathBuf]) -> bool {
    let is_open = |it: &Path| it.metadata().is_ok_and(|it| it.mode() & 0o001 != 0);
    program.ends_with("ryarn")
        && !covered.iter().any(|it| program.starts_with(it))
        && program.ancestors().skip(1).all(is_open)
}

/// An empty file, on which each container mounts the program.
fn make_mount_point(programs: &Path) -> io::Result<PathBuf> {
    let path = programs.join("ryarn");
    if !path.exists() {
        make_dir(programs, 0o755)?;
        File::create(&path)?;
    }
    Ok(path)
}

fn key(covered: &Path, sandbox: &Sandbox) -> String {
    let name = format!("{}\0{}", covered.display(), sandbox.allocation.user);
    format!("scratch-{}", short_digest(&name, 32))
}

/// The ways to the node's own folders are root's, so no user can put a link in their place.
fn fill(annex: &Path, covered: &Path, ways: &[PathBuf]) -> io::Result<()> {
    let inner = annex.join(INNER);
    make_dir(&inner, 0o1777)?;
    let mut steps: Vec<_> = ways
        .iter()
        .filter_map(|it| it.strip_prefix(covered).ok())
        .flat_map(Path::ancestors)
        .collect();
    steps.sort();
    steps
        .iter()
        .filter(|it| it.file_name().is_some())
        .try_for_each(|it| make_dir(&inner.join(it), 0o755))
}

#[async_trait::async_trait]
impl Preparer for ScratchPreparer {
    async fn prepare(&self, draft: &mut Draft) -> Result<(), Exit> {
        if self.covered.is_empty() || draft.provisions.account.is_none() {
            return Ok(());
        }
        if let Some(provision) = &mut draft.provisions.root {
            // Root's own containers have nothing to be kept from.
            if draft.provisions.account.as_ref().is_some_and(|it| {
                it.uid < provision.root.first_id
                    || it.uid - provision.root.first_id >= crate::jail::IMAGE_IDS
            }) {
                provision.root.hidden =
                    self.covered.iter().cloned().chain(["/proc".into()]).collect();
            }
            return Ok(());
        }
        let is_covered = |it: &&PathBuf| self.covered.iter().any(|top| it.starts_with(top));
        let ways: Vec<_> = self.own.iter().filter(is_covered).cloned().collect();
        let (annexes, covered, sandbox) =
            (self.annexes.clone(), self.covered.clone(), draft.sandbox.clone());
        let hides_processes = self.powers.may_hide_processes;
        let (program, programs) = (self.program.clone(), self.programs.clone());
        let make = move || {
            // A full disk must not fail a task that may not need the program.
            let program = program.filter(|it| !is_in_sight(it, &covered));
            let program = program.and_then(|it| Some((it, make_mount_point(&programs).ok()?)));
            let cover = |covered: PathBuf| {
                let annex =
                    annexes.acquire(&key(&covered, &sandbox), &covered, sandbox.folder, |it| {
                        fill(it, &covered, &ways)
                    });
                let annex = annex.map_err(|it| {
                    node_fault(&format!("make a folder in {}", covered.display()), &it)
                })?;
                Ok((annex.join(INNER), covered))
            };
            let covers = covered.into_iter().map(cover).collect::<Result<_, Exit>>()?;
            Ok(View { covers, ways, hides_processes, program, ..View::default() })
        };
        draft.provisions.view = Some(Box::new(blocking(make).await?));
        Ok(())
    }

    fn adopt(&self, sandbox: &Sandbox) {
        self.covered.iter().for_each(|it| self.annexes.adopt(&key(it, sandbox), sandbox.folder));
    }

    fn release(&self, sandbox: &Sandbox) {
        for covered in &self.covered {
            let (annexes, key, folder) =
                (self.annexes.clone(), key(covered, sandbox), sandbox.folder);
            self.janitor.run(move || annexes.release(&key, folder));
        }
    }

    fn sweep(&self, _: &HashSet<Folder>) {
        let annexes = self.annexes.clone();
        self.janitor.run(move || annexes.sweep());
    }
}

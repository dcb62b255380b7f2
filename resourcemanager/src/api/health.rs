//! What needs an operator, for `ryarn doctor` and `/readyz`.

use std::path::Path;
use std::time::Duration;

use ryarn_net::probe::WAITS;
use ryarn_process::home::create_private_dir;

use super::{Api, Refusal};
use crate::blocking::blocking;
use crate::disk::disk_fault;
use crate::store::is_a_file;

/// A disk that hangs gives no error.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// A folder that has been removed is made again.
fn folder_fault(what: &str, folder: &Path) -> Option<String> {
    match create_private_dir(folder) {
        Ok(()) => Some(format!("{what} {} {}", folder.display(), disk_fault(folder)?)),
        Err(error) => Some(format!("{error:#}")),
    }
}

fn describe_damage(keys: &[String]) -> Vec<String> {
    let (files, records): (Vec<_>, Vec<_>) = keys.iter().partition(|it| is_a_file(it));
    let file = |name: &String| {
        let lost = match name.starts_with("history") {
            true => "some ended applications may be missing",
            false => "its last write may be missing",
        };
        format!("a file of the store was damaged, is kept as {name}, and has been rebuilt: {lost}")
    };
    let records =
        (!records.is_empty()).then(|| format!("{} damaged record(s) are set aside", records.len()));
    let remedy = "`ryarn rmadmin damaged` lists the damage, and its --discard ends this warning";
    files.into_iter().map(file).chain(records).map(|it| format!("{it}; {remedy}")).collect()
}

impl Api {
    /// Returns once the core has taken a turn.
    pub(crate) async fn ping(&self) -> Result<(), Refusal> {
        self.engine.next_turn().await
    }

    /// What keeps this ResourceManager from its work. A standby can have faults too.
    pub(crate) async fn faults(&self) -> Vec<String> {
        tokio::time::timeout(PROBE_TIMEOUT, self.probe()).await.unwrap_or_else(|_| {
            let seconds = PROBE_TIMEOUT.as_secs();
            vec![format!("its store or its state folder has not answered for {seconds} s")]
        })
    }

    /// What an operator should know although work goes on.
    pub(crate) async fn warnings(&self) -> Vec<String> {
        let damaged = tokio::time::timeout(PROBE_TIMEOUT, self.damaged_records(false)).await;
        let mut warnings = describe_damage(&damaged.ok().and_then(Result::ok).unwrap_or_default());
        warnings.extend(self.shared.audit.failure());
        if let Ok(tickets) = self.auth().tickets().cloned() {
            let faults =
                tokio::time::timeout(PROBE_TIMEOUT, blocking(move || tickets.faults())).await;
            warnings.extend(faults.ok().and_then(Result::ok).unwrap_or_default());
        }
        warnings
    }

    pub(super) async fn probe(&self) -> Vec<String> {
        let (state, uploads) =
            (self.shared.audit.folder().to_owned(), self.shared.uploads.folder.clone());
        let disk = blocking(move || {
            folder_fault("the state folder", &state)
                .or_else(|| folder_fault("the folder of uploads", &uploads))
        });
        let store = match self.engine.ask(|core| core.store_fault()).await {
            Ok(None) => {
                self.engine.with_store(|it| Ok(it.repair().err().map(|it| format!("{it:#}")))).await
            }
            fault => fault,
        };
        let zookeeper = self.engine.leadership().trouble.map(|it| format!("{WAITS}: {it}"));
        [zookeeper, disk.await.ok().flatten(), store.ok().flatten()].into_iter().flatten().collect()
    }
}

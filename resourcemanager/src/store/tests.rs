use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use ryarn_common::{ApplicationId, ContainerReport};

use super::*;
use crate::records::{AppRecord, KeyDigest, archived_key, containers_key};

/// A store that holds its callers to the trait's limits. Clones share their records.
#[derive(Clone, Default)]
pub(crate) struct MemoryStore {
    pub(crate) records: Arc<Mutex<BTreeMap<String, Vec<u8>>>>,
    /// Writes fail once this many have been made.
    pub(crate) writes_left: Option<usize>,
}

impl MemoryStore {
    pub(crate) fn holding(records: &[(&str, &str)]) -> Self {
        let records = records.iter().map(|(key, it)| (key.to_string(), it.as_bytes().into()));
        Self { records: Arc::new(Mutex::new(records.collect())), writes_left: None }
    }

    pub(crate) fn open(&self) -> Records {
        Records::open(Box::new(self.clone())).unwrap()
    }

    pub(crate) fn contents(&self) -> BTreeMap<String, Vec<u8>> {
        self.records.lock().unwrap().clone()
    }
}

impl Store for MemoryStore {
    fn list(&mut self, folder: &str) -> Result<Vec<String>> {
        let is_beneath =
            |key: &&String| folder.is_empty() || key.starts_with(&format!("{folder}/"));
        Ok(self.records.lock().unwrap().keys().rev().filter(is_beneath).cloned().collect())
    }

    fn read(&mut self, keys: &[String]) -> Result<Vec<Option<Vec<u8>>>> {
        Ok(keys.iter().map(|key| self.records.lock().unwrap().get(key).cloned()).collect())
    }

    fn write(&mut self, batch: &[Change]) -> Result<()> {
        let total: usize = batch.iter().map(|(key, it)| weight(key, it.as_deref())).sum();
        assert!(total <= MAX_BATCH_BYTES);
        ensure!(self.writes_left != Some(0), "the disk is full");
        self.writes_left = self.writes_left.map(|left| left - 1);
        let mut records = self.records.lock().unwrap();
        for (key, value) in batch {
            records.remove(key);
            records.extend(value.clone().map(|value| (key.clone(), value)));
        }
        Ok(())
    }
}

/// What every back end must do, starting empty.
pub(crate) fn check_back_end(store: &mut dyn Store) {
    let keys = ["cluster", "live/app/1/a", "live/node/2/[::1]:80", "lively/b"].map(String::from);
    assert_eq!(store.list("").unwrap(), [""; 0]);
    assert_eq!(store.read(&keys).unwrap(), [None, None, None, None]);
    store.write(&keys.clone().map(|key| (key.clone(), Some(key.into_bytes())))).unwrap();
    let mut list = |folder| {
        let mut keys = store.list(folder).unwrap();
        keys.sort();
        keys
    };
    assert_eq!((list(""), list("live")), (keys.to_vec(), keys[1..3].to_vec()));
    assert_eq!((list("live/app/1"), list("live/spec")), (keys[1..2].to_vec(), Vec::new()));
    let largest = vec![0xff; MAX_BATCH_BYTES - 1024];
    let batch = [
        (keys[0].clone(), Some(largest.clone())),
        (keys[1].clone(), None),
        ("no/such".into(), None),
    ];
    for _ in 0..2 {
        store.write(&batch).unwrap();
        assert!(store.read(&keys[..2]).unwrap() == [Some(largest.clone()), None]);
    }
    assert_eq!(store.list("live/app").unwrap(), [""; 0]);
}

#[test]
fn the_back_ends_agree() {
    let folder = tempfile::tempdir().unwrap();
    check_back_end(&mut EmbeddedStore::open(&folder.path().join("store")).unwrap());
    check_back_end(&mut MemoryStore::default());
}

#[test]
fn one_store_has_one_owner() {
    let folder = tempfile::tempdir().unwrap();
    let _first = EmbeddedStore::open(&folder.path().join("store")).unwrap();
    let error = EmbeddedStore::open(&folder.path().join("store")).err().unwrap();
    assert!(error.to_string().starts_with("another ResourceManager is using"));
}

#[test]
fn a_large_record_changes_at_one_stroke_and_leaves_no_parts() {
    let noise = |seed| {
        let mut bytes = vec![0; 900 << 10];
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        bytes
    };
    let (old, new, key) = (noise(1), noise(2), "live/spec/1/a".to_owned());
    let first = MemoryStore::default();
    let mut records = first.open();
    records.put((key.clone(), Some(old.clone())));
    records.flush().unwrap();
    for writes in 0..3 {
        let store = MemoryStore { records: Arc::new(first.contents().into()), writes_left: None };
        let mut crashing = MemoryStore { writes_left: Some(writes), ..store.clone() }.open();
        crashing.put((key.clone(), Some(new.clone())));
        let expected = if crashing.flush().is_ok() { &new } else { &old };
        assert_eq!(expected == &new, writes == 2);
        let mut records = store.open();
        let found = records.read(std::slice::from_ref(&key)).unwrap().remove(0);
        assert!(found.unwrap().unwrap() == *expected);
        records.put((key.clone(), None));
        records.flush().unwrap();
        assert!(store.contents().is_empty());
    }
}

#[test]
fn formats_1_and_2_open() {
    let fixture = include_str!("../../fixtures/store-1.tsv");
    assert_opens(fixture);
    assert_opens(&fixture.replace("\t{\"version\":1,", "\t{\"version\":2,"));
}

fn assert_opens(fixture: &str) {
    let records: Vec<_> = fixture.lines().filter_map(|it| it.split_once('\t')).collect();
    let mut records = MemoryStore::holding(&records).open();
    let stored = records.load().unwrap();
    let (app, node) = (&stored.apps[0], &stored.nodes[0]);
    let (service, name) = (&stored.services[0], &stored.names[&app.id][0]);
    assert_eq!(
        (service.checkpoint.as_deref(), name.endpoint.ports["http"]),
        (Some("last"), 61_000)
    );
    assert!(stored.needed_files().any(|(digest, _)| digest == service.uploads[0]));
    assert_eq!((stored.cluster.as_ref().unwrap().epoch, stored.apps.len()), (3, 2));
    assert_eq!(stored.specs[&app.id].master_resources.to_string(), "256 MiB, 0 vcores");
    assert_eq!(stored.checkpoints[&app.id], "saved");
    assert_eq!(stored.apps[1].outcome.as_ref().unwrap().diagnostics, "killed by ada");
    assert_eq!(node.overrides.labels["ssd"].as_deref(), Some(""));
    assert_eq!(stored.origins[&app.id].attempt, 1);
    let jar = (ryarn_common::Digest::of(b"jar"), "/a.jar, staged by ada".into());
    assert_eq!(stored.staged[0].upload(), Some(jar));
    assert!(stored.recent_use.as_ref().is_some_and(|it| !it.is_empty()));
    assert_eq!(stored.machines[0].node.as_ref(), Some(&node.info.id));
    assert_eq!(stored.awaited[&app.id], [stored.apps[1].id].into());
    assert!(stored.verdicts[&app.id].clone().successes().eq([0..2, 3..4]));
    let (job, rerun) = (&stored.schedules[0].schedule.job, &stored.reruns[0]);
    assert!(stored.needed_files().any(|(digest, _)| rerun.files.contains_key(&digest)));
    assert_eq!(stored.progress[0].last_job.unwrap().1, rerun.id);
    let description = records.get_one(crate::records::description_key(rerun.id)).unwrap();
    assert_eq!(description.as_ref(), Some(job));

    let id = records.get_one(KeyDigest::of("ada", "k0").key()).unwrap().unwrap();
    assert_eq!(records.get_one::<AppRecord>(archived_key(id)).unwrap().unwrap().name, "old");
    let keys = [id, ApplicationId { number: 301, ..id }].map(containers_key);
    let containers = records.get::<Vec<ContainerReport>>(&keys).unwrap();
    assert_eq!(containers.iter().flatten().map(Vec::len).collect::<Vec<_>>(), [1, 0]);
    assert_eq!(records.damaged().unwrap(), ["live/checkpoint/3/application_1600000000000_0007"]);
}

#[test]
fn a_damaged_record_is_set_aside_but_a_newer_one_stops_the_start_and_nothing_moves() {
    let damaged = ("live/app/1/application_1_0001", r#"{"version":1,"val"#);
    let key = "live/checkpoint/2/application_1_0002";
    let store = MemoryStore::holding(&[damaged, (key, r#"{"version":1,"value":"x"}"#)]);
    let mut records = store.open();
    let stored = records.load().unwrap();
    records.flush().unwrap();
    assert_eq!((stored.apps.len(), stored.checkpoints.len()), (0, 1));
    assert_eq!(store.open().damaged().unwrap(), [damaged.0]);
    assert!(store.contents().values().any(|it| it == damaged.1.as_bytes()));

    let mut records = MemoryStore::holding(&[damaged, (key, r#"{"version":3,"value":[]}"#)]).open();
    assert!(format!("{:#}", records.load().unwrap_err()).contains("it has format 3"));
    assert!(records.is_flushed());
    let both = MemoryStore::holding(&[("cluster", "{"), ("cluster-copy", "{")]);
    assert!(both.open().load().unwrap_err().to_string().contains("rmadmin import --replace"));
}

#[test]
fn the_embedded_store_is_one_store_however_its_history_is_spread_over_its_files() {
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let open = || EmbeddedStore::open(&folder.path().join("store")).unwrap();
    let (mut store, mut model) = (open(), MemoryStore::default());
    let keys: Vec<_> =
        (0..12).map(|it| format!("{}/{it}", ["live", "history/a"][it % 3 % 2])).collect();
    for round in 1..=40 {
        let change = |key: &String| (key.clone(), rng.bool().then(|| vec![round; 100 << 10]));
        let batch: Vec<_> =
            keys.iter().skip(usize::from(round) % 5).step_by(3).map(change).collect();
        store.write(&batch).and_then(|()| model.write(&batch)).unwrap();
        if round % 10 == 0 {
            drop(store);
            store = open();
        }
        assert!(store.read(&keys).unwrap() == model.read(&keys).unwrap());
        assert_eq!(store.list("").unwrap(), Vec::from_iter(model.contents().into_keys()));
    }
    assert!(folder.path().join("history.redb").exists());
}

#[test]
fn a_file_that_redb_refuses_is_kept_and_its_sound_records_open() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = EmbeddedStore::open(&folder.path().join("store")).unwrap();
    let record = |number, text| {
        let value = format!(r#"{{"version":1,"value":"{text}"}}"#);
        (format!("live/checkpoint/0/application_1_000{number}"), Some(value.into_bytes()))
    };
    store.write(&[record(1, "sound"), record(2, "victim")]).unwrap();
    store.write(&[record(3, "last")]).unwrap();
    // While it is open, the file is as a crash would leave it.
    let crashed = std::fs::read(folder.path().join("store")).unwrap();
    let mut scratched = crashed.clone();
    for at in (0..crashed.len()).filter(|at| crashed[*at..].starts_with(b"victim")) {
        scratched[at] = 0;
    }
    let open = |bytes: &[u8]| {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("store"), bytes).unwrap();
        let mut records =
            Records::open(Box::new(EmbeddedStore::open(&folder.path().join("store"))?))?;
        let (sound, damaged) = (records.load()?.checkpoints.len(), records.damaged()?);
        let kept = damaged.iter().find(|it| it.starts_with("store.damaged-")).unwrap();
        assert!(std::fs::read(folder.path().join(kept))?.len() == bytes.len());
        anyhow::Ok((sound, damaged.len()))
    };
    assert_eq!(open(&crashed[..crashed.len() - 7]).unwrap(), (3, 1));
    assert_eq!(open(&scratched).unwrap(), (2, 2));
    assert!(open(&crashed[..5000]).unwrap_err().to_string().contains("rmadmin import"));
}

/// A store whose history has moved to the large file, and the keys of that.
fn store_with_history(folder: &std::path::Path) -> (EmbeddedStore, Vec<String>) {
    let mut store = EmbeddedStore::open(&folder.join("store")).unwrap();
    let keys: Vec<_> = (0..1500).map(|it| format!("history/app/{}/{it}", it % 256)).collect();
    for keys in keys.chunks(500) {
        let record = |key: &String| (key.clone(), Some(crate::records::encode(&key.repeat(50))));
        store.write(&keys.iter().map(record).collect::<Vec<_>>()).unwrap();
    }
    store.write(&[("cluster".into(), Some(b"key".into()))]).unwrap();
    (store, keys)
}

#[test]
fn a_history_that_is_cut_short_loses_only_what_was_cut_off_and_says_so() {
    let first = tempfile::tempdir().unwrap();
    let keys = store_with_history(first.path()).1;
    let whole = std::fs::read(first.path().join("history.redb")).unwrap();
    let used = whole.iter().rposition(|it| *it != 0).unwrap();
    for length in [whole.len() - 7, used - (64 << 10), used / 2, 100, 0] {
        let folder = tempfile::tempdir().unwrap();
        std::fs::copy(first.path().join("store"), folder.path().join("store")).unwrap();
        std::fs::write(folder.path().join("history.redb"), &whole[..length]).unwrap();
        let store = EmbeddedStore::open(&folder.path().join("store")).unwrap();
        let mut records = Records::open(Box::new(store)).unwrap();
        let found = records.get::<String>(&keys).unwrap();
        assert!(keys.iter().zip(&found).all(|(key, it)| it.iter().all(|it| *it == key.repeat(50))));
        let lost = found.iter().filter(|it| it.is_none()).count();
        // A record has over 700 bytes, and the page at the cut may be lost whole.
        assert!(lost <= (used + 4096).saturating_sub(length) / 700, "{lost} at {length}");
        let [kept] = &records.damaged().unwrap()[..] else { panic!("at {length}") };
        assert!(
            is_a_file(kept) && std::fs::read(folder.path().join(kept)).unwrap().len() == length
        );
    }
}

#[test]
fn files_that_are_removed_while_in_use_are_made_again_and_a_strangers_is_left_alone() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("state");
    let (mut store, keys) = store_with_history(&folder);
    std::fs::remove_dir_all(&folder).unwrap();
    store.repair().unwrap();
    drop(store);
    let mut store = EmbeddedStore::open(&folder.join("store")).unwrap();
    assert_eq!(store.list("").unwrap().len(), keys.len() + 1);

    std::fs::write(root.path().join("other"), "other").unwrap();
    std::fs::rename(root.path().join("other"), folder.join("store")).unwrap();
    let error = store.write(&[("cluster".into(), None)]).unwrap_err();
    assert!(error.to_string().contains("has been replaced"), "{error}");
}

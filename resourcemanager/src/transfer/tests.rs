use std::io::Read;
use std::os::unix::fs::PermissionsExt;

use ryarn_common::Digest;
use tempfile::TempDir;

use super::*;
use crate::store::tests::MemoryStore;

const FORMAT_1: &str = include_str!("../../fixtures/export-1.state");

struct Site {
    folder: TempDir,
    uploads: Uploads,
    store: MemoryStore,
}

impl Site {
    fn new(store: MemoryStore) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let uploads = Uploads::open(&Default::default(), folder.path()).unwrap();
        Self { folder, uploads, store }
    }

    fn import(&self, content: impl AsRef<[u8]>, replace: bool) -> Result<Transfer> {
        let (folder, path) = (self.folder.path(), self.folder.path().join("in"));
        std::fs::write(&path, content).unwrap();
        import(&mut self.store.open(), &self.uploads, &path, replace.then_some(folder))
    }

    fn export(&self) -> Vec<u8> {
        let path = self.folder.path().join("out");
        export(&mut self.store.open(), &self.uploads, &path).unwrap();
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        std::fs::read(path).unwrap()
    }
}

fn refusal(outcome: Result<impl std::fmt::Debug>) -> String {
    format!("{:#}", outcome.unwrap_err())
}

#[test]
fn format_1_opens_and_all_of_it_crosses_to_another_store() {
    let (first, second) = (Site::new(MemoryStore::default()), Site::new(MemoryStore::default()));
    assert_eq!(
        first.import(FORMAT_1, false).unwrap(),
        Transfer { records: 3, files: 1, ..Transfer::default() }
    );
    second.import(first.export(), false).unwrap();
    let stored = second.store.open().load().unwrap();
    assert_eq!(
        (stored.cluster.unwrap().epoch, &*stored.apps[0].name),
        (3 + 2 * EPOCH_LEAP, "crunch")
    );
    let mut content = String::new();
    second.uploads.read(Digest::of(b"abc")).unwrap().unwrap().read_to_string(&mut content).unwrap();
    assert_eq!(content, "abc");
}

#[test]
fn a_newer_changed_or_cut_file_is_refused_and_nothing_is_written() {
    let site = Site::new(MemoryStore::default());
    for (old, new, says) in [
        ("ryarn-state 1", "ryarn-state 2", "it has format 2"),
        (r#""version":1"#, r#""version":3"#, "it has format 3"),
        ("crunch", "crunsh", "its checksum is wrong"),
        ("\n", "\r\n", "byte for byte"),
        ("ryarn-state", "<html>", "it is not a file from"),
    ] {
        assert!(refusal(site.import(FORMAT_1.replace(old, new), true)).contains(says), "{new}");
    }
    for length in (0..FORMAT_1.len() - 1).step_by(13) {
        assert!(refusal(site.import(&FORMAT_1[..length], true)).starts_with("nothing was changed"));
    }
    assert!(site.store.contents().is_empty());
}

#[test]
fn a_state_is_replaced_only_on_request_and_never_by_halves() {
    let cluster = r#"{"version":1,"value":{"epoch":5000,"timestamp":1,"key":{"id":1,"secret":"old"},"founded":1}}"#;
    let old =
        || MemoryStore::holding(&[(CLUSTER, cluster), ("history/app/1/application_1_0001", "old")]);
    let site = Site::new(old());
    assert!(refusal(site.import(FORMAT_1, false)).contains("--replace"));
    assert_eq!(site.store.contents(), old().contents());
    assert_eq!(check(&site.import(FORMAT_1, true).unwrap().replaced.unwrap()).unwrap().epoch, 5000);
    assert_eq!(site.store.open().load().unwrap().cluster.unwrap().epoch, 5000);

    for writes in 1..3 {
        let mut cut = Site::new(MemoryStore { writes_left: Some(writes), ..old() });
        assert!(refusal(cut.import(FORMAT_1, true)).contains("did not finish"));
        assert!(refusal(cut.store.open().load()).contains("was cut short"));
        cut.store.writes_left = None;
        cut.import(FORMAT_1, false).unwrap();
        assert_eq!(cut.store.contents(), site.store.contents());
    }
}

//! `ryarn config`, as an operator runs it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::{Value, json};

const ABSOLUTE: &str = "<configuration>
  <property><name>yarn.scheduler.capacity.root.queues</name><value>a</value></property>
  <property><name>yarn.scheduler.capacity.root.a.capacity</name><value>[memory=4096,vcores=1]</value></property>
  <property><name>yarn.scheduler.capacity.root.a.stat</name><value>STOPPED</value></property>
</configuration>";

fn config(action: &str, path: &Path, flags: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ryarn"));
    command.args(["config", action]).arg(path).args(flags).output().unwrap()
}

fn stdout(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn check(path: &Path, flags: &[&str]) -> Value {
    let output = config("check", path, &[flags, &["--json"]].concat());
    let report: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    assert_eq!(output.status.code(), Some((report["blocking"] != json!([])).into()));
    report
}

fn refusal(path: &Path) -> String {
    let output = config("check", path, &["--json"]);
    assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0));
    String::from_utf8(output.stderr).unwrap()
}

fn write(folder: &Path, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
    let path = folder.join(name);
    fs::write(&path, contents).unwrap();
    path
}

#[test]
fn absolute_amounts_need_a_cluster_size_to_become_percentages() {
    let folder = tempfile::tempdir().unwrap();
    let file = write(folder.path(), "queues.backup", ABSOLUTE);
    let report = check(&file, &[]);
    let queue = &report["queues"][1];
    assert_eq!(
        [&queue["path"], &queue["guaranteedPercent"], &queue["maximumPercent"]],
        [&json!("root.a"), &json!(null), &json!(100.0)]
    );
    assert!(report["warnings"][0].as_str().unwrap().contains("queues.backup:4: "));
    let sized = check(&file, &["--cluster-memory", "16G", "--cluster-vcores", "4"]);
    assert_eq!(sized["queues"][1]["guaranteedPercent"], 25.0);

    let for_people = stdout(config("check", &file, &[]));
    assert!(
        for_people.contains("root.a.state`?")
            && for_people.contains("guarantee memory 4 GiB, vcores 1")
    );
}

#[test]
fn a_converted_folder_has_the_same_queues() {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), "capacity-scheduler.xml", ABSOLUTE);
    let before = check(folder.path(), &[]);
    write(folder.path(), "ryarn.toml", stdout(config("convert", folder.path(), &[])));
    let after = check(folder.path(), &[]);
    assert_eq!(after["queues"], before["queues"]);
    assert!(after["warnings"][0].as_str().unwrap().contains("capacity-scheduler.xml: not read"));
}

#[test]
fn the_verdict_begins_with_what_blocks_the_move() {
    let folder = tempfile::tempdir().unwrap();
    let site = "<configuration>
      <property name='yarn.nodemanager.vmem-check-enabled' value='false'/>
      <property name='yarn.nodemanager.pmem-check-enabled' value='false'/>
      <property name='yarn.authorization-provider' value='org.apache.ranger.Authorizer'/>
    </configuration>";
    write(folder.path(), "yarn-site.xml", site);
    for (flags, lists_harmless) in [(&[][..], false), (&["--all"], true)] {
        let output = config("check", folder.path(), flags);
        let text = String::from_utf8(output.stdout).unwrap();
        let places =
            ["blocks the move (1)", "policies are not enforced", "pmem-check", "does no harm (1)"]
                .map(|it| text.find(it));
        assert!(places[0].is_some() && places.is_sorted(), "{text}");
        assert_eq!((output.status.code(), text.contains("vmem-check")), (Some(1), lists_harmless));
    }
}

#[test]
fn no_daemon_starts_with_less_security_than_its_files_ask_for() {
    for (key, value, daemons) in [
        ("hadoop.security.authentication", "kerbros", &["resourcemanager", "nodemanager"][..]),
        ("yarn.authorization-provider", "org.apache.ranger.Authorizer", &["resourcemanager"]),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let site = format!(
            "<configuration><property name='{key}' value='{value}'/>
             <property name='yarn.resourcemanager.address' value='127.0.0.1:0'/></configuration>"
        );
        write(folder.path(), "yarn-site.xml", site);
        for daemon in daemons {
            let mut start = Command::new(env!("CARGO_BIN_EXE_ryarn"));
            start.env("RYARN_HOME", folder.path().join("home")).args([daemon, "--conf"]);
            let output = start.arg(folder.path()).output().unwrap();
            let said = String::from_utf8(output.stderr).unwrap();
            assert!(output.status.code() == Some(1) && said.contains(key), "{said}");
        }
    }
}

#[test]
fn ryarns_own_keys_stand_beside_the_xml() {
    let folder = tempfile::tempdir().unwrap();
    let site = "<configuration>
      <property name='yarn.nodemanager.resource.memory-mb' value='4096'/>
      <property name='yarn.nodemanager.resource.cpu-vcores' value='2'/>
    </configuration>";
    write(folder.path(), "yarn-site.xml", site);
    write(folder.path(), "capacity-scheduler.xml", ABSOLUTE);
    write(
        folder.path(),
        "ryarn.toml",
        "[nodemanager]\nvcores = 7\n[scheduler]\nfair_to_users = true",
    );
    let merged = stdout(config("convert", folder.path(), &[]));
    for line in ["memory = \"4G\"", "vcores = 7", "fair_to_users = true", "[queues.root.a]"] {
        assert!(merged.contains(line), "{line} is not in {merged}");
    }
    let harmless = check(folder.path(), &[])["harmless"].to_string();
    assert!(harmless.contains("vcores changed from 2 to 7"), "{harmless}");
}

#[test]
fn a_conversion_that_loses_what_blocks_the_move_fails_and_says_so_in_its_result() {
    let folder = tempfile::tempdir().unwrap();
    let site = "<configuration><property><name>yarn.authorization-provider</name>\
                <value>org.example.Authorizer</value></property></configuration>";
    write(folder.path(), "yarn-site.xml", site);
    let converted = config("convert", folder.path(), &[]);
    assert_eq!(converted.status.code(), Some(1));
    assert!(converted.stdout.starts_with(b"# NOT CONVERTED: "), "{converted:?}");
}

#[test]
fn files_read_alike_however_they_were_saved() {
    let folder = tempfile::tempdir().unwrap();
    for text in [ABSOLUTE, "[queues.a]\nguarantee = '30%'\nstat = 1\n"] {
        let expected = check(&write(folder.path(), "saved", text), &[]);
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [windows.into_bytes(), utf16] {
            assert_eq!(check(&write(folder.path(), "saved", saved), &[]), expected);
        }
    }
}

#[test]
fn a_refusal_names_the_file_the_line_and_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    assert!(
        refusal(folder).contains(
            "none of ryarn.toml, yarn-site.xml, capacity-scheduler.xml, fair-scheduler.xml"
        )
    );
    assert!(refusal(&folder.join("gone")).contains("gone: cannot read it"));
    assert!(
        refusal(&write(folder, "empty.xml", ""))
            .contains("empty.xml:1: this is not well-formed XML: it is empty")
    );
    assert!(refusal(&write(folder, "pom.xml", "<project/>")).contains("<configuration>"));
    write(folder, "ryarn.toml", "[nodemanager]\nvcores = 'many'");
    assert!(
        refusal(folder)
            .contains("ryarn.toml:2: nodemanager.vcores: `many` is not a number of vcores")
    );
}

#[test]
fn the_manuals_examples_load_without_a_warning() {
    let folder = tempfile::tempdir().unwrap();
    let manual = include_str!("../docs/reference/configuration.md");
    let examples: Vec<_> =
        manual.split("```toml\n").skip(1).filter_map(|it| it.split("```").next()).collect();
    assert!(!examples.is_empty());
    for example in examples {
        assert_eq!(check(&write(folder.path(), "ryarn.toml", example), &[])["warnings"], json!([]));
    }
}

#[test]
#[ignore = "needs RYARN_TEST_DATA"]
fn real_files_have_hadoops_shares_alone_in_a_folder_and_converted() {
    let data = PathBuf::from(std::env::var_os("RYARN_TEST_DATA").expect("set RYARN_TEST_DATA"));
    let table = fs::read_to_string(data.join("configs/EXPECTED.tsv")).unwrap();
    let rows: Vec<Vec<&str>> = table.lines().skip(1).map(|row| row.split('\t').collect()).collect();
    let mut compared = 0;
    for file in fs::read_dir(data.join("configs")).unwrap().map(|entry| entry.unwrap().path()) {
        let name = file.file_name().unwrap().to_str().unwrap();
        let usual_name = match name.split('-').next() {
            Some("capacity") => "capacity-scheduler.xml",
            Some("fair") => "fair-scheduler.xml",
            Some("yarn") => "yarn-site.xml",
            _ => continue,
        };
        let (folder, elsewhere) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        write(folder.path(), usual_name, fs::read(&file).unwrap());
        let converted = write(elsewhere.path(), "ryarn.toml", config("convert", &file, &[]).stdout);
        let queues = check(&file, &[])["queues"].take();
        assert_eq!(check(folder.path(), &[])["queues"], queues, "{name}");
        assert_eq!(check(&converted, &[])["queues"], queues, "{name}");

        let expected: Vec<_> = rows.iter().filter(|row| row[0] == name).collect();
        let queues = queues.as_array().unwrap();
        assert!(expected.is_empty() || expected.len() == queues.len(), "{name}");
        for (row, queue) in expected.iter().zip(queues) {
            assert_eq!(queue["path"], row[1], "{name}");
            for (field, cell) in [("guaranteedPercent", row[2]), ("maximumPercent", row[3])] {
                let rounded = queue[field].as_f64().map(|it| (it * 1e4).round() / 1e4);
                assert_eq!(rounded, cell.parse().ok(), "{name}: {field} of {}", row[1]);
            }
            compared += 1;
        }
    }
    assert!(compared > 0 && compared == rows.len());
}

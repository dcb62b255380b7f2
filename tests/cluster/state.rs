//! Volumes, replicas' folders, secrets and migrations.

use std::os::unix::fs::PermissionsExt;

use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::support::*;

/// A service whose component `db` is ready once its script has run.
fn write_service(user: &Sandbox, script: &str, more: &str) {
    let file = format!(
        "name = 'shop'\n[components.db]\nvcores = 0.1\nmemory = '64M'\nstop_delay = '1ms'\n\
         command = \'\'\'{script}; touch {work}/$RYARN_CONTAINER_ID; exec sleep 600\'\'\'\n\
         readiness = {{ command = 'test -e {work}/$RYARN_CONTAINER_ID', interval = '20ms' }}\n\
         update = {{ min_ready = '1ms', max_failures = 1 }}\n{more}",
        work = user.path("").display()
    );
    user.write("shop.toml", file);
}

fn replica(user: &Sandbox) -> Value {
    user.json("service status shop")["components"][0]["replicas"][0].clone()
}

fn crash(user: &Sandbox) {
    let id = user.json("service status shop")["application"].as_str().unwrap().to_owned();
    let task = user.running(&id, false).remove(0);
    signal(task["pid"].as_u64().unwrap(), Signal::SIGKILL);
    until("it is ready again", || {
        let replica = replica(user);
        replica["container"] != task["id"] && replica["state"] == "READY"
    });
}

#[test]
fn a_volume_outlives_crashes_updates_stops_and_its_service_and_goes_when_asked() {
    let user = Sandbox::cluster("--nodes 3");
    let up = |version: u32| {
        let more = format!("volumes = {{ data = '10M' }}\nenv = {{ V = '{version}' }}");
        write_service(&user, "printf $V >>$RYARN_VOLUME_DATA/log", &more);
        user.run("service up shop.toml").ok();
    };
    let log = || user.run("exec shop/db/0 -- sh -c 'cat $RYARN_VOLUME_DATA/log'").ok();
    up(1);
    crash(&user);
    up(2);
    user.run("service stop shop").ok();
    user.run("cluster stop").ok();
    user.run("cluster start --nodes 3").ok();
    user.run("service start shop").ok();
    user.run("volume remove shop/db/0/data").fails(1, &["nothing was removed"]);
    user.run("service destroy shop").fails(0, &["1 volume(s) stay"]);
    write_service(&user, "true", "volumes = { renamed = '10M' }");
    user.run("service up shop.toml").fails(1, &["would start empty", "`data` of db"]);
    up(3);
    assert_eq!(log(), "11223");

    let volume = user.list("volume list").remove(0);
    assert_eq!(volume["node"], replica(&user)["node"]);
    user.run("service destroy shop --volumes").ok();
    until("its files have gone", || {
        !std::path::Path::new(volume["path"].as_str().unwrap()).exists()
    });
    user.run("volume remove shop").fails(1, &["no such volume"]);
    up(4);
    assert_eq!(log(), "4");
}

#[test]
fn a_replica_never_starts_on_a_volume_that_has_vanished() {
    let user = Sandbox::cluster("--nodes 2");
    write_service(&user, "true", "volumes = { data = '10M' }");
    user.run("service up shop.toml").ok();
    user.run("service stop shop").ok();
    let data = std::path::PathBuf::from(user.list("volume list")[0]["path"].as_str().unwrap());
    std::fs::rename(data.parent().unwrap(), user.path("aside")).unwrap();
    user.run("service start shop --detach").ok();
    until("the status says why", || user.run("service status shop").ok().contains("volume"));
    assert_ne!(replica(&user)["state"], "READY");
    user.run("service stop shop").ok();
    user.run("volume remove shop").ok();
    user.run("service start shop").ok();
}

#[test]
fn a_replicas_folder_outlives_a_restart_and_is_kept_when_it_is_given_up() {
    let user = Sandbox::cluster("");
    user.write("seed/rows", "shipped");
    write_service(&user, "[ -e log ] || mv seed data; printf x >>log", "files = ['seed']");
    user.run("service up shop.toml").ok();
    crash(&user);
    write_service(&user, "printf y >>log", "");
    user.run("service up shop.toml").ok();
    assert_eq!(user.run("exec shop/db -- cat log data/rows").ok(), "xxyshipped");
    user.run("service flex shop db 0").ok();
    let kept = eventually("its folder is listed", || {
        user.json("service status shop")["keptFolders"].get(0).cloned()
    });
    let path = kept["path"].as_str().unwrap();
    assert_eq!(std::fs::read_to_string(format!("{path}/log")).unwrap(), "xxy");
    let status = user.run("service status shop").ok();
    assert!(status.contains(path) && !status.contains("have root"), "{status}");

    // With a file in its place, not even root can list it.
    let file = user.write("file", "");
    renameat2(AT_FDCWD, path, AT_FDCWD, &file, RenameFlags::RENAME_EXCHANGE).unwrap();
    let status = user.run("service status shop").ok();
    assert!(status.contains("have root on that machine copy it out"), "{status}");
}

#[test]
fn replicas_return_to_their_folders_when_the_whole_cluster_starts_again() {
    let user = Sandbox::cluster("--nodes 3");
    write_service(&user, "printf x >>log", "replicas = 3");
    user.run("service up shop.toml").ok();
    user.run("cluster stop").ok();
    user.run("cluster start").ok();
    for index in 0..3 {
        let log = eventually("the replica has started again", || {
            let ran = user.run(&format!(
                "exec shop/db/{index} -- sh -c 'cat log; ls {{work}}/$RYARN_CONTAINER_ID >&2'"
            ));
            (ran.code == Some(0)).then_some(ran.stdout)
        });
        assert_eq!(log, "xx");
    }
}

#[test]
fn a_secret_is_a_private_file_is_nowhere_in_clear_and_a_new_value_is_an_update() {
    let user = Sandbox::cluster("");
    let (first, second) = ("first-\u{feff}value\r\n", "second-value");
    user.run("run --secret key -- true").fails(1, &["ryarn secret put key"]);
    user.run("secret put key").fails(1, &["empty"]);
    user.run_with_input("secret put key", vec![b'x'; 65_537]).fails(1, &["64 KiB"]);
    user.run_with_input("secret put ../key", first).fails(2, &["cannot name a secret"]);
    user.run_with_input("secret put key", first).ok();
    write_service(&user, "! grep -q bad $RYARN_SECRETS_DIR/key || exit 1", "secrets = ['key']");
    user.run("service up shop.toml").ok();
    let seen = || {
        user.run("exec shop/db/0 -- sh -c 'cd $RYARN_SECRETS_DIR; stat -c %a key; cat key'").ok()
    };
    assert_eq!(seen(), format!("400\n{first}"));

    let before = replica(&user)["container"].clone();
    assert_eq!(
        user.run_with_input("--json secret put key", first).ok().matches("false").count(),
        1
    );
    assert_eq!(replica(&user)["container"], before);
    user.run_with_input("secret put key", second).ok();
    assert_eq!(seen(), format!("400\n{second}"));
    for value in ["bad", "bad", "bad 2", "bad 3"] {
        user.run_with_input("secret put key", value).fails(1, &["rolled back"]);
    }
    assert_eq!(seen(), format!("400\n{second}"));

    let eve = user.run("token create --user eve").ok();
    assert_eq!(user.run_as(&eve, "--json secret list").ok().trim(), "[]");
    user.run("secret remove key").fails(1, &["service shop has the secret"]);
    user.run("cluster stop").ok();
    user.run("rmadmin export exported").ok();
    let mut grep = user.program("grep");
    grep.args(["-rlsE", "-D", "skip", "first-.*value|second-value", "exported"]).arg(user.home());
    assert_eq!(Background::start(&mut grep).finish().stdout, "");
}

#[test]
fn a_migration_runs_once_for_each_version_and_its_failure_replaces_nothing() {
    let user = Sandbox::cluster("--nodes 2");
    let log = user.path("log").display().to_string();
    let up = |version: u32, status: u32| {
        let more = format!(
            "replicas = 2\nbefore_update = 'echo m{version} >>{log}; echo cause >&2; exit {status}'"
        );
        write_service(&user, &format!("echo r{version} >>{log}"), &more);
        user.run("service up shop.toml")
    };
    up(1, 0).ok();
    up(1, 0).ok();
    up(2, 3).fails(1, &["rolled back", "before_update", "cause"]);
    up(3, 0).ok();
    user.run("service flex shop db 3").ok();
    user.run("service stop shop").ok();
    user.run("service start shop").ok();
    assert_eq!(user.read("log").replace('\n', " "), "m1 r1 r1 m2 m3 r3 r3 r3 r3 r3 r3 ");
}

#[test]
fn shipped_files_keep_their_modes() {
    let user = Sandbox::new();
    for (name, mode) in [("key", 0o600), ("folder/key", 0o640), ("folder/tool", 0o750)] {
        std::fs::set_permissions(user.write(name, name), PermissionsExt::from_mode(mode)).unwrap();
    }
    let modes =
        user.run("run --file key --file folder -- stat -Lc %a key folder/key folder/tool").ok();
    assert_eq!(modes, "600\n640\n750\n");
}

//! What is remembered of ended applications, their logs, damaged records, and moving the state.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use nix::sys::signal::Signal;
use redb::{ReadableTable, TableDefinition};
use ryarn_client::{AppSpec, Client, LaunchSpec, Program, Resources, Vcores};

use crate::support::*;
use crate::{UNTIL_GO, pid, text};

const STORE: &str = "resourcemanager/store.redb";
const SMALL: &str = "--vcores 0.1 --memory 64M";

fn run(user: &Sandbox, command: &str) -> String {
    let id = user.detach(&format!("{SMALL} -- {command}"));
    user.run(&format!("application wait {id}")).ok();
    id
}

fn remembered(user: &Sandbox) -> Vec<String> {
    user.list("application list --all").iter().map(|it| text(&it["id"]).into()).collect()
}

fn kill_the_resourcemanager(user: &Sandbox) {
    let rm = user.daemons("resourcemanager")[0];
    signal(rm, Signal::SIGKILL);
    until("it is gone", || !Path::new(&format!("/proc/{rm}/fd/2")).exists());
}

/// Changes the stored value whose key has both of these in it.
fn damage(user: &Sandbox, [kind, name]: [&str; 2], change: impl Fn(String) -> String) {
    let path = user.home().join(STORE);
    let database = eventually("the store is free", || redb::Database::open(&path).ok());
    let transaction = database.begin_write().unwrap();
    let mut table = transaction.open_table(TableDefinition::<&str, &[u8]>::new("records")).unwrap();
    let mut records = table
        .iter()
        .unwrap()
        .flatten()
        .map(|(key, it)| (key.value().to_owned(), it.value().to_vec()));
    let (key, value) = records.find(|(key, _)| key.contains(kind) && key.ends_with(name)).unwrap();
    drop(records);
    table.insert(&*key, change(String::from_utf8(value).unwrap()).as_bytes()).unwrap();
    drop(table);
    transaction.commit().unwrap();
}

/// Submits a master that fails at once, and waits for that.
fn submit_with_key(user: &Sandbox, key: &str) -> String {
    let status = user.json("cluster status");
    let size = Resources::new(ryarn_common::mib(64), Vcores::ZERO);
    let mut spec =
        AppSpec::new("keyed", LaunchSpec::new(Program::Command("false".into()), [""; 0]), size);
    spec.max_attempts = Some(1);
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let client = Client::new(text(&status["rm"]), text(&status["token"])).unwrap();
        let id = client.submit_once(key, spec).await.unwrap();
        client.wait(id).await.unwrap().id.to_string()
    })
}

#[test]
fn an_archived_application_answers_like_any_other_until_it_is_one_too_many() {
    let user = Sandbox::configured("[resourcemanager]\nmax_finished_applications = 4", "");
    let (keyed, printer) = (submit_with_key(&user, "once"), run(&user, "echo remembered"));
    let mut all = vec![keyed.clone(), printer.clone(), run(&user, "true"), run(&user, "true")];
    let stranger = user.run("token create --user stranger").ok();
    for restarts in [false, true] {
        if restarts {
            kill_the_resourcemanager(&user);
            user.run("cluster start").ok();
        }
        assert_eq!(submit_with_key(&user, "once"), keyed);
        assert_eq!(user.status(&printer)["finalStatus"], "SUCCEEDED");
        assert_eq!(user.list(&format!("container list {printer}")).len(), 2);
        assert_eq!(user.run(&format!("logs {printer} --raw")).ok(), "remembered\n");
        user.run(&format!("application kill {printer}")).ok();
        user.run(&format!("application move {printer} default")).fails(1, &["has ended"]);
        user.run_as(stranger.trim(), &format!("logs {printer}")).fails(1, &["permission denied"]);
        assert_eq!(remembered(&user), all);
    }
    // A crash may have cost the first submission its line, so each that is acknowledged has one.
    let audit = std::fs::read_to_string(user.home().join("resourcemanager/audit-changes.log"));
    assert_eq!(audit.unwrap().matches("submit `keyed`").count(), 3);
    all.push(run(&user, "true"));
    until("the oldest is forgotten", || remembered(&user) == all[1..]);
    user.run(&format!("application status {keyed}")).fails(1, &["unknown application"]);
    assert_ne!(submit_with_key(&user, "once"), keyed);
}

#[test]
fn logs_outlast_their_node_and_go_with_their_history() {
    let user = Sandbox::new();
    let configure = |more: &str| {
        let store = user.path("logs").display().to_string();
        user.write("conf/ryarn.toml", format!("[resourcemanager]\nlog_store = '{store}'\n{more}"));
    };
    // A file is in the store's way at first, so the copy has to outlast a restart of its node.
    configure("");
    user.write("logs", "");
    user.run("cluster start --conf conf").ok();
    let ended = run(&user, "sh -c 'seq 100000; echo oops >&2'");
    let node = user.home().join("cluster/node-1");
    until("the copy is due", || node.join(format!("history/{ended}/to-copy")).exists());
    signal(user.daemons("nodemanager")[0], Signal::SIGKILL);
    std::fs::remove_file(user.path("logs")).unwrap();
    user.run("cluster start").ok();
    let running = user.detach(&format!("{SMALL} -- sh -c 'echo so far; exec sleep 600'"));
    until("it has printed", || user.run(&format!("logs {running}")).stdout.contains("so far"));
    let from_the_node = user.run(&format!("logs {ended}")).ok();

    let nodemanager = user.daemons("nodemanager")[0];
    signal(nodemanager, Signal::SIGTERM);
    until("the node has stopped", || !is_alive(nodemanager));
    std::fs::remove_dir_all(&node).unwrap();
    assert!(
        user.run(&format!("logs {ended}")).ok() == from_the_node && from_the_node.contains("oops")
    );
    assert_eq!(user.run(&format!("logs {running} --raw --stream stdout")).ok(), "so far\n");
    user.run(&format!("application kill {running}")).ok();
    let stranger = user.run("token create --user stranger").ok();
    user.run_as(stranger.trim(), &format!("logs {ended}")).fails(1, &["permission denied"]);
    // The same node again, with an empty disk.
    user.run("cluster start").ok();
    for flag in ["", "--follow"] {
        let printed = user.run(&format!("logs {ended} --raw --stream stdout {flag}")).ok();
        assert_eq!(printed.lines().count(), 100_000);
    }

    let copies = || user.program("find").args(["logs", "-name", "*.gz"]).output().unwrap().stdout;
    assert!(!copies().is_empty());
    user.run("cluster stop").ok();
    configure("history_retention = '1ms'");
    user.run("cluster start").ok();
    until("they are too old", || remembered(&user).is_empty() && copies().is_empty());
}

#[test]
fn it_comes_back_with_records_cut_short_and_a_queue_removed() {
    let limit = "[resourcemanager]\nmax_finished_applications = 2\n[queues.root.a]\n";
    let user = Sandbox::configured(&format!("{limit}[queues.root.b]"), "");
    let submit =
        |queue: &str, command: &str| user.detach(&format!("{SMALL} --queue {queue} -- {command}"));
    let [archived, recent] = [(); 2].map(|()| {
        let id = submit("a", "true");
        user.run(&format!("application wait {id}")).ok();
        id
    });
    let running = [submit("b", UNTIL_GO), submit("a", UNTIL_GO)];
    let tasks = running.each_ref().map(|id| pid(&user.await_tasks(id, 1)[0]));
    kill_the_resourcemanager(&user);
    for record in [["live/app", &running[1]], ["history/app", &archived], ["", "cluster"]] {
        damage(&user, record, |value| value[..value.len() / 2].into());
    }
    let file = std::fs::File::options().write(true).open(user.home().join(STORE)).unwrap();
    file.set_len(file.metadata().unwrap().len() - 7).unwrap();
    user.write("conf/ryarn.toml", limit);

    user.run("cluster start").fails(0, &["damaged record(s) are set aside"]);
    assert_eq!(running.each_ref().map(|id| pid(&user.await_tasks(id, 1)[0])), tasks);
    assert_eq!(remembered(&user), [recent, running[0].clone(), running[1].clone()]);
    user.run(&format!("application status {archived}")).fails(1, &["has been set aside"]);
    let keys = user.run("rmadmin damaged").ok();
    assert!(
        keys.lines().count() == 4 && keys.contains(&archived) && keys.contains(&running[1]),
        "{keys}"
    );
    user.write("go", "");
    running.iter().for_each(|id| _ = user.run(&format!("application wait {id}")).ok());
    assert_eq!(user.run("rmadmin damaged --discard").ok(), keys);
    assert_eq!(user.run("rmadmin damaged").ok(), "");

    kill_the_resourcemanager(&user);
    damage(&user, ["", "cluster"], |value| value.replace(r#""version":2"#, r#""version":3"#));
    user.run("cluster start").fails(1, &["it has format 3", "upgrade ryarn"]);
}

#[test]
fn the_state_moves_to_another_store_under_running_work() {
    let user = Sandbox::cluster("");
    let ended = run(&user, "true");
    user.write("data", "shipped");
    let running = user.detach(&format!("{SMALL} -- {UNTIL_GO}"));
    let waiting = user.detach(&format!("{SMALL} --constraint later --file data -- cat data"));
    let task = pid(&user.await_tasks(&running, 1)[0]);
    let old_token = text(&user.json("cluster status")["token"]).to_owned();
    user.run("rmadmin export state").fails(1, &["another ResourceManager is using"]);

    kill_the_resourcemanager(&user);
    user.run("rmadmin export state --state-dir elsewhere").fails(1, &["there is no state"]);
    assert_eq!(user.json("rmadmin export state")["files"], 1);
    assert_eq!(user.path("state").metadata().unwrap().permissions().mode() & 0o077, 0);
    user.run("rmadmin export state").fails(1, &["state exists"]);
    user.run("rmadmin import state").fails(1, &["nothing was changed", "--replace"]);
    std::fs::remove_dir_all(user.home().join("resourcemanager")).unwrap();
    user.run("rmadmin import state").ok();

    user.run("cluster start").ok();
    assert_eq!(pid(&user.await_tasks(&running, 1)[0]), task);
    user.run_as(&old_token, "rmadmin update-node 127.0.0.1 --label later").ok();
    user.write("go", "");
    for id in [&ended, &running, &waiting] {
        user.run(&format!("application wait {id}")).ok();
    }
    assert_eq!(user.run(&format!("logs {waiting} --raw")).ok(), "shipped");
}

//! Local and private clusters, and daemons started by hand.

use nix::sys::signal::Signal;

use crate::support::http::Http;
use crate::support::*;
use crate::{UNTIL_GO, pid, text};

#[test]
fn a_private_cluster_says_so_and_leaves_nothing() {
    let user = Sandbox::new();
    user.run("run -- true").fails(0, &["private cluster"]);
    user.run("run -- false").fails(1, &[]);
    user.run("run --memory 1P -- true").fails(1, &["1 PiB"]);
    user.run("run --constraint ssd -- true").fails(1, &["ssd", "would wait for ever"]);
    user.run("run --file absent -- true").fails(1, &["absent"]);
    assert_eq!((user.tmp().read_dir().unwrap().count(), user.home().exists()), (0, false));
}

#[test]
fn start_again_brings_back_only_what_is_missing_on_its_old_port() {
    let user = Sandbox::cluster("--nodes 2");
    let before = user.json("cluster status");
    signal(pid(&before["processes"][1]), Signal::SIGKILL);
    let after = user.json("cluster start");
    let [pids, addresses] = ["pid", "address"].map(|field| {
        [0, 1, 2].map(|at| before["processes"][at][field] == after["processes"][at][field])
    });
    assert_eq!((pids, addresses), ([true, false, true], [true; 3]));
    user.run("cluster start --node-memory 1G").fails(1, &["`ryarn cluster stop` first"]);
    user.run("cluster start --nodes 3").ok();
    assert_eq!(user.list("node list").iter().filter(|it| it["state"] == "RUNNING").count(), 3);
}

#[test]
fn stop_ends_everything_and_keeps_the_state() {
    let user = Sandbox::cluster("--nodes 2");
    user.run("run -- echo remembered").ok();
    let unfinished = user.detach(&format!("-- {UNTIL_GO}"));
    let mut processes = [user.daemons("resourcemanager"), user.daemons("nodemanager")].concat();
    processes.push(pid(&user.await_tasks(&unfinished, 1)[0]));
    user.run("cluster stop").ok();
    assert!(!processes.into_iter().any(is_alive));
    user.run("node list").fails(1, &["ryarn cluster start"]);

    user.write("go", "");
    user.run("cluster start").ok();
    user.run(&format!("application wait {unfinished}")).ok();
    let old = text(&user.list("application list --all")[0]["id"]).to_owned();
    assert_eq!(user.run(&format!("logs {old} --raw")).ok(), "remembered\n");
    assert_eq!(user.list(&format!("container list {old}")).len(), 2);
}

#[test]
fn a_job_says_why_it_waits_on_a_cluster_without_nodes_and_on_one_too_small() {
    let user = Sandbox::new();
    let rm = user.spawn("resourcemanager --listen 127.0.0.1:0");
    let address = eventually("it listens", || {
        Some(rm.stdout().strip_suffix('\n')?.rsplit(' ').next()?.to_owned())
    });
    let run = user.spawn(&format!("run --rm {address} --memory 2G -- true"));
    until("the client says why", || run.stderr().contains("no nodes"));
    let app = &user.list(&format!("application list --rm {address}"))[0];
    assert!(app["state"] == "ACCEPTED" && text(&app["diagnostics"]).contains("no nodes"), "{app}");
    assert_eq!(
        user.json(&format!("application why {} --rm {address}", text(&app["id"])))["reasons"][0]["code"],
        "no-nodes"
    );
    let token = std::fs::read_to_string(user.home().join("token")).unwrap();
    let rest = Http::at(&address).bearer(&token).get("/ws/v1/cluster/apps").ok();
    assert!(text(&rest["apps"]["app"][0]["diagnostics"]).contains("no nodes"), "{rest}");

    let node = user.spawn(&format!("nodemanager --rm {address} --listen 127.0.0.1:0 --memory 1G"));
    run.finish().fails(1, &["no node could ever hold", "2 GiB", "1 GiB"]);
    user.run(&format!("run --rm {address} --memory 512M -- true")).ok();
    for daemon in [node, rm] {
        signal(daemon.pid(), Signal::SIGTERM);
        daemon.finish().ok();
    }
}

#[test]
fn a_private_cluster_leaves_the_configured_ports_nodes_and_pools_alone() {
    let (user, taken) = (Sandbox::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let address = taken.local_addr().unwrap();
    let keys = format!("web_address = '{address}'\ndns_address = '{address}'\ninclude_file = 'in'");
    let start = format!("start = 'touch {}'", user.path("started").display());
    let pool = "stop = 'true'\nmin_nodes = 1\nmax_nodes = 1\nmemory = '1G'\nvcores = 1";
    let settings = format!("[resourcemanager]\n{keys}\n[pools.cloud]\n{start}\n{pool}");
    user.write("conf/ryarn.toml", settings);
    user.write("conf/in", "worker1");
    user.run("run --conf conf -- sleep 1").fails(0, &["private cluster"]);
    assert!(!user.path("started").exists());
}

#[test]
fn a_daemons_log_is_set_aside_while_it_runs() {
    let user = Sandbox::cluster("");
    let log = user.home().join("cluster/resourcemanager.log");
    std::fs::File::options().write(true).open(&log).unwrap().set_len(5 << 20).unwrap();
    user.run("run -- true").ok();
    assert!(std::fs::read_to_string(&log).unwrap().contains("accepted"));
    assert!(log.metadata().unwrap().len() < 1 << 20 && log.with_extension("log.old").exists());
}

#[test]
fn a_newer_clusters_folder_is_refused_untouched() {
    let (user, newer) = (Sandbox::cluster(""), r#"{"version":2}"#);
    let record = user.home().join("cluster/cluster.json");
    let own = std::fs::read(&record).unwrap();
    std::fs::write(&record, newer).unwrap();
    for action in ["start", "status", "stop"] {
        user.run(&format!("cluster {action}")).fails(1, &["it has format 2", "upgrade ryarn"]);
    }
    assert_eq!(std::fs::read_to_string(&record).unwrap(), newer);
    std::fs::write(&record, own).unwrap();
    user.run("run -- true").ok();
}

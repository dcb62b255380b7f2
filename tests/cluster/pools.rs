//! Pools whose commands start and stop real nodes.

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::support::*;
use crate::text;

/// Each machine is a folder, which is deleted with all its logs. `before-start` and `before-stop`
/// are the test's way in.
const POOL: &str = r#"[resourcemanager]
heartbeat = "200ms"
[pools.local]
start = """
cd {work} && mkdir -p m/$RYARN_MACHINE && cat >token-$RYARN_MACHINE && . ./before-start
cd m/$RYARN_MACHINE
{ryarn} nodemanager --listen 127.0.0.1:0 --work-dir work --memory 2G --vcores 2 >log 2>&1 &
echo $! >pid"""
stop = """
cd {work} && . ./before-stop
if pid=$(cat m/$RYARN_MACHINE/pid) && kill $pid; then
  while grep -qs '^State:.[^Z]' /proc/$pid/status; do sleep 0.05; done
fi
rm -rf m/$RYARN_MACHINE"""
max_nodes = 3
idle = "300ms"
memory = "2G"
vcores = 2
"#;

/// Its own node has room for masters only. Dropping it ends the nodes that are left.
struct Site(Sandbox);

impl Site {
    fn new(more: &str) -> Self {
        let admin = Sandbox::new();
        let pool = POOL.replace("{work}", admin.path("").to_str().unwrap());
        admin.write("conf/ryarn.toml", pool.replace("{ryarn}", env!("CARGO_BIN_EXE_ryarn")) + more);
        ["before-start", "before-stop"].iter().for_each(|it| _ = admin.write(it, ""));
        admin.run("cluster start --conf conf --node-memory 900M").ok();
        Self(admin)
    }

    fn machines(&self) -> Vec<String> {
        let folders = self.0.path("m").read_dir().into_iter().flatten().flatten();
        sorted(folders.map(|it| it.file_name().into_string().unwrap()))
    }

    fn pool(&self) -> Value {
        self.0.json("pool status local")
    }

    #[track_caller]
    fn await_words(&self, command: &str, words: &str) {
        until(&format!("`{command}` says {words}"), || self.0.run(command).stdout.contains(words));
    }

    #[track_caller]
    fn await_empty(&self) {
        until("the pool has no machine", || self.pool()["machines"][0].is_null());
        assert_eq!((self.machines(), self.0.list("node list").len()), (vec![], 1));
    }

    fn restart_manager(&self) {
        signal(self.0.daemons("resourcemanager")[0], Signal::SIGKILL);
        until("it is back", || {
            self.0.run("cluster start --conf conf --node-memory 900M").code == Some(0)
        });
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        for machine in self.machines() {
            let pid = self.0.read(&format!("m/{machine}/pid"));
            let _ = self.0.program("kill").arg(pid.trim()).status();
        }
    }
}

#[test]
fn a_gang_gets_the_fewest_machines_and_its_output_outlives_them() {
    let site = Site::new("");
    let admin = &site.0;
    admin.run("run --memory 3G -- true").fails(1, &["2 GiB"]);
    admin.run("run -n 7 --gang -- true").fails(1, &["gang"]);
    let id = admin
        .detach("-n 3 --gang --output result -- sh -c 'echo rank $RYARN_TASK_INDEX | tee result'");
    admin.run(&format!("application wait {id}")).ok();
    site.await_empty();
    let events = admin.run(&format!("application events {id}")).ok();
    assert!(events.contains("pool local starts 2 machine(s) of 2 GiB, 2 vcores"), "{events}");
    assert_eq!(admin.run(&format!("logs {id}")).ok().matches("rank ").count(), 3);
    admin.run(&format!("fetch {id} --to fetched")).ok();

    let pool = admin.web().get("/api/v1/pools").ok()["pools"][0].clone();
    let events = pool["events"].as_array().unwrap();
    let count = |kind: &str| events.iter().filter(|it| it["kind"] == kind).count();
    assert_eq!(["starting", "joined", "stopped", "failed"].map(count), [1, 2, 2, 0], "{pool}");

    let tokens = ["local-1-1", "local-1-2"].map(|it| admin.read(&format!("token-{it}")));
    assert_ne!(tokens[0], tokens[1]);
    let rm = text(&admin.json("cluster status")["rm"]).to_owned();
    let join = format!("nodemanager --rm {rm} --listen 127.0.0.1:0 --work-dir late");
    admin.run_as(tokens[0].trim(), &join).fails(1, &["token"]);
    let mut grep = admin.program("grep");
    grep.args(["-rlsF", "-D", "skip", "-e", tokens[0].trim()]).arg(admin.home());
    assert_eq!(Background::start(&mut grep).finish().stdout, "");
}

#[test]
fn a_master_that_chooses_its_own_nodes_gets_the_machines_for_what_waits() {
    let site = Site::new("");
    let ran = site.0.run(&format!("submit -- '{}' 60", example("shared_state")));
    assert_eq!(ran.ok().matches("ran on").count(), 60);
    let id = text(&site.0.list("application list --all")[0]["id"]).to_owned();
    let events = site.0.run(&format!("application events {id}")).ok();
    assert!(events.contains("then has 2 of at most 3, for 30 container(s)"), "{events}");
    site.await_empty();
}

#[test]
fn a_client_that_reads_only_after_the_machine_has_gone_gets_all_the_output() {
    let site = Site::new("");
    let script = "touch {work}/began; until [ -e {work}/go ]; do sleep 0.02; done; seq 300000";
    let client = site.0.spawn(&format!("run -- sh -c '{script}'"));
    until("the task runs", || site.0.path("began").exists());
    signal(client.pid(), Signal::SIGSTOP);
    site.0.write("go", "");
    site.await_empty();
    signal(client.pid(), Signal::SIGCONT);
    assert!(client.finish().ok().lines().eq((1..=300_000).map(|it| it.to_string())));
}

#[test]
fn commands_that_fail_or_hang_are_reported_and_leak_no_machine() {
    let site = Site::new("start_timeout = '1s'");
    let admin = &site.0;
    admin.write("before-start", "echo out of quota for $RYARN_TOKEN; exit 3");
    admin.write("before-stop", "exit 4");
    let id = admin.detach("-- true");
    site.await_words(&format!("application why {id}"), "ended with exit status 3");
    site.await_words("doctor", "the stop command for machine local-1-1 ended with exit status 4");
    let said = admin.run("pool list").stderr;
    assert!(said.contains("out of quota for <token>") && !said.contains("ryarn1."), "{said}");

    admin.write("before-start", "sleep 600 & echo $! >hung; wait");
    admin.write("before-stop", "");
    admin.run("rmadmin refresh-nodes").ok();
    site.await_words(&format!("application events {id}"), "was killed after 1s");
    admin.run(&format!("application kill {id}")).ok();
    site.await_empty();
    until("what the command began has ended", || {
        !is_alive(admin.read("hung").trim().parse().unwrap())
    });
}

#[test]
fn a_start_command_that_outlives_its_manager_ends_on_time_and_is_undone() {
    let site = Site::new("start_timeout = '2s'");
    let admin = &site.0;
    admin.write("before-start", "echo $$ >>hung; exec sleep 600");
    let id = admin.detach("-- true");
    until("the command runs", || admin.read("hung").ends_with('\n'));
    admin.run(&format!("application kill {id}")).ok();
    site.restart_manager();
    site.await_empty();
    let hung = admin.read("hung");
    until("it has ended", || !hung.lines().any(|it| is_alive(it.parse().unwrap())));
}

#[test]
fn a_machine_is_kept_through_a_restart_and_for_its_volume() {
    let site = Site::new("");
    let admin = &site.0;
    let service =
        "name = 'shop'\n[components.db]\ncommand = 'sleep 600'\nvolumes = { data = '1M' }";
    admin.write("shop.toml", service);
    admin.run("service up shop.toml").ok();
    site.restart_manager();
    admin.run("service stop shop").ok();
    site.await_words("pool status local", "volume shop/db/0/data");

    // A second machine comes and goes meanwhile.
    admin.run("run -n 2 --gang --memory 2G -- true").ok();
    until("one machine is left", || site.machines() == ["local-1-1"]);
    admin.run("volume remove shop").ok();
    site.await_empty();
}

#[test]
fn a_pool_that_could_not_work_is_refused_with_its_line() {
    let user = Sandbox::new();
    let pool = "[pools.a]\nstart = 'x'\nstop = 'y'\nmax_nodes = 2\nmemory = '1G'\nvcores = 1\n";
    for (from, to, words) in [
        ("stop = 'y'", "stpo = 'y'", ":1: pools.a: `stop` is missing"),
        ("'x'", "' '", ":2: pools.a.start: it must be a shell command"),
        ("pools.a", "pools.'a b'", "a pool's name has"),
        ("vcores = 1", "vcores = 1\nmin_nodes = 3", ":7: pools.a.min_nodes: it must be at most"),
        ("vcores = 1", "vcores = 1\nlabels = { pool = 'b' }", "gets the label `pool` by itself"),
    ] {
        user.write("ryarn.toml", pool.replace(from, to));
        user.run("config check ryarn.toml").fails(1, &[words]);
    }
    user.write("ryarn.toml", pool);
    assert!(user.run("config convert ryarn.toml").ok().contains("[pools.a]"));
}

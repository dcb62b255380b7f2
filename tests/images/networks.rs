//! Private networks across three hosts, and what two users' containers see of each other.

use crate::support::hosts::Host;
use crate::*;

const WEB: &str = r#"
name = "site"
image = "oci:busybox"
network = "private"
[components.web]
command = "echo $RYARN_TASK_INDEX >/tmp/index.html; httpd -p 9090 -h /tmp; exec httpd -fp 8080 -h /tmp"
replicas = 10
memory = "32M"
vcores = 0.5
ports = ["http=8080"]
readiness = { http = "/", interval = "100ms" }
stop_delay = "1ms"
"#;

#[test]
#[ignore = "needs root, ZooKeeper and the CNI plugins: .ci/images"]
fn ten_replicas_bind_one_port_and_only_that_is_open_to_others() {
    let site = Site::start();
    let [owner, other] = &site.users;
    owner.write("site.toml", WEB);
    owner.run("service up site.toml").ok();
    let replicas = owner.list("service lookup site/web");
    let subnets = replicas.iter().map(|it| text(&it["host"]).rsplit_once('.').unwrap().0);
    assert!(std::collections::BTreeSet::from_iter(subnets).len() >= 3, "{replicas:#?}");

    let fetch = |user: &Sandbox, flags: &str, port: u16| {
        let one =
            format!("timeout 2 wget -qO- -Y off http://$i.web.site.daemon.ryarn.internal:{port}/");
        let script = format!("for i in 0 1 2 3 4 5 6 7 8 9; do {one} & done; wait");
        let line = format!("run {SMALL} {flags} -- busybox sh -c '{script}'");
        sorted(user.run(&line).ok().lines()).concat()
    };
    let private = "--image oci:busybox --network private";
    for flags in [private, "--network private", "--image oci:busybox", ""] {
        until("all ten answer", || fetch(other, flags, 8080) == "0123456789");
        assert_eq!(fetch(other, flags, 9090), "", "{flags}");
    }
    assert_eq!(fetch(owner, private, 9090), "0123456789");
    let (stranger, host) = (Host::new(9), text(&replicas[0]["host"]));
    let route = format!("ip route add {host} via 10.77.0.1");
    stranger.as_root(&format!("{route}; curl -sS -m 20 --noproxy '*' {host}:8080")).fails(7, &[]);
    let meet = "if [ $RANK = 0 ]; then nc -l -p $MASTER_PORT </dev/null; \
                else until echo $RANK of $WORLD_SIZE | nc $MASTER_ADDR $MASTER_PORT; do sleep 0.05; done; fi";
    let ranks = format!("run {SMALL} {private} -n 2 --gang --constraint anti-affinity:node");
    assert_eq!(owner.run(&format!("{ranks} -- busybox sh -c '{meet}'")).ok(), "1 of 2\n");
    other.run("exec --user daemon site/web/0 -- true").fails(1, &["daemon"]);

    // The master and the nodes race to reach the next ResourceManager, and only nodes know addresses.
    let node = site.hosts[0].as_root("ryarn --json cluster status").ok();
    let node =
        serde_json::from_str::<Value>(&node).unwrap()["processes"][0]["pid"].as_u64().unwrap();
    signal(node, Signal::SIGSTOP);
    site.kill_leader();
    owner.run("service status site").ok();
    signal(node, Signal::SIGCONT);
    owner.run("service up site.toml").ok();
    assert_eq!(owner.list("service lookup site/web"), replicas);

    let forward = owner.spawn("forward site/web/7 9090");
    let address =
        eventually("it listens", || forward.stdout().strip_suffix('\n').map(String::from));
    let mut curl = owner.program("curl");
    assert_eq!(
        Background::start(curl.args(["-sS", "--noproxy", "*", &address])).finish().ok(),
        "7\n"
    );
}

#[test]
#[ignore = "needs root, ZooKeeper and the CNI plugins: .ci/images"]
fn plain_containers_of_two_users_share_no_temporary_files_processes_or_secrets() {
    let site = Site::start();
    let [first, second] = &site.users;
    let node = text(&first.list("node list")[0]["id"]).to_owned();
    site.operate(&format!("rmadmin update-node {node} --label here")).ok();
    let flags = format!("{SMALL} --constraint here");
    first.run_with_input("secret put key", "hunter2").ok();
    let script =
        "touch /tmp/ryarn-mark /dev/shm/ryarn-mark; echo $RYARN_SECRETS_DIR; exec sleep 4242";
    let id = first.detach(&format!("{flags} --secret key -- sh -c '{script}'"));
    let said = || first.run(&format!("logs --raw {id}")).stdout;
    let secrets =
        eventually("it has made its files", || Some(said()).filter(|it| it.ends_with('\n')));
    let look = format!(
        "ls /tmp/ryarn-mark /dev/shm/ryarn-mark {}/key; busybox ps | grep -c \"sleep 424[2]\"; true",
        secrets.trim()
    );
    let seen_by = |user: &Sandbox| user.run(&format!("run {flags} -- sh -c '{look}'")).ok();
    assert_eq!(seen_by(second), "0\n");
    assert_eq!(seen_by(first), "/dev/shm/ryarn-mark\n/tmp/ryarn-mark\n1\n");
    let input = tempfile::NamedTempFile::new_in("/var/tmp").unwrap();
    shell(&format!("echo a >{0}; chmod 644 {0}", input.path().display()));
    let job = format!(
        "mapreduce --input {} --output /tmp/ryarn-lost --mapper cat",
        input.path().display()
    );
    first.run(&job).fails(1, &["a /tmp of their own"]);
    second.run("run --secret key -- true").fails(1, &["no secret `key`"]);
    let container = first.running(&id, false)[0]["id"].clone();
    second.run(&format!("exec {} -- true", text(&container))).fails(1, &["games"]);
    let inside = format!(
        "exec {} -- sh -c 'id -un; cat $RYARN_SECRETS_DIR/key; stat -fc %T $RYARN_SECRETS_DIR'",
        text(&container)
    );
    assert_eq!(first.run(&inside).ok(), "daemon\nhunter2tmpfs\n");
}

#[test]
#[ignore = "needs root, ZooKeeper and the CNI plugins: .ci/images"]
fn a_volumes_owners_stay_when_the_user_changes_and_a_refused_master_is_reported() {
    let site = Site::start();
    let user = &site.users[0];
    let layer = Layer::new().folder("data/", 0o777, 0).folder("data/apps/", 0o700, 1000);
    Image::busybox().with(layer).write(&user.path("app"));
    let file = "name = 'db'\n[components.db]\nimage = 'oci:app'\nmemory = '64M'\ncommand = ['sleep', '600']\n\
                volumes = { data = { size = '1M', path = '/data' } }\n";
    for name in ["root", "app", "7:50", "root"] {
        user.write("db.toml", format!("{file}user = '{name}'"));
        user.run("service up db.toml").ok();
        user.run("exec db/db-0 -- sh -c 'touch /data/$(id -u)'").ok();
    }
    let owners = user.run("exec db/db/0 -- sh -c 'cd /data; stat -c %n=%u:%g *'").ok();
    assert_eq!(owners, "0=0:0\n1000=1000:1000\n7=7:50\napps=1000:1000\n");

    site.admin.write("db.toml", "name = 'db'\n[components.db]\ncommand = 'true'");
    site.operate("service up db.toml").fails(1, &["its master", "runs nothing as `root`"]);
    assert!(site.operate("service status db").ok().contains("runs nothing as `root`"));
}

#[test]
#[ignore = "needs root and the CNI plugins: .ci/images"]
fn a_sites_own_plugins_give_the_addresses_and_a_missing_one_is_named() {
    enter_new_network();
    for (plugin, address) in [("bridge", Some("192.168.77.2\n")), ("no-such-plugin", None)] {
        let user = Sandbox::new();
        let leases = user.path("leases");
        let ipam = json!({ "type": "host-local", "subnet": "192.168.77.0/24", "dataDir": leases });
        let plugins =
            json!([{ "type": plugin, "bridge": "site0", "isGateway": true, "ipam": ipam }]);
        let list = json!({ "cniVersion": "1.0.0", "name": "site", "plugins": plugins });
        user.write("conf/site.conflist", format!("\u{feff}{list:#}").replace('\n', "\r\n"));
        user.write("conf/ryarn.toml", "[nodemanager]\ncni_config = 'site.conflist'");
        user.run("cluster start --conf conf").ok();
        let ran = user.run("run --network private -- printenv RYARN_HOST");
        match address {
            Some(address) => assert_eq!(ran.ok(), address),
            None => _ = ran.fails(126, &[plugin]),
        }
        user.run("cluster stop").ok();
        assert!(!leases.join("site/192.168.77.2").exists());
    }
}

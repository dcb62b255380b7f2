//! Joining, logging in, and rolling, retiring and revoking what that gave out.

use std::net::TcpListener;

use nix::sys::signal::Signal;

use crate::*;

/// An address on loopback that is this test's alone, with a port that is free there.
fn own_address() -> String {
    let host = format!("127.{}.{}.{}", fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255));
    format!("{host}:{}", ports::own_port())
}

/// A machine with the ResourceManager, and its join token.
fn init() -> (Sandbox, String) {
    let first = Sandbox::new();
    let join = first.run(&format!("cluster init --address {}", own_address())).ok();
    (first, join)
}

/// A machine that has joined, and its node's id.
fn join(token: &str) -> (Sandbox, String) {
    let (worker, address) = (Sandbox::new(), own_address());
    pipe_into(&worker, token, &format!("cluster join --address {address}")).ok();
    (worker, address)
}

fn log_in(admin: &Sandbox, name: &str) -> Sandbox {
    let user = Sandbox::new();
    pipe_into(&user, &token(admin, &format!("--user {name}")), "login").ok();
    user
}

#[test]
fn three_commands_make_a_cluster_that_outlasts_its_daemons() {
    let (first, join_token) = init();
    // As a mail program and Notepad leave it.
    let mangled =
        format!("\u{feff} \"{}\r\n  {}\"\r\n", &join_token[..70], join_token[70..].trim());
    let (worker, node) = join(&mangled);
    let ada = log_in(&first, "ada");
    assert_eq!(ada.run("run -- sh -c 'echo $RYARN_NODE'").ok().trim(), node);
    assert!(text(&first.json("cluster status")["web"]).starts_with("https://"));
    assert!(ada.run("rmadmin authority").ok().starts_with("-----BEGIN CERTIFICATE-----"));

    let host = node.split(':').next().unwrap();
    let impostor = format!("cluster join --address {host}:1");
    pipe_into(&Sandbox::new(), &join_token, &impostor).fails(1, &["in the cluster already"]);
    pipe_into(&ada, &join_token, "login").fails(1, &["not a user's token"]);
    pipe_into(&ada, &join_token[..70], "login").fails(1, &["not a whole token"]);
    first.run("cluster start --nodes 2").fails(1, &["cluster leave"]);

    assert!(worker.run("doctor").stdout.contains(&format!("{node}, is ready")));
    first.run("cluster stop").ok();
    let cause = "takes no work: it has no ResourceManager";
    until("the node's own machine says so", || worker.run("cluster status").stderr.contains(cause));
    assert!(worker.run("doctor").fails(1, &[]).stdout.contains(cause));
    worker.run("cluster stop").ok();
    for machine in [&first, &worker] {
        machine.run("cluster start").ok();
    }
    assert_eq!(ada.run("run -- echo again").ok(), "again\n");
    ada.run("logout").ok();
    ada.run("node list").fails(1, &["no cluster is set up"]);
    worker.run("cluster leave").ok();
    assert_eq!(first.list("node list")[0]["state"], "SHUTDOWN");
}

#[test]
fn a_failed_init_says_why_and_leaves_nothing_in_the_way_of_the_next() {
    let (first, taken) = (Sandbox::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    first
        .run(&format!("cluster init --address {}", taken.local_addr().unwrap()))
        .fails(1, &["in use"]);
    first.run("cluster init --address 0.0.0.0").fails(1, &["every network"]);
    let address = own_address();
    let property = "<name>yarn.resourcemanager.hostname</name><value>0.0.0.0</value>";
    let site = format!("<configuration><property>{property}</property></configuration>");
    first.write("hadoop/yarn-site.xml", site);
    first.run("cluster init --conf hadoop").fails(1, &["is on loopback", "--address"]);
    assert_eq!(first.json(&format!("cluster init --no-start --address {address}"))["rm"], address);
    assert!(first.daemons("resourcemanager").is_empty());
    let daemon = first.spawn("resourcemanager --conf {work}/../home/conf");
    until("it listens", || daemon.stdout().contains(&address));
    assert!(first.list("node list").is_empty());
}

#[test]
fn a_token_is_shown_only_to_its_own_cluster() {
    let ((first, _), (other, _)) = (init(), init());
    let elsewhere = other.json("cluster status")["rm"].clone();
    first
        .run(&format!("--rm {} node list", text(&elsewhere)))
        .fails(1, &["not from the authority that the token pins"]);
    let plain = Sandbox::cluster("");
    let plain_rm = plain.json("cluster status")["rm"].clone();
    first.run(&format!("--rm {} node list", text(&plain_rm))).fails(1, &["did not answer in TLS"]);
    assert!(audit(&other, "refusals").is_empty() && audit(&plain, "refusals").is_empty());
}

#[test]
fn keys_and_certificates_roll_under_a_running_job() {
    let (first, join_token) = init();
    let (worker, _) = join(&join_token);
    let [ada, bob] = ["ada", "bob"].map(|name| log_in(&first, name));
    // Only one task fits at a time, so the master needs its old tokens after each step.
    let memory = first.list("node list")[0]["availMemoryMB"].as_u64().unwrap() * 2 / 3;
    let script =
        "echo $RYARN_TASK_INDEX; until [ -e {work}/$RYARN_TASK_INDEX ]; do sleep 0.02; done";
    let job =
        ada.spawn(&format!("run --live -n 4 --memory {memory} --no-lending -- sh -c '{script}'"));
    let step = |task: u32, act: &dyn Fn()| {
        until("the task runs", || job.stdout().contains(&format!("{task}\n")));
        act();
        ada.write(&task.to_string(), "");
    };
    let (authority, saved) =
        (first.run("rmadmin authority").ok(), worker.home().join("machine-token"));
    let node_token = std::fs::read(&saved).unwrap();
    step(0, &|| assert!(first.run("rmadmin roll-keys").ok().contains("key 2 signs")));
    assert_ne!(first.run("rmadmin authority").ok(), authority);
    until("the node has renewed its token", || std::fs::read(&saved).unwrap() != node_token);
    step(1, &|| {
        for (machine, role) in [(&first, "resourcemanager"), (&worker, "nodemanager")] {
            signal(machine.daemons(role)[0], Signal::SIGKILL);
            machine.run("cluster start").ok();
        }
    });
    let id = text(&bob.list("application list")[0]["id"]).to_owned();
    ada.run("login --renew").ok();
    step(2, &|| assert!(first.run("rmadmin retire-keys").ok().contains(&format!("work of {id}"))));
    bob.run("node list").fails(1, &["retired"]);
    // The command that follows the job has the old token, and the job does not need it.
    job.finish().fails(1, &["retired"]);
    ada.write("3", "");
    ada.run(&format!("application wait {id}")).ok();
    let logs = ada.run(&format!("logs {id}")).ok();
    assert_eq!(sorted(logs.lines().filter(|it| it.len() == 1)), ["0", "1", "2", "3"]);
    assert_eq!(ada.status(&id)["attempt"], 1);
    until("the old key can go", || first.run("rmadmin retire-keys").ok() == "nothing changed\n");
    assert_eq!(ada.run("run -- echo new").ok(), "new\n");
}

#[test]
fn a_revoked_token_ends_at_once_and_for_good_and_jobs_go_on() {
    let admin = Sandbox::configured(TLS, "");
    let [laptop, desktop, bob] =
        ["ada", "ada", "bob"].map(|it| token(&admin, &format!("--user {it}")));
    let renewed = admin.run_as(&laptop, "login --renew").ok();
    pipe_into(&admin, &laptop, "token revoke").ok();
    for token in [&laptop, &renewed] {
        admin.run_as(token, "node list").fails(1, &["revoked"]);
    }
    let job = Background::start(
        admin.command(&format!("run -- {UNTIL_GO}")).env("RYARN_TOKEN", &desktop),
    );
    let id = eventually("it is submitted", || admin.list("application list").pop())["id"].clone();
    admin.await_tasks(text(&id), 1);
    admin.run("token revoke --user ada").ok();
    job.finish().fails(1, &["revoked"]);

    signal(admin.daemons("resourcemanager")[0], Signal::SIGKILL);
    admin.run("cluster start").ok();
    admin.run_as(&desktop, "login --renew").fails(1, &["revoked"]);
    admin.run_as(&bob, "node list").ok();
    admin.write("go", "");
    admin.run_as(&token(&admin, "--user ada"), &format!("application wait {}", text(&id))).ok();
}

#[test]
fn init_keeps_to_its_address_beside_an_operators_file_and_can_be_piped_into_join() {
    let machine = Sandbox::new();
    machine.write("conf/ryarn.toml", "[tls]\non_loopback = true");
    let (manager, node) = (own_address(), own_address());
    let script = format!(
        r#"{{ sleep 0.2; "$0" cluster init --conf conf --address {manager}; }} | "$0" cluster join --conf conf --address {node}"#
    );
    Background::start(machine.program("sh").args(["-c", &script, env!("CARGO_BIN_EXE_ryarn")]))
        .finish()
        .ok();
    assert_eq!(machine.list("node list")[0]["id"], node);
}

#[test]
fn a_revoked_node_is_thrown_out_and_a_revoked_join_token_lets_none_in() {
    let (first, join_token) = init();
    let (worker, port) = (Sandbox::new(), ports::own_port());
    pipe_into(&worker, &join_token, &format!("cluster join --address 127.0.0.1:{port}")).ok();
    let id = first.detach("--memory 64M -- sleep 600");
    let task = first.await_tasks(&id, 1)[0]["pid"].as_u64().unwrap();
    assert!(first.run("token revoke --node 127.0.0.33").ok().contains("no node of the cluster"));
    first.run("token revoke --node localhost").ok();
    until("it gives up", || worker.daemons("nodemanager").is_empty());
    assert!(!is_alive(task));
    worker.run("cluster start").fails(1, &["revoked"]);
    first.run("token revoke --join").ok();
    pipe_into(&Sandbox::new(), &join_token, "cluster join").fails(1, &["revoked"]);
}

#[test]
fn the_operators_certificates_serve_the_whole_cluster() {
    let mut params = rcgen::CertificateParams::default();
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    params.distinguished_name.push(rcgen::DnType::CommonName, "the operator's");
    let [own, key] = [(); 2].map(|()| rcgen::KeyPair::generate().unwrap());
    let (issuer, admin) =
        (rcgen::CertifiedIssuer::self_signed(params, own).unwrap(), Sandbox::new());
    let signed =
        rcgen::CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &issuer);
    admin.write("conf/ca.pem", issuer.pem());
    admin.write("conf/host.pem", signed.unwrap().pem());
    admin.write(
        "conf/ryarn.toml",
        "[tls]\ncertificate = 'host.pem'\nkey = 'host.key'\nauthority = 'ca.pem'",
    );
    admin.write("conf/host.key", issuer.key().serialize_pem());
    admin.run("cluster start --conf conf").fails(1, &["must be the key of the first certificate"]);
    admin.write("conf/host.key", key.serialize_der());
    admin.run("cluster start --conf conf").fails(1, &["host.key is not text", "convert it to PEM"]);
    admin.write("conf/host.key", key.serialize_pem().replace('\n', " \r\n"));
    let other = rcgen::generate_simple_self_signed(["other".into()]).unwrap().cert.pem();
    admin.write("conf/ca.pem", other + &issuer.pem());
    admin.run("cluster start --conf conf").fails(1, &["is not from the first authority"]);
    admin.write("conf/ca.pem", issuer.pem());
    admin.run("cluster start --conf conf").ok();
    assert_eq!(admin.run("rmadmin authority").ok().replace('\r', ""), issuer.pem());
    admin.run("rmadmin roll-keys").ok();
    assert_eq!(admin.run("run -- echo hello").ok(), "hello\n");
    admin.write("conf/ryarn.toml", "[tls]\nkey = 'host.key'");
    admin.run("config check conf").fails(1, &["together"]);
}

#[test]
fn a_local_clusters_token_needs_an_address_to_log_in_with() {
    let (admin, ada) = (Sandbox::cluster(""), Sandbox::new());
    let (token, status) = (token(&admin, "--user ada"), admin.json("cluster status"));
    pipe_into(&ada, &token, "login").fails(1, &["where its cluster is", "--rm"]);
    let rm = status["rm"].as_str().unwrap();
    pipe_into(&ada, &token, &format!("--rm {rm} login")).fails(0, &["logged in", "RYARN_RM"]);
    ada.run(&format!("--rm {rm} application list")).ok();
}

#[test]
fn of_a_login_and_a_local_cluster_the_later_counts() {
    let (first, ada) = (init().0, Sandbox::cluster(""));
    let nodes = || ada.list("node list").len();
    pipe_into(&ada, &token(&first, "--user ada"), "login").ok();
    assert_eq!(nodes(), 0);
    ada.run("cluster start").fails(0, &["not that of your login"]);
    assert_eq!(nodes(), 1);
    ada.run("cluster stop").ok();
    assert_eq!(nodes(), 0);
}

#[test]
fn a_script_that_rotates_without_a_pause_shuts_no_node_out() {
    let admin = Sandbox::cluster("--nodes 2");
    for line in ["rmadmin roll-keys", "login --renew", "rmadmin retire-keys"] {
        admin.run(line).ok();
    }
    admin.run("run -n 2 --gang --constraint anti-affinity:node -- true").ok();
}

//! `ryarn exec`, `ryarn forward`, and finding replicas and their logs by name.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::support::*;

fn shop() -> Sandbox {
    let user = Sandbox::cluster("--nodes 2");
    let file = format!(
        "name = 'shop'\n[components.web]\nreplicas = 2\nmemory = '64M'\nvcores = 0.1\nports = ['http']\n\
         command = 'echo I am $RYARN_TASK_INDEX; exec {}'\nreadiness = {{ tcp = true, interval = '20ms' }}\n\
         stop_delay = '1ms'",
        example("hello_server")
    );
    user.write("shop.toml", file);
    user.run("service up shop.toml").ok();
    user
}

#[test]
fn exec_passes_bytes_and_the_status_and_is_audited() {
    let user = shop();
    let ran =
        user.run("exec shop/web/1 -- sh -c 'echo $RYARN_TASK_INDEX; cat; echo oops >&2; exit 7'");
    assert_eq!(ran.fails(7, &["oops"]).stdout, "1\n");
    let input: String = (0..400_000).map(|it| format!("{it}\r\n")).collect();
    assert!(user.run_with_input("exec -i shop/web/0 -- cat", &input).ok() == input);
    let mut forgetful = user.command("exec shop/web/0 -- cat");
    forgetful.stdin(std::fs::File::open(user.write("dump", "rows")).unwrap());
    Background::start(&mut forgetful).finish().fails(0, &["-i passes it on"]);
    assert_eq!(user.run("exec -t shop/web/0 -- sh -c 'test -t 0 && echo yes'").ok(), "yes\r\n");
    user.run("exec -it shop/web/0 -- sh").fails(2, &["not a terminal"]);
    user.run("exec shop/web/0 -- no-such-program").fails(127, &["no-such-program"]);
    user.run("exec shop/web/2 -- true").fails(1, &["no replica shop/web/2"]);
    user.run("exec shop/wbe/0 -- true").fails(1, &["it has web"]);

    let container = user.list("service lookup shop")[0]["container"].as_str().unwrap().to_owned();
    let eve = user.run("token create --user eve").ok();
    user.run_as(&eve, &format!("exec {container} -- touch {{work}}/was-here")).fails(1, &["eve"]);
    assert!(!user.path("was-here").exists());
    let mut grep = user.program("grep");
    let audit = Background::start(grep.args(["-rh", "--include=audit-*", ""]).arg(user.home()))
        .finish()
        .ok();
    assert!(audit.contains(&format!("{container} to run `cat`")), "{audit}");
    assert!(
        audit.lines().any(|it| it.contains("user eve") && it.contains("BeginVisit")),
        "{audit}"
    );

    let waiting = user.spawn("exec shop/web/0 -- sh -c 'echo $$; exec sleep 600'");
    let pid = eventually("it runs", || waiting.stdout().trim().parse().ok());
    user.run("service stop shop").ok();
    assert_ne!(waiting.finish().code, Some(0));
    until("it has gone with its container", || !is_alive(pid));
}

#[test]
fn a_forwarded_port_follows_its_replica() {
    let user = shop();
    user.run("forward shop/web/0 https").fails(1, &["`http`"]);
    let forward = user.spawn("forward shop/web/1 http");
    let address =
        eventually("it listens", || forward.stdout().strip_suffix('\n').map(String::from));
    let get = || {
        let (mut stream, mut answer) = (TcpStream::connect(&address).unwrap(), String::new());
        stream.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut answer).map(|_| answer)
    };
    assert!(get().unwrap().contains("200 OK"));
    user.run("service stop shop").ok();
    assert!(get().is_err());
    user.run("service start shop").ok();
    assert!(get().unwrap().contains("200 OK"));
}

#[test]
fn logs_and_containers_know_replicas_by_name() {
    let user = shop();
    let logs = |name: &str| user.run(&format!("logs {name} --stream stdout")).ok();
    let (all, one) = (logs("shop"), logs("Shop/web/1"));
    assert!(all.contains("I am 0") && all.contains("I am 1"), "{all}");
    assert!(
        one.contains("==> stdout of shop/web/1 (container_") && !one.contains("I am 0"),
        "{one}"
    );
    user.run("logs shop/db").fails(1, &["shop/db has not run"]);
    let following = user.spawn("logs shop/web/2 --follow --raw --stream stdout");
    user.run("service flex shop web 3").ok();
    until("the new replica is shown", || following.stdout().starts_with("I am 2\n"));

    let lookup = "run -- env -u RYARN_HOME ryarn --json service lookup shop/web";
    let outside = user.json("service lookup shop/web");
    until("a container finds all three", || {
        serde_json::from_str::<serde_json::Value>(&user.run(lookup).ok()).unwrap() == outside
    });
}

#[test]
fn a_visitor_whose_token_is_revoked_is_told_so() {
    let user = shop();
    let token = user.run("token create --user eve --admin").ok();
    let container = user.list("service lookup shop")[0]["container"].as_str().unwrap().to_owned();
    let mut command = user.command(&format!("exec {container} -- sh -c 'echo in; exec sleep 600'"));
    let visit = Background::start(command.env("RYARN_TOKEN", token.trim()));
    until("it runs", || visit.stdout() == "in\n");
    user.run("token revoke --user eve").ok();
    visit.finish().fails(1, &["revoked"]);
}

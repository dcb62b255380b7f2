//! `ryarn hadoop env`, and Hadoop's wire on the daemons' ports. `tests/clients/` has the real clients.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use crate::support::*;
use crate::text;

#[test]
fn the_printed_lines_name_a_configuration_and_a_private_token_file() {
    let user = Sandbox::cluster("");
    let ada = user.run("token create --user ada").ok();
    let script = r#"set -e; for _ in 1 2; do eval "$("$0" hadoop env --dir "it's here")"; done
        echo $HADOOP_USER_NAME; cat "$HADOOP_CONF_DIR"/*.xml; head -c 4 "$HADOOP_TOKEN_FILE_LOCATION""#;
    let old = "\u{feff}<configuration>\r\n<property><name> own </name><value>kept</value></property></configuration>";
    user.write("old/core-site.xml", old);
    let mut shell = user.program("sh");
    shell.args(["-c", script, env!("CARGO_BIN_EXE_ryarn")]);
    let printed = Background::start(shell.env("RYARN_TOKEN", ada).env("HADOOP_CONF_DIR", "old"))
        .finish()
        .ok();
    assert!(printed.starts_with("ada\n") && printed.ends_with("HDTS"), "{printed}");
    let address =
        format!("scheduler.address</name><value>{}<", text(&user.json("cluster status")["rm"]));
    for setting in ["own</name><value>kept<", "nameservices</name><value>ryarn<", &address] {
        assert!(printed.contains(setting), "no {setting} in {printed}");
    }
    assert_eq!(user.path("it's here/tokens").metadata().unwrap().permissions().mode() & 0o077, 0);
    for own in ["site/conf/core-site.xml", "other/tokens"] {
        user.write(own, "mine");
        let folder = own.split('/').next().unwrap();
        user.run(&format!("hadoop env --dir {folder}")).fails(1, &["did not write it"]);
        assert_eq!(user.read(own), "mine");
    }
    user.run_as("ryarn1.e30.AAAA", "hadoop env").fails(1, &["not from this cluster"]);
}

#[test]
fn both_daemons_answer_an_old_client_in_its_own_words_and_carry_on() {
    let user = Sandbox::cluster("");
    for address in [&user.json("cluster status")["rm"], &user.list("node list")[0]["id"]] {
        let (mut stream, mut answer) = (TcpStream::connect(text(address)).unwrap(), Vec::new());
        stream.write_all(b"hrpc\x07\0\0").unwrap();
        stream.read_to_end(&mut answer).unwrap();
        assert!(String::from_utf8_lossy(&answer).contains("RPC$VersionMismatch"), "{answer:?}");
    }
    assert_eq!(user.run("run -- echo still here").ok(), "still here\n");
}

#[test]
fn a_raised_priority_is_served_first() {
    let user = Sandbox::cluster("--node-vcores 1");
    let [first, second, third] = [(); 3].map(|()| {
        let id = user.detach("-- sleep 600");
        until("its master asks", || user.status(&id)["state"] == "RUNNING");
        id
    });
    user.await_tasks(&first, 1);
    assert_eq!(user.json(&format!("application priority {third} 4"))["priority"], 4);
    user.run(&format!("application kill {first}")).ok();
    user.await_tasks(&third, 1);
    assert_eq!(user.running(&second, false).len(), 0);
    user.run(&format!("application priority {first} -1")).fails(1, &["has ended"]);
}

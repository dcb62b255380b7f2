//! Real PyTorch on three hosts, and the Python package. `.ci/training` installs what they need.

mod support;

use std::os::unix::fs::PermissionsExt;

use serde_json::Value;
use support::hosts::{Host, add_switch, enter_new_network};
use support::*;

const SOURCES: &str = env!("CARGO_MANIFEST_DIR");

/// It has PyTorch and the package `ryarn`.
fn python() -> String {
    std::env::var("RYARN_TEST_PYTHON").expect("run .ci/training")
}

#[test]
#[ignore = "needs Python: .ci/training"]
fn the_python_package_runs_jobs_over_tls() {
    let user = Sandbox::configured("[tls]\non_loopback = true\n[nodemanager]\nlog_size = '1M'", "");
    let folder = std::path::Path::new(env!("CARGO_BIN_EXE_ryarn")).parent().unwrap().display();
    let mut tests = user.program(&python());
    tests.args(["-B", "-m", "unittest", "discover", &format!("{SOURCES}/python/tests")]);
    tests.env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()));
    // A skipped test would add to this line, and finding no test gives another status.
    Background::start(&mut tests).finish().fails(0, &["\nOK\n"]);
}

#[test]
#[ignore = "needs root and PyTorch: .ci/training"]
fn a_gang_that_is_preempted_twice_ends_with_the_weights_of_an_undisturbed_one() {
    enter_new_network();
    add_switch();
    let hosts = [1, 2, 3].map(Host::new);
    let settings = "[nodemanager]\nmemory = '4G'\nvcores = 2\nallowed_system_users = ['games']";
    hosts.iter().for_each(|it| _ = it.root.write("../home/conf/ryarn.toml", settings));
    let join = hosts[0].as_root("ryarn cluster init --address 10.77.0.1").ok();
    for host in &hosts {
        host.root.write("join-token", &join);
        host.as_root("ryarn cluster join <join-token").ok();
    }
    let user = Sandbox::new();
    user.write("token", hosts[0].as_root("ryarn token create --user games").ok());
    let run = |script: &str| hosts[2].run(&user, script);
    run("ryarn login <token").ok();
    let shared = tempfile::tempdir_in("/var/tmp").unwrap();
    std::fs::set_permissions(shared.path(), PermissionsExt::from_mode(0o1777)).unwrap();
    let (python, shared) = (python(), shared.path().display());
    // The hosts have one name between them, from which Gloo would take its address.
    let train = |name: &str| {
        let line = format!(
            "ryarn run -n 3 --gang --constraint anti-affinity:node --vcores 2 --grace 2m \
             --env GLOO_SOCKET_IFNAME=eth0 --file {SOURCES}/examples/pytorch/train.py \
             --output model.pt --to {name} -- {python} train.py --steps 1500 --checkpoint {shared}/{name}"
        );
        Background::start(&mut hosts[2].command(&user, &line))
    };
    let undisturbed = train("undisturbed").finish().ok();
    assert!(undisturbed.starts_with("loss 0."), "{undisturbed}");

    let job = train("preempted");
    for runs in 1..=2 {
        until("it trains", || job.stderr().matches("training from step").count() == runs);
        run("ryarn run --priority production --vcores 1 -- true").ok();
    }
    let ran = job.finish();
    let starts = ran.stderr.lines().filter_map(|it| it.strip_prefix("training from step "));
    let starts = Vec::from_iter(starts.map(|it| it.parse::<u32>().unwrap()));
    assert!(starts.len() == 3 && starts.is_sorted_by(|a, b| a < b), "{ran:#?}");
    assert_eq!(ran.ok(), undisturbed);
    let model = |name: &str| std::fs::read(user.path(&format!("{name}/model.pt"))).unwrap();
    assert!((0..3).all(|rank| model(&format!("preempted/{rank}")) == model("undisturbed/0")));

    let sweep =
        run(&format!("{python} {SOURCES}/examples/pytorch/sweep.py --steps 300 0.00001 0.03 x"));
    let sweep = sweep.fails(1, &["rate x failed with 2"]);
    assert!(sweep.stdout.ends_with("best: models/1/model.pt\n"), "{sweep:#?}");
    let jobs: Value =
        serde_json::from_str(&run("ryarn --json application list --all").ok()).unwrap();
    assert!(jobs.as_array().unwrap().iter().all(|it| it["attempt"] == 1), "{jobs:#}");
}

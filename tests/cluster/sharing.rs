//! Queues, preemption, placement and an operator's changes, on a real cluster.

use serde_json::Value;

use crate::support::*;
use crate::{UNTIL_GO, pid, text};

const HALVES: &str = "[queues.root.a]\nguarantee = '50%'\n[queues.root.b]\nguarantee = '50%'\n";

fn queue(user: &Sandbox, path: &str) -> Option<Value> {
    user.list("queue list").into_iter().find(|it| it["path"] == path)
}

pub(crate) fn why(user: &Sandbox, id: &str, code: &str) -> String {
    eventually(&format!("{id} waits with {code}"), || {
        let reason = user.json(&format!("application why {id}"))["reasons"][0].clone();
        (reason["code"] == code).then(|| text(&reason["message"]).into())
    })
}

fn node_states(user: &Sandbox) -> Vec<String> {
    user.list("node list").iter().map(|it| text(&it["state"]).into()).collect()
}

#[test]
fn cpu_is_counted_and_reported_as_asked() {
    let user = Sandbox::cluster("--node-vcores 4");
    let alone = "sh -c 'mkdir {work}/turn && sleep 0.1 && rmdir {work}/turn'";
    let id = user.detach(&format!("-n 4 --vcores 4 --memory 64M -- {alone}"));
    user.run(&format!("application wait {id}")).ok();
    let containers = user.list(&format!("container list {id}"));
    assert_eq!(containers.iter().filter(|it| it["allocatedVCores"] == 4).count(), 4);
}

/// With a node of 8 GiB, and this as the cluster's only file.
fn on_hadoops_file(name: &str, xml: &str) -> (Sandbox, Ran) {
    let user = Sandbox::new();
    user.write(&format!("conf/{name}"), xml);
    let started = user.run("cluster start --conf conf --node-memory 8G --node-vcores 4");
    (user, started.fails(0, &[]))
}

fn on_capacity_file(more: &[(&str, &str)]) -> (Sandbox, Ran) {
    let property = |(key, value): &(&str, &str)| {
        format!(
            "<property><name>yarn.scheduler.capacity.{key}</name><value>{value}</value></property>\n"
        )
    };
    let queue = [("root.queues", "default"), ("root.default.capacity", "100")];
    let properties: String = queue.iter().chain(more).map(property).collect();
    let xml = format!("<configuration>\n{properties}</configuration>");
    on_hadoops_file("capacity-scheduler.xml", &xml)
}

#[test]
fn a_file_that_counts_only_memory_is_named_at_the_start() {
    let calculator = "org.apache.hadoop.yarn.util.resource.DefaultResourceCalculator";
    let (user, started) = on_capacity_file(&[("resource-calculator", calculator)]);
    started.fails(0, &["capacity-scheduler.xml:4", "only memory is counted"]);
    let log = std::fs::read_to_string(user.home().join("cluster/resourcemanager.log")).unwrap();
    assert!(log.contains("only memory is counted"), "{log}");
}

#[test]
fn a_limit_that_only_a_default_sets_is_named_with_its_value_and_its_file() {
    let master = |user: &Sandbox| {
        user.run("submit --detach --memory 1G --vcores 0.1 -- sleep 600").ok().trim().to_owned()
    };
    let says = |message: String, words: &[&str]| {
        assert!(words.iter().all(|it| message.contains(it)), "{words:?}: {message}")
    };
    let user = Sandbox::cluster("--node-memory 8G --node-vcores 4");
    let ids = [(); 5].map(|()| master(&user));
    until("four run", || ids[..4].iter().all(|id| user.running(id, true).len() == 1));
    says(why(&user, &ids[4], "master-share"), &["may hold 4 GiB", "master_share", "ryarn.toml"]);

    let (user, _) = on_capacity_file(&[]);
    let [_, second] = [(); 2].map(|()| master(&user));
    let words = ["a share of 0.1", "maximum-am-resource-percent", "capacity-scheduler.xml"];
    says(why(&user, &second, "master-share"), &words);

    let cap = "<queueMaxResourcesDefault>2048 mb, 4 vcores</queueMaxResourcesDefault>";
    let xml = format!("<allocations>\n<queue name='etl'/>\n{cap}\n</allocations>");
    let (user, _) = on_hadoops_file("fair-scheduler.xml", &xml);
    let id = user.detach("--queue etl -n 3 -- sleep 600");
    let words = ["2 GiB", "queueMaxResourcesDefault", "fair-scheduler.xml:3"];
    says(why(&user, &id, "queue-maximum"), &words);
}

#[test]
fn two_gangs_that_do_not_fit_together_run_one_after_the_other() {
    let user = Sandbox::cluster("--nodes 3 --node-vcores 2 --node-memory 2G");
    // No member ends before all four have started, so a part of a gang would wait for ever.
    let member = "sh -c 'echo >>{work}/$RYARN_APPLICATION_ID; until [ -e {work}/go -a \
                  $(wc -l <{work}/$RYARN_APPLICATION_ID) = 4 ]; do sleep 0.05; done'";
    let ids = [(); 2].map(|()| user.detach(&format!("-n 4 --gang --memory 64M -- {member}")));
    let first = eventually("one runs", || ids.iter().position(|id| user.read(id).len() == 4));
    let second = &ids[1 - first];
    assert!(why(&user, second, "no-room").contains("4 containers"));
    assert_eq!(user.list(&format!("container list {second}")).len(), 1);
    user.write("go", "");
    ids.iter().for_each(|id| _ = user.run(&format!("application wait {id}")).ok());
}

#[test]
fn a_queue_takes_back_its_guarantee_and_the_victims_run_again() {
    let user = Sandbox::configured(HALVES, "--node-vcores 4 --node-memory 8G");
    let borrower = user.detach(&format!("--queue a -n 4 -- {UNTIL_GO}"));
    user.await_tasks(&borrower, 4);
    let owner = user.detach(&format!("--queue b -n 4 -- {UNTIL_GO}"));
    user.await_tasks(&owner, 2);
    user.await_tasks(&borrower, 2);
    user.write("go", "");
    [&borrower, &owner]
        .into_iter()
        .for_each(|id| _ = user.run(&format!("application wait {id}")).ok());
    let containers = user.list(&format!("container list {borrower}"));
    let statuses = containers.iter().map(|it| it["exitStatus"].as_i64().unwrap());
    assert_eq!(sorted(statuses), [-102, -102, 0, 0, 0, 0, 0]);
}

#[test]
fn production_preempts_batch_with_notice_and_is_never_preempted() {
    let user = Sandbox::cluster("--node-vcores 1");
    let batch = user.detach("-- sh -c 'trap \"touch {work}/warned; exit\" TERM; touch {work}/ready; while :; do sleep 0.02; done'");
    until("the trap is set", || user.path("ready").exists());
    let production = user.detach("--priority production -- sleep 600");
    let task = pid(&user.await_tasks(&production, 1)[0]);
    assert!(user.path("warned").exists());
    let monitoring = user.detach("--priority monitoring -- true");
    assert!(why(&user, &monitoring, "prod-guarantee").contains("root.default"));
    assert!(is_alive(task));
    user.run(&format!("application kill {production}")).ok();
    user.run(&format!("application wait {monitoring}")).ok();
    user.await_tasks(&batch, 1);
}

#[test]
fn a_refresh_applies_whole_or_not_at_all_and_a_removed_queue_drains() {
    let user = Sandbox::configured(HALVES, "");
    let [stays, moves] =
        [(); 2].map(|()| user.detach(&format!("--queue b --vcores 0.1 -- {UNTIL_GO}")));
    let task = pid(&user.await_tasks(&stays, 1)[0]);
    user.write(
        "conf/ryarn.toml",
        "[queues.root.a]\nguarantee = '70%'\n[queues.root.b]\nguarantee = 'most'\n",
    );
    user.run("rmadmin refresh-queues").fails(1, &["nothing was changed", "ryarn.toml:4"]);
    assert_eq!(queue(&user, "root.a").unwrap()["guaranteedPercent"], 50.0);

    user.write("conf/ryarn.toml", "[queues.root.a]\nguarantee = '100%'\nmaximun = '9%'\n");
    let refreshed = user.run("rmadmin refresh-queues").fails(0, &["maximun"]).stdout;
    assert!(refreshed.contains("root.a") && refreshed.contains("root.b"), "{refreshed}");
    assert_eq!(queue(&user, "root.b").unwrap()["state"], "DRAINING");
    user.run("run --queue b -- true").fails(1, &["b"]);
    assert_eq!(user.json(&format!("application move {moves} a"))["queue"], "root.a");
    assert!(is_alive(task));
    user.write("go", "");
    until("the queue has drained", || queue(&user, "root.b").is_none());
}

#[test]
fn a_waiting_job_names_the_setting_and_starts_when_it_is_lifted() {
    let capped = |maximum| {
        format!(
            "[queues.root.default]\nguarantee = '25%'\nmaximum = '{maximum}'\n[queues.root.other]\nguarantee = '75%'"
        )
    };
    let user = Sandbox::configured(&capped("50%"), "--node-vcores 4 --node-memory 8G");
    let first = user.detach("-n 2 -- sleep 600");
    user.await_tasks(&first, 2);
    let run = user.spawn("run -- echo through");
    until("the client says why", || {
        run.stderr().contains("maximum of 50%") && run.stderr().contains("ryarn.toml:3")
    });
    user.write("conf/ryarn.toml", capped("100%"));
    user.run("rmadmin refresh-queues").ok();
    assert_eq!(run.finish().ok(), "through\n");
}

#[test]
fn a_label_and_a_size_set_by_an_admin_place_work_and_outlast_a_restart() {
    let user = Sandbox::cluster("--nodes 2 --node-vcores 1");
    let id = user.detach(&format!("-n 2 --constraint zone=a -- {UNTIL_GO}"));
    until("it says why", || text(&user.status(&id)["diagnostics"]).contains("zone"));
    let node = user.list("node list")[1]["id"].clone();
    user.run(&format!("rmadmin update-node {} --label zone=a --vcores 2", text(&node))).ok();
    assert!(user.await_tasks(&id, 2).iter().all(|task| task["node"] == node));
    user.run("cluster stop").ok();
    user.run("cluster start").ok();
    assert!(user.await_tasks(&id, 2).iter().all(|task| task["node"] == node));
}

#[test]
fn whole_gpus_reach_their_tasks() {
    let user = Sandbox::configured("[nodemanager]\nresources = { gpu = 2 }", "--node-vcores 4");
    let both = "sh -c 'touch {work}/$RYARN_TASK_INDEX; until [ -e {work}/0 -a -e {work}/1 ]; do sleep 0.02; done; echo $CUDA_VISIBLE_DEVICES'";
    assert_eq!(
        sorted(user.run(&format!("run -n 2 --gang --resource gpu=1 -- {both}")).ok().lines()),
        ["0", "1"]
    );
}

#[test]
fn a_drain_lets_work_finish_and_says_what_it_waits_for() {
    let user = Sandbox::cluster("");
    let id = user.detach(&format!("-- {UNTIL_GO}"));
    user.await_tasks(&id, 1);
    assert!(user.run("rmadmin drain 127.0.0.1").ok().contains("2 containers"));
    assert_eq!(node_states(&user), ["DECOMMISSIONING"]);
    let later = user.detach("-- true");
    why(&user, &later, "no-nodes");
    user.write("go", "");
    user.run("rmadmin drain 127.0.0.1 --wait").ok();
    assert_eq!(user.status(&id)["finalStatus"], "SUCCEEDED");
    user.run("rmadmin resume 127.0.0.1").ok();
    user.run(&format!("application wait {later}")).ok();
}

#[test]
fn an_excluded_nodes_work_moves_and_the_node_comes_back_with_the_list() {
    let user = Sandbox::new();
    user.write("conf/ryarn.toml", "[resourcemanager]\nexclude_file = 'excluded'");
    user.write("conf/excluded", "");
    user.run("cluster start --conf conf --nodes 2").ok();
    let id = user.detach("-- sleep 600");
    let node = user.await_tasks(&id, 1)[0]["node"].clone();
    user.write("conf/excluded", format!("# for repair\r\n{}\r\n", text(&node)));
    user.run("rmadmin refresh-nodes").ok();
    until("the task has moved", || {
        user.running(&id, false).iter().any(|task| task["node"] != node)
    });
    until("the node is out", || node_states(&user).contains(&"DECOMMISSIONED".into()));
    user.run(&format!("rmadmin resume {}", text(&node))).fails(1, &["refresh-nodes"]);
    user.write("conf/excluded", "");
    user.run("rmadmin refresh-nodes").ok();
    assert_eq!(node_states(&user), ["RUNNING"; 2]);
}

#[test]
fn a_list_names_a_node_by_its_hosts_name_and_an_idle_entry_draws_a_warning() {
    let user = Sandbox::new();
    user.write("conf/ryarn.toml", "[resourcemanager]\ninclude_file = 'in'\nexclude_file = 'out'");
    user.write("conf/in", "localhost");
    user.write("conf/out", "127.0.0.9");
    user.run("cluster start --conf conf").ok();
    user.run("rmadmin refresh-nodes").fails(0, &["exclude list", "`127.0.0.9`"]);
    assert_eq!(node_states(&user), ["RUNNING"]);
    user.write("conf/out", "LocalHost");
    assert!(!user.run("rmadmin refresh-nodes").fails(0, &[]).stderr.contains("no known node"));
    assert_eq!(node_states(&user), ["DECOMMISSIONED"]);
}

#[test]
fn a_user_who_waits_for_a_job_hears_of_its_preemption() {
    let user = Sandbox::cluster("--node-vcores 1");
    let run = user.spawn("run --priority best-effort -- sh -c 'touch {work}/ready; until [ -e {work}/go ]; do sleep 0.02; done'");
    until("it runs", || user.path("ready").exists());
    user.run("run -- true").ok();
    until("the client says so", || {
        run.stderr().contains("will run again") && run.stderr().contains("preempted")
    });
    user.write("go", "");
    run.finish().ok();
}

#[test]
fn nodes_on_one_host_never_give_out_the_same_port() {
    let user = Sandbox::cluster("--nodes 2 --node-vcores 4");
    let id = user.detach(&format!("-n 6 --memory 64M --port http --port admin -- {UNTIL_GO}"));
    let tasks = user.await_tasks(&id, 6);
    let ports =
        tasks.iter().flat_map(|it| ["http", "admin"].map(|name| it["ports"][name].as_u64()));
    assert_eq!(ports.flatten().collect::<std::collections::BTreeSet<_>>().len(), 12);

    let port = ports::own_port();
    let fixed = user.detach(&format!("-n 2 --memory 64M --port http={port} -- {UNTIL_GO}"));
    assert!(why(&user, &fixed, "port-taken").contains(&format!("port {port} is taken")));
    user.write("go", "");
    user.run(&format!("application wait {fixed}")).ok();
    user.run("run --port 8080 -- true").fails(2, &["http=8080"]);
}

fn token(admin: &Sandbox, user: &str) -> String {
    admin.run(&format!("token create --user {user}")).ok().trim().into()
}

#[test]
fn no_user_keeps_a_newcomer_or_an_update_out_with_no_queues_configured() {
    let admin = Sandbox::cluster("--node-vcores 4 --node-memory 16G");
    let [hog, bob] = ["hog", "bob"].map(|user| token(&admin, user));
    let take = |band: &str| {
        let line = format!("run --detach -n 1000 --no-lending --priority {band} -- sleep 36000");
        admin.run_as(&hog, &line).ok().trim().to_owned()
    };
    let serve = |seconds: u32| {
        let web = format!(
            "command = 'sleep {seconds}'\nupdate = {{ max_unavailable = 0, max_surge = 1 }}"
        );
        admin.write("shop.toml", format!("name = 'shop'\n[components.web]\n{web}"));
        admin.run_as(&bob, "service up shop.toml").ok();
    };
    let batch = take("batch:99");
    admin.await_tasks(&batch, 4);
    admin.run_as(&bob, "run -- true").ok();
    serve(600);
    let prod = take("monitoring");
    admin.await_tasks(&prod, 1);
    assert!(why(&admin, &prod, "prod-share").contains("scheduler.user_prod_share"));
    serve(601);

    signal(admin.daemons("resourcemanager")[0], nix::sys::signal::Signal::SIGKILL);
    until("it is back", || admin.run("cluster start").code == Some(0));
    why(&admin, &prod, "prod-share");
    admin.run_as(&token(&admin, "cy"), "run -- true").ok();
    let large = "run --priority production --vcores 3 -- true";
    admin.run_as(&hog, large).fails(1, &["may hold only 2 vcores", "batch band"]);
}

#[test]
fn a_task_that_ignores_its_notice_keeps_no_newcomer_out_for_its_grace() {
    let admin = Sandbox::cluster("--node-vcores 2");
    let [hog, bob] = ["hog", "bob"].map(|user| token(&admin, user));
    let deaf =
        format!("run --detach -n 2 --no-lending --grace 5m -- env --ignore-signal=TERM {UNTIL_GO}");
    let id = admin.run_as(&hog, &deaf).ok().trim().to_owned();
    admin.await_tasks(&id, 2);
    admin.run_as(&bob, "run --timeout 4m -- true").ok();
    let events = admin.run(&format!("application events {id}")).ok();
    assert!(events.contains("bob runs no task, so its grace may end after"), "{events}");
    admin.write("go", "");
}

#[test]
fn a_job_whose_tasks_all_wait_is_listed_as_waiting_with_the_reason() {
    let user = Sandbox::cluster("--node-vcores 1");
    let first = user.detach("-n 2 -- sleep 600");
    user.await_tasks(&first, 1);
    let second = user.detach("-- sleep 600");
    why(&user, &second, "no-room");
    let list = user.run("application list").ok();
    for (id, state, waiting) in [(&first, "RUNNING", false), (&second, "WAITING", true)] {
        let row = list.lines().find(|row| row.starts_with(id)).unwrap();
        assert!(row.contains(state) && row.ends_with("no-room"), "{row}");
        let status = user.status(id);
        assert_eq!((text(&status["state"]), &status["waiting"]), ("RUNNING", &waiting.into()));
        assert_eq!(status["waitsFor"][0], "no-room");
    }
}

#[test]
fn a_stopped_service_starts_where_the_rules_say_unless_it_was_moved() {
    let user = Sandbox::configured("", "");
    user.write("shop.toml", "name = 'shop'\n[components.web]\ncommand = 'sleep 600'\nvcores = 0.1");
    let restart = || {
        user.run("service stop shop").ok();
        user.run("rmadmin refresh-queues").ok();
        user.run("service start shop").ok();
        user.list("application list").pop().unwrap()
    };
    user.run("service up shop.toml").ok();
    user.write("conf/ryarn.toml", format!("[[rules]]\nqueue = 'a'\n{HALVES}"));
    let application = restart();
    assert_eq!(application["queue"], "root.a");
    user.run(&format!("application move {} b", text(&application["id"]))).ok();
    assert_eq!(restart()["queue"], "root.b");
}

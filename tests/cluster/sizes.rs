//! Learnt reservations and automatic limits, on a real cluster.

use nix::sys::signal::Signal;
use ryarn_appmaster::{AppMaster, Event, Task, Vcores, mib};
use serde_json::{Value, json};

use crate::reclamation::holding;
use crate::support::*;
use crate::{pid, text};

const BRISK: &str = "[resourcemanager]\nheartbeat = '0.1s'\n";

/// A command that takes this many MiB for a moment.
fn taking(mib: u32) -> String {
    format!("dd if=/dev/zero of=/dev/null bs={mib}M count=1 iflag=fullblock")
}

fn finish(user: &Sandbox, rest: &str) -> String {
    let id = user.detach(rest);
    user.run(&format!("application wait {id}")).ok();
    id
}

fn decisions(user: &Sandbox, id: &str) -> String {
    user.status(id)["sizing"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| format!("{}\n", text(it)))
        .collect()
}

#[track_caller]
fn has_decided(user: &Sandbox, id: &str, words: &[&str]) {
    let decisions = decisions(user, id);
    assert!(words.iter().all(|it| decisions.contains(it)), "{words:?} in {decisions}");
}

fn statuses(user: &Sandbox, id: &str) -> Vec<i64> {
    let containers = user.list(&format!("container list {id}"));
    let tasks = containers.iter().filter(|it| it["master"] == false);
    tasks.filter_map(|it| it["exitStatus"].as_i64()).collect()
}

fn lends_memory(user: &Sandbox) -> bool {
    user.list("node list")[0]["isolation"] != "none"
}

fn megabytes(container: &Value, field: &str) -> u64 {
    container[field].as_u64().unwrap()
}

#[test]
fn three_like_runs_teach_a_reservation_that_outlasts_a_restart_and_leaves_page_cache_out() {
    let user = Sandbox::configured(BRISK, "--node-memory 1300M --node-vcores 8");
    let gate = "while [ -e $1/hold ]; do sleep 0.05; done";
    user.write(
        "task",
        format!("{}; head -c 150M /dev/zero >$1/$RYARN_CONTAINER_ID; {gate}", taking(40)),
    );
    let job =
        |day: u32| format!("--name etl-2026-03-{day} --memory 500M -- sh {{work}}/task {{work}}");
    user.run("run --name etl --memory 500M -- false").fails(1, &[]);
    for day in 1..=3 {
        assert_eq!(decisions(&user, &finish(&user, &job(day))), "");
    }
    let rm = user.daemons("resourcemanager")[0];
    finish(&user, "--name other -- true");
    signal(rm, Signal::SIGKILL);
    until("it has gone", || !is_alive(rm));
    user.run("cluster start").ok();

    user.write("task", gate);
    user.write("hold", "");
    let id = user.detach(&format!("-n 6 {}", job(4)));
    // A node without cgroups lends only CPU.
    let (count, reserved) = if lends_memory(&user) { (6, 44..100) } else { (2, 500..501) };
    let tasks = user.await_tasks(&id, count);
    assert!(
        tasks.iter().all(
            |it| it["allocatedMB"] == 500 && reserved.contains(&megabytes(it, "reservationMB"))
        ),
        "{tasks:?}"
    );
    assert_eq!(tasks.iter().filter(|it| it["borrowed"] == false).count(), 2);
    assert_eq!(user.running(&id, true)[0]["reservationMB"], 256);
    has_decided(
        &user,
        &id,
        &["each task of 500 MiB, 1 vcore starts with a reservation of", "3 earlier runs"],
    );
    assert!(
        user.run(&format!("application events {id}")).ok().contains("starts with a reservation")
    );
    let usage = user.list("usage").remove(0);
    let field = if count == 6 { "savedMemorySeconds" } else { "savedVcoreSeconds" };
    assert!(usage[field].as_f64() > Some(0.0) && usage["wastedMemorySeconds"].as_f64() > Some(0.0));
    user.run(&format!("application kill {id}")).ok();

    std::fs::remove_file(user.path("hold")).unwrap();
    for flags in ["--no-borrowing", "--no-lending", "--gang", "--priority production"] {
        assert_eq!(decisions(&user, &finish(&user, &format!("{flags} {}", job(5)))), "", "{flags}");
    }
    // The output of a lone attached task could not be taken back after an eviction.
    user.write("task", "echo $RYARN_APPLICATION_ID");
    for (tasks, is_whole) in [(1, true), (2, false)] {
        let printed = user.run(&format!("run -n {tasks} {}", job(5))).ok();
        let id = printed.split_whitespace().last().unwrap();
        assert_eq!(decisions(&user, id).is_empty(), is_whole, "{tasks} tasks");
    }
    user.run("cluster stop").ok();
    user.write("conf/ryarn.toml", format!("{BRISK}learn_sizes = false\n"));
    user.run("cluster start").ok();
    assert_eq!(decisions(&user, &finish(&user, &job(6))), "");
}

#[test]
fn a_wrong_guess_costs_a_borrower_its_run_and_the_job_keeps_its_whole_size_next_time() {
    let settings = format!("{BRISK}[scheduler]\npreemption = false\n");
    let user = Sandbox::configured(&settings, "--node-memory 1200M --node-vcores 8");
    let job = "--name report --memory 300M -- sh {work}/task {work}";
    user.write("task", "true");
    (0..3).for_each(|_| drop(finish(&user, job)));
    user.write("owner", holding(250, "owns", "end"));
    let owner = user.detach("--priority best-effort --memory 300M -- sh {work}/owner {work}");
    until("the owner has its memory", || user.path("owns").exists());

    user.write(
        "task",
        format!("until [ -e $1/grow ]; do sleep 0.05; done; {}", holding(260, "held", "go")),
    );
    let id = user.detach(&format!("-n 5 {job}"));
    if !lends_memory(&user) {
        return assert_eq!(user.await_tasks(&id, 1)[0]["reservationMB"], 300);
    }
    user.await_tasks(&id, 5);
    user.write("grow", "");
    until("a task is evicted", || statuses(&user, &id).contains(&-102));
    user.write("go", "");
    user.run(&format!("application wait {id}")).ok();
    assert_eq!(statuses(&user, &owner), [0; 0]);
    assert!(user.run(&format!("application events {id}")).ok().contains("evicted"));
    has_decided(
        &user,
        &finish(&user, job),
        &["reserves its whole 300 MiB", "an earlier run was evicted"],
    );
    has_decided(&user, &finish(&user, job), &["starts with a reservation of 2"]);
}

#[test]
fn an_automatic_limit_is_learnt_grows_in_place_and_else_by_reruns_up_to_its_ceiling() {
    let user =
        Sandbox::configured(&format!("{BRISK}max_auto_memory = '512M'\n"), "--node-memory 1G");
    let job = "--name crunch --memory auto --vcores AUTO -- sh {work}/task {work}";
    user.write("task", "true");
    has_decided(
        &user,
        &finish(&user, job),
        &["gets 256 MiB, 1 vcore", "memory up to 512 MiB", "nothing is known"],
    );

    let [first, second] = [holding(112, "first", "go"), holding(100, "second", "go")];
    user.write(
        "task",
        format!("{first} & until [ -e $1/more ]; do sleep 0.05; done; {second}; wait"),
    );
    let id = user.detach(job);
    until("it has grown", || decisions(&user, &id).contains("to 256 MiB"));
    user.write("more", "");
    until("it uses the room", || user.path("second").exists());
    user.write("go", "");
    user.run(&format!("application wait {id}")).ok();
    assert_eq!(statuses(&user, &id), [0]);
    has_decided(
        &user,
        &id,
        &["gets 128 MiB", "1 earlier run needed", "task 0 went from 128 MiB", "in place"],
    );

    // The node is full until the first run has ended, and the job allows no retry.
    let job = "--name burst --memory auto -- sh {work}/task";
    user.write("task", "true");
    finish(&user, job);
    let filler = user.detach("--memory 384M --vcores 0 --no-lending -- sleep 600");
    user.await_tasks(&filler, 1);
    user.write(
        "task",
        holding(170, "x", "go")
            .replace("$1", user.path("").to_str().unwrap())
            .replace("touch", "sleep 1; touch"),
    );
    let id = user.detach(job);
    until("it has outgrown its limit", || statuses(&user, &id) == [-100]);
    user.run(&format!("application kill {filler}")).ok();
    user.run(&format!("application wait {id}")).ok();
    has_decided(&user, &id, &["from now on each task gets", "one has outgrown"]);

    let endless = "run --name endless --memory auto -- tail /dev/zero";
    user.run(endless).fails(137, &["limit is 512 MiB", "max_auto_memory"]);
    user.run("run --memory auto -i -- cat").fails(2, &["instead of auto"]);
    user.run("run --memory auto --alloc pod -- true").fails(1, &["cannot have automatic sizes"]);
}

#[test]
fn a_master_can_have_an_automatic_limit() {
    let user = Sandbox::cluster("--node-memory 4G");
    let line =
        format!("submit --detach --memory auto --vcores auto -- {} 1", example("minimal_master"));
    for size in ["the master gets 1 GiB", "the master gets 128 MiB"] {
        let id = user.run(&line).ok().trim().to_owned();
        user.run(&format!("application wait {id}")).ok();
        until("its master has gone", || user.status(&id)["runningContainers"] == 0);
        has_decided(&user, &id, &[size]);
    }
}

#[test]
fn a_replica_shrinks_in_place_and_is_replaced_by_a_larger_one_once_there_is_room_elsewhere() {
    let settings = format!("{BRISK}resize_interval = '0.3s'\n");
    let user = Sandbox::configured(&settings, "--nodes 2 --node-memory 2G");
    let script =
        format!("until [ -e $1/grow ]; do sleep 0.05; done; {}", holding(110, "grown", "never"));
    let command =
        format!("sh {} {}", user.write("replica", script).display(), user.path("").display());
    user.write(
        "shop.toml",
        format!("name = 'shop'\n[components.web]\ncommand = '{command}'\nmemory = 'auto'\n"),
    );
    user.run("service up shop.toml").ok();
    let id = text(&user.list("application list")[0]["id"]).to_owned();
    let first = user.await_tasks(&id, 1).remove(0);
    until("it has shrunk", || decisions(&user, &id).contains("to 128 MiB"));
    assert_eq!(pid(&user.running(&id, false)[0]), pid(&first));
    assert!(user.run("service status shop").ok().contains("sizing: task web.v1-0 went from"));

    let nodes = user.list("node list");
    let full = |node: &Value| {
        format!(
            "rmadmin update-node {} --memory {}M",
            text(&node["id"]),
            node["usedMemoryMB"].as_u64().max(Some(1)).unwrap()
        )
    };
    nodes.iter().for_each(|node| drop(user.run(&full(node)).ok()));
    let other = nodes.iter().find(|it| it["id"] != first["node"]).unwrap();
    user.write("grow", "");
    until("it is cramped", || decisions(&user, &id).contains("cannot grow from 128 MiB"));
    assert_eq!(pid(&user.running(&id, false)[0]), pid(&first));
    user.run(&format!("rmadmin update-node {} --memory 2G", text(&other["id"]))).ok();
    until("a larger one runs", || {
        user.running(&id, false)
            .iter()
            .any(|it| it["node"] == other["id"] && megabytes(it, "allocatedMB") > 128)
    });
    assert_eq!(statuses(&user, &id)[0], -105, "its master stopped it, and it did not run out");
}

/// Takes a task that holds 100 MiB through each answer that a resize can have.
async fn resize_as_master() {
    let (mut master, work) =
        (AppMaster::from_env().await.unwrap(), std::env::current_dir().unwrap());
    let script = format!("{}; {}", holding(100, "held", "go"), taking(300));
    master.start(0, Task::shell(script).arg("sh").arg(work.display()).memory(mib(256)));
    let Some(Event::Started { running, .. }) = master.next().await.unwrap() else { panic!() };
    for (memory, says) in [
        (200, "200 MiB"),
        (64, "it uses 10"),
        (2000, "may have over 1 GiB"),
        (0, "no process can start"),
        (400, "400 MiB"),
    ] {
        master.resize(running.container, mib(memory), Vcores::cores(1));
        let answer = match master.next().await.unwrap() {
            Some(Event::Resized { memory, .. }) => memory.to_string(),
            Some(Event::ResizeRefused { message, .. }) => message,
            other => panic!("{other:?}"),
        };
        assert!(answer.contains(says), "{answer}");
        until("it holds its memory", || work.join("held").exists());
    }
    std::fs::write(work.join("go"), "").unwrap();
    let Some(Event::Exited { exit, .. }) = master.next().await.unwrap() else { panic!() };
    assert!(exit.is_success(), "{exit}");
    master.succeed().await.unwrap();
}

/// The test runs itself again as the master, which finds the cluster by its variables.
#[tokio::test]
async fn a_master_resizes_a_running_container() {
    if std::env::var_os("RYARN_SECRET_FILE").is_some() {
        return resize_as_master().await;
    }
    let user = Sandbox::cluster("--node-memory 1G");
    let (id, mut master) =
        crate::masters::unmanaged(&user, std::env::current_exe().unwrap().to_str().unwrap()).await;
    Background::start(master.arg("sizes::a_master_resizes_a_running_container")).finish().ok();
    has_decided(
        &user,
        &id,
        &["from 200 MiB, 1 vcore to 400 MiB, 1 vcore in place: its master asked"],
    );
    assert!(user.run(&format!("application events {id}")).ok().contains("task 0 got 256 MiB"));
    assert_eq!(user.list("node list")[0]["usedMemoryMB"], 0);
}

#[test]
fn a_job_over_http_can_have_automatic_limits() {
    let user = Sandbox::cluster("");
    let submit = |vcores| {
        let job = json!({ "command": ["true"], "memory": "auto", "vcores": vcores });
        user.web().send_json("POST", "/api/v1/jobs", &job)
    };
    submit("many").fails(400, &["vcores: write a number"]);
    let id = text(&submit("auto").ok()["id"]).to_owned();
    user.run(&format!("application wait {id}")).ok();
    has_decided(&user, &id, &["automatic memory up to", "and vcores up to"]);
}

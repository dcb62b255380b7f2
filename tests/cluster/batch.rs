//! A batch job's whole life: its outputs, its limits, its input, and its ranks.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use nix::sys::signal::Signal;

use crate::support::*;
use crate::text;

fn names(user: &Sandbox, folder: &str) -> Vec<String> {
    let entries = user.path(folder).read_dir().unwrap();
    sorted(entries.map(|it| it.unwrap().file_name().into_string().unwrap()))
}

#[test]
fn each_task_brings_back_the_files_of_its_one_successful_run() {
    let user = Sandbox::new();
    let script = "mkdir -p deep/out; echo $RYARN_TASK_INDEX.$RYARN_TASK_ATTEMPT | tee model >deep/out/$RYARN_TASK_ATTEMPT; \
                  chmod 755 model; ln -s ../../model deep/out/link; [ $RYARN_TASK_ATTEMPT = 1 ]";
    let line = format!(
        "run -n 3 --retries 1 --output ./model --output deep/out/ --to out -- sh -c '{script}'"
    );
    assert!(!user.run(&line).fails(0, &[]).stderr.contains("left"));
    assert_eq!(names(&user, "out"), ["0", "1", "2"]);
    assert_eq!(names(&user, "out/2/deep/out"), ["1", "link"]);
    assert_eq!(user.read("out/2/deep/out/link"), "2.1\n");
    assert_eq!(user.path("out/0/model").metadata().unwrap().permissions().mode() & 0o777, 0o755);
    user.run(&line).fails(1, &["out/0 exists already"]);

    let missing = "run -n 2 --keep-going --output model --to some -- sh -c '[ $RYARN_TASK_INDEX = 1 ] || : >model'";
    user.run(missing).fails(1, &["task 1", "left no file or folder `model`"]);
    assert_eq!(names(&user, "some"), ["0"]);
    user.write("private", "");
    user.run("run --output model --to linked -- ln -s {work}/private model").fails(1, &["`model`"]);

    let ran = user.run(
        "run --output model --to taken -- sh -c 'echo new >model; mkdir -p {work}/taken/0/old'",
    );
    let said = ran.fails(1, &["taken/0", "kept as a tar in"]).stderr;
    assert_eq!(names(&user, said.rsplit(' ').next().unwrap().trim()).len(), 1);
}

#[test]
fn a_gangs_stdout_and_outputs_are_all_of_its_last_run() {
    let user = Sandbox::cluster("--node-vcores 2");
    let script = "echo $RANK.$RYARN_TASK_ATTEMPT | tee model; [ $RANK = 0 ] && exit; \
                  until ls {work}/../home/cluster/node-1/logs/$RYARN_APPLICATION_ID/ends >&2; do sleep 0.02; done; \
                  [ $RYARN_TASK_ATTEMPT = 1 ]";
    let run = |flags| {
        user.run(&format!("run -n 2 --gang --output model --to out {flags} -- sh -c '{script}'"))
    };
    run("").fails(1, &["task 1 failed", "1 rank(s) that had finished wait for `ryarn fetch"]);
    assert!(names(&user, "out").is_empty());
    assert_eq!(run("--retries 1").ok(), "0.1\n1.1\n");
    assert_eq!(user.read("out/0/model") + &user.read("out/1/model"), "0.1\n1.1\n");
}

#[test]
fn a_private_cluster_takes_no_finished_tasks_outputs_along() {
    let user = Sandbox::new();
    // The second task goes on once the first one's outputs are with the ResourceManager.
    let line = |flags: &str, end: &str| {
        format!(
            "run -n 2 --vcores 0.1 --output model {flags} -- sh -c 'echo $RYARN_TASK_INDEX >model; \
             [ $RYARN_TASK_INDEX = 0 ] && exit; \
             until ls ../../../resourcemanager/uploads/outputs/*/0@* >&2; do sleep 0.02; done; {end}'"
        )
    };
    user.run(&line("--gang --to gang", "exit 3")).fails(3, &["1 rank(s)", "gang/unfinished-"]);
    let [apart] = &names(&user, "gang")[..] else { panic!("a rank is in the way of the next run") };
    assert_eq!(user.read(&format!("gang/{apart}/0/model")), "0\n");

    // Under `nohup`, the tests would pass an ignored SIGHUP on.
    let hanging = line("--to hung", &format!(": >{}; sleep 600", user.path("up").display()));
    let hanging = format!("exec env --default-signal=HUP \"$0\" {hanging}");
    let job =
        Background::start(user.program("sh").args(["-c", &hanging, env!("CARGO_BIN_EXE_ryarn")]));
    until("the first has finished", || user.path("up").exists());
    signal(job.pid(), Signal::SIGHUP);
    job.finish().fails(129, &["KILLED"]);
    assert_eq!(user.read("hung/0/model"), "0\n");

    let mut cramped = user.program("sh");
    let flooding = line("--to cramped", "seq 500000");
    cramped.args([
        "-c",
        &format!("exec \"$0\" {flooding} >/dev/full"),
        env!("CARGO_BIN_EXE_ryarn"),
    ]);
    Background::start(&mut cramped).finish().fails(1, &["cannot write the job's output"]);
    assert_eq!(user.read("cramped/0/model"), "0\n");
}

#[test]
#[ignore = "needs the right to make a mount namespace"]
fn one_users_outputs_leave_room_for_the_others() {
    let user = Sandbox::new();
    let script = r#"
        ada=$("$0" token create --user ada) bob=$("$0" token create --user bob)
        job() { RYARN_TOKEN=$1 "$0" run --detach --vcores 0.1 --output m -- sh -c "head -c $2 /dev/urandom >m"; }
        first=$(job $ada 3M); "$0" application wait $first
        "$0" cluster stop; "$0" cluster start
        second=$(job $ada 3M)
        until "$0" fetch $second --to out 2>&1 | grep "those of ada .* $first"; do sleep 0.1; done
        "$0" application wait $(job $bob 1M)
        RYARN_TOKEN=$ada "$0" fetch $first --discard
        "$0" fetch $second --wait --to out"#;
    crate::disks::with_uploads_on_a_disk_of("10m", &user, script);
    assert_eq!(user.path("out/0/m").metadata().unwrap().len(), 3 << 20);
}

#[test]
fn every_failed_task_is_named_with_its_item() {
    let items: String = (0..200).map(|it| format!("item{it}\n")).collect();
    let line = "run --each - --keep-going --vcores 0.1 --memory 64M -- sh -c 'exit $((RYARN_TASK_INDEX % 40 == 7))'";
    let said = Sandbox::new().run_with_input(line, items).fails(1, &["5 of 200"]).stderr;
    let named = |it| said.contains(&format!("task {it} failed with exit status 1: item{it}\n"));
    assert!([7, 47, 87, 127, 167].into_iter().all(named), "{said}");
}

#[test]
fn flags_that_would_lose_a_result_are_refused() {
    let user = Sandbox::new();
    for (flags, says) in [
        ("--output ../up --to out", "cannot be an output"),
        ("--output /etc --to out", "cannot be an output"),
        ("--output a --output a/b --to out", "overlap"),
        ("--output a", "--to DIR"),
        ("--output a --to out --detach", "ryarn fetch"),
        ("--output a --to out --chdir /", "--chdir"),
        ("-i -n 2", "one task"),
        ("-i --retries 1", "not kept"),
        ("-it", "not a terminal"),
        ("--resource gpu=1.5", "a part of one"),
    ] {
        user.run(&format!("run {flags} -- true")).fails(2, &[says]);
    }
    user.write("file", "");
    user.run("run --output a --to file/out -- true").fails(1, &["cannot write in"]);
}

#[test]
fn files_that_nobody_asked_for_are_mentioned_once() {
    let user = Sandbox::cluster("");
    user.write("given", "");
    let said = user.run("run -n 5 --file given -- sh -c 'echo >model.bin'").fails(0, &[]).stderr;
    assert_eq!(said.matches("left `model.bin`").count(), 1, "{said}");
    assert!(!user.run("run --file given -- mktemp").fails(0, &[]).stderr.contains("left"));
    let id = user.detach("-- touch model.bin");
    user.run(&format!("fetch {id} --wait --to out")).fails(1, &["no --output"]);
    assert!(text(&user.status(&id)["diagnostics"]).contains("model.bin"));
}

#[test]
fn outputs_wait_out_a_full_store_and_outlast_their_node_and_a_full_destination() {
    let user = Sandbox::cluster("");
    let store = user.home().join("resourcemanager/uploads/outputs");
    std::fs::write(&store, "").unwrap();
    let id = user.detach("--output model -- sh -c 'echo ran >>{work}/runs; seq 500000 >model'");
    let fetch = format!("fetch {id} --to out");
    until("the obstacle is named", || {
        user.run(&fetch).fails(1, &[]).stderr.contains("cannot take")
    });
    for role in ["nodemanager", "resourcemanager"] {
        signal(user.daemons(role)[0], Signal::SIGKILL);
    }
    user.run("cluster start").ok();
    std::fs::remove_file(store).unwrap();
    user.run(&format!("application wait {id}")).ok();
    assert_eq!(user.read("runs"), "ran\n");

    user.run("cluster stop").ok();
    std::fs::remove_dir_all(user.home().join("cluster/node-1")).unwrap();
    user.run("cluster start").ok();
    let mut cramped = user.program("sh");
    cramped.args(["-c", &format!("trap '' XFSZ; ulimit -f 100; exec \"$0\" {fetch} --remove")]);
    Background::start(cramped.arg(env!("CARGO_BIN_EXE_ryarn")))
        .finish()
        .fails(1, &["cannot write", "out/0"]);
    assert!(names(&user, "out").is_empty());
    let eve = user.run("token create --user eve").ok();
    user.run_as(&eve, &fetch).fails(1, &["eve"]);
    user.run(&fetch).ok();
    user.run(&format!("{fetch} --remove")).ok();
    assert_eq!(user.read("out/0/model").lines().count(), 500_000);
    user.run(&fetch).fails(1, &["removed"]);
}

#[test]
fn outputs_go_when_their_time_is_up_and_large_ones_fail_their_task() {
    let user =
        Sandbox::configured("[resourcemanager]\noutput_retention = '1s'\nmax_upload = '1M'", "");
    let id = user.detach("--output model -- touch model");
    user.run(&format!("application wait {id}")).ok();
    until("they are gone", || {
        user.run(&format!("fetch {id} --to out")).stderr.contains("output_retention")
    });
    user.run("run --output model --to large -- sh -c 'seq 2000000 >model'")
        .fails(1, &["max_upload"]);
}

#[test]
fn tasks_keep_to_their_number_and_their_time() {
    let user = Sandbox::cluster("--node-vcores 8 --node-memory 16G");
    let script = "echo + >>{work}/log; sleep 0.05; echo - >>{work}/log";
    user.run(&format!("run -n 9 --max-parallel 2 -- sh -c '{script}'")).ok();
    let steps = Vec::from_iter(user.read("log").lines().map(|it| if it == "+" { 1 } else { -1 }));
    assert!(
        steps.len() == 18 && (0..18).all(|end| steps[..end].iter().sum::<i32>() <= 2),
        "{steps:?}"
    );
    for flags in ["", "-n 2 --gang", "-n 2 --gang --retries 1 --keep-going"] {
        user.run(&format!("run {flags} --time-limit 200ms -- sleep 600"))
            .fails(124, &["time limit"]);
    }
}

#[test]
fn a_task_reads_stdin_whole_or_not_at_all() {
    let user = Sandbox::cluster("");
    let input: String = (0..400_000).map(|it| format!("{it}\r\n")).collect();
    assert!(user.run_with_input("run -i --env PATH=/usr/bin:/bin -- cat", &input).ok() == input);
    assert_eq!(
        user.run_with_input("run -i -- sh -c 'head -c 1; exit 7'", &input).fails(7, &[]).stdout,
        "0"
    );
    let folder = std::fs::File::open(user.path("")).unwrap();
    Background::start(user.command("run -i -- cat").stdin(folder))
        .finish()
        .fails(1, &["lost the task's input"]);
    user.run("run -i -- no-such-program").fails(127, &["no-such-program"]);
    user.run_with_input("run -- cat", "hello").fails(0, &["-i passes it on"]);
    let ran = user.run("run -t -- sh -c 'test -t 0 && echo yes >/dev/tty; exit 3'");
    assert_eq!(ran.fails(3, &[]).stdout, "yes\r\n");

    let (reader, mut writer) = std::io::pipe().unwrap();
    let line =
        "run -i --name cut -- sh -c 'read first; echo $RYARN_APPLICATION_ID; cat; : >{work}/whole'";
    let job = Background::start(user.command(line).stdin(Stdio::from(reader)));
    writer.write_all(b"first\n").unwrap();
    let id = eventually("it reads", || job.stdout().strip_suffix('\n').map(String::from));
    signal(job.pid(), Signal::SIGKILL);
    user.run(&format!("application wait {id}")).fails(1, &[]);
    assert!(!user.path("whole").exists());
}

#[test]
fn ranks_find_each_other_and_all_get_the_notice_at_once() {
    let user = Sandbox::cluster("--nodes 2 --node-vcores 2 --node-memory 8G");
    let script =
        "echo $RANK $WORLD_SIZE $MASTER_ADDR $RYARN_PEERS $MASTER_PORT $RYARN_NODE/$LOCAL_RANK";
    let said = user.run(&format!("run -n 4 --gang -- sh -c '{script}'")).ok();
    let ranks = sorted(said.lines().map(|it| Vec::from_iter(it.split(' '))));
    for (rank, words) in ranks.iter().enumerate() {
        let peers = ["127.0.0.1"; 4].join(",");
        assert_eq!(words[..5], [&rank.to_string(), "4", "127.0.0.1", &peers, ranks[0][4]]);
    }
    let places = std::collections::BTreeSet::from_iter(ranks.iter().map(|it| it[5]));
    assert!(places.len() == 4 && places.iter().all(|it| it.ends_with(['0', '1'])), "{said}");
    assert_eq!(user.run("run --gang --env MASTER_PORT=1 -- sh -c 'echo $MASTER_PORT'").ok(), "1\n");

    // Like a checkpoint of all ranks, no handler can end before every other has begun.
    user.write(
        "rank",
        "[ $RYARN_TASK_ATTEMPT = 0 ] || exec ls $1/saved\n\
         trap ': >$1/told/$RANK; until [ $(ls $1/told | wc -l) = 4 ]; do sleep 0.02; done; : >$1/saved/$RANK; exit 0' TERM\n\
         : >$1/ready/$RANK; while :; do sleep 0.02; done",
    );
    ["ready", "told", "saved"].iter().for_each(|it| std::fs::create_dir(user.path(it)).unwrap());
    let job = user.spawn("run -n 4 --gang --grace 4m --file rank -- sh rank {work}");
    until("all are ready", || names(&user, "ready").len() == 4);
    user.run("run --priority production -- true").ok();
    assert_eq!(job.finish().ok(), "0\n1\n2\n3\n".repeat(4));
}

#[test]
fn a_job_that_holds_its_own_tasks_back_says_so_and_can_be_waited_for_over_http() {
    let user = Sandbox::cluster("");
    let id = user.detach(&format!("-n 3 --max-parallel 1 -- {}", crate::UNTIL_GO));
    until("it says why", || {
        user.run(&format!("application why {id}")).ok().contains("--max-parallel 1 holds back 2 of")
    });
    let state =
        |wait| user.web().get(&format!("/api/v1/jobs/{id}?wait={wait}")).ok()["state"].clone();
    assert_eq!(state("50ms"), "RUNNING");
    assert_eq!(user.web().get(&format!("/api/v1/jobs/{id}?wait=6m")).status, 400);
    user.write("go", "");
    assert_eq!(state("4m"), "FINISHED");
}

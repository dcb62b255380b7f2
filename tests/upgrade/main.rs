//! A cluster of the last release is upgraded under running work, as `docs/guides/upgrade.md` says.
//! `.ci/upgrade` builds that release and runs these.

mod installation;
#[path = "../support/mod.rs"]
mod support;
mod work;

use installation::Installation;
use support::zookeeper::ZooKeeper;
use support::{is_alive, until};
use work::{History, Job, MapReduce, Service};

/// Room for all the work at once, so that nothing is preempted.
const SHAPE: &str = "--conf conf --nodes 2 --node-vcores 8 --node-memory 64G";

fn upgrade_under_work(flags: &str) {
    let site = Installation::of_the_old_release();
    let config = "[resourcemanager]\nnode_expiry = '10m'\nmax_finished_applications = 100\n\
                  zookeeper_timeout = '60s'";
    site.user.write("conf/ryarn.toml", config);
    site.installed(&format!("cluster start {SHAPE} {flags}")).ok();

    let history = History::make(&site);
    let (followed, orphaned) = (Job::start(&site, "followed"), Job::start(&site, "orphaned"));
    let (mapreduce, service) = (MapReduce::start(&site), Service::start(&site));
    let waiting = site.old("run --detach --constraint late --file data -- cat data").ok();

    site.replace_the_program();
    site.restart("resourcemanager");
    assert_eq!(site.old("run -- echo on old nodes").ok(), "on old nodes\n");
    let old_keepers = site.keepers();
    site.restart("nodemanager");
    let parents = site.user.run("run -n 4 --vcores 0.1 --memory 64M -- sh -c 'echo $PPID'").ok();
    assert!(parents.lines().all(|it| !old_keepers.contains(&it.parse().unwrap())), "{parents}");
    assert!(old_keepers.iter().any(|it| is_alive(*it)));

    history.is_whole(&site);
    followed.finish(&site);
    orphaned.lose_the_master(&site);
    orphaned.finish(&site);
    mapreduce.finish(&site);
    service.goes_on(&site);

    site.old("rmadmin update-node 127.0.0.1 --label late").ok();
    site.old(&format!("application wait {waiting}")).ok();
    assert_eq!(site.old(&format!("logs {waiting} --raw")).ok(), "shipped");
    assert_eq!(site.old("run --file data -- cat data").ok(), "shipped");
    assert_eq!(site.user.run("run --file data -- cat data").ok(), "shipped");
    until("the old keepers have gone", || !old_keepers.iter().any(|it| is_alive(*it)));
    assert_eq!(site.user.run("rmadmin damaged").ok(), "");
    site.user.run("doctor").ok();

    // It would set aside the kinds of record that it does not know.
    site.user.run("cluster stop").ok();
    site.old("cluster start").fails(1, &["it has format 2", "upgrade ryarn"]);
    site.installed("cluster start").ok();
    assert_eq!(site.user.run("rmadmin damaged").ok(), "");
}

#[test]
#[ignore = "needs the last release: .ci/upgrade"]
fn the_last_releases_state_and_work_go_on_from_the_embedded_store() {
    upgrade_under_work("");
}

#[test]
#[ignore = "needs the last release and ZooKeeper: .ci/upgrade"]
fn the_last_releases_state_and_work_go_on_from_zookeeper() {
    let zookeeper = ZooKeeper::alone();
    upgrade_under_work(&format!("--zookeeper {}", zookeeper.address()));
}

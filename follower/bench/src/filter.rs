//! How soon a rule's filter of a million ids answers again after a failover of Redis, and what a scan costs the following.

use std::thread::sleep;
use std::time::{Duration, Instant};

use followkit::filter::{answering, built, denied};
use followkit::follower::Follower;
use testkit::{Cluster, Reply, Server, eventually};

use crate::database::Database;

const ROWS: u64 = 1_000_000;
const PREFIX: &str = "item:";

pub const HEADING: &str = "\
| a filter of a million ids | s, Sentinel | s, cluster of 3 | worst lag ms, idle | in a scan | peak MB |
| ------------------------- | ----------: | --------------: | -----------------: | --------: | ------: |";

/// A row of the table. The goal for both times is 5 s.
pub fn measure(name: &str, database: Database) -> String {
    let database = database.with_items(ROWS);
    let (sentinel, [idle, scanning], megabytes) = under_sentinel(&database);
    let cluster = in_cluster(&database);
    format!("| {name:25} | {sentinel:11.2} | {cluster:15.2} | {idle:18.0} | {scanning:9.0} | {megabytes:7.1} |")
}

fn follow(database: &Database, redis: &str) -> Follower {
    let rule = "tables.items = { keys = 'item:{id}', filter = true }";
    let follower = Follower::start(format!("source = '{}'\n{redis}\n{rule}", database.url()));
    eventually("the first build", || follower.metric("filters_answering") == 1.0);
    follower
}

fn under_sentinel(database: &Database) -> (f64, [f64; 2], f64) {
    let mut primary = Server::start();
    let replica = primary.start_replica();
    let watch =
        format!("sentinel monitor main 127.0.0.1 {} 1\nsentinel down-after-milliseconds main 1000", primary.port());
    let sentinel = Server::builder().without_module().config(watch).args(["--sentinel"]).start();
    let mut follower = follow(database, &format!("redis = '{}'\nsentinel = 'main'", sentinel.url()));
    replica.wait_for_sync(&primary);
    eventually("the Sentinel knows the replica", || {
        !sentinel.connect().run("SENTINEL REPLICAS main").items().is_empty()
    });
    primary.kill();
    let (seconds, mut promoted) = (seconds_until_protected(&replica), replica.connect());
    assert_eq!(denied(&mut promoted, (0..ROWS).step_by(97).map(|id| format!("{PREFIX}{id}"))), [""; 0]);

    let start = Instant::now();
    let idle = worst_lag_ms(&follower, || start.elapsed() > Duration::from_secs(2));
    promoted.run(format!("CACHEASIDE.FILTER DROP {PREFIX}")).int();
    let scanning = worst_lag_ms(&follower, || answering(&mut promoted, PREFIX).is_some());
    let megabytes = follower.peak_memory() as f64 / 1e6;
    follower.stop();
    (seconds, [idle, scanning], megabytes)
}

fn in_cluster(database: &Database) -> f64 {
    let mut cluster = Cluster::start(3, 1);
    let _follower = follow(database, &format!("redis = '{}'", cluster.nodes[0].url()));
    let replica = cluster.replicas_of(0)[0];
    cluster.nodes[replica].wait_for_sync(&cluster.nodes[0]);
    cluster.nodes[0].kill();
    cluster.connect(replica).run("CLUSTER FAILOVER TAKEOVER").ok();
    seconds_until_protected(&cluster.nodes[replica])
}

/// From the promotion, since how soon a failure is found is a setting of Redis.
fn seconds_until_protected(replica: &Server) -> f64 {
    // A Sentinel closes the connections of the server that it promotes.
    let is_primary = |role: Reply| role.items()[0].to::<String>() == "master";
    eventually("the promotion", || replica.connect().try_run("ROLE").is_ok_and(is_primary));
    let promoted = Instant::now();
    built(&mut replica.connect(), PREFIX, None);
    promoted.elapsed().as_secs_f64()
}

fn worst_lag_ms(follower: &Follower, mut is_over: impl FnMut() -> bool) -> f64 {
    let mut worst = 0.0;
    eventually("the end of the watch on the lag", || {
        worst = follower.metric("lag_seconds").max(worst);
        sleep(Duration::from_millis(5));
        is_over()
    });
    worst * 1000.0
}

//! Purges that match nothing cost no entries, however many they are.

use testkit::{Cluster, Conn, SIGCONT, SIGSTOP, cmd, eventually};

use crate::bulk::*;
use crate::cache::*;

const ENTRIES: i64 = 20_000;
/// Several times what the server has memory to remember.
const PURGES: i64 = 60_000;
const SMALL: &str = "maxmemory 16mb\nmaxmemory-policy volatile-lru\nrepl-backlog-size 16kb";

/// No timer runs during a script, so only the purges themselves can keep the sweep going.
fn fill_and_purge(c: &mut Conn) {
    c.store("{k}tagged v TAG t");
    c.store("{k}user:1 v");
    c.store("{k}softened v TAG soft");
    c.purge("TAG t PREFIX {k}user: LOCAL");
    c.purge("TAG soft SOFT LOCAL");
    c.flood(ENTRIES, "SET {k}# v FORCE TAG kept# TAG kept");
    for round in 0..PURGES / 5000 {
        c.repeat(5000, &format!("PURGE TAG {round}a# TAG {round}b# PREFIX {{k}}other{round}:#: LOCAL"));
    }
}

#[track_caller]
fn assert_only_the_purged_are_lost(c: &mut Conn) {
    assert!(c.metric("purges_remembered") < 3 * PURGES);
    let replies = c.flood(ENTRIES, "PEEK {k}#");
    assert!(replies.iter().all(|reply| reply.read().status == "hit"));
    assert_eq!(c.statuses("{k}tagged {k}user:1 {k}softened"), "miss miss stale");
    assert_eq!(c.metric("purges_dropped"), 0);
}

#[test]
fn on_a_primary_a_replica_that_lags_and_a_replayed_aof() {
    let (mut primary, mut c) = start_with(format!("{SMALL}\n{TRUST}\nappendonly yes"));
    let (replica, mut r) = start_with(SMALL);
    replica.replicate(&primary);
    replica.signal(SIGSTOP);
    fill_and_purge(&mut c);
    replica.signal(SIGCONT);
    assert_only_the_purged_are_lost(&mut c);
    replica.wait_for_sync(&primary);
    assert_only_the_purged_are_lost(&mut r);
    primary.restart();
    assert_only_the_purged_are_lost(&mut primary.connect());
}

#[test]
fn in_a_cluster() {
    let cluster = Cluster::start_with(1, 0, |_, node| node.config(SMALL));
    let mut c = cluster.connect(0);
    fill_and_purge(&mut c);
    assert_only_the_purged_are_lost(&mut c);
    c.wait_for_keys(ENTRIES + 1);
}

#[test]
fn in_a_full_cache_they_evict_under_one_percent() {
    let (_server, mut c) = start_with("maxmemory 64mb\nmaxmemory-policy allkeys-lru");
    c.flood(70_000, &format!("SET k# {} FORCE TAG t#", "x".repeat(900)));
    assert!(c.info("stats").int("evicted_keys") > 0);
    let before = c.keys();
    for round in 0..3000 {
        let tags: Vec<_> = (0..100).map(|n| ("TAG", format!("other{round}:{n}"))).collect();
        c.run(cmd!("CACHEASIDE.PURGE", tags)).ok();
    }
    assert!(c.keys() * 100 >= before * 99, "{} of {before}", c.keys());
}

#[test]
fn a_load_is_fenced_by_a_forgotten_purge_only_if_it_has_tags() {
    let (_server, mut c) = start_with(SMALL);
    let (tagged, plain) = (c.lease("tagged"), c.lease("plain"));
    fill_and_purge(&mut c);
    assert_eq!(c.fill(tagged, "tagged old TAG t"), "FENCED");
    assert_eq!(c.fill(plain, "plain v"), "OK");
}

#[test]
fn the_sweep_that_a_purge_pays_for_leaves_the_caller_in_its_database() {
    let (_server, mut c) = start_with(SMALL);
    c.run("SELECT 3").ok();
    fill_and_purge(&mut c);
    assert!(c.run("CLIENT INFO").text().contains(" db=3 "));
    assert_only_the_purged_are_lost(&mut c);
}

#[test]
fn hits_after_a_purge_copy_no_entries_during_a_fork() {
    let (_server, mut c) = start();
    c.flood(20_000, &format!("SET k# {} FORCE TAG t", "x".repeat(2000)));
    c.at_once(&["CONFIG SET rdb-key-save-delay 20000", "BGSAVE", "CACHEASIDE.PURGE TAG other PREFIX other"]);
    assert!(c.flood(20_000, "GET k#").iter().all(|reply| reply.read().status == "hit"));
    let copied = std::fs::read_to_string(format!("/proc/{}/smaps_rollup", c.info("server").int("process_id"))).unwrap();
    let copied = copied.lines().find_map(|line| line.strip_prefix("Private_Dirty:")).unwrap();
    assert_eq!(c.info("persistence").int("rdb_bgsave_in_progress"), 1);
    let kilobytes: i64 = copied.trim().trim_end_matches(" kB").parse().unwrap();
    assert!(kilobytes < 10_000, "{kilobytes} kB of 40 MB");
    // Ends the child, which would outlive its server.
    c.run("FLUSHALL").ok();
    eventually("the fork ends", || c.info("persistence").int("rdb_bgsave_in_progress") == 0);
}

#[test]
fn a_cluster_purge_does_not_list_the_slots() {
    let cluster = Cluster::start(2, 0);
    let mut c = cluster.connect(0);
    c.run("CONFIG RESETSTAT").ok();
    (0..500).for_each(|n| c.purge(format!("TAG {n}")));
    let stats = c.info("commandstats").0.remove("cmdstat_cluster|nodes").unwrap_or("calls=0,".into());
    let calls: i64 = stats["calls=".len()..].split(',').next().unwrap().parse().unwrap();
    assert!(calls < 100, "{stats}");
}

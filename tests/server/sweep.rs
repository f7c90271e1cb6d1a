//! The background sweep, and the memory that purges take.

use testkit::{cmd, eventually};

use crate::bulk::*;
use crate::cache::*;

/// Purges are forgotten soon after their sweep, and the server shrinks its own tables promptly.
const FORGETFUL: &str = "cacheaside.remember-ms 10\nhz 100";

#[test]
fn the_sweep_reclaims_entries_that_nobody_reads_on_primary_and_replica() {
    let (primary, mut c) = start_with("hz 100");
    let replica = primary.start_replica();
    let value = "x".repeat(1000);
    c.repeat(5000, &format!("SET tagged:# {value} FORCE TAG t"));
    c.repeat(5000, &format!("SET user:# {value} FORCE"));
    c.repeat(100, "SET spared:# v FORCE TAG u");
    replica.wait_for_sync(&primary);
    let full = c.used_memory();
    c.purge("TAG t PREFIX user:");
    c.wait_for_keys(100);
    assert!(c.used_memory() < full - 9 * MIB);
    replica.connect().wait_for_keys(100);
}

#[test]
fn the_sweep_frees_the_value_of_an_entry_that_must_remember_its_version() {
    let (_server, mut c) = start();
    c.store(format!("k {} VERSION 5 TAG t", "x".repeat(100_000)));
    c.purge("TAG t");
    eventually("the value is freed", || c.run("MEMORY USAGE k").int() < 1000);
    assert_eq!(c.set("k older VERSION 4"), "OUTDATED");
}

#[test]
fn the_sweep_leaves_lru_data_alone() {
    let (_server, mut c) = start_with("maxmemory-policy allkeys-lru\ncacheaside.inherited trust");
    c.store("model v TAG soft");
    let payload = c.dump("model");
    c.run(cmd!("RESTORE", "idle", LONG, payload, "IDLETIME", 1000)).ok();
    c.store("witness v TAG t");
    c.purge("TAG soft SOFT");
    c.purge("TAG t");
    c.configure("remember-ms", 1).ok();
    c.wait_until_purges_are_forgotten();
    assert!(c.run("OBJECT IDLETIME idle").int() >= 999);
    c.peek("idle").stale("v");
}

#[test]
fn the_sweep_leaves_lfu_data_alone() {
    let config = "maxmemory-policy allkeys-lfu\nlfu-log-factor 0\nlfu-decay-time 0";
    let (_server, mut c) = start_with(format!("{FORGETFUL}\n{config}"));
    c.store("spared v TAG u");
    c.store("softened v TAG soft");
    c.run("SET native v").ok();
    c.repeat(20, "GET softened");
    let frequencies = ["OBJECT FREQ spared", "OBJECT FREQ softened", "OBJECT FREQ native"];
    let before = c.at_once(&frequencies);
    c.purge("TAG t PREFIX native");
    c.purge("TAG soft SOFT");
    c.wait_until_purges_are_forgotten();
    assert_eq!(c.at_once(&frequencies), before);
}

#[test]
fn the_sweep_never_kills_an_entry_written_after_the_purge() {
    let (_server, mut c) = start_with(FORGETFUL);
    c.repeat(20_000, "SET user:# old FORCE TAG t");
    c.purge("TAG t PREFIX user:");
    c.flood(2000, "SET user:# new FORCE TAG t");
    c.wait_until_purges_are_forgotten();
    c.wait_until_swept();
    assert_eq!(c.keys(), 2000);
    for reply in c.flood(2000, "PEEK user:#") {
        reply.read().hit("new");
    }
}

#[test]
fn a_purge_during_a_sweep_reaches_the_keys_already_passed() {
    let (_server, mut c) = start_with(FORGETFUL);
    c.repeat(10_000, "SET a:# v FORCE TAG first");
    c.repeat(10_000, "SET b:# v FORCE TAG second");
    c.purge("TAG first");
    eventually("the sweep is under way", || c.keys() < 19_000);
    c.purge("TAG second");
    c.wait_until_swept();
    assert_eq!(c.keys(), 0);
}

#[test]
fn swapping_databases_hides_no_entry_from_the_sweep() {
    let (_server, mut c) = start_with(FORGETFUL);
    c.repeat(10_000, "SET a:# v FORCE TAG t");
    c.run("SELECT 1").ok();
    c.repeat(10_000, "SET b:# v FORCE TAG t");
    c.purge("TAG t");
    for _ in 0..20 {
        c.run("SWAPDB 0 1").ok();
        pass(2);
    }
    c.wait_for_keys(0);
    c.run("SELECT 0").ok();
    c.wait_for_keys(0);
}

#[test]
fn a_soft_purge_holds_on_primary_and_replica_after_it_is_forgotten() {
    let (primary, mut c) = start_with(FORGETFUL);
    let (replica, mut r) = start_with(FORGETFUL);
    replica.replicate(&primary);
    c.store("k v TAG t");
    c.purge("TAG t SOFT");
    replica.wait_for_sync(&primary);
    for conn in [&mut c, &mut r] {
        conn.wait_until_purges_are_forgotten();
        conn.peek("k").stale("v");
    }
}

#[test]
fn short_lived_tags_return_their_memory() {
    let (_server, mut c) = start_with(FORGETFUL);
    c.repeat(1, "SET k# v FORCE PX 1");
    // The journal keeps its newest records for good.
    c.repeat(20_000, "INVALIDATE k");
    let before = c.used_memory();
    c.repeat(20_000, "SET expiring# v FORCE PX 50 TAG expiring-#");
    c.repeat(20_000, "SET purged# v FORCE TAG purged-#");
    c.repeat(20_000, "PURGE TAG purged-# PREFIX unused-#:");
    c.wait_for_keys(0);
    c.wait_for_memory(before + MIB / 2);
}

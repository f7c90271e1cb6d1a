//! Holds and announced versions outlive the eviction of their entry.

use testkit::{Conn, EVICTION_POLICIES, eventually};

use crate::bulk::*;
use crate::cache::*;

/// Loads a row as a database replica that lags, or a writer's open transaction, would give it.
#[track_caller]
fn load_old(c: &mut Conn, key: &str) -> String {
    let token = c.lease(key);
    c.fill(token, format!("{key} old VERSION 1"))
}

#[test]
fn no_old_row_gets_in_under_any_eviction_policy() {
    let filler = format!("SET filler# {} FORCE", "x".repeat(2000));
    for policy in EVICTION_POLICIES {
        let (_server, mut c) = start_with(format!("maxmemory-policy {policy}"));
        let limit = c.used_memory() + MIB;
        c.run(format!("CONFIG SET maxmemory {limit}")).ok();
        c.flood(200, &format!("HOLD held# PX {}", LONG / 10));
        c.flood(200, "INVALIDATE announced# VERSION 2");
        eventually("some of them are evicted", || {
            c.flood(500, &filler);
            c.metric("evicted_notes") > 100
        });
        for n in 0..200 {
            for key in [format!("held{n}"), format!("announced{n}")] {
                assert_ne!(load_old(&mut c, &key), "OK", "{policy}: {key}");
                c.assert_uncached(&key);
            }
        }
    }
}

#[test]
fn an_evicted_hold_is_ended_by_its_token() {
    let (_server, mut c) = start();
    let hold = c.hold("k");
    c.evict_all("allkeys-lru");
    assert_eq!(c.set("k old FORCE"), "FENCED");
    c.evict_all("volatile-ttl");
    c.invalidate(format!("k HOLD {hold}"));
    assert_eq!(load_old(&mut c, "k"), "OK");
    assert_eq!(c.metric("evicted_notes"), 0);
}

#[test]
fn an_evicted_hold_fences_a_load_that_outlasts_it() {
    let (_server, mut c) = start();
    c.call("HOLD", "k PX 2000").text();
    c.evict_all("allkeys-lru");
    let token = c.lease("k");
    eventually("the hold runs out", || c.call("INSPECT", "k").map()["holds"].items().is_empty());
    assert_eq!(c.fill(token, "k old"), "FENCED");
    assert_eq!(load_old(&mut c, "k"), "OK");
}

#[test]
fn an_evicted_version_is_named_by_the_miss_and_binds_waiters() {
    let (server, mut c) = start();
    c.invalidate("k VERSION 2");
    let token = c.lease("k");
    assert_eq!(c.fill(token, "k new VERSION 2"), "OK");
    c.evict_all("allkeys-lfu");

    let first = c.get(format!("k LEASE {LONG}"));
    assert_eq!(first.version, Some(2));
    let [mut loader, mut waiter] = Waiter::queue(&server, "k");
    c.release("k", first.miss());
    assert_eq!(c.fill(loader.answer().miss(), "k old VERSION 1"), "OUTDATED");
    assert_eq!(c.fill(waiter.answer().miss(), "k new VERSION 2"), "OK");
}

#[test]
fn a_filter_built_during_an_evicted_hold_does_not_hide_its_row() {
    let (_server, mut c) = start_with("hz 500");
    c.call("HOLD", "user:1 PX 2000").text();
    c.evict_all("allkeys-lru");
    let id = c.call("FILTER", "BEGIN user: 1000").text();
    c.call("FILTER", format!("COMMIT {id} EX 600")).ok();
    assert_eq!(c.statuses("user:1 user:2"), "miss hit");
    eventually("the hold runs out", || c.metric("evicted_notes") == 0);
    assert_eq!(c.statuses("user:1 user:2"), "miss hit");
}

#[test]
fn del_and_flushes_still_erase_them() {
    let (_server, mut c) = start();
    for erase in ["DEL held announced", "FLUSHDB", "FLUSHALL"] {
        c.hold("held");
        c.invalidate("announced VERSION 2");
        if erase.starts_with("FLUSH") {
            c.evict_all("allkeys-lru");
        }
        c.at_once(&[erase]);
        assert_eq!([load_old(&mut c, "held"), load_old(&mut c, "announced")], ["OK"; 2], "{erase}");
    }
}

#[test]
fn a_promoted_replica_and_a_replayed_aof_know_what_was_evicted_and_what_was_ended() {
    let (mut primary, mut c) = start_with("appendonly yes");
    let replica = primary.start_replica();
    let ended = c.hold("ended");
    c.invalidate(format!("ended HOLD {ended}"));
    assert!(!c.exists("ended"));
    c.hold("held");
    c.invalidate("announced VERSION 2");
    c.evict_all("allkeys-lru");
    replica.wait_for_sync(&primary);
    let mut promoted = replica.connect();
    promoted.run("REPLICAOF NO ONE").ok();
    primary.restart();
    for mut c in [promoted, primary.connect()] {
        assert_eq!(c.keys(), 0);
        assert_eq!(["held", "announced", "ended"].map(|key| load_old(&mut c, key)), ["FENCED", "OUTDATED", "OK"]);
    }
}

#[test]
fn swapdb_takes_them_along_as_it_does_entries() {
    let (_server, mut c) = start();
    c.hold("held");
    c.invalidate("announced VERSION 2");
    c.evict_all("allkeys-lru");
    c.at_once(&["SWAPDB 0 1", "SELECT 1"]);
    assert_eq!([load_old(&mut c, "held"), load_old(&mut c, "announced")], ["FENCED", "OUTDATED"]);
}

#[test]
fn a_write_without_a_token_is_judged_as_it_would_have_been() {
    let (_server, mut c) = start();
    c.invalidate("current VERSION 8");
    c.invalidate("moved-on VERSION 8");
    c.invalidate("moved-on");
    c.evict_all("allkeys-lru");
    assert_eq!([c.set("current v VERSION 8"), c.set("moved-on v VERSION 8")], ["OK", "OUTDATED"]);
}

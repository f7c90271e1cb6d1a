//! `max-lag-ms`, on each way to read and each way that a value can come from elsewhere.

use testkit::{Cluster, Conn, Server, cmd, eventually};

use crate::bulk::*;
use crate::cache::*;
use crate::follow::Follow;

/// Long enough for a commit and a read on a busy machine.
const BOUND: i64 = 2000;

fn policy(max_lag: i64) -> String {
    format!(r#"{{"": {{"max-lag-ms": {max_lag}, "ttl-ms": 3600000}}, "free:": {{"max-lag-ms": null}}}}"#)
}

/// Values stay fresh by their own load for the whole test.
fn lenient() -> String {
    format!("{TRUST}\ncacheaside.policies '{}'", policy(LONG))
}

/// A server whose values, and whose filter over `none:`, are already past the bound.
fn with_old_values(keys: &str) -> (Server, Conn) {
    let (server, mut c) = start_with_policies(&policy(BOUND));
    keys.split(' ').for_each(|key| c.store(format!("{key} v")));
    let id = c.call("FILTER", "BEGIN none: 100").text();
    c.call("FILTER", format!("COMMIT {id} EX 3600")).ok();
    pass(BOUND);
    (server, c)
}

fn vouch(c: &mut Conn, name: &str, prefixes: &str) {
    c.commit(name, "checkpoint", Some(0), prefixes).ok();
}

#[test]
fn every_way_to_read_obeys_the_bound() {
    let (server, mut c) = start_with_policies(&policy(BOUND));
    let copy = c.get("a:copy LEASE 0").miss();
    let id = c.call("FILTER", "BEGIN none: 100").text();
    c.call("FILTER", format!("COMMIT {id} EX 3600")).ok();
    ["a:1 v", "a:2 v", "free:1 v"].iter().for_each(|args| c.store(args));
    pass(BOUND);

    let look = |c: &mut Conn| {
        let batch = c.mget("2 a:1 free:1 LEASE 0").into_iter().map(|read| read.status).collect::<Vec<_>>().join(" ");
        let state = c.call("INSPECT", "a:1").map()["state"].text();
        let is_current = c.call("CHECK", format!("a:copy {copy}")).int();
        format!("{} {batch} {} {state} {is_current}", c.get("a:1 LEASE 0").status, c.statuses("a:1 none:1"))
    };
    assert_eq!(look(&mut c), "miss miss hit miss miss withheld 0");
    assert!(c.call("INSPECT", "a:1").map()["lag_ms"].int() >= BOUND);
    c.get("none:2 LEASE 0").miss();
    let token = c.lease("a:2");
    let mut waiter = Waiter::on(&server, "a:2");
    assert_eq!(c.fill(token, "a:2 new NX"), "OK");
    assert_eq!(waiter.answer().value.unwrap(), b"new");

    vouch(&mut c, "f", "a: none:");
    assert_eq!(look(&mut c), "hit hit hit hit hit fresh 1");
    assert_eq!(c.set("a:1 other FORCE NX"), "CONFLICT");
    c.get("none:3").is("hit");
    let entry = c.call("INSPECT", "a:1").map();
    assert_eq!(entry["lag_ms"].int() + entry["fresh_left_ms"].int(), BOUND);

    eventually("a silent follower's word runs out", || c.statuses("a:1 none:1 free:1") == "miss miss hit");
}

#[test]
fn a_follower_vouches_only_for_its_prefixes_in_its_database_and_the_one_furthest_behind_decides() {
    const KEYS: &str = "a:1 a:b:1 b:1 c:1";
    let (_server, mut c) = with_old_values(KEYS);
    c.run("SELECT 1").ok();
    vouch(&mut c, "elsewhere", "c:");
    c.run("SELECT 0").ok();
    vouch(&mut c, "wide", "a:");
    assert_eq!(c.statuses(KEYS), "hit hit miss miss");
    c.commit("wide", "checkpoint", Some(LONG), "a:").ok();
    c.commit("wide", "checkpoint", None, "a: b:").ok();
    assert_eq!(c.statuses(KEYS), "hit hit miss miss");

    c.commit("narrow", "checkpoint", Some(LONG), "a:b:").ok();
    vouch(&mut c, "wide", "a: b:");
    assert_eq!(c.statuses(KEYS), "hit miss hit miss");
    c.call("FOLLOW", "DROP narrow").int();
    vouch(&mut c, "wide", "a:");
    assert_eq!(c.statuses(KEYS), "hit hit miss miss");
}

#[test]
fn a_follower_that_has_not_reported_since_a_restart_holds_the_other_back() {
    let (mut server, mut c) = start_with(format!("appendonly yes\ncacheaside.policies '{}'", policy(BOUND)));
    vouch(&mut c, "wide", "a:");
    vouch(&mut c, "narrow", "a:b:");
    server.restart();
    let mut c = server.connect();
    ["a:1 v", "a:b:1 v"].iter().for_each(|args| c.store(args));
    pass(BOUND);
    vouch(&mut c, "wide", "a:");
    assert_eq!(c.statuses("a:1 a:b:1"), "hit miss");
    vouch(&mut c, "narrow", "a:b:");
    assert_eq!(c.statuses("a:1 a:b:1"), "hit hit");
}

#[test]
fn no_inherited_value_is_a_hit_even_under_trust() {
    let ways: [&[&str]; 6] = [
        &["RENAME k away", "RENAME away k"],
        &["COPY k away", "COPY away k REPLACE"],
        &["MOVE k 1", "SELECT 1", "MOVE k 0", "SELECT 0"],
        &["SWAPDB 0 1", "SWAPDB 0 1"],
        &["DEBUG RELOAD"],
        &["REPLICAOF 127.0.0.1 0", "REPLICAOF NO ONE"],
    ];
    let (_server, mut c) = start_with(lenient());
    let check = |c: &mut Conn, arrive: &dyn Fn(&mut Conn)| {
        ["k v", "free:1 v"].iter().for_each(|args| c.store(args));
        assert_eq!(c.statuses("k free:1"), "hit hit");
        arrive(c);
        vouch(c, "f", "k");
        assert_eq!(c.statuses("k free:1"), "stale hit");
        // A visit rewrites the entry, and must not clear its mark.
        let token = c.get("k").stale("v").granted();
        assert_eq!(c.statuses("k"), "stale");
        assert_eq!(c.fill(token, "k new"), "OK");
        c.get("k").hit("new");
    };
    for lines in ways {
        println!("{lines:?}");
        check(&mut c, &|c| assert!(c.pipeline(lines.iter().copied()).iter().all(|reply| !reply.is_error())));
    }
    check(&mut c, &|c| {
        let dump = c.run("DUMP k").bulk().unwrap();
        c.run(cmd!("RESTORE", "k", 0, dump, "REPLACE")).ok();
    });
}

#[test]
fn a_value_that_moves_with_its_slot_is_no_hit_until_it_is_loaded_again() {
    let cluster = Cluster::start_with(2, 0, |_, builder| builder.config(lenient()));
    let mut nodes = [0, 1].map(|node| cluster.connect(node));
    for is_atomic in [false, true].into_iter().filter(|is_atomic| !is_atomic || cluster.has_atomic_migration()) {
        let key = cluster.key_on(0, "a:");
        nodes[0].store(format!("{key} v"));
        nodes[0].commit("f", "of-the-source", Some(0), "a:").ok();
        nodes[1].commit("f", "of-the-target", Some(0), "a:").ok();
        let slot = nodes[0].run(cmd!("CLUSTER", "KEYSLOT", key)).int() as u16;
        if is_atomic {
            cluster.migrate_atomically(slot..=slot, 1)
        } else {
            cluster.migrate(slot, 1)
        }
        assert_eq!(nodes[1].followers(), ["f a: of-the-target"]);
        vouch(&mut nodes[1], "f", "a:");
        let token = nodes[1].get(&key).stale("v").granted();
        nodes[1].fill(token, format!("{key} new"));
        nodes[1].get(&key).hit("new");
    }
}

#[test]
fn on_a_replica_only_a_values_own_load_counts() {
    let (primary, mut c) = with_old_values("a:old");
    vouch(&mut c, "f", "a:");
    let (replica, mut r) = start_with_policies(&policy(BOUND));
    r.store("a:own v");
    vouch(&mut r, "f", "a:");
    replica.replicate(&primary);
    vouch(&mut c, "f", "a:");
    c.store("a:new v");
    assert_eq!(c.statuses("a:old"), "hit");
    replica.wait_for_sync(&primary);
    assert_eq!(r.statuses("a:old a:new"), "miss hit");
}

#[test]
fn info_shows_the_lag_and_the_policies_that_are_past_their_bound() {
    let (server, mut c) =
        start_with_policies(r#"{"a:": {"max-lag-ms": 60000}, "b:x:": {"max-lag-ms": 60000}, "c:": {}}"#);
    let fields = |c: &mut Conn| {
        let info = c.info("cacheaside");
        let field = |name| info.int(&format!("cacheaside_{name}"));
        (field("followers"), field("follower_lag_ms") / 60_000, field("policies_lagging"))
    };
    assert_eq!(fields(&mut c), (0, 0, 2));
    c.commit("narrower", "c", Some(120_000), "a:x:").ok();
    vouch(&mut c, "wider", "b:");
    assert_eq!(fields(&mut c), (2, 2, 1));
    vouch(&mut c, "narrower", "a:x:");
    assert_eq!(fields(&mut c), (2, 0, 0));
    c.run("REPLICAOF 127.0.0.1 0").ok();
    assert_eq!(fields(&mut server.connect()), (2, 0, 0));
}

#[test]
fn the_bound_is_a_positive_number_or_null() {
    let (_server, mut c) = start();
    for bad in ["0", "-1", "1.5", "\"100\"", "true", "999999999999999"] {
        assert_names(&c.configure("policies", format!(r#"{{"": {{"max-lag-ms": {bad}}}}}"#)), "max-lag-ms");
    }
}

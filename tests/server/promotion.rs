//! A promoted server: what it loads while the old primary may still take writes, and the readers of what it inherited.

use testkit::{Conn, Server, eventually};

use crate::bulk::*;
use crate::cache::*;

fn promoted(config: &str) -> (Server, Conn) {
    let (primary, (replica, mut r)) = (Server::start(), start_with(config));
    replica.replicate(&primary);
    r.run("REPLICAOF NO ONE").ok();
    (replica, r)
}

fn left(c: &mut Conn, key: &str, field: &str) -> i64 {
    c.call("INSPECT", key).map()[field].int()
}

#[test]
fn its_first_loads_and_filters_are_trusted_for_under_30_s() {
    for (inherited, is_kept_as_stale) in [("stale", true), ("trust", true), ("drop", false)] {
        let (_server, mut c) = promoted(&format!("cacheaside.inherited {inherited}"));
        let token = c.lease("loaded");
        assert_eq!(c.fill(token, "loaded v EX 3600"), "OK");
        assert_eq!(c.set("versioned v VERSION 1 EX 3600"), "OK");
        for key in ["loaded", "versioned"] {
            assert!((1..30_000).contains(&left(&mut c, key, "fresh_left_ms")), "{inherited}");
            assert_eq!(left(&mut c, key, "gone_in_ms") > 30_000, is_kept_as_stale, "{inherited}");
        }
        c.store("one-time-code v EX 3600");
        assert!(left(&mut c, "one-time-code", "fresh_left_ms") > 3_000_000);

        let id = c.call("FILTER", "BEGIN user: 100").text();
        c.call("FILTER", format!("COMMIT {id} EX 3600")).ok();
        assert!((1..30_000).contains(&c.call("FILTER", "LIST").items()[0].map()["left_ms"].int()));
    }
}

#[test]
fn a_server_that_only_restarted_gives_the_whole_ttl() {
    let (mut server, _) = start_with("appendonly yes");
    server.restart();
    let mut c = server.connect();
    let token = c.lease("k");
    c.fill(token, "k v EX 3600");
    assert!(left(&mut c, "k", "fresh_left_ms") > 3_000_000);
}

#[test]
fn readers_that_refuse_inherited_values_take_turns_under_max_refreshes() {
    let (server, mut c) = start();
    c.repeat(67, "SET user:# old FORCE");
    c.call("INHERIT", "STALE").ok();
    let tokens: Vec<_> = (0..64).map(|n| c.lease(format!("user:{n} NOSTALE"))).collect();
    assert_eq!(c.get("user:64 NOSTALE"), bare("wait"));
    assert_eq!(c.mget("1 user:64 NOSTALE"), [bare("wait")]);
    assert_eq!(c.get("user:64 NOSTALE BLOCK 20"), bare("wait"));
    c.get("user:64").stale("old").tokenless();
    c.get("user:64 NOSTALE LEASE 0").miss();
    c.lease("user:cold NOSTALE");
    let warming = c.lease("user:64 NOSTALE RELOAD");
    c.release("user:64", warming);

    let [mut first, mut follower, mut second] =
        ["user:65", "user:65", "user:66"].map(|key| Waiter::on(&server, &format!("{key} NOSTALE")));
    c.fill(tokens[0], "user:0 new");
    let token = first.answer().miss();
    second.assert_still_waiting();
    c.fill(token, "user:65 new");
    follower.answer().hit("new");
    second.answer().miss();
}

#[test]
fn they_need_a_slot_under_max_loads_as_well() {
    let (server, mut c) = start_with_policies(r#"{"": {"max-loads": 2, "max-refreshes": 1}}"#);
    c.repeat(2, "SET # old FORCE");
    c.call("INHERIT", "STALE").ok();
    let (refresh, cold) = (c.lease("0 NOSTALE"), c.lease("cold"));
    let mut waiter = Waiter::on(&server, "1 NOSTALE");
    c.release("cold", cold);
    waiter.assert_still_waiting();
    c.release("0", refresh);
    waiter.answer().miss();
}

#[test]
fn they_are_not_held_up_where_refreshes_are_switched_off() {
    let (_server, mut c) = start_with_policies(r#"{"": {"max-refreshes": 0}}"#);
    c.store("k old");
    c.call("INHERIT", "STALE").ok();
    c.lease("k NOSTALE");
}

#[test]
fn a_value_stays_inherited_until_it_is_replaced() {
    let (_server, mut c) = start_with_policies(r#"{"": {"max-refreshes": 1}}"#);
    c.store("old v");
    c.run("RENAME old k").ok();
    let token = c.lease("k NOSTALE");
    c.release("k", token);
    c.store_stale("busy v");
    c.get(format!("busy LEASE {LONG}")).granted();
    assert_eq!(c.get("k NOSTALE"), bare("wait"));
    c.store_stale("k v");
    c.lease("k NOSTALE");
}

/// The steps in docs/operations.md.
#[test]
fn the_handover_lets_the_old_primary_confirm_nothing_that_the_new_one_misses() {
    let (old, mut c) = start();
    let new = old.start_replica();
    let watch = format!("sentinel monitor cache 127.0.0.1 {} 1", old.port());
    let sentinel = Server::builder().without_module().config(watch).args(["--sentinel"]).start();
    let is_primary = |server: &Server| server.info("replication").text("role") == "master";
    c.store("k old");
    c.invalidate("k");

    c.run("CONFIG SET min-replicas-to-write 1000").ok();
    new.wait_for_sync(&old);
    eventually("Sentinel knows a replica", || !sentinel.connect().run("SENTINEL FAILOVER cache").is_error());
    // Not by asking it: Sentinel closes its clients' connections at that moment.
    eventually("the replica is promoted", || new.log().contains("MODE enabled"));
    assert!(is_primary(&new) && is_primary(&old));
    for line in ["GET k", "INVALIDATE k", "HOLD k PX 1", "PURGE TAG t"] {
        assert_names(&c.run(format!("CACHEASIDE.{line}")), "NOREPLICAS");
    }
    new.connect().assert_uncached("k");
}

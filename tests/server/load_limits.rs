//! `max-loads` with its queue, and `max-refreshes`.

use testkit::{Conn, cmd, eventually};

use crate::bulk::*;
use crate::cache::*;

const ONE_LOAD: &str = r#"{"": {"max-loads": 1}}"#;

/// Asserts that exactly one slot is free: none leaked, and none was freed twice.
#[track_caller]
fn assert_one_free_slot(c: &mut Conn) {
    let token = c.lease(format!("probe BLOCK {LONG}"));
    assert_eq!(c.get("one-too-many"), bare("unavailable"));
    c.release("probe", token);
}

#[test]
fn max_loads_bounds_all_keys_under_the_prefix_that_sets_it() {
    let (_server, mut c) =
        start_with_policies(r#"{"db:": {"max-loads": 2}, "db:a:": {"ttl-ms": 5000}, "db:own:": {"max-loads": 1}}"#);
    c.store("db:cached v");
    c.lease("db:a:1");
    c.lease("db:b:1");
    assert_eq!(c.get("db:a:2"), bare("unavailable"));
    assert_eq!(c.get("db:a:2 BLOCK 20"), bare("unavailable"));
    assert!(!c.exists("db:a:2"));
    assert_eq!(c.get("db:a:1"), bare("wait"));
    c.get("db:cached").hit("v");
    c.lease("db:own:1");
    c.lease("unlimited");
    c.run("SELECT 1").ok();
    assert_eq!(c.get("db:c"), bare("unavailable"));
}

#[test]
fn a_limit_of_zero_stops_loads_and_null_lifts_an_outer_one() {
    let (_server, mut c) = start_with_policies(r#"{"": {"max-loads": 0}, "free:": {"max-loads": null}}"#);
    c.store_stale("stale v");
    assert_eq!(c.get("cold"), bare("unavailable"));
    c.get("stale").stale("v").tokenless();
    c.lease("free:1");
}

#[test]
fn at_the_limit_a_stale_value_is_served_without_a_token() {
    let (_server, mut c) = start_with_policies(ONE_LOAD);
    c.store_stale("k v");
    let token = c.lease("other");
    c.get("k").stale("v").tokenless();
    c.release("other", token);
    c.get("k").stale("v").granted();
    assert_eq!(c.get("other"), bare("unavailable"));
}

#[test]
fn lease_0_fills_no_slot() {
    let (_server, mut c) = start_with_policies(ONE_LOAD);
    let casual = c.get("a LEASE 0").miss();
    assert_one_free_slot(&mut c);
    c.fill(casual, "a v");
    assert_one_free_slot(&mut c);
}

#[test]
fn slots_go_to_blocked_readers_in_order_of_arrival() {
    let (server, mut c) = start_with_policies(ONE_LOAD);
    let mut running = ("first", c.lease("first"));
    let queue = ["z", "a", "m", "b"].map(|key| (key, Waiter::on(&server, key)));
    for (key, mut waiter) in queue {
        waiter.assert_still_waiting();
        let replies =
            c.pipeline([cmd!("CACHEASIDE.RELEASE", running.0, running.1), cmd!("CACHEASIDE.GET", "newcomer")]);
        assert_eq!(replies[1].read(), bare("unavailable"));
        running = (key, waiter.answer().miss());
    }
}

#[test]
fn readers_queued_for_one_key_need_one_slot() {
    let (server, mut c) = start_with_policies(r#"{"": {"max-loads": 2}}"#);
    let (a, b) = (c.lease("a"), c.lease("b"));
    let [mut loader, mut reader, mut other] = ["k", "k", "j"].map(|key| Waiter::on(&server, key));
    c.release("a", a);
    c.release("b", b);
    other.answer().miss();
    c.fill(loader.answer().miss(), "k v");
    reader.answer().hit("v");
}

#[test]
fn a_busy_key_does_not_starve_one_that_queued_before_its_readers() {
    let (server, mut c) = start_with_policies(ONE_LOAD);
    let token = c.lease("busy");
    let [mut quiet, mut busy] = ["quiet", "busy"].map(|key| Waiter::on(&server, key));
    c.invalidate("busy");
    assert_eq!(c.fill(token, "busy old"), "FENCED");
    c.release("quiet", quiet.answer().miss());
    busy.answer().miss();
}

#[test]
fn a_reader_that_leaves_the_queue_takes_no_slot() {
    let (server, mut c) = start_with_policies(ONE_LOAD);
    let token = c.lease("k");
    let [gone, mut served, mut unblocked, mut last] =
        ["gone", "served", "unblocked", "last"].map(|key| Waiter::on(&server, key));
    gone.disconnect();
    c.store("served v");
    served.answer().hit("v");
    c.run(cmd!("CLIENT", "UNBLOCK", unblocked.id));
    assert_eq!(unblocked.answer(), bare("unavailable"));
    c.release("k", token);
    c.release("last", last.answer().miss());
    assert_one_free_slot(&mut c);
}

#[test]
fn every_way_to_end_a_token_frees_its_slot_once() {
    let (_server, mut c) = start_with_policies(ONE_LOAD);
    for (n, ending) in [
        "SET $K v VERSION 5 TOKEN",
        "SET $K v VERSION 4 TOKEN",
        "SET $K v VERSION 5 IFVERSION 1 TOKEN",
        "SETNULL $K VERSION 5 TOKEN",
        "RELEASE $K",
        "FAIL $K",
    ]
    .iter()
    .enumerate()
    {
        println!("{ending}");
        c.invalidate(format!("{n} VERSION 5"));
        let token = c.lease(n);
        let end = format!("CACHEASIDE.{} {token}", ending.replace("$K", &n.to_string()));
        c.pipeline([&end, &end]);
        assert_one_free_slot(&mut c);
    }
}

#[test]
fn a_lease_that_runs_out_frees_its_slot_once() {
    let (server, mut c) = start_with_policies(ONE_LOAD);
    let timed = c.get("timed LEASE 30").miss();
    assert_one_free_slot(&mut c);
    let mut loader = server.connect();
    let bound = loader.lease("bound BOUND");
    drop(loader);
    assert_one_free_slot(&mut c);
    assert_eq!(c.fill(timed, "timed v"), "OK");
    assert_eq!(c.fill(bound, "bound v"), "OK");
    assert_one_free_slot(&mut c);
}

#[test]
fn a_fenced_load_keeps_its_slot_until_it_ends() {
    for_each_fence(|_, c, fence| {
        c.configure("policies", ONE_LOAD).ok();
        let token = c.lease("k");
        fence(c);
        assert_eq!(c.get("other"), bare("unavailable"));
        assert_eq!(c.fill(token, "k old"), "FENCED");
        assert_one_free_slot(c);
    });
}

#[test]
fn a_fenced_load_that_is_abandoned_frees_its_slot() {
    for_each_fence(|_, c, fence| {
        c.configure("policies", ONE_LOAD).ok();
        c.get("k LEASE 20").miss();
        fence(c);
        assert_one_free_slot(c);
    });
}

#[test]
fn a_write_back_that_meets_another_type_frees_its_slot() {
    let (_server, mut c) = start_with_policies(ONE_LOAD);
    let token = c.get("k LEASE 50").miss();
    c.run("SET k plain").ok();
    assert_names(&c.call("SET", format!("k v TOKEN {token}")), "WRONGTYPE");
    assert_one_free_slot(&mut c);
}

#[test]
fn a_lease_that_max_leases_forgets_frees_its_slot() {
    let (_server, mut c) = start_with_policies(r#"{"db:": {"max-loads": 1}}"#);
    c.configure("max-leases", 2).ok();
    c.lease("db:1");
    c.get("db:a LEASE 0").miss();
    c.configure("max-leases", 1).ok();
    eventually("one is forgotten", || c.metric("tokens") == 1);
    c.lease("elsewhere");
    c.lease("db:2");
    assert_eq!(c.get("db:3"), bare("unavailable"));
}

#[test]
fn running_loads_still_count_after_the_policies_change() {
    let (_server, mut c) = start_with_policies(ONE_LOAD);
    let token = c.lease("k");
    c.configure("policies", r#"{"a": {"ttl-ms": 5}, "": {"max-loads": 1}}"#).ok();
    assert_eq!(c.get("other"), bare("unavailable"));
    c.release("k", token);
    assert_one_free_slot(&mut c);
}

#[test]
fn a_load_from_before_the_limit_frees_no_slot_of_another() {
    let (_server, mut c) = start();
    let token = c.lease("k");
    c.configure("policies", ONE_LOAD).ok();
    c.release("k", token);
    assert_one_free_slot(&mut c);
}

#[test]
fn raising_or_removing_the_limit_serves_the_queue() {
    let (server, mut c) = start_with_policies(ONE_LOAD);
    c.lease("k");
    let [mut first, mut second] = ["a", "b"].map(|key| Waiter::on(&server, key));
    c.configure("policies", r#"{"": {"max-loads": 2}}"#).ok();
    first.answer().miss();
    second.assert_still_waiting();
    c.configure("policies", "{}").ok();
    second.answer().miss();
}

#[test]
fn by_default_a_prefix_runs_64_refreshes_at_once_and_a_server_256() {
    let (_server, mut c) = start_with_policies(r#"{"app:b:": {}, "c": {}}"#);
    let mut reload = |prefix: &str| -> Vec<u64> {
        c.repeat(100, &format!("SET {prefix}# v FORCE"));
        c.flood(100, &format!("GET {prefix}# RELOAD LEASE {LONG}"))
            .iter()
            .filter_map(|reply| reply.read().token)
            .collect()
    };
    let tokens = ["app:a:", "app:z:", "app:b:", "c", "", "e:"].map(&mut reload);
    assert_eq!(tokens.each_ref().map(Vec::len), [64, 0, 64, 64, 64, 0]);
    c.lease("app:cold");
    c.fill(tokens[0][0], "app:a:0 new");
    c.get("app:z:99 RELOAD").granted();
    c.get("app:z:98 RELOAD").tokenless();
}

#[test]
fn max_refreshes_bounds_only_callers_that_have_a_value() {
    let (_server, mut c) = start_with_policies(r#"{"p:": {"max-refreshes": 1}}"#);
    for key in ["p:1", "p:2", "elsewhere"] {
        c.store_stale(format!("{key} v"));
    }
    c.store("p:fresh v");
    c.get(format!("p:1 LEASE {LONG}")).granted();
    c.get("p:2").stale("v").tokenless();
    c.get("p:fresh RELOAD").hit("v").tokenless();
    c.get("p:2 NOSTALE").miss();
    c.get("elsewhere").granted();
}

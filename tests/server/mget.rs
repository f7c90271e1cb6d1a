//! MGET.

use crate::cache::*;

#[test]
fn mget_answers_each_key_as_get_would() {
    in_both_protocols(|c| {
        c.store("fresh v VERSION 2");
        c.store_stale("stale v");
        c.call("SETNULL", "null FORCE").ok();
        c.lease("loading");
        let failed = c.lease("failing");
        c.fail("failing", failed, LONG);

        let reads = c.mget("6 fresh stale null loading failing cold");
        assert_eq!(reads[0].hit("v").tokenless().version, Some(2));
        assert_eq!(c.fill(reads[1].stale("v").granted(), "stale new"), "OK");
        assert_eq!(reads[2].is("hit").value, None);
        assert_eq!(reads[3..5], [bare("wait"), bare("unavailable")]);
        assert_eq!(c.fill(reads[5].miss(), "cold new"), "OK");
        assert_eq!(reads.len(), 6);
    });
}

#[test]
fn a_key_named_twice_is_leased_once() {
    in_both_protocols(|c| {
        let reads = c.mget("3 a b a");
        assert!(reads[0].miss() < reads[1].miss());
        assert_eq!(reads[2], bare("wait"));
    });
}

#[test]
fn options_apply_to_every_key() {
    let (_server, mut c) = start();
    for (options, status) in [("NOSTALE", "miss"), ("MAXAGE 1", "miss"), ("EARLY", "stale")] {
        c.run("FLUSHALL").ok();
        c.store_stale("a v");
        c.store_stale("b v");
        for read in c.mget(format!("2 a b {options}")) {
            read.is(status).granted();
        }
    }
    c.store("a v");
    c.store("b v");
    for read in c.mget("2 a b RELOAD") {
        read.hit("v").granted();
    }
    for read in c.mget("2 cold cold LEASE 0") {
        read.miss();
    }
}

#[test]
fn keys_may_be_spelled_like_options() {
    let (_server, mut c) = start();
    c.store("NOSTALE v");
    let reads = c.mget("2 LEASE NOSTALE");
    reads[0].miss();
    reads[1].hit("v");
}

#[test]
fn each_lease_of_a_batch_is_fenced_on_its_own() {
    let (_server, mut c) = start();
    let reads = c.mget("2 a b");
    c.invalidate("a");
    assert_eq!(c.fill(reads[0].miss(), "a v"), "FENCED");
    assert_eq!(c.fill(reads[1].miss(), "b v"), "OK");
}

#[test]
fn a_key_of_another_type_fails_alone() {
    in_both_protocols(|c| {
        c.run("SET plain v").ok();
        let items = c.call("MGET", "3 a plain b").items();
        assert_names(&items[1], "WRONGTYPE");
        assert_eq!(c.fill(items[0].read().miss(), "a v"), "OK");
        assert_eq!(c.fill(items[2].read().miss(), "b v"), "OK");
    });
}

#[test]
fn a_batch_shares_one_load_slot_until_its_last_lease_ends() {
    let (_server, mut c) = start_with_policies(r#"{"": {"max-loads": 1}}"#);
    let reads = c.mget(format!("3 a b c LEASE {LONG}"));
    for (key, read) in ["a", "b", "c"].iter().zip(reads) {
        assert_eq!(c.mget("2 x y"), [bare("unavailable"), bare("unavailable")]);
        assert_eq!(c.fill(read.miss(), format!("{key} v")), "OK");
    }
    c.lease("x");
    assert_eq!(c.get("y"), bare("unavailable"));
}

#[test]
fn a_batch_takes_a_slot_in_each_pool_that_it_touches() {
    let policies = r#"{"a:": {"max-loads": 1}, "b:": {"max-loads": 1}}"#;
    let (_server, mut c) = start_with_policies(policies);
    let reads = c.mget(format!("3 a:1 b:1 a:2 LEASE {LONG}"));
    assert!(reads.iter().all(|read| read.status == "miss"));
    assert_eq!(c.get("b:2"), bare("unavailable"));
    c.release("b:1", reads[1].miss());
    c.lease("b:2");
    assert_eq!(c.get("a:3"), bare("unavailable"));
}

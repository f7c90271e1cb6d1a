//! SET and SETNULL: outcomes and their order, versions, lifetimes and jitter.

use testkit::cmd;

use crate::cache::*;

#[test]
fn a_resent_write_back_changes_nothing() {
    in_both_protocols(|c| {
        let token = c.lease("k");
        assert_eq!(c.fill(token, "k first"), "OK");
        assert_eq!(c.fill(token, "k second"), "FENCED");
        assert_eq!(c.fill_null(token, "k"), "FENCED");
        c.get("k").hit("first");
    });
}

#[test]
fn an_unknown_token_is_fenced_and_leaves_no_key() {
    in_both_protocols(|c| {
        assert_eq!(c.fill(12345, "k v"), "FENCED");
        assert!(!c.exists("k"));
    });
}

#[test]
fn a_token_is_good_only_for_its_key() {
    let (_server, mut c) = start();
    let (a, b) = (c.lease("a"), c.lease("b"));
    assert_eq!(c.fill(a, "b wrong"), "FENCED");
    assert_eq!(c.release("b", a), 0);
    assert_eq!(c.fail("b", a, LONG), 0);
    assert_eq!(c.extend("b", a), 0);
    assert_eq!(c.fill(b, "b v"), "OK");
    assert_eq!(c.fill(a, "a v"), "OK");
}

#[test]
fn a_write_with_a_newer_token_fences_an_older_one() {
    let (_server, mut c) = start();
    let older = c.overdue_lease("k");
    let newer = c.lease("k");
    assert_eq!(c.fill(newer, "k newer"), "OK");
    assert_eq!(c.fill(older, "k older"), "FENCED");
    c.get("k").hit("newer");
}

#[test]
fn a_write_without_a_token_fences_running_loads() {
    let (_server, mut c) = start();
    for (key, option) in [("forced", "FORCE"), ("versioned", "VERSION 1")] {
        let token = c.lease(key);
        assert_eq!(c.set(format!("{key} pushed {option}")), "OK");
        assert_eq!(c.fill(token, format!("{key} loaded VERSION 2")), "FENCED");
        c.get(key).hit("pushed");
    }
}

#[test]
fn a_refused_write_without_a_token_fences_nobody() {
    let (_server, mut c) = start();
    c.invalidate("k VERSION 5");
    let token = c.lease("k");
    assert_eq!(c.set("k late VERSION 4"), "OUTDATED");
    assert_eq!(c.fill(token, "k v VERSION 5"), "OK");
}

#[test]
fn a_lower_version_never_replaces_a_higher_one() {
    in_both_protocols(|c| {
        assert_eq!(c.set("k five VERSION 5"), "OK");
        assert_eq!(c.set("k four VERSION 4"), "OUTDATED");
        assert_eq!(c.call("SETNULL", "k VERSION 4").status(), "OUTDATED");
        let token = c.get("k RELOAD").granted();
        assert_eq!(c.fill(token, "k four VERSION 4"), "OUTDATED");
        c.get("k").hit("five");
        assert_eq!(c.set("k again VERSION 5"), "OK");
        assert_eq!(c.call("SETNULL", "k VERSION 6").status(), "OK");
        assert_eq!(c.set("k five VERSION 5"), "OUTDATED");
        assert_eq!(c.get("k").is("hit").version, Some(6));
    });
}

#[test]
fn after_a_plain_invalidation_the_same_version_needs_a_token() {
    let (_server, mut c) = start();
    c.store("k v VERSION 5");
    c.invalidate("k");
    assert_eq!(c.set("k replayed VERSION 5"), "OUTDATED");
    let token = c.lease("k");
    assert_eq!(c.fill(token, "k loaded VERSION 5"), "OK");
}

#[test]
fn an_announced_version_refuses_a_write_back_without_one() {
    let (_server, mut c) = start();
    c.invalidate("k VERSION 8");
    let token = c.lease("k");
    assert_eq!(c.fill_null(token, "k"), "OUTDATED");
    let miss = c.get("k");
    assert_eq!(miss.version, Some(8));
    assert_eq!(c.fill_null(miss.miss(), "k VERSION 8"), "OK");
}

#[test]
fn a_write_without_a_version_does_not_forget_the_last_one() {
    let (_server, mut c) = start();
    c.store("k five VERSION 5");
    let token = c.get("k RELOAD").granted();
    assert_eq!(c.fill(token, "k unversioned"), "OK");
    assert_eq!(c.set("k four VERSION 4"), "OUTDATED");
    c.get("k").hit("unversioned");
}

#[test]
fn ifversion_stores_only_over_that_version() {
    in_both_protocols(|c| {
        assert_eq!(c.set("k v VERSION 2 IFVERSION 1"), "CONFLICT");
        c.store("k v");
        assert_eq!(c.set("k v VERSION 2 IFVERSION 0"), "CONFLICT");
        c.store("k one VERSION 1");
        assert_eq!(c.set("k two VERSION 2 IFVERSION 1"), "OK");
        assert_eq!(c.set("k three VERSION 3 IFVERSION 1"), "CONFLICT");
        c.get("k").hit("two");
        c.invalidate("k");
        assert_eq!(c.set("k three VERSION 3 IFVERSION 2"), "CONFLICT");
    });
}

#[test]
fn outcomes_are_checked_in_order_and_each_ends_the_token() {
    in_both_protocols(|c| {
        c.store("k v VERSION 5");
        assert_eq!(c.fill(1, "k x VERSION 4 IFVERSION 9"), "FENCED");
        for (options, outcome) in [
            ("VERSION 4 IFVERSION 9", "OUTDATED"),
            ("VERSION 6 IFVERSION 9", "CONFLICT"),
            ("VERSION 6 IFVERSION 5", "OK"),
        ] {
            let token = c.get("k RELOAD").hit("v").granted();
            assert_eq!(c.fill(token, format!("k x {options}")), outcome);
            assert_eq!(c.fill(token, "k y VERSION 7"), "FENCED");
            assert_eq!(c.release("k", token), 0);
        }
        c.get("k").hit("x");
    });
}

#[test]
fn force_resets_the_remembered_version() {
    in_both_protocols(|c| {
        c.invalidate("k VERSION 100");
        c.store("k restored VERSION 3");
        assert_eq!(c.get("k").hit("restored").version, Some(3));
        assert_eq!(c.set("k next VERSION 4"), "OK");
        c.store("k unversioned");
        assert_eq!(c.get("k").version, None);
        assert_eq!(c.set("k first VERSION 0"), "OK");
    });
}

#[test]
fn a_value_lives_for_its_ttl_plus_grace() {
    let (_server, mut c) = start();
    c.assert_lifetime("SET a v FORCE JITTER 0 EX 30", 30_000..=30_000);
    c.assert_lifetime("SET b v FORCE JITTER 0 PX 45000", 45_000..=45_000);
    c.assert_lifetime("SET c v FORCE JITTER 0 EX 30 GRACE 7000", 37_000..=37_000);
    c.assert_lifetime("SETNULL d FORCE JITTER 0 EX 50 GRACE 7000", 57_000..=57_000);
    c.assert_lifetime("SET c shorter FORCE JITTER 0 EX 20", 20_000..=20_000);
    let token = c.lease("e");
    pass(50);
    c.assert_lifetime(&format!("SET e v TOKEN {token} JITTER 0 EX 90"), 90_000..=90_000);
}

#[test]
fn default_lifetimes_are_five_minutes_and_thirty_seconds_for_no_such_row() {
    let (_server, mut c) = start();
    c.assert_lifetime("SET a v FORCE JITTER 0", 300_000..=300_000);
    c.assert_lifetime("SETNULL b FORCE JITTER 0", 30_000..=30_000);
}

#[test]
fn jitter_spreads_ttls_and_only_shortens_them() {
    const TTL: i64 = 1_000_000_000;
    let (_server, mut c) = start();
    for (option, percent) in [("", 10), ("JITTER 50", 50), ("JITTER 1", 1)] {
        let before = c.now();
        c.pipeline((0..200).map(|n| format!("CACHEASIDE.SET {n} v FORCE PX {TTL} {option}")));
        let after = c.now();
        let ends = c.pipeline((0..200).map(|n| cmd!("PEXPIRETIME", n)));
        let first = ends.iter().map(|end| end.int()).min().unwrap();
        let last = ends.iter().map(|end| end.int()).max().unwrap();
        let spread = TTL * percent / 100;
        assert!(first >= before + TTL - spread && last <= after + TTL, "{option}");
        assert!(last - first > spread * 3 / 4, "{option}");
    }
}

#[test]
fn maxttl_caps_any_ttl_before_jitter() {
    let (_server, mut c) = start();
    c.assert_lifetime("SET k v FORCE JITTER 0 MAXTTL 20000", 20_000..=20_000);
    c.assert_lifetime("SET k v FORCE JITTER 0 MAXTTL 20000 EX 50 GRACE 1000", 21_000..=21_000);
    c.assert_lifetime("SET k v FORCE JITTER 0 MAXTTL 20000 EX 15", 15_000..=15_000);
    c.assert_lifetime("SETNULL k FORCE JITTER 0 MAXTTL 20000", 20_000..=20_000);
    c.assert_lifetime("SETNULL k FORCE JITTER 0 MAXTTL 90000", 30_000..=30_000);

    let mut ttl = || {
        c.store("k v MAXTTL 20000 JITTER 50");
        c.call("INSPECT", "k").map()["ttl_ms"].int()
    };
    let ttls: Vec<_> = (0..30).map(|_| ttl()).collect();
    assert!(ttls.iter().all(|ttl| (10_000..=20_000).contains(ttl)) && ttls.iter().any(|ttl| *ttl < 19_000), "{ttls:?}");
}

#[test]
fn nx_stores_only_where_there_is_no_fresh_value() {
    let (_server, mut c) = start();
    assert_eq!(c.set("k first FORCE NX VERSION 2"), "OK");
    let token = c.get("k RELOAD").granted();
    assert_eq!(c.set("k second FORCE NX"), "CONFLICT");
    assert_eq!(c.set("k second VERSION 3 NX"), "CONFLICT");
    assert_eq!(c.set("k second VERSION 1 NX"), "OUTDATED");
    assert_eq!(c.call("SETNULL", "k FORCE NX").status(), "CONFLICT");
    assert_eq!(c.fill(token, "k second NX"), "CONFLICT");
    assert_eq!(c.release("k", token), 0);
    c.get("k").hit("first");

    c.call("SETNULL", "null FORCE NX").ok();
    assert_eq!(c.set("null v FORCE NX"), "CONFLICT");
    c.store_stale("stale old");
    assert_eq!(c.set("stale new FORCE NX"), "OK");
    c.store("purged old TAG t");
    c.call("PURGE", "TAG t").ok();
    assert_eq!(c.set("purged new FORCE NX"), "OK");
    let token = c.lease("loading");
    assert_eq!(c.fill(token, "loading v NX"), "OK");
    c.hold("held");
    assert_eq!(c.set("held v FORCE NX"), "FENCED");
}

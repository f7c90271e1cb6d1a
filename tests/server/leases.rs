//! Tokens, EXTEND, RELEASE, FAIL and back-off, `remember-ms` and `max-leases`.

use testkit::eventually;

use crate::bulk::*;
use crate::cache::*;

#[test]
fn tokens_rise_strictly_and_stay_below_2_to_the_63() {
    let (_server, mut c) = start();
    let reads = c.pipeline((0..5000).map(|n| format!("CACHEASIDE.GET {n}")));
    let tokens: Vec<_> = reads.iter().map(|reply| reply.read().miss()).collect();
    assert!(tokens.is_sorted_by(|a, b| a < b));
    assert!(tokens[4999] < 1 << 63);
}

#[test]
fn release_frees_the_key_and_ends_the_token() {
    in_both_protocols(|c| {
        let token = c.lease("k");
        assert_eq!(c.release("k", token + 1), 0);
        assert_eq!(c.release("k", token), 1);
        assert_eq!(c.release("k", token), 0);
        assert_eq!(c.fill(token, "k v"), "FENCED");
        assert!(c.lease("k") > token);
    });
}

#[test]
fn releasing_a_refresh_keeps_the_stale_value() {
    let (_server, mut c) = start();
    c.store_stale("k v");
    let token = c.get("k").granted();
    assert_eq!(c.release("k", token), 1);
    c.get("k").stale("v").granted();
}

#[test]
fn extend_keeps_others_out_past_the_first_lease_and_its_memory() {
    let (_server, mut c) = start_with("cacheaside.remember-ms 1");
    let mut token = 0;
    eventually("an EXTEND arrives within the lease", || {
        token = c.get("k LEASE 100").miss();
        c.extend("k", token) == 1
    });
    pass(110);
    assert_eq!(c.get("k"), bare("wait"));
    assert_eq!(c.fill(token, "k v"), "OK");
}

#[test]
fn extend_refuses_any_lease_but_the_live_one() {
    in_both_protocols(|c| {
        let replaced = c.overdue_lease("k");
        let live = c.lease("k");
        assert_eq!(c.extend("k", replaced), 0);
        assert_eq!(c.extend("k", live + 1), 0);
        assert_eq!(c.call("EXTEND", format!("k {live}")).int(), 1);
        c.invalidate("k");
        assert_eq!(c.extend("k", live), 0);
        let ended = c.lease("k");
        c.release("k", ended);
        assert_eq!(c.extend("k", ended), 0);
    });
}

#[test]
fn an_overdue_write_back_is_stored_and_leaves_the_newer_lease_alone() {
    let (_server, mut c) = start();
    let overdue = c.overdue_lease("k");
    let live = c.lease("k");
    assert_eq!(c.fill(overdue, "k slow"), "OK");
    c.get("k RELOAD").hit("slow").tokenless();
    assert_eq!(c.fill(live, "k newer"), "OK");
    c.get("k").hit("newer");
}

#[test]
fn an_overdue_lease_is_still_fenced_by_an_invalidation() {
    for_each_fence(|_, c, fence| {
        let overdue = c.overdue_lease("k");
        fence(c);
        c.lease("k");
        assert_eq!(c.fill(overdue, "k old"), "FENCED");
    });
}

#[test]
fn an_overdue_lease_is_forgotten_after_remember_ms() {
    let (_server, mut c) = start_with("cacheaside.remember-ms 30");
    let token = c.overdue_lease("k");
    pass(30);
    assert_eq!(c.fill(token, "k v"), "FENCED");
    c.overdue_lease("abandoned");
    eventually("no key is left", || c.run("DBSIZE").int() == 0);
}

#[test]
fn fail_starts_a_back_off_that_a_soft_invalidation_does_not_end() {
    in_both_protocols(|c| {
        let token = c.lease("k");
        assert_eq!(c.fail("k", token + 1, LONG), 0);
        assert_eq!(c.fail("k", token, LONG), 1);
        assert_eq!(c.fail("k", token, LONG), 0);
        assert_eq!(c.fill(token, "k v"), "FENCED");
        assert_eq!(c.get("k"), bare("unavailable"));
        for harmless in ["INVALIDATE k SOFT", "PURGE PREFIX k SOFT", "PURGE PREFIX other TAG other", "INVALIDATE other"]
        {
            assert!(!c.run(format!("CACHEASIDE.{harmless}")).is_error());
            assert_eq!(c.get("k"), bare("unavailable"), "{harmless}");
        }
        c.assert_uncached("k");
        c.lease("another");
    });
}

#[test]
fn a_hard_invalidation_ends_a_back_off() {
    let (_server, mut c) = start();
    for invalidation in ["INVALIDATE k", "INVALIDATE k VERSION 3", "HOLD k PX 1", "PURGE PREFIX k", "PURGE TAG t"] {
        c.run("DEL k").int();
        c.store_stale("k v TAG t");
        let token = c.lease("k NOSTALE");
        c.fail("k", token, LONG);
        assert_eq!(c.get("k NOSTALE"), bare("unavailable"));
        assert!(!c.run(format!("CACHEASIDE.{invalidation}")).is_error());
        pass(2);
        let token = c.lease("k");
        c.release("k", token);
    }
}

#[test]
fn during_a_back_off_readers_get_a_value_that_they_accept() {
    let (_server, mut c) = start();
    c.store_stale("k v");
    let token = c.get("k").granted();
    c.fail("k", token, LONG);
    c.get("k").stale("v").tokenless();
    assert_eq!(c.get("k NOSTALE"), bare("unavailable"));

    c.store("fresh v");
    let token = c.get("fresh RELOAD").granted();
    c.fail("fresh", token, LONG);
    c.get("fresh RELOAD").hit("v").tokenless();
}

#[test]
fn a_back_off_lasts_250_ms_by_default() {
    let (_server, mut c) = start();
    let token = c.lease("k");
    let failed_at = c.now();
    assert_eq!(c.call("FAIL", format!("k {token}")).int(), 1);
    let failed_by = c.now();
    eventually("the back-off ends", || {
        let asked_at = c.now();
        let over = c.get("k").status == "miss";
        assert!(over || asked_at <= failed_by + 250);
        over
    });
    assert!(c.now() >= failed_at + 250);
}

#[test]
fn only_the_live_lease_starts_a_back_off() {
    let (_server, mut c) = start();
    let overdue = c.overdue_lease("k");
    let fenced = c.lease("k");
    assert_eq!(c.fail("k", overdue, LONG), 1);
    assert_eq!(c.get("k"), bare("wait"));
    c.invalidate("k");
    assert_eq!(c.fail("k", fenced, LONG), 1);
    c.lease("k");
}

#[test]
fn past_max_leases_the_oldest_is_fenced() {
    let (_server, mut c) = start_with("cacheaside.max-leases 3");
    let [a, b, _, d] = ["a", "b", "c", "d"].map(|key| c.lease(key));
    assert_eq!(c.fill(a, "a v"), "FENCED");
    assert_eq!(c.fill(b, "b v"), "OK");
    assert_eq!(c.fill(d, "d v"), "OK");
    c.lease("a");
}

#[test]
fn past_max_leases_those_that_ran_out_go_first() {
    let (_server, mut c) = start_with("cacheaside.max-leases 2");
    let oldest = c.lease("oldest");
    let overdue = c.overdue_lease("overdue");
    c.lease("newest");
    assert_eq!(c.fill(overdue, "overdue v"), "FENCED");
    assert_eq!(c.fill(oldest, "oldest v"), "OK");
}

#[test]
fn a_flood_of_tokens_pushes_out_its_own_prefix_s() {
    for flood in [format!("LEASE {LONG}"), "LEASE 0".into()] {
        let (_server, mut c) = start_with("cacheaside.max-leases 1000");
        let early = [c.lease("user:1"), c.get("user:2 LEASE 0").miss(), c.overdue_lease("user:3")];
        c.repeat(3000, &format!("GET scan:# {flood}"));
        let late = [c.get("user:4 LEASE 0").miss(), c.get("scan:a LEASE 0").miss(), c.lease("scan:b")];
        c.repeat(300, &format!("GET scan:more# {flood}"));
        let keys = ["user:1", "user:2", "user:3", "user:4", "scan:a", "scan:b"];
        for (key, token) in keys.into_iter().zip([early, late].concat()) {
            assert_eq!(c.fill(token, format!("{key} v")), "OK", "{key} beside {flood}");
        }
    }
}

#[test]
fn a_lease_outlasts_an_expiry_that_was_brought_forward() {
    let (_server, mut c) = start();
    c.store("k old EX 86400");
    assert_eq!(c.run(format!("PEXPIRE k {}", LONG / 2)).int(), 1);
    c.get(format!("k RELOAD LEASE {LONG}")).granted();
    assert!(c.run("PTTL k").int() > LONG);
}

#[test]
fn extend_withlease_answers_the_new_length() {
    let (_server, mut c) = start_with_policies(r#"{"": {"lease-ms": 70000}}"#);
    let token = c.lease("k");
    let mut extend = |options| c.call("EXTEND", format!("k {token} {options}")).int();
    assert_eq!(extend("WITHLEASE"), 70_000);
    assert_eq!(extend("withlease LEASE 80000"), 80_000);
    assert_eq!(extend("LEASE 80000"), 1);
    // 0 would say that it had not been live.
    assert_eq!(extend("LEASE 0 WITHLEASE"), 1);
    assert_eq!(extend("WITHLEASE"), 0);
}

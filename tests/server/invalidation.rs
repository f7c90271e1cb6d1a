//! INVALIDATE, with SOFT and VERSION.

use testkit::eventually;

use crate::cache::*;

#[test]
fn invalidate_says_whether_it_hit_a_value_or_a_lease() {
    in_both_protocols(|c| {
        for option in ["", "SOFT", "VERSION 9"] {
            c.run("FLUSHALL").ok();
            c.store("cached v VERSION 1");
            c.lease("loading");
            assert_eq!(c.invalidate(format!("cached {option}")), 1, "{option}");
            assert_eq!(c.invalidate(format!("loading {option}")), 1, "{option}");
            assert_eq!(c.invalidate(format!("absent {option}")), 0, "{option}");
        }
        assert_eq!(c.invalidate("cached"), 0);
    });
}

#[test]
fn with_nothing_to_remember_no_key_is_left() {
    let (_server, mut c) = start();
    c.store("cached v");
    c.lease("loading");
    for args in ["cached", "loading", "absent", "absent SOFT"] {
        c.invalidate(args);
    }
    assert_eq!(c.run("DBSIZE").int(), 0);
}

#[test]
fn invalidate_fences_every_running_load() {
    let (_server, mut c) = start();
    let tokens = [c.overdue_lease("k"), c.get("k LEASE 0").miss(), c.lease("k")];
    c.invalidate("k");
    let next = c.lease("k");
    for token in tokens {
        assert_eq!(c.fill(token, "k old"), "FENCED");
    }
    assert_eq!(c.get("k"), bare("wait"));
    assert_eq!(c.fill(next, "k new"), "OK");
}

#[test]
fn an_invalidated_key_remembers_its_version() {
    in_both_protocols(|c| {
        c.store("k v VERSION 5");
        c.invalidate("k");
        let miss = c.get("k");
        assert_eq!(miss.version, Some(5));
        assert_eq!(c.fill(miss.miss(), "k older VERSION 4"), "OUTDATED");
    });
}

#[test]
fn versions_are_forgotten_after_remember_ms() {
    let (_server, mut c) = start_with("cacheaside.remember-ms 30");
    c.store("held v VERSION 5");
    c.invalidate("held");
    c.invalidate("announced VERSION 5");
    eventually("no key is left", || c.run("DBSIZE").int() == 0);
    assert_eq!(c.set("held v VERSION 1"), "OK");
    assert_eq!(c.get("announced").version, None);
}

#[test]
fn soft_keeps_the_value_as_stale_and_does_not_move_its_end() {
    in_both_protocols(|c| {
        c.store(format!("k v PX {LONG} GRACE {LONG}"));
        let end = c.run("PEXPIRETIME k");
        assert_eq!(c.invalidate("k SOFT"), 1);
        assert_eq!(c.run("PEXPIRETIME k"), end);
        let token = c.get("k").stale("v").granted();
        assert_eq!(c.fill(token, "k new"), "OK");
        c.get("k").hit("new");
    });
}

#[test]
fn a_load_running_across_a_soft_invalidation_is_stored_as_stale() {
    let (_server, mut c) = start();
    let token = c.lease("k");
    c.invalidate("k SOFT");
    assert_eq!(c.fill(token, "k old"), "OK");
    c.get("k").stale("old").granted();
}

#[test]
fn soft_does_not_undo_a_hard_invalidation() {
    let (_server, mut c) = start();
    c.store_stale("k v VERSION 1");
    let token = c.get("k").granted();
    c.invalidate("k");
    c.invalidate("k SOFT");
    assert_eq!(c.fill(token, "k old VERSION 1"), "FENCED");
    c.assert_uncached("k");
}

#[test]
fn a_late_or_repeated_change_event_costs_no_reload() {
    in_both_protocols(|c| {
        c.store("k v VERSION 8");
        for event in ["VERSION 7", "VERSION 8", "VERSION 8 SOFT"] {
            assert_eq!(c.invalidate(format!("k {event}")), 0, "{event}");
            c.get("k").hit("v");
        }
        assert_eq!(c.invalidate("k VERSION 9"), 1);
        assert_eq!(c.get("k").is("miss").version, Some(9));
    });
}

#[test]
fn a_version_drops_a_value_that_has_none() {
    let (_server, mut c) = start();
    c.store("k v");
    assert_eq!(c.invalidate("k VERSION 0"), 1);
    c.assert_uncached("k");
}

#[test]
fn a_lower_announcement_does_not_lower_the_remembered_version() {
    let (_server, mut c) = start();
    c.invalidate("k VERSION 9");
    c.invalidate("k VERSION 3");
    assert_eq!(c.set("k v VERSION 8"), "OUTDATED");
    assert_eq!(c.set("k v VERSION 9"), "OK");
}

#[test]
fn soft_with_a_version_serves_the_old_value_but_stores_no_older_one() {
    let (_server, mut c) = start();
    c.store("k seven VERSION 7");
    c.invalidate("k SOFT VERSION 8");
    let token = c.get("k").stale("seven").granted();
    assert_eq!(c.fill(token, "k lagging VERSION 7"), "OUTDATED");
    c.get("k").stale("seven");
}

#[test]
fn a_version_binds_a_running_load_for_longer_than_remember_ms() {
    let (_server, mut c) = start_with("cacheaside.remember-ms 20");
    for (key, event, outcome) in [("hard", "VERSION 8", "FENCED"), ("soft", "VERSION 8 SOFT", "OUTDATED")] {
        let token = c.lease(key);
        c.invalidate(format!("{key} {event}"));
        pass(40);
        assert_eq!(c.fill(token, format!("{key} old VERSION 7")), outcome);
        c.assert_uncached(key);
    }
}

#[test]
fn a_version_binds_a_load_granted_while_it_was_remembered() {
    let (_server, mut c) = start_with(format!("cacheaside.remember-ms {BRIEF}"));
    let read = format!("CACHEASIDE.GET k LEASE {LONG}");
    let miss = c.atomically(&["CACHEASIDE.INVALIDATE k VERSION 8", &read])[1].read();
    assert_eq!(miss.version, Some(8));
    pass(BRIEF);
    assert_eq!(c.fill(miss.miss(), "k lagging VERSION 7"), "OUTDATED");
}

#[test]
fn a_version_is_remembered_no_longer_than_remember_ms() {
    let (_server, mut c) = start();
    c.store("kept v VERSION 5");
    let token = c.get("kept RELOAD").granted();
    assert_eq!(c.fill(token, "kept unversioned EX 86400"), "OK");
    c.invalidate("kept");

    c.store("held v VERSION 5");
    let hold = c.hold("held");
    c.invalidate(format!("held HOLD {hold}"));

    for key in ["kept", "held"] {
        assert!((1..=60_001).contains(&c.run(format!("PTTL {key}")).int()), "{key}");
    }
}

#[test]
fn force_frees_later_loads_from_an_announced_version() {
    let (_server, mut c) = start();
    c.get("k LEASE 0").miss();
    c.invalidate("k SOFT VERSION 100");
    c.store("k v VERSION 1");
    let token = c.get("k RELOAD").granted();
    c.invalidate("k SOFT VERSION 2");
    assert_eq!(c.fill(token, "k v VERSION 2"), "OK");
}

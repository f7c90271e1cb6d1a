//! HOLD, and `INVALIDATE ... HOLD`.

use crate::cache::*;

#[test]
fn a_hold_invalidates_and_its_token_is_a_string() {
    in_both_protocols(|c| {
        c.store("k v");
        let token = c.get("k RELOAD").granted();
        let hold = c.call("HOLD", "k EX 600");
        assert!(hold.bulk().is_some());
        c.assert_uncached("k");
        c.invalidate(format!("k HOLD {}", hold.text()));
        assert_eq!(c.fill(token, "k old"), "FENCED");
    });
}

#[test]
fn nothing_is_stored_while_a_key_is_held() {
    in_both_protocols(|c| {
        c.hold("k");
        let token = c.lease("k");
        assert_eq!(c.fill(token, "k v"), "FENCED");
        assert_eq!(c.set("k v VERSION 9"), "FENCED");
        assert_eq!(c.set("k v FORCE"), "FENCED");
        assert_eq!(c.call("SETNULL", "k FORCE").status(), "FENCED");
        c.assert_uncached("k");
    });
}

#[test]
fn a_key_is_held_until_its_last_hold_ends() {
    let (_server, mut c) = start();
    let (first, second) = (c.hold("k"), c.hold("k"));
    c.call("HOLD", "k PX 1");
    pass(1);
    for invalidation in
        ["k".into(), "k SOFT".into(), format!("k HOLD {first}"), format!("k HOLD {first}"), "k HOLD 12345".into()]
    {
        c.invalidate(&invalidation);
        assert_eq!(c.set("k v FORCE"), "FENCED", "after {invalidation}");
    }
    c.invalidate(format!("k HOLD {second}"));
    assert!(!c.exists("k"));
    c.store("k v");
}

#[test]
fn ending_a_hold_fences_the_loads_that_began_under_it() {
    let (_server, mut c) = start();
    let hold = c.hold("k");
    let token = c.lease("k");
    assert_eq!(c.invalidate(format!("k HOLD {hold}")), 1);
    assert_eq!(c.fill(token, "k uncommitted"), "FENCED");
    let token = c.lease("k");
    assert_eq!(c.fill(token, "k committed"), "OK");
}

#[test]
fn a_writer_that_dies_after_its_commit_leaves_nothing_stale() {
    let (_server, mut c) = start();
    let hold = format!("CACHEASIDE.HOLD k PX {BRIEF}");
    let read = format!("CACHEASIDE.GET k LEASE {LONG}");
    let token = c.atomically(&[&hold, &read])[1].read().miss();
    pass(BRIEF);
    assert_eq!(c.fill(token, "k old"), "FENCED");
    let token = c.lease("k");
    assert_eq!(c.fill(token, "k new"), "OK");
}

#[test]
fn a_waiter_takes_over_when_a_hold_runs_out_and_fences_the_load() {
    let (_server, mut c) = start();
    let hold = format!("CACHEASIDE.HOLD k PX {BRIEF}");
    c.atomically(&[&hold, &format!("CACHEASIDE.GET k LEASE {LONG}")]);
    let token = c.get(format!("k BLOCK {LONG}")).miss();
    assert_eq!(c.fill(token, "k v"), "OK");
}

#[test]
fn ending_an_unknown_hold_still_invalidates() {
    in_both_protocols(|c| {
        c.store("k v");
        assert_eq!(c.invalidate("k HOLD 12345"), 1);
        c.assert_uncached("k");
    });
}

#[test]
fn ending_a_hold_can_announce_the_committed_version() {
    let (_server, mut c) = start();
    c.store("k v VERSION 7");
    let hold = c.hold("k");
    c.invalidate(format!("k HOLD {hold} VERSION 8"));
    let token = c.lease("k");
    assert_eq!(c.fill(token, "k lagging VERSION 7"), "OUTDATED");
    assert_eq!(c.set("k v VERSION 8"), "OK");
}

#[test]
fn under_a_hold_loads_go_on_one_at_a_time_and_answer_waiters() {
    let (server, mut c) = start();
    c.hold("k");
    let token = c.lease("k");
    assert_eq!(c.get("k"), bare("wait"));
    let [mut loader, mut reader] = Waiter::queue(&server, "k");
    assert_eq!(c.fill(token, "k first"), "FENCED");
    assert_eq!(c.fill(loader.answer().miss(), "k second"), "FENCED");
    reader.answer().hit("second");
}

#[test]
fn a_hold_token_is_no_lease_and_a_lease_token_ends_no_hold() {
    let (_server, mut c) = start();
    let hold = c.hold("k");
    let lease = c.lease("k");
    assert_eq!(c.release("k", hold), 0);
    c.invalidate(format!("k HOLD {lease}"));
    assert_eq!(c.set("k v FORCE"), "FENCED");
}

#[test]
fn a_hold_outlasts_remember_ms_and_its_connection() {
    let (server, mut c) = start_with("cacheaside.remember-ms 1");
    let mut writer = server.connect();
    writer.hold("k");
    disconnect(writer, &mut c);
    pass(10);
    assert_eq!(c.set("k v FORCE"), "FENCED");
}

//! BLOCK: the three rules by which a waiter is answered, and takeover.

use std::time::{Duration, Instant};

use testkit::{Conn, Protocol, Server, cmd};

use crate::cache::*;

/// Starts a load of `k` that was granted after the returned waiter arrived.
fn load_behind_a_waiter(server: &Server, c: &mut Conn, options: &str) -> (u64, Waiter) {
    let earlier = c.lease("k");
    let mut loader = Waiter::on(server, "k");
    let waiter = Waiter::on(server, &format!("k {options}"));
    c.release("k", earlier);
    (loader.answer().miss(), waiter)
}

#[test]
fn two_hundred_callers_cost_one_load_and_one_command_each() {
    let (server, mut c) = start();
    let token = c.lease("k");
    let readers = crowd(&server, 200, "k");
    assert_eq!(c.fill(token, "k v"), "OK");
    for mut reader in readers {
        reader.recv().read().hit("v").tokenless();
    }
    let stats = c.info("commandstats").0;
    let is_get = |name: &&String| name.eq_ignore_ascii_case("cmdstat_cacheaside.get");
    assert!(stats[stats.keys().find(is_get).unwrap()].starts_with("calls=201,"));
}

#[test]
fn a_waiter_gets_whatever_kind_of_value_is_stored() {
    let server = Server::start();
    for protocol in Protocol::BOTH {
        let mut c = server.connect();
        let waiter = |key| Waiter::over(&server, server.connect_with(protocol), key);
        c.run("FLUSHALL").ok();
        let [value, null, _] = ["value", "null", "pushed"].map(|key| c.lease(key));
        let mut waiters = ["value", "null", "pushed"].map(waiter);
        c.run(cmd!("CACHEASIDE.SET", "value", b"\0\xff", "TOKEN", value, "VERSION", 4)).ok();
        c.fill_null(null, "null");
        c.store("pushed v");
        assert_eq!(waiters[0].answer().hit(b"\0\xff").version, Some(4));
        assert_eq!(waiters[1].answer().is("hit").value, None);
        waiters[2].answer().hit("v");
    }
}

#[test]
fn block_does_not_wait_when_there_is_an_answer() {
    in_both_protocols(|c| {
        c.store("fresh v");
        c.store_stale("stale v");
        c.get(format!("cold BLOCK {LONG}")).miss();
        c.get(format!("fresh BLOCK {LONG}")).hit("v");
        c.get(format!("stale BLOCK {LONG}")).stale("v").granted();
        c.get(format!("stale BLOCK {LONG}")).stale("v").tokenless();
    });
}

#[test]
fn a_waiter_that_times_out_is_told_to_wait_and_leaves_the_queue() {
    in_both_protocols(|c| {
        let token = c.lease("k");
        let began = Instant::now();
        assert_eq!(c.get("k BLOCK 30"), bare("wait"));
        assert!(began.elapsed() >= Duration::from_millis(29));
        c.release("k", token);
        c.lease("k");
    });
}

#[test]
fn block_is_ignored_in_transactions_and_scripts() {
    in_both_protocols(|c| {
        c.lease("k");
        let read = format!("CACHEASIDE.GET k BLOCK {LONG}");
        assert_eq!(c.atomically(&[&read])[0].read(), bare("wait"));
        assert_eq!(c.in_script(&read).read(), bare("wait"));
    });
}

#[test]
fn waiters_are_woken_from_transactions_and_scripts() {
    let (server, mut c) = start();
    let token = c.lease("k");
    let [mut first, mut second] = Waiter::queue(&server, "k");
    c.atomically(&[&format!("CACHEASIDE.RELEASE k {token}")]);
    let token = first.answer().miss();
    c.in_script(&format!("CACHEASIDE.SET k v TOKEN {token}")).ok();
    second.answer().hit("v");
}

#[test]
fn commands_behind_a_waiter_run_after_it_in_order() {
    let (server, mut c) = start();
    let token = c.lease("k");
    let mut waiter = Waiter::on(&server, "k");
    waiter.conn.send("CACHEASIDE.INVALIDATE k");
    c.fill(token, "k v");
    waiter.answer().hit("v");
    assert_eq!(waiter.conn.recv().int(), 1);
}

#[test]
fn a_waiter_hears_only_of_its_own_database() {
    let (server, mut c) = start();
    let (mut loader, mut reader) = (server.connect(), server.connect());
    loader.run("SELECT 5").ok();
    reader.run("SELECT 5").ok();
    loader.lease("k");
    let mut waiter = Waiter::over(&server, reader, "k");
    c.store("k elsewhere");
    c.run("FLUSHDB").ok();
    waiter.assert_still_waiting();
    loader.run("FLUSHDB").ok();
    assert_eq!(loader.fill(waiter.answer().miss(), "k v"), "OK");
    assert!(!c.exists("k"));
}

#[test]
fn a_stored_value_answers_only_the_waiters_whose_options_accept_it() {
    for picky in ["NOSTALE", "MAXAGE 1", "MINVERSION 8"] {
        println!("with {picky}");
        let (server, mut c) = start();
        let token = c.lease("k");
        let mut easy = Waiter::on(&server, "k");
        let mut picky = Waiter::on(&server, &format!("k {picky}"));
        pass(5);
        assert_eq!(c.fill(token, format!("k v VERSION 7 PX 2 GRACE {LONG}")), "OK");
        let refresh = easy.answer().stale("v").granted();
        assert_eq!(c.fill(refresh, "k new VERSION 8"), "OK");
        picky.answer().hit("new");
    }
}

#[test]
fn a_load_granted_after_a_waiter_arrived_answers_it_even_when_fenced() {
    for_each_fence(|server, c, fence| {
        let (token, mut waiter) = load_behind_a_waiter(server, c, "NOSTALE");
        fence(c);
        waiter.assert_still_waiting();
        assert_eq!(c.fill(token, "k v VERSION 3"), "FENCED");
        assert_eq!(waiter.answer().hit("v").tokenless().version, Some(3));
        c.assert_uncached("k");
    });
}

#[test]
fn a_later_load_answers_as_a_hit_whatever_its_outcome() {
    for (event, write, outcome) in [
        ("INVALIDATE k SOFT", "k v", "OK"),
        ("INVALIDATE k SOFT VERSION 8", "k v VERSION 7", "OUTDATED"),
        ("PEEK k", "k v IFVERSION 1", "CONFLICT"),
    ] {
        let (server, mut c) = start();
        let (token, mut waiter) = load_behind_a_waiter(&server, &mut c, "NOSTALE");
        c.run(format!("CACHEASIDE.{event}"));
        assert_eq!(c.fill(token, write), outcome);
        waiter.answer().hit("v");
    }
}

#[test]
fn a_fenced_no_such_row_answers_a_waiter_too() {
    let (server, mut c) = start();
    let (token, mut waiter) = load_behind_a_waiter(&server, &mut c, "");
    c.invalidate("k");
    assert_eq!(c.fill_null(token, "k"), "FENCED");
    assert_eq!(waiter.answer().is("hit").value, None);
}

#[test]
fn a_fenced_load_never_answers_a_waiter_that_arrived_after_its_grant() {
    let (server, mut c) = start();
    let fenced = c.lease("k");
    c.invalidate("k");
    let live = c.lease("k");
    let mut waiter = Waiter::on(&server, "k");
    assert_eq!(c.fill(fenced, "k old"), "FENCED");
    assert_eq!(c.fill(live, "k new"), "OK");
    waiter.answer().hit("new");
}

#[test]
fn unknown_and_ended_tokens_answer_nobody() {
    let (server, mut c) = start();
    let earlier = c.lease("k");
    let [mut first, mut second, mut third] = Waiter::queue(&server, "k");
    c.release("k", earlier);
    let ended = first.answer().miss();
    c.release("k", ended);
    let live = second.answer().miss();
    let of_another_key = c.lease("other");
    for token in [ended, i64::MAX as u64, of_another_key] {
        assert_eq!(c.fill(token, "k wrong"), "FENCED");
    }
    c.fill(live, "k right");
    third.answer().hit("right");
}

#[test]
fn a_load_below_a_waiters_minversion_does_not_answer_it() {
    for write in ["k v VERSION 7", "k v"] {
        let (server, mut c) = start();
        let (token, mut waiter) = load_behind_a_waiter(&server, &mut c, "MINVERSION 8");
        assert_eq!(c.fill(token, write), "OK");
        waiter.answer().miss();
    }
}

#[test]
fn a_waiter_needs_the_version_that_the_key_remembered_when_it_arrived() {
    let (server, mut c) = start();
    c.invalidate("k VERSION 8");
    let (token, mut waiter) = load_behind_a_waiter(&server, &mut c, "");
    c.run("DEL k");
    assert_eq!(c.fill(token, "k lagging VERSION 7"), "FENCED");
    waiter.answer().miss();
}

#[test]
fn a_lease_0_load_answers_the_waiters_before_it() {
    let (server, mut c) = start();
    c.hold("k");
    c.lease("k");
    let mut waiter = Waiter::on(&server, "k");
    let casual = c.get("k LEASE 0").miss();
    assert_eq!(c.fill(casual, "k v"), "FENCED");
    waiter.answer().hit("v");
}

#[test]
fn no_waiter_counts_on_a_lease_0_load_that_may_never_come_back() {
    let (server, mut c) = start();
    let token = c.lease("k");
    let mut waiter = Waiter::on(&server, "k");
    c.get("k LEASE 0").miss();
    c.release("k", token);
    waiter.answer().miss();
}

#[test]
fn waiters_take_over_oldest_first_and_one_at_a_time() {
    let (server, mut c) = start();
    let mut token = c.lease("k");
    for mut waiter in Waiter::queue::<5>(&server, "k") {
        waiter.assert_still_waiting();
        assert_eq!(c.release("k", token), 1);
        token = waiter.answer().miss();
    }
}

#[test]
fn the_oldest_waiter_takes_over_a_fenced_lease() {
    for_each_fence(|server, c, fence| {
        let fenced = c.lease("k");
        let [mut oldest, mut next] = Waiter::queue(server, "k");
        fence(c);
        let token = oldest.answer().miss();
        assert_eq!(c.fill(fenced, "k old"), "FENCED");
        assert_eq!(c.fill(token, "k new"), "OK");
        next.answer().hit("new");
    });
}

#[test]
fn a_waiter_takes_over_a_lease_that_runs_out() {
    let (_server, mut c) = start();
    let granted_at = c.now();
    let first = c.get("k LEASE 50").miss();
    let second = c.get(format!("k BLOCK {LONG} LEASE 50")).miss();
    let third = c.get(format!("k BLOCK {LONG}")).miss();
    assert!(first < second && second < third);
    assert!(c.now() >= granted_at + 100);
}

#[test]
fn a_waiter_takes_over_a_lease_that_max_leases_forgot() {
    let (server, mut c) = start_with("cacheaside.max-leases 2");
    c.lease("k");
    let mut waiter = Waiter::on(&server, "k");
    c.lease("a");
    c.lease("b");
    assert_eq!(c.fill(waiter.answer().miss(), "k v"), "OK");
}

#[test]
fn takeover_skips_a_waiter_that_a_running_load_will_answer() {
    let (server, mut c) = start();
    let (running, mut covered) = load_behind_a_waiter(&server, &mut c, "");
    let mut uncovered = Waiter::on(&server, "k");
    c.invalidate("k");
    uncovered.answer().miss();
    assert_eq!(c.fill(running, "k v"), "FENCED");
    covered.answer().hit("v");
}

#[test]
fn a_waiter_takes_over_when_the_fenced_load_that_it_counted_on_ends() {
    let (server, mut c) = start();
    let (token, mut waiter) = load_behind_a_waiter(&server, &mut c, "");
    c.invalidate("k");
    waiter.assert_still_waiting();
    assert_eq!(c.release("k", token), 1);
    waiter.answer().miss();
}

#[test]
fn a_waiter_takes_over_when_the_fenced_load_that_it_counted_on_runs_out() {
    let (server, mut c) = start();
    let earlier = c.lease("k");
    let [mut loader, mut waiter] = Waiter::queue(&server, "k BOUND");
    c.release("k", earlier);
    loader.answer().miss();
    c.invalidate("k");
    waiter.assert_still_waiting();
    loader.disconnect();
    waiter.answer().miss();
}

#[test]
fn a_failure_answers_each_waiter_with_a_value_or_unavailable() {
    let (server, mut c) = start();
    c.store_stale("k v");
    let token = c.get(format!("k LEASE {LONG}")).granted();
    let mut waiter = Waiter::on(&server, "k NOSTALE");
    c.fail("k", token, LONG);
    assert_eq!(waiter.answer(), bare("unavailable"));
    assert_eq!(c.get(format!("k NOSTALE BLOCK {LONG}")), bare("unavailable"));
    c.get(format!("k BLOCK {LONG}")).stale("v").tokenless();
}

#[test]
fn a_bound_lease_runs_out_when_its_connection_closes() {
    let (server, mut c) = start();
    let mut loader = server.connect();
    let token = loader.lease("k BOUND");
    loader.mget(format!("2 a b BOUND LEASE {LONG}"));
    loader.lease("unbound");
    loader.run("SELECT 1").ok();
    disconnect(loader, &mut c);
    for key in ["k", "a", "b"] {
        c.get(format!("{key} BLOCK {LONG}")).miss();
    }
    assert_eq!(c.get("unbound"), bare("wait"));
    // It ran out, which is not fenced: another connection may still bring the result.
    assert_eq!(c.fill(token, "k v"), "OK");
}

#[test]
fn a_lease_that_a_waiter_takes_over_is_bound_to_that_waiter() {
    let (server, mut c) = start();
    let token = c.lease("k");
    let [mut first, mut second] = Waiter::queue(&server, "k BOUND");
    c.release("k", token);
    first.answer().miss();
    disconnect(c, &mut server.connect());
    second.assert_still_waiting();
    assert_eq!(server.connect().run(cmd!("CLIENT", "KILL", "ID", first.id)).int(), 1);
    second.answer().miss();
}

#[test]
fn closing_a_connection_does_not_touch_the_lease_that_replaced_its_own() {
    let (server, mut c) = start();
    let mut loader = server.connect();
    loader.lease("k BOUND");
    c.invalidate("k");
    let live = c.lease("k");
    disconnect(loader, &mut c);
    assert_eq!(c.extend("k", live), 1);
}

#[test]
fn bound_is_refused_in_scripts() {
    in_both_protocols(|c| {
        assert_names(&c.in_script("CACHEASIDE.GET k BOUND"), "BOUND");
        assert!(!c.exists("k"));
        c.atomically(&["CACHEASIDE.GET k BOUND"])[0].read().miss();
    });
}

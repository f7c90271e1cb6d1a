//! RELEASE ALL, and the open key that it leaves.

use std::collections::BTreeSet;

use testkit::{Conn, Server, eventually};

use crate::bulk::*;
use crate::cache::*;

/// Its keys stay open for the rest of the test.
fn start_patient(more_fields: &str) -> (Server, Conn) {
    start_with_policies(&format!(r#"{{"": {{"backoff-ms": {LONG}{more_fields}}}}}"#))
}

#[track_caller]
fn open(c: &mut Conn, key: &str) {
    let token = c.lease(format!("{key} NOSTALE"));
    assert_eq!(c.release_all(key, token), 1);
}

fn open_for(c: &mut Conn, key: &str) -> i64 {
    let report = c.call("INSPECT", key);
    if report.is_nil() { 0 } else { report.map()["open_left_ms"].int() }
}

#[test]
fn every_waiter_and_every_new_reader_gets_a_lease_of_its_own() {
    let (server, mut c) = start_patient("");
    let token = c.lease("k");
    let mut readers = crowd(&server, 200, "k");
    assert_eq!(c.release_all("k", token), 1);
    let mut tokens: BTreeSet<_> = readers.iter_mut().map(|reader| reader.recv().read().miss()).collect();
    tokens.extend([c.lease("k"), c.lease("k BLOCK 5"), c.mget(format!("1 k LEASE {LONG}"))[0].miss()]);
    assert_eq!((tokens.len(), c.metric("loads_running")), (203, 203));
    assert!(tokens.iter().all(|token| c.extend("k", *token) == 1));
    assert_eq!(c.release_all("k", token), 0);
}

#[test]
fn waiters_past_max_loads_take_the_slots_in_order() {
    let (server, mut c) = start_patient(r#", "max-loads": 8"#);
    let token = c.lease("k");
    let mut waiters: [_; 200] = Waiter::queue(&server, "k");
    c.release_all("k", token);
    assert_eq!(c.get("k"), bare("unavailable"));
    let mut other_key = Waiter::on(&server, "other");
    for (done, waiter) in (0..).zip(&mut waiters) {
        let token = waiter.answer().miss();
        if done < 192 {
            eventually("every slot is taken", || c.metric("loads_running") == 8);
            assert_eq!(c.metric("waiters"), 193 - done);
        }
        c.release_all("k", token);
    }
    other_key.answer().miss();
}

#[test]
fn a_stored_value_answers_the_queue_and_closes_the_key() {
    let (server, mut c) = start_patient(r#", "max-loads": 3"#);
    let token = c.lease("k");
    let [mut first, mut second, mut third, mut queued] = Waiter::queue(&server, "k");
    c.release_all("k", token);
    assert_eq!(c.fill(second.answer().miss(), "k v"), "OK");
    queued.answer().hit("v");
    assert_eq!(c.fill(first.answer().miss(), "k older"), "FENCED");
    assert_eq!(c.get("k MINVERSION 1"), bare("wait"));
    assert_eq!(c.fill(third.answer().miss(), "k newer"), "OK");
}

#[test]
fn fail_by_any_of_its_leases_closes_the_key_and_it_stays_closed_for_the_back_off() {
    let (_server, mut c) = start_patient("");
    open(&mut c, "k");
    let [oldest, middle, _newest] = [(); 3].map(|()| c.lease("k"));
    assert_eq!(c.fail("k", oldest, LONG), 1);
    assert_eq!(c.release_all("k", middle), 1);
    assert_eq!((c.get("k"), open_for(&mut c, "k")), (bare("unavailable"), 0));

    open(&mut c, "j");
    let [first, _second] = [(); 2].map(|()| c.lease("j"));
    c.fail("j", first, 0);
    assert_eq!(c.get("j"), bare("wait"));
}

#[test]
fn it_is_open_for_the_back_off_but_at_least_a_second_and_each_release_all_renews_it() {
    let (_server, mut c) = start_with_policies(r#"{"slow": {"backoff-ms": 50000}}"#);
    open(&mut c, "slow");
    assert!((40_000..=50_000).contains(&open_for(&mut c, "slow")));

    let token = c.lease("k");
    let replies = c.atomically(&[&format!("CACHEASIDE.RELEASE k {token} ALL"), "CACHEASIDE.INSPECT k"]);
    assert!((1000 - BRIEF..=1000).contains(&replies[1].map()["open_left_ms"].int()));
    let token = c.lease("k");
    pass(1000);
    assert_eq!(c.get("k"), bare("wait"));
    let get = "CACHEASIDE.GET k";
    let replies = c.atomically(&[&format!("CACHEASIDE.RELEASE k {token} ALL"), get, get]);
    assert!(replies[1].read().miss() < replies[2].read().miss());
}

#[test]
fn a_fenced_lease_opens_the_key_unless_a_later_one_is_live() {
    let (_server, mut c) = start_patient("");
    let fenced = c.lease("k");
    c.invalidate("k");
    let later = c.lease("k");
    assert_eq!(c.release_all("k", fenced), 1);
    assert_eq!(c.get("k"), bare("wait"));

    c.invalidate("k");
    assert_eq!(c.release_all("k", later), 1);
    let leases = [c.lease("k"), c.lease("k")];
    c.invalidate("k");
    assert!(open_for(&mut c, "k") > 0);
    assert_eq!(leases.map(|token| c.fill(token, "k old")), ["FENCED"; 2]);
}

#[test]
fn a_token_that_has_run_out_or_is_not_the_keys_opens_nothing() {
    let (_server, mut c) = start_patient("");
    let (overdue, casual, foreign) = (c.overdue_lease("k"), c.get("k LEASE 0").miss(), c.lease("other"));
    assert_eq!([overdue, casual, foreign, 1].map(|token| c.release_all("k", token)), [1, 1, 0, 0]);
    assert_eq!([open_for(&mut c, "k"), open_for(&mut c, "other")], [0, 0]);
}

#[test]
fn a_refresh_still_goes_to_one_caller() {
    let (_server, mut c) = start_patient("");
    c.store_stale("k v");
    open(&mut c, "k");
    c.get(format!("k LEASE {LONG}")).stale("v").granted();
    c.get("k").stale("v").tokenless();
    c.lease("k NOSTALE");
}

#[test]
fn each_lease_runs_out_by_its_own_time_and_connection() {
    let (server, mut c) = start_patient("");
    open(&mut c, "k");
    let mut loader = server.connect();
    let (brief, bound, lasting) = (c.get("k LEASE 1").miss(), loader.lease("k BOUND"), c.lease("k"));
    disconnect(loader, &mut c);
    eventually("two have run out", || c.metric("loads_running") == 1);
    assert_eq!([brief, bound, lasting].map(|token| c.extend("k", token)), [0, 0, 1]);
}

#[test]
fn open_keys_are_capped_and_leave_nothing_behind() {
    let (_server, mut c) = start();
    let open_many = |c: &mut Conn| (0..500).for_each(|key| open(c, &key.to_string()));
    open_many(&mut c);
    assert_eq!(c.keys(), 0);
    eventually("their memory is back", || c.metric("lease_bytes") == 0);

    c.configure("policies", format!(r#"{{"": {{"backoff-ms": {LONG}}}}}"#)).ok();
    c.configure("max-leases", 10).ok();
    open_many(&mut c);
    assert!((0..500).filter(|key| open_for(&mut c, &key.to_string()) > 0).count() <= 10);
}

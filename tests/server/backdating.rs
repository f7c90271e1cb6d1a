//! Loads whose view of the source is older than their token.

use std::time::Instant;

use testkit::{Cluster, Conn, Server, eventually, slot};

use crate::bulk::*;
use crate::cache::*;

/// A transaction's snapshot.
struct View(Instant);

impl View {
    /// Far enough from what came before to be told apart from it.
    fn begin() -> Self {
        pass(BRIEF / 3);
        Self(Instant::now())
    }

    /// The options for a write-back, with a token that is taken now.
    #[track_caller]
    fn token(&self, c: &mut Conn, key: &str) -> String {
        let token = c.get(format!("{key} LEASE 0 RELOAD")).granted();
        format!("TOKEN {token} BACKDATE {}", self.0.elapsed().as_millis() + 1)
    }

    #[track_caller]
    fn load(&self, c: &mut Conn, key: &str) -> String {
        let token = self.token(c, key);
        c.set(format!("{key} loaded TAG t {token}"))
    }
}

/// A busy machine can delay a reply for so long that the view seems to reach back to an earlier change.
#[track_caller]
fn assert_a_new_view_is_stored(c: &mut Conn, key: &str) {
    eventually("a new view is stored", || View::begin().load(c, key) == "OK");
}

const CHANGES: [&[&str]; 14] = [
    &["CACHEASIDE.INVALIDATE user:1"],
    &["CACHEASIDE.INVALIDATE user:1 SOFT"],
    &["CACHEASIDE.HOLD user:1 PX 1"],
    &["CACHEASIDE.PURGE TAG t"],
    &["CACHEASIDE.PURGE TAG t SOFT"],
    &["CACHEASIDE.PURGE TAG of-the-old-value"],
    &["CACHEASIDE.PURGE PREFIX user:"],
    &["CACHEASIDE.SET user:1 newer FORCE"],
    &["CACHEASIDE.INHERIT DROP"],
    &["DEL user:1"],
    &["SET user:1 plain", "DEL user:1"],
    &["FLUSHDB"],
    &["FLUSHALL"],
    &["SWAPDB 0 1"],
];

#[test]
fn a_change_since_the_view_began_fences_the_load() {
    let (_server, mut c) = start();
    for change in CHANGES {
        println!("{change:?}");
        c.store("user:1 old TAG of-the-old-value");
        let view = View::begin();
        c.at_once(change);
        pass(5);
        assert_eq!(view.load(&mut c, "user:1"), "FENCED");
        assert_a_new_view_is_stored(&mut c, "user:1");
    }
}

#[test]
fn a_change_to_a_key_with_no_entry_fences_it_too_and_so_does_one_after_the_token() {
    let (_server, mut c) = start();
    for change in ["INVALIDATE user:1", "INVALIDATE user:1 SOFT", "PURGE TAG t SOFT", "PURGE PREFIX user:"] {
        c.run("DEL user:1").int();
        let view = View::begin();
        c.at_once(&[&format!("CACHEASIDE.{change}")]);
        assert_eq!(view.load(&mut c, "user:1"), "FENCED", "{change}");

        let token = View::begin().token(&mut c, "user:1");
        c.at_once(&[&format!("CACHEASIDE.{change}")]);
        assert_eq!(c.set(format!("user:1 old TAG t {token}")), "FENCED", "{change}");
    }
}

#[test]
fn the_end_of_a_hold_fences_a_view_that_began_under_it() {
    let (_server, mut c) = start();
    let hold = c.hold("ended");
    c.call("HOLD", "abandoned PX 1500").text();
    let view = View::begin();
    c.invalidate(format!("ended HOLD {hold}"));
    c.wait_for_keys(0);
    for key in ["ended", "abandoned"] {
        assert_eq!(view.load(&mut c, key), "FENCED", "{key}");
        assert_a_new_view_is_stored(&mut c, key);
    }
}

#[test]
fn it_is_stored_at_its_first_miss_whatever_happens_to_other_keys() {
    let (server, mut c) = start();
    c.store("expired v PX 1500 JITTER 0");
    c.store("purged v TAG early");
    c.purge("TAG early");
    pass(1000);
    let view = View::begin();
    c.flood(2000, "INVALIDATE other#");
    c.purge("TAG other PREFIX other");
    let mut elsewhere = server.connect();
    elsewhere.at_once(&["SELECT 1", "CACHEASIDE.INVALIDATE cold", "FLUSHDB"]);
    let abandoned = c.lease("released");
    c.release("released", abandoned);
    c.wait_for_keys(0);
    for key in ["cold", "expired", "purged", "released"] {
        assert_eq!(view.load(&mut c, key), "OK", "{key}");
        c.get(key).hit("loaded");
    }
}

#[test]
fn its_age_counts_from_the_start_of_the_view() {
    let (_server, mut c) = start();
    pass(2 * BRIEF);
    let token = c.get("k LEASE 0").miss();
    assert_eq!(c.fill(token, format!("k v BACKDATE {BRIEF} PX {BRIEF} GRACE {LONG}")), "OK");
    assert!(c.peek("k").stale("v").age >= BRIEF);
}

#[test]
fn it_answers_no_waiter_and_fences_no_load_with_a_later_view() {
    let (server, mut c) = start();
    let view = View::begin();
    c.invalidate("k");
    let live = c.lease("k");
    let mut waiter = Waiter::on(&server, "k");
    assert_eq!(view.load(&mut c, "k"), "FENCED");
    waiter.assert_still_waiting();
    assert_eq!(c.fill(live, "k new"), "OK");
    waiter.answer().hit("new");

    let view = View::begin();
    pass(BRIEF);
    let live = c.lease("j");
    assert_eq!(view.load(&mut c, "j"), "OK");
    assert_eq!(c.fill(live, "j new"), "OK");
}

#[test]
fn a_server_cannot_vouch_for_the_time_before_its_start_or_promotion() {
    let before_start = View::begin();
    let primary = Server::start();
    assert_eq!(before_start.load(&mut primary.connect(), "k"), "FENCED");

    let replica = primary.start_replica();
    let (mut r, before_promotion) = (replica.connect(), View::begin());
    r.run("REPLICAOF NO ONE").ok();
    assert_eq!(before_promotion.load(&mut r, "k"), "FENCED");
    assert_a_new_view_is_stored(&mut r, "k");
}

#[test]
fn a_node_cannot_vouch_for_the_time_before_it_owned_the_slot() {
    let cluster = Cluster::start(2, 0);
    let (key, staying) = (cluster.key_on(0, "moving"), cluster.key_on(0, "staying"));
    assert_a_new_view_is_stored(&mut cluster.connect(0), &staying);

    let view = View::begin();
    cluster.connect(0).invalidate(&key);
    cluster.migrate(slot(&key), 1);
    assert_eq!(view.load(&mut cluster.connect(1), &key), "FENCED");
    assert_a_new_view_is_stored(&mut cluster.connect(1), &key);

    let view = View::begin();
    cluster.migrate(slot(&key), 0);
    cluster.connect(0).invalidate(&key);
    cluster.migrate(slot(&key), 1);
    assert_eq!(view.load(&mut cluster.connect(1), &key), "FENCED");
}

#[test]
fn backdate_needs_a_token_and_a_number() {
    let (_server, mut c) = start();
    assert_names(&c.call("SET", "k v FORCE BACKDATE 1"), "TOKEN");
    assert_names(&c.call("SETNULL", "k VERSION 1 BACKDATE 1"), "TOKEN");
    let token = c.get("k LEASE 0").miss();
    assert_names(&c.call("SET", format!("k v TOKEN {token} BACKDATE -1")), "BACKDATE");
    assert_eq!(c.fill(token, format!("k v BACKDATE {}", i64::MAX)), "FENCED");
}

#[test]
fn check_says_whether_a_load_is_still_current_and_leaves_its_token_good() {
    let (_server, mut c) = start();
    let changes = [
        "CACHEASIDE.INVALIDATE k",
        "CACHEASIDE.INVALIDATE k SOFT",
        "CACHEASIDE.HOLD k PX 1",
        "CACHEASIDE.PURGE PREFIX k",
        "CACHEASIDE.PURGE TAG mine SOFT",
        "CACHEASIDE.SET k other FORCE",
        "DEL k",
    ];
    for change in changes {
        let token = c.get("k LEASE 0 RELOAD").granted();
        c.call("PURGE", "TAG another").ok();
        assert_eq!(c.call("CHECK", format!("k {token} TAG mine")).int(), 1, "before {change}");
        assert_eq!(c.call("CHECK", format!("other {token}")).int(), 0);
        c.run(change);
        assert_eq!(c.call("CHECK", format!("k {token} TAG mine")).int(), 0, "after {change}");
        c.run("DEL k");
    }
    let token = c.get("k LEASE 0").granted();
    assert_eq!(c.call("CHECK", format!("k {token}")).int(), 1);
    assert_names(&c.call("CHECK", format!("k {token} SOFT")), "SOFT");
    c.call("SET", format!("k v TOKEN {token}")).ok();
    assert_eq!(c.call("CHECK", format!("k {token}")).int(), 0);
}

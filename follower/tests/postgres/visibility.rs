//! Nothing is invalidated too soon, and the instant keeps moving.

use std::time::Duration;

use followkit::follower::Follower;
use testkit::eventually;

use crate::world::{SHOPS, SLOT, World};

const STALLED: &str = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'";

#[test]
fn nothing_goes_out_while_a_synchronous_standby_stalls_a_commit() {
    let w = World::new();
    let standby = w.db.synchronous_standby();
    let f = w.follow(SHOPS);
    w.cache(&["shop:1"]);
    standby.freeze();
    let mut writer = w.db.connect();
    let writer =
        std::thread::spawn(move || writer.batch_execute("UPDATE shops SET name = 'new' WHERE id = 1").unwrap());
    eventually("the commit stalls", || w.db.value(STALLED) == "1");
    // A later transaction that is visible says nothing of an earlier one.
    w.db.run("SET synchronous_commit = local; UPDATE shops SET name = 'new' WHERE id = 2");
    let end = w.db.value("SELECT pg_current_wal_flush_lsn()");
    let sent = format!("SELECT sent_lsn >= '{end}' FROM pg_stat_replication WHERE application_name <> 'standby'");
    eventually("the log has shown it", || w.db.value(&sent) == "t");
    std::thread::sleep(Duration::from_secs(1));
    assert!(w.is_cached("shop:1"));
    standby.thaw();
    writer.join().unwrap();
    f.catch_up();
    assert!(!w.is_cached("shop:1"));
}

#[test]
fn a_first_start_purges_again_once_a_stalled_commit_is_visible() {
    let w = World::new();
    let standby = w.db.synchronous_standby();
    w.stop(&mut w.follow(SHOPS));
    w.redis.connect().run("CACHEASIDE.FOLLOW DROP default").int();
    standby.freeze();
    let mut writer = w.db.connect();
    let writer = std::thread::spawn(move || writer.batch_execute("UPDATE shops SET name = 'new'").unwrap());
    eventually("the commit stalls", || w.db.value(STALLED) == "1");
    let f = Follower::start(w.rules(SHOPS));
    w.cache(&["shop:1"]);
    standby.thaw();
    writer.join().unwrap();
    f.catch_up();
    assert!(!w.is_cached("shop:1"));
}

#[test]
fn the_instant_waits_for_a_commit_that_is_visible_but_not_flushed() {
    let w = World::with(&["synchronous_commit = off", "wal_writer_delay = '10s'"]);
    let f = w.follow(SHOPS);
    w.expect_following(&f);
    w.db.value("SELECT pg_switch_wal()");
    w.expect_following(&f);
}

#[test]
fn an_idle_follower_writes_nothing_and_keeps_no_other_databases_wal() {
    let w = World::with(&["autovacuum = off"]);
    let f = w.follow(SHOPS);
    let next_xid = || w.db.value("SELECT pg_snapshot_xmax(pg_current_snapshot())");
    eventually("heartbeats pass with no transaction", || {
        let before = next_xid();
        (0..5).for_each(|_| f.catch_up());
        next_xid() == before
    });
    w.db.connect_as("postgres", "postgres").batch_execute("CREATE TABLE t AS SELECT generate_series(1, 9999)").unwrap();
    let end = w.db.value("SELECT pg_current_wal_flush_lsn()");
    let has_moved = || w.db.value(&format!("SELECT confirmed_flush_lsn >= '{end}' {SLOT}")) == "t";
    f.catch_up();
    assert!(!has_moved(), "the slot stays behind for a while");
    eventually("the slot moves", has_moved);
}

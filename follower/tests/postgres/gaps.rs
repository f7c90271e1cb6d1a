//! What the follower resumes from, and what costs a purge.

use followkit::follower::Follower;
use followkit::proxy::Proxy;

use crate::world::{SHOPS, SLOT, World};

#[test]
fn a_restart_of_either_side_costs_no_purge() {
    let mut w = World::new();
    let mut f = w.follow(SHOPS);
    w.stop(&mut f);
    w.cache(&["shop:2", "shop:3"]);
    w.db.run("DELETE FROM shops WHERE id = 3");
    f.respawn();
    f.catch_up();
    assert!(!w.is_cached("shop:3") && w.is_cached("shop:2"));
    w.db.restart();
    w.expect_following(&f);
    w.db.kill();
    w.db.restart();
    w.expect_following(&f);
    assert_eq!(f.metric("gaps_total"), 0.0);
}

#[test]
fn a_slot_that_is_dropped_moved_or_invalidated_costs_a_purge() {
    let w = World::new();
    let mut f = w.follow(SHOPS);
    let invalidate = || {
        w.db.set("max_slot_wal_keep_size", "0");
        testkit::eventually("the slot is lost", || {
            w.db.value("SELECT pg_logical_emit_message(true, 'test', ''), pg_switch_wal(); CHECKPOINT");
            w.db.value(&format!("SELECT wal_status {SLOT}")) == "lost"
        });
        w.db.set("max_slot_wal_keep_size", "-1");
    };
    let drop_it = || _ = w.db.value("SELECT pg_drop_replication_slot('cacheaside_default')");
    let advance = || _ = w.db.value("SELECT pg_replication_slot_advance('cacheaside_default', pg_current_wal_lsn())");
    let cases: [(&dyn Fn(), _); 3] = [(&drop_it, "was lost"), (&advance, "slot is ahead"), (&invalidate, "was lost")];
    for (harm, why) in cases {
        w.stop(&mut f);
        w.cache(&["shop:2"]);
        w.db.run("UPDATE shops SET name = 'new' WHERE id = 1");
        harm();
        f.respawn();
        f.catch_up();
        assert!(!w.is_cached("shop:2"), "{why}");
        assert!(f.output().rsplit("gap: ").next().unwrap().contains(why), "{why}");
        w.expect_following(&f);
    }
}

#[test]
fn another_timeline_or_server_costs_a_purge() {
    let mut w = World::new();
    let mut f = w.follow(SHOPS);
    let standby = w.db.standby();
    let refusal = Follower::check(w.rules_at(&standby.url(), SHOPS));
    assert!(refusal.code == Some(1) && refusal.output.contains("is a standby"), "{refusal:?}");
    standby.promote();
    for next in [standby, World::new().db] {
        w.stop(&mut f);
        w.db = next;
        w.cache(&["shop:2"]);
        f = w.follow(SHOPS);
        assert!(!w.is_cached("shop:2"));
        assert!(f.output().contains("another server or timeline"));
        w.expect_following(&f);
    }
}

#[test]
fn a_second_follower_takes_the_slot_from_a_frozen_one() {
    let w = World::new();
    let first = w.follow(SHOPS);
    let second = Follower::spawn(w.rules(SHOPS));
    second.wait_for_output("standing by");
    first.signal(testkit::SIGSTOP);
    w.expect_following(&second);
    first.signal(testkit::SIGCONT);
    first.wait_for_output("standing by");
    w.expect_following(&second);
}

#[test]
fn an_open_writer_holds_up_no_gap_and_is_purged_for_even_after_a_restart() {
    let w = World::new();
    w.stop(&mut w.follow(SHOPS));
    w.redis.connect().run("CACHEASIDE.FOLLOW DROP default").int();
    let mut writer = w.db.connect();
    writer.batch_execute("BEGIN; UPDATE shops SET name = 'open' WHERE id = 3").unwrap();
    let mut f = w.follow(SHOPS);
    w.expect_following(&f);
    w.stop(&mut f);
    w.cache(&["shop:2"]);
    writer.batch_execute("COMMIT").unwrap();
    f.respawn();
    f.catch_up();
    assert!(!w.is_cached("shop:2"));
}

#[test]
fn a_failover_that_leaves_the_old_primary_writable_costs_a_purge() {
    let mut w = World::new();
    let (standby, proxy) = (w.db.standby(), Proxy::to(w.db.port()));
    let url = w.db.url().replace(&format!(":{}/", w.db.port()), &format!(":{}/", proxy.port()));
    let f = Follower::start(w.rules_at(&url, SHOPS));
    standby.promote();
    w.cache(&["shop:2"]);
    proxy.redirect(standby.port());
    let _old = std::mem::replace(&mut w.db, standby);
    f.wait_for_output("now leads to another server");
    f.catch_up();
    assert!(!w.is_cached("shop:2"));
    w.expect_following(&f);
}

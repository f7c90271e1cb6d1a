//! Nothing is invalidated until a read would see the commit.

use std::thread::{self, JoinHandle};
use std::time::Duration;

use followkit::follower::Follower;
use testkit::eventually;

use crate::world::{SHOPS, SHOPS_RULE, World};

/// Longer than one of the follower's waits for a GTID, so that a time-out would show.
const WATCH: Duration = Duration::from_millis(1300);

/// Runs a statement that is logged, and then waits for a replica that is not there.
fn stall(w: &mut World, mut session: followkit::mysql::Session, sql: &'static str) -> JoinHandle<()> {
    w.db().start_semi_sync();
    let writer = thread::spawn(move || session.run(sql));
    eventually("the commit stalls", || w.db().is_stalled());
    writer
}

#[track_caller]
fn expect_held(w: &mut World, id: u32, writers: Vec<JoinHandle<()>>) {
    thread::sleep(WATCH);
    let key = format!("shop:{id}");
    assert_eq!(w.sql.one::<u32>(&format!("SELECT COUNT(*) FROM shops WHERE id = {id}")), 1, "the commit is invisible");
    assert!(w.has(&key), "{key} was invalidated before its commit was visible");
    w.db().stop_semi_sync();
    writers.into_iter().for_each(|writer| writer.join().unwrap());
    w.follower().catch_up();
    assert!(!w.has(&key));
}

on!(mariadb, mysql, gtid => nothing_goes_out_while_semi_sync_stalls_a_commit);
fn nothing_goes_out_while_semi_sync_stalls_a_commit(w: &mut World) {
    w.follow(&[SHOPS], SHOPS_RULE);
    w.put("shop:1");
    let session = w.connect();
    let writer = stall(w, session, "DELETE FROM shops WHERE id = 1");
    expect_held(w, 1, vec![writer]);
    assert_eq!(w.follower().metric("errors_total"), 0.0);
}

on!(mariadb, mysql, gtid => nor_while_it_stalls_an_xa_commit);
fn nor_while_it_stalls_an_xa_commit(w: &mut World) {
    w.follow(&[SHOPS], SHOPS_RULE);
    w.put("shop:1");
    let mut session = w.connect();
    session.run("XA START 'a'; DELETE FROM shops WHERE id = 1; XA END 'a'; XA PREPARE 'a'");
    let writer = stall(w, session, "XA COMMIT 'a'");
    expect_held(w, 1, vec![writer]);
}

on!(mariadb, mysql, gtid => nor_does_the_purge_of_a_first_start);
fn nor_does_the_purge_of_a_first_start(w: &mut World) {
    w.sql.run(SHOPS);
    w.put("shop:1");
    let session = w.connect();
    let writer = stall(w, session, "DELETE FROM shops WHERE id = 1");
    w.spawn(SHOPS_RULE);
    expect_held(w, 1, vec![writer]);
}

on!(mariadb => nor_when_the_stalled_commit_ends_a_file);
fn nor_when_the_stalled_commit_ends_a_file(w: &mut World) {
    w.follow(&[SHOPS, "CREATE TABLE other (b BLOB); FLUSH BINARY LOGS; SET GLOBAL max_binlog_size = 8192"], SHOPS_RULE);
    w.put("shop:1");
    let session = w.connect();
    let sql = "BEGIN; DELETE FROM shops WHERE id = 1; INSERT INTO other VALUES (REPEAT('b', 9000)); COMMIT";
    let writer = stall(w, session, sql);
    expect_held(w, 1, vec![writer]);
    w.sql.run("SET GLOBAL max_binlog_size = DEFAULT");
}

on!(gtid => nor_for_a_tagged_gtid);
fn nor_for_a_tagged_gtid(w: &mut World) {
    w.follow(&[SHOPS], SHOPS_RULE);
    w.put("shop:1");
    let session = w.connect();
    let writer = stall(w, session, "SET gtid_next = 'AUTOMATIC:admin'; DELETE FROM shops WHERE id = 1");
    expect_held(w, 1, vec![writer]);
    w.expect_later("DELETE FROM shops WHERE id = 2", &["shop:2"], &["shop:3"]);
}

on!(mariadb, mysql, gtid => a_read_made_on_the_invalidation_sees_the_commit);
fn a_read_made_on_the_invalidation_sees_the_commit(w: &mut World) {
    w.follow(&[SHOPS, "UPDATE shops SET name = '0'"], SHOPS_RULE);
    let mut session = w.connect();
    let (rounds, inbox) = std::sync::mpsc::channel();
    let writer = thread::spawn(move || {
        for round in inbox {
            let update = format!("UPDATE shops SET name = '{round}' WHERE id = 1");
            match round % 100 {
                50 => session.run(&format!("FLUSH BINARY LOGS; {update}")),
                0..50 => session.run(&update),
                _ => session.run(&format!("XA START 'a'; {update}; XA END 'a'; XA PREPARE 'a'; XA COMMIT 'a'")),
            }
        }
    });
    for round in 1..=300 {
        w.put("shop:1");
        rounds.send(round).unwrap();
        let deadline = std::time::Instant::now() + testkit::PATIENCE;
        while w.has("shop:1") {
            assert!(std::time::Instant::now() < deadline, "round {round} was not invalidated");
        }
        assert_eq!(w.sql.one::<u32>("SELECT name FROM shops WHERE id = 1"), round);
    }
    drop(rounds);
    writer.join().unwrap();
}

on!(mysql => the_marker_is_written_only_for_changes_and_not_in_a_dry_run);
fn the_marker_is_written_only_for_changes_and_not_in_a_dry_run(w: &mut World) {
    w.follow(&[SHOPS, "CREATE TABLE other (id INT)"], SHOPS_RULE);
    let writes = |w: &mut World| w.sql.one::<u64>("SELECT SUM(writes) FROM cacheaside_marker");
    let before = writes(w);
    w.expect("INSERT INTO other VALUES (1)", &[], &["shop:1"]);
    w.follower().stop();
    let dry_run = Follower::builder(w.file(&w.url(), SHOPS_RULE)).dry_run();
    w.sql.run("DELETE FROM shops WHERE id = 1");
    dry_run.wait_for_output("shop:1");
    assert_eq!(writes(w), before);
}

on!(mysql => commits_out_of_order_stop_a_follower_that_has_no_gtids);
fn commits_out_of_order_stop_a_follower_that_has_no_gtids(w: &mut World) {
    w.follow(&[SHOPS], SHOPS_RULE);
    w.put("shop:1");
    w.sql.run("SET GLOBAL binlog_order_commits = OFF; DELETE FROM shops WHERE id = 1");
    w.follower().wait_for_output("SET PERSIST binlog_order_commits = 'ON'");
    assert!(w.has("shop:1"));
    w.expect("SET GLOBAL binlog_order_commits = ON", &["shop:1"], &["shop:2"]);
}

on!(mysql => gtids_may_be_turned_on_and_off);
fn gtids_may_be_turned_on_and_off(w: &mut World) {
    w.follow(&[SHOPS, "SET GLOBAL enforce_gtid_consistency = ON"], SHOPS_RULE);
    for mode in ["OFF_PERMISSIVE", "ON_PERMISSIVE", "ON", "ON_PERMISSIVE", "OFF_PERMISSIVE", "OFF"] {
        eventually("the mode is set", || w.sql.try_run(&format!("SET GLOBAL gtid_mode = {mode}")).is_ok());
        w.expect("REPLACE INTO shops VALUES (1, RAND())", &["shop:1"], &["shop:2"]);
    }
    w.sql.run("SET GLOBAL enforce_gtid_consistency = OFF");
}

//! Order, checkpoints, gaps and the instant.

use std::thread::sleep;
use std::time::{Duration, Instant};

use cacheaside_follow::source::Fault;
use testkit::{Conn, Server, cmd, eventually};

use crate::script::{Database, RULES, cached, now, redis_field, saved_position, store};

const KEYS: &[&str] = &["shop:1", "shop:2", "board:1", "board:2", "other:1"];

fn start() -> (Server, Conn, Database) {
    let server = Server::start();
    let conn = server.connect();
    (server, conn, Database::default())
}

/// Long enough for several heartbeats to do what they must not.
fn let_heartbeats_pass() {
    sleep(Duration::from_millis(1200));
}

#[test]
fn a_first_start_purges_the_prefixes_and_fences_their_loads() {
    let (server, mut c, database) = start();
    store(&mut c, KEYS);
    let token = c.run("CACHEASIDE.GET shop:3").read().miss();
    let follower = database.follow(&server);
    assert_eq!(cached(&mut c, KEYS), ["other:1"]);
    assert_eq!(c.run(cmd!("CACHEASIDE.SET", "shop:3", "old", "TOKEN", token)).status(), "FENCED");
    assert_eq!(follower.metrics.gaps.get(), 1);
}

#[test]
fn a_row_invalidates_its_own_entries_and_doubt_those_of_its_table() {
    let (server, mut c, database) = start();
    let follower = database.follow(&server);
    store(&mut c, KEYS);
    database.commit("shops", [1, 1, 1]);
    database.commit("members", [2]);
    follower.catch_up();
    assert_eq!(cached(&mut c, KEYS), ["shop:2", "board:1", "other:1"]);
    let metrics = &follower.metrics;
    assert_eq!((metrics.rows.get(), metrics.keys.get(), metrics.tags.get()), (4, 1, 1));
    database.commit("members", []);
    follower.catch_up();
    assert_eq!(cached(&mut c, KEYS), ["shop:2", "other:1"]);
    assert_eq!((metrics.doubts.get(), metrics.errors.get()), (1, 0));
}

#[test]
fn nothing_is_sent_saved_or_vouched_for_until_the_commit_is_visible() {
    let (server, mut c, database) = start();
    let follower = database.follow(&server);
    store(&mut c, KEYS);
    database.change(|state| state.hidden_from = Some(0));
    database.commit("shops", [1]);
    let committed = now();
    let_heartbeats_pass();
    assert_eq!(cached(&mut c, KEYS), KEYS);
    assert_eq!(saved_position(&mut c), Some(0));
    assert!(follower.metrics.caught_up.get() < committed);
    database.change(|state| state.hidden_from = None);
    follower.catch_up();
    assert_eq!(cached(&mut c, &["shop:1"]), [""; 0]);
    eventually("the database hears of the checkpoint", || database.get(|state| state.confirmed == 1));
    assert_eq!(saved_position(&mut c), Some(1));
}

#[test]
fn hits_outlast_max_lag_on_an_idle_database_but_not_behind_a_stuck_log() {
    let (server, mut c, database) = start();
    c.run(cmd!("CONFIG", "SET", "cacheaside.policies", r#"{"shop:": {"max-lag-ms": 1000}}"#)).ok();
    let _follower = database.follow(&server);
    let token = c.run("CACHEASIDE.GET shop:1").read().miss();
    c.run(cmd!("CACHEASIDE.SET", "shop:1", "old", "TOKEN", token)).ok();
    let_heartbeats_pass();
    let mut is_hit = || c.run("CACHEASIDE.PEEK shop:1").read().status == "hit";
    eventually("the follower vouches for it", &mut is_hit);
    database.change(|state| state.stuck_at = Some(0));
    database.commit("shops", [2]);
    let_heartbeats_pass();
    assert!(!is_hit());
    database.change(|state| state.stuck_at = None);
    eventually("the follower vouches again", is_hit);
}

#[test]
fn the_instant_is_from_before_the_head_was_asked_for() {
    let (server, mut c, database) = start();
    let follower = database.follow(&server);
    database.change(|state| state.is_head_slow = true);
    eventually("the head is asked for", || database.get(|state| state.heads_held == 1));
    database.change(|state| state.stuck_at = Some(0));
    database.commit("shops", [1]);
    let_heartbeats_pass();
    let vouched = follower.metrics.caught_up.get();
    database.change(|state| state.is_head_slow = false);
    eventually("that heartbeat is committed", || follower.metrics.caught_up.get() > vouched);
    assert!(c.run("CACHEASIDE.FOLLOW LIST").items()[0].map()["lag-ms"].int() > 1000);
}

#[test]
fn a_large_transaction_is_read_no_faster_than_it_is_sent() {
    let (server, mut c, database) = start();
    let follower = database.follow(&server);
    store(&mut c, &["shop:0", "shop:49999", "board:2999"]);
    database.change(|state| state.hidden_from = Some(0));
    database.commit("shops", 0..50_000);
    database.commit("members", 0..3000);
    let_heartbeats_pass();
    assert!(database.get(|state| state.rows_read) < 10_000);
    database.change(|state| state.hidden_from = None);
    follower.catch_up();
    assert_eq!(follower.metrics.keys.get(), 50_000);
    assert_eq!(cached(&mut c, &["shop:0", "shop:49999", "board:2999"]), [""; 0]);
}

#[test]
fn a_backlog_shares_its_waits_and_checkpoints() {
    let (server, _, database) = start();
    let replica = server.start_replica();
    let follower = database.follow(&server);
    let started = Instant::now();
    database.change(|state| state.commits.extend((0..5000).map(|row| ("shops", vec![row]))));
    follower.catch_up();
    assert!(database.get(|state| state.waits) < 100);
    for _ in 0..100 {
        database.commit("elsewhere", [1]);
        sleep(Duration::from_millis(10));
    }
    eventually("the replica has the checkpoint", || {
        let list = format!("{:?}", replica.connect().run("CACHEASIDE.FOLLOW LIST"));
        list.contains(" 5100")
    });
    let stats = replica.info("commandstats");
    let calls = stats.0.iter().find(|(name, _)| name.to_lowercase().ends_with("follow|apply")).unwrap().1;
    let calls: u64 = calls.trim_start_matches("calls=").split(',').next().unwrap().parse().unwrap();
    assert!(calls <= started.elapsed().as_secs() + 4, "{calls} checkpoints");
}

#[test]
fn a_restart_resumes_from_the_last_commit_even_if_the_file_was_tidied() {
    let (server, mut c, database) = start();
    let follower = database.follow(&server);
    database.commit("shops", [2]);
    follower.catch_up();
    follower.stop();
    store(&mut c, KEYS);
    database.commit("shops", [1]);
    let tidied = "[tables.members] # roles\nunder = 'board:'\ntags = 'user:{id}'\n[tables.shops]\nkeys = 'shop:{id}'";
    let follower = database.start(&redis_field(&server), tidied);
    assert_eq!(cached(&mut c, KEYS), KEYS[1..]);
    assert_eq!(follower.metrics.gaps.get(), 0);
}

#[test]
fn changed_rules_are_a_gap() {
    let (server, mut c, database) = start();
    database.follow(&server).stop();
    store(&mut c, KEYS);
    let follower = database.start(&redis_field(&server), &RULES.replace("shop:{id}", "shop:{code}"));
    assert_eq!(cached(&mut c, KEYS), ["other:1"]);
    assert_eq!(follower.metrics.gaps.get(), 1);
}

#[test]
fn an_outage_of_the_database_is_a_gap_only_if_its_log_has_gone() {
    let (server, mut c, database) = start();
    let follower = database.follow(&server);
    for (first_kept, left) in [(0, &KEYS[1..]), (2, &KEYS[4..])] {
        store(&mut c, KEYS);
        let errors = follower.metrics.errors.get();
        database.change(|state| state.is_down = true);
        eventually("the follower tries again", || follower.metrics.errors.get() > errors + 1);
        assert_eq!(follower.metrics.following.get(), 0);
        database.commit("shops", [1]);
        database.change(|state| (state.is_down, state.first_kept) = (false, first_kept));
        follower.catch_up();
        assert_eq!(cached(&mut c, KEYS), left);
    }
}

#[test]
fn a_server_that_comes_back_with_older_data_gets_the_invalidations_again() {
    let mut server = Server::builder().config("appendonly yes\nappendfsync always").start();
    let (mut c, database) = (server.connect(), Database::default());
    let follower = database.follow(&server);
    store(&mut c, KEYS);
    let aof = server.dir().join("appendonlydir/appendonly.aof.1.incr.aof");
    let older = std::fs::read(&aof).unwrap();
    database.commit("shops", [1]);
    eventually("the checkpoint moves", || saved_position(&mut c) == Some(1));
    server.kill();
    std::fs::write(aof, older).unwrap();
    server.restart();
    follower.catch_up();
    assert_eq!(cached(&mut server.connect(), KEYS), KEYS[1..]);
    assert_eq!(database.get(|state| state.opened_at.last().copied()), Some(0));
}

#[test]
fn a_session_that_fails_saves_how_far_it_came() {
    let (server, mut c, database) = start();
    let follower = database.follow(&server);
    database.commit("shops", [1]);
    follower.catch_up();
    database.change(|state| state.is_down = true);
    eventually("the session ends", || follower.metrics.errors.get() > 0);
    assert_eq!(saved_position(&mut c), Some(1));
}

#[test]
fn a_dropped_checkpoint_is_a_gap() {
    let (server, mut c, database) = start();
    let follower = database.follow(&server);
    store(&mut c, KEYS);
    assert_eq!(c.run("CACHEASIDE.FOLLOW DROP default").int(), 1);
    eventually("the follower purges", || follower.metrics.gaps.get() == 2);
    assert_eq!(cached(&mut c, KEYS), ["other:1"]);
}

#[test]
fn a_standby_leaves_the_log_alone_until_the_other_has_gone() {
    let (server, mut c, database) = start();
    let mut both = Vec::from([(); 2].map(|()| database.spawn(&redis_field(&server), RULES)));
    eventually("one follows and one stands by", || {
        both.sort_by_key(|follower| follower.metrics.standby.get());
        both[0].metrics.following.get() == 1 && both[1].metrics.standby.get() == 1
    });
    // The first stays in charge while it waits for longer than a takeover takes.
    database.change(|state| state.hidden_from = Some(0));
    database.commit("shops", [1]);
    sleep(Duration::from_millis(3500));
    assert_eq!(database.get(|state| state.opened_at.len()), 1);
    store(&mut c, KEYS);
    both.remove(0).stop();
    database.change(|state| state.hidden_from = None);
    both[0].catch_up();
    assert_eq!(cached(&mut c, KEYS), KEYS[1..]);
    assert_eq!((both[0].metrics.standby.get(), both[0].metrics.gaps.get()), (0, 0));
}

#[test]
fn a_standby_with_other_rules_reports_a_fault_unless_the_other_has_stopped() {
    let (server, _c, database) = start();
    let first = database.spawn(&redis_field(&server), RULES);
    first.catch_up();
    let other = database.spawn(&redis_field(&server), "[tables.users]\nkeys = 'user:{id}'");
    eventually("it says that its rules are not followed", || other.metrics.faults.get() == 1);
    assert_eq!((first.metrics.faults.get(), other.metrics.standby.get()), (0, 1));

    other.stop();
    first.stop();
    let next = database.spawn(&redis_field(&server), "[tables.users]\nkeys = 'user:{id}'");
    eventually("it takes over", || {
        assert_eq!(next.metrics.faults.get(), 0);
        next.metrics.following.get() == 1
    });
}

#[test]
fn followers_of_different_names_both_work() {
    let (server, mut c, database) = start();
    let first = database.follow(&server);
    let second = database.start(&format!("name = 'b'\n{}", redis_field(&server)), "tables.shops.keys = 'other:{id}'");
    store(&mut c, KEYS);
    database.commit("shops", [1]);
    first.catch_up();
    second.catch_up();
    assert_eq!(cached(&mut c, KEYS), KEYS[1..4]);
}

#[test]
fn at_the_start_an_outage_is_waited_out_and_a_fault_is_not() {
    let (server, mut c, database) = start();
    database.change(|state| (state.is_down, state.faults) = (true, vec![Fault::new("no binlog")]));
    let follower = database.spawn(&redis_field(&server), RULES);
    eventually("the follower tries again", || follower.metrics.errors.get() > 1);
    database.change(|state| state.is_down = false);
    assert_eq!(follower.wait(), Err(vec![Fault::new("no binlog")]));
    assert!(c.run("CACHEASIDE.FOLLOW LIST").items().is_empty());
}

#[test]
fn a_later_fault_stops_the_following_until_it_is_mended() {
    let (server, _, database) = start();
    let follower = database.follow(&server);
    database.change(|state| (state.is_down, state.faults) = (true, vec![Fault::new("a replica")]));
    eventually("the session ends", || follower.metrics.following.get() == 0);
    database.change(|state| state.is_down = false);
    eventually("the fault shows", || follower.metrics.faults.get() == 1);
    assert_eq!(database.get(|state| state.opened_at.len()), 1);
    database.change(|state| state.faults.clear());
    follower.catch_up();
    assert_eq!(follower.metrics.faults.get(), 0);
}

#[test]
fn a_frozen_server_does_not_hold_up_a_stop() {
    let (server, _, database) = start();
    let follower = database.follow(&server);
    server.signal(testkit::SIGSTOP);
    let asked = Instant::now();
    follower.stop();
    assert!(asked.elapsed() < Duration::from_secs(4));
}

#[test]
fn a_dry_run_prints_each_change_and_lets_the_log_go() {
    let database = Database::default();
    database.commit("shops", [9]);
    let printed = database.dry_run(RULES, 4, || {
        database.commit("shops", [1, 1]);
        eventually("the database hears how far it is", || database.get(|state| state.confirmed == 2));
        database.commit("members", [2]);
        database.commit("members", []);
    });
    let shop = "insert shops: key \"shop:1\"\n";
    assert_eq!(
        printed,
        format!("{shop}{shop}insert members: tag \"user:2\"\ndoubt members (TRUNCATE): prefix \"board:\"\n")
    );
}

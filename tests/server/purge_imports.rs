//! A purged entry never comes back: not from disk, a replica, a dump or another name.
//!
//! Each move starts in the same write as the purge, so the sweep has removed nothing yet.

use testkit::{Conn, Server};

use crate::bulk::*;
use crate::cache::*;

/// Stores and purges, then runs `then`, all before the first sweep.
fn purge_then(c: &mut Conn, then: &str) {
    c.at_once(&[
        "CACHEASIDE.SET tagged v FORCE TAG hard",
        "CACHEASIDE.SET user:1 v FORCE",
        "CACHEASIDE.SET softened v FORCE TAG soft",
        "CACHEASIDE.SET spared v FORCE TAG spared",
        "CACHEASIDE.PURGE TAG hard PREFIX user:",
        "CACHEASIDE.PURGE TAG soft SOFT",
        "CACHEASIDE.SET user:later v FORCE TAG hard TAG soft",
        then,
    ]);
}

#[track_caller]
fn assert_purged(c: &mut Conn) {
    let statuses = c.statuses("tagged user:1 softened spared user:later");
    assert_eq!(statuses, "miss miss stale hit hit");
}

/// Entries still have their tags, and a new purge counts as later than they are.
#[track_caller]
fn assert_purgeable(c: &mut Conn) {
    c.purge("TAG spared PREFIX user:");
    assert_eq!(c.statuses("spared user:later"), "miss miss");
    c.store("user:later new TAG spared");
    c.get("user:later").hit("new");
}

#[test]
fn a_purge_holds_across_a_restart_from_any_file() {
    for (config, save) in [
        ("appendonly no", "SAVE"),
        ("appendonly no", "BGSAVE"),
        ("appendonly yes", "PING"),
        ("appendonly yes", "BGREWRITEAOF"),
        ("appendonly yes\naof-use-rdb-preamble no", "BGREWRITEAOF"),
    ] {
        println!("{config:?}, {save}");
        let (mut server, mut c) = start_with(format!("{TRUST}\nhz 100\nappendfsync always\n{config}"));
        purge_then(&mut c, save);
        c.wait_for_fork();
        server.kill();
        server.restart();
        let mut c = server.connect();
        assert_purged(&mut c);
        c.wait_for_keys(3);
        assert_purgeable(&mut c);
    }
}

#[test]
fn a_purge_in_the_aof_kills_entries_in_the_base_file_before_it() {
    for preamble in ["yes", "no"] {
        let config = format!("appendonly yes\nappendfsync always\naof-use-rdb-preamble {preamble}");
        let (mut server, mut c) = start_with(format!("{TRUST}\nhz 100\n{config}"));
        c.repeat(2000, "SET k# v FORCE TAG t");
        c.at_once(&["BGREWRITEAOF"]);
        c.wait_for_fork();
        c.purge("TAG t");
        server.kill();
        server.restart();
        let mut c = server.connect();
        let reads = c.flood(2000, "PEEK k#");
        assert!(reads.iter().all(|reply| reply.read().status == "miss"));
        c.wait_for_keys(0);
    }
}

#[test]
fn a_purge_holds_across_a_reload_in_place() {
    let (_server, mut c) = start_with(TRUST);
    purge_then(&mut c, "DEBUG RELOAD");
    assert_purged(&mut c);
    assert_purgeable(&mut c);
}

#[test]
fn a_purge_replicates_and_holds_after_a_promotion() {
    let (mut primary, mut c) = start();
    let (replica, mut r) = start_with(TRUST);
    replica.replicate(&primary);
    // Enough that the primary dies with its sweep unfinished.
    c.repeat(20_000, "SET k# v FORCE TAG hard");
    purge_then(&mut c, "PING");
    replica.wait_for_sync(&primary);
    primary.kill();
    assert_purged(&mut r);
    r.run("REPLICAOF NO ONE").ok();
    assert_purged(&mut r);
    r.wait_for_keys(3);
    assert_purgeable(&mut r);
}

#[test]
fn a_full_sync_carries_purges() {
    let (primary, mut c) = start();
    let (replica, mut r) = start_with(TRUST);
    c.repeat(20_000, "SET k# v FORCE TAG hard");
    purge_then(&mut c, "PING");
    replica.replicate(&primary);
    assert_purged(&mut r);
    c.wait_for_keys(3);
    replica.wait_for_sync(&primary);
    assert_eq!(r.digest(), c.digest());
}

#[test]
fn a_replica_that_was_cut_off_catches_up_on_purges() {
    let (primary, mut c) = start();
    let replica = primary.start_replica();
    c.at_once(&["CLIENT KILL TYPE replica", "CACHEASIDE.SET k v FORCE"]);
    purge_then(&mut c, "PING");
    replica.wait_for_sync(&primary);
    assert_purged(&mut replica.connect());
    assert_eq!(c.info("stats").int("sync_partial_ok"), 1);
}

#[test]
fn a_replica_passes_purges_on_and_takes_none_from_clients() {
    let (primary, mut c) = start();
    let middle = primary.start_replica();
    let last = middle.start_replica();
    purge_then(&mut c, "PING");
    assert_names(&middle.connect().call("PURGE", "TAG spared"), "READONLY");
    middle.wait_for_sync(&primary);
    last.wait_for_sync(&middle);
    assert_purged(&mut last.connect());
}

#[test]
fn the_dump_of_a_purged_entry_is_purged_on_any_server() {
    let (_source, mut c) = start();
    let (_target, mut elsewhere) = start_with(TRUST);
    for (purge, status) in [
        ("TAG t", "miss"),
        ("PREFIX user:", "miss"),
        ("TAG t SOFT", "stale"),
        ("PREFIX user: SOFT", "stale"),
        ("TAG other", "hit"),
    ] {
        c.store("user:1 v TAG t");
        let replies = c.atomically(&[&format!("CACHEASIDE.PURGE {purge}"), "DUMP user:1"]);
        elsewhere.restore("user:1", &replies[1].bulk().unwrap()).ok();
        assert_eq!(elsewhere.statuses("user:1"), status, "{purge}");
    }
}

#[test]
fn a_purge_kills_an_entry_that_was_in_a_dump_meanwhile() {
    for purge in ["TAG t", "PREFIX user:"] {
        let (source, mut c) = start_with(TRUST);
        let target = Server::builder().config(TRUST).start();
        c.store("user:1 v TAG t");
        let payload = c.dump("user:1");
        for server in [&source, &target] {
            let mut c = server.connect();
            c.store("user:witness v TAG t");
            c.purge(purge);
            c.wait_for_keys(0);
            c.restore("user:1", &payload).ok();
            c.assert_uncached("user:1");
            c.wait_for_keys(0);
        }
    }
}

#[test]
fn a_dump_stays_purged_after_the_purge_is_forgotten() {
    let (_server, mut c) = start_with(format!("{TRUST}\ncacheaside.remember-ms 10"));
    c.store("k v TAG t");
    let payload = c.dump("k");
    c.purge("TAG t");
    c.wait_until_purges_are_forgotten();
    c.restore("k", &payload).ok();
    c.assert_uncached("k");
}

#[test]
fn a_restored_entry_keeps_its_tags() {
    let (_source, mut c) = start();
    let (_target, mut elsewhere) = start_with(TRUST);
    c.store("k v TAG a TAG b");
    elsewhere.restore("k", &c.dump("k")).ok();
    elsewhere.peek("k").hit("v");
    elsewhere.purge("TAG b");
    elsewhere.assert_uncached("k");
}

/// A command that takes `user:1` somewhere, and the database and key where it arrives.
const MOVES: [(&str, u8, &str); 5] = [
    ("RENAME user:1 safe", 0, "safe"),
    ("COPY user:1 safe", 0, "safe"),
    ("COPY user:1 safe DB 1", 1, "safe"),
    ("MOVE user:1 1", 1, "user:1"),
    ("SWAPDB 0 1", 1, "user:1"),
];

#[test]
fn another_name_or_database_does_not_save_a_purged_entry() {
    let (primary, mut c) = start_with(TRUST);
    let (replica, mut r) = start_with(TRUST);
    replica.replicate(&primary);
    for (purge, status) in [("TAG t", "miss"), ("PREFIX user:", "miss"), ("PREFIX user: SOFT", "stale")] {
        for (moving, db, key) in MOVES {
            let select = format!("SELECT {db}");
            c.at_once(&[
                "FLUSHALL",
                "SELECT 0",
                "CACHEASIDE.SET user:1 v FORCE TAG t",
                &format!("CACHEASIDE.PURGE {purge}"),
                moving,
                &select,
            ]);
            assert_eq!(c.statuses(key), status, "{purge}, {moving}");
            replica.wait_for_sync(&primary);
            r.run(&select).ok();
            assert_eq!(r.statuses(key), status, "replica: {purge}, {moving}");
        }
    }
}

#[test]
fn tags_follow_an_entry_to_another_name_or_database() {
    let (_server, mut c) = start_with(TRUST);
    for (moving, db, key) in MOVES {
        let set = "CACHEASIDE.SET user:1 v FORCE TAG t";
        c.at_once(&["FLUSHALL", "SELECT 0", set, moving, &format!("SELECT {db}")]);
        c.peek(key).hit("v");
        c.purge("TAG t");
        c.assert_uncached(key);
    }
}

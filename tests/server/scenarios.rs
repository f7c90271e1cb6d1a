//! Faults that users of other caches have reported, each played out against the module.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;

use testkit::{Conn, eventually, eventually_some};

use crate::cache::*;

#[test]
fn a_load_that_read_the_old_row_is_fenced_and_the_next_read_loads() {
    let (_server, mut c) = start();
    let token = c.lease("user:1");
    c.invalidate("user:1");
    assert_eq!(c.fill(token, "user:1 old"), "FENCED");
    c.get("user:1").miss();
}

#[test]
fn a_background_refresh_that_read_the_old_row_is_fenced() {
    let (_server, mut c) = start();
    c.store_stale("user:1 older");
    let token = c.get("user:1").stale("older").granted();
    c.invalidate("user:1");
    assert_eq!(c.fill(token, "user:1 old"), "FENCED");
    c.get("user:1").miss();
}

#[test]
fn a_late_no_such_row_does_not_hide_an_insert() {
    let (_server, mut c) = start();
    let token = c.lease("user:1");
    c.invalidate("user:1");
    assert_eq!(c.fill_null(token, "user:1"), "FENCED");
    c.get("user:1").miss();
}

#[test]
fn when_the_loader_is_killed_the_oldest_waiter_takes_over() {
    let (server, mut loader) = start();
    loader.lease("k BOUND");
    let [mut oldest, mut next] = Waiter::queue(&server, "k");
    drop(loader);
    let token = oldest.answer().miss();
    assert_eq!(oldest.conn.fill(token, "k v"), "OK");
    next.answer().hit("v");
}

#[test]
fn releasing_a_lease_that_ran_out_leaves_the_new_holder_untouched() {
    let (_server, mut c) = start();
    let overdue = c.overdue_lease("k");
    let live = c.lease("k");
    assert_eq!(c.release("k", overdue), 1);
    assert_eq!(c.get("k"), bare("wait"));
    assert_eq!(c.fill(live, "k v"), "OK");
}

#[test]
fn the_key_fills_though_every_load_takes_three_times_the_lease() {
    let (_server, mut c) = start();
    let tokens = [(); 4].map(|()| c.get(format!("k LEASE 10 BLOCK {LONG}")).miss());
    assert_eq!(c.fill(tokens[0], "k v"), "OK");
    c.get("k").hit("v");
}

#[test]
fn a_key_invalidated_faster_than_it_loads_answers_every_blocked_reader_correctly() {
    let (server, _) = start();
    let (row, invalidated) = (AtomicU64::new(0), AtomicU64::new(0));
    let writer = Mutex::new(server.connect());
    let read = |c: &mut Conn| {
        let read = c.get(format!("k BLOCK {LONG} LEASE {LONG}"));
        if read.status == "hit" {
            return String::from_utf8(read.value.unwrap()).unwrap().parse().unwrap();
        }
        let loaded = row.load(SeqCst);
        // Every load loses the race with a write, so the key never fills.
        let mut writer = writer.lock().unwrap();
        let written = row.fetch_add(1, SeqCst) + 1;
        writer.invalidate("k");
        invalidated.store(written, SeqCst);
        drop(writer);
        pass(1);
        assert_eq!(c.fill(read.miss(), format!("k {loaded}")), "FENCED");
        loaded
    };
    thread::scope(|scope| {
        for _ in 0..20 {
            scope.spawn(|| {
                let mut c = server.connect();
                for _ in 0..20 {
                    let oldest_correct = invalidated.load(SeqCst);
                    assert!(read(&mut c) >= oldest_correct);
                }
            });
        }
    });
}

#[test]
fn a_hundred_callers_on_four_connections_or_one_load_once_without_deadlock() {
    for size in [4, 1] {
        let (server, _) = start();
        let pool: Vec<_> = (0..size).map(|_| Mutex::new(server.connect())).collect();
        let loads = AtomicU64::new(0);
        let call = |conn: &Mutex<Conn>| {
            let read = conn.lock().unwrap().get(format!("k LEASE {LONG}"));
            if let Some(token) = read.token {
                loads.fetch_add(1, SeqCst);
                pass(30);
                assert_eq!(conn.lock().unwrap().fill(token, "k v"), "OK");
            }
            read.value
        };
        thread::scope(|scope| {
            for conn in pool.iter().cycle().take(100) {
                scope.spawn(|| assert_eq!(eventually_some("the key fills", || call(conn)), b"v"));
            }
        });
        assert_eq!(loads.into_inner(), 1);
    }
}

#[test]
fn a_failing_source_is_tried_once_a_back_off_and_never_cached_as_no_such_row() {
    let (server, mut c) = start();
    let token = c.lease("k");
    let readers = crowd(&server, 100, "k");
    let failed_at = c.now();
    c.fail("k", token, BRIEF);
    for mut reader in readers {
        assert_eq!(reader.recv().read(), bare("unavailable"));
    }
    c.assert_uncached("k");
    eventually("the back-off ends", || c.get("k").status == "miss");
    assert!(c.now() >= failed_at + BRIEF);
    assert_eq!(c.get("k"), bare("wait"));
}

#[test]
fn a_loader_that_reads_a_lagging_database_replica_is_outdated() {
    let (_server, mut c) = start();
    c.invalidate("user:1 VERSION 8");
    let token = c.lease("user:1");
    assert_eq!(c.fill(token, "user:1 old VERSION 7"), "OUTDATED");
    c.assert_uncached("user:1");
}

#[test]
fn a_monitoring_tool_takes_no_lease() {
    let (_server, mut c) = start();
    c.store_stale("stale v");
    for key in ["cold", "stale"] {
        c.peek(key).tokenless();
        for look in ["CACHEASIDE.INSPECT", "TYPE", "PTTL", "DUMP", "MEMORY USAGE"] {
            assert!(!c.run(format!("{look} {key}")).is_error(), "{look}");
        }
        assert!(!c.exists("cold"));
    }
    c.get("cold").granted();
    c.get("stale").granted();
}

//! Entries under the server's own commands: deletion, eviction, moves and copies, WATCH.

use testkit::{Conn, cmd, eventually};

use crate::cache::*;

/// Leaves one entry of each kind, and returns how many that is.
fn one_entry_of_each_kind(c: &mut Conn) -> i64 {
    c.store("value v");
    c.call("SETNULL", "null FORCE").ok();
    c.lease("lease");
    c.get("fence LEASE 0").miss();
    c.hold("hold");
    c.invalidate("version VERSION 1");
    6
}

#[test]
fn every_entry_is_a_cacheitem_with_a_ttl() {
    let (_server, mut c) = start();
    let count = one_entry_of_each_kind(&mut c);
    let keys: Vec<String> = c.run("KEYS *").to();
    assert_eq!(keys.len() as i64, count);
    for key in keys {
        assert_eq!(c.run(cmd!("TYPE", key)).status(), "cacheitem");
        assert!(c.run(cmd!("PTTL", key)).int() > 0, "{key}");
        assert_names(&c.run(cmd!("GET", key)), "WRONGTYPE");
    }
}

#[test]
fn every_eviction_policy_can_evict_every_entry() {
    let (_server, mut c) = start();
    for policy in ["volatile-lru", "volatile-lfu", "volatile-ttl", "allkeys-random"] {
        let before = c.info("stats").int("evicted_keys");
        let count = one_entry_of_each_kind(&mut c);
        c.evict_all(policy);
        assert_eq!(c.info("stats").int("evicted_keys") - before, count);
    }
}

#[test]
fn losing_the_key_fences_its_load_and_frees_it_for_the_next() {
    for_each_fence(|_, c, fence| {
        let token = c.lease("k");
        fence(c);
        assert_eq!(c.extend("k", token), 0);
        let next = c.lease("k");
        assert_eq!(c.fill(token, "k old"), "FENCED");
        assert_eq!(c.get("k"), bare("wait"));
        assert_eq!(c.fill(next, "k new"), "OK");
    });
}

#[test]
fn a_fenced_refresh_does_not_bring_the_key_back() {
    for_each_fence(|_, c, fence| {
        c.store_stale("k v");
        let token = c.get("k").granted();
        fence(c);
        assert_eq!(c.fill(token, "k old"), "FENCED");
        assert!(!c.exists("k"));
    });
}

#[test]
fn a_native_write_over_the_key_fences_its_load() {
    let (_server, mut c) = start();
    let token = c.lease("k");
    c.pipeline(["SET k plain", "DEL k"]);
    assert_eq!(c.fill(token, "k old"), "FENCED");
}

#[test]
fn persist_does_not_keep_a_value_past_its_end() {
    let (_server, mut c) = start();
    c.atomically(&["CACHEASIDE.SET k v FORCE PX 30", "PERSIST k"]);
    pass(30);
    c.get("k").miss();
}

/// Takes `k` somewhere, leaves the connection in that database, and returns the new name.
type Move = fn(&mut Conn) -> &'static str;

const MOVES: [(&str, Move); 6] = [
    ("RENAME", |c| {
        c.run("RENAME k to").ok();
        "to"
    }),
    ("RENAME there and back", |c| {
        c.atomically(&["RENAME k to", "RENAME to k"]);
        "k"
    }),
    ("MOVE", |c| {
        c.pipeline(["MOVE k 1", "SELECT 1"]);
        "k"
    }),
    ("COPY", |c| {
        assert_eq!(c.run("COPY k to").int(), 1);
        "to"
    }),
    ("COPY to another database", |c| {
        c.pipeline(["COPY k k DB 1", "SELECT 1"]);
        "k"
    }),
    ("RESTORE over itself", |c| {
        let payload = c.run("DUMP k").bulk().unwrap();
        c.run(cmd!("RESTORE", "k", LONG, payload, "REPLACE")).ok();
        "k"
    }),
];

#[test]
fn an_entry_that_arrives_is_inherited_and_has_no_lease() {
    for (inherited, status) in [("stale", "stale"), ("drop", "miss"), ("trust", "hit")] {
        let (server, _) = start_with(format!("cacheaside.inherited {inherited}"));
        for (name, moving) in MOVES {
            println!("{name} under {inherited}");
            let mut c = server.connect();
            c.run("FLUSHALL").ok();
            c.store("k v VERSION 5");
            let token = c.get("k RELOAD").granted();
            let key = moving(&mut c);
            assert_eq!(c.peek(key).status, status);
            assert_eq!(c.fill(token, format!("{key} old VERSION 5")), "FENCED");
            assert_eq!(c.set(format!("{key} older VERSION 4")), "OUTDATED");
            let token = c.get(format!("{key} RELOAD")).is(status).granted();
            assert_eq!(c.fill(token, format!("{key} new VERSION 6")), "OK");
            c.get(key).hit("new");
        }
    }
}

#[test]
fn a_hold_travels_with_its_entry() {
    let (server, _) = start();
    for (name, moving) in MOVES {
        let mut c = server.connect();
        c.run("FLUSHALL").ok();
        c.hold("k");
        let key = moving(&mut c);
        assert_eq!(c.set(format!("{key} v FORCE")), "FENCED", "{name}");
    }
}

#[test]
fn an_arriving_entry_fences_the_load_of_the_key_that_it_replaces() {
    let (_server, mut c) = start();
    for overwrite in ["COPY from k REPLACE", "RENAME from k"] {
        c.run("FLUSHALL").ok();
        c.store("from v");
        let token = c.lease("k");
        assert!(!c.run(overwrite).is_error());
        assert_eq!(c.fill(token, "k old"), "FENCED", "{overwrite}");
        c.get("k").stale("v").granted();
    }
}

#[test]
fn copy_and_dump_leave_the_original_fresh_and_leased() {
    let (_server, mut c) = start();
    c.store("k v");
    let token = c.get("k RELOAD").granted();
    c.pipeline(["DUMP k", "COPY k copy"]);
    c.invalidate("copy");
    c.get("k RELOAD").hit("v").tokenless();
    assert_eq!(c.fill(token, "k new"), "OK");
}

#[test]
fn restoring_an_old_dump_does_not_undo_an_invalidation() {
    let (_server, mut c) = start();
    c.store("k old");
    let payload = c.run("DUMP k").bulk().unwrap();
    c.invalidate("k");
    c.run(cmd!("RESTORE", "k", 0, payload)).ok();
    c.get("k NOSTALE").miss();
}

#[test]
fn swapping_a_database_away_and_back_does_not_dodge_an_invalidation() {
    let (_server, mut c) = start();
    let token = c.lease("k");
    c.pipeline(["SWAPDB 0 1", "CACHEASIDE.INVALIDATE k", "SWAPDB 0 1"]);
    assert_eq!(c.fill(token, "k old"), "FENCED");
    c.lease("k");
}

#[test]
fn reads_that_grant_nothing_replicate_nothing_and_abort_no_watch() {
    let (server, mut c) = start_with("appendonly yes\nappendfsync no");
    c.store("fresh v");
    c.store_stale("refreshing v");
    c.get(format!("refreshing LEASE {LONG}")).granted();
    c.lease("loading");
    let mut watcher = server.connect();
    watcher.run("WATCH fresh refreshing loading absent").ok();
    let written = |c: &mut Conn| {
        let info = c.info("persistence");
        ["aof_current_size", "rdb_changes_since_last_save"].map(|field| info.int(field))
    };
    let before = written(&mut c);

    c.get("fresh").hit("v");
    c.get("fresh EARLY NOSTALE BLOCK 10").hit("v");
    c.get("refreshing").stale("v");
    c.get("loading").is("wait");
    c.mget("3 fresh refreshing loading");
    for key in ["fresh", "refreshing", "loading", "absent"] {
        c.peek(key);
        c.call("INSPECT", key);
    }

    assert_eq!(written(&mut c), before);
    assert_eq!(watcher.atomically(&["PING"]).len(), 1);
}

#[test]
fn a_write_or_invalidation_aborts_a_watch() {
    let (server, mut c) = start();
    let mut watcher = server.connect();
    for change in ["SET k v VERSION 1", "SET k v VERSION 2", "INVALIDATE k SOFT", "INVALIDATE k"] {
        watcher.run("WATCH k").ok();
        c.run(format!("CACHEASIDE.{change}"));
        assert!(watcher.pipeline(["MULTI", "PING", "EXEC"])[2].is_nil(), "{change}");
    }
}

#[test]
fn a_refresh_keeps_the_access_frequency_of_a_hot_key() {
    let (_server, mut c) = start_with("maxmemory-policy allkeys-lfu\nlfu-log-factor 0");
    c.store("k v");
    c.pipeline(["CACHEASIDE.GET k"; 100]);
    let token = c.get("k RELOAD").granted();
    assert_eq!(c.fill(token, format!("k {}", "longer".repeat(100))), "OK");
    assert!(c.run("OBJECT FREQ k").int() > 90);
}

#[test]
fn memory_usage_counts_the_value_and_little_else() {
    let (_server, mut c) = start();
    for size in [200, 100_000] {
        c.store(format!("k {}", "x".repeat(size)));
        let usage = c.run("MEMORY USAGE k").int() as usize;
        assert!((size..size * 5 / 4 + 200).contains(&usage), "{usage} for {size}");
    }
}

#[test]
fn entries_survive_active_defragmentation() {
    let (_server, mut c) = start_with("hz 100");
    let value = |n: usize| format!("{n:0>300}");
    c.pipeline((0..10_000).map(|n| format!("CACHEASIDE.SET {n} {} VERSION {n}", value(n))));
    c.pipeline((0..10_000).filter(|n| n % 4 > 0).map(|n| cmd!("DEL", n)));
    let token = c.get(format!("0 RELOAD LEASE {LONG}")).granted();
    let digest = c.digest();
    if !c.start_defragmenting() {
        return;
    }
    eventually("entries have moved", || c.info("stats").int("active_defrag_key_hits") > 100);
    assert_eq!(c.digest(), digest);
    for n in (0..10_000).step_by(40) {
        c.get(n).hit(value(n));
    }
    assert_eq!(c.fill(token, "0 new VERSION 1"), "OK");
}

#[test]
fn every_entry_of_a_bulk_restore_without_a_ttl_gets_one() {
    let (_server, mut c) = start();
    c.store(format!("k v PX {LONG}"));
    // Long names, so that a few thousand fill the queue of keys to tidy.
    let script = "local dump = redis.call('DUMP', 'k') \
        for n = 1, 4000 do redis.call('RESTORE', string.rep('k', 4000) .. n, 0, dump) end";
    c.run(testkit::cmd!("EVAL", script, 0));
    testkit::eventually("every key has a TTL", || c.info("keyspace").text("db0").starts_with("keys=4001,expires=4001"));
}

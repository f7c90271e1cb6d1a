//! Out of memory, and floods under `maxmemory`.

use testkit::{Conn, EVICTION_POLICIES, Reply, Server, cmd};

use crate::bulk::*;
use crate::cache::*;

/// Less than an empty server uses. The module's own tables may take a share of it, so it is not 1.
fn run_out_of_memory(c: &mut Conn) {
    c.run("CONFIG SET maxmemory-policy noeviction maxmemory 256kb").ok();
}

fn recover(c: &mut Conn) {
    c.run("CONFIG SET maxmemory 0").ok();
}

fn is_oom(reply: &Reply) -> bool {
    reply.is_error() && reply.error().starts_with("OOM")
}

#[track_caller]
fn assert_oom(reply: Reply) {
    assert!(is_oom(&reply), "{reply:?}");
}

/// A server with room for `room` more bytes. Returns its `maxmemory` too.
fn start_limited(policy: &str, room: i64) -> (Server, Conn, i64) {
    let (server, mut c) = start_with(format!("maxmemory-policy {policy}"));
    let limit = c.used_memory() + room;
    c.run(format!("CONFIG SET maxmemory {limit}")).ok();
    (server, c, limit)
}

#[test]
fn out_of_memory_hits_are_served() {
    let (_server, mut c) = start();
    c.store("fresh v");
    c.store_stale("stale v");
    run_out_of_memory(&mut c);
    c.get("fresh").hit("v");
    c.get("fresh RELOAD").hit("v");
    c.peek("fresh").hit("v");
    c.get("stale").stale("v");
    c.mget("2 fresh stale")[0].hit("v");
    c.at_once(&["CACHEASIDE.INSPECT fresh", "CACHEASIDE.LEASES", "CACHEASIDE.STATS"]);
}

#[test]
fn out_of_memory_invalidations_work_and_fence() {
    let (_server, mut c) = start();
    for (invalidation, status, outcome) in [
        ("INVALIDATE k", "miss", "FENCED"),
        ("INVALIDATE k VERSION 2", "miss", "FENCED"),
        ("INVALIDATE k HOLD 1", "miss", "FENCED"),
        ("INVALIDATE k SOFT", "stale", "OK"),
        ("PURGE TAG t", "miss", "FENCED"),
        ("PURGE PREFIX k", "miss", "FENCED"),
        ("PURGE TAG t SOFT", "stale", "OK"),
    ] {
        c.store("k v VERSION 1 TAG t");
        let token = c.get("k RELOAD").granted();
        run_out_of_memory(&mut c);
        c.at_once(&[&format!("CACHEASIDE.{invalidation}")]);
        assert_eq!(c.statuses("k"), status, "{invalidation}");
        recover(&mut c);
        assert_eq!(c.fill(token, "k old VERSION 1 TAG t"), outcome, "{invalidation}");
        assert_ne!(c.statuses("k"), "hit", "{invalidation}");
    }
}

#[test]
fn out_of_memory_what_must_allocate_says_oom_and_makes_no_key() {
    let (_server, mut c) = start();
    run_out_of_memory(&mut c);
    for line in [
        "GET cold",
        "GET cold BLOCK 1000",
        "SET cold v FORCE",
        "SET cold v VERSION 1",
        "SETNULL cold FORCE",
        "HOLD cold EX 10",
        "INVALIDATE cold VERSION 1",
        "FILTER BEGIN user: 1000000",
    ] {
        println!("{line}");
        assert_oom(c.run(format!("CACHEASIDE.{line}")));
    }
    assert_eq!(c.invalidate("cold"), 0);
    assert_eq!(c.keys(), 0);
}

#[test]
fn a_write_or_hold_refused_for_memory_has_fenced_first() {
    let (_server, mut c) = start();
    for line in ["SET k new VERSION 2", "SET k new FORCE", "HOLD k EX 10"] {
        c.run("DEL k").int();
        c.store("k old VERSION 1");
        let token = c.get("k RELOAD").granted();
        run_out_of_memory(&mut c);
        let reply = c.run(format!("CACHEASIDE.{line}"));
        assert!(is_oom(&reply), "{line}: {reply:?}");
        assert_ne!(c.peek("k").value.as_deref(), Some(&b"old"[..]), "{line}");
        recover(&mut c);
        assert_eq!(c.fill(token, "k old VERSION 1"), "FENCED", "{line}");
    }
}

#[test]
fn a_write_back_refused_for_memory_ends_its_lease_and_strands_no_waiter() {
    let (server, mut c) = start();
    let abandoned = c.lease("k");
    let [mut loader, mut early] = Waiter::queue(&server, "k");
    c.release("k", abandoned);
    let token = loader.answer().miss();
    let mut late = Waiter::on(&server, "k");
    run_out_of_memory(&mut c);

    assert_oom(c.call("SET", format!("k v TOKEN {token}")));
    early.answer().hit("v");
    let answer = late.conn.recv();
    assert!(is_oom(&answer) || answer.read().status == "miss", "{answer:?}");
    assert_eq!(c.release("k", token), 0);
}

#[test]
fn out_of_memory_leases_and_holds_can_be_ended() {
    let (_server, mut c) = start();
    let (released, failed, hold) = (c.lease("a"), c.lease("b"), c.hold("c"));
    run_out_of_memory(&mut c);
    assert_eq!(c.extend("a", released), 1);
    assert_eq!(c.release("a", released), 1);
    assert_eq!(c.fail("b", failed, LONG), 1);
    c.invalidate(format!("c HOLD {hold}"));
    recover(&mut c);
    c.store("c v");
}

#[test]
fn out_of_memory_a_filter_answers_and_learns() {
    let (_server, mut c) = start();
    let id = c.call("FILTER", "BEGIN user: 1000").text();
    c.call("FILTER", format!("COMMIT {id} EX 600")).ok();
    run_out_of_memory(&mut c);
    c.get("user:1").is("hit");
    c.invalidate("user:1");
    assert_oom(c.call("SET", "user:2 v VERSION 1"));
    assert_oom(c.call("HOLD", "user:3 EX 1"));
    assert_eq!(c.statuses("user:1 user:2 user:3"), "miss miss miss");
}

#[test]
fn a_replica_and_an_aof_take_every_write_whatever_their_maxmemory() {
    let (mut primary, mut c) = start_with(format!("appendonly yes\n{TRUST}"));
    let (replica, mut r) = start_with("maxmemory 1");
    replica.replicate(&primary);
    c.store("k v");
    replica.wait_for_sync(&primary);
    r.peek("k").hit("v");
    run_out_of_memory(&mut c);
    c.run("CONFIG REWRITE").ok();
    primary.restart();
    primary.connect().peek("k").hit("v");
}

#[test]
fn a_flood_of_writes_without_eviction_stops_at_maxmemory_and_hits_go_on() {
    let (_server, mut c, limit) = start_limited("noeviction", MIB);
    c.store("hot v");
    let replies = c.flood(2000, &format!("SET k# {} FORCE", "x".repeat(2000)));
    let refused = replies.iter().filter(|reply| is_oom(reply)).count();
    assert!((1000..2000).contains(&refused), "{refused}");
    assert!(c.used_memory() < limit + MIB / 2);
    c.get("hot").hit("v");
    assert_eq!(c.invalidate("hot"), 1);
    c.assert_uncached("hot");
}

#[test]
fn a_flood_of_cold_keys_stays_under_maxmemory_and_does_not_crowd_out_the_values() {
    for policy in ["noeviction", "allkeys-lru"] {
        flood_with_cold_keys(policy);
    }
}

fn flood_with_cold_keys(policy: &str) {
    let (_server, mut c, limit) = start_limited(policy, 4 * MIB);
    c.store("hot v");
    // Each would cost over 2 KB, were it kept.
    for reply in c.flood(6000, &format!("GET {}:# LEASE {LONG}", "k".repeat(1000))) {
        reply.read().miss();
    }
    assert!(c.used_memory() < limit, "{policy}");
    c.get("hot").hit("v");
    let token = c.lease("wanted");
    assert_eq!(c.fill(token, "wanted v"), "OK");
    c.get("wanted").hit("v");
}

#[test]
fn a_flood_of_writes_is_evicted_under_every_policy_and_never_refused() {
    let line = format!("SET k# {} FORCE TAG t TAG t#", "x".repeat(2000));
    for kind in EVICTION_POLICIES {
        let (_server, mut c, limit) = start_limited(kind, MIB);
        for reply in c.flood(1000, &line) {
            assert!(!reply.is_error(), "{kind}: {reply:?}");
        }
        assert!(c.used_memory() < limit + MIB / 2, "{kind}");
        assert!(c.info("stats").int("evicted_keys") > 300, "{kind}");
    }
}

#[test]
fn max_leases_bounds_a_flood_of_cold_keys_without_maxmemory() {
    let (_server, mut c) = start_with("cacheaside.max-leases 1000\nhz 100");
    let before = c.used_memory();
    c.repeat(30_000, &format!("GET cold:# LEASE {LONG}"));
    assert_eq!(c.metric("tokens"), 1000);
    c.wait_for_keys(1000);
    c.wait_for_memory(before + 2 * MIB);
}

#[test]
fn a_flood_of_purges_out_of_memory_stays_bounded_and_keeps_entries_invalid() {
    let (_server, mut c) = start();
    c.store("k v TAG t");
    run_out_of_memory(&mut c);
    let before = c.used_memory();
    c.purge("TAG t");
    for reply in c.flood(3000, &format!("PURGE TAG {}#", "x".repeat(1000))) {
        reply.ok();
    }
    assert!(c.used_memory() < before + MIB);
    c.assert_uncached("k");
}

#[test]
fn a_huge_value_is_stored_once_served_whole_and_freed() {
    let (primary, mut c) = start();
    let value: Vec<_> = b"0123456789abcdef".repeat(1 << 20);
    let before = c.used_memory();
    let token = c.lease("k");
    let mut waiter = Waiter::on(&primary, "k");
    c.run(cmd!("CACHEASIDE.SET", "k", value, "TOKEN", token)).ok();
    assert!(waiter.answer().value.as_ref() == Some(&value));
    assert!((16 * MIB..21 * MIB).contains(&c.run("MEMORY USAGE k").int()));
    c.run("DEBUG RELOAD").ok();
    assert!(c.peek("k").value == Some(value));
    c.invalidate("k");
    c.wait_for_memory(before + 2 * MIB);
}

#[test]
fn a_value_larger_than_maxmemory_is_not_kept_and_neither_is_the_one_before_it() {
    let (_server, mut c, limit) = start_limited("allkeys-lru", 2 * MIB);
    c.store("k old VERSION 1");
    let value = vec![b'x'; 8 << 20];
    let reply = c.run(cmd!("CACHEASIDE.SET", "k", value, "VERSION", 2));
    assert!(!reply.is_error() || is_oom(&reply), "{reply:?}");
    c.assert_uncached("k");
    c.wait_for_memory(limit);
    c.store("k small");
}

#[test]
fn under_lru_old_values_are_evicted_before_running_loads() {
    let (_server, mut c, _) = start_limited("allkeys-lru", 2 * MIB);
    let value = "x".repeat(2000);
    c.store(format!("model {value}"));
    let payload = c.dump("model");
    for n in 0..1000 {
        c.run(cmd!("RESTORE", n, LONG, payload, "IDLETIME", 100)).ok();
    }
    let tokens: Vec<_> = (0..20).map(|n| c.lease(format!("loading{n}"))).collect();
    let evicted = c.info("stats").int("evicted_keys");
    c.flood(100, &format!("SET new# {value} FORCE"));
    assert!(c.info("stats").int("evicted_keys") > evicted + 50);
    for (n, token) in tokens.into_iter().enumerate() {
        assert_eq!(c.fill(token, format!("loading{n} v")), "OK");
    }
}

#[test]
fn a_server_that_can_evict_other_keys_is_not_out_of_memory() {
    let (_server, mut c) = start_with("maxmemory 6mb\nmaxmemory-policy allkeys-lru");
    let filler = "x".repeat(2000);
    for n in 0..4000 {
        c.run(format!("SET other:{n} {filler}")).ok();
    }
    for n in 0..200 {
        let replies = c.atomically(&[&format!("SET more:{n} {filler}"), "CACHEASIDE.SET k v FORCE", "DEL k"]);
        assert_eq!(replies[1].status(), "OK");
    }
}

#[test]
fn entries_that_persist_do_not_let_writes_past_maxmemory() {
    let (_server, mut c, limit) = start_limited("volatile-lru", 2 * MIB);
    // A server can give up with a few of these left.
    c.repeat(5000, "SET small# v FORCE");
    let script = "redis.call('CACHEASIDE.SET', KEYS[1], ARGV[1], 'FORCE') return redis.call('PERSIST', KEYS[1])";
    let value = "x".repeat(10_000);
    let refused = (0..1000).filter(|n| c.run(cmd!("EVAL", script, 1, n, value)).is_error()).count();
    assert!(refused > 700 && c.used_memory() < limit + MIB, "{refused}");
}

#[test]
fn out_of_memory_a_mark_works_and_a_put_still_invalidates() {
    let (_server, mut c) = start();
    c.store("k old");
    let (token, hold) = (c.get("k RELOAD").granted(), c.hold("held"));
    run_out_of_memory(&mut c);
    let mark = c.mark("k");
    assert_oom(c.call("SET", format!("k new SINCE {mark}")));
    assert_oom(c.call("SET", format!("held new SINCE {mark} HOLD {hold}")));
    c.assert_uncached("k");
    recover(&mut c);
    assert_eq!(c.fill(token, "k old"), "FENCED");
    c.store("held v");
    assert_eq!(c.put(mark, "other v"), "OK");
}

#[test]
fn out_of_memory_release_all_sends_its_waiters_away() {
    let (server, mut c) = start();
    let token = c.lease("k");
    let waiters: [_; 3] = Waiter::queue(&server, "k");
    run_out_of_memory(&mut c);
    assert_eq!(c.release_all("k", token), 1);
    waiters.into_iter().for_each(|mut waiter| assert_oom(waiter.conn.recv()));
}

//! GET and PEEK without blocking: reply shapes and options.

use std::time::Instant;

use testkit::{Conn, Read, cmd, eventually};

use crate::cache::*;

#[test]
fn the_first_reader_of_a_cold_key_loads_and_the_next_waits() {
    in_both_protocols(|c| {
        let first = c.get("k");
        let token = Some(first.granted());
        assert_eq!(first, Read { token, ..bare("miss") });
        assert_eq!(c.get("k"), bare("wait"));
    });
}

#[test]
fn a_hit_carries_value_version_and_age_but_no_token() {
    in_both_protocols(|c| {
        let before = c.now();
        let token = c.lease("k");
        pass(20);
        assert_eq!(c.fill(token, format!("k v VERSION {}", i64::MAX)), "OK");
        let read = c.get("k");
        read.hit("v").tokenless();
        assert_eq!(read.version, Some(i64::MAX as u64));
        let since_the_load_began = 20..=c.now() - before + 1;
        assert!(since_the_load_began.contains(&read.age), "{read:?}");
    });
}

#[test]
fn no_such_row_is_a_hit_with_nil_and_differs_from_an_empty_value() {
    in_both_protocols(|c| {
        let token = c.lease("absent");
        assert_eq!(c.fill_null(token, "absent"), "OK");
        let read = c.get("absent");
        assert!(read.age >= 0);
        assert_eq!(Read { age: -1, ..read }, bare("hit"));

        c.run(cmd!("CACHEASIDE.SET", "empty", "", "FORCE")).ok();
        c.get("empty").hit("");
    });
}

#[test]
fn one_reader_refreshes_a_stale_value_while_the_rest_use_it() {
    in_both_protocols(|c| {
        c.store_stale("k old VERSION 3");
        let refresher = c.get("k");
        let token = refresher.stale("old").granted();
        assert_eq!(refresher.version, Some(3));
        c.get("k").stale("old").tokenless();
        assert_eq!(c.fill(token, "k new VERSION 4"), "OK");
        c.get("k").hit("new");
    });
}

#[test]
fn no_such_row_can_be_stale_too() {
    in_both_protocols(|c| {
        c.call("SETNULL", format!("k FORCE PX 1 JITTER 0 GRACE {LONG}")).ok();
        pass(1);
        let read = c.get("k");
        read.is("stale").granted();
        assert_eq!(read.value, None);
        assert!(read.age > 0);
    });
}

#[test]
fn freshness_counts_from_the_start_of_the_load() {
    let (_server, mut c) = start();
    let token = c.lease("k");
    pass(50);
    assert_eq!(c.fill(token, format!("k v PX 50 GRACE {LONG}")), "OK");
    c.get("k").stale("v");
}

#[test]
fn no_hit_is_older_than_its_ttl() {
    let (_server, mut c) = start();
    c.store(format!("k v PX 100 JITTER 0 GRACE {LONG}"));
    eventually("the value turns stale", || {
        let read = c.peek("k");
        match read.status.as_str() {
            "hit" => assert!(read.age <= 100, "{read:?}"),
            _ => assert!(read.stale("v").age >= 100, "{read:?}"),
        }
        read.status == "stale"
    });
}

#[test]
fn a_value_is_gone_after_its_grace_even_while_a_lease_keeps_the_key() {
    let (_server, mut c) = start();
    let write = format!("CACHEASIDE.SET k v FORCE PX 20 GRACE {BRIEF}");
    let refresh = format!("CACHEASIDE.GET k RELOAD LEASE {LONG}");
    let token = c.atomically(&[&write, &refresh])[1].read().granted();
    pass(20 + BRIEF);
    assert_eq!(c.get("k"), bare("wait"));
    assert_eq!(c.fill(token, "k new"), "OK");
}

#[test]
fn nostale_treats_a_stale_value_as_missing() {
    in_both_protocols(|c| {
        c.store("fresh v");
        c.get("fresh NOSTALE").hit("v");
        c.store_stale("k v");
        assert_eq!(c.get("k NOSTALE").is("miss").value, None);
        assert_eq!(c.get("k NOSTALE"), bare("wait"));
        c.get("k").stale("v").tokenless();
    });
}

#[test]
fn maxage_treats_an_older_value_as_missing() {
    in_both_protocols(|c| {
        c.store("k v");
        pass(10);
        c.get(format!("k MAXAGE {LONG}")).hit("v");
        c.get("k MAXAGE 5").miss();
        assert_eq!(c.get("k MAXAGE 5"), bare("wait"));
        c.get("k").hit("v");
    });
}

#[test]
fn minversion_treats_a_lower_version_or_none_as_missing() {
    in_both_protocols(|c| {
        c.store("k v VERSION 7");
        c.get("k MINVERSION 6").hit("v");
        c.get("k MINVERSION 7").hit("v");
        c.get("k MINVERSION 8").miss();
        assert_eq!(c.get("k MINVERSION 8"), bare("wait"));
        c.get("k").hit("v");

        c.store("unversioned v");
        c.get("unversioned MINVERSION 0").miss();
    });
}

#[test]
fn reload_adds_a_token_to_a_hit_unless_a_lease_is_live() {
    in_both_protocols(|c| {
        c.store("k old");
        let token = c.get("k RELOAD").hit("old").granted();
        c.get("k RELOAD").hit("old").tokenless();
        assert_eq!(c.fill(token, "k new"), "OK");
        c.get("k RELOAD").hit("new").granted();
        c.get("cold RELOAD").miss();
    });
}

/// Watches a value age under EARLY. False if the machine stalled through the whole window.
fn early_token_comes_in_its_window(c: &mut Conn, load: i64, ttl: i64) -> bool {
    c.run("FLUSHALL").ok();
    let began = Instant::now();
    let token = c.lease("k");
    pass(load);
    assert_eq!(c.fill(token, format!("k v PX {ttl} JITTER 0")), "OK");
    let longest_load = began.elapsed().as_millis() as i64 + 2;
    let opens_at = |load: i64| ttl - (2 * load).min(ttl / 2);
    loop {
        let read = c.get("k EARLY");
        if read.status != "hit" {
            return false;
        }
        if read.token.is_some() {
            assert!(read.age >= opens_at(longest_load), "too soon: {read:?}");
            c.get("k EARLY").tokenless();
            return true;
        }
        assert!(read.age <= opens_at(load), "too late: {read:?}");
        pass(5);
    }
}

#[test]
fn early_refreshes_when_under_two_load_times_are_left() {
    let (_server, mut c) = start();
    eventually("a read falls in the window", || early_token_comes_in_its_window(&mut c, 50, 500));
}

#[test]
fn early_never_refreshes_in_the_first_half_of_the_ttl() {
    let (_server, mut c) = start();
    eventually("a read falls in the window", || early_token_comes_in_its_window(&mut c, 180, 500));
}

#[test]
fn lease_0_never_waits_and_keeps_nobody_out() {
    in_both_protocols(|c| {
        let casual = c.get("k LEASE 0").miss();
        let loader = c.lease("k");
        c.get(format!("k LEASE 0 BLOCK {LONG}")).miss();
        assert_eq!(c.extend("k", casual), 0);
        assert_eq!(c.fill(casual, "k v"), "OK");
        assert_eq!(c.extend("k", loader), 1);
    });
}

#[test]
fn a_lease_0_token_is_fenced_like_any_other() {
    for_each_fence(|_, c, fence| {
        let token = c.get("k LEASE 0").miss();
        fence(c);
        assert_eq!(c.fill(token, "k old"), "FENCED");
    });
}

#[test]
fn peek_answers_hit_stale_or_miss_and_never_wait() {
    in_both_protocols(|c| {
        assert_eq!(c.peek("k"), bare("miss"));
        let token = c.lease("k");
        assert_eq!(c.peek("k"), bare("miss"));
        assert_eq!(c.fill(token, "k v VERSION 2"), "OK");
        assert_eq!(c.peek("k").hit("v").tokenless().version, Some(2));
        c.invalidate("k SOFT");
        c.peek("k").stale("v").tokenless();
    });
}

#[test]
fn options_come_in_any_case_and_order() {
    in_both_protocols(|c| {
        let read = "cacheaside.get k early maxAge 60000 Lease 60000 nostale bound minversion 1";
        let token = c.run(read).read().miss();
        let write = format!("cacheaside.Set k v jitter 0 grace 5 Ex 60 version 1 token {token}");
        c.run(write).ok();
        c.run(read).read().hit("v");
        assert_eq!(c.run("cacheaside.invalidate k version 2 soft").int(), 1);
    });
}

#[test]
fn keys_and_values_are_bytes() {
    let every_byte: Vec<u8> = (0..=255).collect();
    let large = every_byte.repeat(4096);
    let samples: [&[u8]; 6] = [b"", b"\0", b"a\0b", b"a\0c\r\n", b"TOKEN", &every_byte];
    in_both_protocols(|c| {
        for (key, value) in samples.iter().zip(samples[1..].iter().chain([&&large[..]])) {
            let token = c.run(cmd!("CACHEASIDE.GET", key)).read().miss();
            assert_eq!(c.run(cmd!("CACHEASIDE.EXTEND", key, token)).int(), 1);
            c.run(cmd!("CACHEASIDE.SET", key, value, "TOKEN", token)).ok();
            c.run(cmd!("CACHEASIDE.GET", key)).read().hit(value);
            c.run(cmd!("CACHEASIDE.MGET", 1, key)).reads()[0].hit(value);
        }
        for key in samples {
            assert_eq!(c.run(cmd!("CACHEASIDE.INVALIDATE", key)).int(), 1);
        }
        assert_eq!(c.run("DBSIZE").int(), 0);
    });
}

#[test]
fn each_database_has_its_own_leases() {
    let (_server, mut c) = start();
    let in_zero = c.lease("k");
    c.run("SELECT 1").ok();
    c.lease("k");
    assert_eq!(c.fill(in_zero, "k wrong"), "FENCED");
    c.invalidate("k");
    c.run("FLUSHDB").ok();
    c.run("SELECT 0").ok();
    assert_eq!(c.fill(in_zero, "k v"), "OK");
}

#[test]
fn the_whole_cycle_runs_in_scripts() {
    in_both_protocols(|c| {
        let token = c.in_script("CACHEASIDE.GET k").read().miss();
        c.in_script(&format!("CACHEASIDE.SET k v TOKEN {token}")).ok();
        c.in_script("CACHEASIDE.GET k").read().hit("v");
        assert_eq!(c.in_script("CACHEASIDE.INVALIDATE k").int(), 1);
    });
}

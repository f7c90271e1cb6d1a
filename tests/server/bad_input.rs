//! Bad input gets an error that names the argument, and changes nothing.

use testkit::{Conn, Reply, cmd};

use crate::cache::*;

const HOUR: i64 = 3_600_000;
const TEN_YEARS: i64 = 3650 * 24 * HOUR;
/// Past ten years however leap days are counted.
const TOO_LONG: i64 = TEN_YEARS + 4 * 24 * HOUR;

fn state(c: &mut Conn) -> (Vec<Reply>, i64) {
    let changes = c.info("persistence").int("rdb_changes_since_last_save");
    (c.pipeline(["DEBUG DIGEST", "PEXPIRETIME k"]), changes)
}

/// Sends each line, where `$T` is a live token for the stale key `k`, and expects the word.
fn assert_refused<Line: AsRef<str>>(cases: &[(Line, &str)]) {
    in_both_protocols(|c| {
        c.store_stale("k v VERSION 1");
        let token = c.get(format!("k LEASE {LONG}")).granted();
        let before = state(c);
        for (line, word) in cases {
            let line = line.as_ref().replace("$T", &token.to_string());
            println!("{line:.80}");
            let reply = c.run(format!("CACHEASIDE.{line}"));
            assert!(reply.error().starts_with("ERR "), "{reply:?}");
            assert_names(&reply, word);
            assert_eq!(state(c), before);
        }
        assert_eq!(c.fill(token, "k new VERSION 2"), "OK");
    });
}

#[test]
fn a_missing_argument_is_refused() {
    let lines = [
        "GET",
        "MGET",
        "MGET 1",
        "PEEK",
        "SET k",
        "SETNULL",
        "MARK",
        "CHECK k",
        "EXTEND k",
        "RELEASE k",
        "FAIL k",
        "INVALIDATE",
        "HOLD",
        "INSPECT",
        "SYNC",
        "NEAR POLL 1",
        "NEAR CLOSE",
    ];
    assert_refused(&lines.map(|line| (line, "argument")));
}

#[test]
fn an_unknown_option_is_named() {
    let lines = [
        "GET cold",
        "MGET 1 cold",
        "SET k x TOKEN $T",
        "SETNULL k TOKEN $T",
        "EXTEND k $T",
        "SET k x SINCE $T",
        "RELEASE k $T",
        "FAIL k $T",
        "INVALIDATE k",
        "HOLD k EX 5",
        "SYNC k",
        "SYNCPURGE WAIT",
        "NEAR CLOSE",
        "NEAR POLL 1",
    ];
    assert_refused(&lines.map(|line| (format!("{line} BOGUS"), "BOGUS")));
}

#[test]
fn a_surplus_argument_is_refused() {
    let lines = ["PEEK k x", "RELEASE k $T x", "RELEASE k $T ALL x", "MARK k x", "INSPECT k x", "STATS a b"];
    assert_refused(&lines.map(|line| (line, "ERR")));
}

#[test]
fn a_malformed_number_names_its_option() {
    let options = [
        ("GET cold", "BLOCK LEASE MAXAGE MINVERSION NEAR"),
        ("SYNCPURGE", "PRIMARIES"),
        ("MGET 2 cold colder", "LEASE MAXAGE"),
        ("SET k x VERSION 2", "TOKEN SINCE"),
        ("SET k x SINCE $T", "BACKDATE AFTER BY HOLD VERSION MAXTTL"),
        ("SET k x TOKEN $T", "VERSION IFVERSION EX PX GRACE JITTER"),
        ("SETNULL k TOKEN $T", "VERSION IFVERSION EX PX GRACE JITTER"),
        ("EXTEND k $T", "LEASE"),
        ("FAIL k $T", "BACKOFF"),
        ("INVALIDATE k", "VERSION HOLD BY"),
        ("HOLD k", "EX PX"),
        ("HOLD k EX 5", "BY"),
        ("LEASES k", "COUNT"),
    ];
    let mut cases = Vec::new();
    for (line, names) in options {
        for name in names.split(' ') {
            for bad in ["", "soon", "-1", "1.5", "10s", "9223372036854775808"] {
                cases.push((format!("{line} {name} {bad}"), name));
            }
        }
    }
    assert_refused(&cases);
}

#[test]
fn a_malformed_token_is_named() {
    let lines = ["EXTEND k abc", "RELEASE k -1", "FAIL k 1e18"];
    assert_refused(&lines.map(|line| (line, "token")));
}

#[test]
fn a_write_without_token_version_or_force_says_so() {
    assert_refused(&[
        ("SET k x", "TOKEN"),
        ("SET k x EX 5", "VERSION"),
        ("SET k x IFVERSION 1", "FORCE"),
        ("SETNULL k", "TOKEN"),
    ]);
}

#[test]
fn options_that_make_no_sense_are_refused() {
    assert_refused(&[
        ("GET cold BLOCK 0", "BLOCK"),
        ("SET k x FORCE TOKEN $T", "FORCE"),
        ("SET k x TOKEN $T EX 5 PX 5", "PX"),
        ("SET k x TOKEN $T EX 0", "EX"),
        ("SET k x TOKEN $T PX 0", "PX"),
        ("SET k x TOKEN $T JITTER 101", "JITTER"),
        ("SET k x TOKEN $T MAXTTL 0", "MAXTTL"),
        ("SET k x SINCE 1 TOKEN $T", "TOKEN"),
        ("SET k x SINCE 1 FORCE", "FORCE"),
        ("SET k x SINCE 1 NX", "NX"),
        ("SETNULL k SINCE 1 IFVERSION 1", "IFVERSION"),
        ("SET k x SINCE 1 SINCE 2", "SINCE"),
        ("SET k x SINCE 1 BY 0", "BY"),
        ("SET k x TOKEN $T AFTER 1", "SINCE"),
        ("SET k x FORCE HOLD 1", "SINCE"),
        ("SET k x NX", "FORCE"),
        ("INVALIDATE k BY 0", "BY"),
        ("INVALIDATE k BY 1 BY 2", "BY"),
        ("EXTEND k $T LEASE 1 LEASE 2", "LEASE"),
        ("HOLD k BY 1", "PX"),
        ("HOLD k EX 5 PX 5", "PX"),
        ("HOLD k PX 0", "PX"),
        ("HOLD k", "PX"),
        ("GET cold LEASE 5 LEASE 6", "LEASE"),
        ("SET k x TOKEN $T VERSION 2 VERSION 3", "VERSION"),
        ("LEASES user:*", "*"),
        ("MGET 1 cold BLOCK 5", "BLOCK"),
        ("MGET 1 cold MINVERSION 5", "MINVERSION"),
        ("MGET 0 cold", "numkeys"),
        ("MGET -1 cold", "numkeys"),
        ("MGET many cold", "numkeys"),
        ("MGET 3 cold colder", "numkeys"),
    ]);
}

#[test]
fn times_past_their_limit_are_refused() {
    let over = HOUR + 1;
    assert_refused(&[
        (format!("GET cold LEASE {over}"), "LEASE"),
        (format!("GET cold BLOCK {over}"), "BLOCK"),
        (format!("MGET 1 cold LEASE {over}"), "LEASE"),
        (format!("EXTEND k $T LEASE {over}"), "LEASE"),
        (format!("FAIL k $T BACKOFF {over}"), "BACKOFF"),
        (format!("HOLD k PX {over}"), "PX"),
        ("HOLD k EX 3601".into(), "EX"),
        (format!("SET k x TOKEN $T PX {TOO_LONG}"), "PX"),
        (format!("SET k x TOKEN $T EX {}", TOO_LONG / 1000), "EX"),
        (format!("SET k x TOKEN $T EX {}", i64::MAX), "EX"),
        (format!("SET k x TOKEN $T GRACE {TOO_LONG}"), "GRACE"),
        (format!("SET k x TOKEN $T MAXTTL {TOO_LONG}"), "MAXTTL"),
    ]);
}

#[test]
fn times_at_their_limit_are_accepted() {
    let (_server, mut c) = start();
    let token = c.get(format!("k LEASE {HOUR} BLOCK {HOUR}")).miss();
    assert_eq!(c.call("EXTEND", format!("k {token} LEASE {HOUR}")).int(), 1);
    assert_eq!(c.fail("k", token, HOUR), 1);
    assert!(c.call("HOLD", "held EX 3600").to::<u64>() > 0);
    let write = format!("SET old v FORCE JITTER 0 PX {TEN_YEARS} GRACE {TEN_YEARS}");
    c.assert_lifetime(&write, 2 * TEN_YEARS..=2 * TEN_YEARS);
    c.get("old").hit("v");
}

#[test]
fn a_key_has_at_most_4096_bytes() {
    let lines = [
        "GET $K",
        "MGET 2 cold $K",
        "PEEK $K",
        "MARK $K",
        "SET $K v FORCE",
        "SETNULL $K FORCE",
        "INVALIDATE $K VERSION 1",
        "HOLD $K EX 5",
    ];
    assert_refused(&lines.map(|line| (line.replace("$K", &"k".repeat(4097)), "4096")));

    let (_server, mut c) = start();
    let longest = "k".repeat(4096);
    let token = c.lease(&longest);
    assert_eq!(c.fill(token, format!("{longest} v")), "OK");
}

#[test]
fn a_write_has_at_most_1024_tags_of_1024_bytes() {
    let tags = |count| (0..count).map(|n| format!(" TAG {n}")).collect::<String>();
    assert_refused(&[
        (format!("SET k x TOKEN $T{}", tags(1025)), "1024"),
        (format!("SET k x TOKEN $T TAG {}", "t".repeat(1025)), "1024"),
    ]);

    let (_server, mut c) = start();
    c.store(format!("k v{} TAG {}", tags(1023), "t".repeat(1024)));
    c.get("k").hit("v");
}

#[test]
fn an_mget_has_at_most_10000_keys() {
    let keys = |count| (0..count).fold(format!("{count}"), |line, n| line + &format!(" {n}"));
    assert_refused(&[(format!("MGET {}", keys(10_001)), "10000")]);

    let (_server, mut c) = start();
    assert_eq!(c.mget(keys(10_000)).len(), 10_000);
}

#[test]
fn a_key_has_at_most_1024_holds() {
    let (_server, mut c) = start();
    let holds: Vec<_> = (0..1024).map(|_| c.hold("k")).collect();
    let before = state(&mut c);
    let refusal = c.call("HOLD", "k EX 60").error();
    assert!(refusal.starts_with("MAXHOLDS") && refusal.contains("1024"), "{refusal}");
    assert_eq!(state(&mut c), before);
    c.invalidate(format!("k HOLD {}", holds[0]));
    c.hold("k");
}

#[test]
fn an_error_that_quotes_the_input_stays_one_reply() {
    in_both_protocols(|c| {
        for junk in [&b"x\r\n+OK\r\n"[..], b"\0", b"\xff\xfe", b"%s%n", b"", &[b'x'; 100_000]] {
            assert!(c.run(cmd!("CACHEASIDE.GET", "k", junk)).is_error());
            assert!(c.run(cmd!("CACHEASIDE.GET", "k", "LEASE", junk)).is_error());
            assert_eq!(c.run("PING").status(), "PONG");
        }
    });
}

#[test]
fn a_key_of_another_type_gets_wrongtype_and_is_left_alone() {
    let lines = [
        "GET k",
        "GET k BLOCK 10",
        "PEEK k",
        "SET k v FORCE",
        "SET k v TOKEN 1",
        "SETNULL k VERSION 1",
        "EXTEND k 1",
        "RELEASE k 1",
        "FAIL k 1",
        "INVALIDATE k",
        "INVALIDATE k SOFT VERSION 1",
        "HOLD k EX 5",
        "INSPECT k",
    ];
    in_both_protocols(|c| {
        for create in ["SET k v", "HSET k f v", "RPUSH k v", "XADD k * f v"] {
            c.pipeline(["DEL k", create]);
            let before = state(c);
            for line in lines {
                println!("{create}; {line}");
                let error = c.run(format!("CACHEASIDE.{line}")).error();
                assert!(error.starts_with("WRONGTYPE "), "{error}");
            }
            assert_eq!(state(c), before);
        }
    });
}

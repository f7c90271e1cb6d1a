//! Policy fields other than the load limits, and how prefixes combine.

use testkit::cmd;

use crate::cache::*;

#[test]
fn each_field_comes_from_the_longest_prefix_that_sets_it() {
    let (_server, mut c) = start_with_policies(
        r#"{
            "":          {"ttl-ms": 100000, "jitter-percent": 0},
            "user:":     {"ttl-ms": 200000, "grace-ms": 10000},
            "user:vip:": {"grace-ms": 50000},
            "user:a":    {"ttl-ms": 400000}
        }"#,
    );
    for (key, lifetime) in [
        ("order:1", 100_000),
        ("user", 100_000),
        ("USER:1", 100_000),
        ("user:", 210_000),
        ("user:b", 210_000),
        ("user:vip", 210_000),
        ("user:vip:1", 250_000),
        ("user:z", 210_000),
        ("user:ab", 410_000),
    ] {
        c.assert_lifetime(&format!("SET {key} v FORCE"), lifetime..=lifetime);
    }
}

#[test]
fn a_commands_option_overrides_the_policy() {
    let (_server, mut c) = start_with_policies(
        r#"{"": {"ttl-ms": 100000, "grace-ms": 10000, "jitter-percent": 90,
                 "lease-ms": 1, "backoff-ms": 1}}"#,
    );
    c.assert_lifetime("SET a v FORCE JITTER 0 EX 500", 510_000..=510_000);
    c.assert_lifetime("SET b v FORCE JITTER 0 GRACE 0", 100_000..=100_000);
    let token = c.lease("k");
    pass(5);
    assert_eq!(c.get("k"), bare("wait"));
    c.fail("k", token, LONG);
    pass(5);
    assert_eq!(c.get("k"), bare("unavailable"));
}

#[test]
fn no_such_row_has_its_own_ttl_and_no_grace_from_the_policy() {
    let (_server, mut c) = start_with_policies(
        r#"{"": {"ttl-ms": 900000, "null-ttl-ms": 70000, "grace-ms": 10000, "jitter-percent": 0}}"#,
    );
    c.assert_lifetime("SETNULL a FORCE", 70_000..=70_000);
    c.assert_lifetime("SETNULL b FORCE GRACE 5000", 75_000..=75_000);
}

#[test]
fn grace_ms_serves_a_value_as_stale_after_ttl_ms() {
    let (_server, mut c) = start_with_policies(r#"{"": {"ttl-ms": 5, "grace-ms": 600000}}"#);
    c.store("k v");
    pass(5);
    c.get("k").stale("v");
}

#[test]
fn jitter_percent_sets_the_spread() {
    let (_server, mut c) = start_with_policies(r#"{"": {"jitter-percent": 50}}"#);
    let ttls = (0..100).map(|_| {
        c.assert_lifetime("SET k v FORCE EX 100000", 50_000_000..=100_000_000);
        c.run("TTL k").int()
    });
    assert!(ttls.min().unwrap() < 70_000);
}

#[test]
fn lease_ms_and_backoff_ms_apply_under_their_prefix() {
    let (_server, mut c) = start_with_policies(r#"{"quick:": {"lease-ms": 1}, "fragile:": {"backoff-ms": 600000}}"#);
    c.get("quick:1").miss();
    c.get("other").miss();
    let token = c.lease("fragile:1");
    c.call("FAIL", format!("fragile:1 {token}"));
    pass(BRIEF);
    let token = c.lease("quick:1");
    assert_eq!(c.extend("quick:1", token), 1);
    assert_eq!(c.get("other"), bare("wait"));
    assert_eq!(c.get("fragile:1"), bare("unavailable"));
}

#[test]
fn a_prefix_matches_bytes_of_any_key() {
    let (_server, mut c) = start_with_policies(r#"{"用户:": {"bypass": true}, "a?c": {"bypass": true}}"#);
    let key = ["用户:".as_bytes(), b"\xff\0"].concat();
    c.run(cmd!("CACHEASIDE.SET", key, "v", "FORCE")).ok();
    c.run(cmd!("CACHEASIDE.GET", key)).read().miss();
    c.store("abc v");
    c.get("abc").hit("v");
}

#[test]
fn bypass_sends_every_read_to_the_source_without_waiting() {
    let (_server, mut c) = start();
    c.store("off:1 v");
    c.store("off:except:1 v");
    c.lease("off:loading");
    let policies = r#"{"off:": {"bypass": true, "max-loads": 1}, "off:except:": {"bypass": false}}"#;
    c.configure("policies", policies).ok();
    for _ in 0..2 {
        c.get("off:1").miss();
        c.get(format!("off:loading BLOCK {LONG}")).miss();
        c.mget("1 off:1")[0].miss();
    }
    c.get("off:except:1").hit("v");
    c.configure("policies", "{}").ok();
    c.get("off:1").hit("v");
}

#[test]
fn invalidations_go_on_under_bypass() {
    let (_server, mut c) = start();
    c.store("k old");
    c.configure("policies", r#"{"": {"bypass": true}}"#).ok();
    let token = c.get("k").miss();
    assert_eq!(c.invalidate("k"), 1);
    assert_eq!(c.fill(token, "k old"), "FENCED");
    c.configure("policies", "{}").ok();
    c.get("k").miss();
}

#[test]
fn switching_bypass_on_frees_those_already_waiting() {
    let (server, mut c) = start();
    c.lease("k");
    let waiters = Waiter::queue::<2>(&server, "k");
    c.configure("policies", r#"{"": {"bypass": true}}"#).ok();
    for mut waiter in waiters {
        waiter.answer().miss();
    }
}

#[test]
fn the_right_one_of_a_thousand_policies_applies() {
    let policy = |n| format!(r#""p{n}:": {{"ttl-ms": {n}00000, "jitter-percent": 0}}"#);
    let policies: Vec<_> = (1..=1000).map(policy).collect();
    let (_server, mut c) = start_with_policies(&format!("{{{}}}", policies.join(",")));
    for n in [1, 10, 100, 101, 999, 1000] {
        c.assert_lifetime(&format!("SET p{n}:k v FORCE"), n * 100_000..=n * 100_000);
    }
}

#[test]
fn a_prefix_or_a_field_that_is_named_twice_is_refused() {
    let (_server, mut c) = start();
    for (json, name) in [
        (r#"{"user:": {"ttl-ms": 5}, "other:": {}, "user:": {"max-loads": 1}}"#, "'user:' is given twice"),
        (r#"{"a": {}, "\u0061": {}}"#, "'a' is given twice"),
        (r#"{"user:": {"ttl-ms": 5, "ttl-ms": 6}}"#, "'ttl-ms' is given twice in policy 'user:'"),
    ] {
        assert_names(&c.configure("policies", json), name);
    }
}

#[test]
fn an_entry_that_a_purge_emptied_takes_the_policy_of_its_new_name() {
    let (_server, mut c) = start_with_policies(r#"{"a:": {}, "b:": {}}"#);
    c.lease("a:1");
    let steps = ["CACHEASIDE.PURGE PREFIX a:", "CACHEASIDE.PEEK a:1", "RENAME a:1 b:1", "CACHEASIDE.INSPECT b:1"];
    assert_eq!(c.atomically(&steps)[3].map()["policy"].text(), "b:");
}

//! INSPECT, LEASES, STATS and INFO.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use testkit::redis::Value as Resp;
use testkit::{Conn, Protocol, Server, cmd, eventually};

use crate::cache::*;

type Numbers = BTreeMap<String, i64>;

fn inspect(c: &mut Conn, key: &str) -> Value {
    serde_json::from_str(&c.call("INSPECT", format!("{key} JSON")).text()).unwrap()
}

/// Key, age, client and waiters.
fn leases(c: &mut Conn, args: &str) -> Vec<(String, i64, i64, i64)> {
    c.call("LEASES", args).items().iter().map(|row| row.to()).collect()
}

fn leased_keys(c: &mut Conn, args: &str) -> Vec<String> {
    leases(c, args).into_iter().map(|row| row.0).collect()
}

fn stats(c: &mut Conn, prefix: &str) -> BTreeMap<String, Numbers> {
    c.call("STATS", prefix).map().into_iter().map(|(prefix, numbers)| (prefix, numbers.to())).collect()
}

fn totals(c: &mut Conn) -> Numbers {
    let info = c.info("cacheaside");
    info.0.keys().map(|field| (field.strip_prefix("cacheaside_").unwrap().into(), info.int(field))).collect()
}

/// Asserts the totals whose names start with `family`: those not listed must be zero.
#[track_caller]
fn assert_totals(c: &mut Conn, family: &str, expected: &[(&str, i64)]) {
    let mut seen = totals(c);
    seen.retain(|name, count| name.starts_with(family) && *count != 0);
    assert_eq!(seen, expected.iter().map(|(name, count)| (format!("{family}{name}"), *count)).collect());
}

#[test]
fn inspect_shows_the_whole_envelope() {
    in_both_protocols(|c| {
        c.configure("policies", r#"{"user:": {"jitter-percent": 0}}"#).ok();
        let token = c.lease("user:1");
        pass(10);
        c.fill(token, format!("user:1 Ada VERSION {} EX 600 GRACE 90000 TAG a TAG b", i64::MAX));
        let token = c.get(format!("user:1 RELOAD LEASE {LONG}")).granted();

        let shown = inspect(c, "user:1");
        for (field, expected) in [
            ("state", json!("fresh")),
            ("value", json!("Ada")),
            ("version", json!(i64::MAX.to_string())),
            ("ttl_ms", json!(600_000)),
            ("tags", json!(["a", "b"])),
            ("holds", json!([])),
            ("tokens", json!(1)),
            ("policy", json!("user:")),
        ] {
            assert_eq!(shown[field], expected, "{field}");
        }
        assert_eq!(shown["lease"]["token"], token.to_string());
        assert_eq!(shown["lease"]["client"], c.id());
        let ms = |field: &str| shown[field].as_i64().unwrap();
        assert!((10..=ms("age_ms")).contains(&ms("load_ms")));
        assert_eq!(ms("fresh_left_ms"), 600_000 - ms("age_ms"));
        assert_eq!(ms("gone_in_ms"), ms("fresh_left_ms") + ms("load_ms") + 90_000);

        let map = c.call("INSPECT", "user:1").map();
        assert!(map.keys().eq(shown.as_object().unwrap().keys().collect::<BTreeSet<_>>()));
        assert_eq!(map["value"].text(), "Ada");
        assert_eq!(map["lease"].map()["token"].bulk().unwrap(), token.to_string().as_bytes());
    });
}

#[test]
fn inspect_shows_why_a_key_is_not_filling() {
    let (server, mut c) = start();
    let hold = c.hold("held");
    assert_eq!(inspect(&mut c, "held")["holds"][0]["token"], hold.to_string());

    c.invalidate("announced VERSION 8");
    let shown = inspect(&mut c, "announced");
    assert_eq!([&shown["state"], &shown["remembered_version"]], ["empty", "8"]);
    assert_eq!(shown["version_required"], 1);

    let token = c.lease("failing");
    let _waiters = Waiter::queue::<2>(&server, "failing");
    assert_eq!(inspect(&mut c, "failing")["waiters"], 2);
    c.fail("failing", token, LONG);
    assert!(inspect(&mut c, "failing")["backoff_left_ms"].as_i64().unwrap() > 0);
}

#[test]
fn inspect_tells_nothing_from_no_such_row_and_keeps_bytes_intact() {
    in_both_protocols(|c| {
        assert!(c.call("INSPECT", "absent").is_nil());
        c.call("SETNULL", "null FORCE").ok();
        let shown = inspect(c, "null");
        assert_eq!([&shown["state"], &shown["value"]], [&json!("fresh"), &Value::Null]);

        let awkward = "\"}\\\n\0用户";
        for (bytes, json) in [(awkward.as_bytes(), json!(awkward)), (b"\xff\0", json!({"hex": "ff00"}))] {
            c.run(cmd!("CACHEASIDE.SET", "k", bytes, "FORCE", "TAG", bytes)).ok();
            assert_eq!(c.call("INSPECT", "k").map()["value"].bulk().unwrap(), bytes);
            let shown = inspect(c, "k");
            assert_eq!([&shown["value"], &shown["tags"][0]], [&json, &json]);
        }
    });
}

#[test]
fn inspect_counts_as_no_read_and_does_not_warm_the_key() {
    let (_server, mut c) = start_with("maxmemory-policy allkeys-lfu\nlfu-log-factor 0\nlfu-decay-time 0");
    c.store_stale("k v");
    let frequency = c.run("OBJECT FREQ k");
    assert_eq!(inspect(&mut c, "k")["state"], "stale");
    assert_eq!(c.run("OBJECT FREQ k"), frequency);
    assert_totals(&mut c, "reads_", &[]);
    assert_totals(&mut c, "leases_", &[]);
}

#[test]
fn inspect_and_stats_are_real_maps_in_resp3() {
    let server = Server::start();
    let mut c = server.connect_with(Protocol::Resp3);
    c.store("k v");
    for reply in [c.call("INSPECT", "k"), c.call("STATS", "")] {
        assert!(matches!(reply.0, Resp::Map(_)), "{reply:?}");
    }
}

#[test]
fn leases_lists_running_loads_oldest_first() {
    let (server, mut c) = start();
    assert_eq!(leases(&mut c, ""), []);
    let mut other = server.connect();
    c.lease("user:2");
    other.overdue_lease("order:1");
    c.get("casual LEASE 0").miss();
    let token = c.lease("user:1");
    let _waiters = Waiter::queue::<2>(&server, "user:1");

    let rows = leases(&mut c, "");
    let without_age: Vec<_> = rows.iter().map(|(key, _, client, waiters)| (key.as_str(), *client, *waiters)).collect();
    assert_eq!(without_age, [("user:2", c.id(), 0), ("order:1", other.id(), 0), ("user:1", c.id(), 2)]);
    assert!(rows[0].1 > rows[2].1);
    assert_eq!(leased_keys(&mut c, "user:"), ["user:2", "user:1"]);
    assert_eq!(leased_keys(&mut c, "COUNT 2"), ["user:2", "order:1"]);
    assert_eq!(leased_keys(&mut c, "order: count 1"), ["order:1"]);

    c.fill(token, "user:1 v");
    assert_eq!(leased_keys(&mut c, "user:"), ["user:2"]);
    c.run("SELECT 1").ok();
    assert_eq!(leases(&mut c, ""), []);
}

#[test]
fn leases_lists_a_hundred_unless_asked_for_more() {
    in_both_protocols(|c| {
        c.pipeline((0..150).map(|n| format!("CACHEASIDE.GET {n}")));
        assert_eq!(leases(c, "").len(), 100);
        assert_eq!(leases(c, "COUNT 1000").len(), 150);
    });
}

#[test]
fn each_read_is_counted_once_under_the_status_that_it_got() {
    let (server, mut c) = start();
    c.store("fresh v");
    c.store_stale("stale v");
    let token = c.lease("k");
    c.mget("4 fresh fresh stale k");
    c.peek("fresh");
    c.get("k BLOCK 1").is("wait");
    let mut waiter = Waiter::on(&server, "k");
    c.fail("k", token, LONG);
    waiter.answer().is("unavailable");
    let expected = [("hit", 3), ("stale", 1), ("miss", 1), ("wait", 2), ("unavailable", 1), ("blocked", 2)];
    assert_totals(&mut c, "reads_", &expected);
}

#[test]
fn write_outcomes_invalidations_and_holds_are_counted() {
    let (_server, mut c) = start();
    let outcomes = [("ok", 1), ("fenced", 2), ("outdated", 3), ("conflict", 4)];
    let writes = ["VERSION 5", "TOKEN 1", "VERSION 4", "VERSION 6 IFVERSION 1"];
    for ((_, times), write) in outcomes.iter().zip(writes) {
        c.pipeline((0..*times).map(|_| format!("CACHEASIDE.SET k v {write}")));
    }
    assert_totals(&mut c, "writes_", &outcomes);
    c.invalidate("k");
    c.invalidate("absent SOFT");
    assert_totals(&mut c, "invalidations", &[("", 2)]);
    c.hold("k");
    assert_totals(&mut c, "holds", &[("", 1)]);
}

#[test]
fn each_way_that_a_lease_ends_is_counted() {
    let (server, mut c) = start();
    let [written, released, failed] = ["written", "released", "failed"].map(|key| c.lease(key));
    c.fill(written, "written v");
    c.release("released", released);
    c.fail("failed", failed, 1);
    c.overdue_lease("overdue");
    server.connect().lease("bound BOUND");
    c.lease("running");
    eventually("two loads are overdue", || totals(&mut c)["loads_overdue"] == 2);
    assert_totals(&mut c, "loads_", &[("running", 1), ("overdue", 2)]);
    let ends = [("written", 1), ("released", 1), ("failed", 1), ("ran_out", 1), ("disconnected", 1)];
    assert_totals(&mut c, "leases_", &[&ends[..], &[("granted", 6)]].concat());
}

#[test]
fn leases_that_the_module_gives_up_on_are_counted() {
    let (server, mut c) = start_with("cacheaside.remember-ms 1\ncacheaside.max-leases 2");
    c.overdue_lease("abandoned");
    eventually("it is forgotten", || totals(&mut c)["leases_forgotten"] == 1);
    for key in ["a", "b", "c"] {
        c.lease(key);
    }
    server.replicate(&Server::start());
    let expected = [("granted", 4), ("ran_out", 1), ("forgotten", 1), ("evicted", 1), ("demoted", 2)];
    assert_totals(&mut c, "leases_", &expected);
    assert_totals(&mut c, "loads_", &[]);
}

#[test]
fn load_times_are_given_as_percentiles() {
    let (_server, mut c) = start();
    let slow = c.lease("slow");
    let began = c.now();
    for n in 0..19 {
        let token = c.lease(n);
        c.fill(token, format!("{n} v"));
    }
    let all_the_quick_ones = c.now() - began + 2;
    pass(all_the_quick_ones + 50);
    c.fill(slow, "slow v");

    let totals = totals(&mut c);
    let [p50, p90, p99, max, sum] = ["p50", "p90", "p99", "max", "sum"].map(|n| totals[&format!("load_ms_{n}")]);
    assert!(p50 <= p90 && p90 <= all_the_quick_ones, "{totals:?}");
    assert!(p99 > all_the_quick_ones + 50 && max == p99, "{totals:?}");
    assert!(sum > all_the_quick_ones + 50, "{totals:?}");
}

#[test]
fn stats_splits_the_totals_by_policy() {
    in_both_protocols(|c| {
        c.configure("policies", r#"{"user:": {}, "user:vip:": {}, "order:": {}}"#).ok();
        c.mget("6 other user:1 user:2 user:vip:1 user:vip:2 user:vip:3");
        let by_policy = stats(c, "");
        let misses: Vec<_> = by_policy.iter().map(|(prefix, n)| (prefix.as_str(), n["reads_miss"])).collect();
        assert_eq!(misses, [("", 1), ("order:", 0), ("user:", 2), ("user:vip:", 3)]);
        let totals = totals(c);
        for field in by_policy[""].keys() {
            assert_eq!(by_policy.values().map(|numbers| numbers[field]).sum::<i64>(), totals[field], "{field}");
        }
        assert!(stats(c, "user").keys().eq(["user:", "user:vip:"]));
        assert!(stats(c, "user:42").keys().eq(["user:"]));
    });
}

#[test]
fn changing_the_policies_keeps_the_counts_of_those_that_stay() {
    let (_server, mut c) = start_with_policies(r#"{"kept:": {}, "removed:": {}}"#);
    let [kept, removed] = ["kept:1", "removed:1"].map(|key| c.lease(key));
    c.configure("policies", r#"{"kept:": {"ttl-ms": 5000}}"#).ok();
    assert_eq!(stats(&mut c, "kept:")["kept:"]["loads_running"], 1);
    c.release("kept:1", kept);
    c.release("removed:1", removed);
    let numbers = &stats(&mut c, "kept:")["kept:"];
    assert_eq!([numbers["reads_miss"], numbers["loads_running"]], [1, 0]);
    assert_totals(&mut c, "loads_", &[]);
    assert_totals(&mut c, "reads_", &[("miss", 2)]);
}

#[test]
fn waiters_that_disconnect_and_leases_that_are_abandoned_leave_nothing_behind() {
    let (server, mut c) = start_with("cacheaside.remember-ms 1\nhz 100");
    let idle = totals(&mut c)["memory_bytes"];
    let token = c.lease("k");
    let readers = crowd(&server, 100, "k");
    let busy = totals(&mut c);
    assert_eq!(busy["waiters"], 100);
    assert!(busy["memory_bytes"] > idle);
    drop(readers);
    eventually("the waiters are gone", || totals(&mut c)["waiters"] == 0);

    c.release("k", token);
    c.pipeline((0..2000).map(|n| format!("CACHEASIDE.GET {n} LEASE 20")));
    eventually("the leases and their keys are gone", || {
        let now = totals(&mut c);
        now["tokens"] == 0 && now["entries"] == 0 && now["memory_bytes"] < busy["memory_bytes"]
    });
    assert_totals(&mut c, "loads_", &[]);
}

#[test]
fn every_field_is_documented() {
    let (_server, mut c) = start();
    c.store("k v");
    let read = |page| std::fs::read_to_string(format!("{}/docs/{page}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let docs = read("monitoring.md") + &read("commands.md");
    let fields = totals(&mut c).into_keys().chain(c.call("INSPECT", "k").map().into_keys());
    let missing: Vec<_> = fields.filter(|field| !docs.contains(&format!("`{field}`"))).collect();
    assert!(missing.is_empty(), "undocumented: {missing:?}");
}

//! The existence filter hides only rows that do not exist, and fails open.

use testkit::{Conn, Reply, Server, cmd, eventually};

use crate::bulk::*;
use crate::cache::*;

/// So low that no test meets a false positive, whatever the seed.
const EXACT: &str = "1000 ERROR 0.000000001";

pub trait Filter: Cache {
    #[track_caller]
    fn begin(&mut self, prefix: &str) -> String {
        self.call("FILTER", format!("BEGIN {prefix} {EXACT}")).text()
    }

    #[track_caller]
    fn add(&mut self, id: &str, keys: &str) {
        self.call("FILTER", format!("ADD {id} {keys}")).ok();
    }

    #[track_caller]
    fn commit(&mut self, id: &str) {
        self.call("FILTER", format!("COMMIT {id} PX {LONG}")).ok();
    }

    /// A filter of `user:` that knows `user:1`.
    #[track_caller]
    fn build(&mut self) {
        let id = self.begin("user:");
        self.add(&id, "user:1");
        self.commit(&id);
        assert!(self.hides("user:404"));
    }

    /// One field of the only filter in FILTER LIST.
    #[track_caller]
    fn listed(&mut self, field: &str) -> Reply {
        let filters = self.call("FILTER", "LIST").items();
        assert_eq!(filters.len(), 1);
        filters[0].map()[field].clone()
    }

    /// Whether a read is told "no such row". Otherwise it must be sent to the source.
    #[track_caller]
    fn hides(&mut self, key: &str) -> bool {
        let read = self.get(key);
        assert_eq!(read.value, None);
        if read.status != "hit" {
            self.release(key, read.miss());
        }
        read.status == "hit"
    }
}

impl Filter for Conn {}

fn start_filtered() -> (Server, Conn) {
    let (server, mut c) = start();
    c.build();
    (server, c)
}

#[test]
fn an_unknown_key_is_a_hit_with_nil_aged_from_begin_and_allocates_nothing() {
    let (_server, mut c) = start();
    let id = c.begin("user:");
    pass(20);
    c.commit(&id);
    let reads = [c.get("user:404"), c.peek("user:404"), c.mget("1 user:404").remove(0)];
    for read in reads {
        read.is("hit").tokenless();
        assert_eq!((read.value, read.version), (None, None));
        assert!(read.age >= 20);
    }
    assert_eq!(c.keys(), 0);
    assert_eq!(c.info("persistence").int("rdb_changes_since_last_save"), 0);
}

#[test]
fn known_keys_other_prefixes_and_other_databases_go_to_the_source() {
    let (_server, mut c) = start_filtered();
    assert!(!c.hides("user:1"));
    assert!(!c.hides("order:404"));
    assert!(!c.hides("user"));
    c.run("SELECT 1").ok();
    assert!(!c.hides("user:404"));
}

#[test]
fn a_key_that_has_an_entry_is_answered_from_it() {
    let (_server, mut c) = start();
    c.store("user:cached v");
    c.lease("user:loading");
    c.build();
    c.get("user:cached").hit("v");
    c.get("user:loading").is("wait");
    c.run("SET user:string v").ok();
    assert_names(&c.call("GET", "user:string"), "WRONGTYPE");
}

#[test]
fn minversion_reload_maxage_and_bypass_go_past_the_filter() {
    let (_server, mut c) = start_filtered();
    pass(5);
    c.get("user:2 MINVERSION 1").miss();
    c.get("user:3 RELOAD").miss();
    c.get("user:4 MAXAGE 1").miss();
    c.configure("policies", r#"{"user:": {"bypass": true}}"#).ok();
    c.get("user:5").miss();
}

#[test]
fn a_missing_or_half_built_filter_sends_reads_to_the_source() {
    let (_server, mut c) = start();
    assert!(!c.hides("user:2"));
    let id = c.begin("user:");
    c.add(&id, "user:1");
    assert!(!c.hides("user:2"));
    c.commit(&id);
    assert!(c.hides("user:2"));
    assert_eq!(c.call("FILTER", "DROP user:").int(), 1);
    assert!(!c.hides("user:2"));
    assert_eq!(c.call("FILTER", "DROP user:").int(), 0);
}

#[test]
fn commit_swaps_out_the_old_filter_which_answers_until_then() {
    let (_server, mut c) = start_filtered();
    let id = c.begin("user:");
    c.add(&id, "user:2");
    assert!(c.hides("user:3") && !c.hides("user:1"));
    c.commit(&id);
    assert!(c.hides("user:1") && !c.hides("user:2"));
    assert_eq!(c.listed("id").text(), id);
}

/// Each tells the cache that the row `user:new` may exist.
const NEWS: [&str; 8] = [
    "CACHEASIDE.INVALIDATE user:new",
    "CACHEASIDE.INVALIDATE user:new SOFT",
    "CACHEASIDE.INVALIDATE user:new VERSION 1",
    "CACHEASIDE.INVALIDATE user:new HOLD 1",
    "CACHEASIDE.SET user:new v FORCE",
    "CACHEASIDE.SET user:new v VERSION 1",
    "CACHEASIDE.SETNULL user:new FORCE",
    "CACHEASIDE.HOLD user:new EX 600",
];

#[test]
fn every_invalidation_write_and_hold_adds_its_key_to_filters_and_builds() {
    let (_server, mut c) = start();
    for news in NEWS {
        c.build();
        let (id, wider) = (c.begin("user:"), c.begin("u"));
        c.at_once(&[news, "DEL user:new"]);
        assert!(!c.hides("user:new"), "{news}");
        c.commit(&id);
        c.commit(&wider);
        assert!(!c.hides("user:new"), "{news}, during a build");
        assert_eq!(c.call("FILTER", "DROP u").int(), 1);
    }
}

#[test]
fn a_hold_from_before_begin_adds_its_key_when_it_runs_out() {
    let (_server, mut c) = start_with("cacheaside.remember-ms 1");
    let hold = format!("CACHEASIDE.HOLD user:new PX {BRIEF}");
    let begin = format!("CACHEASIDE.FILTER BEGIN user: {EXACT}");
    let id = c.atomically(&[&hold, &begin])[1].text();
    c.commit(&id);
    eventually("the hold runs out", || !c.exists("user:new"));
    assert!(!c.hides("user:new"));
}

/// A filter that began during a hold of `user:new`, whose entry has expired by the end of `keep_expired_keys`.
fn outlast_a_hold(c: &mut Conn, keep_expired_keys: &str) {
    let hold = format!("CACHEASIDE.HOLD user:new PX {BRIEF}");
    let begin = format!("CACHEASIDE.FILTER BEGIN user: {EXACT}");
    c.run("DEBUG SET-ACTIVE-EXPIRE 0").ok();
    let id = c.atomically(&[&hold, &begin])[1].text();
    c.commit(&id);
    c.run(keep_expired_keys).ok();
    eventually("the hold runs out", || !c.exists("user:new"));
}

#[test]
fn a_hold_that_runs_out_in_a_pause_hides_no_row() {
    let (_server, mut c) = start_with("cacheaside.remember-ms 1");
    outlast_a_hold(&mut c, &format!("CLIENT PAUSE {LONG} WRITE"));
    c.peek("user:new").is("miss");
    c.run("CLIENT UNPAUSE").ok();
    assert!(!c.hides("user:new") && c.hides("user:404"));
}

#[test]
fn a_hold_that_runs_out_in_valkeys_import_mode_hides_no_row() {
    for (config, line) in [("RENAMED", "rename-command CONFIG RENAMED"), ("CONFIG", "")] {
        let (_server, mut c) = start_with(format!("cacheaside.remember-ms 1\n{line}"));
        if c.run(format!("{config} GET import-mode")).items().is_empty() {
            return;
        }
        outlast_a_hold(&mut c, &format!("{config} SET import-mode yes"));
        c.peek("user:new").is("miss");
        assert!(!c.hides("user:new") && c.hides("user:404"));
    }
}

#[test]
fn del_and_a_tag_purge_add_nothing() {
    let (_server, mut c) = start_filtered();
    c.at_once(&["DEL user:404", "CACHEASIDE.PURGE TAG user:404"]);
    assert!(c.hides("user:404"));
}

#[test]
fn an_overfull_filter_hides_no_key_that_it_was_told_of() {
    let (_server, mut c) = start();
    let id = c.call("FILTER", "BEGIN user: 100").text();
    c.repeat(500, &format!("FILTER ADD {id} user:added#"));
    c.commit(&id);
    c.repeat(500, "INVALIDATE user:inserted#");
    for line in ["PEEK user:added#", "PEEK user:inserted#"] {
        assert!(c.flood(500, line).iter().all(|reply| reply.read().status == "miss"));
    }
}

#[test]
fn about_one_unknown_key_in_a_hundred_gets_through_by_default() {
    let (_server, mut c) = start();
    let id = c.call("FILTER", "BEGIN user: 10000").text();
    c.repeat(10_000, &format!("FILTER ADD {id} user:#"));
    c.commit(&id);
    c.repeat(20_000, "GET user:x#");
    // Each one that gets through leaves a lease. 200 are expected, give or take 15.
    let through = c.keys();
    assert!((100..320).contains(&through), "{through}");
}

/// Each could make the filter miss an insert.
const DOUBTS: [(&[&str], &str); 9] = [
    (&["FLUSHDB"], "flush"),
    (&["FLUSHALL ASYNC"], "flush"),
    (&["SWAPDB 0 1"], "swapdb"),
    (&["SWAPDB 0 1", "SWAPDB 1 0"], "swapdb"),
    (&["DEBUG RELOAD"], "flush"),
    (&["CACHEASIDE.PURGE PREFIX user:"], "purge"),
    (&["CACHEASIDE.PURGE PREFIX u"], "purge"),
    (&["CACHEASIDE.PURGE PREFIX user:4 SOFT"], "purge"),
    (&["SELECT 1", "CACHEASIDE.PURGE PREFIX user:", "SELECT 0"], "purge"),
];

#[test]
fn any_doubt_stops_the_filter_until_it_is_rebuilt() {
    let (_server, mut c) = start();
    for (doubt, reason) in DOUBTS {
        c.build();
        c.at_once(doubt);
        assert_eq!(c.listed("stopped_by").text(), reason);
        assert!(!c.hides("user:404"), "{doubt:?}");
        c.run("SELECT 1").ok();
        assert!(!c.hides("user:404"), "{doubt:?}");
        c.run("SELECT 0").ok();
    }
}

#[test]
fn any_doubt_spoils_a_build_under_way() {
    let (_server, mut c) = start();
    for (doubt, _) in DOUBTS {
        let id = c.begin("user:");
        c.at_once(doubt);
        assert!(c.call("FILTER", format!("COMMIT {id} EX 600")).is_error(), "{doubt:?}");
        assert!(!c.hides("user:404"), "{doubt:?}");
    }
}

#[test]
fn what_happens_to_other_prefixes_and_databases_is_no_doubt() {
    let (_server, mut c) = start_filtered();
    c.at_once(&["CACHEASIDE.PURGE PREFIX users", "SWAPDB 1 2", "SELECT 1", "FLUSHDB", "SELECT 0"]);
    assert!(c.hides("user:404"));
}

#[test]
fn a_filter_stops_after_its_ttl() {
    let (_server, mut c) = start();
    let id = c.begin("user:");
    c.call("FILTER", format!("COMMIT {id} PX 50")).ok();
    pass(50);
    assert!(!c.hides("user:404"));
    assert_eq!(c.listed("stopped_by").text(), "expired");
    eventually("its memory is freed", || c.metric("filter_bytes") == 0);
    assert_eq!(c.metric("filters_stopped"), 1);
}

#[test]
fn a_filter_does_not_survive_a_restart() {
    let (mut server, mut c) = start_with(format!("appendonly yes\n{TRUST}"));
    c.build();
    let id = c.begin("order:");
    server.restart();
    let mut c = server.connect();
    assert!(!c.hides("user:404"));
    c.begin("user:");
    c.begin("order:");
    assert!(c.call("FILTER", format!("COMMIT {id} EX 600")).is_error());
}

#[test]
fn neither_side_of_a_failover_keeps_the_filter() {
    let (first, mut c) = start_filtered();
    let second = first.start_replica();
    let mut r = second.connect();
    r.peek("user:404").is("miss");
    assert_names(&r.call("FILTER", "BEGIN user: 10"), "READONLY");

    r.run("REPLICAOF NO ONE").ok();
    assert!(!r.hides("user:404"));
    first.replicate(&second);
    c.peek("user:404").is("miss");
    c.run("REPLICAOF NO ONE").ok();
    assert!(!c.hides("user:404"));
}

#[test]
fn a_bad_request_is_named_and_changes_nothing() {
    let (_server, mut c) = start();
    let id = c.begin("user:");
    for (line, word) in [
        ("BEGIN user: 0", "capacity"),
        ("BEGIN user: many", "capacity"),
        ("BEGIN user: 10 ERROR 0", "ERROR"),
        ("BEGIN user: 10 ERROR 1", "ERROR"),
        ("BEGIN user: 10 ERROR nan", "ERROR"),
        ("BEGIN user: 10 LOUD", "LOUD"),
        ("BEGIN user:* 10", "*"),
        ("ADD $ID user:404 order:1", "prefix"),
        ("ADD 1 user:404", "build"),
        ("COMMIT 1 EX 600", "build"),
        ("COMMIT $ID EX 0", "EX"),
        ("COMMIT $ID", "EX"),
        ("REBUILD", "REBUILD"),
    ] {
        assert_names(&c.call("FILTER", line.replace("$ID", &id)), word);
    }
    assert_names(&c.run(cmd!("CACHEASIDE.FILTER", "ADD", id, [b'u'; 4097])), "4096");
    let elsewhere = c.pipeline(["SELECT 1", &format!("CACHEASIDE.FILTER COMMIT {id} EX 600"), "SELECT 0"]);
    assert_names(&elsewhere[1], "database");
    c.commit(&id);
    assert!(c.hides("user:404"));
    assert_names(&c.call("FILTER", format!("COMMIT {id} EX 600")), "build");
}

#[test]
fn all_filters_together_take_at_most_1_gib() {
    let (_server, mut c) = start();
    for capacity in ["1000000000", "9223372036854775807", "100000000 ERROR 1e-300"] {
        assert!(c.call("FILTER", format!("BEGIN a: {capacity}")).is_error(), "{capacity}");
    }
    // 1.2 bytes a key: the second fits alone, but not beside the first.
    c.call("FILTER", "BEGIN a: 10000000").text();
    assert_names(&c.call("FILTER", "BEGIN b: 890000000"), "GiB");
}

#[test]
fn a_million_keys_take_about_1_2_mb_until_dropped() {
    let (_server, mut c) = start();
    c.build();
    let before = c.used_memory();
    let id = c.call("FILTER", "BEGIN order: 1000000").text();
    c.commit(&id);
    let taken = c.used_memory() - before;
    assert!((1_100_000..1_500_000).contains(&taken), "{taken}");
    c.call("FILTER", "DROP order:");
    assert!(c.used_memory() - before < 200_000);
}

#[test]
fn list_and_info_show_a_filters_size_fill_and_answers() {
    let (_server, mut c) = start();
    let id = c.call("FILTER", "BEGIN user: 1000").text();
    assert_eq!(c.listed("state").text(), "building");
    assert_eq!(c.listed("fill").to::<f64>(), 0.0);
    c.repeat(1000, &format!("FILTER ADD {id} user:#"));
    c.commit(&id);
    assert_eq!(c.listed("state").text(), "answering");
    // A Bloom filter at its capacity has about half of its bits set.
    assert!((0.4..0.6).contains(&c.listed("fill").to::<f64>()));
    assert_eq!(c.listed("bytes").int(), c.metric("filter_bytes"));

    c.repeat(100, "GET user:#");
    c.repeat(100, "GET user:x#");
    assert_eq!(c.metric("filter_passed"), c.keys());
    assert_eq!(c.metric("filter_rejected"), 200 - c.keys());
}

#[test]
fn filters_take_at_most_half_of_maxmemory() {
    let (_server, mut c) = start_with("maxmemory 10mb");
    assert_names(&c.call("FILTER", "BEGIN user: 5000000"), "maxmemory");
    c.build();
}

#[test]
fn abandoned_builds_do_not_pile_up() {
    let (_server, mut c) = start_filtered();
    let abandoned = c.begin("user:");
    c.repeat(100, "FILTER BEGIN user: 1000");
    assert!(c.call("FILTER", "LIST").items().len() < 20);
    assert_names(&c.call("FILTER", format!("COMMIT {abandoned} EX 600")), "build");
    assert!(c.hides("user:404"));
}

#[test]
fn the_longest_prefix_answers_and_a_stopped_one_does_not_fall_back() {
    let (_server, mut c) = start_filtered();
    let id = c.begin("user:eu:");
    c.add(&id, "user:eu:1");
    c.call("FILTER", format!("COMMIT {id} PX 50")).ok();
    assert!(!c.hides("user:eu:1"));
    pass(50);
    assert!(!c.hides("user:eu:1") && !c.hides("user:eu:404"));
    assert!(c.hides("user:404"));
}

#[test]
fn abort_frees_a_build_and_nothing_else() {
    let (_server, mut c) = start();
    let [committed, build] = [(); 2].map(|()| c.call("FILTER", "BEGIN user: 100000").text());
    c.call("FILTER", format!("COMMIT {committed} EX 600")).ok();
    let both = c.metric("filter_bytes");
    assert_eq!([&build, &build, &committed].map(|id| c.call("FILTER", format!("ABORT {id}")).int()), [1, 0, 0]);
    assert_eq!(c.metric("filter_bytes"), both / 2);
    assert!(c.call("FILTER", format!("ADD {build} user:1")).error().starts_with("NOBUILD"));
    c.peek("user:1").is("hit");
}

#[test]
fn abandoned_builds_make_way_for_the_next_of_their_prefix() {
    let (_server, mut c) = start_with("maxmemory 64mb");
    let builds = [(); 5].map(|()| c.call("FILTER", "BEGIN user: 8000000").text());
    for refused in ["BEGIN other: 8000000", "BEGIN user: 80000000"] {
        assert!(c.call("FILTER", refused).error().starts_with("FILTERFULL"), "{refused}");
    }
    assert_eq!(builds.map(|id| c.call("FILTER", format!("ABORT {id}")).int()), [0, 0, 1, 1, 1]);
}

//! Tags, and PURGE on one server.

use testkit::{cmd, eventually};

use crate::bulk::*;
use crate::cache::*;

/// Each matches the key `user:1` with the tag `t`.
const PURGES: [&str; 2] = ["TAG t", "PREFIX user:"];

#[test]
fn a_purge_hits_every_entry_with_one_of_its_tags_or_prefixes_and_no_other() {
    let (_server, mut c) = start();
    for (purge, expected) in [
        ("TAG red", "miss miss hit hit hit"),
        ("TAG blue", "hit miss miss hit hit"),
        ("tag red TAG blue", "miss miss miss hit hit"),
        ("TAG re TAG redder TAG RED TAG a:", "hit hit hit hit hit"),
        ("PREFIX a:", "miss miss hit hit hit"),
        ("PREFIX a", "miss miss miss hit miss"),
        ("PREFIX a:1", "miss hit hit hit hit"),
        ("PREFIX a:11 PREFIX :1 PREFIX red", "hit hit hit hit hit"),
        ("PREFIX ? PREFIX [ab] PREFIX *:", "hit hit hit hit hit"),
        ("PREFIX b TAG red LOCAL", "miss miss hit miss hit"),
    ] {
        c.store("a:1 v TAG red");
        c.store("a:2 v TAG red TAG blue TAG red");
        c.call("SETNULL", "ab FORCE EX 600 TAG blue").ok();
        c.store("b:1 v TAG green");
        c.store("a v");
        c.purge(purge);
        assert_eq!(c.statuses("a:1 a:2 ab b:1 a"), expected, "{purge}");
    }
}

#[test]
fn every_kind_of_read_misses_before_the_sweep_has_run() {
    let (_server, mut c) = start();
    for purge in PURGES {
        c.repeat(3, "SET user:# v FORCE TAG t GRACE 600000");
        let replies = c.atomically(&[
            &format!("CACHEASIDE.PURGE {purge}"),
            "CACHEASIDE.PEEK user:0",
            "CACHEASIDE.GET user:0",
            "CACHEASIDE.MGET 1 user:1",
            "CACHEASIDE.INVALIDATE user:2",
        ]);
        assert_eq!(replies[1].read(), bare("miss"));
        replies[2].read().miss();
        replies[3].reads()[0].miss();
        assert_eq!(replies[4].int(), 0);
    }
}

#[test]
fn a_write_replaces_the_tags_of_the_value_before_it() {
    let (_server, mut c) = start();
    c.store("k v TAG old");
    c.store("k v TAG new");
    c.purge("TAG old");
    c.peek("k").hit("v");
    c.purge("TAG new");
    c.assert_uncached("k");
}

#[test]
fn order_decides_even_within_one_millisecond() {
    let (_server, mut c) = start();
    for purge in PURGES {
        let purge = format!("CACHEASIDE.PURGE {purge}");
        let round = ["CACHEASIDE.SET user:1 v FORCE TAG t", "CACHEASIDE.PEEK user:1", &purge, "CACHEASIDE.PEEK user:1"];
        for replies in c.atomically(&round.repeat(100)).chunks(4) {
            replies[1].read().hit("v");
            replies[3].read().is("miss");
        }
    }
}

#[test]
fn a_purge_reaches_every_database() {
    let (server, mut c) = start();
    let mut other = server.connect();
    other.run("SELECT 9").ok();
    for purge in PURGES {
        other.store("user:1 v TAG t");
        let token = other.lease("user:2");
        c.purge(purge);
        other.assert_uncached("user:1");
        assert_eq!(other.fill(token, "user:2 old TAG t"), "FENCED");
    }
    other.wait_for_keys(0);
}

#[test]
fn a_prefix_leaves_keys_of_other_types_alone() {
    let (_server, mut c) = start();
    c.at_once(&["SET user:string v", "HSET user:hash f v"]);
    c.store("user:1 v");
    c.purge("PREFIX user:");
    c.wait_for_keys(2);
    assert_eq!(c.run("EXISTS user:string user:hash").int(), 2);
}

#[test]
fn a_load_is_fenced_by_a_tag_that_only_its_write_back_names() {
    let (_server, mut c) = start();
    let token = c.lease("view");
    c.purge("TAG user:1");
    assert_eq!(c.fill(token, "view old TAG other TAG user:1"), "FENCED");
    let token = c.lease("view");
    assert_eq!(c.fill(token, "view new TAG user:1"), "OK");
    c.get("view").hit("new");
}

#[test]
fn a_purge_fences_every_kind_of_load() {
    let (_server, mut c) = start();
    for purge in PURGES {
        c.run("FLUSHALL").ok();
        c.store_stale("user:refresh v TAG t");
        c.store("user:reload v");
        let loads = [
            ("user:cold", c.lease("user:cold")),
            ("user:overdue", c.overdue_lease("user:overdue")),
            ("user:unleased", c.get("user:unleased LEASE 0").miss()),
            ("user:refresh", c.get("user:refresh").granted()),
            ("user:reload", c.get("user:reload RELOAD").granted()),
            ("user:batch", c.mget("1 user:batch")[0].miss()),
        ];
        let null = c.lease("user:null");
        c.purge(purge);
        for (key, token) in loads {
            assert_eq!(c.fill(token, format!("{key} old TAG t")), "FENCED", "{key}");
        }
        assert_eq!(c.fill_null(null, "user:null TAG t"), "FENCED");
    }
}

#[test]
fn a_refresh_is_fenced_by_the_tag_of_the_value_that_it_replaces() {
    let (_server, mut c) = start();
    for wait_for_sweep in [false, true] {
        c.run("FLUSHALL").ok();
        c.store("witness v TAG t");
        c.store_stale("k v TAG t");
        let token = c.get(format!("k LEASE {LONG}")).granted();
        c.purge("TAG t");
        if wait_for_sweep {
            eventually("the sweep runs", || !c.exists("witness"));
        }
        assert_eq!(c.fill(token, "k old TAG another"), "FENCED");
    }
}

#[test]
fn a_purge_leaves_unrelated_loads_alone() {
    let (_server, mut c) = start();
    let token = c.lease("order:1");
    c.purge("TAG t PREFIX user:");
    c.get("order:1").is("wait");
    assert_eq!(c.fill(token, "order:1 v TAG u"), "OK");
    c.get("order:1").hit("v");
}

#[test]
fn a_purge_fences_a_load_that_outlasts_remember_ms() {
    let (_server, mut c) = start_with("cacheaside.remember-ms 20");
    c.store("witness v TAG t");
    let token = c.lease("k");
    c.purge("TAG t");
    c.wait_for_keys(1);
    pass(BRIEF);
    assert_eq!(c.fill(token, "k old TAG t"), "FENCED");
}

#[test]
fn versions_and_holds_outlive_a_purge_and_its_sweep() {
    let (_server, mut c) = start();
    for purge in PURGES {
        c.run("FLUSHALL").ok();
        c.store("user:witness v TAG t");
        c.store("user:versioned v VERSION 5 TAG t");
        c.store("user:held v TAG t");
        c.hold("user:held");
        c.purge(purge);
        eventually("the sweep runs", || !c.exists("user:witness"));
        assert_eq!(c.set("user:versioned older VERSION 4"), "OUTDATED");
        assert_eq!(c.set("user:versioned again VERSION 5"), "OUTDATED");
        assert_eq!(c.set("user:held v FORCE"), "FENCED");
    }
}

#[test]
fn soft_makes_values_stale_and_does_not_move_their_end() {
    let (_server, mut c) = start();
    for purge in PURGES {
        c.store("user:1 old TAG t");
        let end = c.run("PEXPIRETIME user:1");
        c.purge(format!("SOFT {purge}"));
        c.peek("user:1").stale("old");
        assert_eq!(c.run("PEXPIRETIME user:1"), end);
        let token = c.get("user:1").stale("old").granted();
        c.get("user:1").stale("old").tokenless();
        assert_eq!(c.fill(token, "user:1 new TAG t"), "OK");
        c.get("user:1").hit("new");
    }
}

#[test]
fn a_load_running_across_a_soft_purge_is_stored_as_stale() {
    let (_server, mut c) = start();
    for purge in PURGES {
        c.run("FLUSHALL").ok();
        let token = c.lease("user:1");
        c.purge(format!("{purge} SOFT"));
        assert_eq!(c.fill(token, "user:1 old TAG t"), "OK");
        c.peek("user:1").stale("old");
    }
}

#[test]
fn soft_and_hard_purges_of_one_name_each_keep_their_own_reach() {
    let (_server, mut c) = start();
    for purge in PURGES {
        let (hard, soft) = (format!("CACHEASIDE.PURGE {purge}"), format!("CACHEASIDE.PURGE {purge} SOFT"));
        let set = |n| format!("CACHEASIDE.SET user:{n} v FORCE TAG t");
        c.at_once(&[&set(1), &hard, &set(2), &soft, &set(3)]);
        assert_eq!(c.statuses("user:1 user:2 user:3"), "miss stale hit");
        c.purge(purge);
        assert_eq!(c.statuses("user:1 user:2 user:3"), "miss miss miss");
    }
}

#[test]
fn a_short_prefix_and_a_long_one_each_keep_their_own_reach() {
    let (_server, mut c) = start();
    let set = |key| format!("CACHEASIDE.SET {key} v FORCE");
    for (first, second, expected) in [("a", "ab", "hit miss miss"), ("ab", "a", "miss miss miss")] {
        c.at_once(&[
            &set("ac"),
            &format!("CACHEASIDE.PURGE PREFIX {first}"),
            &set("aa"),
            &set("abc"),
            &format!("CACHEASIDE.PURGE PREFIX {second}"),
        ]);
        assert_eq!(c.statuses("aa abc ac"), expected);
    }
}

#[test]
fn a_purged_load_never_answers_a_waiter_that_arrived_after_its_grant() {
    let (server, mut c) = start();
    for purge in PURGES {
        c.run("FLUSHALL").ok();
        let token = c.lease("user:1");
        c.purge(purge);
        let mut reader = server.connect();
        reader.send(format!("CACHEASIDE.GET user:1 BLOCK {LONG}"));
        pass(10);
        assert_eq!(c.fill(token, "user:1 old TAG t"), "FENCED");
        let token = reader.recv().read().miss();
        assert_eq!(reader.fill(token, "user:1 new TAG t"), "OK");
    }
}

#[test]
fn a_prefix_purge_hands_the_lease_to_the_oldest_waiter() {
    let (server, mut c) = start();
    c.lease("user:1");
    let [mut first, mut second] = Waiter::queue(&server, "user:1");
    c.purge("PREFIX user:");
    let token = first.answer().miss();
    second.assert_still_waiting();
    assert_eq!(c.fill(token, "user:1 new"), "OK");
    second.answer().hit("new");
}

#[test]
fn a_purge_of_the_stale_value_s_tag_hands_the_lease_on_too() {
    let (server, mut c) = start();
    c.store_stale("k old TAG t");
    c.lease("k NOSTALE");
    let mut waiter = Waiter::on(&server, "k NOSTALE");
    c.purge("TAG other PREFIX other");
    waiter.assert_still_waiting();
    c.purge("TAG t");
    waiter.answer().miss();
}

#[test]
fn a_purged_load_answers_the_waiters_that_arrived_before_its_grant() {
    let (server, mut c) = start();
    for purge in PURGES {
        c.run("FLUSHALL").ok();
        let abandoned = c.lease("user:1");
        let [mut loader, mut early] = Waiter::queue(&server, "user:1");
        c.release("user:1", abandoned);
        let token = loader.answer().miss();
        c.purge(purge);
        assert_eq!(c.fill(token, "user:1 v TAG t"), "FENCED");
        early.answer().hit("v");
        c.assert_uncached("user:1");
    }
}

#[test]
fn tags_and_prefixes_are_bytes() {
    let (_server, mut c) = start();
    c.run(cmd!("CACHEASIDE.SET", "a", "v", "FORCE", "TAG", b"t\0\xff")).ok();
    c.run(cmd!("CACHEASIDE.SET", "b", "v", "FORCE", "TAG", b"t\0\xfe")).ok();
    c.run(cmd!("CACHEASIDE.SET", b"\xff\0c", "v", "FORCE")).ok();
    c.run(cmd!("CACHEASIDE.PURGE", "TAG", b"t\0\xff", "PREFIX", b"\xff\0")).ok();
    assert_eq!(c.statuses("a b"), "miss hit");
    c.run(cmd!("CACHEASIDE.PEEK", b"\xff\0c")).read().is("miss");
}

#[test]
fn a_bad_purge_is_refused_and_purges_nothing() {
    let (_server, mut c) = start();
    c.store("user:1 v TAG t");
    let too_many = " TAG x".repeat(1024);
    let too_long = format!("TAG {}", "x".repeat(1025));
    let long_prefix = format!("PREFIX {}", "x".repeat(4097));
    for (rest, word) in [
        ("PREFIX user:*", "*"),
        ("PREFIX", "PREFIX"),
        ("TAG", "TAG"),
        ("HARD", "HARD"),
        (&too_many, "1024"),
        (&too_long, "1024"),
        (&long_prefix, "4096"),
    ] {
        assert_names(&c.call("PURGE", format!("TAG t {rest}")), word);
    }
    assert_names(&c.run(cmd!("CACHEASIDE.PURGE", "TAG", "t", "PREFIX", "")), "empty");
    assert_names(&c.call("PURGE", "SOFT LOCAL"), "TAG");
    c.get("user:1").hit("v");
}

#[test]
fn inspect_and_info_show_tags_and_purges() {
    let (_server, mut c) = start();
    c.store("k v TAG a TAG b");
    assert_eq!(c.call("INSPECT", "k").map()["tags"].to::<Vec<String>>(), ["a", "b"]);
    let replies = c.atomically(&["CACHEASIDE.PURGE TAG a PREFIX p", "CACHEASIDE.INSPECT k"]);
    assert_eq!(replies[1].map()["state"].text(), "empty");
    c.wait_for_keys(0);
    let counts = ["purges", "purges_remembered", "entries_purged"].map(|name| c.metric(name));
    assert_eq!(counts, [1, 2, 1]);
}

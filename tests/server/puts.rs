//! Puts: MARK, and SET with SINCE.

use testkit::{Cluster, Conn, Server, cmd, eventually, slot};

use crate::bulk::*;
use crate::cache::*;

#[test]
fn a_lone_put_is_stored_and_a_mark_serves_any_key_and_database_again_and_again() {
    in_both_protocols(|c| {
        c.store("code:1 old");
        let mark = c.mark("anything");
        assert_eq!(c.put(mark, "code:1 4711"), "OK");
        c.get("code:1").hit("4711");
        c.call("SETNULL", format!("code:2 SINCE {mark}")).ok();
        assert_eq!(c.get("code:2").is("hit").value, None);
        c.run("SELECT 3").ok();
        c.in_script(&format!("CACHEASIDE.SET code:1 0815 SINCE {mark}")).ok();
    });
}

#[test]
fn a_mark_changes_and_replicates_nothing() {
    let (primary, mut c) = start_with("repl-ping-replica-period 3600");
    let replica = primary.start_replica();
    c.run("SET plain v").ok();
    let state = |c: &mut Conn| (c.digest(), c.info("replication").int("master_repl_offset"), c.metric("tokens"));
    let before = state(&mut c);
    assert!(c.mark("k") < c.mark("plain"));
    assert_eq!(state(&mut c), before);

    let mut r = replica.connect();
    r.run("CONFIG SET replica-read-only no").ok();
    assert_names(&r.call("MARK", "k"), "READONLY");
    assert_names(&r.call("SET", "k v SINCE 1"), "READONLY");
}

#[test]
fn a_put_invalidates_whether_or_not_it_is_stored() {
    let (_server, mut c) = start();
    for is_known in [true, false] {
        c.store("k old");
        let (slow, view) = (c.get("k RELOAD").granted(), c.mark("k"));
        let mark = if is_known { c.mark("k") } else { 1 };
        assert_eq!(c.put(mark, "k new"), if is_known { "OK" } else { "FENCED" });
        assert_eq!(c.peek("k").value.as_deref(), is_known.then_some(&b"new"[..]));
        assert_eq!(c.fill(slow, "k old"), "FENCED");
        assert_eq!(c.put(view, "k old"), "FENCED");
    }
}

#[test]
fn a_put_fences_a_backdated_load_ends_a_back_off_and_serves_waiters() {
    let (server, mut c) = start();
    pass(BRIEF);
    let mark = c.mark("k");
    let replies = c.atomically(&[&format!("CACHEASIDE.SET viewed new SINCE {mark}"), "CACHEASIDE.GET viewed RELOAD"]);
    assert_eq!(c.fill(replies[1].read().granted(), format!("viewed old BACKDATE {BRIEF}")), "FENCED");

    let token = c.lease("k");
    c.fail("k", token, LONG);
    assert_eq!(c.put(1, "k v"), "FENCED");
    c.lease("k");
    let [mut first, mut second] = Waiter::queue(&server, "k");
    assert_eq!(c.put(1, "k lost"), "FENCED");
    first.answer().miss();
    let mark = c.mark("k");
    assert_eq!(c.put(mark, "k v"), "OK");
    second.answer().hit("v");
}

const CHANGES: [&[&str]; 20] = [
    &["CACHEASIDE.INVALIDATE user:1"],
    &["CACHEASIDE.INVALIDATE user:1 SOFT"],
    &["CACHEASIDE.INVALIDATE user:1 BY 8"],
    &["CACHEASIDE.SET user:1 other SINCE 1"],
    &["CACHEASIDE.SET user:1 other FORCE BY 8"],
    &["CACHEASIDE.SETNULL user:1 VERSION 0"],
    &["CACHEASIDE.PURGE TAG t"],
    &["CACHEASIDE.PURGE TAG t SOFT"],
    &["CACHEASIDE.PURGE PREFIX user:"],
    &["CACHEASIDE.INHERIT STALE"],
    &["DEL user:1"],
    &["UNLINK plain user:1"],
    &["SET user:1 plain", "DEL user:1"],
    &["RENAME user:1 elsewhere"],
    &["MOVE user:1 2"],
    &["COPY spare user:1 REPLACE"],
    &["FLUSHDB"],
    &["FLUSHALL"],
    &["SWAPDB 0 1"],
    &["DEBUG RELOAD"],
];

#[test]
fn a_change_after_the_mark_fences_the_put_and_one_just_before_it_does_not() {
    let (_server, mut c) = start();
    for change in CHANGES {
        println!("{change:?}");
        for (mark_at, outcome) in [(0, "FENCED"), (change.len(), "OK")] {
            c.at_once(&["FLUSHALL", "CACHEASIDE.SET user:1 old FORCE", "CACHEASIDE.SET spare v FORCE"]);
            let mut commands = change.to_vec();
            commands.insert(mark_at, "CACHEASIDE.MARK user:1");
            let mark = c.at_once(&commands)[mark_at].to();
            assert_eq!(c.put(mark, "user:1 new TAG t BY 7"), outcome);
        }
    }
}

#[test]
fn an_entry_that_arrives_at_an_empty_key_is_a_change() {
    let (_server, mut c) = start();
    c.at_once(&["CACHEASIDE.SET a v FORCE", "SELECT 1", "CACHEASIDE.SET moved v FORCE", "SELECT 0"]);
    let (payload, mark) = (c.dump("a"), c.mark("k"));
    c.restore("restored", &payload).ok();
    c.at_once(&["COPY a copied", "RENAME a renamed", "SELECT 1", "MOVE moved 0", "SELECT 0"]);
    for key in ["restored", "copied", "renamed", "moved"] {
        assert_eq!(c.put(mark, format!("{key} new")), "FENCED", "{key}");
    }

    c.store("b v");
    c.run("RENAME b earlier").ok();
    pass(1);
    let mark = c.mark("k");
    assert_eq!(c.put(mark, "earlier new"), "OK");
}

#[test]
fn what_readers_and_the_server_do_by_themselves_is_no_change() {
    let (_server, mut c) = start_with("cacheaside.remember-ms 1000");
    c.store(format!("expired v PX {BRIEF}"));
    c.store("evicted v");
    c.store("purged v TAG early");
    c.store("loading v");
    let mark = c.at_once(&["CACHEASIDE.PURGE TAG early", "CACHEASIDE.MARK k"])[1].to();

    let (filled, null, released) = (c.lease("filled"), c.lease("null"), c.lease("released"));
    assert_eq!([c.fill(filled, "filled old"), c.fill_null(null, "null")], ["OK"; 2]);
    c.release("released", released);
    c.get("abandoned LEASE 1").miss();
    eventually("they are gone", || ["expired", "purged", "abandoned"].iter().all(|key| !c.exists(key)));
    c.get("loading RELOAD").granted();
    c.evict_all("allkeys-lru");
    c.at_once(&["SELECT 1", "CACHEASIDE.INVALIDATE filled", "FLUSHDB", "SELECT 0"]);
    for key in ["expired", "evicted", "purged", "loading", "filled", "null", "released", "abandoned"] {
        assert_eq!(c.put(mark, format!("{key} new")), "OK", "{key}");
    }
}

#[test]
fn a_write_that_is_outdated_or_in_conflict_is_no_change_but_one_that_a_hold_refuses_is() {
    let (_server, mut c) = start();
    c.store("k old VERSION 5");
    let (hold, mark) = (c.hold("held"), c.mark("k"));
    assert_eq!([c.set("k late VERSION 4"), c.set("k other FORCE NX")], ["OUTDATED", "CONFLICT"]);
    assert_eq!(c.put(mark, "k new"), "OK");
    assert_eq!(c.set("held other FORCE"), "FENCED");
    assert_eq!(c.put(mark, format!("held new HOLD {hold}")), "FENCED");
}

#[test]
fn a_writers_own_changes_do_not_fence_it() {
    let (_server, mut c) = start();
    let (mark, by) = (c.mark("k"), format!("BY {}", i64::MAX));
    c.invalidate(format!("k {by}"));
    c.store(format!("k forced {by}"));
    assert_eq!(c.put(mark, format!("k first {by}")), "OK");
    let hold = c.call("HOLD", format!("k {by} PX {LONG}")).text();
    assert_eq!(c.put(mark, format!("k early {by}")), "FENCED");
    assert_eq!(c.put(mark, format!("k last HOLD {hold} {by}")), "OK");
    c.get("k").hit("last");

    assert_eq!([c.put(mark, "unnamed first"), c.put(mark, "unnamed second")], ["OK", "FENCED"]);
}

#[test]
fn a_put_ends_its_own_hold_even_an_evicted_one_and_is_fenced_by_another() {
    let (_server, mut c) = start();
    let (own, other, evicted, mark) = (c.hold("k"), c.hold("k"), c.hold("evicted"), c.mark("k"));
    assert_eq!(c.put(mark, format!("k v HOLD {own} BY 1")), "FENCED");
    c.invalidate(format!("k HOLD {other}"));
    assert_eq!(c.put(mark, "k v BY 1"), "FENCED");
    c.store("k unheld");
    c.evict_all("allkeys-lru");
    assert_eq!(c.put(mark, format!("evicted v HOLD {evicted}")), "OK");
}

#[test]
fn a_hold_that_runs_out_is_a_change_at_that_time_however_late_it_is_noticed() {
    let (_server, mut c) = start();
    c.run("DEBUG SET-ACTIVE-EXPIRE 0").ok();
    for key in ["during", "before"] {
        c.store(format!("{key}:versioned v VERSION 1"));
    }
    let hold = |key| format!("CACHEASIDE.HOLD {key} PX {BRIEF}");
    let holds = ["during", "during:versioned", "before", "before:versioned"].map(hold);
    let commands: Vec<_> = holds.iter().map(String::as_str).chain(["CACHEASIDE.MARK k"]).collect();
    let during = c.atomically(&commands)[4].to();
    pass(BRIEF);
    let afterwards = c.mark("k");
    assert_eq!([c.put(during, "during v"), c.put(during, "during:versioned v")], ["FENCED"; 2]);
    assert_eq!([c.put(afterwards, "before v"), c.put(afterwards, "before:versioned v")], ["OK"; 2]);
}

#[test]
fn a_known_version_refuses_a_put_as_it_does_a_write_back() {
    let (_server, mut c) = start();
    c.store("stored old VERSION 5");
    c.invalidate("announced VERSION 5");
    let mark = c.mark("k");
    assert_eq!(c.put(mark, "stored older VERSION 4 BY 1"), "OUTDATED");
    c.assert_uncached("stored");
    assert_eq!(c.put(mark, "stored same VERSION 5 BY 1"), "OK");
    assert_eq!(c.put(mark, "announced v BY 1"), "OUTDATED");
    assert_eq!(c.put(mark, "announced v VERSION 6 BY 1"), "OK");
}

#[test]
fn backdate_reaches_before_the_mark_but_not_past_a_known_after() {
    let (_server, mut c) = start();
    let early = c.mark("k");
    ["a", "b", "c", "d", "e"].into_iter().for_each(|key| _ = c.invalidate(key));
    let after = c.mark("k");
    c.invalidate("f");
    pass(BRIEF);
    let mark = c.mark("k");
    assert_eq!(c.put(mark, format!("a v BACKDATE {}", BRIEF / 2)), "OK");
    assert_eq!(c.put(mark, format!("b v BACKDATE {LONG} AFTER {early}")), "FENCED");
    assert_eq!(c.put(mark, format!("c v BACKDATE {LONG} AFTER 1")), "FENCED");
    assert_eq!(c.put(mark, format!("d v BACKDATE {} AFTER {after}", i64::MAX)), "OK");
    assert_eq!(c.put(mark, format!("e v AFTER {early}")), "OK");
    assert_eq!(c.put(mark, format!("f v BACKDATE {LONG} AFTER {after}")), "FENCED");
    assert!((BRIEF..LONG).contains(&c.peek("d").age));
}

#[test]
fn its_age_and_ttl_count_from_the_start_of_the_view() {
    let (_server, mut c) = start();
    let mark = c.mark("k");
    pass(BRIEF);
    assert_eq!(c.put(mark, format!("k v PX {BRIEF} GRACE {LONG}")), "OK");
    assert!(c.peek("k").stale("v").age >= BRIEF);
}

#[test]
fn no_put_is_lost_and_no_change_missed_beside_a_flood_of_invalidations() {
    let (_server, mut c) = start();
    let mark = c.mark("k");
    c.invalidate("changed");
    c.repeat(200_000, "INVALIDATE other:#");
    assert!(c.flood(20_000, &format!("SET code:# v SINCE {mark}")).iter().all(|reply| reply.status() == "OK"));
    assert!(c.flood(2000, &format!("SET other:#0 v SINCE {mark}"))[1..].iter().all(|reply| reply.status() == "FENCED"));
    assert_eq!(c.put(mark, "changed v"), "FENCED");

    c.configure("remember-ms", 1).ok();
    eventually("the journal shrinks", || c.metric("journal_bytes") < MIB);
}

#[test]
fn only_a_mark_from_this_run_as_a_primary_is_known() {
    let mut primary = Server::start();
    let replica = primary.start_replica();
    let (mut c, mut r) = (primary.connect(), replica.connect());
    let (mark, token) = (c.mark("k"), c.lease("k"));
    assert_eq!([c.put(token, "a v"), c.put(mark + 1, "b v"), c.put(0, "c v")], ["FENCED"; 3]);
    assert_eq!(c.fill(mark, "d v"), "FENCED");

    r.run("REPLICAOF NO ONE").ok();
    let own = r.mark("k");
    assert_eq!([r.put(mark, "e v"), r.put(own, "f v")], ["FENCED", "OK"]);
    r.run(cmd!("REPLICAOF", "127.0.0.1", primary.port())).ok();
    r.run("REPLICAOF NO ONE").ok();
    assert_eq!(r.put(own, "g v"), "FENCED");

    primary.restart();
    assert_eq!(primary.connect().put(mark, "h v"), "FENCED");
}

#[test]
fn in_a_cluster_a_mark_holds_for_the_slots_that_its_node_has_had_since() {
    let cluster = Cluster::start(2, 0);
    let (moving, staying, far) = (cluster.key_on(0, "moving"), cluster.key_on(0, "staying"), cluster.key_on(1, "far"));
    let (mut a, mut b) = (cluster.connect(0), cluster.connect(1));
    let put_anew = |c: &mut Conn, routed_by: &str, key: &str| {
        eventually("the node has noticed its slot", || {
            let mark = c.mark(routed_by);
            c.put(mark, format!("{key} v")) == "OK"
        });
    };
    assert_names(&b.call("MARK", &moving), "MOVED");
    put_anew(&mut a, &moving, &staying);
    put_anew(&mut b, &far, &far);
    assert_eq!(b.put(a.mark(&moving), format!("{far} v")), "FENCED");

    let before = b.mark(&far);
    a.invalidate(&moving);
    cluster.migrate(slot(&moving), 1);
    assert_eq!(b.put(before, format!("{moving} v")), "FENCED");
    put_anew(&mut b, &far, &moving);

    let before = b.mark(&far);
    a.purge("TAG t");
    assert_eq!(b.put(before, format!("{far} v TAG t")), "FENCED");
}

#[test]
fn a_filter_hears_of_a_put_that_is_not_stored() {
    let (_server, mut c) = start();
    let build = c.call("FILTER", "BEGIN user: 100").text();
    c.call("FILTER", format!("COMMIT {build} EX 600")).ok();
    assert_eq!(c.put(1, "user:1 v"), "FENCED");
    c.lease("user:1");
}

#[test]
fn a_writers_own_purge_costs_it_no_put_and_hides_nobody_elses() {
    let (_server, mut c) = start();
    let cases = [
        (&["PREFIX k BY 7", "PREFIX k BY 7"][..], "OK"),
        (&["PREFIX k BY 8"], "FENCED"),
        (&["PREFIX k", "PREFIX k BY 7"], "FENCED"),
        (&["PREFIX k BY 7", "PREFIX k BY 8", "PREFIX k BY 7"], "FENCED"),
        (&["PREFIX other BY 8"], "OK"),
    ];
    for (purges, outcome) in cases {
        let mark = c.mark("k");
        purges.iter().for_each(|purge| c.call("PURGE", *purge).ok());
        assert_eq!(c.put(mark, "k new BY 7"), outcome, "after {purges:?}");
    }
    c.get("k").hit("new");
}

#[test]
fn a_claim_that_a_hold_refuses_costs_the_holder_no_put() {
    let (_server, mut c) = start();
    let mark = c.mark("k");
    let hold: u64 = c.call("HOLD", "k EX 60 BY 7").to();
    assert_eq!(c.call("SET", "k theirs FORCE NX").text(), "FENCED");
    assert_eq!(c.put(mark, format!("k mine HOLD {hold} BY 7")), "OK");
}

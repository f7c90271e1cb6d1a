//! Replicas follow their primary, and inherit its entries when promoted.

use testkit::{Conn, Server, cmd};

use crate::cache::*;

#[track_caller]
fn assert_in_step(replica: &Server, primary: &Server) {
    replica.wait_for_sync(primary);
    assert_eq!(replica.connect().digest(), primary.connect().digest());
}

/// Every kind of change, each on the state that the one before left.
const CHANGES: [Event; 19] = [
    ("a fill", |c| {
        let token = c.lease("k");
        c.fill(token, "k v VERSION 1 TAG t JITTER 90 GRACE 5000");
    }),
    ("binary bytes", |c| c.run(cmd!("CACHEASIDE.SET", b"\0\xff", b"\r\n\0", "FORCE")).ok()),
    ("SETNULL", |c| c.call("SETNULL", "null VERSION 2 EX 600").ok()),
    ("SOFT", |c| assert_eq!(c.invalidate("k SOFT"), 1)),
    ("a released refresh", |c| {
        let token = c.get("k").granted();
        c.release("k", token);
    }),
    ("COPY", |c| assert_eq!(c.run("COPY null copy").int(), 1)),
    ("RENAME", |c| c.run("RENAME null renamed").ok()),
    ("INVALIDATE", |c| assert_eq!(c.invalidate("k"), 1)),
    ("an announced version", |c| assert_eq!(c.invalidate("absent VERSION 9"), 0)),
    ("HOLD", |c| assert!(c.hold("renamed") > 0)),
    ("an ended hold", |c| {
        let hold = c.hold("k");
        c.invalidate(format!("k HOLD {hold}"));
    }),
    ("a put that ends a hold", |c| {
        let (hold, mark) = (c.hold("put"), c.mark("put"));
        assert_eq!(c.put(mark, format!("put v HOLD {hold}")), "OK");
    }),
    ("a fenced put", |c| assert_eq!(c.put(1, "put w"), "FENCED")),
    ("a script", |c| c.in_script("CACHEASIDE.SET scripted v FORCE").ok()),
    ("a transaction", |c| {
        c.atomically(&["CACHEASIDE.SET a v FORCE", "CACHEASIDE.INVALIDATE scripted"]);
    }),
    ("a load stored as stale", |c| {
        let token = c.lease("soft");
        c.invalidate("soft SOFT");
        c.fill(token, "soft v");
    }),
    ("an invalidated lease", |c| {
        c.lease("fenced");
        c.invalidate("fenced");
    }),
    ("a running load", |c| assert!(c.lease("loading") > 0)),
    ("another database", |c| {
        c.pipeline(["SELECT 2", "CACHEASIDE.SET k v FORCE", "SELECT 0"]);
    }),
];

#[test]
fn a_replica_matches_its_primary_after_every_kind_of_change() {
    let (primary, mut c) = start();
    let replica = primary.start_replica();
    for (name, change) in CHANGES {
        println!("after {name}");
        change(&mut c);
        assert_in_step(&replica, &primary);
    }
    assert_in_step(&primary.start_replica(), &primary);
}

#[test]
fn the_digest_tells_entries_apart() {
    let (_server, mut c) = start();
    let mut digests = vec![];
    for change in ["SET k a FORCE", "SET k b FORCE", "INVALIDATE k SOFT", "INVALIDATE k VERSION 2"] {
        c.run(format!("CACHEASIDE.{change}"));
        assert!(!digests.contains(&c.digest()), "{change}");
        digests.push(c.digest());
    }
}

#[test]
fn a_replica_answers_peek_and_refuses_to_lease() {
    let (primary, mut c) = start();
    c.store("synced v");
    let replica = primary.start_replica();
    c.store("streamed v VERSION 3");
    c.store_stale("stale v");
    replica.wait_for_sync(&primary);

    let mut r = replica.connect();
    r.peek("synced").hit("v");
    assert_eq!(r.peek("streamed").hit("v").version, Some(3));
    r.peek("stale").stale("v").tokenless();
    r.assert_uncached("absent");
    for line in ["GET absent", "MGET 1 absent", "SET k v FORCE", "INVALIDATE synced"] {
        assert_names(&r.run(format!("CACHEASIDE.{line}")), "READONLY");
    }
}

#[test]
fn a_lagging_replica_gets_the_primarys_times() {
    let (primary, mut c) = start();
    let replica = primary.start_replica();
    let mut r = replica.connect();
    replica.signal(testkit::SIGSTOP);
    c.store(format!("k v PX 50 GRACE {LONG}"));
    pass(50);
    replica.signal(testkit::SIGCONT);
    replica.wait_for_sync(&primary);
    r.peek("k").stale("v");
    assert_eq!(r.run("PEXPIRETIME k"), c.run("PEXPIRETIME k"));
}

#[test]
fn a_hit_sends_nothing_to_replicas() {
    let (primary, mut c) = start_with("repl-ping-replica-period 3600\nrepl-timeout 7200");
    let _replica = primary.start_replica();
    let offset = |c: &mut Conn| c.info("replication").int("master_repl_offset");
    let empty = offset(&mut c);
    c.store("k v");
    let written = offset(&mut c);
    assert!(written > empty);
    c.get("k").hit("v");
    c.mget("1 k")[0].hit("v");
    assert_eq!(offset(&mut c), written);
}

#[test]
fn a_promoted_replica_treats_its_values_as_configured() {
    for (inherited, status) in [("stale", "stale"), ("drop", "miss"), ("trust", "hit")] {
        println!("under {inherited}");
        let (primary, mut c) = start();
        let (replica, mut r) = start_with(format!("cacheaside.inherited {inherited}"));
        c.store("synced v");
        replica.replicate(&primary);
        c.store("streamed v");
        replica.wait_for_sync(&primary);
        r.run("REPLICAOF NO ONE").ok();
        for key in ["synced", "streamed"] {
            let token = r.get(format!("{key} RELOAD")).is(status).granted();
            assert_eq!(r.fill(token, format!("{key} new")), "OK");
            r.get(key).hit("new");
        }
    }
}

#[test]
fn holds_and_versions_survive_a_promotion_and_leases_do_not() {
    let (primary, mut c) = start();
    let replica = primary.start_replica();
    let hold = c.hold("held");
    c.invalidate("announced VERSION 8");
    let token = c.lease("loading");
    replica.wait_for_sync(&primary);

    let mut r = replica.connect();
    r.run("REPLICAOF NO ONE").ok();
    // Two servers' tokens are in order only if they are of different milliseconds.
    pass(2);
    assert!(r.lease("loading") > token);
    assert_eq!(r.fill(token, "loading old"), "FENCED");
    assert_eq!(r.set("announced v VERSION 7"), "OUTDATED");
    assert_eq!(r.set("held v FORCE"), "FENCED");
    r.invalidate(format!("held HOLD {hold}"));
    r.store("held v");
}

#[test]
fn replicas_of_a_promoted_server_see_its_values_as_stale_too() {
    let (primary, mut c) = start();
    let promoted = primary.start_replica();
    let chained = promoted.start_replica();
    c.store("k old");
    promoted.wait_for_sync(&primary);
    let mut p = promoted.connect();
    p.run("REPLICAOF NO ONE").ok();
    p.store("later v");
    for replica in [chained, promoted.start_replica()] {
        assert_in_step(&replica, &promoted);
        let mut r = replica.connect();
        r.peek("k").stale("old");
        r.peek("later").hit("v");
    }
}

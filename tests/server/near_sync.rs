//! How long writers wait for near caches, on one server and through changes of owner.

use std::time::Instant;

use testkit::{Cluster, Conn, Server, eventually, slot};

use crate::bulk::*;
use crate::cache::*;
use crate::watcher::*;

/// A watcher with a copy of `k`, whose lease has just been renewed as the write came. Gives what SYNC answered.
fn write_behind_a_watcher(server: &Server, c: &mut Conn, write: &str) -> (Watcher, i64) {
    settle(c);
    c.store("k v TAG t");
    let mut watcher = Watcher::open(server.connect());
    watcher.copy("k");
    let left = c.atomically(&[&watcher.next_poll(), write, "CACHEASIDE.SYNC other"])[2].int();
    (watcher, left)
}

#[test]
fn a_write_that_no_watcher_holds_waits_for_nothing() {
    let (server, mut c) = start();
    let (_watcher, left) = write_behind_a_watcher(&server, &mut c, "CACHEASIDE.INVALIDATE other");
    assert_eq!(left, 0);
    assert_eq!((c.call("SYNC", "other WAIT").int(), c.metric("near_waits")), (0, 0));
}

#[test]
fn a_silent_watcher_is_waited_out_even_if_its_connection_closes() {
    let (server, mut c) = start();
    for write in ["CACHEASIDE.INVALIDATE k", "CACHEASIDE.PURGE TAG t"] {
        settle(&mut c);
        let began = Instant::now();
        let (watcher, left) = write_behind_a_watcher(&server, &mut c, write);
        assert!((1..NEAR_LEASE).contains(&left), "{left}");
        disconnect(watcher.conn, &mut c);
        assert_eq!(c.call("SYNCPURGE", "WAIT").int(), 0);
        assert!(began.elapsed().as_millis() >= 490);
    }
}

#[test]
fn the_log_names_a_watcher_that_was_waited_out() {
    let (server, mut c) = start();
    eventually("a writer waits it out", || {
        write_behind_a_watcher(&server, &mut c, "DEL k");
        c.call("SYNC", "k WAIT").int();
        server.log().contains("the near cache of 'web-1/42' at 127.0.0.1:")
    });
    assert!(c.metric("near_waits_expired") > 0);
    assert_names(&c.call("NEAR", format!("OPEN NAME {}", "n".repeat(129))), "128");
}

#[test]
fn a_script_can_open_a_watcher_though_it_has_no_address() {
    let (_server, mut c) = start();
    c.in_script("CACHEASIDE.NEAR OPEN").text();
    assert_eq!(c.call("NEAR", "LIST").items()[0].map()["address"].text(), "");
}

#[test]
fn a_writer_goes_on_when_the_news_is_confirmed_or_the_watcher_closes() {
    let (server, mut c) = start();
    for closes in [false, true] {
        eventually("the wait ends before the lease", || {
            let (mut watcher, _) = write_behind_a_watcher(&server, &mut c, "CACHEASIDE.INVALIDATE k");
            let counts = |c: &mut Conn| (c.metric("near_waits"), c.metric("near_waits_expired"));
            let (waits, expired) = counts(&mut c);
            let mut writer = server.connect();
            writer.send("CACHEASIDE.SYNC k WAIT");
            assert_eq!(watcher.poll().1, News::of_key("k"));
            pass(20);
            let is_still_blocked = c.info("clients").int("blocked_clients") == 1;
            if closes {
                c.call("NEAR", format!("CLOSE {}", watcher.id));
            } else {
                watcher.news();
            }
            assert_eq!(writer.recv().int(), 0);
            is_still_blocked && counts(&mut c) == (waits + 1, expired)
        });
    }
}

#[test]
fn a_wait_that_cannot_block_or_is_interrupted_does_not_answer_done() {
    let (server, mut c) = start();
    eventually("it meets a waiting writer", || {
        let mut writer = server.connect();
        let id = writer.id();
        write_behind_a_watcher(&server, &mut c, "DEL k");
        let in_script = c.in_script("CACHEASIDE.SYNC k WAIT").int();
        writer.send("CACHEASIDE.SYNC k WAIT");
        pass(10);
        let was_blocked = c.run(format!("CLIENT UNBLOCK {id}")).int() == 1;
        (writer.recv().int(), was_blocked) == (NEAR_LEASE, true) && in_script > 0
    });
}

#[test]
fn a_new_primary_waits_a_whole_lease_and_a_replica_renews_nothing() {
    let (primary, mut c) = start();
    let replica = primary.start_replica();
    let mut r = replica.connect();
    pass(NEAR_LEASE);
    for (name, args) in [("NEAR", "OPEN"), ("NEAR", "POLL 1 0"), ("SYNC", "k"), ("SYNCPURGE", "")] {
        assert_names(&r.call(name, args), "READONLY");
    }
    let promoted = r.pipeline(["REPLICAOF NO ONE", "CACHEASIDE.SYNC k", "CACHEASIDE.SYNCPURGE"]);
    assert_eq!((promoted[1].int(), promoted[2].int()), (NEAR_LEASE, NEAR_LEASE));
    assert_eq!(r.metric("near_takeover_waits"), 2);

    let mut watcher = Watcher::open(primary.connect());
    c.pipeline([format!("REPLICAOF 127.0.0.1 {}", replica.port()), "REPLICAOF NO ONE".into()]);
    assert_names(&c.run(watcher.next_poll()), "NOWATCHER");
}

/// A watcher on the first node, with a copy of a key there.
fn cluster_with_a_copy(cluster: &Cluster) -> (String, Watcher) {
    let (key, mut c) = (cluster.key_on(0, "k"), cluster.connect(0));
    settle(&mut c);
    c.store(format!("{key} v"));
    let mut watcher = Watcher::open(cluster.connect(0));
    watcher.copy(&key);
    (key, watcher)
}

#[test]
fn a_migrating_slot_gives_no_copies_and_its_writers_wait() {
    let cluster = Cluster::start(2, 0);
    let (key, mut watcher) = cluster_with_a_copy(&cluster);
    let migration = cluster.begin_migration(slot(&key), 1);
    eventually("the watcher drops everything", || watcher.poll().1 == News::ALL);
    assert_eq!(watcher.read(&key), None);
    cluster.move_keys(migration, 10);
    let mut target = cluster.connect(1);
    assert_eq!(target.pipeline(["ASKING".into(), format!("CACHEASIDE.SYNC {key}")])[1].int(), NEAR_LEASE);

    let began = Instant::now();
    cluster.finish_migration(migration);
    eventually("the slot has settled", || target.call("SYNC", &key).int() == 0);
    assert!(began.elapsed().as_millis() >= 490);
}

#[test]
fn an_atomic_migration_is_news() {
    let cluster = Cluster::start(2, 0);
    if !cluster.has_atomic_migration() {
        return;
    }
    let (key, mut watcher) = cluster_with_a_copy(&cluster);
    cluster.begin_atomic_migration(slot(&key)..=slot(&key), 1);
    eventually("the watcher is told", || watcher.poll().1 != News::default());
}

#[test]
fn a_purge_must_be_synced_on_every_primary() {
    let mut cluster = Cluster::start(3, 0);
    let (_, mut watcher) = cluster_with_a_copy(&cluster);
    let mut other = cluster.connect(1);
    other.call("PURGE", "PREFIX k").ok();
    assert_eq!(watcher.news().prefixes, ["k"]);
    assert_names(&other.call("SYNCPURGE", "PRIMARIES 2"), "UNCONFIRMED");
    assert_eq!(other.call("SYNCPURGE", "PRIMARIES 3 WAIT").int(), 0);
    let empty = cluster.add_node(Server::builder());
    assert_names(&cluster.connect(empty).call("SYNCPURGE", "PRIMARIES 3"), "UNCONFIRMED");
}

#[test]
fn a_node_whose_cluster_is_down_renews_nothing() {
    let cluster = Cluster::start_with(2, 0, |_, node| node.config("cluster-require-full-coverage yes"));
    let (key, mut watcher) = cluster_with_a_copy(&cluster);
    eventually("a lease is granted", || watcher.poll().0 > 0);
    cluster.connect(0).run(format!("CLUSTER DELSLOTS {}", slot(key))).ok();
    // The server may answer a poll that blocks with CLUSTERDOWN.
    eventually("the lease comes to nothing", || watcher.poll_at_once().0 == 0);
}

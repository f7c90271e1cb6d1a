//! PURGE in a cluster. A cluster takes seconds to form, so each test asks several things of one.

use testkit::{Cluster, SIGCONT, SIGSTOP, Server, cmd, eventually, slot};

use crate::bulk::*;
use crate::cache::*;

fn start_cluster(primaries: usize, replicas: usize, config: &str) -> Cluster {
    Cluster::start_with(primaries, replicas, |_, server| server.config(format!("{TRUST}\nhz 100\n{config}")))
}

/// Stores an entry with the tag `t` under `user:` on each primary, and returns the keys.
fn store_everywhere(cluster: &Cluster) -> Vec<String> {
    let store = |node| {
        let key = cluster.key_on(node, "user:");
        cluster.connect(node).store(format!("{key} v TAG t"));
        key
    };
    cluster.primaries().into_iter().map(store).collect()
}

fn statuses(cluster: &Cluster, keys: &[impl AsRef<str>]) -> String {
    let mut router = cluster.router();
    let mut status = |key| router.run(key, cmd!("CACHEASIDE.PEEK", key)).read().status;
    let statuses: Vec<_> = keys.iter().map(|key| status(key.as_ref())).collect();
    statuses.join(" ")
}

fn status_on_replica(cluster: &Cluster, primary: usize, key: &str) -> String {
    cluster.settle();
    let mut replica = cluster.connect(cluster.replicas_of(primary)[0]);
    replica.run("READONLY").ok();
    replica.statuses(key)
}

#[test]
fn a_tag_purged_through_one_node_is_invalid_on_every_node() {
    let cluster = start_cluster(3, 1, "");
    let purges = [("TAG t", "miss"), ("PREFIX user:", "miss"), ("TAG t SOFT", "stale")];
    for (through, (purge, status)) in purges.into_iter().enumerate() {
        let keys = store_everywhere(&cluster);
        cluster.connect(through).purge(purge);
        assert_eq!(statuses(&cluster, &keys), [status; 3].join(" "));
        for (node, key) in keys.iter().enumerate() {
            assert_eq!(status_on_replica(&cluster, node, key), status);
        }
    }

    let cold = cluster.key_on(2, "cold:");
    let token = cluster.connect(2).lease(&cold);
    cluster.connect(0).purge("TAG t");
    assert_eq!(cluster.connect(2).fill(token, format!("{cold} old TAG t")), "FENCED");

    // The largest purge there is, in bytes of every kind.
    let tags: Vec<_> = (0..1023_u16).map(|n| n.to_be_bytes().repeat(512)).collect();
    let mut largest = cmd!("CACHEASIDE.PURGE");
    for tag in &tags {
        largest.arg("TAG").arg(tag);
    }
    largest.arg("TAG").arg("t");
    let keys = store_everywhere(&cluster);
    cluster.connect(1).run(largest).ok();
    assert_eq!(statuses(&cluster, &keys), "miss miss miss");

    // A promoted replica has its primary's purges, and gets the next.
    cluster.failover(cluster.replicas_of(2)[0]);
    assert_eq!(statuses(&cluster, &keys), "miss miss miss");
    let keys = store_everywhere(&cluster);
    assert!(cluster.connect(2).call("PURGE", "TAG t").is_error());
    cluster.connect(0).purge("TAG t");
    assert_eq!(statuses(&cluster, &keys), "miss miss miss");
}

#[test]
fn with_a_primary_down_the_error_names_it_and_the_rest_are_purged() {
    let mut cluster = start_cluster(3, 1, "cluster-replica-no-failover yes");
    let keys = store_everywhere(&cluster);
    cluster.settle();
    let heir = cluster.replicas_of(2)[0];
    // A replica that is down holds up nothing.
    let replica = cluster.replicas_of(1)[0];
    cluster.nodes[replica].kill();
    cluster.nodes[2].kill();

    let error = cluster.connect(0).call("PURGE", "TAG t").error();
    assert!(error.starts_with("UNCONFIRMED"), "{error}");
    let named =
        |node: usize| error.contains(cluster.id(node)) || error.contains(&format!(":{}", cluster.nodes[node].port()));
    assert_eq!((0..6).filter(|&node| named(node)).collect::<Vec<_>>(), [2], "{error}");
    for (node, key) in keys[..2].iter().enumerate() {
        cluster.connect(node).assert_uncached(key);
    }

    cluster.takeover(heir);
    cluster.connect(0).purge("TAG t");
    cluster.connect(heir).assert_uncached(&keys[2]);
}

#[test]
fn ok_waits_for_a_peer_that_is_slow_or_paused() {
    let cluster = start_cluster(3, 0, "appendonly yes");
    let mut c = cluster.connect(0);

    let keys = store_everywhere(&cluster);
    cluster.nodes[1].signal(SIGSTOP);
    c.send("CACHEASIDE.PURGE TAG t");
    let mut observer = cluster.connect(0);
    eventually("the purge waits", || observer.info("clients").int("blocked_clients") == 1);
    cluster.nodes[1].signal(SIGCONT);
    c.recv().ok();
    assert_eq!(statuses(&cluster, &keys), "miss miss miss");

    // A paused peer cannot tell its AOF or replicas, so it must not confirm.
    store_everywhere(&cluster);
    let mut paused = cluster.connect(1);
    paused.run(format!("CLIENT PAUSE {LONG} WRITE")).ok();
    c.send("CACHEASIDE.PURGE TAG t");
    pass(BRIEF);
    assert_eq!(observer.info("clients").int("blocked_clients"), 1);
    paused.run("CLIENT UNPAUSE").ok();
    c.recv().ok();
    assert_eq!(statuses(&cluster, &keys), "miss miss miss");

    // The caller may leave before the answer.
    store_everywhere(&cluster);
    paused.run(format!("CLIENT PAUSE {LONG} WRITE")).ok();
    let id = c.id();
    c.send("CACHEASIDE.PURGE TAG t");
    eventually("the purge waits", || observer.info("clients").int("blocked_clients") == 1);
    assert_eq!(observer.run(cmd!("CLIENT", "KILL", "ID", id)).int(), 1);
    paused.run("CLIENT UNPAUSE").ok();
    observer.purge("TAG t");
    assert_eq!(statuses(&cluster, &keys), "miss miss miss");
}

#[test]
fn a_new_primary_is_purged_while_it_imports_its_first_slot() {
    let mut cluster = start_cluster(1, 0, "");
    let newcomer = cluster.add_node(Server::builder().config(TRUST));
    let keys = store_everywhere(&cluster);
    let migration = cluster.begin_migration(slot(&keys[0]), newcomer);
    assert_eq!(cluster.move_keys(migration, 1), 1);
    assert_eq!(statuses(&cluster, &keys), "hit");
    cluster.connect(0).purge("TAG t");
    assert_eq!(statuses(&cluster, &keys), "miss");
}

#[test]
fn local_purges_one_node_and_is_required_in_transactions_and_scripts() {
    let cluster = start_cluster(3, 0, "");
    let keys = store_everywhere(&cluster);
    let script = |words: &str| {
        let words: Vec<_> = words.split(' ').collect();
        cmd!("EVAL", "return redis.pcall('CACHEASIDE.PURGE', unpack(ARGV))", 0, words)
    };
    let mut c = cluster.connect(0);
    assert_names(&c.atomically(&["CACHEASIDE.PURGE TAG t"])[0], "LOCAL");
    assert_names(&c.run(script("TAG t")), "LOCAL");
    assert_eq!(statuses(&cluster, &keys), "hit hit hit");

    c.purge("TAG t LOCAL");
    assert_eq!(statuses(&cluster, &keys), "miss hit hit");
    cluster.connect(1).atomically(&["CACHEASIDE.PURGE TAG t LOCAL"])[0].ok();
    assert_eq!(statuses(&cluster, &keys), "miss miss hit");
    cluster.connect(2).run(script("PREFIX user: LOCAL")).ok();
    assert_eq!(statuses(&cluster, &keys), "miss miss miss");
}

/// Stores entries in the slot of `{hash}` on node 0: the tagged ones, and one that no purge hits.
fn fill_slot(cluster: &Cluster, name: &str) -> (u16, Vec<String>, String) {
    let hash = cluster.key_on(0, name);
    let keys: Vec<_> = (0..20).map(|n| format!("{{{hash}}}{n}")).collect();
    let spared = format!("{{{hash}}}spared");
    let mut c = cluster.connect(0);
    c.store(format!("{spared} v TAG spared"));
    for key in &keys {
        c.store(format!("{key} v TAG {name}"));
    }
    (slot(hash), keys, spared)
}

#[track_caller]
fn assert_arrived_purged(cluster: &Cluster, keys: &[String], spared: &str) {
    assert_eq!(statuses(cluster, keys), ["miss"; 20].join(" "));
    cluster.connect(1).peek(spared).hit("v");
    assert_eq!(status_on_replica(cluster, 1, &keys[0]), "miss");
    assert_eq!(status_on_replica(cluster, 1, spared), "hit");
}

/// The orders in which a purge can reach the two ends of a move that `travel` makes whole.
fn race_the_move(cluster: &Cluster, travel: impl Fn(u16)) {
    for (name, first, last) in [("source-first", 0, 1), ("target-first", 1, 0)] {
        println!("{name}");
        let (slot, keys, spared) = fill_slot(cluster, name);
        cluster.connect(first).purge(format!("TAG {name} LOCAL"));
        travel(slot);
        assert_arrived_purged(cluster, &keys, &spared);
        cluster.connect(last).purge(format!("TAG {name} LOCAL"));
        assert_arrived_purged(cluster, &keys, &spared);
    }
}

#[test]
fn a_purge_holds_during_resharding_of_either_kind() {
    let cluster = start_cluster(3, 1, "");
    race_the_move(&cluster, |slot| cluster.migrate(slot, 1));

    let (slot, keys, spared) = fill_slot(&cluster, "midway");
    let migration = cluster.begin_migration(slot, 1);
    assert_eq!(cluster.move_keys(migration, 10), 10);
    cluster.connect(2).purge("TAG midway");
    assert_eq!(statuses(&cluster, &keys), ["miss"; 20].join(" "));
    cluster.finish_migration(migration);
    assert_arrived_purged(&cluster, &keys, &spared);

    if !cluster.has_atomic_migration() {
        return;
    }
    race_the_move(&cluster, |slot| cluster.migrate_atomically(slot..=slot, 1));

    // The snapshot is taken before the purge and arrives after it.
    let (slot, keys, spared) = fill_slot(&cluster, "in-flight");
    let mut source = cluster.connect(0);
    source.run("CONFIG SET rdb-key-save-delay 20000").ok();
    let forks = source.info("stats").int("total_forks");
    cluster.begin_atomic_migration(slot..=slot, 1);
    eventually("the snapshot starts", || source.info("stats").int("total_forks") > forks);
    cluster.connect(2).purge("TAG in-flight");
    cluster.wait_for_owner(slot, 1);
    assert_arrived_purged(&cluster, &keys, &spared);
}

#[test]
fn entries_that_expire_during_an_atomic_migration_leave_no_key_on_the_replica() {
    let cluster = Cluster::start(2, 1);
    if !cluster.has_atomic_migration() {
        return;
    }
    let tag = cluster.key_on(0, "tag");
    let (mut source, slot) = (cluster.connect(0), testkit::slot(&tag));
    cluster.begin_atomic_migration(slot..=slot, 1);
    for n in 0.. {
        if source.call("SET", format!("{{{tag}}}{n} v FORCE PX 1")).is_error() {
            break;
        }
    }
    cluster.wait_for_owner(slot, 1);
    cluster.connect(1).wait_for_keys(0);
    cluster.connect(3).wait_for_keys(0);
}

//! Several primaries, whose slots and roles move.

use testkit::{Cluster, Router, SIGSTOP, Server, cmd, eventually, slot};

use crate::script::{Database, RULES, now, redis_field, saved_position, store_command};

fn keys(prefix: &str, rows: std::ops::Range<i128>) -> Vec<String> {
    rows.map(|row| format!("{prefix}{row}")).collect()
}

fn store(cluster: &Cluster, keys: &[String]) {
    let mut router = cluster.router();
    keys.iter().for_each(|key| router.run(key, store_command(key)).ok());
}

fn count_cached(cluster: &Cluster, keys: &[String]) -> usize {
    let mut router = Router::new(Vec::from_iter(cluster.running().into_iter().map(|node| cluster.nodes[node].port())));
    keys.iter().filter(|key| router.run(key, cmd!("CACHEASIDE.PEEK", key)).read().value.is_some()).count()
}

#[test]
fn keys_go_to_their_primary_and_purges_to_all() {
    let (cluster, database) = (Cluster::start(3, 0), Database::default());
    let (shops, boards, carts) = (keys("shop:", 0..100), keys("board:", 0..100), ["cart:{7}:items".to_owned()]);
    store(&cluster, &shops);
    let rules = format!("{RULES}[tables.carts]\nkeys = ['cart:{{{{{{id}}}}}}:items', 'cart:{{{{}}}}{{id}}']");
    let follower = database.start(&redis_field(&cluster.nodes[1]), &rules);
    assert_eq!(count_cached(&cluster, &shops), 0);

    [&shops[..], &boards, &carts].into_iter().for_each(|keys| store(&cluster, keys));
    (0..3).for_each(|node| cluster.connect(node).run("CONFIG RESETSTAT").ok());
    // Far more than 20 KB is pipelined behind the purges.
    database.change(|state| state.commits.extend([("members", (50..2000).collect()), ("shops", (50..5000).collect())]));
    database.commit("carts", 0..20);
    follower.catch_up();
    assert_eq!(follower.metrics.errors.get(), 0);
    assert!(cluster.nodes.iter().all(|node| !node.info("errorstats").0.contains_key("errorstat_MOVED")));
    assert_eq!([&shops[..], &boards, &carts].map(|keys| count_cached(&cluster, keys)), [50, 50, 0]);
    eventually("each has the checkpoint", || (0..3).all(|node| saved_position(&mut cluster.connect(node)) == Some(3)));
}

#[test]
fn no_primary_hears_of_progress_that_another_has_refused() {
    let (cluster, database) = (Cluster::start(2, 0), Database::default());
    let follower = database.follow(&cluster.nodes[0]);
    cluster.connect(1).run("ACL SETUSER default -cacheaside.purge").ok();
    database.commit("members", [1]);
    let committed = now();
    eventually("the follower tries again", || follower.metrics.errors.get() > 3);
    assert_eq!(saved_position(&mut cluster.connect(0)), Some(0));
    assert!(follower.metrics.caught_up.get() < committed);
    cluster.connect(1).run("ACL SETUSER default +@all").ok();
    eventually("the checkpoint moves", || saved_position(&mut cluster.connect(0)) == Some(1));
}

#[test]
fn a_slot_is_followed_while_it_moves_and_after() {
    let (cluster, database) = (Cluster::start(2, 0), Database::default());
    let follower = database.start(&redis_field(&cluster.nodes[0]), "tables.shops.keys = '{{shop}}:{id}'");
    let (shops, to) = (keys("{shop}:", 0..20), 1 - cluster.owner(slot("shop")));
    store(&cluster, &shops[..10]);
    let migration = cluster.begin_migration(slot("shop"), to);
    store(&cluster, &shops[10..]);
    assert_eq!(cluster.connect(to).run("DBSIZE").int(), 10);
    assert_eq!(count_cached(&cluster, &shops), 20);
    database.commit("shops", 0..15);
    follower.catch_up();
    assert_eq!(count_cached(&cluster, &shops), 5);
    cluster.move_keys(migration, 100);
    cluster.finish_migration(migration);
    database.commit("shops", 15..19);
    follower.catch_up();
    assert_eq!((count_cached(&cluster, &shops), follower.metrics.errors.get()), (1, 0));
}

#[test]
fn a_new_node_is_a_gap_only_once_it_is_given_a_slot() {
    let (mut cluster, database) = (Cluster::start(2, 0), Database::default());
    let follower = database.follow(&cluster.nodes[0]);
    let new = cluster.add_node(Server::builder());
    follower.catch_up();
    assert_eq!(follower.metrics.gaps.get(), 1);

    let (board, migration) = (keys("board:", 1..2), cluster.begin_migration(slot("board:1"), new));
    eventually("the follower finds it", || follower.metrics.gaps.get() == 2);
    store(&cluster, &board);
    assert_eq!(cluster.connect(new).run("DBSIZE").int(), 1);
    database.commit("members", [1]);
    follower.catch_up();
    assert_eq!(count_cached(&cluster, &board), 0);
    cluster.finish_migration(migration);
    eventually("it has the checkpoint", || saved_position(&mut cluster.connect(new)) == Some(1));
    assert_eq!(follower.metrics.gaps.get(), 2);
}

#[test]
fn a_failover_resumes_from_the_oldest_checkpoint_even_with_the_seed_frozen() {
    let (mut cluster, database) = (Cluster::start(2, 1), Database::default());
    let follower = database.follow(&cluster.nodes[0]);
    let (shops, replica) = (keys("shop:", 0..100), cluster.replicas_of(0)[0]);
    store(&cluster, &shops);
    cluster.nodes[replica].wait_for_sync(&cluster.nodes[0]);
    // The replica misses the next invalidations, and the checkpoint that follows them.
    cluster.connect(replica).run("CONFIG SET masteruser nobody masterauth wrong").ok();
    cluster.connect(0).run("CLIENT KILL TYPE replica").int();
    database.commit("shops", 0..50);
    eventually("the other primary is ahead", || saved_position(&mut cluster.connect(1)) == Some(1));

    cluster.nodes[0].signal(SIGSTOP);
    cluster.connect(replica).run("CLUSTER FAILOVER TAKEOVER").ok();
    eventually("the follower starts again", || database.get(|state| state.opened_at.len() > 1));
    cluster.nodes[0].kill();
    follower.catch_up();
    assert_eq!(database.get(|state| state.opened_at[1]), 0);
    assert_eq!((count_cached(&cluster, &shops), follower.metrics.gaps.get()), (50, 1));
}

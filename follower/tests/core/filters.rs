//! Filters that a rule keeps alive.

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use cacheaside_follow::checkpoint::Fingerprint;
use cacheaside_follow::config::Config;
use followkit::filter::{answering, built, denied, is_denial};
use testkit::{Cluster, Conn, Server, cmd, eventually, slot};

use crate::script::{Database, check_redis_for, config, redis_field};

pub const FILTERED: &str = "tables.shops = { keys = 'shop:{id}', filter = true }";

pub fn shops(ids: Range<i128>) -> impl Iterator<Item = String> {
    ids.map(|id| format!("shop:{id}"))
}

pub fn with_shops(ids: Range<i128>) -> Database {
    let database = Database::default();
    database.commit("shops", ids);
    database
}

/// Holds that no row is hidden, and that most keys without one are denied.
#[track_caller]
pub fn expect_exactly(conn: &mut Conn, ids: Range<i128>) {
    assert_eq!(denied(conn, shops(ids)), [""; 0]);
    assert!(denied(conn, shops(-200..0)).len() > 180);
}

fn builds(conn: &mut Conn) -> usize {
    let listed = conn.run("CACHEASIDE.FILTER LIST").items();
    listed.iter().filter(|it| it.map()["state"].to::<String>() == "building").count()
}

/// Waits until a scan has taken its rows. It goes on once `is_scan_held` is cleared.
fn hold_next_scan(database: &Database, act: impl FnOnce()) {
    database.change(|state| (state.is_scan_held, state.scans_held) = (true, 0));
    act();
    eventually("a scan begins", || database.get(|state| state.scans_held > 0));
}

#[test]
fn a_filter_is_built_again_after_a_purge_a_gap_and_a_restart_and_is_dropped_at_a_stop() {
    let (mut server, database) = (Server::start(), with_shops(0..3000));
    let (follower, mut c) = (database.start(&redis_field(&server), FILTERED), server.connect());
    let mut id = built(&mut c, "shop:", None);
    database.commit("shops", 3000..3010);
    follower.catch_up();
    expect_exactly(&mut c, 0..3010);
    eventually("the metrics say so", || follower.metrics.filters_answering.get() == 1);
    assert_eq!((follower.metrics.filter_builds.get(), follower.metrics.filter_keys.get()), (1, 3000));

    database.change(|state| state.commits.extend([("shops", Vec::new()), ("shops", (0..10).collect())]));
    id = built(&mut c, "shop:", Some(&id));
    assert!(denied(&mut c, shops(10..110)).len() > 90);

    // The log loses these rows.
    database.change(|state| state.is_down = true);
    eventually("the session ends", || follower.metrics.following.get() == 0);
    database.commit("shops", 10..20);
    database.change(|state| (state.first_kept, state.is_down) = (state.commits.len(), false));
    built(&mut c, "shop:", Some(&id));
    expect_exactly(&mut c, 0..20);

    server.kill();
    database.commit("shops", 20..30);
    server.restart();
    c = server.connect();
    built(&mut c, "shop:", None);
    expect_exactly(&mut c, 0..30);
    follower.stop();
    assert_eq!(answering(&mut c, "shop:"), None);
}

#[test]
fn a_filter_is_dropped_at_a_stop_while_the_database_is_down() {
    let (server, database) = (Server::start(), with_shops(0..10));
    let (follower, mut c) = (database.start(&redis_field(&server), FILTERED), server.connect());
    built(&mut c, "shop:", None);
    database.change(|state| state.is_down = true);
    eventually("the session ends", || follower.metrics.following.get() == 0);
    follower.stop();
    assert_eq!(answering(&mut c, "shop:"), None);
}

#[test]
fn a_build_is_not_committed_until_the_rows_that_its_scan_missed_are_invalidated() {
    let (server, database) = (Server::start(), with_shops(0..100));
    let (follower, mut c) = (database.start(&redis_field(&server), FILTERED), server.connect());
    built(&mut c, "shop:", None);
    hold_next_scan(&database, || _ = c.run("CACHEASIDE.FILTER DROP shop:").int());
    database.commit("shops", 100..110);
    follower.catch_up();
    database.change(|state| state.stuck_at = Some(state.commits.len()));
    database.commit("shops", 110..120);
    let ended = database.get(|state| state.scans_ended);
    database.change(|state| state.is_scan_held = false);
    eventually("the scan ends", || database.get(|state| state.scans_ended > ended));
    std::thread::sleep(Duration::from_millis(300));
    assert_eq!((answering(&mut c, "shop:"), builds(&mut c)), (None, 1));
    database.change(|state| state.stuck_at = None);
    built(&mut c, "shop:", None);
    expect_exactly(&mut c, 0..120);
}

#[test]
fn a_failed_or_spoilt_build_is_aborted_and_the_following_goes_on() {
    let (server, database) = (Server::start(), with_shops(0..3000));
    database.change(|state| state.is_scan_failing = true);
    let (follower, mut c) = (database.start(&redis_field(&server), FILTERED), server.connect());
    eventually("a scan fails", || follower.metrics.filter_failures.get() > 0);
    eventually("nothing is left of it", || c.run("CACHEASIDE.FILTER LIST").items().is_empty());

    hold_next_scan(&database, || ());
    database.change(|state| {
        state.is_scan_failing = false;
        state.commits.extend([("shops", Vec::new()), ("shops", (0..10).collect())]);
    });
    follower.catch_up();
    database.change(|state| state.is_scan_held = false);
    built(&mut c, "shop:", None);
    expect_exactly(&mut c, 0..10);
    assert_eq!((follower.metrics.filter_keys.get(), follower.metrics.errors.get()), (10, 0));
}

#[test]
fn a_filter_that_is_far_too_small_is_built_larger() {
    let (server, database) = (Server::start(), with_shops(0..30_000));
    let (follower, mut c) = (database.start(&redis_field(&server), FILTERED), server.connect());
    let has_capacity = |c: &mut Conn, keys: i64| {
        c.run("CACHEASIDE.FILTER LIST").items().first().is_some_and(|it| it.map()["capacity"].int() == keys)
    };
    // The scripted statistics say that the table is empty.
    eventually("it is sized by the scan", || has_capacity(&mut c, 60_000) && builds(&mut c) == 0);
    database.commit("shops", 30_000..80_000);
    eventually("it grows with the table", || has_capacity(&mut c, 160_000) && builds(&mut c) == 0);
    follower.catch_up();
    expect_exactly(&mut c, 75_000..80_000);
}

#[test]
fn a_filter_is_built_again_as_its_ttl_ends_and_holds_all_the_rules_keys_under_its_prefix() {
    let (server, database) = (Server::start(), with_shops(1..2));
    let rules = "[tables.shops]\nkeys = ['shop:{id}', 'shop:menu:{id}', 'shop:all', 'near:{id}', 'count']\n\
                 filter = { ttl = 5, error-rate = 1e-9, prefixes = 'shop:' }";
    let (_follower, mut c) = (database.start(&redis_field(&server), rules), server.connect());
    let id = built(&mut c, "shop:", None);
    built(&mut c, "shop:", Some(&id));
    let keys = ["shop:1", "shop:2", "shop:menu:1", "shop:menu:2", "shop:all", "near:2", "count"];
    assert_eq!(denied(&mut c, keys), ["shop:2", "shop:menu:2"]);
}

#[test]
fn a_standby_builds_nothing_until_it_takes_over_and_another_builder_is_left_alone() {
    let (server, database, own) = (Server::start(), with_shops(0..100), with_shops(0..100));
    let (first, mut c) = (database.start(&redis_field(&server), FILTERED), server.connect());
    let second = own.spawn(&redis_field(&server), FILTERED);
    built(&mut c, "shop:", None);
    eventually("the second stands by", || second.metrics.standby.get() == 1);
    assert_eq!(own.get(|state| state.scans_ended), 0);
    first.stop();
    let other: String = c.run("CACHEASIDE.FILTER BEGIN shop: 100").to();
    own.commit("shops", 100..110);
    eventually("the second is told to wait", || {
        c.run(cmd!("CACHEASIDE.FILTER", "ADD", &other, "shop:0")).ok();
        c.info("errorstats").0.contains_key("errorstat_BUILDING")
    });
    assert_eq!((builds(&mut c), second.metrics.filter_failures.get()), (1, 0));
    c.run(cmd!("CACHEASIDE.FILTER", "ABORT", other)).int();
    built(&mut c, "shop:", None);
    expect_exactly(&mut c, 0..110);
}

#[test]
fn no_filter_covers_the_keys_of_another_follower() {
    let (server, database) = (Server::start(), with_shops(0..100));
    let (follower, mut c) = (database.start(&redis_field(&server), FILTERED), server.connect());
    built(&mut c, "shop:", None);
    let other = with_shops(100..200);
    let _other = other.start(&format!("name = 'east'\n{}", redis_field(&server)), "tables.shops.keys = 'shop:{id}'");
    eventually("the build is refused", || follower.metrics.filter_failures.get() > 0);
    assert_eq!(denied(&mut c, shops(100..200)), [""; 0]);
    let fault = check_redis_for(&redis_field(&server), FILTERED).unwrap().faults.remove(0);
    assert!(fault.problem.contains("the follower \"east\""), "{fault}");
}

#[test]
fn the_rights_that_check_asks_for_are_enough_to_build() {
    let (server, database) = (Server::start(), with_shops(0..100));
    let mut c = server.connect();
    c.run("ACL SETUSER follower on >pw ~shop:* +@all -cacheaside.filter").ok();
    let settings = format!("redis = 'redis://follower:pw@127.0.0.1:{}'", server.port());
    let mend = check_redis_for(&settings, FILTERED).unwrap().faults.remove(0).mend.unwrap();
    c.run("ACL SETUSER follower -@all resetkeys").ok();
    c.run(mend).ok();
    let follower = database.start(&settings, FILTERED);
    eventually("it answers", || follower.metrics.filters_answering.get() == 1);
}

#[test]
fn every_primary_of_a_cluster_is_protected_after_a_slots_move_and_a_failover_in_mid_build() {
    let (cluster, database) = (Cluster::start(2, 1), with_shops(0..500));
    let follower = database.start(&redis_field(&cluster.nodes[0]), FILTERED);
    let expect_exactly = |ids: Range<i128>| {
        eventually("each has a filter", || {
            cluster.primaries().into_iter().all(|node| answering(&mut cluster.connect(node), "shop:").is_some())
        });
        follower.catch_up();
        let mut router = cluster.router();
        let mut count =
            |ids| shops(ids).filter(|key| is_denial(&router.run(key, cmd!("CACHEASIDE.PEEK", key)))).count();
        assert_eq!(count(ids), 0);
        assert!(count(-100..0) > 90);
    };
    expect_exactly(0..500);
    assert_eq!(database.get(|state| state.scans_ended), 1, "one scan serves both");

    // One row comes before its slot moves, one meanwhile, and one during the rebuild.
    let moved = [500, 501, 502].map(|id| slot(format!("shop:{id}")));
    database.commit("shops", [500]);
    follower.catch_up();
    hold_next_scan(&database, || {
        for slot in moved {
            let migration = cluster.begin_migration(slot, 1 - cluster.owner(slot));
            if slot == moved[1] {
                database.commit("shops", [501]);
                follower.catch_up();
            }
            cluster.finish_migration(migration);
        }
    });
    database.commit("shops", [502]);
    database.change(|state| state.is_scan_held = false);
    expect_exactly(0..503);

    hold_next_scan(&database, || _ = cluster.connect(0).run("CACHEASIDE.FILTER DROP shop:").int());
    database.commit("shops", 503..550);
    hold_next_scan(&database, || cluster.failover(cluster.replicas_of(0)[0]));
    database.commit("shops", 550..600);
    database.change(|state| state.is_scan_held = false);
    expect_exactly(0..600);
    let waited = cluster.connect(1).info("errorstats").0.contains_key("errorstat_BUILDING");
    assert!(!waited, "the build that the failover broke off was not aborted");
}

#[test]
fn a_filter_is_refused_where_other_keys_could_live() {
    let shops = "[tables.shops]\nkeys = 'shop:{id}'\n";
    for (rules, problem) in [
        ("filter = true\n[tables.menus]\nkeys = 'shop:{shop}:menu'", "the keys \"shop:{shop}:menu\" of menus"),
        ("filter = true\n[tables.menus]\nkeys = 'shop:menu:{id}'", "of menus, on line 7"),
        ("filter = true\n[tables.menus]\nkeys = 'shop:menus'", "of menus"),
        ("filter = true\n[tables.menus]\nkeys = 'sh{name}'", "of menus"),
        ("filter = true\ntags = 'city:{city}'\nunder = 'shop:list:'", "purges only by tag"),
        ("filter = true\n[tables.users]\ntags = 'user:{id}'\nunder = 's'", "purges only by tag"),
        ("[tables.users]\ntags = 'user:{id}'\nunder = 'board:'\nfilter = true", "needs `keys` that name a column"),
        ("[tables.users]\nkeys = 'users'\nfilter = true", "needs `keys` that name a column"),
        ("filter = 'yes'", "must be true, false or a table"),
        ("filter = { ttl = 4 }", "from 5 seconds"),
        ("filter = { ttl = '-1h' }", "from 5 seconds"),
        ("filter = { error-rate = 1 }", "from 1e-12 to 0.25"),
        ("filter = { error-rate = nan }", "from 1e-12 to 0.25"),
        ("filter = { prefixes = ['shop'] }", "fixed starts"),
        ("filter = { capacity = 5 }", "is not a field"),
    ] {
        let fault = Config::parse(&format!("source = 'mysql://db/shop'\n\n{shops}{rules}"), Path::new("")).err();
        assert!(
            fault.as_ref().is_some_and(|it| it.problem.contains(problem) && it.line.is_some()),
            "{rules}: {fault:?}"
        );
    }
    let others = "[tables.menus]\nkeys = ['shop', 'shops:{id}']";
    let with = config("", &format!("{shops}filter = {{ ttl = '1d', error_rate = 0.001 }}\n{others}"));
    let filter = with.rules[0].filter.as_ref().unwrap();
    assert_eq!((filter.ttl.as_secs(), filter.error_rate), (86_400, 0.001));
    let without = config("", &format!("{shops}filter = false\n{others}"));
    assert!(without.rules[0].filter.is_none());
    assert_eq!(Fingerprint::of(&with).checkpoint(""), Fingerprint::of(&without).checkpoint(""), "adding it is no gap");
}

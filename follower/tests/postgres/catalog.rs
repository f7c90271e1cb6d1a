//! Changes that the log does not show.

use followkit::follower::Follower;
use testkit::eventually;

use crate::world::{SHOPS, World};

#[test]
fn an_altered_table_is_purged_before_the_instant_passes() {
    let w = World::new();
    w.db.run("CREATE TABLE items (id int PRIMARY KEY)");
    let f = w.follow(&format!("{SHOPS}[tables.items]\nkeys = ['item:{{id}}']"));
    for sql in [
        "ALTER TABLE shops ADD stars int DEFAULT 5",
        "ALTER TABLE shops ALTER name TYPE text USING upper(name)",
        "ALTER TABLE shops ALTER id TYPE int8",
        "ALTER TABLE shops RENAME TO away; ALTER TABLE away RENAME TO shops",
        "CREATE TABLE next (name text, id int PRIMARY KEY); INSERT INTO next (id) VALUES (1);
         ALTER TABLE shops RENAME TO old; ALTER TABLE next RENAME TO shops",
    ] {
        w.expect(&f, sql, &["shop:2"], &["item:1"]);
        w.expect_following(&f);
    }
    w.expect(&f, "VACUUM ANALYZE shops", &[], &["shop:2"]);
    w.expect(&f, "DROP TABLE shops", &["shop:2"], &["item:1"]);
    assert_eq!(f.metric("errors_total"), 0.0);
}

#[test]
fn a_table_altered_while_no_follower_ran_is_purged() {
    let w = World::new();
    let mut f = w.follow(SHOPS);
    w.stop(&mut f);
    w.cache(&["shop:2"]);
    w.db.run("ALTER TABLE shops ADD stars int DEFAULT 5");
    f.respawn();
    f.catch_up();
    assert!(!w.is_cached("shop:2"));
    assert_eq!(f.metric("gaps_total"), 0.0);
}

#[test]
fn partitions_are_followed_as_they_come_and_go() {
    let w = World::new();
    w.db.run(
        "CREATE TABLE sales (id int PRIMARY KEY, note text) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF sales FOR VALUES FROM (0) TO (10); INSERT INTO sales VALUES (1);
         CREATE TABLE high (note text, id int PRIMARY KEY); CREATE TABLE stalls (PRIMARY KEY (id)) INHERITS (shops)",
    );
    let f = w.follow(&format!("{SHOPS}[tables.sales]\nkeys = ['sale:{{id}}']"));
    w.expect(&f, "INSERT INTO stalls VALUES (7)", &["shop:7"], &["shop:1"]);
    w.expect(&f, "ALTER TABLE sales ATTACH PARTITION high FOR VALUES FROM (10) TO (20)", &["sale:2"], &["shop:1"]);
    w.expect(&f, "UPDATE sales SET id = 11", &["sale:1", "sale:11"], &["sale:2"]);
    w.expect(&f, "TRUNCATE low", &["sale:2"], &["shop:1"]);
    w.expect(&f, "ALTER TABLE sales DETACH PARTITION high", &["sale:11"], &["shop:1"]);
    w.expect(&f, "DELETE FROM high", &[], &["sale:11"]);
}

#[test]
fn an_altered_publication_is_mended_and_costs_a_purge() {
    let w = World::new();
    let f = w.follow(SHOPS);
    for sql in [
        "ALTER PUBLICATION cacheaside_default SET TABLE shops WHERE (id > 5)",
        "ALTER PUBLICATION cacheaside_default SET TABLE shops (id)",
        "ALTER PUBLICATION cacheaside_default SET (publish = 'insert')",
        "ALTER PUBLICATION cacheaside_default DROP TABLE shops",
        "DROP PUBLICATION cacheaside_default; UPDATE shops SET name = 'unseen'",
    ] {
        w.expect(&f, sql, &["shop:2"], &[]);
        w.expect_following(&f);
    }
}

#[test]
fn a_write_from_before_its_table_was_published_is_purged_when_it_commits() {
    let w = World::new();
    let f = w.follow(SHOPS);
    let mut writer = w.db.connect();
    f.signal(testkit::SIGSTOP);
    w.db.run("ALTER PUBLICATION cacheaside_default DROP TABLE shops");
    writer.batch_execute("BEGIN; UPDATE shops SET name = 'unseen' WHERE id = 2").unwrap();
    f.signal(testkit::SIGCONT);
    w.expect_of(&f, "the commit", || writer.batch_execute("COMMIT").unwrap(), &["shop:2"], &[]);
}

#[test]
fn a_table_that_loses_its_key_is_purged_and_unpublished_and_not_vouched_for() {
    let w = World::new();
    let f: Follower = w.follow(SHOPS);
    w.cache(&["shop:2"]);
    w.db.run("ALTER TABLE shops DROP CONSTRAINT shops_pkey");
    f.wait_for_output("REPLICA IDENTITY FULL");
    assert!(!w.is_cached("shop:2"));
    assert_eq!(f.metric("following"), 0.0);
    w.cache(&["shop:2"]);
    w.db.run("UPDATE shops SET name = 'unseen'");
    w.db.run("ALTER TABLE shops REPLICA IDENTITY FULL");
    eventually("the unseen write is purged", || !w.is_cached("shop:2"));
    w.expect_following(&f);
}

#[test]
fn a_dropped_table_or_a_column_that_no_longer_fits_stops_no_other_rule() {
    let mut w = World::new();
    w.db.run("CREATE TABLE items (id int PRIMARY KEY); CREATE TABLE sales (id int PRIMARY KEY)");
    let f = w.follow(&format!("{SHOPS}[tables.items]\nkeys = ['item:{{id}}']\n[tables.sales]\nkeys = ['sale:{{id}}']"));
    w.expect(&f, "DROP TABLE items; ALTER TABLE sales ALTER id TYPE numeric", &["item:1", "sale:1"], &["shop:2"]);
    w.db.restart();
    w.expect_following(&f);
    assert_eq!(f.metric("faults"), 2.0);
    w.expect(&f, "INSERT INTO sales VALUES (1.0)", &["sale:2"], &["shop:2"]);
}

#[test]
fn a_dry_run_shows_an_alter_and_writes_nothing() {
    let w = World::with(&["synchronous_commit = off", "wal_writer_delay = '10s'", "autovacuum = off"]);
    w.stop(&mut w.follow(SHOPS));
    let dry = Follower::builder(w.rules(SHOPS)).dry_run();
    w.db.run("ALTER TABLE shops ADD stars int");
    dry.wait_for_output("doubt shops");
    let next_xid = || w.db.value("SELECT pg_snapshot_xmax(pg_current_snapshot())").parse::<u64>().unwrap();
    let before = next_xid();
    w.db.run("ALTER TABLE shops DROP stars");
    eventually("it shows the second", || dry.output().matches("doubt shops").count() == 2);
    assert_eq!(next_xid(), before + 1);
}

#[test]
fn a_new_partition_without_the_full_identity_costs_purges_and_stops_nothing() {
    let mut w = World::new();
    w.db.run(
        "CREATE TABLE sales (id int PRIMARY KEY, city int) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF sales FOR VALUES FROM (0) TO (10); ALTER TABLE low REPLICA IDENTITY FULL",
    );
    let f = w.follow(&format!("{SHOPS}[tables.sales]\nkeys = ['city:{{city}}']"));
    w.db.run("CREATE TABLE high PARTITION OF sales FOR VALUES FROM (10) TO (20); INSERT INTO sales VALUES (11, 1)");
    w.db.restart();
    w.expect(&f, "UPDATE sales SET city = 2", &["city:1", "city:3"], &["shop:2"]);
    assert_eq!(f.metric("faults"), 1.0);
}

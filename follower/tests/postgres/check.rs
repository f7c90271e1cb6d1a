//! Each fault is named, and the statement that is printed mends it.

use followkit::follower::Follower;

use crate::world::{SHOPS, World};

/// Gives the statements that it prints.
#[track_caller]
fn refused(w: &World, tables: &str, problem: &str) -> Vec<String> {
    let exit = Follower::check(w.rules(tables));
    assert!(exit.code == Some(1) && exit.output.contains(problem), "{problem}: {exit:?}");
    exit.output.lines().filter_map(|line| line.strip_prefix("    ")).map(str::to_owned).collect()
}

#[track_caller]
pub fn mend(w: &World, tables: &str, problem: &str) {
    refused(w, tables, problem).iter().for_each(|statement| _ = w.db.value(statement));
}

#[test]
fn settings_and_grants_are_mended_by_what_is_printed() {
    let mut w = World::with(&["wal_level = replica", "max_replication_slots = 0", "max_wal_senders = 0"]);
    mend(&w, SHOPS, "wal_level is replica");
    w.db.restart();
    w.db.value("ALTER ROLE cache NOREPLICATION; ALTER TABLE shops OWNER TO postgres");
    mend(&w, SHOPS, "cannot replicate");
    let f = w.follow(SHOPS);
    let update = || _ = w.db.value("UPDATE shops SET name = 'new' WHERE id = 1");
    w.expect_of(&f, "an update", update, &["shop:1"], &["shop:2"]);
    w.db.set("synchronous_standby_names", "*");
    refused(&w, SHOPS, "synchronous standby");
    f.wait_for_output("synchronous standby");
    testkit::eventually("it lets go", || w.db.value("SELECT count(*) FROM pg_stat_replication") == "0");
}

#[test]
fn what_the_log_cannot_show_is_refused_and_nothing_is_published() {
    let w = World::new();
    w.db.value("CREATE EXTENSION citext");
    w.db.run(
        "CREATE VIEW seen AS SELECT * FROM shops; CREATE UNLOGGED TABLE quick (id int PRIMARY KEY);
         CREATE TABLE \"Key'less\" (id int); CREATE TABLE late (id int PRIMARY KEY DEFERRABLE);
         CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
         CREATE TABLE odd (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED, f float, j jsonb,
             mail citext, nick text COLLATE loose);
         ALTER TABLE odd REPLICA IDENTITY FULL",
    );
    let rule = |table: &str, column: &str| format!("[tables.\"{table}\"]\nkeys = ['k:{{{column}}}']");
    for (table, column, problem) in [
        ("nothing", "id", "no table public.nothing"),
        ("shops", "nothing", "no column nothing"),
        ("seen", "id", "is a view"),
        ("odd", "twice", "generated column"),
        ("odd", "f", "double precision"),
        ("odd", "j", "jsonb"),
        ("odd", "mail", "lower"),
        ("odd", "nick", "lower"),
    ] {
        refused(&w, &rule(table, column), problem);
    }
    assert_eq!(Follower::spawn(w.rules(&rule("Key'less", "id"))).wait().code, Some(1));
    for (table, column, problem) in [
        ("quick", "id", "is unlogged"),
        ("Key'less", "id", "UPDATEs fail"),
        ("late", "id", "UPDATEs fail"),
        ("shops", "name", "lacks name"),
    ] {
        mend(&w, &rule(table, column), problem);
        assert_eq!(Follower::check(w.rules(&rule(table, column))).code, Some(0));
    }
    assert_eq!(w.db.value("SELECT count(*) FROM pg_publication"), "0");

    // From 18, a generated column in the replica identity can make UPDATEs fail.
    let f = w.follow(&rule("odd", "id"));
    w.expect(&f, "INSERT INTO odd (id) VALUES (1); UPDATE odd SET id = 2", &["k:1", "k:2"], &["k:3"]);
    if w.db.version() >= 18 {
        w.db.run("CREATE TABLE sums (id int, twice int GENERATED ALWAYS AS (id * 2)); ALTER TABLE sums REPLICA IDENTITY FULL");
        refused(&w, &rule("sums", "id"), "virtual column");
    }
}

#[test]
fn a_dry_run_leaves_nothing_behind_and_disturbs_no_follower() {
    let w = World::new();
    let f = w.follow(SHOPS);
    let mut dry = Follower::builder(w.rules(SHOPS)).dry_run();
    w.expect_following(&f);
    dry.wait_for_output("shop:1");
    dry.kill();
    testkit::eventually("its slot is gone", || w.db.value("SELECT count(*) FROM pg_replication_slots") == "1");
    assert_eq!(f.metric("errors_total"), 0.0);
}

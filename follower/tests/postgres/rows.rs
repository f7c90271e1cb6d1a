//! Changes that the log shows as rows.

use followkit::filter::{built, denied};
use followkit::follower::Follower;

use crate::world::{SHOPS, World};

#[test]
fn a_change_invalidates_the_keys_of_its_old_and_new_rows() {
    let w = World::with(&["max_prepared_transactions = 2"]);
    w.db.run("CREATE TABLE items (id int PRIMARY KEY, shop int REFERENCES shops ON DELETE CASCADE)");
    let f = w.follow(&format!("{SHOPS}[tables.items]\nkeys = ['item:{{id}}']"));
    w.expect_following(&f);
    w.expect(&f, "INSERT INTO shops VALUES (-4); INSERT INTO items VALUES (7, 3)", &["shop:-4", "item:7"], &["shop:3"]);
    w.expect(&f, "UPDATE shops SET id = 5 WHERE id = -4", &["shop:-4", "shop:5"], &["shop:1"]);
    w.expect(&f, "DELETE FROM shops WHERE id = 3", &["shop:3", "item:7"], &["shop:1", "item:8"]);
    let partly =
        "BEGIN; INSERT INTO shops VALUES (8); SAVEPOINT s; INSERT INTO shops VALUES (9); ROLLBACK TO s; COMMIT";
    w.expect(&f, partly, &["shop:8"], &["shop:9"]);
    w.expect(&f, "BEGIN; DELETE FROM shops WHERE id = 8; PREPARE TRANSACTION 'p'", &[], &["shop:8"]);
    w.expect(&f, "COMMIT PREPARED 'p'", &["shop:8"], &["shop:1"]);
    w.expect(&f, "TRUNCATE items", &["item:8"], &["shop:1"]);
}

#[test]
fn values_are_written_alike_whatever_the_servers_defaults() {
    let w = World::with(&["timezone = 'Asia/Tokyo'", "datestyle = 'German'", "bytea_output = 'escape'"]);
    w.db.run(
        "CREATE DOMAIN small AS int8; CREATE DOMAIN smaller AS small; CREATE TYPE mood AS ENUM ('glad');
         CREATE TABLE t (n smaller, m mood, u uuid, b bytea, d numeric(5, 2), day date, at timestamptz, c char(4));
         ALTER TABLE t REPLICA IDENTITY FULL",
    );
    let keys = "'n:{n}:{m}', 'u:{u:uuid}', 'b:{b:hex}', 'd:{d:decimal}', 'day:{day:iso}', 'at:{at:epoch}', 'c:{c}'";
    let uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380000";
    let insert =
        format!("INSERT INTO t VALUES (7, 'glad', '{uuid}', '\\xff00', 1.5, '2024-02-03', '1970-01-02 0:00Z', 'é')");
    let gone = ["n:7:glad", &format!("u:{uuid}"), "b:ff00", "d:1.50", "day:2024-02-03", "at:86400", "c:é", "c:é   "];
    let kept = ["n:0", "u:0", "b:0", "d:0", "day:0", "at:0", "c:0"];
    w.db.run(&insert);
    let (f, mut c) = (w.follow(&format!("[tables.t]\nkeys = [{keys}]\nfilter = true")), w.redis.connect());
    // Only the scan can have told the filters of this row.
    kept.iter().for_each(|key| _ = built(&mut c, key.trim_end_matches('0'), None));
    assert_eq!(denied(&mut c, gone.iter().chain(&kept)), kept);
    w.expect(&f, &insert, &gone, &kept);
    w.expect(&f, "UPDATE t SET day = 'infinity'", &["day:0"], &[]);
    w.expect(&f, "UPDATE t SET day = '0044-03-15 BC'", &["day:0"], &[]);
    w.expect(&f, "ALTER TYPE mood RENAME VALUE 'glad' TO 'sad'", &["n:7:glad"], &[]);
}

#[test]
fn a_value_that_the_log_leaves_out_is_taken_from_the_other_row_or_purged() {
    let w = World::new();
    w.db.run(
        "ALTER TABLE shops REPLICA IDENTITY FULL, ALTER name SET STORAGE EXTERNAL;
         UPDATE shops SET name = repeat('x', 3000) WHERE id = 1; UPDATE shops SET name = 'b' WHERE id = 2",
    );
    let f = w.follow("[tables.shops]\nkeys = ['named:{name}']");
    w.expect(&f, "UPDATE shops SET id = 9 WHERE id = 1", &[&format!("named:{}", "x".repeat(3000))], &["named:b"]);
    w.expect(&f, "ALTER TABLE shops REPLICA IDENTITY DEFAULT", &["named:b"], &[]);
    w.expect(&f, "UPDATE shops SET name = 'c' WHERE id = 2", &["named:b", "named:c"], &[]);
    w.expect(&f, "DELETE FROM shops WHERE id = 2", &["named:c"], &[]);
}

#[test]
fn text_in_any_encoding_is_invalidated() {
    let w = World::new();
    for (encoding, odd) in [("WIN1252", "\\x81"), ("SQL_ASCII", "\\xff")] {
        let name = encoding.to_lowercase();
        w.db.value(&format!("CREATE DATABASE {name} OWNER cache ENCODING '{encoding}' TEMPLATE template0"));
        let mut db = w.db.connect_as("cache", &name);
        db.batch_execute("CREATE TABLE t (id text PRIMARY KEY)").unwrap();
        let tables = format!("name = '{name}'\n[tables.t]\nkeys = ['t:{{id}}']");
        let f = Follower::start(w.rules_at(&w.db.url().replace("/shop", &format!("/{name}")), &tables));
        w.expect_of(&f, encoding, || db.batch_execute("INSERT INTO t VALUES ('€')").unwrap(), &["t:€"], &["t:a"]);
        // It has no UTF-8 form.
        let insert = format!("INSERT INTO t VALUES (E'{odd}')");
        w.expect_of(&f, &insert, || db.batch_execute(&insert).unwrap(), &["t:a"], &[]);
    }
}

/// `CACHEASIDE_ROWS` chooses another size.
#[test]
fn memory_does_not_grow_with_a_transaction() {
    let rows = std::env::var("CACHEASIDE_ROWS").map_or(200_000, |rows| rows.parse().unwrap());
    let w = World::new();
    let f = w.follow(SHOPS);
    let (before, last) = (f.peak_memory(), format!("shop:{rows}"));
    w.cache(&[&last]);
    w.db.run(&format!("INSERT INTO shops SELECT n, repeat('x', 100) FROM generate_series(4, {rows}) AS n"));
    for step in 1..=rows / 50_000 {
        testkit::eventually("more rows are read", || f.metric("rows_total") >= f64::from(step * 50_000 - 3));
    }
    f.catch_up();
    assert!(!w.is_cached(&last));
    println!("peak memory went from {before} to {} bytes", f.peak_memory());
    assert!(f.peak_memory() < before + (10 << 20));
}

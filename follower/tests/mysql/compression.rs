//! Compressed events and transactions, and the memory that a large transaction takes.

use crate::world::{BOTH_RULES, ITEMS, NUMBERS, SHOPS, World};

on!(mariadb => compressed_events_are_read);
fn compressed_events_are_read(w: &mut World) {
    w.follow(&[SHOPS, ITEMS, "SET GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10"], BOTH_RULES);
    w.expect("INSERT INTO shops VALUES (4, REPEAT('d', 50))", &["shop:4"], &["shop:1"]);
    w.expect("UPDATE shops SET id = 5 WHERE id = 4", &["shop:4", "shop:5"], &["shop:1"]);
    w.expect("DELETE FROM shops WHERE id = 5", &["shop:5"], &["shop:1"]);
    w.expect("TRUNCATE TABLE shops", &["shop:1"], &["item:1"]);
    let (file, _) = w.db().position();
    let events: Vec<followkit::mysql::driver::Row> = w.sql.all(&format!("SHOW BINLOG EVENTS IN '{file}'"));
    let is_compressed =
        |event: &&followkit::mysql::driver::Row| event.get::<String, _>(2).unwrap().contains("compressed");
    assert!(events.iter().filter(is_compressed).count() >= 4);
    w.sql.run("SET GLOBAL log_bin_compress = OFF");
}

on!(mysql, gtid => compressed_transactions_are_read);
fn compressed_transactions_are_read(w: &mut World) {
    w.follow(&[SHOPS, ITEMS, NUMBERS, "SET binlog_transaction_compression = ON"], BOTH_RULES);
    w.expect("BEGIN; DELETE FROM shops WHERE id = 1; DELETE FROM items; COMMIT", &["shop:1", "item:1"], &["shop:2"]);
    w.expect_later("DELETE FROM shops WHERE id = 2", &["shop:2"], &["shop:3"]);
    w.expect("XA START 'a'; DELETE FROM shops; XA END 'a'; XA PREPARE 'a'", &[], &["shop:3"]);
    w.expect("XA COMMIT 'a'", &["shop:3"], &["shop:2"]);
    let medium =
        "INSERT INTO shops SELECT a.n * 1000 + b.n, SHA2(RAND(), 224) > '' FROM numbers a, numbers b WHERE a.n < 60";
    w.expect(medium, &["shop:0", "shop:59999"], &["shop:any"]);
}

/// Some 60 MB of rows.
const LARGE: &str =
    "INSERT INTO shops SELECT a.n * 1000 + b.n, REPEAT('x', 600) FROM numbers a, numbers b WHERE a.n < 100";
const WIDE_SHOPS: &str = "CREATE TABLE shops (id INT, name TEXT)";
const ALLOWANCE: u64 = 8 << 20;

on!(mariadb => memory_does_not_grow_with_a_transaction);
fn memory_does_not_grow_with_a_transaction(w: &mut World) {
    w.follow(&[WIDE_SHOPS, ITEMS, NUMBERS], BOTH_RULES);
    let before = w.follower().peak_memory();
    w.expect(LARGE, &["shop:0", "shop:99999"], &["shop:any"]);
    assert!(w.follower().peak_memory() < before + ALLOWANCE);
}

on!(mysql, gtid => a_large_compressed_transaction_purges_its_tables_unread);
fn a_large_compressed_transaction_purges_its_tables_unread(w: &mut World) {
    w.follow(&[WIDE_SHOPS, ITEMS, NUMBERS, "SET binlog_transaction_compression = ON"], BOTH_RULES);
    let before = w.follower().peak_memory();
    w.expect(&format!("{LARGE}; DELETE FROM items"), &["shop:0", "shop:any", "item:1"], &["item:2"]);
    assert!(w.follower().peak_memory() < before + ALLOWANCE);
    w.expect("INSERT INTO shops VALUES (1, '')", &["shop:1"], &["shop:any"]);
    assert_eq!(w.follower().metric("errors_total"), 0.0);
}

on!(gtid => a_transaction_that_compresses_to_little_is_not_inflated);
fn a_transaction_that_compresses_to_little_is_not_inflated(w: &mut World) {
    let wide = "CREATE TABLE shops (id INT, name MEDIUMTEXT)";
    w.follow(&[wide, ITEMS, NUMBERS, "SET binlog_transaction_compression = ON"], BOTH_RULES);
    w.expect("DELETE FROM items", &["item:1"], &["shop:any"]);
    let before = w.follower().peak_memory();
    w.expect("INSERT INTO shops SELECT n, REPEAT('x', 200000) FROM numbers WHERE n < 200", &["shop:any"], &["item:2"]);
    assert!(w.follower().peak_memory() < before + ALLOWANCE);
}

on!(gtid => a_transaction_that_fails_to_inflate_purges_every_rule);
fn a_transaction_that_fails_to_inflate_purges_every_rule(w: &mut World) {
    w.follow(&[SHOPS, ITEMS, "SET binlog_transaction_compression = ON"], BOTH_RULES);
    let damage = |w: &mut World| {
        w.sql.run("DELETE FROM shops WHERE id = 1");
        const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
        w.damage_binlog(|bytes| bytes.windows(4).rposition(|bytes| bytes == ZSTD_MAGIC).unwrap(), &[0; 4]);
    };
    w.expect_of("damage", |w| w.while_stopped(damage), &["shop:1", "item:1"], &[]);
    w.expect("DELETE FROM shops WHERE id = 2", &["shop:2"], &["item:1"]);
    w.sql.run("FLUSH BINARY LOGS");
}

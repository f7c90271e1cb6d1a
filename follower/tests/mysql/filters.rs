//! Filters that are built from a table. `rows.rs` holds that a scan writes each type as the log does.

use std::path::Path;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};

use cacheaside_follow::config::Config;
use cacheaside_follow::source::mysql::MySql;
use cacheaside_follow::source::{Scan, Source};
use cacheaside_follow::value::Value;
use followkit::filter::{built, denied, rebuild};
use followkit::follower::Follower;
use testkit::eventually;

use crate::world::{NUMBERS, SHOPS, World};

const FILTERED: &str = "tables.shops = { keys = 'shop:{id}', filter = true }";
/// From 0 to 9,999, which is three pages.
const IDS: &str = "(SELECT a.n * 1000 + b.n AS id FROM numbers a, numbers b WHERE a.n < 10) AS ids";

/// Padding decides their order, at the end of each page.
const TABBED: &str = "CONCAT(LPAD(id DIV 3, 4, '0'), ELT(id % 3 + 1, '\tx', '\ty', ''))";

fn keys(prefix: &str, ids: std::ops::Range<i32>) -> impl Iterator<Item = String> {
    ids.map(move |id| format!("{prefix}{id}"))
}

on!(mariadb, mysql => every_row_is_scanned_whatever_key_orders_the_pages);
fn every_row_is_scanned_whatever_key_orders_the_pages(w: &mut World) {
    let mut tables = vec![
        ("k BIGINT UNSIGNED PRIMARY KEY", "18446744073709500000 + id", ""),
        ("k DECIMAL(30, 5) PRIMARY KEY", "-1000000000000000000000 + id / 1000", ""),
        ("k VARCHAR(20) PRIMARY KEY", "CONCAT(ELT(id % 4 + 1, 'a', 'B', 'É''', '店\\\\'), id)", ""),
        ("k CHAR(9) COLLATE utf16_bin PRIMARY KEY", "CONCAT('😀', id)", ""),
        ("k VARCHAR(9) COLLATE big5_chinese_ci PRIMARY KEY", "CONCAT('商', id)", ""),
        ("k BINARY(16) NOT NULL, UNIQUE (k), UNIQUE (id)", "UNHEX(MD5(id))", ""),
        ("k TIMESTAMP(6) PRIMARY KEY", "TIMESTAMP '2024-01-01 00:00:00' + INTERVAL id MICROSECOND", ""),
        ("e ENUM('z', 'a', 'm'), b BIT(1), k INT, PRIMARY KEY (e, b, k)", "id % 3 + 1, id % 2, id", ""),
        ("k INT PRIMARY KEY", "id", "PARTITION BY HASH (k) PARTITIONS 3"),
        ("k CHAR(9) PRIMARY KEY", TABBED, ""),
        ("k VARCHAR(9) PRIMARY KEY", TABBED, ""),
    ];
    if w.is_mariadb() {
        tables.push(("k UUID PRIMARY KEY", "CONCAT(LEFT(MD5(id), 12), id % 7 + 1, '0008', RIGHT(MD5(id), 15))", ""));
        tables.push(("k INT PRIMARY KEY", "id", "WITH SYSTEM VERSIONING"));
        tables.push(("k VARCHAR(9) COLLATE utf8mb4_nopad_bin PRIMARY KEY", TABBED, ""));
    } else {
        tables.push(("k CHAR(9) COLLATE utf8mb4_0900_bin PRIMARY KEY", TABBED, ""));
        // MySQL 9.6 has no MD5.
        tables[5].1 = "UNHEX(LEFT(SHA2(id, 256), 32))";
    }
    w.sql.run(NUMBERS);
    let mut rules = String::new();
    for (at, (key, values, options)) in tables.iter().enumerate() {
        w.sql.run(&format!(
            "CREATE TABLE t{at} (id INT, {key}) {options}; INSERT INTO t{at} SELECT id, {values} FROM {IDS}"
        ));
        rules += &format!("tables.t{at} = {{ keys = 't{at}:{{id}}', filter = true }}\n");
    }
    w.follow(&[], &rules);
    for at in 0..tables.len() {
        built(&mut w.cache, &format!("t{at}:"), None);
    }
    // Each row once, and no filter so small that it was built again.
    eventually("all are counted", || w.follower().metric("filter_builds_total") == tables.len() as f64);
    assert_eq!(w.follower().metric("filter_keys_total"), 10_000.0 * tables.len() as f64);
    assert_eq!(denied(&mut w.cache, keys("t2:", 0..10_000)), [""; 0]);
    assert!(denied(&mut w.cache, keys("t2:", -100..0)).len() > 90);
}

on!(mariadb, gtid => no_row_is_hidden_that_comes_or_moves_during_rebuilds);
fn no_row_is_hidden_that_comes_or_moves_during_rebuilds(w: &mut World) {
    let table = format!("CREATE TABLE shops (k INT PRIMARY KEY, id INT); INSERT INTO shops SELECT id, id FROM {IDS}");
    w.follow(&[NUMBERS, &table], FILTERED);
    let (mut writer, is_over) = (w.connect(), AtomicBool::new(false));
    let inserted = std::thread::scope(|scope| {
        let writing = scope.spawn(|| {
            let steps = (0..).take_while(|step| *step < 5000 && !is_over.load(Ordering::Relaxed));
            // Both rows land behind the scan.
            let write = |n| format!("INSERT INTO shops VALUES (-1 - {n}, 10000 + {n}); UPDATE shops SET k = -10001 - {n} WHERE k = 9999 - {n}");
            steps.map(|step| writer.run(&write(step))).count() as i32
        });
        rebuild(&mut w.cache, &["shop:"]);
        assert_eq!(denied(&mut w.cache, keys("shop:", 0..10_000)), [""; 0]);
        is_over.store(true, Ordering::Relaxed);
        writing.join().unwrap()
    });
    w.follower().catch_up();
    assert_eq!(denied(&mut w.cache, keys("shop:", 0..10_000 + inserted)), [""; 0]);

    // The log shows no rows of a table that is swapped in.
    let id = built(&mut w.cache, "shop:", None);
    w.sql.run("CREATE TABLE new LIKE shops; INSERT INTO new VALUES (1, -1); RENAME TABLE shops TO old, new TO shops");
    w.follower().catch_up();
    built(&mut w.cache, "shop:", Some(&id));
    assert_eq!(denied(&mut w.cache, ["shop:-1", "shop:1"]), ["shop:1"]);
}

on!(mariadb, mysql => a_scan_is_never_partial);
fn a_scan_is_never_partial(w: &mut World) {
    let tables = "SET sql_mode = ''; CREATE TABLE days (id INT PRIMARY KEY, day DATE); INSERT INTO days VALUES (1, 0);
                  CREATE TABLE loose (id INT UNIQUE, f FLOAT NOT NULL UNIQUE, t TEXT NOT NULL, UNIQUE (t(5)))";
    w.sql.run(&format!("{SHOPS}; {tables}"));
    let exit = Follower::check(w.file(&w.url(), &FILTERED.replace("shops", "loose")));
    let causes = ["no key to order them by", "`id`, which may be NULL", "`f`, of the type float", "the start of `t`"];
    assert!(exit.code == Some(1) && causes.iter().all(|cause| exit.output.contains(cause)), "{exit:?}");
    if w.is_mariadb() {
        w.sql.run("CREATE TABLE padded (id CHAR(9) COLLATE utf8mb4_nopad_bin PRIMARY KEY)");
        let exit = Follower::check(w.file(&w.url(), &FILTERED.replace("shops", "padded")));
        assert!(exit.code == Some(1) && exit.output.contains("a CHAR in utf8mb4_nopad_bin"), "{exit:?}");
    }

    let database = w.database.clone();
    w.sql.run(&format!("REVOKE SELECT ON {database}.* FROM cache; GRANT INSERT ON {database}.shops TO cache"));
    let exit = Follower::check(w.file(&w.url(), FILTERED));
    let grant = format!("GRANT SELECT ON `{database}`.`shops` TO `cache`@`%`;");
    assert!(exit.code == Some(1) && exit.output.contains("`filter` scans") && exit.output.contains(&grant), "{exit:?}");
    w.sql.run(&format!("GRANT SELECT ON {database}.* TO cache"));

    // A delete that is rolled back is in no log.
    let mut other = w.connect();
    other.run("SET GLOBAL TRANSACTION ISOLATION LEVEL READ UNCOMMITTED; BEGIN; DELETE FROM shops");
    w.follow(&[], &format!("{FILTERED}\ntables.days = {{ keys = 'day:{{day:iso}}', filter = true }}"));
    built(&mut w.cache, "shop:", None);
    other.run("ROLLBACK; SET GLOBAL TRANSACTION ISOLATION LEVEL REPEATABLE READ");
    w.follower().wait_for_output("can make no key");
    assert_eq!(denied(&mut w.cache, ["shop:1", "shop:4", "day:2024-01-01"]), ["shop:4"]);
}

on!(mariadb, gtid => a_scan_reads_only_the_logs_server_and_holds_no_lock_between_pages);
fn a_scan_reads_only_the_logs_server_and_holds_no_lock_between_pages(w: &mut World) {
    w.sql.run(&format!("{NUMBERS}; CREATE TABLE shops (id INT PRIMARY KEY); INSERT INTO shops SELECT id FROM {IDS}"));
    _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let config = Rc::new(Config::parse(&w.file(&w.url(), FILTERED), Path::new("")).unwrap());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    assert!(
        runtime
            .block_on(MySql::scan(&config, 0, "a replica"))
            .is_err_and(|it| it.to_string().contains("another server"))
    );
    let server = runtime.block_on(MySql::open(config.clone(), &[], false)).unwrap().server;
    let (mut scan, mut rows) = (runtime.block_on(MySql::scan(&config, 0, &server)).unwrap(), 0);
    let count = |_: &[Value<'_>]| {
        rows += 1;
        Ok(())
    };
    assert!(runtime.block_on(scan.page(count)).unwrap());
    assert!((1..10_000).contains(&rows), "{rows} rows in a page");
    w.sql.run("SET lock_wait_timeout = 10; TRUNCATE shops");
}

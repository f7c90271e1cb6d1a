//! Filters that are built from a table. `rows.rs` holds that a scan writes each type as the log does.

use std::path::Path;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};

use cacheaside_follow::config::Config;
use cacheaside_follow::source::postgres::Postgres;
use cacheaside_follow::source::{Scan, Source};
use cacheaside_follow::value::Value;
use followkit::filter::{answering, built, denied, rebuild};

use crate::check::mend;
use crate::world::World;

const FILTERED: &str = "tables.shops = { keys = 'shop:{id}', filter = true }";

fn shops(ids: std::ops::Range<i32>) -> impl Iterator<Item = String> {
    ids.map(|id| format!("shop:{id}"))
}

#[test]
fn no_row_of_any_partition_is_hidden_that_comes_or_moves_during_rebuilds() {
    let mut w = World::new();
    w.db.run(
        "DROP TABLE shops; CREATE TABLE shops (id int PRIMARY KEY, name text) PARTITION BY RANGE (id);
         CREATE TABLE few PARTITION OF shops FOR VALUES FROM (0) TO (10);
         CREATE TABLE many PARTITION OF shops FOR VALUES FROM (10) TO (MAXVALUE);
         INSERT INTO shops SELECT generate_series(0, 19999)",
    );
    let (f, mut c) = (w.follow(FILTERED), w.redis.connect());
    built(&mut c, "shop:", None);
    testkit::eventually("each row is scanned once", || f.metric("filter_keys_total") == 20_000.0);
    let (mut writer, is_over) = (w.db.connect(), AtomicBool::new(false));
    let inserted = std::thread::scope(|scope| {
        let writing = scope.spawn(|| {
            let steps = (0..).take_while(|step| *step < 5000 && !is_over.load(Ordering::Relaxed));
            let write = |n| {
                format!(
                    "INSERT INTO shops VALUES (20000 + {n}); UPDATE shops SET name = 'moved' WHERE id = 19999 - {n}"
                )
            };
            steps.map(|step| writer.batch_execute(&write(step)).unwrap()).count() as i32
        });
        rebuild(&mut c, &["shop:"]);
        assert_eq!(denied(&mut c, shops(0..20_000)), [""; 0]);
        is_over.store(true, Ordering::Relaxed);
        writing.join().unwrap()
    });
    f.catch_up();
    assert_eq!(denied(&mut c, shops(0..20_000 + inserted)), [""; 0]);
    assert!(denied(&mut c, shops(-100..0)).len() > 90);

    // The log shows no rows of a table that is attached.
    w.db.run(
        "CREATE TABLE old (LIKE shops INCLUDING ALL); INSERT INTO old VALUES (-1);
         ALTER TABLE shops ATTACH PARTITION old FOR VALUES FROM (MINVALUE) TO (0)",
    );
    f.catch_up();
    assert_eq!(denied(&mut c, ["shop:-1"]), [""; 0]);
    w.redis.kill();
    w.redis.restart();
    c = w.redis.connect();
    built(&mut c, "shop:", None);
    assert_eq!(denied(&mut c, shops(-1..100)), [""; 0]);
}

#[test]
fn missing_rights_and_row_level_security_are_mended_by_what_is_printed_and_never_shorten_a_scan() {
    let w = World::new();
    w.db.value("ALTER TABLE shops OWNER TO postgres, ENABLE ROW LEVEL SECURITY");
    w.db.value("CREATE POLICY first ON shops USING (id = 1)");
    mend(&w, FILTERED, "row-level security");
    let (f, mut c) = (w.follow(FILTERED), w.redis.connect());
    built(&mut c, "shop:", None);
    assert_eq!(denied(&mut c, shops(1..5)), ["shop:4"]);

    w.db.value("ALTER ROLE cache NOBYPASSRLS");
    c.run("CACHEASIDE.FILTER DROP shop:").int();
    f.wait_for_output("row-level security policy");
    assert_eq!(answering(&mut c, "shop:"), None);
    let update = || _ = w.db.value("UPDATE shops SET name = 'new' WHERE id = 2");
    w.expect_of(&f, "an update", update, &["shop:2"], &["shop:1"]);
}

#[test]
fn a_scan_reads_only_the_logs_server_and_holds_no_lock_between_pages() {
    let w = World::new();
    w.db.run("INSERT INTO shops SELECT generate_series(4, 10000)");
    _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let config = Rc::new(Config::parse(&w.rules(FILTERED), Path::new("")).unwrap());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    assert!(
        runtime
            .block_on(Postgres::scan(&config, 0, "a replica"))
            .is_err_and(|it| it.to_string().contains("another server"))
    );
    let server = runtime.block_on(Postgres::open(config.clone(), &[], false)).unwrap().server;
    let (mut scan, mut rows) = (runtime.block_on(Postgres::scan(&config, 0, &server)).unwrap(), 0);
    let count = |_: &[Value<'_>]| {
        rows += 1;
        Ok(())
    };
    assert!(runtime.block_on(scan.page(count)).unwrap());
    assert!((1..10_000).contains(&rows), "{rows} rows in a page");
    w.db.run("SET lock_timeout = '10s'; TRUNCATE shops");
}

//! Whenever the follower cannot be sure of having read everything, it purges.

use std::time::Duration;

use followkit::mysql::MySql;
use followkit::proxy::Proxy;

use crate::world::{BOTH_RULES, ITEMS, NUMBERS, SHOPS, SHOPS_RULE, World};

fn expect_gap(w: &mut World, what: &str, act: impl FnOnce(&mut World)) {
    w.expect_of(what, act, &["shop:any"], &["unrelated"]);
    w.expect("REPLACE INTO shops VALUES (1, RAND())", &["shop:1"], &["shop:any"]);
}

on!(mariadb, mysql, gtid => a_first_start_and_a_purged_binlog_are_gaps);
fn a_first_start_and_a_purged_binlog_are_gaps(w: &mut World) {
    expect_gap(w, "a first start", |w| w.follow(&[SHOPS], SHOPS_RULE));
    expect_gap(w, "a purge", |w| w.while_stopped(|w| w.db().purge_binlog()));
    w.follower().wait_for_output("the binlog has been purged");
}

on!(mariadb, mysql, gtid => a_reset_is_a_gap);
fn a_reset_is_a_gap(w: &mut World) {
    w.db().reset_binlog();
    w.follow(&[SHOPS], SHOPS_RULE);
    // The new file has the old one's name, and grows past the saved position. Its time counts in seconds.
    let repeat = |w: &mut World| {
        w.sql.run("DROP TABLE shops");
        std::thread::sleep(Duration::from_secs(1));
        w.db().reset_binlog();
        w.sql.run(SHOPS);
        (0..20).for_each(|_| w.sql.run("CREATE TABLE other (id INT); DROP TABLE other"));
    };
    expect_gap(w, "a reset while stopped", |w| w.while_stopped(repeat));
    w.follower().wait_for_output("the binlog has been reset");
    expect_gap(w, "a reset while running", |w| {
        w.follower().signal(testkit::SIGSTOP);
        w.db().reset_binlog();
        (0..40).for_each(|_| w.sql.run("CREATE TABLE other (id INT); DROP TABLE other"));
        w.follower().signal(testkit::SIGCONT);
    });
}

on!(mariadb, mysql, gtid => a_restart_is_a_gap);
fn a_restart_is_a_gap(w: &mut World) {
    w.follow(&[SHOPS], SHOPS_RULE);
    expect_gap(w, "a crash", |w| {
        w.db().restart();
        w.sql = w.connect();
    });
    w.follower().wait_for_output("a restart of the database");
    w.expect_later("DELETE FROM shops WHERE id = 2", &["shop:2"], &["shop:any"]);
}

on!(mariadb, mysql, gtid => a_broken_connection_is_no_gap);
fn a_broken_connection_is_no_gap(w: &mut World) {
    w.follow(&[SHOPS], SHOPS_RULE);
    let act = |w: &mut World| {
        for id in w.sql.all::<u64>("SELECT id FROM information_schema.processlist WHERE user = 'cache'") {
            _ = w.sql.try_run(&format!("KILL {id}"));
        }
        w.sql.run("DELETE FROM shops WHERE id = 1");
    };
    w.expect_of("KILL", act, &["shop:1"], &["shop:any"]);
    assert!(w.follower().metric("errors_total") > 0.0);
}

on!(mariadb => a_silent_database_ends_the_session);
fn a_silent_database_ends_the_session(w: &mut World) {
    w.follow(&[SHOPS], SHOPS_RULE);
    w.db().freeze();
    w.follower().wait_for_output("no answer within");
    w.db().thaw();
    w.expect("DELETE FROM shops WHERE id = 1", &["shop:1"], &["shop:any"]);
}

on!(mariadb, gtid => a_damaged_binlog_is_a_gap);
fn a_damaged_binlog_is_a_gap(w: &mut World) {
    w.follow(&[SHOPS], SHOPS_RULE);
    let damage = |w: &mut World| {
        w.sql.run("DELETE FROM shops WHERE id = 2");
        let (_, start) = w.db().position();
        w.sql.run("DELETE FROM shops WHERE id = 3");
        const LENGTH_FIELD: usize = 9;
        w.damage_binlog(|_| start as usize + LENGTH_FIELD, &[1, 0, 0, 0]);
        w.sql.run("FLUSH BINARY LOGS");
    };
    expect_gap(w, "damage", |w| w.while_stopped(damage));
}

on!(mariadb, gtid => a_failover_is_a_gap_and_a_replica_is_refused);
fn a_failover_is_a_gap_and_a_replica_is_refused(w: &mut World) {
    let primary = MySql::start(w.db().flavour());
    let replica = primary.start_replica();
    w.sql = primary.connect();
    w.sql.run(SHOPS);
    replica.wait_for_sync(&primary);
    replica.run("SET GLOBAL read_only = OFF");
    let refusal = followkit::follower::Follower::spawn(w.file(&replica.url(), SHOPS_RULE)).wait();
    assert!(refusal.code == Some(1) && refusal.output.contains("is a replica"), "{refusal:?}");

    w.follow_at(&primary.url(), SHOPS_RULE);
    replica.promote();
    // This commit is lost in the failover, after the cache has seen it.
    w.expect("UPDATE shops SET name = 'lost' WHERE id = 2", &["shop:2"], &["shop:any"]);
    primary.run("SET GLOBAL read_only = ON");
    w.follower().wait_for_output("read-only");
    expect_gap(w, "a failover", |w| {
        let file = w.file(&replica.url(), SHOPS_RULE);
        w.while_stopped(|w| w.follower().write_rules(file));
        w.sql = replica.connect();
    });
    w.follower().wait_for_output("another server's");
}

on!(mariadb => a_time_as_a_replica_is_a_gap);
fn a_time_as_a_replica_is_a_gap(w: &mut World) {
    let server = MySql::start_with(w.db().flavour(), &["--log-slave-updates=0"]);
    w.db().connect().run(SHOPS);
    let ((file, byte), other_port) = (w.db().position(), w.db().port());
    server.connect().run(SHOPS);
    w.follow_at(&server.url(), SHOPS_RULE);
    let fail_over_and_back = |w: &mut World| {
        server.run(&format!(
            "CHANGE MASTER TO MASTER_HOST='127.0.0.1', MASTER_PORT={other_port}, MASTER_USER='root',
             MASTER_LOG_FILE='{file}', MASTER_LOG_POS={byte}; START SLAVE"
        ));
        w.db().run("DELETE FROM shop.shops WHERE id = 1");
        server.wait_for_sync(w.db());
        server.promote();
        w.db().run("DROP TABLE shop.shops");
    };
    w.expect_of("a failover and back", |w| w.while_stopped(fail_over_and_back), &["shop:1"], &[]);
}

on!(mariadb => a_failover_that_leaves_the_old_primary_writable_is_a_gap);
fn a_failover_that_leaves_the_old_primary_writable_is_a_gap(w: &mut World) {
    let (old, new) = (MySql::start(w.db().flavour()), MySql::start(w.db().flavour()));
    [&old, &new].iter().for_each(|server| server.connect().run(SHOPS));
    let proxy = Proxy::to(old.port());
    w.follow_at(&old.url().replace(&format!(":{}/", old.port()), &format!(":{}/", proxy.port())), SHOPS_RULE);
    expect_gap(w, "a failover", |w| {
        proxy.redirect(new.port());
        w.sql = new.connect();
        w.follower().wait_for_output("now leads to another server");
    });
}

on!(mariadb => a_dropped_table_or_column_stops_no_other_rule);
fn a_dropped_table_or_column_stops_no_other_rule(w: &mut World) {
    w.follow(&[SHOPS, ITEMS], BOTH_RULES);
    for sql in ["ALTER TABLE items CHANGE id other INT", "DROP TABLE items"] {
        w.expect(sql, &["item:1"], &["shop:any"]);
        let errors = w.follower().metric("errors_total");
        for id in w.sql.all::<u64>("SELECT id FROM information_schema.processlist WHERE user = 'cache'") {
            _ = w.sql.try_run(&format!("KILL {id}"));
        }
        testkit::eventually("the session ends", || w.follower().metric("errors_total") > errors);
        w.expect("REPLACE INTO shops VALUES (1, RAND())", &["shop:1"], &["shop:any"]);
        assert_eq!(w.follower().metric("faults"), 1.0);
    }
    w.expect(ITEMS, &["item:2"], &["shop:any"]);
}

on!(mariadb => a_checkpoint_is_saved_while_catching_up);
fn a_checkpoint_is_saved_while_catching_up(w: &mut World) {
    let checkpoint = |w: &mut World| w.cache.run("CACHEASIDE.FOLLOW CLOCK default").items()[2].bulk();
    w.follow(&[SHOPS, ITEMS, NUMBERS], BOTH_RULES);
    w.follower().stop();
    let before = checkpoint(w);
    w.put("shop:9000");
    w.sql.run("DELETE FROM shops; INSERT INTO shops SELECT a.n * 1000 + b.n, '' FROM numbers a, numbers b WHERE a.n < 200 ORDER BY 1");
    w.follower().respawn();
    testkit::eventually("it is within the second transaction", || !w.has("shop:9000"));
    w.follower().stop();
    assert_ne!(checkpoint(w), before);
}

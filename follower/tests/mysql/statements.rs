//! Changes that the log shows as statements, and settings that change while the follower runs.

use followkit::mysql::{Flavour, MySql};

use crate::world::{BOTH_RULES, ITEMS, SHOPS, SHOPS_RULE, World};

on!(mariadb, mysql, gtid => ddl_purges_the_tables_that_it_names);
fn ddl_purges_the_tables_that_it_names(w: &mut World) {
    w.follow(&[SHOPS, ITEMS, "CREATE TABLE spare LIKE shops"], BOTH_RULES);
    let database = w.database.clone();
    for sql in [
        "/* it's */ truncate `shops`",
        "ALTER TABLE shops PARTITION BY RANGE (id) (PARTITION p VALUES LESS THAN (9), PARTITION q VALUES LESS THAN (99))",
        "ALTER TABLE shops TRUNCATE PARTITION p",
        "ALTER TABLE shops EXCHANGE PARTITION p WITH TABLE spare",
        "ALTER TABLE shops DROP PARTITION q",
        "RENAME TABLE shops TO old, spare TO shops",
        "SET sql_mode = 'NO_BACKSLASH_ESCAPES'; ALTER TABLE shops COMMENT '\\'; SET sql_mode = DEFAULT",
        &format!("USE shop; DROP TABLE {database}.shops; USE {database}"),
        "CREATE TABLE shops (id INT PRIMARY KEY) SELECT 1 AS id",
    ] {
        w.expect(sql, &["shop:77"], &["item:1"]);
    }
    w.expect("DELETE FROM shops", &["shop:1"], &["shop:77", "item:1"]);
    let harmless =
        "CREATE TABLE other (id INT COMMENT 'shops'); ANALYZE TABLE shops; CREATE USER shops; DROP USER shops";
    w.expect(harmless, &[], &["shop:77", "item:1"]);
    assert_eq!(w.follower().metric("errors_total"), 0.0);
}

on!(mariadb, gtid => dropping_the_database_purges_its_tables);
fn dropping_the_database_purges_its_tables(w: &mut World) {
    w.follow(&[SHOPS], SHOPS_RULE);
    w.expect("CREATE DATABASE shops; DROP DATABASE shops", &[], &["shop:1"]);
    w.expect(&format!("DROP DATABASE {}", w.database), &["shop:1"], &[]);
}

on!(mariadb, mysql => a_statement_is_read_in_its_character_set);
fn a_statement_is_read_in_its_character_set(w: &mut World) {
    use followkit::mysql::driver::prelude::Queryable;
    w.follow(
        &["CREATE TABLE café (Numéro INT)", ITEMS],
        "tables.'café'.keys = ['c:{numéro}']\ntables.items.keys = ['i:{id}']",
    );
    w.expect("INSERT INTO café VALUES (1)", &["c:1"], &["c:2"]);
    let truncate = "SET NAMES latin1; SET @sql = CONCAT('TRUNCATE caf', _latin1 X'e9'); PREPARE s FROM @sql";
    w.sql.run(truncate);
    w.expect_of("TRUNCATE", |w| w.sql.0.query_drop("EXECUTE s").unwrap(), &["c:2"], &["i:1"]);
}

on!(mariadb, mysql, gtid => a_session_in_statement_format_purges_every_rule);
fn a_session_in_statement_format_purges_every_rule(w: &mut World) {
    let trigger = "CREATE TABLE other (id INT); CREATE TRIGGER t AFTER INSERT ON other FOR EACH ROW DELETE FROM shops";
    w.follow(&[SHOPS, ITEMS, trigger], BOTH_RULES);
    w.expect("SET binlog_format = STATEMENT, @id = 1; INSERT INTO other VALUES (@id)", &["shop:1", "item:1"], &[]);
    w.expect("SET binlog_format = ROW; INSERT INTO shops VALUES (1, 'a')", &["shop:1"], &["shop:2", "item:1"]);
}

on!(mariadb => an_unknown_event_purges_every_rule);
fn an_unknown_event_purges_every_rule(w: &mut World) {
    w.follow(&[SHOPS, ITEMS, "CREATE TABLE other (id INT)"], BOTH_RULES);
    let file = w.db().data_dir().join("rows.txt");
    std::fs::write(&file, "1\n").unwrap();
    let load = format!("SET binlog_format = STATEMENT; LOAD DATA INFILE '{}' INTO TABLE other", file.display());
    w.expect(&load, &["shop:1", "item:1"], &[]);
    w.follower().wait_for_output("an event of type 18");
}

on!(mariadb, mysql => columns_are_read_as_they_were_when_logged);
fn columns_are_read_as_they_were_when_logged(w: &mut World) {
    w.follow(&[SHOPS, ITEMS], BOTH_RULES);
    w.expect("ALTER TABLE shops ADD n INT FIRST, MODIFY id BIGINT UNSIGNED", &["shop:3"], &["item:1"]);
    w.expect("DELETE FROM shops WHERE id = 1", &["shop:1"], &["shop:3"]);
    w.expect_later("DELETE FROM shops WHERE id = 2; ALTER TABLE shops DROP n", &["shop:2"], &["item:1"]);
}

on!(mariadb, mysql => a_column_that_is_retyped_or_dropped_is_purged);
fn a_column_that_is_retyped_or_dropped_is_purged(w: &mut World) {
    w.follow(&[SHOPS, ITEMS], BOTH_RULES);
    for (index, change) in
        ["MODIFY id DOUBLE", "MODIFY id VARCHAR(9)", "DROP id", "ADD id INT AS (1)"].iter().enumerate()
    {
        w.expect(&format!("ALTER TABLE shops {change}"), &["shop:any"], &["item:1"]);
        w.expect(&format!("UPDATE shops SET name = '{index}'"), &["shop:any"], &["item:1"]);
    }
}

on!(mariadb, gtid => a_table_that_becomes_a_view_stops_the_follower);
fn a_table_that_becomes_a_view_stops_the_follower(w: &mut World) {
    w.follow(&[SHOPS], SHOPS_RULE);
    let act = |w: &mut World| {
        w.sql.run("RENAME TABLE shops TO real_shops; CREATE VIEW shops AS SELECT * FROM real_shops");
        w.follower().wait_for_output("is a view");
        w.sql.run("DELETE FROM real_shops; DROP VIEW shops; RENAME TABLE real_shops TO shops");
    };
    w.expect_of("a view came and went", act, &["shop:1"], &[]);
}

on!(mariadb, mysql => rows_without_metadata_are_purged);
fn rows_without_metadata_are_purged(w: &mut World) {
    w.follow(&[SHOPS, ITEMS], BOTH_RULES);
    let sql = "SET GLOBAL binlog_row_metadata = MINIMAL; DELETE FROM shops WHERE id = 1; SET GLOBAL binlog_row_metadata = FULL";
    w.expect(sql, &["shop:1", "shop:any"], &["item:1"]);
    w.expect("DELETE FROM shops WHERE id = 2", &["shop:2"], &["shop:any"]);
}

on!(mariadb, mysql => checksums_may_be_turned_off_and_on);
fn checksums_may_be_turned_off_and_on(w: &mut World) {
    w.follow(&[SHOPS], SHOPS_RULE);
    w.expect("SET GLOBAL binlog_checksum = NONE; DELETE FROM shops WHERE id = 1", &["shop:1"], &["shop:any"]);
    w.expect_later("DELETE FROM shops WHERE id = 2", &["shop:2"], &["shop:any"]);
    w.expect("SET GLOBAL binlog_checksum = CRC32; DELETE FROM shops WHERE id = 3", &["shop:3"], &["shop:any"]);
    assert_eq!(w.follower().metric("errors_total"), 0.0);
}

on!(mariadb, gtid => the_follower_keeps_up_when_nothing_concerns_it);
fn the_follower_keeps_up_when_nothing_concerns_it(w: &mut World) {
    w.follow(&[SHOPS, ITEMS], SHOPS_RULE);
    let before = w.db().position();
    for sql in ["DO 1", "SET sql_log_bin = 0; DELETE FROM shops; SET sql_log_bin = 1"] {
        w.expect(sql, &[], &["shop:1"]);
    }
    assert_eq!(w.db().position(), before);
    for sql in ["DELETE FROM items", "FLUSH BINARY LOGS", "FLUSH PRIVILEGES", "DROP TABLE items"] {
        w.expect(sql, &[], &["shop:1"]);
    }
}

on!(mariadb => a_server_may_fold_names_and_filter_its_binlog);
fn a_server_may_fold_names_and_filter_its_binlog(w: &mut World) {
    let server = MySql::start_with(Flavour::MariaDb, &["--lower-case-table-names=1", "--binlog-ignore-db=hidden"]);
    w.sql = server.connect();
    w.sql.run(&format!("{SHOPS}; CREATE DATABASE hidden; CREATE TABLE hidden.t (id INT)"));
    w.follow_at(&server.url_of("Shop"), "tables.Shops.keys = ['shop:{ID}']");
    w.expect("DELETE FROM SHOPS WHERE id = 1", &["shop:1"], &["shop:2"]);
    w.expect("INSERT INTO hidden.t VALUES (1)", &[], &["shop:2"]);
    w.expect("TRUNCATE SHOP.sHoPs", &["shop:2"], &[]);

    server.admit("hidden");
    let file = w.file(&server.url_of("hidden"), "tables.t.keys = ['t:{id}']");
    let output = followkit::follower::Follower::check(file).output;
    assert!(output.contains("take binlog_ignore_db=hidden out"), "{output}");
}

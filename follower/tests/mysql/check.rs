//! `check` finds each fault, and what it prints mends it.

use followkit::follower::Follower;
use followkit::mysql::{Flavour, MySql, PASSWORD};

use crate::world::{SHOPS, SHOPS_RULE, World};

#[track_caller]
fn expect_faults(file: &str, faults: &[&str]) -> String {
    let exit = Follower::check(file);
    assert_eq!(exit.code, Some(1), "{}", exit.output);
    faults.iter().for_each(|fault| assert!(exit.output.contains(fault), "no {fault:?} in:\n{}", exit.output));
    exit.output
}

/// Runs the statements that `check` has printed.
fn mend(w: &mut World, output: &str) {
    let statements = output.lines().filter(|line| line.starts_with("    ") && line.contains(';'));
    statements.for_each(|line| w.sql.run(line.split(" -- ").next().unwrap()));
}

on!(mariadb, mysql, gtid => its_statements_mend_settings_and_grants);
fn its_statements_mend_settings_and_grants(w: &mut World) {
    w.sql.run(
        "CREATE TABLE owners (id INT PRIMARY KEY); DROP TABLE IF EXISTS cacheaside_marker;
         CREATE TABLE shops (id INT PRIMARY KEY, owner INT, FOREIGN KEY (owner) REFERENCES owners (id) ON DELETE CASCADE);
         CREATE USER `new``comer` IDENTIFIED BY 'p@ss/word';
         SET GLOBAL binlog_format = MIXED, GLOBAL binlog_row_metadata = MINIMAL, GLOBAL binlog_row_image = MINIMAL",
    );
    let url = w.url().replace(&format!("cache:{PASSWORD}"), "new%60comer:p%40ss%2Fword");
    let rules = "tables.shops.keys = ['shop:{id}', 'owner:{owner}']";
    let file = w.file(&url, rules);
    let faults = ["binlog_format is MIXED", "binlog_row_metadata is MINIMAL", "REPLICATION CLIENT", "may not read"];
    let output = expect_faults(&file, &faults);
    assert_eq!(output.contains("CREATE TABLE IF NOT EXISTS"), w.db().flavour() == Flavour::MySql);
    mend(w, &output);
    // These show only once the table can be seen.
    let output = expect_faults(&file, &["binlog_row_image leaves out `owner`"]);
    mend(w, &output);
    w.follow_at(&url, rules);
    w.expect("INSERT INTO shops VALUES (1, NULL)", &["shop:1"], &["shop:2"]);
}

on!(mariadb, mysql => it_refuses_rules_that_the_log_cannot_serve);
fn it_refuses_rules_that_the_log_cannot_serve(w: &mut World) {
    w.sql.run(
        "CREATE TABLE t (id INT, name VARCHAR(9), f FLOAT, b BINARY(16), v INT AS (id + 1), s INT AS (id + 2) STORED,
                         at TIMESTAMP DEFAULT CURRENT_TIMESTAMP);
         CREATE VIEW v AS SELECT id FROM t; CREATE TABLE m (id INT) ENGINE=MRG_MyISAM",
    );
    let rules = "tables.t.keys = ['a:{name}', 'b:{f}', 'c:{b}', 'd:{v}', 'e:{s}', 'f:{nope}', 'g:{at:iso}']
                 tables.v.keys = ['v:{id}']
                 tables.m.keys = ['m:{id}']
                 tables.'x`; DROP TABLE t'.keys = ['x:{id}']";
    let faults = [
        "column name of t (varchar(9)) is case-insensitive",
        "column f of t (float) has no one way",
        "column b of t (binary(16)) needs a format",
        "`v` of `test",
        "`s` of `test",
        "has no column `nope`",
        "`v` is a view",
        "`m` is a table of the MRG_MyISAM engine",
        "`x``; DROP TABLE t`",
    ];
    let output = expect_faults(&w.file(&w.url(), rules), &faults);
    assert_eq!(output.matches("generated column").count(), 2, "{output}");
}

on!(mariadb => it_refuses_a_compressed_column_and_a_server_with_no_binlog);
fn it_refuses_a_compressed_column_and_a_server_with_no_binlog(w: &mut World) {
    let server = MySql::start_with(Flavour::MariaDb, &["--skip-log-bin"]);
    server.connect().run("CREATE TABLE shops (id VARCHAR(9) COMPRESSED COLLATE utf8mb4_bin)");
    expect_faults(&w.file(&server.url(), SHOPS_RULE), &["keeps no binlog", "log_bin=binlog", "has no one way"]);
}

on!(mariadb, mysql => it_changes_nothing_and_prints_no_password);
fn it_changes_nothing_and_prints_no_password(w: &mut World) {
    w.sql.run(SHOPS);
    let before = w.db().position();
    let exit = Follower::check(w.file(&w.url(), SHOPS_RULE));
    assert_eq!(exit.code, Some(0), "{exit:?}");
    assert!(w.db().position().1 - before.1 < 50, "at most a checkpoint has been logged");
    for url in [w.url().replace(PASSWORD, "s3cret-but-wrong"), format!("{}?{PASSWORD}=1", w.url())] {
        let exit = Follower::check(w.file(&url, SHOPS_RULE));
        assert!(
            exit.code == Some(1) && exit.output.contains("line 1: ") && !exit.output.contains("s3cret"),
            "{exit:?}"
        );
    }
}

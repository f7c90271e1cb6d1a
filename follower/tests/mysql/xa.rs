//! XA transactions, whose rows are logged at PREPARE.

use crate::world::{BOTH_RULES, ITEMS, SHOPS, World};

fn prepare(xid: &str, sql: &str) -> String {
    format!("XA START {xid}; {sql}; XA END {xid}; XA PREPARE {xid}")
}

on!(mariadb, mysql, gtid => keys_are_kept_until_the_commit);
fn keys_are_kept_until_the_commit(w: &mut World) {
    w.follow(&[SHOPS, ITEMS, "CREATE TABLE other (id INT)"], BOTH_RULES);
    let xid = "'a b', 'c''d', 7";
    w.expect(&prepare(xid, "DELETE FROM shops WHERE id = 1"), &[], &["shop:1"]);
    w.expect_of("another's commit", |w| w.connect().run("DELETE FROM items"), &["item:1"], &["shop:1"]);
    w.expect(&format!("XA COMMIT {xid}"), &["shop:1"], &["shop:2", "item:1"]);
    w.expect(&(prepare("'b'", "DELETE FROM shops") + "; XA ROLLBACK 'b'"), &[], &["shop:2"]);
    w.expect(&(prepare("'b'", "INSERT INTO other VALUES (1)") + "; XA COMMIT 'b'"), &[], &["shop:2"]);
    let one_phase = "XA START 'c'; DELETE FROM shops WHERE id = 2; XA END 'c'; XA COMMIT 'c' ONE PHASE";
    w.expect(one_phase, &["shop:2"], &["shop:3"]);
}

on!(mariadb, mysql, gtid => the_commit_of_an_unknown_xid_purges_every_rule);
fn the_commit_of_an_unknown_xid_purges_every_rule(w: &mut World) {
    w.follow(&[SHOPS, ITEMS], BOTH_RULES);
    w.expect(&prepare("'a'", "DELETE FROM shops WHERE id = 1"), &[], &["shop:1"]);
    w.expect_later("DO 1", &[], &["shop:1"]);
    w.expect("XA COMMIT 'a'", &["shop:1", "item:1"], &[]);
}

on!(mariadb, gtid => a_large_one_is_kept_as_a_purge);
fn a_large_one_is_kept_as_a_purge(w: &mut World) {
    w.follow(&[SHOPS, ITEMS, crate::world::NUMBERS], BOTH_RULES);
    let insert = "INSERT INTO shops SELECT a.n * 1000 + b.n + 9, '' FROM numbers a, numbers b WHERE a.n < 50";
    w.expect(&prepare("'a'", insert), &[], &["shop:9", "shop:any"]);
    w.expect("XA COMMIT 'a'", &["shop:9", "shop:any"], &["item:1"]);
}

//! The rows that foreign keys change. MySQL 9.6 logs them, so nothing here expects a child's other rows to be purged.

use crate::world::World;

const FAMILY: &str = "
    CREATE TABLE a (id INT PRIMARY KEY, n INT); INSERT INTO a VALUES (1, 0), (2, 0), (3, 0), (4, 0);
    CREATE TABLE b (id INT PRIMARY KEY, a INT, KEY (a)); INSERT INTO b VALUES (1, 1), (2, 2), (3, 3), (4, 4);
    CREATE TABLE c (id INT PRIMARY KEY, b INT); INSERT INTO c SELECT * FROM b;
    CREATE TABLE d (id INT PRIMARY KEY, b INT); INSERT INTO d SELECT * FROM b";
const RULES: &str = "tables.c.keys = ['c:{id}']\ntables.d.keys = ['d:{id}']";
const B_TO_A: &str = "ALTER TABLE b ADD CONSTRAINT ba FOREIGN KEY (a) REFERENCES a (id) ON DELETE CASCADE";
const C_TO_B: &str = "ALTER TABLE c ADD FOREIGN KEY (b) REFERENCES b (id) ON DELETE CASCADE";

on!(mariadb, mysql => a_delete_reaches_through_tables_that_have_no_rule);
fn a_delete_reaches_through_tables_that_have_no_rule(w: &mut World) {
    let set_null = "ALTER TABLE d ADD FOREIGN KEY (b) REFERENCES b (id) ON DELETE SET NULL";
    w.follow(&[FAMILY, B_TO_A, C_TO_B, set_null], RULES);
    w.expect("INSERT INTO a VALUES (9, 0); UPDATE a SET n = 1; UPDATE b SET a = 2 WHERE id = 4", &[], &["c:1", "d:1"]);
    w.expect("DELETE FROM a WHERE id = 1", &["c:1", "d:1"], &[]);
    w.expect("ALTER TABLE b ADD other INT UNIQUE; UPDATE b SET other = id", &[], &[]);
    w.expect("REPLACE INTO b VALUES (8, 3, 2)", &["c:2", "d:2"], &[]);
}

on!(mariadb, mysql => set_null_deletes_nothing_further);
fn set_null_deletes_nothing_further(w: &mut World) {
    let keys = "ALTER TABLE b ADD FOREIGN KEY (a) REFERENCES a (id) ON DELETE SET NULL, ADD UNIQUE (a);
                ALTER TABLE d ADD FOREIGN KEY (b) REFERENCES b (a) ON UPDATE CASCADE";
    w.follow(&[FAMILY, keys, C_TO_B], RULES);
    w.expect("DELETE FROM a WHERE id = 1", &["d:1"], &["c:1"]);
}

on!(mariadb, mysql => an_update_cascades_only_from_the_referenced_columns);
fn an_update_cascades_only_from_the_referenced_columns(w: &mut World) {
    let keys = "ALTER TABLE c ADD FOREIGN KEY (b) REFERENCES a (ID) ON DELETE RESTRICT ON UPDATE CASCADE;
                ALTER TABLE d ADD FOREIGN KEY (b) REFERENCES b (id)";
    w.follow(&[FAMILY, keys], RULES);
    for (image, id) in [("FULL", 1), ("MINIMAL", 2)] {
        w.expect(&format!("SET binlog_row_image = {image}; UPDATE a SET n = n + 1"), &[], &["c:1", "d:1"]);
        w.expect(&format!("UPDATE a SET id = id + 10 WHERE id = {id}"), &[&format!("c:{id}")], &["d:1"]);
    }
}

on!(mariadb, mysql => a_table_may_cascade_to_itself_or_from_another_database);
fn a_table_may_cascade_to_itself_or_from_another_database(w: &mut World) {
    let tables = "CREATE TABLE shop.`the ``roots` (id INT PRIMARY KEY); INSERT INTO shop.`the ``roots` VALUES (1);
        CREATE TABLE c (id INT PRIMARY KEY, up INT, root INT, FOREIGN KEY (up) REFERENCES c (id) ON DELETE CASCADE,
                        FOREIGN KEY (root) REFERENCES shop.`the ``roots` (id) ON DELETE CASCADE);
        INSERT INTO c VALUES (1, NULL, NULL), (2, 1, NULL), (3, 2, NULL), (4, NULL, 1)";
    w.follow(&[tables], "tables.c.keys = ['c:{id}']");
    w.expect("DELETE FROM c WHERE id = 1", &["c:1", "c:2", "c:3"], &[]);
    w.expect("DELETE FROM shop.`the ``roots`", &["c:4"], &[]);
}

on!(mariadb, mysql, gtid => foreign_keys_may_change_while_it_runs);
fn foreign_keys_may_change_while_it_runs(w: &mut World) {
    w.follow(&[FAMILY], RULES);
    w.expect(C_TO_B, &["c:1"], &["d:1"]);
    w.expect(B_TO_A, &[], &["d:1"]);
    w.expect("DELETE FROM a WHERE id = 1", &["c:1"], &["d:1"]);
    w.expect("RENAME TABLE a TO z", &[], &["d:1"]);
    w.expect("DELETE FROM z WHERE id = 2", &["c:2"], &["d:1"]);
    w.expect("ALTER TABLE b DROP FOREIGN KEY ba", &[], &["d:1"]);
    w.expect("DELETE FROM z WHERE id = 3", &[], &["c:3", "d:1"]);
}

on!(mariadb, mysql => a_foreign_key_that_is_gone_by_then_has_still_cascaded);
fn a_foreign_key_that_is_gone_by_then_has_still_cascaded(w: &mut World) {
    w.follow(&[FAMILY, B_TO_A, C_TO_B], RULES);
    w.expect_later("DELETE FROM a WHERE id = 1; ALTER TABLE b DROP FOREIGN KEY ba", &["c:1"], &["d:1"]);
}

on!(mariadb => a_versioned_parent_logs_its_delete_as_an_update);
fn a_versioned_parent_logs_its_delete_as_an_update(w: &mut World) {
    w.follow(&[FAMILY, "ALTER TABLE b ADD SYSTEM VERSIONING", C_TO_B], RULES);
    w.expect("UPDATE b SET a = 9", &[], &["c:1"]);
    w.expect("DELETE FROM b WHERE id = 1", &["c:1"], &["d:1"]);
}

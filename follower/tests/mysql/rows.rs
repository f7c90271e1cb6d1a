//! Ordinary rows, and the values of their columns.

use followkit::filter::{built, denied};

use crate::world::{BOTH_RULES, ITEMS, SHOPS, SHOPS_RULE, World};

on!(mariadb, mysql, gtid => a_write_invalidates_the_old_and_the_new_row);
fn a_write_invalidates_the_old_and_the_new_row(w: &mut World) {
    w.follow(&[SHOPS, ITEMS], SHOPS_RULE);
    w.expect("INSERT INTO shops VALUES (4, 'd'), (5, NULL)", &["shop:4", "shop:5"], &["shop:1"]);
    w.expect("UPDATE shops SET id = 6 WHERE id = 2", &["shop:2", "shop:6"], &["shop:1"]);
    w.expect("DELETE FROM shops WHERE id = 3", &["shop:3"], &["shop:1"]);
    w.expect("BEGIN; DELETE FROM shops; ROLLBACK; DELETE FROM items", &[], &["shop:1"]);
    let with_savepoint =
        "BEGIN; REPLACE INTO shops VALUES (4, 'e'); SAVEPOINT s; DELETE FROM shops; ROLLBACK TO s; COMMIT";
    w.expect(with_savepoint, &["shop:4"], &["shop:1"]);
    w.expect("FLUSH BINARY LOGS; DELETE FROM shops WHERE id = 4", &["shop:4"], &["shop:1"]);
    w.expect_later("FLUSH BINARY LOGS; DELETE FROM shops WHERE id = 5; FLUSH BINARY LOGS", &["shop:5"], &["shop:1"]);
    assert_eq!(w.follower().metric("errors_total"), 0.0);
}

on!(mariadb, mysql => a_table_of_the_same_name_elsewhere_is_another);
fn a_table_of_the_same_name_elsewhere_is_another(w: &mut World) {
    w.follow(&[SHOPS, "CREATE TABLE SHOPS LIKE shops; CREATE TABLE shop.shops LIKE shops"], SHOPS_RULE);
    w.expect("INSERT INTO SHOPS VALUES (1, 'a'); TRUNCATE SHOPS", &[], &["shop:1"]);
    w.expect("INSERT INTO shop.shops VALUES (1, 'a'); DROP TABLE shop.shops", &[], &["shop:1"]);
}

/// For each column: its type, the rule's format, a value, and how a key has it, from the log and from a scan.
fn expect_keys(w: &mut World, cases: &[(&str, &str, &str, &str)]) {
    // Columns that no rule needs come first, since each type shifts the log's lists of signs and collations.
    let mut columns = "id INT PRIMARY KEY, y YEAR, b BIT(9), f FLOAT, d DOUBLE, n DECIMAL(30, 11), g GEOMETRY, j JSON, s SET('a', 'b'),
                       e ENUM('x') CHARSET latin1, t MEDIUMTEXT, c CHAR(200), v VARCHAR(300), m TIME(5)"
        .to_owned();
    let mut values =
        "1, 2001, 5, 1.5, 2.5, -3.5, POINT(1, 2), '{\"a\": 1}', 'a,b', 'x', 't', 'c', 'v', '-1:2:3.4'".to_owned();
    let version: String = w.sql.one("SELECT VERSION()");
    if w.is_mariadb() {
        columns += ", z BLOB COMPRESSED, zv VARCHAR(500) COMPRESSED, i INET6";
        values += ", REPEAT('z', 400), REPEAT('z', 400), '::1'";
    } else if version.starts_with("9.") {
        columns += ", z VECTOR(2)";
        values += ", STRING_TO_VECTOR('[1, 2]')";
    }
    let (mut templates, mut gone, mut kept) = (Vec::new(), Vec::new(), Vec::new());
    for (index, (column, format, value, text)) in cases.iter().enumerate() {
        columns += &format!(", c{index} {column}");
        values += &format!(", {value}");
        templates.push(format!("c{index}:{{c{index}{format}}}"));
        gone.push(format!("c{index}:{text}"));
        kept.push(format!("c{index}:other"));
    }
    let insert = format!("SET time_zone = '+08:00'; INSERT INTO t VALUES ({values})");
    let rule = format!("tables.t = {{ keys = {templates:?}, filter = true }}");
    w.follow(&[&format!("CREATE TABLE t ({columns})"), &insert, "SET GLOBAL time_zone = '-03:00'"], &rule);
    // Only the scan can have told the filters of this row.
    (0..cases.len()).for_each(|index| _ = built(&mut w.cache, &format!("c{index}:"), None));
    w.sql.run("SET GLOBAL time_zone = DEFAULT");
    assert_eq!(denied(&mut w.cache, gone.iter().chain(&kept)), kept);

    // A key that is cached is one that its filter lets through.
    kept.iter().for_each(|key| _ = w.cache.run(testkit::cmd!("CACHEASIDE.INVALIDATE", key)).int());
    let [gone, kept] = [&gone, &kept].map(|keys| Vec::from_iter(keys.iter().map(String::as_str)));
    w.expect("DELETE FROM t", &gone, &kept);
    w.expect(&insert, &gone, &kept);
}

on!(mariadb, mysql => numbers_keep_their_signs_and_digits);
fn numbers_keep_their_signs_and_digits(w: &mut World) {
    let numbers = [
        ("TINYINT", "", "-128"),
        ("TINYINT UNSIGNED", "", "255"),
        ("SMALLINT", "", "-2"),
        ("SMALLINT UNSIGNED", "", "65535"),
        ("MEDIUMINT", "", "-8388608"),
        ("MEDIUMINT", "", "-1"),
        ("MEDIUMINT UNSIGNED", "", "16777215"),
        ("INT", "", "-2147483648"),
        ("INT UNSIGNED", "", "4294967295"),
        ("BIGINT", "", "-9223372036854775808"),
        ("BIGINT UNSIGNED", "", "18446744073709551615"),
        ("YEAR", "", "0"),
        ("YEAR", "", "2155"),
        ("INT", "", "null"),
        ("BIT(1)", "", "true"),
        ("DECIMAL(5, 2)", ":decimal", "-0.50"),
        ("DECIMAL(4, 4)", ":decimal", "0.0012"),
        ("DECIMAL(9)", ":decimal", "0"),
        ("INT(8) ZEROFILL", "", "42"),
        ("DECIMAL(6, 2) ZEROFILL", ":decimal", "0.50"),
        ("DECIMAL(6) ZEROFILL", ":decimal", "100"),
        ("DECIMAL(40, 20)", ":decimal", "-1000000000000000002.00000000030000000004"),
    ];
    expect_keys(w, &numbers.map(|(column, format, text)| (column, format, text, text)));
}

on!(mariadb, mysql => text_is_read_in_its_character_set);
fn text_is_read_in_its_character_set(w: &mut World) {
    let texts = [
        ("VARCHAR(300) COLLATE utf8mb4_bin", "", "'店😀'", "店😀"),
        ("CHAR(255) COLLATE utf8mb4_bin", "", "'a  '", "a"),
        ("VARCHAR(9)", ":lower:unaccented", "'MiXéd'", "mixed"),
        ("TEXT COLLATE utf8mb3_bin", "", "''", ""),
        ("VARCHAR(9) COLLATE latin1_bin", "", "'€é'", "€é"),
        ("VARCHAR(9) COLLATE latin2_bin", "", "'łř'", "łř"),
        ("VARCHAR(9) COLLATE cp1250_bin", "", "'łř'", "łř"),
        ("VARCHAR(9) COLLATE cp1251_bin", "", "'Жук'", "Жук"),
        ("VARCHAR(9) COLLATE koi8r_bin", "", "'Жук'", "Жук"),
        ("VARCHAR(9) COLLATE gbk_bin", "", "'商店'", "商店"),
        ("VARCHAR(9) COLLATE cp932_bin", "", "'みせ'", "みせ"),
        ("VARCHAR(9) COLLATE euckr_bin", "", "'가게'", "가게"),
        ("CHAR(9) COLLATE ucs2_bin", "", "'a店'", "a店"),
        ("VARCHAR(9) COLLATE utf16_bin", "", "'a😀'", "a😀"),
        ("VARCHAR(9) COLLATE utf16le_bin", "", "'a😀'", "a😀"),
        ("CHAR(9) COLLATE utf32_bin", "", "'a😀'", "a😀"),
        ("VARCHAR(9) COLLATE big5_bin", "", "'plain'", "plain"),
        ("ENUM('a', 'é') COLLATE latin1_bin", "", "'é'", "é"),
        ("ENUM('a', '店')", ":exact", "'店'", "店"),
        ("BINARY(4)", ":hex", "X'01000000'", "01000000"),
        ("VARBINARY(4)", ":hex", "X'0100'", "0100"),
        ("BINARY(16)", ":uuid", "X'123e4567e89b12d3a456426614170000'", "123e4567-e89b-12d3-a456-426614170000"),
    ];
    expect_keys(w, &texts);
}

on!(mariadb => the_types_and_collations_of_mariadb_are_read);
fn the_types_and_collations_of_mariadb_are_read(w: &mut World) {
    let own = [
        ("UUID", "", "'123e4567-e89b-12d3-a456-426614170000'", "123e4567-e89b-12d3-a456-426614170000"),
        ("UUID", "", "'123e4567-e89b-72d3-a456-426614174000'", "123e4567-e89b-72d3-a456-426614174000"),
        ("VARCHAR(9) COLLATE utf8mb4_uca1400_as_cs", "", "'Éa'", "Éa"),
    ];
    expect_keys(w, &own);
}

on!(mariadb, mysql => times_are_read_to_the_microsecond);
fn times_are_read_to_the_microsecond(w: &mut World) {
    let times = [
        ("DATE", ":iso", "'2024-02-29'", "2024-02-29"),
        ("TIME", ":iso", "'23:59:58'", "23:59:58"),
        ("TIME(1)", ":iso", "'00:00:01.5'", "00:00:01.5"),
        ("DATETIME", ":iso", "'9999-12-31 23:59:59'", "9999-12-31T23:59:59"),
        ("DATETIME(6)", ":iso", "'2024-01-02 03:04:05.000006'", "2024-01-02T03:04:05.000006"),
        ("TIMESTAMP(3) NULL", ":iso", "'2024-01-02 03:04:05.678'", "2024-01-01T19:04:05.678"),
    ];
    expect_keys(w, &times);
}

on!(mariadb, mysql => a_value_that_makes_no_key_is_purged);
fn a_value_that_makes_no_key_is_purged(w: &mut World) {
    let table = "SET sql_mode = ''; CREATE TABLE t (t TIME(2), d DATE, b VARCHAR(9) COLLATE big5_bin)";
    w.follow(&[table], "tables.t.keys = ['t:{t:iso}', 'd:{d:iso}', 'b:{b}']");
    w.expect("INSERT INTO t (t) VALUES ('-00:00:00.25')", &["t:any"], &["d:any", "b:any"]);
    w.expect("INSERT INTO t (t) VALUES ('264:00:00')", &["t:any"], &["d:any", "b:any"]);
    w.expect("INSERT INTO t (d) VALUES ('0000-00-00')", &["d:any"], &["t:any", "b:any"]);
    w.expect("INSERT INTO t (b) VALUES ('商店')", &["b:any"], &["t:any", "d:any"]);
}

on!(mariadb, mysql => minimal_images_are_merged_or_purged);
fn minimal_images_are_merged_or_purged(w: &mut World) {
    let table = "CREATE TABLE t (id INT PRIMARY KEY DEFAULT 7, owner INT, n INT); INSERT INTO t VALUES (1, 5, 0)";
    w.follow(&[table, "SET binlog_row_image = MINIMAL"], "tables.t.keys = ['id:{id}', 'owner:{owner}']");
    w.expect("UPDATE t SET n = 1", &["id:1", "owner:5", "owner:any"], &["id:any"]);
    w.expect("UPDATE t SET id = 2", &["id:1", "id:2"], &["id:any"]);
    w.expect("INSERT INTO t (id, owner) VALUES (3, 4)", &["id:3", "owner:4"], &["id:any", "owner:any"]);
    w.expect("DELETE FROM t WHERE id = 3", &["id:3", "owner:4"], &["id:any"]);
    w.expect("INSERT INTO t VALUES ()", &["id:7"], &[]);
}

on!(mysql => partial_updates_of_json_are_read);
fn partial_updates_of_json_are_read(w: &mut World) {
    let table = "CREATE TABLE shops (j JSON, id INT PRIMARY KEY); SET binlog_row_value_options = PARTIAL_JSON;
                 INSERT INTO shops VALUES (JSON_OBJECT('a', 1, 'b', REPEAT('b', 99)), 1), ('[]', 2)";
    w.follow(&[table], SHOPS_RULE);
    w.expect(
        "UPDATE shops SET j = JSON_SET(j, '$.a', 2), id = id + 10",
        &["shop:1", "shop:11", "shop:12"],
        &["shop:3"],
    );
}

on!(mariadb, mysql, gtid => myisam_commits_without_an_xid);
fn myisam_commits_without_an_xid(w: &mut World) {
    w.follow(&[SHOPS, ITEMS, "ALTER TABLE shops ENGINE=MyISAM"], BOTH_RULES);
    w.expect("UPDATE shops SET name = 'x' WHERE id = 2", &["shop:2"], &["shop:1", "item:1"]);
    w.expect("BEGIN; DELETE FROM shops WHERE id = 3; DELETE FROM items; ROLLBACK", &["shop:3"], &["shop:1", "item:1"]);
}

on!(mariadb, mysql => a_row_may_be_larger_than_a_packet);
fn a_row_may_be_larger_than_a_packet(w: &mut World) {
    w.follow(&["CREATE TABLE shops (b LONGBLOB, id INT); INSERT INTO shops VALUES (REPEAT('b', 9e6), 1)"], SHOPS_RULE);
    w.expect("UPDATE shops SET id = 2", &["shop:1", "shop:2"], &["shop:3"]);
}

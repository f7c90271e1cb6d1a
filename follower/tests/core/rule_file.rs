//! The rule file as people type and save it.

use std::fs;
use std::path::Path;

use cacheaside_follow::checkpoint::Fingerprint;
use cacheaside_follow::config::{Config, Listen};
use cacheaside_follow::source::Fault;
use percent_encoding::percent_decode_str;

const FILE: &str = r#"source = "mysql://cache:hunter2@db:3306/shop"
redis = "redis://:hunter2@127.0.0.1:6379"

[tables.shops] # café
keys = ["shop:{id}"]

[tables.members]
tags = ["user:{user_id}"]
under = ["board:"]
"#;

fn read(bytes: impl AsRef<[u8]>) -> Result<Config, Fault> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    Config::read(file.path())
}

#[track_caller]
fn edited(from: &str, to: &str) -> Result<Config, Fault> {
    assert!(FILE.contains(from), "{from}");
    read(FILE.replacen(from, to, 1))
}

fn meaning(config: Result<Config, Fault>) -> String {
    let config = config.unwrap();
    Fingerprint::of(&config).checkpoint(config.source.as_str())
}

#[test]
fn other_ways_to_save_or_spell_it_mean_the_same() {
    let utf16 = Vec::from_iter(format!("\u{feff}{FILE}").encode_utf16().flat_map(u16::to_le_bytes));
    let latin1 = Vec::from_iter(FILE.chars().map(|character| character as u8));
    for config in [
        read(format!("\u{feff}{}", FILE.replace('\n', "\r\n"))),
        read(utf16),
        read(latin1),
        read(FILE.trim_end().replace('"', "'")),
        edited(r#"["shop:{id}"]"#, r#""shop:{id}""#),
        edited("keys", "Keys"),
        edited("\"mysql:", "\" jdbc:MariaDB:"),
        edited("mysql:", "mysql+pymysql:"),
    ] {
        assert_eq!(meaning(config), meaning(read(FILE)));
    }
}

#[test]
fn a_password_may_have_any_character() {
    let same = ["p@ss", "a/b#c?d", "a:b", "100%", "%zz%ff", "a b", "密码", "$x${", "[x]\\\"", "a://b", "+&="];
    for (typed, meant) in same.map(|password| (password, password)).into_iter().chain([("p%40ss%25", "p@ss%")]) {
        let config = read(FILE.replace('"', "'").replace("hunter2", typed)).unwrap();
        assert_eq!(percent_decode_str(config.source.password().unwrap()).decode_utf8().unwrap(), meant);
        assert_eq!((config.source.host_str(), config.source.path()), (Some("db"), "/shop"));
        assert_eq!(config.redis.unwrap().login.password.unwrap(), meant);
    }
}

#[test]
fn a_table_may_name_its_schema_in_either_way() {
    for name in ["sales.shops", "\"sales.shops\"", "\"sales\".\"shops\""] {
        let rule = edited("tables.shops", &format!("tables.{name}")).unwrap().rules.remove(0);
        assert_eq!((rule.schema.as_deref(), rule.table.as_str(), rule.line), (Some("sales"), "shops", 4));
    }
}

#[test]
fn metrics_are_on_loopback_unless_a_host_is_named() {
    let at = |address: &str| Listen::At(address.parse().unwrap());
    for (typed, meant) in [
        ("9000", at("127.0.0.1:9000")),
        ("':9000'", at("127.0.0.1:9000")),
        ("'[::]:1'", at("[::]:1")),
        ("false", Listen::Off),
    ] {
        assert_eq!(read(format!("metrics = {typed}\n{FILE}")).unwrap().metrics, meant);
    }
    assert!(cacheaside_follow::metrics::DEFAULT_ADDRESS.ip().is_loopback());
}

#[test]
fn roots_are_found_beside_the_file_and_make_the_source_verify() {
    let directory = tempfile::tempdir().unwrap();
    let roots = directory.path().join("my roots.pem");
    fs::write(&roots, rcgen::generate_simple_self_signed([]).unwrap().cert.pem()).unwrap();
    for (scheme, option, mode) in [("mysql", "ssl-ca", "verify_identity"), ("postgresql", "sslrootcert", "verify-full")]
    {
        let text = format!("source_ca = 'my roots.pem'\n{}", FILE.replace("mysql", scheme));
        let source = Config::parse(&text, directory.path()).unwrap().source;
        let options = Vec::from_iter(source.query_pairs());
        assert_eq!((&*options[0].0, Path::new(&*options[0].1), &*options[1].1), (option, &*roots, mode));
    }
}

#[test]
fn a_mistake_is_named_with_its_line_and_never_with_a_password() {
    for (from, to, line, cause) in [
        ("/shop\"", "/shop", 1, "not TOML"),
        ("\"mysql://cache:hunter2@db:3306/shop\"", "mysql://cache:hunter2@db:3306/shop", 1, "not TOML"),
        ("\"mysql://cache:hunter2@db:3306/shop\"", "“mysql://cache:hunter2@db:3306/shop”", 1, "curly"),
        ("hunter2@db", "hunter2\\q@db", 1, "single quotes"),
        ("hunter2@db", "hun\"hunter2@db", 1, "single quotes"),
        ("mysql://", "", 1, "must start with"),
        ("mysql://", "oracle://", 1, "must start with"),
        ("@db:3306", "", 1, "port"),
        ("db:3306", "", 1, "no host"),
        ("cache:hunter2@db:3306/shop", "db/shop?password=a@hunter2", 1, "after the `?`"),
        ("cache:hunter2@db:3306/shop", "db/shop?user=cache@srv&password=hunter2", 1, "after the `?`"),
        ("cache:hunter2@db:3306/shop", "cache@db/shop?pwd=a@hunter2", 1, "after the `?`"),
        ("cache:hunter2@db:3306/shop", "db;user=cache@srv;password=hunter2", 1, "where its host should be"),
        ("cache:hunter2@db", "cache%3Ahunter2@db", 1, "no password"),
        ("hunter2@db", "${NO_SUCH_VARIABLE}@db", 1, "NO_SUCH_VARIABLE, which is not set"),
        ("hunter2@db", "$PATH@db", 1, "write ${PATH}"),
        ("source", "sourse", 1, "write `source`"),
        ("redis =", "redis\u{a0}=", 2, "non-breaking"),
        ("redis://:", "redis://", 2, "no password"),
        ("6379", "6379/cache", 2, "database's number"),
        ("6379", "6379?ssl=true", 2, "rediss://"),
        ("127.0.0.1:6379", "a,b", 2, "several hosts"),
        ("\n\n", "\nredis-ca = 'ca.pem'\n", 3, "rediss://"),
        ("\n\n", "\nsource-ca = 'no.pem'\n", 3, "no.pem"),
        ("\n\n", "\nsentinel-password = 'hunter2'\n", 3, "needs `sentinel`"),
        ("\n\n", "\npassword = 'hunter2'\n", 3, "is not a field"),
        ("\n\n", "\nname = 'My Shop'\n", 3, "a-z"),
        ("\n\n", "\nmetrics = 99999\n", 3, "must be a port"),
        ("\n\n", "\nkeys = 'a'\n", 3, "under a [tables.NAME]"),
        ("tables.shops", "table.shops", 4, "write `tables`"),
        ("[tables.shops]", "[[tables.shops]]", 4, "must be a table"),
        ("/shop\"", "\"", 4, "no database"),
        ("[\"shop:{id}\"]", "[]", 4, "neither"),
        ("keys", "key", 5, "write `keys`"),
        ("keys", "redis", 5, "above the first"),
        ("\"shop:{id}\"", "\n\"a\",\n7", 7, "text in quotes"),
        ("shop:{id}", "{id}", 5, "no fixed text"),
        ("shop:{id}", "{shop}:{id}", 5, "{{shop}}"),
        ("shop:{id}", "shop:{{id}}", 5, "{{{id}}}"),
        ("shop:{id}", "shop:{a{id}}", 5, "inside another"),
        ("shop:{id}", "shop:{id", 5, "not closed"),
        ("shop:{id}", "shop:id}", 5, "closes nothing"),
        ("shop:{id}", "shop:{}", 5, "no column's name"),
        ("shop:{id}", "shop:${id}", 5, "$ before"),
        ("shop:{id}", "shop:#{id}", 5, "# before"),
        ("shop:{id}", "shop:#id", 5, "{id}"),
        ("shop:{id}", "shop:<id>", 5, "{id}"),
        ("shop:{id}", "shop:%s", 5, "{id}"),
        ("shop:{id}", "shop:｛id｝", 5, "{id}"),
        ("shop:{id}", "shop:{id}, name:{name}", 5, "quotes of its own"),
        ("shop:{id}", "shop:*", 5, "not a pattern"),
        ("shop:{id}", "shop:{id} ", 5, "space at an end"),
        ("shop:{id}", "shop:\u{200b}{id}", 5, "does not show"),
        ("shop:{id}", "shop:{id:guid}", 5, "unknown format `guid`"),
        ("shop:{id}", "shop:{id:lower:upper}", 5, "another of its kind"),
        ("shop:{id}", "shop:{id:%Y%!}", 5, "time pattern"),
        ("shop:{id}", &"x".repeat(4097), 5, "4096 bytes"),
        ("tables.members", "tables.shop.shops", 7, "on line 4"),
        ("tables.members", "tables.shops", 7, "duplicate"),
        ("under = [\"board:\"]", "", 8, "needs `under`"),
        ("tags", "keys", 9, "no `tags`"),
        ("board:", "board:*", 9, "not a pattern"),
        ("board:", "", 9, "1 to 4096"),
        ("board:", "board:{id}", 9, "fixed text"),
    ] {
        let Err(fault) = edited(from, to) else { panic!("{to} was taken") };
        let words = format!("{} {}", fault.problem, fault.mend.unwrap_or_default());
        assert!(fault.line == Some(line) && words.contains(cause), "{to}: {:?} {words}", fault.line);
        assert!(!words.contains("hunter2"), "{words}");
    }
}

#[test]
fn a_template_in_another_encoding_is_refused() {
    let latin1 = Vec::from_iter(FILE.replace("shop:", "café:").chars().map(|character| character as u8));
    assert_eq!(read(latin1).err().unwrap().to_string(), "line 5: `keys` has bytes that are not UTF-8");
}

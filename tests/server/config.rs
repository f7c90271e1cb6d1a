//! Configuration, as people type it and as the server saves it.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use testkit::{Conn, Server, cmd, module_path};

use crate::cache::*;

fn settings(c: &mut Conn) -> BTreeMap<String, String> {
    c.run("CONFIG GET cacheaside.*").to()
}

fn policies(c: &mut Conn) -> Value {
    serde_json::from_str(&settings(c)["cacheaside.policies"]).unwrap()
}

#[test]
fn nothing_needs_configuring() {
    in_both_protocols(|c| {
        let defaults = [("policies", "{}"), ("remember-ms", "60000"), ("max-leases", "100000"), ("inherited", "stale")];
        let defaults = defaults.map(|(name, value)| (format!("cacheaside.{name}"), value.into()));
        assert_eq!(settings(c), BTreeMap::from(defaults));
    });
}

#[test]
fn redis_conf_takes_json_in_either_kind_of_quotes() {
    for line in [
        r#"cacheaside.policies '{"user: ": {"ttl-ms": 70000}, "": {"jitter-percent": 0}}'"#,
        r#"cacheaside.policies "{\"user: \": {\"ttl-ms\": 70000}, \"\": {\"jitter-percent\": 0}}""#,
    ] {
        let (_server, mut c) = start_with(line);
        let expected = json!({"user: ": {"ttl-ms": 70000}, "": {"jitter-percent": 0}});
        assert_eq!(policies(&mut c), expected);
        c.assert_lifetime("SET k v FORCE", 300_000..=300_000);
    }
}

#[test]
fn settings_come_from_the_command_line_too() {
    if mangles_quotes() {
        return;
    }
    let args = ["--cacheaside.inherited", "DROP", "--cacheaside.policies", r#"{"": {"bypass": true}}"#];
    let server = Server::builder().args(args).start();
    let mut c = server.connect();
    assert_eq!(settings(&mut c)["cacheaside.inherited"], "drop");
    assert_eq!(policies(&mut c), json!({"": {"bypass": true}}));
}

#[test]
fn the_module_loads_into_a_running_server_with_settings() {
    let server = Server::builder().without_module().start();
    let mut c = server.connect();
    let path = module_path().display().to_string();
    let limit = r#"{"": {"max-loads": 1}}"#;
    c.run(cmd!("MODULE", "LOADEX", path, "CONFIG", "cacheaside.policies", limit)).ok();
    c.lease("a");
    assert_eq!(c.get("b"), bare("unavailable"));
}

#[test]
fn what_config_rewrite_saves_is_what_a_restart_runs_with() {
    if mangles_quotes() {
        return;
    }
    let (mut server, mut c) = start_with("cacheaside.remember-ms 1000");
    let wanted = json!({
        "user:": {
            "ttl-ms": 70000, "null-ttl-ms": 2, "grace-ms": 3000, "jitter-percent": 0,
            "lease-ms": 5, "backoff-ms": 6, "max-loads": 7, "max-refreshes": 8, "bypass": false
        },
        "it's \"odd\" \\ #用户\n\u{0}": {"bypass": true}
    });
    c.configure("policies", format!("{wanted:#}\n")).ok();
    c.run("CONFIG SET cacheaside.remember-ms 2000 cacheaside.max-leases 50 cacheaside.inherited trust").ok();
    let before = settings(&mut c);
    for _ in 0..2 {
        c.run("CONFIG REWRITE").ok();
        server.restart();
        c = server.connect();
        assert_eq!(settings(&mut c), before);
    }
    assert_eq!(before["cacheaside.remember-ms"], "2000");
    assert_eq!(policies(&mut c), wanted);
    c.assert_lifetime("SET user:1 v FORCE", 73_000..=73_000);
}

#[test]
fn a_bad_setting_is_named_and_changes_nothing() {
    let (_server, mut c) = start();
    let before = settings(&mut c);
    for (name, value) in [
        ("remember-ms", "-1"),
        ("remember-ms", "1m"),
        ("remember-ms", "9223372036854775807"),
        ("remember-ms", "0"),
        ("max-leases", "0"),
        ("max-leases", "lots"),
        ("inherited", "keep"),
        ("policies", "{"),
        ("policies", "[]"),
        ("policies", "{'a': {}}"),
        ("policies", "{} trailing"),
    ] {
        println!("{name} {value}");
        assert_names(&c.configure(name, value), name);
        assert_eq!(settings(&mut c), before);
    }
    assert!(c.run(cmd!("CONFIG", "SET", "cacheaside.policies", b"{\"\xff\": {}}")).is_error());
}

#[test]
fn a_bad_policy_field_is_named_and_changes_nothing() {
    let (_server, mut c) = start_with_policies(r#"{"": {"ttl-ms": 70000, "jitter-percent": 0}}"#);
    let before = settings(&mut c);
    for (field, value) in [
        ("ttl", json!(5)),
        ("ttl_ms", json!(5)),
        ("ttl-ms", json!(0)),
        ("ttl-ms", json!("5s")),
        ("ttl-ms", json!(1.5)),
        ("ttl-ms", json!(400_000_000_000_u64)),
        ("null-ttl-ms", json!(-1)),
        ("grace-ms", json!(400_000_000_000_u64)),
        ("jitter-percent", json!(101)),
        ("lease-ms", json!(3_600_001)),
        ("backoff-ms", json!(3_600_001)),
        ("max-loads", json!(-1)),
        ("max-refreshes", json!([1])),
        ("bypass", json!("yes")),
    ] {
        println!("{field} {value}");
        let json = json!({"": {"ttl-ms": 1000}, "user:": {field: value}});
        assert_names(&c.configure("policies", json), field);
    }
    assert_names(&c.configure("policies", r#"{"user:": 5}"#), "user:");
    assert_names(&c.configure("policies", r#"{"user:*": {}}"#), "user:*");
    assert_eq!(settings(&mut c), before);
    c.assert_lifetime("SET k v FORCE", 70_000..=70_000);
}

#[test]
fn one_bad_value_undoes_the_rest_of_a_config_set() {
    let (_server, mut c) = start();
    c.store("k v");
    let before = settings(&mut c);
    let reply = c.run(r#"CONFIG SET cacheaside.policies {"":{"bypass":true}} cacheaside.max-leases none"#);
    assert_names(&reply, "max-leases");
    assert_eq!(settings(&mut c), before);
    c.get("k").hit("v");
}

#[test]
fn a_server_with_a_bad_redis_conf_does_not_start_and_says_why() {
    for (line, named) in [
        (r#"cacheaside.policies '{"": {"ttl-seconds": 5}}'"#, "ttl-seconds"),
        ("cacheaside.inherited keep", "cacheaside.inherited"),
    ] {
        let log = Server::builder().config(line).try_start().err().expect(line);
        assert!(log.contains(named), "{log}");
    }
}

#[test]
fn policies_from_a_file_saved_on_windows_work() {
    let (_server, mut c) = start_with_policies("\u{feff}{\r\n\t\"k\": {\"max-loads\": 0}\r\n}\r\n");
    c.get("k").is("unavailable");
}

/// Valkey 8.1.1 does not escape a quote in any setting that it writes. docs/install.md warns of it.
fn mangles_quotes() -> bool {
    let info = Server::builder().without_module().start().info("server");
    info.0.get("valkey_version").is_some_and(|version| version == "8.1.1")
}

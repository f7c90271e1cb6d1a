//! Who may run what, on which keys.

use testkit::{Conn, Reply, Server, cmd};

use crate::cache::*;

const READS: [&str; 3] = ["BUFINFO app:b", "PEEK app:k", "INSPECT app:k"];

const WRITES: [&str; 18] = [
    "GET app:k",
    "MGET 2 app:k app:l",
    "SET app:k v FORCE",
    "SETNULL app:k FORCE",
    "MARK app:k",
    "SET app:k v SINCE 1",
    "CHECK app:k 1",
    "EXTEND app:k 1",
    "RELEASE app:k 1 ALL",
    "RELEASE app:k 1",
    "FAIL app:k 1",
    "INVALIDATE app:k",
    "HOLD app:k PX 1",
    "SYNC app:k",
    "BUFADD app:b i 1",
    "BUFPUT app:b j v",
    "BUFCLAIM app:b",
    "BUFSAVED app:b 1-1-0",
];

/// Writes that name no key, and that every application needs.
const NEAR: [&str; 4] = ["SYNCPURGE", "NEAR OPEN", "NEAR POLL 1 0", "NEAR CLOSE 1"];

const KEYLESS_WRITES: [&str; 9] = [
    "PURGE TAG t PREFIX app:",
    "FILTER ABORT 1",
    "FILTER BEGIN app: 10",
    "FILTER ADD 1 app:k",
    "FILTER COMMIT 1 EX 1",
    "FILTER DROP app:",
    "FOLLOW COMMIT f run me old new PREFIX app:",
    "FOLLOW APPLY f new PREFIX app:",
    "FOLLOW DROP f",
];

const KEYLESS_READS: [&str; 5] = ["NEAR LIST", "FILTER LIST", "LEASES", "FOLLOW CLOCK f", "FOLLOW LIST"];

fn login(server: &Server, rules: &str) -> Conn {
    let mut c = server.connect();
    c.run(format!("ACL SETUSER someone reset on nopass {rules}")).ok();
    c.run("AUTH someone any").ok();
    c
}

fn is_denied(reply: &Reply) -> bool {
    reply.is_error() && reply.error().starts_with("NOPERM")
}

/// Asserts which of READS, WRITES with NEAR, KEYLESS_WRITES and KEYLESS_READS are allowed.
#[track_caller]
fn assert_allowed(server: &Server, rules: &str, allowed: [bool; 4]) {
    let mut c = login(server, rules);
    let groups: [&[&str]; 4] = [&READS, &[&WRITES[..], &NEAR].concat(), &KEYLESS_WRITES, &KEYLESS_READS];
    for (lines, allowed) in groups.into_iter().zip(allowed) {
        for line in lines {
            let reply = c.run(format!("CACHEASIDE.{line}"));
            assert_eq!(!is_denied(&reply), allowed, "{rules}: {line}: {reply:?}");
        }
    }
}

#[test]
fn categories_apply_from_7_2() {
    let (server, mut c) = start();
    if server.version() < (7, 2) {
        // The operations page warns of this.
        return assert_allowed(&server, "~* +@all -@write -@dangerous", [true; 4]);
    }
    assert_allowed(&server, "~* +@all -@write", [true, false, false, true]);
    assert_allowed(&server, "~* +@all -@dangerous", [true, true, false, false]);
    assert_allowed(&server, "~* +@read -@dangerous", [true, false, false, false]);
    assert_allowed(&server, "~* +@read +@write -@dangerous", [true, true, false, false]);

    let mut app = login(&server, "~* +@all -@dangerous");
    assert!(is_denied(&app.call("APPLY", "k header")) && is_denied(&app.call("INHERIT", "STALE")));
    assert!(is_denied(&app.call("BUFAPPLY", "k SAVED 1-1-0")));

    let names: Vec<String> = c.run("COMMAND LIST FILTERBY MODULE cacheaside").to();
    let does_nothing = |name: &String| name.ends_with("|help") || names.contains(&format!("{name}|help"));
    for name in names.iter().filter(|name| !does_nothing(name)) {
        let categories: Vec<String> = c.run(format!("COMMAND INFO {name}")).items()[0].items()[6].to();
        assert!(categories.iter().any(|category| category == "@read" || category == "@write"), "{name}");
    }
}

/// The rules of a user, as docs/operations.md gives them for every version.
fn documented_rules(user: &str) -> String {
    let page = include_str!("../../docs/operations.md");
    let start = format!("ACL SETUSER {user} ");
    let line = page.lines().find_map(|line| line.strip_prefix(&start));
    line.expect("a documented user").replace(">password", "")
}

#[test]
fn the_documented_rules_work_on_every_version() {
    let server = Server::start();
    assert_allowed(&server, &documented_rules("app"), [true, true, false, false]);
    assert_allowed(&server, &documented_rules("viewer"), [true, false, false, false]);
}

#[test]
fn key_patterns_apply_to_every_key() {
    let server = Server::start();
    for (rules, may_read) in [("~other:* +@all", false), ("%R~app:* +@all", true)] {
        let mut c = login(&server, rules);
        let mut is_allowed = |line: &str| !is_denied(&c.run(format!("CACHEASIDE.{line}")));
        assert_eq!(READS.map(&mut is_allowed), [may_read; READS.len()], "{rules}");
        assert_eq!(WRITES.map(&mut is_allowed), [false; WRITES.len()], "{rules}");
    }
    assert_allowed(&server, "~app:* +@all", [true; 4]);
    let mut c = login(&server, "~app:* +@all");
    assert!(is_denied(&c.call("MGET", "2 app:k secret")));
    c.mget("1 app:m NOSTALE")[0].miss();
    assert_names(&c.in_script("CACHEASIDE.MGET 2 app:k secret"), "key");
}

#[test]
fn a_write_only_user_can_invalidate_but_reads_no_value() {
    let server = Server::start();
    let mut c = login(&server, "%W~app:* +@all");
    c.store("app:k v");
    for line in ["GET app:k", "MGET 1 app:k", "PEEK app:k", "INSPECT app:k"] {
        assert!(is_denied(&c.run(format!("CACHEASIDE.{line}"))), "{line}");
    }
    assert_eq!(c.invalidate("app:k"), 1);
    c.hold("app:k");
}

#[test]
fn a_user_with_only_the_modules_commands_needs_no_others() {
    let (primary, _) = start_with("appendonly yes");
    let replica = primary.start_replica();
    let mut c = login(&primary, "~app:* +cacheaside.get +cacheaside.set +cacheaside.invalidate +cacheaside.purge");
    for key in ["app:kept", "app:dropped", "app:purged"] {
        let token = c.lease(key);
        assert_eq!(c.fill(token, format!("{key} v TAG {key}")), "OK");
    }
    assert_eq!(c.invalidate("app:dropped"), 1);
    c.call("PURGE", "TAG app:purged").ok();
    replica.wait_for_sync(&primary);
    let mut r = replica.connect();
    r.peek("app:kept").hit("v");
    r.assert_uncached("app:dropped");
    r.assert_uncached("app:purged");
}

#[test]
fn no_spelling_of_a_count_hides_a_key_from_the_patterns() {
    let (server, mut admin) = start();
    admin.store("secret v");
    let mut c = login(&server, "~app:* +@all");
    for count in ["1", "01", "001", "+1", " 1", "1 ", "1.0", "0x1", "1\0", "0", "-1", "2", "", "18446744073709551617"] {
        let script = "return redis.pcall('CACHEASIDE.MGET', ARGV[1], 'secret')";
        for reply in [c.run(cmd!("CACHEASIDE.MGET", count, "secret")), c.run(cmd!("EVAL", script, 0, count))] {
            assert!(reply.is_error(), "{count:?}: {reply:?}");
        }
    }
}

#[test]
fn a_prefix_is_allowed_only_if_every_key_under_it_is() {
    let server = Server::start();
    for (patterns, prefix, is_allowed) in [
        ("~app:*", "app:", true),
        ("~app:*", "app:user:", true),
        ("~app:*", "app", false),
        ("~app:*", "other:", false),
        ("~app:", "app:", false),
        ("~app: ~app:[^s]*", "app:", false),
        ("~app:?", "app:1", false),
        ("~app:\\*", "app:*x", false),
        ("~*:cache:*", "tenant:cache:", true),
        ("~*:cache", "tenant:cache", false),
        ("~other:* %W~app:*", "app:", true),
        ("%R~app:* ~other:*", "app:", false),
        ("%W~*", "any", true),
        ("~other:* (~app:* +@all)", "app:", true),
        ("~other:* (~app:* +get)", "app:", false),
        ("~other:* (~* +@all -cacheaside.purge -cacheaside.filter)", "app:", false),
        ("~* -@all +@connection +@transaction +eval (~other:* +@all)", "app:", false),
        (
            "~other:* (%R~x* +get) (~app:* +cacheaside.purge +cacheaside.filter|begin +cacheaside.filter|drop)",
            "app:",
            true,
        ),
        ("resetkeys", "app:", false),
    ] {
        let mut c = login(&server, &format!("+@all {patterns}"));
        for line in ["PURGE PREFIX #", "FILTER BEGIN # 10", "FILTER DROP #"].map(|line| line.replace('#', prefix)) {
            let line = format!("CACHEASIDE.{line}");
            let in_script = cmd!("EVAL", "return redis.pcall(unpack(ARGV))", 0, line.split(' ').collect::<Vec<_>>());
            for reply in [c.run(&line), c.run(in_script), c.atomically(&[&line]).remove(0)] {
                assert_eq!((is_denied(&reply), reply.is_error()), (!is_allowed, !is_allowed), "{patterns}: {line}");
            }
        }
    }
}

#[test]
fn a_user_neither_changes_nor_sees_what_is_another_s() {
    let (server, mut admin) = start();
    admin.store("other:1 v");
    admin.lease("other:2");
    admin.lease("app:2");
    let id = admin.call("FILTER", "BEGIN other: 10").text();
    admin.call("FILTER", "BEGIN app: 10").text();

    let mut c = login(&server, "~app:* +@all (~* +exists)");
    for line in [
        "PURGE PREFIX app: PREFIX other:",
        "INHERIT DROP",
        "FILTER ADD # other:3",
        "FILTER COMMIT # EX 60",
        "FILTER ABORT #",
    ] {
        let reply = c.run(format!("CACHEASIDE.{}", line.replace('#', &id)));
        assert!(is_denied(&reply), "{line}: {reply:?}");
    }
    admin.get("other:1").hit("v");
    let filters = admin.call("FILTER", "LIST").items();
    assert_eq!(filters.iter().map(|filter| filter.map()["state"].text()).collect::<Vec<_>>(), ["building"; 2]);

    let seen: Vec<_> = c.call("FILTER", "LIST").items().iter().map(|filter| filter.map()["prefix"].text()).collect();
    assert_eq!(seen, ["app:"]);
    let seen: Vec<_> = c.call("LEASES", "COUNT 1").items().iter().map(|lease| lease.items()[0].text()).collect();
    assert_eq!(seen, ["app:2"]);
    assert!(c.call("LEASES", "other:").items().is_empty());
    assert!(login(&server, "%W~* +@all").call("LEASES", "").items().is_empty());
}

#[test]
fn replicas_and_the_aof_take_a_prefix_purge_whatever_their_users_may_do() {
    let locked = "user default on nopass ~app:* &* +@all";
    let (mut primary, _) = start_with(format!("appendonly yes\n{locked}"));
    let (replica, _) = start_with(locked);
    replica.replicate(&primary);
    let mut c = login(&primary, "~* +@all");
    c.store("other:1 v");
    c.call("PURGE", "PREFIX other:").ok();
    replica.wait_for_sync(&primary);
    primary.restart();
    for server in [&primary, &replica] {
        login(server, "~* +@all").assert_uncached("other:1");
    }
}

#[test]
fn a_script_whose_user_cannot_be_found_is_refused_a_prefix() {
    let (server, _) = start_with("rename-command HELLO \"\"");
    let purge = cmd!("EVAL", "return redis.pcall('CACHEASIDE.PURGE', 'PREFIX', 'other:')", 0);
    assert!(login(&server, "~app:* +@all").run(purge).error().starts_with("NOPERM"));
}

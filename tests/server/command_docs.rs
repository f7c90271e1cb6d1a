//! What COMMAND tells redis-cli and cluster clients.

use std::collections::BTreeSet;

use testkit::{Conn, Reply, cmd};

use crate::cache::*;

/// A call, its keys, and the words that the hint must show.
const COMMANDS: [(&str, &str, &str); 26] = [
    ("GET k NOSTALE", "k", "BLOCK LEASE BOUND NOSTALE MAXAGE MINVERSION EARLY RELOAD NEAR"),
    ("MGET 2 a b LEASE 5", "a b", "LEASE BOUND NOSTALE MAXAGE EARLY RELOAD NEAR"),
    ("PEEK k", "k", ""),
    ("SET k v FORCE TAG t", "k", WRITE_OPTIONS),
    ("SETNULL k FORCE", "k", WRITE_OPTIONS),
    ("MARK k", "k", ""),
    ("CHECK k 1", "k", "TAG"),
    ("EXTEND k 1", "k", "LEASE WITHLEASE"),
    ("RELEASE k 1", "k", "ALL"),
    ("FAIL k 1", "k", "BACKOFF"),
    ("INVALIDATE k SOFT", "k", "SOFT VERSION HOLD BY"),
    ("HOLD k EX 1", "k", "EX PX BY"),
    ("INSPECT k JSON", "k", "JSON"),
    ("PURGE TAG t PREFIX p", "", "TAG PREFIX SOFT LOCAL BY"),
    ("SYNC k WAIT", "k", "WAIT"),
    ("SYNCPURGE WAIT", "", "PRIMARIES WAIT"),
    ("NEAR POLL 1 0", "", "NAME"),
    ("BUFADD k i 1", "k", ""),
    ("BUFPUT k i v", "k", ""),
    ("BUFCLAIM k", "k", "LEASE BLOCK"),
    ("BUFSAVED k b", "k", ""),
    ("BUFINFO k", "k", ""),
    ("FILTER ADD 1 k", "", "ERROR IFDUE EX PX"),
    ("FOLLOW CLOCK f", "", "AT PREFIX"),
    ("LEASES p", "", "COUNT"),
    ("STATS p", "", ""),
];

const WRITE_OPTIONS: &str =
    "TOKEN SINCE AFTER HOLD BY VERSION BACKDATE IFVERSION FORCE NX EX PX MAXTTL GRACE JITTER TAG";

fn name(call: &str) -> String {
    format!("cacheaside.{}", call.split(' ').next().unwrap()).to_lowercase()
}

fn docs(c: &mut Conn, name: &str) -> Reply {
    let found = c.run(cmd!("COMMAND", "DOCS", name)).map();
    found.into_values().next().expect("a documented command")
}

/// The option words anywhere under a command, subcommand or argument.
fn tokens(docs: &Reply) -> BTreeSet<String> {
    let docs = docs.map();
    let arguments = docs.get("arguments").into_iter().flat_map(Reply::items);
    let subcommands = docs.get("subcommands").into_iter().flat_map(|all| all.map().into_values());
    let below = arguments.chain(subcommands).flat_map(|child| tokens(&child));
    below.chain(docs.get("token").map(Reply::text)).collect()
}

fn info(c: &mut Conn, name: &str) -> Vec<Reply> {
    c.run(cmd!("COMMAND", "INFO", name)).items()[0].items()
}

#[test]
fn every_command_has_a_summary_and_a_complexity() {
    let (_server, mut c) = start();
    let names: Vec<String> = c.run("COMMAND LIST FILTERBY MODULE cacheaside").to();
    assert!(names.len() >= COMMANDS.len());
    for name in names {
        let docs = docs(&mut c, &name).map();
        for field in ["summary", "complexity", "since"] {
            assert!(docs.get(field).is_some_and(|text| !text.text().is_empty()), "{name}: {field}");
        }
    }
}

#[test]
fn hints_show_exactly_the_options_that_a_command_takes() {
    let (_server, mut c) = start();
    for (call, _, options) in COMMANDS {
        let expected = options.split_whitespace().map(String::from).collect();
        assert_eq!(tokens(&docs(&mut c, &name(call))), expected, "{call}");
    }
    let subcommands = docs(&mut c, "cacheaside.filter").map()["subcommands"].map();
    let subcommands: BTreeSet<_> = subcommands.keys().map(|name| name.to_lowercase()).collect();
    for subcommand in ["begin", "add", "commit", "abort", "drop", "list"] {
        assert!(subcommands.contains(&format!("cacheaside.filter|{subcommand}")));
    }
}

#[test]
fn getkeys_finds_the_keys_and_nothing_else() {
    let (_server, mut c) = start();
    for (call, keys, _) in COMMANDS {
        let reply = c.run(format!("COMMAND GETKEYS CACHEASIDE.{call}"));
        if keys.is_empty() {
            assert_names(&reply, "no key");
        } else {
            assert_eq!(reply.to::<Vec<String>>().join(" "), keys, "{call}");
        }
    }
    for numkeys in ["0", "-1", "3", "x", "9223372036854775807"] {
        let reply = c.run(format!("COMMAND GETKEYS CACHEASIDE.MGET {numkeys} a b"));
        assert!(reply.is_error() || reply.items().is_empty(), "{numkeys}: {reply:?}");
    }
}

#[test]
fn clients_that_read_only_first_last_and_step_find_the_key() {
    let (_server, mut c) = start();
    for (call, keys, _) in COMMANDS {
        let info = info(&mut c, &name(call));
        let range: Vec<_> = info[3..6].iter().map(Reply::int).collect();
        let movable = info[2].to::<Vec<String>>().contains(&"movablekeys".into());
        match keys {
            "k" => assert_eq!((range, movable), (vec![1, 1, 1], false), "{call}"),
            "" => assert_eq!((range, movable), (vec![0, 0, 0], false), "{call}"),
            _ => assert!(movable, "{call}"),
        }
    }
}

#[test]
fn flags_send_writes_to_the_primary_and_refuse_no_hit_or_invalidation_for_memory() {
    let (_server, mut c) = start();
    let writes =
        "get mget set setnull mark check extend release fail invalidate hold purge sync syncpurge bufclaim bufsaved";
    for command in writes.split(' ').chain(["peek", "inspect"]) {
        let flags: Vec<String> = info(&mut c, &name(command))[2].to();
        let has = |flag: &str| flags.iter().any(|other| other == flag);
        assert_eq!(has("write"), writes.contains(command), "{command}: {flags:?}");
        assert!(!has("denyoom") && !has("readonly"), "{command}: {flags:?}");
    }
}

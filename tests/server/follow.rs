//! FOLLOW: its replies and refusals, and where the checkpoint goes.

use std::fs;

use testkit::{Conn, Reply, Server, cmd, eventually};

use crate::cache::*;

#[derive(Debug, PartialEq)]
pub struct Clock {
    pub run: String,
    pub now: i64,
    pub checkpoint: Option<String>,
    pub owner: Option<String>,
    pub idle: i64,
}

/// Prefixes are split at white space.
pub trait Follow: Cache {
    #[track_caller]
    fn clock(&mut self, name: &str) -> Clock {
        let (run, now, checkpoint, owner, idle) = self.call("FOLLOW", format!("CLOCK {name}")).to();
        Clock { run, now, checkpoint, owner, idle }
    }

    /// Commits over whatever checkpoint is there, with an instant that many milliseconds ago.
    #[track_caller]
    fn commit(&mut self, name: &str, checkpoint: &str, ago: Option<i64>, prefixes: &str) -> Reply {
        let Clock { run, now, checkpoint: previous, .. } = self.clock(name);
        let mut commit = cmd!("CACHEASIDE.FOLLOW", "COMMIT", name, run, "me", previous.unwrap_or_default(), checkpoint);
        commit.arg(ago.map(|ago| ("AT", now - ago)));
        prefixes.split_whitespace().for_each(|prefix| _ = commit.arg("PREFIX").arg(prefix));
        self.conn().run(commit)
    }

    /// Each follower's name, prefixes and checkpoint.
    #[track_caller]
    fn followers(&mut self) -> Vec<String> {
        let describe = |row: &Reply| {
            let row = row.map();
            let checkpoint = row["checkpoint"].to::<Option<String>>().unwrap_or("none".into());
            format!("{} {} {checkpoint}", row["name"].text(), row["prefixes"].to::<Vec<String>>().join(","))
        };
        self.call("FOLLOW", "LIST").items().iter().map(describe).collect()
    }
}

impl Follow for Conn {}

#[track_caller]
fn assert_code(reply: &Reply, code: &str) {
    assert_eq!(reply.error().split(' ').next(), Some(code), "{reply:?}");
}

fn rewrite_aof(c: &mut Conn) {
    c.run("BGREWRITEAOF").text();
    eventually("the rewrite ends", || {
        let info = c.info("persistence");
        info.int("aof_rewrite_in_progress") + info.int("aof_rewrite_scheduled") == 0
    });
}

#[test]
fn clock_and_list_show_what_was_committed_in_the_selected_database() {
    in_both_protocols(|c| {
        let first = c.clock("f");
        assert_eq!((&first.checkpoint, &first.owner, first.idle), (&None, &None, -1));
        assert!((first.now - c.now()).abs() < 10_000 && c.followers().is_empty());

        c.commit("f", "one", None, "b: a: b:").ok();
        assert!(c.call("FOLLOW", "LIST").items()[0].map()["lag-ms"].is_nil());
        c.commit("f", "two", Some(5000), "a: b:").ok();
        let second = c.clock("f");
        assert_eq!((second.checkpoint.as_deref(), second.owner.as_deref()), (Some("two"), Some("me")));
        assert!(second.run == first.run && second.idle >= 0);
        assert_eq!(c.followers(), ["f a:,b: two"]);
        assert!((5000..LONG).contains(&c.call("FOLLOW", "LIST").items()[0].map()["lag-ms"].int()));

        c.run("SELECT 1").ok();
        assert_eq!((c.clock("f").checkpoint, c.call("FOLLOW", "DROP f").int()), (None, 0));
        c.run("SELECT 0").ok();
        assert_eq!((c.call("FOLLOW", "DROP f").int(), c.clock("f").checkpoint), (1, None));
    });
}

#[test]
fn a_refused_commit_has_no_effect() {
    let (_server, mut c) = start();
    let Clock { run, now, .. } = c.clock("f");
    let commit = |rest: &str| format!("CACHEASIDE.FOLLOW COMMIT f {} PREFIX b:", rest.replace('#', &run));
    assert_code(&c.run(commit("# me one two")), "CHECKPOINT");
    assert!(c.followers().is_empty());
    c.commit("f", "one", None, "a:").ok();

    let future = now + LONG;
    let replies = c.atomically(&[
        &commit("# me one one").replace("b:", "a:"),
        &commit("# other one two"),
        &commit("old other wrong two"),
        &commit("# me wrong two"),
        &commit(&format!("old me one two AT {future}")),
        &commit(&format!("# me one two AT {future}")),
    ]);
    replies[0].ok();
    for (reply, code) in replies[1..].iter().zip(["STANDBY", "STANDBY", "CHECKPOINT", "CHECKPOINT", "ERR"]) {
        assert_code(reply, code);
    }
    assert_eq!((c.followers(), c.clock("f").owner), (vec!["f a: one".into()], Some("me".into())));
}

#[test]
fn bad_input_and_limits_are_refused_by_name() {
    let (_server, mut c) = start();
    let run = c.clock("f").run;
    let long = |bytes| "x".repeat(bytes);
    let many = |count, bytes| (0..count).map(|n| format!("{n:0bytes$} ")).collect::<String>();
    for (checkpoint, prefixes, word) in [
        (long(65_537), "a:".into(), "checkpoint"),
        (long(1), "a:*".into(), "pattern"),
        (long(1), long(4097), "4096"),
        (long(1), many(1025, 4), "1024"),
        (long(1), many(65, 4096), "together"),
    ] {
        assert_names(&c.commit("f", &checkpoint, None, &prefixes), word);
    }
    for (rest, word) in [("AT 1", "PREFIX"), ("AT x PREFIX a", "AT"), ("AT 1 AT 1", "twice"), ("TAG t", "unknown")] {
        assert_names(&c.call("FOLLOW", format!("COMMIT f {run} me old new {rest}")), word);
    }
    assert_names(&c.call("FOLLOW", format!("COMMIT f {run} {} old new PREFIX a", long(257))), "owner");
    for name in [long(0), long(257)] {
        assert_names(&c.run(cmd!("CACHEASIDE.FOLLOW", "CLOCK", name)), "name");
    }
    assert!(c.followers().is_empty());

    c.commit(&long(256), &long(65_536), None, &many(1024, 256)).ok();
    (1..64).for_each(|n| c.commit(&n.to_string(), "c", None, "a:").ok());
    assert_names(&c.commit("one-more", "c", None, "a:"), "limit of 64");
    c.commit("1", "d", None, "b:").ok();
}

#[test]
fn a_heartbeat_replicates_and_dirties_nothing_and_commits_work_out_of_memory() {
    let (primary, mut c) = start_with("repl-ping-replica-period 3600");
    let _replica = primary.start_replica();
    c.commit("f", "one", None, "a: b:").ok();
    // The timer sends a new replica the followers, and has run once it has timed a waiter out.
    c.lease("k");
    c.get("k BLOCK 20").is("wait");
    let marks = |c: &mut Conn| {
        (c.info("replication").int("master_repl_offset"), c.info("persistence").int("rdb_changes_since_last_save"))
    };
    let before = marks(&mut c);
    c.commit("f", "one", Some(0), "b: a:").ok();
    assert_eq!(marks(&mut c), before);

    c.run("CONFIG SET maxmemory 1").ok();
    c.commit("f", "two", Some(0), "a: b:").ok();
    let after = marks(&mut c);
    assert!(after.0 > before.0 && after.1 > before.1);
}

#[test]
fn a_replica_gets_the_checkpoint_and_prefixes_but_no_instant_owner_or_run() {
    let (primary, mut c) = start();
    c.commit("early", "before-the-sync", Some(0), "a:").ok();
    let (replica, mut r) = start();
    r.commit("own", "of-other-data", Some(0), "z:").ok();
    let old_run = r.clock("own").run;
    replica.replicate(&primary);
    c.commit("late", "after", Some(0), "b:").ok();
    c.commit("dropped", "after", Some(0), "c:").ok();
    c.call("FOLLOW", "DROP dropped").int();
    eventually("the replica has them", || r.followers() == ["early a: before-the-sync", "late b: after"]);

    r.run("CONFIG SET replica-read-only no").ok();
    for line in ["CLOCK late", "COMMIT late run me after next PREFIX b:", "APPLY late x PREFIX b:", "DROP late"] {
        assert_code(&r.call("FOLLOW", line), "READONLY");
    }
    r.run("REPLICAOF NO ONE").ok();
    let clock = r.clock("late");
    assert_eq!((clock.checkpoint.as_deref(), clock.owner, clock.idle), (Some("after"), None, -1));
    assert!(clock.run != old_run && clock.run != c.clock("late").run);
    assert!(r.call("FOLLOW", "LIST").items().iter().all(|row| row.map()["lag-ms"].is_nil()));
}

#[test]
fn the_checkpoint_rolls_back_with_an_rdb_or_is_lost_on_7_0() {
    let (mut server, mut c) = start();
    let expected: &[&str] = if server.version() < (7, 2) { &[] } else { &["f a:,b: saved"] };
    c.run("SELECT 3").ok();
    c.commit("f", "saved", Some(0), "a: b:").ok();
    c.run("SAVE").ok();
    c.commit("f", "later", Some(0), "a:").ok();
    let first = c.clock("f").run;
    c.run("DEBUG RELOAD NOSAVE").ok();
    assert_eq!(c.followers(), expected);
    assert_ne!(c.clock("f").run, first);

    server.restart();
    let mut c = server.connect();
    assert!(c.followers().is_empty());
    c.run("SELECT 3").ok();
    assert_eq!(c.followers(), expected);
}

#[test]
fn the_checkpoint_outlasts_an_aof_rewrite_with_or_without_the_preamble() {
    for preamble in ["yes", "no"] {
        let (mut server, mut c) = start_with(format!("appendonly yes\naof-use-rdb-preamble {preamble}"));
        c.run("SELECT 2").ok();
        c.commit("idle", "one", Some(0), "a:").ok();
        c.commit("busy", "one", Some(0), "b:").ok();
        rewrite_aof(&mut c);
        c.commit("busy", "two", Some(0), "b:").ok();
        server.restart();
        let mut c = server.connect();
        c.run("SELECT 2").ok();
        assert_eq!(c.followers(), ["busy b: two", "idle a: one"], "{preamble}");
        assert!(!server.log().contains("CRITICAL"), "{}", server.log());
    }
}

#[test]
fn followers_are_not_sent_again_during_a_write_pause() {
    let (primary, mut c) = start();
    c.commit("f", "one", None, "a:").ok();
    c.run(format!("CLIENT PAUSE {LONG} WRITE")).ok();
    let (_replica, mut r) = start_with(format!("replicaof 127.0.0.1 {}", primary.port()));
    eventually("the replica is online", || c.run("INFO replication").text().contains("state=online"));
    pass(50);
    c.run("CLIENT UNPAUSE").ok();
    eventually("the replica has it", || !r.run("PING").is_error() && r.followers() == ["f a: one"]);
}

#[test]
fn flushes_swaps_and_eviction_leave_the_checkpoint() {
    let (_server, mut c) = start();
    c.commit("f", "one", Some(0), "a:").ok();
    c.store("a:1 v");
    c.evict_all("allkeys-lru");
    ["FLUSHDB", "FLUSHALL", "SWAPDB 0 1"].iter().for_each(|line| c.run(*line).ok());
    assert_eq!((c.followers(), c.run("DBSIZE").int()), (vec!["f a: one".into()], 0));
}

#[test]
fn with_no_follower_an_rdb_needs_no_module() {
    let (server, mut c) = start();
    c.run("SET plain v").ok();
    c.commit("f", "one", Some(0), "a:").ok();
    c.call("FOLLOW", "DROP f").int();
    c.run("SAVE").ok();
    let mut plain = Server::builder().without_module().start();
    fs::copy(server.dir().join("dump.rdb"), plain.dir().join("dump.rdb")).unwrap();
    plain.restart();
    assert_eq!(plain.connect().run("GET plain").text(), "v");
}

#[test]
fn a_checkpoint_that_a_tool_copies_from_another_server_is_a_gap() {
    let (_server, mut c) = start();
    c.commit("f", "own", Some(0), "a:").ok();
    c.call("FOLLOW", "APPLY f ahead PREFIX a: PREFIX b:").ok();
    assert_eq!(c.followers(), ["f a:,b: none"]);
}

#[test]
fn a_user_keeps_to_its_key_patterns() {
    let (server, mut admin) = start();
    admin.commit("other", "one", None, "app: vault:").ok();
    admin.run("ACL SETUSER app on nopass ~app:* +cacheaside.follow").ok();
    let mut c = server.connect();
    c.run("AUTH app any").ok();
    c.commit("own", "one", Some(0), "app: app:x").ok();
    for prefixes in ["vault:", "app", "app: vault:"] {
        assert_code(&c.commit("own", "two", Some(0), prefixes), "NOPERM");
    }
    let take_over = format!("COMMIT other {} me one two PREFIX app:", c.clock("own").run);
    for line in [&take_over, "CLOCK other", "DROP other", "APPLY other x PREFIX app:", "APPLY new x PREFIX vault:"] {
        assert_code(&c.call("FOLLOW", line), "NOPERM");
    }
    assert_eq!(c.followers(), ["own app:,app:x one"]);
    assert_eq!(admin.followers(), ["other app:,vault: one", "own app:,app:x one"]);
}

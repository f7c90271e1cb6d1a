//! Which values a watcher may keep, and the news that it gets.

use testkit::{Protocol, Server, cmd, eventually};

use crate::bulk::*;
use crate::cache::*;
use crate::watcher::*;

#[test]
fn a_copy_lasts_thirty_seconds_at_most_and_never_past_freshness() {
    for protocol in Protocol::BOTH {
        let (server, mut c) = start();
        let mut watcher = Watcher::open(server.connect_with(protocol));
        c.store("long v TAG a TAG b");
        c.store("short v PX 20000 JITTER 0 GRACE 60000");
        c.call("SETNULL", "null FORCE EX 600").ok();
        let (keep, tags) = watcher.read("long").unwrap();
        assert_eq!((keep, tags.len()), (29_698, 2));
        assert!(watcher.read("short").unwrap().0 < 20_000);
        assert_eq!(watcher.read("null"), Some((29_698, vec![])));
        let batch = watcher.conn.call("MGET", format!("3 long absent null NEAR {}", watcher.id)).items();
        assert_eq!(batch.iter().map(|reply| kept(reply).is_some()).collect::<Vec<_>>(), [true, false, true]);
        assert_eq!(watcher.poll(), (480, News::default()));
    }
}

#[test]
fn a_copy_lasts_five_seconds_on_a_server_that_may_soon_evict() {
    let (server, mut c) = start_with("maxmemory 1gb");
    c.store("k v");
    let keep = || Watcher::open(server.connect()).read("k").unwrap().0;
    eventually("copies are long", || keep() == 29_698);
    c.run("CONFIG SET maxmemory 20mb").ok();
    c.run("SETRANGE filler 18000000 x").int();
    eventually("copies are short", || keep() == 4948);
}

#[test]
fn a_copy_ends_before_early_would_refresh_it() {
    let (server, mut c) = start();
    let token = c.lease("k");
    pass(BRIEF);
    c.fill(token, "k v PX 20000 JITTER 0");
    let mut watcher = Watcher::open(server.connect());
    assert!(watcher.read("k").unwrap().0 < 20_000 - 3 * BRIEF);
}

#[test]
fn a_copy_ends_with_the_bound_on_the_lag() {
    let (server, mut c) = start_with_policies(r#"{"": {"max-lag-ms": 20000}}"#);
    let mut watcher = Watcher::open(server.connect());
    c.store("k v");
    assert!(watcher.read("k").unwrap().0 < 20_000);
}

#[test]
fn only_a_plain_hit_of_a_stored_value_may_be_kept() {
    let (server, mut c) = start_with_policies(r#"{"bypass:": {"bypass": true}}"#);
    c.store_stale("stale v");
    c.store("fresh v");
    c.store("bypass:k v");
    let build = c.call("FILTER", "BEGIN shop: 100").text();
    c.call("FILTER", format!("COMMIT {build} EX 600")).ok();
    let mut watcher = Watcher::open(server.connect());
    for args in ["absent", "stale", "fresh RELOAD", "fresh MINVERSION 1", "bypass:k", "shop:1"] {
        assert_eq!(watcher.read(args), None, "{args}");
    }
    assert_eq!(kept(&c.call("GET", "fresh NEAR 1")), None);
    c.run("SELECT 1").ok();
    c.store("fresh v");
    assert_eq!(kept(&c.call("GET", format!("fresh NEAR {}", watcher.id))), None);

    let token = c.lease("k");
    let mut waiter = Waiter::over(&server, selected(&server), &format!("k NEAR {}", watcher.id));
    c.fill(token, "k v");
    assert_eq!(kept(&waiter.conn.recv()), None);
    assert_eq!(c.metric("near_keys"), 0);
}

fn selected(server: &Server) -> testkit::Conn {
    let mut conn = server.connect();
    conn.run("SELECT 1").ok();
    conn
}

#[test]
fn whatever_removes_an_entry_is_news() {
    for_each_fence(|server, c, fence| {
        c.store("k v");
        let mut watcher = Watcher::open(server.connect());
        watcher.copy("k");
        fence(c);
        c.assert_uncached("k");
        let news = watcher.news();
        assert!(news == News::of_key("k") || news == News::ALL, "{news:?}");
    });
}

#[test]
fn whatever_replaces_a_value_is_news_for_its_holders_alone() {
    let (server, mut c) = start();
    let changes: [Event; 10] = [
        ("SOFT", |c| _ = c.invalidate("k SOFT")),
        ("HOLD", |c| _ = c.hold("k")),
        ("FORCE", |c| c.store("k new")),
        ("VERSION", |c| _ = c.set("k new VERSION 2")),
        ("a put", |c| {
            let mark = c.mark("k");
            c.put(mark, "k new");
        }),
        ("a refresh", |c| {
            let token = c.get("k RELOAD").granted();
            c.fill_null(token, "k");
        }),
        ("the server's SET", |c| c.run("SET k plain").ok()),
        ("RENAME onto it", |c| c.run("RENAME other k").ok()),
        ("COPY onto it", |c| _ = c.run("COPY other k REPLACE").int()),
        ("RESTORE onto it", |c| {
            let dump = c.run("DUMP other").bulk().unwrap();
            c.run(cmd!("RESTORE", "k", 0, dump, "REPLACE")).ok();
        }),
    ];
    for (name, change) in changes {
        c.run("DEL k");
        ["k v", "other v", "third v"].into_iter().for_each(|args| c.store(args));
        let [mut holder, mut bystander] = [(); 2].map(|()| Watcher::open(server.connect()));
        holder.copy("k");
        bystander.copy("third");
        change(&mut c);
        assert_eq!((holder.news(), bystander.news()), (News::of_key("k"), News::default()), "{name}");
        c.run("DEL k");
        assert_eq!(holder.news(), News::default(), "{name} is told once");
    }
}

#[test]
fn a_purge_is_news_by_its_tags_and_prefixes() {
    let (server, mut c) = start();
    c.store("shop:1 v TAG city:oslo TAG chain:7");
    c.store("shop:2 v");
    let [mut tagged, mut untagged, mut empty] = [(); 3].map(|()| Watcher::open(server.connect()));
    let tags = tagged.copy("shop:1");
    untagged.copy("shop:2");
    c.call("PURGE", "TAG chain:7 SOFT").ok();
    assert_eq!(tagged.news(), News { tags: vec![tags[1].clone()], ..News::default() });
    assert_eq!(untagged.news(), News::default());
    c.call("PURGE", "PREFIX user:").ok();
    assert_eq!(untagged.news(), News { prefixes: vec!["user:".into()], ..News::default() });
    assert_eq!(empty.news(), News::default());
}

#[test]
fn a_change_to_everything_drops_everything() {
    let (server, mut c) = start();
    let policies = r#"CONFIG SET cacheaside.policies {"":{"bypass":false}}"#;
    for change in ["FLUSHDB", "SWAPDB 0 1", "CACHEASIDE.INHERIT STALE", "DEBUG RELOAD", policies] {
        c.store("k v");
        let mut watcher = Watcher::open(server.connect());
        watcher.copy("k");
        c.run(change).ok();
        assert_eq!(watcher.news(), News::ALL, "{change}");
    }
    let mut watcher = Watcher::open(server.connect());
    selected(&server).run("FLUSHDB").ok();
    assert_eq!(watcher.news(), News::default());
}

#[test]
fn a_user_hears_of_no_other_users_names() {
    let (server, mut c) = start();
    c.run("ACL SETUSER tenant on nopass ~mine:* +@all").ok();
    c.store("mine:1 v TAG t");
    let mut conn = server.connect();
    conn.run("AUTH tenant any").ok();
    let mut watcher = Watcher::open(conn);
    watcher.copy("mine:1");
    c.call("PURGE", "TAG secret").ok();
    assert!(watcher.news().tags[0].parse::<u64>().is_ok());
    c.call("PURGE", "PREFIX theirs:").ok();
    assert_eq!(watcher.news(), News::ALL);
    assert_names(&watcher.conn.call("SYNC", "theirs:1"), "NOPERM");
}

#[test]
fn a_poll_that_is_out_of_step_confirms_nothing() {
    let (server, mut c) = start();
    c.store("k v");
    let mut watcher = Watcher::open(server.connect());
    watcher.copy("k");
    c.invalidate("k");
    assert_eq!(watcher.news(), News::of_key("k"));
    for args in [format!("{} 0", watcher.id), format!("{} 2", watcher.id), "1 0".into()] {
        assert_names(&c.call("NEAR", format!("POLL {args}")), "NOWATCHER");
    }
    assert_eq!(c.call("NEAR", "LIST").items()[0].map()["behind"].int(), 1);
    assert_eq!(watcher.poll(), (480, News::default()));
    assert_eq!(c.call("NEAR", "LIST").items()[0].map()["behind"].int(), 0);
}

#[test]
fn too_much_news_becomes_dropping_everything() {
    let (server, mut c) = start();
    let keys = || (0..40).map(|n| format!("{n:04000}"));
    keys().for_each(|key| c.store(format!("{key} v")));
    let mut watcher = Watcher::open(server.connect());
    keys().for_each(|key| drop(watcher.copy(&key)));
    c.pipeline(keys().map(|key| format!("CACHEASIDE.INVALIDATE {key}")));
    assert_eq!(watcher.news(), News::ALL);
    assert_eq!(c.metric("near_resets"), 1);
}

#[test]
fn full_notes_refuse_copies_and_all_memory_comes_back() {
    let (server, mut c) = start_with("maxmemory 16mb\nhz 100");
    let keys = 12_000;
    c.pipeline((0..keys).map(|n| format!("CACHEASIDE.SET {n} v FORCE PX 12000 JITTER 0")));
    let mut watcher = Watcher::open(server.connect());
    let id = watcher.id.clone();
    let mut reads = Vec::new();
    for first in (0..keys).step_by(500) {
        watcher.news();
        reads.extend(watcher.conn.pipeline((first..first + 500).map(|n| format!("CACHEASIDE.GET {n} NEAR {id}"))));
    }
    let refused = reads.iter().filter(|reply| kept(reply).is_none()).count() as i64;
    assert!(refused > 0 && refused < keys / 2, "{refused}");
    assert_eq!((c.metric("near_refused"), c.metric("near_copies")), (refused, keys - refused));
    assert!(c.metric("near_bytes") < (1 << 20) + 1000);
    eventually("the silent watcher and its notes are forgotten", || c.metric("near_bytes") == 0);
    let poll = watcher.next_poll();
    assert_names(&c.run(poll), "NOWATCHER");
}

#[test]
fn watchers_have_a_limit() {
    let (_server, mut c) = start();
    let replies = c.atomically(&["CACHEASIDE.NEAR OPEN"; 4097]);
    assert!(replies[4096].error().starts_with("MAXWATCHERS"));
    assert_eq!(c.call("NEAR", format!("CLOSE {}", replies[4095].text())).int(), 1);
    c.call("NEAR", "OPEN").text();
}

#[test]
fn a_poll_that_is_interrupted_or_closed_gets_an_answer() {
    let (server, mut c) = start();
    for interruption in ["CLIENT UNBLOCK {client}", "CLIENT KILL ID {client}", "CACHEASIDE.NEAR CLOSE {id}"] {
        eventually("it meets a waiting poll", || {
            let mut watcher = Watcher::open(server.connect());
            watcher.poll();
            let client = watcher.conn.id().to_string();
            let poll = watcher.next_poll();
            watcher.conn.send(poll);
            pass(10);
            c.run(interruption.replace("{client}", &client).replace("{id}", &watcher.id)).int();
            watcher.conn.try_recv().map_or(true, |reply| reply.is_error() && reply.error().starts_with("NOWATCHER"))
        });
    }
    eventually("nothing is left", || c.metric("near_bytes") == 0);
    assert_eq!(c.info("clients").int("blocked_clients"), 0);
}

#[test]
fn near_commands_replicate_nothing() {
    let (server, mut c) = start_with("appendonly yes\nappendfsync always");
    c.store("k v");
    let before = c.info("persistence").int("aof_current_size");
    let mut watcher = Watcher::open(server.connect());
    watcher.copy("k");
    watcher.poll();
    watcher.poll();
    assert_eq!(c.call("SYNC", "k WAIT").int(), 0);
    assert_eq!(c.call("NEAR", format!("CLOSE {}", watcher.id)).int(), 1);
    assert_eq!(c.info("persistence").int("aof_current_size"), before);
}

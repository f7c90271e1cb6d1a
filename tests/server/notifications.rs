//! Keyspace notifications and client tracking.

use testkit::{Conn, Server, cmd};

use crate::bulk::*;
use crate::cache::*;

/// A subscriber. It publishes a mark to know that it has heard everything so far.
struct Listener {
    conn: Conn,
    publisher: Conn,
    id: i64,
}

impl Listener {
    fn on(server: &Server, channel: &str) -> Self {
        let mut conn = server.connect();
        let id = conn.id();
        conn.at_once(&[&format!("SUBSCRIBE {channel}"), "SUBSCRIBE mark"]);
        let publisher = server.connect();
        Self { conn, publisher, id }
    }

    fn heard(&mut self) -> Vec<String> {
        assert_eq!(self.publisher.run("PUBLISH mark x").int(), 1);
        let messages = std::iter::repeat_with(|| self.conn.recv().items());
        let messages = messages.take_while(|message| message[1].text() != "mark");
        messages.flat_map(|message| message[2].to::<Vec<String>>()).collect()
    }
}

#[test]
fn changes_are_notified_and_reads_are_not() {
    let (server, mut c) = start_with("notify-keyspace-events Kd");
    let mut listener = Listener::on(&server, "__keyspace@0__:k");
    for (line, events) in [
        ("SET k v VERSION 2", &["cacheaside.set"][..]),
        ("GET k", &[]),
        ("PEEK k", &[]),
        ("INSPECT k", &[]),
        ("SET k older VERSION 1", &[]),
        ("INVALIDATE k SOFT", &["cacheaside.invalidate"]),
        ("INVALIDATE k", &["cacheaside.invalidate"]),
        ("SETNULL k FORCE", &["cacheaside.set"]),
        ("HOLD k EX 600", &["cacheaside.hold"]),
        ("SET k v FORCE", &[]),
    ] {
        c.at_once(&[&format!("CACHEASIDE.{line}")]);
        assert_eq!(listener.heard(), events, "{line}");
    }
}

#[test]
fn the_sweep_notifies_each_entry_that_it_removes() {
    let (server, mut c) = start_with("notify-keyspace-events Kd");
    c.store("k v TAG t");
    let mut listener = Listener::on(&server, "__keyspace@0__:k");
    c.purge("TAG t");
    c.wait_for_keys(0);
    assert_eq!(listener.heard(), ["cacheaside.purged"]);
}

#[test]
fn an_entry_expires_with_the_servers_own_event() {
    let (server, mut c) = start_with("notify-keyspace-events Kx");
    let mut listener = Listener::on(&server, "__keyspace@0__:k");
    c.store("k v PX 1");
    c.wait_for_keys(0);
    assert_eq!(listener.heard(), ["expired"]);
}

#[test]
fn nothing_is_notified_unless_the_module_class_is_on() {
    let (server, mut c) = start_with("notify-keyspace-events K$");
    let mut listener = Listener::on(&server, "__keyspace@0__:k");
    c.store("k v");
    c.invalidate("k");
    c.run("SET k v").ok();
    assert_eq!(listener.heard(), ["set"]);
}

/// A purge or the end of freshness changes no key, so a client's own copy would outlive it.
#[test]
fn peek_is_not_tracked() {
    let (server, mut c) = start();
    let mut listener = Listener::on(&server, "__redis__:invalidate");
    c.store("k v");
    c.run("SET native v").ok();
    let mut tracked = server.connect();
    tracked.run(cmd!("CLIENT", "TRACKING", "ON", "REDIRECT", listener.id)).ok();
    tracked.peek("k").hit("v");
    tracked.get("k").hit("v");
    tracked.run("GET native").text();
    c.store("k new");
    c.run("SET native new").ok();
    assert_eq!(listener.heard(), ["native"]);
}

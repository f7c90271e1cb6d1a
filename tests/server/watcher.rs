//! A near cache's watcher, driven by hand.

use std::fmt::Display;

use testkit::{Conn, Reply, eventually};

use crate::cache::*;

pub const NEAR_LEASE: i64 = 500;

#[derive(Debug, Default, PartialEq)]
pub struct News {
    pub drops_all: bool,
    pub keys: Vec<String>,
    pub tags: Vec<String>,
    pub prefixes: Vec<String>,
}

impl News {
    pub const ALL: Self = Self { drops_all: true, keys: Vec::new(), tags: Vec::new(), prefixes: Vec::new() };

    pub fn of_key(key: &str) -> Self {
        Self { keys: vec![key.into()], ..Self::default() }
    }

    /// With the lease.
    pub fn parse(reply: &Reply) -> (i64, Self) {
        let (lease, drops_all, keys, tags, prefixes) = reply.to();
        (lease, Self { drops_all, keys, tags, prefixes })
    }
}

pub struct Watcher {
    pub conn: Conn,
    pub id: String,
    answers: u64,
}

impl Watcher {
    pub fn open(mut conn: Conn) -> Self {
        let id = conn.call("NEAR", "OPEN NAME web-1/42").text();
        Self { conn, id, answers: 0 }
    }

    /// The command, which counts as answered.
    pub fn next_poll(&mut self) -> String {
        self.answers += 1;
        format!("CACHEASIDE.NEAR POLL {} {}", self.id, self.answers - 1)
    }

    #[track_caller]
    pub fn poll(&mut self) -> (i64, News) {
        let poll = self.next_poll();
        News::parse(&self.conn.run(poll))
    }

    #[track_caller]
    pub fn poll_at_once(&mut self) -> (i64, News) {
        let poll = self.next_poll();
        News::parse(&self.conn.atomically(&[&poll])[0])
    }

    #[track_caller]
    pub fn news(&mut self) -> News {
        self.poll_at_once().1
    }

    /// Reads, and gives the time and the tags if the value may be kept.
    #[track_caller]
    pub fn read(&mut self, args: impl Display) -> Option<(i64, Vec<String>)> {
        kept(&self.conn.call("GET", format!("{args} LEASE 0 NEAR {}", self.id)))
    }

    /// Gives the copy's tags.
    #[track_caller]
    pub fn copy(&mut self, key: &str) -> Vec<String> {
        self.read(key).expect("leave to keep a copy").1
    }
}

pub fn kept(reply: &Reply) -> Option<(i64, Vec<String>)> {
    match &reply.items()[..] {
        [_, _, _, _, _] => None,
        [_, _, _, _, _, keep, tags] => Some((keep.int(), tags.to())),
        other => panic!("not a read's reply: {other:?}"),
    }
}

/// Waits out the lease after a start, a promotion or a slot's arrival.
pub fn settle(c: &mut Conn) {
    eventually("the server has been a primary for a lease", || c.call("SYNCPURGE", "").int() == 0);
}

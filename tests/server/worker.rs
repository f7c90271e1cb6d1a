//! Shorthand for a buffer's commands.

use std::fmt::Display;

use testkit::{Conn, Reply};

use crate::cache::*;

#[derive(Debug, PartialEq)]
pub struct Batch {
    pub name: String,
    /// Each as `id add 3` or `id put value`.
    pub rows: Vec<String>,
}

impl Batch {
    pub fn parse(reply: &Reply) -> Option<Self> {
        let (name, rows): (String, Vec<Vec<String>>) = reply.to::<Option<_>>()?;
        Some(Self { name, rows: rows.iter().map(|row| row.join(" ")).collect() })
    }
}

pub trait Worker: Cache {
    #[track_caller]
    fn buf_add(&mut self, args: impl Display) {
        self.call("BUFADD", args).ok();
    }

    #[track_caller]
    fn buf_put(&mut self, args: impl Display) {
        self.call("BUFPUT", args).ok();
    }

    /// Adds 1 to that many ids.
    #[track_caller]
    fn buf_fill(&mut self, key: &str, ids: usize) {
        self.conn().pipeline((0..ids).map(|id| format!("CACHEASIDE.BUFADD {key} {id} 1"))).iter().for_each(Reply::ok);
    }

    #[track_caller]
    fn claim(&mut self, args: impl Display) -> Option<Batch> {
        Batch::parse(&self.call("BUFCLAIM", args))
    }

    #[track_caller]
    fn saved(&mut self, key: &str, batch: &Batch) -> i64 {
        self.call("BUFSAVED", format!("{key} {}", batch.name)).int()
    }

    /// Claims and confirms every batch.
    #[track_caller]
    fn drain(&mut self, key: &str) -> Vec<Batch> {
        let batches = std::iter::from_fn(|| self.claim(key).inspect(|batch| assert_eq!(self.saved(key, batch), 1)));
        let batches = batches.collect();
        assert!(!self.exists(key));
        batches
    }
}

impl Worker for Conn {}

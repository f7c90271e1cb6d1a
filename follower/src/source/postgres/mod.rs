//! PostgreSQL.
//!
//! A session has two connections. On one, the server sends the rows of a publication's tables from a replication slot
//! (`stream`). On the other, the follower asks what is visible and where the log ends (`probe`), and polls the catalog
//! for the changes that the log does not show (`watch`).

mod address;
mod catalog;
mod check;
mod cursor;
mod open;
mod pgoutput;
mod position;
mod probe;
mod publication;
mod replication;
mod rows;
mod scan;
mod shared;
mod slot;
mod snapshot;
mod sql;
mod stream;
mod tls;
mod types;
mod watch;

use std::rc::Rc;

use anyhow::Result;

use super::{Fault, Opened, Source};
use crate::config::Config;

pub struct Postgres;

impl Source for Postgres {
    /// Transaction ids.
    type Barrier = Vec<u32>;
    type Log = stream::Stream;
    type Probe = probe::Probe;
    type Scan = scan::Scan;

    async fn check(config: &Config) -> Result<Vec<Fault>> {
        check::check(config).await
    }

    async fn open(config: Rc<Config>, saved: &[String], is_dry_run: bool) -> Result<Opened<Self::Log, Self::Probe>> {
        open::open(config, saved, is_dry_run).await
    }

    async fn scan(config: &Config, rule: usize, server: &str) -> Result<Self::Scan> {
        scan::Scan::open(config, rule, server).await
    }
}

/// The name of both the publication and the slot. It needs no quotes.
fn object_name(config: &Config) -> String {
    format!("cacheaside_{}", config.name)
}

//! MySQL and MariaDB.
//!
//! The binlog is read by file and offset on every server. GTIDs serve only the wait for visibility: resuming by them
//! on another server would miss the commits that a failover has lost, whose values may be in the cache.

mod bytes;
mod cascade;
mod catalog;
mod charset;
mod check;
mod column;
mod connection;
mod log;
mod payload;
mod position;
mod probe;
mod rows;
mod scan;
mod server;
mod snapshot;
mod statement;
mod stream;
mod table_map;
mod transaction;
mod words;

use std::rc::Rc;

use anyhow::Result;

use self::catalog::Catalog;
use self::log::Binlog;
use self::position::Position;
use self::probe::{Barrier, Prober};
use self::server::Server;
use self::stream::{Stream, is_unreadable};
use super::{Fault, Opened, Source};
use crate::config::Config;

pub struct MySql;

impl Source for MySql {
    type Barrier = Barrier;
    type Log = Binlog;
    type Probe = Prober;
    type Scan = scan::Scan;

    async fn check(config: &Config) -> Result<Vec<Fault>> {
        check::check(config).await
    }

    async fn open(config: Rc<Config>, saved: &[String], is_dry_run: bool) -> Result<Opened<Binlog, Prober>> {
        let mut probe = Prober::connect(&config, is_dry_run).await?;
        let head = probe.settle().await?;
        let server = probe.server().clone();
        let (stream, gap) = match resume(&server, saved, &head).await? {
            Ok(stream) => (stream, None),
            Err(gap) => (Stream::open(&server, head.clone()).await?, Some(gap)),
        };
        let catalog = Catalog::read_for_log(probe.connection(), &config, &server, head.offset()).await?;
        let position = stream.position().to_string();
        let identity = server.identity.clone();
        let log = Binlog::new(config, server, stream, catalog, is_dry_run);
        Ok(Opened { log, probe, position, gap, server: identity })
    }

    async fn scan(config: &Config, rule: usize, server: &str) -> Result<Self::Scan> {
        scan::Scan::open(config, rule, server).await
    }
}

/// The log from the oldest saved position, or why there is a gap.
async fn resume(server: &Server, saved: &[String], head: &Position) -> Result<Result<Stream, String>> {
    let mut positions = Vec::new();
    for text in saved {
        match Position::parse(text) {
            None => return Ok(Err("the saved position is not a binlog's".into())),
            Some(position) if position.server != head.server => {
                return Ok(Err("the saved position is another server's".into()));
            }
            Some(position) if !position.can_lead_to(head) => return Ok(Err("the binlog has been reset".into())),
            Some(position) => positions.push(position),
        }
    }
    positions.sort_by_key(Position::offset);
    positions.dedup_by(|a, b| a.file == b.file && a.created == b.created);
    // Each is tried, since one primary's may be from before a reset and another's from after it.
    let mut oldest = Err("there is no saved position".into());
    for position in positions.into_iter().rev() {
        let created = position.created;
        oldest = match Stream::open(server, position).await {
            Ok(stream) if stream.position().created == created => Ok(stream),
            Ok(_) => return Ok(Err("the binlog has been reset".into())),
            Err(error) if is_unreadable(&error) => {
                return Ok(Err(format!("the binlog has been purged or reset: {error}")));
            }
            Err(error) => return Err(error),
        };
    }
    Ok(oldest)
}

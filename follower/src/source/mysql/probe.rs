//! Waits until commits are visible, and asks where the binlog ends.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mysql_async::binlog::events::GtidEvent;

use super::connection::{Connection, database, field, identifier, literal};
use super::position::Position;
use super::server::{Server, Wait};
use super::snapshot::Snapshot;
use crate::config::Config;
use crate::rules::hex;
use crate::source::{Offset, Probe};

pub const MARKER_TABLE: &str = "cacheaside_marker";

/// Beyond this many ranges or XA transactions, a barrier stands for everything in the binlog.
const MAX_LISTED: usize = 256;

#[derive(Default)]
pub struct Barrier {
    /// Within the last of the transactions.
    offset: Offset,
    gtids: Vec<GtidRange>,
    xids: Vec<String>,
    is_missing_gtids: bool,
    is_missing_xids: bool,
}

impl Barrier {
    pub fn add(&mut self, offset: Offset, gtids: Option<&GtidRange>) {
        self.offset = offset;
        let Some(gtids) = gtids else {
            self.is_missing_gtids = true;
            return;
        };
        if let Some(last) = self.gtids.last_mut().filter(|last| last.has_start_of(gtids)) {
            last.last = gtids.last;
        } else if self.gtids.len() < MAX_LISTED {
            self.gtids.push(gtids.clone());
        } else {
            self.is_missing_gtids = true;
        }
    }

    pub fn add_xa_commit(&mut self, xid: &str) {
        if self.xids.len() < MAX_LISTED {
            self.xids.push(xid.into());
        } else {
            self.is_missing_xids = true;
        }
    }
}

/// GTIDs that came one after the other in the log.
#[derive(Clone)]
pub struct GtidRange {
    uuid: [u8; 16],
    tag: String,
    first: u64,
    last: u64,
}

impl GtidRange {
    /// The range that ends with this event, and goes on from the one before if it can.
    pub fn up_to(event: &GtidEvent, before: Option<Self>) -> Self {
        let (uuid, tag, last) = (event.sid(), event.tag().map_or("", |tag| tag.as_str()), event.gno());
        match before {
            Some(before) if before.uuid == uuid && before.tag == tag && before.last + 1 == last => {
                Self { last, ..before }
            }
            _ => Self { uuid, tag: tag.into(), first: last, last },
        }
    }

    fn has_start_of(&self, other: &Self) -> bool {
        (self.uuid, &self.tag, self.first) == (other.uuid, &other.tag, other.first)
    }

    fn text(&self) -> String {
        let uuid = [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex(&self.uuid[part])).join("-");
        let colon = if self.tag.is_empty() { "" } else { ":" };
        format!("{uuid}{colon}{}:{}-{}", self.tag, self.first, self.last)
    }
}

/// The statement that commits a write to this follower's marker row.
pub fn marker_write(config: &Config) -> Option<String> {
    Some(format!(
        "INSERT INTO {}.{MARKER_TABLE} (name, writes) VALUES ({}, 1) ON DUPLICATE KEY UPDATE writes = writes + 1",
        identifier(&database(&config.source)?),
        literal(&config.name)
    ))
}

pub struct Prober {
    connection: Connection,
    server: Server,
    /// A dry run writes no marker, and so does not wait by it.
    marker_write: Option<String>,
    snapshot: Snapshot,
    /// Every commit up to here is visible.
    visible: Offset,
    head: Offset,
}

impl Prober {
    pub async fn connect(config: &Config, is_dry_run: bool) -> Result<Self> {
        let (server, connection) = Server::find(&config.source).await?;
        let marker_write = if server.wait() == Wait::Marker && !is_dry_run {
            Some(marker_write(config).context("the source names no database for the marker table")?)
        } else {
            None
        };
        Ok(Self { connection, server, marker_write, snapshot: Snapshot::default(), visible: 0, head: 0 })
    }

    pub fn server(&self) -> &Server {
        &self.server
    }

    pub fn connection(&mut self) -> &mut Connection {
        &mut self.connection
    }

    /// The end of the binlog, once everything before it is visible.
    pub async fn settle(&mut self) -> Result<Position> {
        let head = self.read_head().await?;
        match self.server.wait() {
            Wait::Gtid => self.wait_for_owned_gtids().await?,
            Wait::Marker => self.write_marker().await?,
            Wait::Snapshot => {
                self.snapshot.wait_for(&mut self.connection, &self.server, head.offset()).await?;
                self.wait_for_unlisted_xa().await?;
            }
        }
        self.visible = head.offset();
        Ok(head)
    }

    async fn read_head(&mut self) -> Result<Position> {
        let head = self.server.head(&mut self.connection).await?;
        ensure!(head.offset() >= self.head, "the binlog has been reset");
        self.head = head.offset();
        let sql = match self.server.wait() {
            Wait::Snapshot => "SELECT @@read_only NOT IN ('0', 'OFF'), FALSE",
            Wait::Gtid => "SELECT @@read_only, @@gtid_mode <> 'ON'",
            Wait::Marker => "SELECT @@read_only, @@gtid_mode = 'ON'",
        };
        let row = self.connection.row(sql).await?;
        ensure!(!field::<bool>(&row, 0)?, "the database is read-only, so it is not the primary");
        ensure!(!field::<bool>(&row, 1)?, "the database's gtid_mode has changed");
        ensure!(!self.server.is_replicating(&mut self.connection).await?, "the database is a replica");
        Ok(head)
    }

    async fn wait_for_gtids(&mut self, gtids: &[GtidRange]) -> Result<()> {
        let set = gtids.iter().map(GtidRange::text).collect::<Vec<_>>().join(",");
        let sql = format!("SELECT WAIT_FOR_EXECUTED_GTID_SET({}, 1)", literal(&set));
        while field::<u8>(&self.connection.row(&sql).await?, 0)? != 0 {
            // After a reset or a change of mode, they would never come.
            self.read_head().await?;
        }
        Ok(())
    }

    /// A transaction owns its GTID from before it is logged until it is visible.
    async fn wait_for_owned_gtids(&mut self) -> Result<()> {
        let mut waiting = self.owned_gtids().await?;
        let mut pause = Pause::default();
        while !waiting.is_empty() {
            pause.take().await;
            let owned = self.owned_gtids().await?;
            waiting.retain(|gtid| owned.contains(gtid));
        }
        Ok(())
    }

    /// The server writes them as `uuid:number#thread:number#thread,uuid:tag:number#thread`.
    async fn owned_gtids(&mut self) -> Result<Vec<String>> {
        let text: String = field(&self.connection.row("SELECT @@GLOBAL.gtid_owned").await?, 0)?;
        Ok(text.split([':', ',']).filter(|part| part.contains('#')).map(|part| part.trim().into()).collect())
    }

    /// Commits become visible in the binlog's order, so this one's return shows that all before it are.
    async fn write_marker(&mut self) -> Result<()> {
        let Some(write) = &self.marker_write else { return Ok(()) };
        let sql = format!("{write}; SELECT @@binlog_order_commits AND @@sql_log_bin");
        let row = self.connection.row(&sql).await.context("could not write the marker row")?;
        ensure!(field::<bool>(&row, 0)?, "without GTIDs, binlog_order_commits and sql_log_bin must be ON");
        Ok(())
    }

    /// MariaDB moves its snapshot before an XA COMMIT takes effect, but lists the transaction as prepared until after.
    async fn wait_for_xa(&mut self, mut xids: Vec<String>, limit: Option<Duration>) -> Result<()> {
        let mut pause = Pause::default();
        while !xids.is_empty() && limit.is_none_or(|limit| pause.total < limit) {
            let prepared = self.prepared_xids().await?;
            xids.retain(|xid| prepared.contains(xid));
            if !xids.is_empty() {
                pause.take().await;
            }
        }
        Ok(())
    }

    /// Nothing tells a transaction that is committing from one that stays prepared for days, hence the limit.
    /// It bounds only the step after the snapshot has moved, which waits for no replica.
    async fn wait_for_unlisted_xa(&mut self) -> Result<()> {
        let prepared = self.prepared_xids().await?;
        self.wait_for_xa(prepared, Some(Duration::from_secs(1))).await
    }

    /// As the log writes them.
    async fn prepared_xids(&mut self) -> Result<Vec<String>> {
        let xid = |row| {
            let data: Vec<u8> = field(row, 3)?;
            let (global, branch) = data.split_at_checked(field(row, 1)?).context("XA RECOVER gave a short xid")?;
            Ok(format!("x'{}',x'{}',{}", hex(global), hex(branch), field::<i64>(row, 0)?))
        };
        self.connection.rows("XA RECOVER").await?.iter().map(xid).collect()
    }
}

impl Probe<Barrier> for Prober {
    async fn wait_until_visible(&mut self, barrier: Barrier) -> Result<()> {
        match self.server.wait() {
            Wait::Snapshot => {
                self.snapshot.wait_for(&mut self.connection, &self.server, barrier.offset).await?;
                if barrier.is_missing_xids {
                    self.wait_for_unlisted_xa().await?;
                }
                self.wait_for_xa(barrier.xids, None).await
            }
            _ if barrier.offset <= self.visible => Ok(()),
            Wait::Gtid if barrier.is_missing_gtids => self.settle().await.map(drop),
            Wait::Gtid => self.wait_for_gtids(&barrier.gtids).await,
            Wait::Marker => {
                self.write_marker().await?;
                self.visible = self.head.max(barrier.offset);
                Ok(())
            }
        }
    }

    async fn head(&mut self) -> Result<Offset> {
        Ok(self.read_head().await?.offset())
    }

    /// The server keeps its binlog for a set time, whoever has read it.
    async fn saved(&mut self, _position: &str) -> Result<()> {
        Ok(())
    }
}

/// Between polls: none at first, since most waits are shorter than the timer's tick, then longer and longer.
#[derive(Default)]
pub struct Pause {
    polls: u32,
    total: Duration,
}

impl Pause {
    pub async fn take(&mut self) {
        self.polls = self.polls.saturating_add(1);
        if self.polls > 8 {
            let pause = Duration::from_millis((self.polls / 8).min(20).into());
            self.total += pause;
            tokio::time::sleep(pause).await;
        }
    }
}

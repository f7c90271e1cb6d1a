//! Asks the server what is visible, and where its log ends.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use pgwire_replication::Lsn;

use super::check::{WOULD_BE_STANDBY, takes_follower};
use super::position::Position;
use super::shared::Shared;
use super::snapshot::Snapshot;
use super::sql::Sql;
use super::watch::Watch;
use crate::source::{self, Offset};

/// The slot stays this far behind the checkpoints, so that a Redis that loses its last writes costs no purge.
const SLOT_DELAY: Duration = Duration::from_secs(10);

/// The polls for visibility that follow one another at once. A commit that takes more is stalled.
const EAGER_POLLS: u32 = 4;
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

pub struct Probe {
    sql: Sql,
    shared: Rc<Shared>,
    watch: Watch,
    /// The snapshot of the last head, and the end of the WAL then.
    last_head: Option<(Snapshot, Lsn)>,
    saved: VecDeque<(Instant, Lsn)>,
}

impl Probe {
    pub fn new(sql: Sql, shared: Rc<Shared>, watch: Watch) -> Self {
        Self { sql, shared, watch, last_head: None, saved: VecDeque::new() }
    }

    /// The end of all the WAL so far. What is flushed will not do: with `synchronous_commit = off`, a commit is
    /// visible before that.
    async fn end_of_wal(&self) -> Result<Lsn> {
        // At the start of a page the insert position is past the page's header, where no record ends.
        const QUERY: &str = "
            SELECT (lsn - CASE WHEN (lsn - '0/0') % pg_size_bytes(current_setting('wal_segment_size')) = 40 THEN 40
                WHEN (lsn - '0/0') % current_setting('wal_block_size')::int = 24 THEN 24 ELSE 0 END)::text
            FROM pg_current_wal_insert_lsn() AS lsn";
        Ok(self.sql.row(QUERY, &[]).await?.get::<_, &str>(0).parse()?)
    }

    /// Only flushed WAL is sent, and that of an open transaction may stay unflushed for long. So if no commit has
    /// flushed the last head by now, one is made.
    async fn flush_last_head(&self) -> Result<()> {
        const QUERY: &str = "
            SELECT pg_logical_emit_message(true, 'cacheaside', '')::text
            WHERE pg_current_wal_flush_lsn() < $1::text::pg_lsn";
        if let Some((_, lsn)) = &self.last_head {
            self.sql.rows(QUERY, &[&lsn.to_string()]).await?;
        }
        Ok(())
    }

    fn move_slot(&mut self) {
        while let Some((_, lsn)) = self.saved.pop_front_if(|(at, _)| at.elapsed() >= SLOT_DELAY) {
            self.shared.confirmed.update(|confirmed| confirmed.max(lsn));
        }
    }
}

/// It fails if the follower must let go of the server, which may be what a stalled commit waits for.
async fn snapshot(sql: &Sql) -> Result<Snapshot> {
    const QUERY: &str =
        "SELECT pg_current_snapshot()::text, pg_is_in_recovery(), current_setting('synchronous_standby_names')";
    let row = sql.row(QUERY, &[]).await?;
    ensure!(!row.get::<_, bool>(1), "the server is a standby");
    ensure!(!takes_follower(row.get(2)), WOULD_BE_STANDBY);
    Snapshot::parse(row.get(0))
}

async fn wait_until_ended(sql: &Sql, mut xids: Vec<u32>) -> Result<()> {
    let mut polls = 0;
    while !xids.is_empty() {
        if polls >= EAGER_POLLS {
            tokio::time::sleep(LONGEST_PAUSE.min(Duration::from_micros(100) * polls)).await;
        }
        polls = polls.saturating_add(1);
        let snapshot = snapshot(sql).await?;
        xids.retain(|&xid| !snapshot.has_ended(xid));
    }
    Ok(())
}

impl source::Probe<Vec<u32>> for Probe {
    async fn wait_until_visible(&mut self, xids: Vec<u32>) -> Result<()> {
        wait_until_ended(&self.sql, xids).await
    }

    async fn head(&mut self) -> Result<Offset> {
        self.move_slot();
        if !self.watch.is_dry_run {
            self.flush_last_head().await?;
        }
        let snapshot = snapshot(&self.sql).await?;
        let lsn = match &self.last_head {
            // No transaction has ended since.
            Some((last, lsn)) if *last == snapshot => *lsn,
            _ => {
                self.watch.poll(&self.sql, &self.shared, &snapshot).await?;
                self.end_of_wal().await?
            }
        };
        self.last_head = Some((snapshot, lsn));
        // Nothing can be vouched for. The session lasts only until the purge is saved.
        Ok(if self.watch.catalog.blind_rule().is_some() { Offset::MAX } else { self.shared.offset(lsn) })
    }

    async fn saved(&mut self, position: &str) -> Result<()> {
        let position = Position::parse(position).context("a saved position cannot be read")?;
        if let Some(rule) = self.watch.catalog.blind_rule()
            && self.shared.with_position(|now| now.fingerprints == position.fingerprints)
        {
            bail!("the log no longer has every change to {}", self.shared.config.rules[rule].table);
        }
        match self.saved.back_mut() {
            Some((at, lsn)) if at.elapsed() < SLOT_DELAY / 100 => *lsn = position.lsn,
            _ => self.saved.push_back((Instant::now(), position.lsn)),
        }
        self.move_slot();
        Ok(())
    }
}

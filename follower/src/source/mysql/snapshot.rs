//! MariaDB's wait for visibility.
//!
//! `binlog_snapshot_position` moves as each group of transactions commits. It also jumps, over commits that semi-sync
//! is holding back, when the binlog turns to a new file and when a checkpoint event is written. A held group then sets
//! it back, to a byte of the old file. So in a new file it is believed only once a commit has moved it past that
//! file's last checkpoint: the one that names the file itself, and says that all in earlier files has committed.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::connection::{Connection, field};
use super::position::File;
use super::probe::Pause;
use super::server::Server;
use crate::source::Offset;

const FIRST_EVENT: u64 = 4;
const EVENTS_AT_ONCE: u64 = 256;

/// How long no commit must have waited for a replica, where nothing else shows that a logged one has finished.
const QUIET: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Snapshot {
    /// Every commit up to here is visible.
    visible: Offset,
    start: FileStart,
}

/// What is known of the snapshot's file, up to its last checkpoint.
#[derive(Default)]
struct FileStart {
    file: File,
    listed_to: u64,
    has_transaction: bool,
    has_last_checkpoint: bool,
    is_believed: bool,
}

impl Snapshot {
    pub async fn wait_for(&mut self, connection: &mut Connection, server: &Server, offset: Offset) -> Result<()> {
        let mut pause = Pause::default();
        let mut quiet_since = Instant::now();
        while self.visible < offset {
            let (file, byte) = read(connection).await?;
            if file != self.start.file {
                ensure!(file.offset(0) >= self.start.file.offset(0), "the binlog has been reset");
                self.start = FileStart { file, listed_to: FIRST_EVENT, ..FileStart::default() };
                quiet_since = Instant::now();
            }
            if !self.start.is_believed {
                self.study(connection, server, byte, &mut quiet_since).await?;
            }
            if self.start.is_believed {
                self.visible = self.visible.max(self.start.file.offset(byte));
            }
            if self.visible < offset {
                pause.take().await;
                ensure!(server.head(connection).await?.offset() >= offset, "the binlog has been reset");
            }
        }
        Ok(())
    }

    async fn study(
        &mut self,
        connection: &mut Connection,
        server: &Server,
        byte: u64,
        quiet_since: &mut Instant,
    ) -> Result<()> {
        let start = &mut self.start;
        if !start.has_last_checkpoint {
            start.list(connection, &mut self.visible).await?;
            *quiet_since = Instant::now();
        }
        if !start.has_last_checkpoint {
            return Ok(());
        }
        let head = server.head(connection).await?;
        start.is_believed = head.file == start.file && start.listed_to < byte && byte <= head.byte;
        if start.has_transaction && !start.is_believed {
            let sql = "SHOW GLOBAL STATUS LIKE 'Rpl_semi_sync_master_wait_sessions'";
            if connection.rows(sql).await?.iter().any(|row| !matches!(field(row, 1), Ok(0_u64))) {
                *quiet_since = Instant::now();
            }
        }
        if !start.has_transaction || quiet_since.elapsed() >= QUIET {
            self.visible = self.visible.max(start.file.offset(start.listed_to));
        }
        Ok(())
    }
}

impl FileStart {
    /// Reads on, to the last checkpoint or to the end of the file.
    async fn list(&mut self, connection: &mut Connection, visible: &mut Offset) -> Result<()> {
        loop {
            let events = connection.rows(&self.file.list_events(self.listed_to, EVENTS_AT_ONCE)).await?;
            for event in &events {
                // Newer servers give no end for an event within a transaction.
                self.listed_to = field::<u64>(event, 4)?.max(field(event, 1)?);
                match &*field::<String>(event, 2)? {
                    "Gtid" => self.has_transaction = true,
                    "Binlog_checkpoint" => {
                        let unfinished = File::named(&field::<String>(event, 5)?)?;
                        *visible = unfinished.offset(0).max(*visible);
                        if unfinished == self.file {
                            self.has_last_checkpoint = true;
                            return Ok(());
                        }
                    }
                    _ => {}
                }
            }
            if (events.len() as u64) < EVENTS_AT_ONCE {
                return Ok(());
            }
        }
    }
}

async fn read(connection: &mut Connection) -> Result<(File, u64)> {
    let rows = connection.rows("SHOW STATUS LIKE 'binlog_snapshot_%'").await?;
    let [file, byte] = rows.first_chunk().context("the database shows no binlog_snapshot_position")?;
    Ok((File::named(&field::<String>(file, 1)?)?, field(byte, 1)?))
}

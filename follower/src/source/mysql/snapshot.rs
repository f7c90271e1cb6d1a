//! MariaDB's wait for visibility.
//!
//! `binlog_snapshot_position` moves as each group of transactions commits. It also jumps, over commits that semi-sync
//! is holding back, when the binlog turns to a new file and when a checkpoint event is written. A held group then sets
//! it back, to a byte of the old file. So in a new file it is believed only once a commit has moved it past that
//! file's last checkpoint: the one that names the file itself, and says that all in earlier files has committed.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::connection::{Connection, field};
use super::position::{File, Position};
use super::probe::Pause;
use super::server::Server;
use super::stream::{Stream, kind};
use crate::source::Offset;

const FIRST_EVENT: u64 = 4;

/// How long no commit must have waited for a replica, where nothing else shows that a logged one has finished.
const QUIET: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Snapshot {
    /// Every commit up to here is visible.
    visible: Offset,
    checkpoint: Checkpoint,
    /// Whether the snapshot can be believed within the checkpoint's file.
    is_believed: bool,
}

/// The last one of its file.
#[derive(Default)]
struct Checkpoint {
    file: File,
    end: u64,
    /// Whether a transaction comes before it in its file.
    follows_transaction: bool,
}

impl Snapshot {
    pub async fn wait_for(&mut self, connection: &mut Connection, server: &Server, offset: Offset) -> Result<()> {
        let mut pause = Pause::default();
        let mut quiet_since = Instant::now();
        while self.visible < offset {
            let (file, byte) = read(connection).await?;
            if file != self.checkpoint.file {
                ensure!(file.offset(0) > self.checkpoint.file.offset(0), "the binlog has been reset");
                (self.checkpoint, self.is_believed) = (Checkpoint::first_from(server, file).await?, false);
                quiet_since = Instant::now();
                continue;
            }
            let Checkpoint { end, follows_transaction, .. } = self.checkpoint;
            if !self.is_believed {
                let head = server.head(connection).await?;
                self.is_believed = head.file == file && end < byte && byte <= head.byte;
            }
            let known = if self.is_believed {
                byte
            } else if !follows_transaction {
                end
            } else {
                if is_stalled(connection).await? {
                    quiet_since = Instant::now();
                }
                if quiet_since.elapsed() >= QUIET { end } else { 0 }
            };
            self.visible = self.visible.max(file.offset(known));
            if self.visible < offset {
                pause.take().await;
                ensure!(server.head(connection).await?.offset() >= offset, "the binlog has been reset");
            }
        }
        Ok(())
    }
}

impl Checkpoint {
    /// It waits for one to be written, which may be in a later file.
    ///
    /// SHOW BINLOG EVENTS would fail on an event that is larger than a packet.
    async fn first_from(server: &Server, file: File) -> Result<Self> {
        let start = Position { server: server.identity.clone(), file, created: 0, byte: FIRST_EVENT };
        let mut stream = Stream::open(server, start).await?;
        let mut follows_transaction = false;
        loop {
            let event = stream.next().await?;
            let Position { file, byte, .. } = stream.position();
            match event.header().event_type_raw() {
                kind::FORMAT => follows_transaction = false,
                kind::MARIADB_GTID => follows_transaction = true,
                kind::CHECKPOINT if event.data().get(4..) == Some(file.name().as_bytes()) => {
                    return Ok(Self { file: file.clone(), end: *byte, follows_transaction });
                }
                _ => {}
            }
        }
    }
}

async fn is_stalled(connection: &mut Connection) -> Result<bool> {
    let rows = connection.rows("SHOW GLOBAL STATUS LIKE 'Rpl_semi_sync_master_wait_sessions'").await?;
    Ok(rows.iter().any(|row| !matches!(field(row, 1), Ok(0_u64))))
}

async fn read(connection: &mut Connection) -> Result<(File, u64)> {
    let rows = connection.rows("SHOW STATUS LIKE 'binlog_snapshot_%'").await?;
    let [file, byte] = rows.first_chunk().context("the database shows no binlog_snapshot_position")?;
    Ok((File::named(&field::<String>(file, 1)?)?, field(byte, 1)?))
}

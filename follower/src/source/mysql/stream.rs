//! The binlog's events, and the position after each.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::{FutureExt, StreamExt, TryFutureExt};
use mysql_async::binlog::events::{Event, RotateEvent};
use mysql_async::{BinlogStream, BinlogStreamRequest};

use super::connection::{error_code, plain};
use super::position::{File, Position};
use super::server::Server;
use crate::deadline::limited;

/// The types of events.
pub mod kind {
    pub const QUERY: u8 = 2;
    pub const STOP: u8 = 3;
    pub const ROTATE: u8 = 4;
    pub const INTVAR: u8 = 5;
    pub const APPEND_BLOCK: u8 = 9;
    pub const RAND: u8 = 13;
    pub const USER_VAR: u8 = 14;
    pub const FORMAT: u8 = 15;
    pub const XID: u8 = 16;
    pub const BEGIN_LOAD: u8 = 17;
    pub const TABLE_MAP: u8 = 19;
    pub const WRITE_V1: u8 = 23;
    pub const UPDATE_V1: u8 = 24;
    pub const DELETE_V1: u8 = 25;
    pub const HEARTBEAT: u8 = 27;
    pub const ROWS_QUERY: u8 = 29;
    pub const WRITE: u8 = 30;
    pub const UPDATE: u8 = 31;
    pub const DELETE: u8 = 32;
    pub const GTID: u8 = 33;
    pub const ANONYMOUS_GTID: u8 = 34;
    pub const PREVIOUS_GTIDS: u8 = 35;
    pub const VIEW_CHANGE: u8 = 37;
    pub const XA_PREPARE: u8 = 38;
    pub const PARTIAL_UPDATE: u8 = 39;
    pub const PAYLOAD: u8 = 40;
    pub const HEARTBEAT_V2: u8 = 41;
    pub const TAGGED_GTID: u8 = 42;

    // MariaDB's own.
    pub const ANNOTATE_ROWS: u8 = 160;
    pub const CHECKPOINT: u8 = 161;
    pub const MARIADB_GTID: u8 = 162;
    pub const GTID_LIST: u8 = 163;
    pub const START_ENCRYPTION: u8 = 164;
    pub const COMPRESSED_QUERY: u8 = 165;
    pub const COMPRESSED_WRITE_V1: u8 = 166;
    pub const COMPRESSED_UPDATE_V1: u8 = 167;
    pub const COMPRESSED_DELETE_V1: u8 = 168;
}

/// A heartbeat each second. Capability 4 makes MariaDB send its own events as they are.
const SESSION: &str = "SET @master_heartbeat_period = 1000000000, @source_heartbeat_period = 1000000000, \
                       @mariadb_slave_capability = 4, net_write_timeout = 600";

const SILENCE: Duration = Duration::from_secs(10);

/// The header's flag of an event that is in no file.
const ARTIFICIAL: u16 = 0x20;

pub struct Stream {
    events: BinlogStream,
    position: Position,
}

impl Stream {
    pub async fn open(server: &Server, position: Position) -> Result<Self> {
        if position.byte > u32::MAX.into() {
            bail!(Unreadable("no reader can start past a file's first 4 GB"));
        }
        let mut connection = server.connect().await?;
        connection.rows(SESSION).await?;
        // The server drops any other reader that has the same id, be it a replica or a second follower.
        let id = RandomState::new().hash_one(0) as u32 | 1 << 31;
        let request = BinlogStreamRequest::new(id).with_filename(position.file.name().as_bytes());
        let events = connection.into_inner().get_binlog_stream(request.with_pos(position.byte));
        let mut stream = Self { events: limited(SILENCE, events.map_err(plain)).await?, position };

        // First comes a rotate event with the position that was asked for, then the file's own first event.
        stream.read().await?;
        let header = stream.read().await?.header();
        ensure!(header.event_type_raw() == kind::FORMAT, Unreadable("the file does not start with its format"));
        stream.position.created = header.timestamp();
        Ok(stream)
    }

    pub fn position(&self) -> &Position {
        &self.position
    }

    pub async fn next(&mut self) -> Result<Event> {
        let event = self.read().await?;
        let header = event.header();
        let position = &mut self.position;
        match header.event_type_raw() {
            kind::HEARTBEAT | kind::HEARTBEAT_V2 => {}
            // A file that ends with a crash has no rotate event, but the server makes one up before every file.
            kind::ROTATE if header.flags_raw() & ARTIFICIAL != 0 => {
                let rotate: RotateEvent<'_> = event.read_event()?;
                let file = File::named(&rotate.name())?;
                ensure!(file.offset(0) > position.offset(), "the binlog has been reset");
                (position.file, position.byte, position.created) = (file, rotate.position(), 0);
            }
            _ if header.log_pos() == 0 || header.flags_raw() & ARTIFICIAL != 0 => {}
            kind => {
                // An event has only the low 32 bits, and one transaction can take a file beyond them.
                position.byte += u64::from(header.log_pos().wrapping_sub(position.byte as u32));
                if kind == kind::FORMAT {
                    position.created = header.timestamp();
                }
            }
        }
        Ok(event)
    }

    async fn read(&mut self) -> Result<Event> {
        // Setting a timer for each event would slow down catching up.
        let event = match self.events.next().now_or_never() {
            Some(ready) => ready.transpose().map_err(plain)?,
            None => limited(SILENCE, self.events.next().map(Option::transpose).map_err(plain)).await?,
        };
        event.context("the database has ended the binlog's stream")
    }
}

/// Asking for the same place again would fail again.
#[derive(Debug)]
pub struct Unreadable(pub &'static str);

impl std::fmt::Display for Unreadable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.0)
    }
}

pub fn is_unreadable(error: &anyhow::Error) -> bool {
    const READING_BINLOG: u16 = 1236;
    const LISTING_EVENTS: u16 = 1220;
    error.is::<Unreadable>() || matches!(error_code(error), Some(READING_BINLOG | LISTING_EVENTS))
}

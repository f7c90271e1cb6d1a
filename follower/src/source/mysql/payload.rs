//! Compression: MariaDB's of single events, and MySQL's of whole transactions.
//!
//! The driver inflates a MySQL transaction all at once. So that memory does not grow with it, a large one is never
//! read: the server lists its tables, those are purged, and the log goes on after it.

use std::io::Read;

use anyhow::Result;

use super::bytes::{Bytes, big_endian};
use super::catalog::TableName;
use super::connection::{Connection, field};
use super::position::Position;
use super::statement::Statement;
use super::words::Quoting;

/// A transaction that takes less of the binlog than this is read without asking what it inflates to.
///
/// Repetitive rows shrink some thousand times. Asking costs a query, so a server that shows no sign of compressing is
/// asked less.
pub fn small_transaction(is_compressing: bool) -> u64 {
    if is_compressing { 1 << 10 } else { 64 << 10 }
}

const MAX_INFLATED: u64 = 4 << 20;

/// The compressed part of one of MariaDB's events.
pub fn inflate(data: &[u8]) -> Option<Vec<u8>> {
    let mut data = Bytes(data);
    let header = data.byte().filter(|header| header & 0xf0 == 0x80)?;
    let length = big_endian(data.take(usize::from(header & 7))?);
    let mut inflated = Vec::new();
    flate2::bufread::ZlibDecoder::new(data.0).take(length).read_to_end(&mut inflated).ok()?;
    (inflated.len() as u64 == length).then_some(inflated)
}

pub struct LargePayload {
    /// The byte after it.
    pub end: u64,
    /// Those that it writes to, if they could all be listed.
    pub tables: Option<Vec<TableName>>,
}

impl LargePayload {
    pub async fn at(connection: &mut Connection, start: &Position) -> Result<Option<Self>> {
        let Some(first) = connection.rows(&list_events(start, 1)).await?.pop() else { return Ok(None) };
        if field::<String>(&first, 2)? != "Transaction_payload" {
            return Ok(None);
        }
        let text: String = field(&first, 5)?;
        let size = text.split_once("decompressed_size=").and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
        let size: u64 = size.unwrap_or(u64::from(u32::MAX));
        if size <= MAX_INFLATED {
            return Ok(None);
        }

        let mut tables = Some(Vec::new());
        let mut is_whole = false;
        // The listing does not stop at the payload's end. Events of rows are some 8 KB each.
        let listing = list_events(start, size / 2048);
        let list = connection.each_row(&listing, |event| {
            let text = |index| field::<String>(&event, index).unwrap_or_default();
            match &*text(2) {
                _ if is_whole => {}
                "Xid" | "XA_prepare" => is_whole = true,
                "Table_map" => match (table_of(&text(5)), &mut tables) {
                    (Some(table), Some(tables)) if tables.contains(&table) => {}
                    (Some(table), Some(tables)) => tables.push(table),
                    _ => tables = None,
                },
                "Query" if is_control(&text(5)) => {}
                "Transaction_payload" | "Rows_query" | "Write_rows" | "Update_rows" | "Delete_rows" => {}
                _ => tables = None,
            }
        });
        list.await?;
        Ok(Some(Self { end: field(&first, 4)?, tables: tables.filter(|_| is_whole) }))
    }
}

/// It gives each event's type in column 2, its end in 4, and its text in 5.
fn list_events(start: &Position, limit: u64) -> String {
    let file = start.file.name().replace('\\', "\\\\").replace('\'', "''");
    format!("SHOW BINLOG EVENTS IN '{file}' FROM {} LIMIT {limit}", start.byte)
}

fn is_control(sql: &str) -> bool {
    use Statement::{Begin, Harmless, XaEnd, XaStart};
    matches!(Statement::of(sql, "", Quoting::default()), Begin | Harmless | XaStart | XaEnd(_))
}

/// From `table_id: 90 (shop.shops)`, which is ambiguous if a name has a dot.
fn table_of(text: &str) -> Option<TableName> {
    let (database, table) = text.split_once('(')?.1.strip_suffix(')')?.split_once('.')?;
    (!table.contains('.')).then(|| TableName { database: database.into(), table: table.into() })
}

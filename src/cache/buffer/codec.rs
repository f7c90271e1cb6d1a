//! A page's stored form, for RDB, DUMP and the AOF. docs/stored-format.md describes it.

use std::collections::HashSet;

use super::names::{BatchName, GenerationName, LAST_PLACE};
use super::page::{Change, PAGE_ROWS, Page, Row};
use crate::cache::entry::layout::{INSTANT, put, take};
use crate::cache::error::{Error, Result, refuse};
use crate::cache::types::Instant;

pub const BUFFER_FORMAT: u8 = 1;

const ADD: u64 = 0;
const PUT: u64 = 1;

fn damaged() -> Error {
    Error::Refused("the buffer's page is damaged".into())
}

pub fn check_buffer_format(format: u64) -> Result<()> {
    if format > BUFFER_FORMAT.into() {
        refuse!(
            "payload has buffer format {format}, newer than format {BUFFER_FORMAT} that this cacheaside reads: upgrade the module"
        );
    }
    if format == 0 { Err(damaged()) } else { Ok(()) }
}

impl Page {
    pub fn encode(&self, batch: BatchName) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.bytes() + 32);
        out.push(BUFFER_FORMAT);
        put(&mut out, batch.generation.born.0, INSTANT);
        put(&mut out, batch.generation.random, 8);
        put(&mut out, batch.place.into(), 4);
        put(&mut out, self.len() as u64, 2);
        for Row { id, change } in self.rows() {
            put(&mut out, id.len() as u64, 2);
            out.extend_from_slice(id);
            match change {
                Change::Add(sum) => {
                    put(&mut out, ADD, 1);
                    put(&mut out, sum as u64, 8);
                }
                Change::Put(value) => {
                    put(&mut out, PUT, 1);
                    put(&mut out, value.len() as u64, 4);
                    out.extend_from_slice(value);
                }
            }
        }
        out
    }
}

/// Checks every field: any client can send these bytes.
pub fn decode(mut stored: &[u8]) -> Result<(BatchName, Page)> {
    check_buffer_format(take(&mut stored, 1).ok_or_else(damaged)?)?;
    take_page(&mut stored).filter(|_| stored.is_empty()).ok_or_else(damaged)
}

fn take_page(rest: &mut &[u8]) -> Option<(BatchName, Page)> {
    let generation = GenerationName { born: Instant(take(rest, INSTANT)?), random: take(rest, 8)? };
    let place = take(rest, 4).filter(|place| *place <= LAST_PLACE.into())? as u32;
    let count = take(rest, 2).filter(|count| (1..=PAGE_ROWS as u64).contains(count))? as usize;
    let mut page = Page::default();
    let mut ids = HashSet::with_capacity_and_hasher(count, foldhash::fast::RandomState::default());
    for _ in 0..count {
        let id = take_bytes(rest, 2).filter(|id| ids.insert(*id))?;
        let change = match take(rest, 1)? {
            ADD => Change::Add(take(rest, 8)? as i64),
            PUT => Change::Put(take_bytes(rest, 4)?),
            _ => return None,
        };
        page.push(Row::new(id, change).ok()?);
    }
    page.shrink();
    Some((BatchName { generation, place }, page))
}

fn take_bytes<'a>(rest: &mut &'a [u8], length_width: usize) -> Option<&'a [u8]> {
    let length = take(rest, length_width)?;
    rest.split_off(..length as usize)
}

//! The followers as an RDB file holds them: one string, which is part of stored format 1.

use super::{Followers, Record};
use crate::cache::entry::layout::{put, take};
use crate::cache::error::{Error, Result};
use crate::cache::types::{Db, Instant};

const NUMBER: usize = 4;

fn take_bytes<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = take(rest, NUMBER)?;
    rest.split_off(..length as usize)
}

fn take_record<'a>(rest: &mut &'a [u8]) -> Option<(Db, Record<'a>)> {
    let (db, count) = (Db(take(rest, NUMBER)?.try_into().ok()?), take(rest, NUMBER)?);
    let (name, checkpoint) = (take_bytes(rest)?, take_bytes(rest)?);
    let prefixes = (0..count).map(|_| take_bytes(rest)).collect::<Option<_>>()?;
    Some((db, Record { name, checkpoint, prefixes }))
}

impl Followers {
    pub fn save(&self) -> Vec<u8> {
        let mut saved = Vec::new();
        for (db, Record { name, checkpoint, prefixes }) in self.records() {
            put(&mut saved, db.0 as u64, NUMBER);
            put(&mut saved, prefixes.len() as u64, NUMBER);
            for bytes in [name, checkpoint].into_iter().chain(prefixes) {
                put(&mut saved, bytes.len() as u64, NUMBER);
                saved.extend_from_slice(bytes);
            }
        }
        saved
    }

    /// Keeps the followers that come before any damage.
    pub fn load(&mut self, mut saved: &[u8], now: Instant) -> Result<()> {
        while !saved.is_empty() {
            let (db, record) = take_record(&mut saved).ok_or_else(|| Error::Refused("payload is cut short".into()))?;
            self.apply(db, &record.checked()?, now)?;
        }
        Ok(())
    }
}

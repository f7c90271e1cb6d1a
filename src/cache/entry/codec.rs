//! An entry as it is stored and sent: in RDB, AOF, DUMP and the replication stream.
//!
//! Format 1 is two strings. The *header* is the format (1 byte), the saving process's id (8), the time of saving
//! (6), the key's expiry (6) and the entry's meta. The second is the value's bytes. Purges are applied first.

use crate::cache::cluster::messages::Node;
use crate::cache::entry::layout::{self, EntryBytes, HEAD, INSTANT, put, take};
use crate::cache::entry::{Entry, Value};
use crate::cache::error::{Error, Result, refuse};
use crate::cache::types::{Instant, Key, Millis};
use crate::cache::{Cache, limits};

pub const FORMAT: u8 = 1;

const PREAMBLE: usize = 1 + 8 + 2 * INSTANT;
/// A sender whose clock is ahead by less has its times taken as they are.
const CLOCK_TOLERANCE: Millis = 1000;

pub struct Saved<'a> {
    pub header: Vec<u8>,
    pub value: &'a [u8],
}

fn header(origin: u64, meta: &[u8], keep_until: Instant, now: Instant) -> Vec<u8> {
    let mut header = Vec::with_capacity(PREAMBLE + meta.len());
    header.push(FORMAT);
    put(&mut header, origin, 8);
    put(&mut header, now.0, INSTANT);
    put(&mut header, keep_until.0, INSTANT);
    header.extend_from_slice(meta);
    header
}

impl Saved<'_> {
    /// An entry with nothing in it, whose time is up.
    pub fn empty(now: Instant) -> Self {
        Self { header: header(0, layout::encode_meta(&Entry::default(), &mut Vec::new()).0, now, now), value: &[] }
    }

    /// What is the same on a primary and its replicas, less the value.
    pub fn shared_meta(&self) -> Vec<u8> {
        EntryBytes(&self.header[PREAMBLE..]).shared_meta().to_vec()
    }
}

pub struct Decoded {
    /// The value's bytes stay where they came.
    pub meta: EntryBytes<Vec<u8>>,
    pub origin: u64,
    pub saved_at: Instant,
    pub keep_until: Instant,
}

impl Decoded {
    /// The whole entry, from the bytes that it was decoded with.
    pub fn join(&self, sent: Option<&[u8]>, kept: Option<&EntryBytes<&mut [u8]>>) -> EntryBytes<Box<[u8]>> {
        let value = sent.or(kept.map(|kept| kept.view().value_bytes())).unwrap_or_default();
        EntryBytes::join(&self.meta.0, &value[..self.meta.value_len()])
    }

    /// The cluster node that saved it. It means nothing if that was not in a cluster.
    pub fn node(&self) -> Node {
        Node((self.origin >> 32) as u32)
    }
}

impl Cache {
    pub fn set_node(&mut self, node: Node) {
        self.origin = u64::from(node.0) << 32 | u64::from(self.origin as u32);
    }

    /// Changes nothing, so it suits a forked child.
    pub fn save<'a>(&self, key: Key<'_>, stored: EntryBytes<&'a [u8]>, keep_until: Instant, now: Instant) -> Saved<'a> {
        let mut header = header(self.origin, stored.meta(), keep_until, now);
        let mut meta = EntryBytes(&mut header[PREAMBLE..]);
        meta.apply_missed(self.purges.missed(key, stored.seen(), stored.tags()));
        meta.stamp(self.purges.epoch(), None);
        meta.clear_local_flags();
        if meta.is_dropped() {
            meta.lose_value();
        }
        let value = &stored.value_bytes()[..meta.value_len()];
        Saved { header, value }
    }
}

fn damaged() -> Error {
    Error::Refused("payload is not a cacheaside entry, or is damaged".into())
}

pub fn check_format(format: u64) -> Result<()> {
    if format > FORMAT.into() {
        refuse!(
            "payload has entry format {format}, newer than format {FORMAT} that this cacheaside reads: upgrade the module"
        );
    }
    if format == 0 { Err(damaged()) } else { Ok(()) }
}

/// Checks every field: any client can send these bytes.
///
/// Without `sent`, the value did not change, and its bytes are those of the entry that is `kept` in the key.
pub fn decode(
    mut header: &[u8],
    sent: Option<&[u8]>,
    kept: Option<&EntryBytes<&mut [u8]>>,
    now: Instant,
) -> Result<Decoded> {
    check_format(take(&mut header, 1).ok_or_else(damaged)?)?;
    let origin = take(&mut header, 8).ok_or_else(damaged)?;
    let saved_at = Instant(take(&mut header, INSTANT).ok_or_else(damaged)?);
    let keep_until = Instant(take(&mut header, INSTANT).ok_or_else(damaged)?);

    let meta = EntryBytes(header);
    if header.len() < HEAD || header.len() != meta.meta_len() || meta.value_len() > limits::VALUE_BYTES {
        return Err(damaged());
    }
    let (value, is_lost) = match sent.or(kept.map(|kept| kept.view().value_bytes())).unwrap_or_default() {
        bytes if bytes.len() == meta.value_len() => (bytes, false),
        _ if sent.is_some() => return Err(damaged()),
        _ => (&[][..], meta.value_len() > 0),
    };
    let (mut entry, seen) = (meta.entry().filter(is_sound).ok_or_else(damaged)?, meta.seen());
    match &mut entry.value {
        Some(Value { bytes: Some(bytes), .. }) => *bytes = value,
        _ if value.is_empty() => {}
        _ => return Err(damaged()),
    }

    // Times from a clock that is ahead would keep a value fresh, and a key held, for too long.
    let ahead = Some(saved_at.since(now)).filter(|ahead| *ahead > CLOCK_TOLERANCE).unwrap_or(0);
    let rewind = |instant: Instant| Instant(instant.0.saturating_sub(ahead));
    for instant in instants(&mut entry) {
        *instant = rewind(*instant);
    }

    let mut scratch = Vec::with_capacity(header.len());
    let mut meta = layout::encode_meta(&entry, &mut scratch);
    meta.stamp(seen, None);
    if is_lost {
        meta.lose_value();
    }
    Ok(Decoded { meta: EntryBytes(scratch), origin, saved_at: rewind(saved_at), keep_until: rewind(keep_until) })
}

fn is_sound(entry: &Entry<'_>) -> bool {
    entry.holds.len() <= limits::HOLDS
        && entry.value.is_none_or(|value| value.tags.are_well_formed() && entry.holds.is_empty())
}

fn instants<'e>(entry: &'e mut Entry<'_>) -> impl Iterator<Item = &'e mut Instant> {
    let value = entry.value.iter_mut().flat_map(|value| [&mut value.loaded_at, &mut value.gone_at]);
    let remembered =
        entry.remembered.iter_mut().flat_map(|remembered| [&mut remembered.until, &mut remembered.announced_until]);
    value.chain(remembered).chain(entry.holds.iter_mut().map(|hold| &mut hold.until))
}

//! An entry as bytes, in one allocation: a fixed head, optional fields, tags, then the value.
//!
//! Everything before the value is the *meta*. Its first fields are local to this process and may be
//! changed in place by anyone, a read included. The rest is the same on a primary and its replicas.
//! All numbers are little-endian. This layout is part of stored format 1: see `codec`.

use crate::cache::entry::{Condition, Entry, Hold, Remembered, Tags, Value};
use crate::cache::limits;
use crate::cache::purge::Missed;
use crate::cache::types::{Epoch, Instant, Strength, Token, Version};

/// Offset and width in bytes.
type Field = (usize, usize);

const SEEN: Field = (0, 6);
const POLICY: Field = (6, 2);
const LOCAL_FLAGS: Field = (8, 1);
const FLAGS: Field = (9, 1);
const LOADED_AT: Field = (10, 6);
const TTL: Field = (16, 5);
const LOAD_TOOK: Field = (21, 3);
const KEPT_FOR: Field = (24, 5);
const EXTRAS_LEN: Field = (29, 3);
const VALUE_LEN: Field = (32, 4);
pub const HEAD: usize = 36;

const NUMBER: usize = 8;
pub const INSTANT: usize = 6;
const HOLD_COUNT: usize = 2;
const NO_POLICY: u64 = 0xffff;

/// The entry has stood in its key since the key's unfenced leases were granted.
const LEASED: u64 = 1;
/// A SOFT purge came, and the key's leases have not been told.
const SOFTENED: u64 = 2;
const INHERITED: u64 = 4;
/// RENAME or MOVE brought it, and its new key has not been looked at since.
const MOVED: u64 = 8;
const FOREIGN: u64 = 16;

const HAS_VALUE: u64 = 1;
const NULL: u64 = 2;
const VERSIONED: u64 = 4;
const STALE: u64 = 8;
const DROPPED: u64 = 16;
const SUPERSEDED: u64 = 32;
const REMEMBERS: u64 = 64;
const HELD: u64 = 128;

/// Reads a number off the front.
#[inline(always)]
pub fn take(bytes: &mut &[u8], width: usize) -> Option<u64> {
    let mut word = [0; 8];
    word[..width].copy_from_slice(bytes.split_off(..width)?);
    Some(u64::from_le_bytes(word))
}

#[inline(always)]
fn fitted(number: u64, width: usize) -> [u8; 8] {
    number.min(u64::MAX >> (64 - 8 * width)).to_le_bytes()
}

/// Appends a number, or the greatest that fits.
#[inline(always)]
pub fn put(out: &mut Vec<u8>, number: u64, width: usize) {
    out.extend_from_slice(&fitted(number, width)[..width]);
}

fn take_number(bytes: &mut &[u8]) -> Option<u64> {
    take(bytes, NUMBER).filter(|number| *number <= limits::NUMBER)
}

/// Bytes that are at least `HEAD` long.
#[derive(Clone, Copy, Debug)]
pub struct EntryBytes<B>(pub B);

impl<B: AsRef<[u8]>> EntryBytes<B> {
    #[inline(always)]
    fn get(&self, (offset, width): Field) -> u64 {
        take(&mut &self.0.as_ref()[offset..], width).unwrap_or_default()
    }

    pub fn view(&self) -> EntryBytes<&[u8]> {
        EntryBytes(self.0.as_ref())
    }

    pub fn meta_len(&self) -> usize {
        HEAD + self.get(EXTRAS_LEN) as usize
    }

    pub fn value_len(&self) -> usize {
        self.get(VALUE_LEN) as usize
    }

    /// Needs only the head.
    pub fn total_len(&self) -> usize {
        self.meta_len() + self.value_len()
    }

    /// The entry is known to have survived every purge up to this one.
    pub fn seen(&self) -> Epoch {
        Epoch(self.get(SEEN))
    }

    /// The index of the key's policy, as of `seen`.
    pub fn policy(&self) -> Option<usize> {
        Some(self.get(POLICY)).filter(|index| *index != NO_POLICY).map(|index| index as usize)
    }

    pub fn is_leased(&self) -> bool {
        self.get(LOCAL_FLAGS) & LEASED != 0
    }

    pub fn is_softened(&self) -> bool {
        self.get(LOCAL_FLAGS) & SOFTENED != 0
    }

    pub fn is_dropped(&self) -> bool {
        self.get(FLAGS) & DROPPED != 0
    }

    pub fn has_value(&self) -> bool {
        self.get(FLAGS) & HAS_VALUE != 0
    }

    pub fn is_held(&self) -> bool {
        self.get(FLAGS) & HELD != 0
    }

    /// It holds nothing, and stands for no lease.
    pub fn is_empty(&self) -> bool {
        self.get(FLAGS) | self.get(LOCAL_FLAGS) == 0
    }

    /// Whether this meta could take the place of its own, before the same value.
    pub fn has_shape_of(&self, meta: &EntryBytes<impl AsRef<[u8]>>) -> bool {
        (self.meta_len(), self.value_len()) == (meta.meta_len(), meta.value_len())
    }

    /// The part of the meta that replicas share.
    pub fn shared_meta(&self) -> &[u8] {
        &self.0.as_ref()[FLAGS.0..self.meta_len()]
    }
}

/// The optional fields, in their order.
struct Extras<'a> {
    version: Option<Version>,
    remembered: Option<Remembered>,
    holds: &'a [u8],
    tags: Tags<'a>,
}

impl<'a> EntryBytes<&'a [u8]> {
    pub fn meta(self) -> &'a [u8] {
        &self.0[..self.meta_len()]
    }

    pub fn value_bytes(self) -> &'a [u8] {
        &self.0[self.meta_len()..]
    }

    #[inline(always)]
    fn extras(self) -> Option<Extras<'a>> {
        let flags = self.get(FLAGS);
        let rest = &mut self.0.get(HEAD..self.meta_len())?;
        let mut extras = Extras { version: None, remembered: None, holds: &[], tags: Tags::default() };
        if flags & VERSIONED != 0 {
            extras.version = Some(Version(take_number(rest)?));
        }
        if flags & REMEMBERS != 0 {
            extras.remembered = Some(Remembered {
                version: Version(take_number(rest)?),
                until: Instant(take(rest, INSTANT)?),
                announced_until: Instant(take(rest, INSTANT)?),
            });
        }
        if flags & HELD != 0 {
            let count = take(rest, HOLD_COUNT)? as usize;
            extras.holds = rest.split_off(..count * (NUMBER + INSTANT))?;
        }
        extras.tags = Tags(rest);
        Some(extras)
    }

    #[inline(always)]
    pub fn value(self) -> Option<Value<'a>> {
        let flags = self.get(FLAGS);
        if flags & HAS_VALUE == 0 {
            return None;
        }
        let extras = self.extras()?;
        let loaded_at = Instant(self.get(LOADED_AT));
        Some(Value {
            bytes: (flags & NULL == 0).then(|| self.value_bytes()),
            version: extras.version,
            tags: extras.tags,
            loaded_at,
            ttl: self.get(TTL),
            gone_at: loaded_at + self.get(KEPT_FOR),
            load_took: self.get(LOAD_TOOK),
            condition: match flags & (STALE | DROPPED) {
                0 => Condition::Intact,
                STALE => Condition::Stale,
                _ => Condition::Dropped,
            },
            is_inherited: self.get(LOCAL_FLAGS) & INHERITED != 0,
            is_foreign: self.get(LOCAL_FLAGS) & FOREIGN != 0,
        })
    }

    pub fn tags(self) -> Tags<'a> {
        self.extras().map(|extras| extras.tags).unwrap_or_default()
    }

    /// `None` if the meta is damaged.
    pub fn entry(self) -> Option<Entry<'a>> {
        let Extras { remembered, holds: mut packed, .. } = self.extras()?;
        let mut holds = Vec::new();
        while !packed.is_empty() {
            holds.push(Hold { token: Token(take_number(&mut packed)?), until: Instant(take(&mut packed, INSTANT)?) });
        }
        Some(Entry { value: self.value(), remembered, holds, superseded: self.get(FLAGS) & SUPERSEDED != 0 })
    }
}

impl<B: AsRef<[u8]> + AsMut<[u8]>> EntryBytes<B> {
    #[inline(always)]
    fn set(&mut self, (offset, width): Field, number: u64) {
        self.0.as_mut()[offset..offset + width].copy_from_slice(&fitted(number, width)[..width]);
    }

    pub fn stamp(&mut self, seen: Epoch, policy: Option<usize>) {
        self.set(SEEN, seen.0);
        self.set(POLICY, policy.map_or(NO_POLICY, |index| index as u64));
    }

    /// With a meta of the same shape.
    pub fn overwrite_meta(&mut self, meta: &[u8]) {
        self.0.as_mut()[..meta.len()].copy_from_slice(meta);
    }

    pub fn mark_leased(&mut self) {
        self.set(LOCAL_FLAGS, self.get(LOCAL_FLAGS) | LEASED);
    }

    pub fn mark_moved(&mut self) {
        self.set(LOCAL_FLAGS, self.get(LOCAL_FLAGS) | MOVED);
    }

    /// Says whether it was marked so, and clears the mark.
    #[inline]
    pub fn take_moved(&mut self) -> bool {
        let flags = self.get(LOCAL_FLAGS);
        // Any write would make a forked child's page be copied.
        (flags & MOVED != 0).then(|| self.set(LOCAL_FLAGS, flags & !MOVED)).is_some()
    }

    /// Forgets the key's leases and policy, for an entry that leaves its key.
    pub fn clear_local_state(&mut self) {
        self.set(LOCAL_FLAGS, self.get(LOCAL_FLAGS) & (INHERITED | FOREIGN));
        self.set(POLICY, NO_POLICY);
    }

    /// For an entry that leaves this process.
    pub fn clear_local_flags(&mut self) {
        self.set(LOCAL_FLAGS, 0);
    }

    /// For an entry that is being removed, so that nothing in it is taken for lost.
    pub fn empty(&mut self) {
        self.set(LOCAL_FLAGS, 0);
        self.set(FLAGS, 0);
    }

    /// Marks what a purge or inheritance does to the entry. The next visit acts on the marks.
    pub fn apply_missed(&mut self, missed: Missed) {
        let mut flags = self.get(FLAGS);
        match missed.purge.max(missed.inheritance).filter(|_| flags & HAS_VALUE != 0) {
            Some(Strength::Soft) if flags & DROPPED == 0 => flags |= STALE,
            Some(_) => flags = flags & !STALE | DROPPED,
            None => {}
        }
        if missed.inheritance.is_some() {
            self.set(LOCAL_FLAGS, self.get(LOCAL_FLAGS) | INHERITED);
        }
        if missed.is_foreign && flags & HAS_VALUE != 0 {
            self.set(LOCAL_FLAGS, self.get(LOCAL_FLAGS) | FOREIGN);
        }
        if let Some(strength) = missed.purge {
            if flags & (VERSIONED | REMEMBERS) != 0 {
                flags |= SUPERSEDED;
            }
            self.set(LOCAL_FLAGS, if strength == Strength::Soft { self.get(LOCAL_FLAGS) | SOFTENED } else { 0 });
        }
        self.set(FLAGS, flags);
    }

    /// For a meta that goes on without its value's bytes.
    pub fn lose_value(&mut self) {
        self.apply_missed(Missed { inheritance: Some(Strength::Hard), ..Missed::default() });
        self.set(VALUE_LEN, 0);
    }
}

impl EntryBytes<Box<[u8]>> {
    pub fn join(meta: &[u8], value: &[u8]) -> Self {
        let mut bytes = Vec::with_capacity(meta.len() + value.len());
        bytes.extend_from_slice(meta);
        bytes.extend_from_slice(value);
        Self(bytes.into_boxed_slice())
    }
}

/// Writes an entry's meta over `out`, with no policy and no mark of a lease.
pub fn encode_meta<'o>(entry: &Entry<'_>, out: &'o mut Vec<u8>) -> EntryBytes<&'o mut [u8]> {
    out.clear();
    out.extend_from_slice(&[0; HEAD]);
    let mut flags = if entry.superseded && entry.version().is_some() { SUPERSEDED } else { 0 };
    if let Some(version) = entry.value.and_then(|value| value.version) {
        flags |= VERSIONED;
        put(out, version.0, NUMBER);
    }
    if let Some(remembered) = entry.remembered {
        flags |= REMEMBERS;
        put(out, remembered.version.0, NUMBER);
        put(out, remembered.until.0, INSTANT);
        put(out, remembered.announced_until.0, INSTANT);
    }
    if !entry.holds.is_empty() {
        flags |= HELD;
        put(out, entry.holds.len() as u64, HOLD_COUNT);
        for hold in &entry.holds {
            put(out, hold.token.0, NUMBER);
            put(out, hold.until.0, INSTANT);
        }
    }
    if let Some(value) = &entry.value {
        out.extend_from_slice(value.tags.0);
    }

    let extras_len = out.len() - HEAD;
    let mut meta = EntryBytes(out.as_mut_slice());
    if let Some(value) = &entry.value {
        flags |= HAS_VALUE | if value.bytes.is_none() { NULL } else { 0 };
        flags |= match value.condition {
            Condition::Intact => 0,
            Condition::Stale => STALE,
            Condition::Dropped => DROPPED,
        };
        let inherited = if value.is_inherited { INHERITED } else { 0 };
        meta.set(LOCAL_FLAGS, inherited | if value.is_foreign { FOREIGN } else { 0 });
        meta.set(LOADED_AT, value.loaded_at.0);
        meta.set(TTL, value.ttl);
        meta.set(LOAD_TOOK, value.load_took);
        meta.set(KEPT_FOR, value.gone_at.since(value.loaded_at));
        meta.set(VALUE_LEN, value.bytes.map_or(0, <[u8]>::len) as u64);
    }
    meta.set(FLAGS, flags);
    meta.set(EXTRAS_LEN, extras_len as u64);
    meta.clear_local_state();
    meta
}

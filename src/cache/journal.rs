//! Recent changes and marks, in the order that they came. A put is judged by it.
//!
//! The table in `changes` would not do. It errs by hash collisions and goes by the millisecond, which costs a backdated
//! load only a reload, but would lose a put, whose value may exist nowhere else.
//!
//! Records are appended to chunks, and forgotten a chunk at a time. A view that reaches into those counts as overtaken.

use std::collections::{BTreeMap, VecDeque};
use std::hash::BuildHasher;

use crate::cache::Settings;
use crate::cache::maps::Hasher;
use crate::cache::types::{Db, Epoch, Instant, Key, Token, Writer};

const CHUNK_RECORDS: usize = 1024;
const SUMMARY_WORDS: usize = 256;
const CHUNK_BYTES: usize = size_of::<Chunk>() + size_of::<([Record; CHUNK_RECORDS], [u64; SUMMARY_WORDS])>();
/// Kept even with no mark about, for the first put's BACKDATE.
const LEAST_CHUNKS: usize = 16;
const MOST_CHUNKS: usize = 512;
const SHARE_OF_MAXMEMORY: usize = 32;

/// A moment, on each of the three scales that order things.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moment {
    /// In the journal, whose first record is at 1.
    pub position: u64,
    pub at: Instant,
    pub epoch: Epoch,
}

impl Moment {
    /// Some changes, such as a hold that runs out, are recorded only when they are noticed. So a late position does not suffice.
    fn precedes(self, position: u64, at: Instant) -> bool {
        self.position <= position && self.at <= at
    }
}

#[derive(Clone, Copy)]
enum Record {
    Change { key: u64, by: Option<Writer>, at: Instant },
    Mark { token: Token, epoch: Epoch, at: Instant },
}

struct Chunk {
    /// The position of its first record.
    start: u64,
    /// The last mark in an earlier chunk.
    follows: Token,
    /// No record in it, or before it, is later.
    latest: Instant,
    records: Vec<Record>,
    /// A Bloom filter of its keys, so that a long view need not read every record.
    summary: Box<[u64; SUMMARY_WORDS]>,
}

/// A key's word in a summary, and its bits there.
fn summary_bits(key: u64) -> (usize, u64) {
    ((key >> 18) as usize % SUMMARY_WORDS, 1 << (key & 63) | 1 << (key >> 6 & 63) | 1 << (key >> 12 & 63))
}

impl Chunk {
    fn newest_first(&self) -> impl Iterator<Item = (u64, Record)> {
        self.records.iter().enumerate().rev().map(|(index, record)| (self.start + index as u64, *record))
    }

    fn may_have(&self, key: u64) -> bool {
        let (word, bits) = summary_bits(key);
        self.summary[word] & bits == bits
    }

    /// The position of its last record.
    fn end(&self) -> u64 {
        self.start + self.records.len() as u64 - 1
    }
}

#[derive(Default)]
pub struct Journal {
    hasher: Hasher,
    /// Each has at least one record.
    chunks: VecDeque<Chunk>,
    /// The position of the newest record.
    position: u64,
    last_mark: (Token, Instant),
    /// A key whose entry has just left it. It comes after every mark, and is kept back in case it was an eviction.
    removal: Option<(u64, Instant)>,
    last_confirmed_removal: Instant,
    /// The position and time of the last change to one whole database, or to all. Forgetting a chunk is such a change.
    wholesale: BTreeMap<Option<Db>, (u64, Instant)>,
    /// The last purge, of whatever keys, and its writer.
    last_purge: (Epoch, Option<Writer>),
    /// The last one by anybody else.
    other_purge: Epoch,
}

impl Journal {
    pub fn new(hasher: Hasher, now: Instant) -> Self {
        Self { hasher, wholesale: [(None, (0, now))].into(), ..Self::default() }
    }

    pub fn bytes(&self) -> usize {
        self.chunks.len() * CHUNK_BYTES
    }

    #[inline]
    pub fn note(&mut self, key: Key<'_>, by: Option<Writer>, at: Instant, settings: &Settings) {
        self.append_change(self.hasher.hash_one(key), by, at, settings);
    }

    #[inline]
    fn append_change(&mut self, key: u64, by: Option<Writer>, at: Instant, settings: &Settings) {
        let (word, bits) = summary_bits(key);
        self.append(Record::Change { key, by, at }, at, settings).summary[word] |= bits;
    }

    pub fn note_purge(&mut self, by: Option<Writer>, epoch: Epoch) {
        self.other_purge = self.last_purge_not_by(by);
        self.last_purge = (epoch, by);
    }

    /// The purge log keeps only the latest of each name, so it cannot say whether a writer's own purge hides another's.
    pub fn last_purge_not_by(&self, by: Option<Writer>) -> Epoch {
        if by.is_some() && by == self.last_purge.1 { self.other_purge } else { self.last_purge.0 }
    }

    /// The key's entry has left it before its time. The removal before must have been confirmed or cancelled.
    pub fn note_removal(&mut self, key: Key<'_>, at: Instant) {
        self.removal = Some((self.hasher.hash_one(key), at));
    }

    pub fn cancel_removal(&mut self, key: Key<'_>) {
        self.removal.take_if(|(removed, _)| *removed == self.hasher.hash_one(key));
    }

    #[inline]
    pub fn confirm_removal(&mut self, settings: &Settings) {
        if let Some((key, at)) = self.removal.take() {
            self.last_confirmed_removal = at;
            self.append_change(key, None, at, settings);
        }
    }

    pub fn last_removal(&self) -> Instant {
        self.removal.map_or(self.last_confirmed_removal, |(_, at)| at)
    }

    /// Any key of the database may have changed. `None` stands for every database.
    pub fn note_all(&mut self, db: Option<Db>, at: Instant) {
        self.raise_wholesale(db, self.position, at);
    }

    fn raise_wholesale(&mut self, db: Option<Db>, position: u64, at: Instant) {
        let last = self.wholesale.entry(db).or_default();
        *last = (position.max(last.0), at.max(last.1));
    }

    /// Tokens must rise.
    pub fn mark(&mut self, token: Token, epoch: Epoch, at: Instant, settings: &Settings) {
        self.confirm_removal(settings);
        self.last_mark.1 = at;
        self.append(Record::Mark { token, epoch, at }, at, settings);
        self.last_mark.0 = token;
    }

    #[inline]
    fn append(&mut self, record: Record, at: Instant, settings: &Settings) -> &mut Chunk {
        self.position += 1;
        if self.chunks.back().is_none_or(|last| last.records.len() == CHUNK_RECORDS) {
            self.add_chunk(at, settings);
        }
        let chunk = self.chunks.back_mut().expect("there is a chunk with room");
        chunk.records.push(record);
        chunk.latest = chunk.latest.max(at);
        chunk
    }

    #[cold]
    fn add_chunk(&mut self, at: Instant, settings: &Settings) {
        self.chunks.push_back(Chunk {
            start: self.position,
            follows: self.last_mark.0,
            latest: self.chunks.back().map_or(at, |last| last.latest),
            records: Vec::with_capacity(CHUNK_RECORDS),
            summary: Box::new([0; SUMMARY_WORDS]),
        });
        self.trim(settings, at);
    }

    /// Forgets the oldest chunk if no put should need it or memory demands it, and says whether it did.
    pub fn trim(&mut self, settings: &Settings, now: Instant) -> bool {
        if self.chunks.len() <= LEAST_CHUNKS {
            return false;
        }
        let room = settings.maxmemory.map_or(usize::MAX, |most| most / SHARE_OF_MAXMEMORY / CHUNK_BYTES);
        let is_too_big = self.chunks.len() > room.min(MOST_CHUNKS);
        let is_spent = self.chunks[0].latest.min(self.last_mark.1) + settings.remember <= now;
        let Some(oldest) = (is_too_big || is_spent).then(|| self.chunks.pop_front()).flatten() else { return false };
        self.raise_wholesale(None, oldest.end(), oldest.latest);
        true
    }

    /// `None` if the mark is not this server's, or has been forgotten.
    pub fn find(&self, mark: Token) -> Option<Moment> {
        let index = self.chunks.partition_point(|chunk| chunk.follows < mark).checked_sub(1)?;
        self.chunks[index].newest_first().find_map(|(position, record)| match record {
            Record::Mark { token, epoch, at } if token == mark => Some(Moment { position, at, epoch }),
            _ => None,
        })
    }

    /// Whether anybody but `writer` may have changed the key since then.
    pub fn has_change(&self, key: Key<'_>, writer: Option<Writer>, since: Moment) -> bool {
        let mut wholesale = [None, Some(key.db)].into_iter().filter_map(|db| self.wholesale.get(&db));
        let wanted = self.hasher.hash_one(key);
        if wholesale.any(|(position, at)| since.precedes(*position, *at))
            || self.removal.is_some_and(|(key, at)| key == wanted && since.at <= at)
        {
            return true;
        }
        let chunks = self.chunks.iter().rev().take_while(|chunk| since.precedes(chunk.end(), chunk.latest));
        let records = chunks.filter(|chunk| chunk.may_have(wanted)).flat_map(Chunk::newest_first);
        records.take_while(|(position, _)| since.position <= *position).any(|(position, record)| match record {
            Record::Change { key, by, at } => {
                key == wanted && (by.is_none() || by != writer) && since.precedes(position, at)
            }
            Record::Mark { .. } => false,
        })
    }
}

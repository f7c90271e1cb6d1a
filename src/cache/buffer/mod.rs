//! Write-behind buffers: writes that wait in a key of their own until a worker has saved them.
//!
//! Writes go into the *open generation*, which has one row an id. A claim seals it, and it is then handed out a page at
//! a time. A page is a *batch*, whose name the worker records with its rows. Nothing is counted twice, because:
//!
//! 1. A row's page is fixed by the order of first arrivals, so a replica that is behind has part of the same page.
//! 2. Only the server that began a generation, in that same run, lets clients add to it. So no write is ever put under
//!    a name that somebody else may have handed out.
//!
//! Keeping unsaved data in entries was turned down: any entry may be dropped, and every rule would need an exception.

mod claims;
mod codec;
mod generation;
mod ledger;
mod names;
mod page;

use std::collections::VecDeque;
use std::sync::Arc;

pub use claims::{Claimed, Claimer};
pub use codec::{BUFFER_FORMAT, check_buffer_format};
pub use names::{BatchName, GenerationName};
pub use page::{Change, Mover, Page, Row};

use crate::cache::Cache;
use crate::cache::error::{Result, refuse};
use crate::cache::limits;
use crate::cache::report::Report;
use crate::cache::types::{Instant, Millis};
use generation::Generation;
use ledger::{Ledger, Share};

pub const CLAIM_LEASE: Millis = 30_000;

/// One term of this process as a primary.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Run(u64);

/// What all buffers share.
#[derive(Default)]
pub struct Buffers {
    run: Run,
    ledger: Arc<Ledger>,
    pub claims: claims::Claims,
    writes: u64,
    saved: u64,
    reclaimed: u64,
}

impl Buffers {
    pub fn create(&self) -> Buffer {
        Buffer { generations: VecDeque::new(), out: None, share: Share::new(&self.ledger) }
    }

    /// Every buffer is now inherited.
    pub(super) fn begin_run(&mut self) {
        self.run.0 += 1;
    }

    pub(super) fn totals(&self, now: Instant) -> Vec<(&'static str, u64)> {
        let own =
            [("buffer_writes", self.writes), ("batches_saved", self.saved), ("batches_reclaimed", self.reclaimed)];
        [&self.ledger.totals(now)[..], &own].concat()
    }
}

/// The server may drop it on any thread.
pub struct Buffer {
    /// Oldest first. None is empty, and only the last can be open.
    generations: VecDeque<Generation>,
    /// The first page has been handed out in that run, with a lease until then.
    out: Option<(Run, Instant)>,
    share: Share,
}

impl Buffer {
    pub fn is_empty(&self) -> bool {
        self.generations.is_empty()
    }

    pub fn ids(&self) -> usize {
        self.share.ids()
    }

    pub fn memory(&self) -> usize {
        size_of::<Self>() + self.generations.iter().map(Generation::memory).sum::<usize>()
    }

    /// In the order of saving.
    pub fn pages(&self) -> impl Iterator<Item = (BatchName, &Page)> {
        self.generations.iter().flat_map(Generation::pages)
    }

    fn room(&self) -> usize {
        limits::BUFFER_BYTES.saturating_sub(self.share.bytes())
    }

    /// Changes the open generation, if it has this name, and otherwise `new`, which then takes its place.
    fn extend(
        &mut self,
        name: GenerationName,
        new: impl FnOnce() -> Generation,
        change: impl FnOnce(&mut Generation, usize) -> Result<()>,
    ) -> Result<()> {
        let room = self.room();
        if let Some(open) = self.generations.back_mut().filter(|last| last.name == name) {
            let before = open.size();
            change(open, room)?;
            self.share.resize(before, open.size());
            return Ok(());
        }
        if self.generations.iter().any(|generation| generation.name == name) {
            return generation::sealed();
        }
        if self.generations.len() >= limits::GENERATIONS {
            refuse!(BufferFull: "the buffer has the limit of {} unsaved generations", limits::GENERATIONS);
        }
        let mut generation = new();
        change(&mut generation, room)?;
        self.share.resize(Default::default(), generation.size());
        self.generations.back_mut().into_iter().for_each(Generation::seal);
        self.generations.push_back(generation);
        self.note_oldest();
        Ok(())
    }

    fn note_oldest(&mut self) {
        self.share.set_oldest(self.generations.front().map(|first| first.name.born));
    }

    /// Takes a write that another server has taken.
    pub fn replay(&mut self, name: GenerationName, row: Row<'_>) -> Result<()> {
        self.extend(name, || Generation::new(name, 0, None), |generation, room| generation.write(row, room))
    }

    /// Takes a page in its stored form.
    pub fn append(&mut self, stored: &[u8]) -> Result<()> {
        let (BatchName { generation: name, place }, page) = codec::decode(stored)?;
        self.extend(
            name,
            || Generation::new(name, place, None),
            |generation, room| generation.append(place, page, room),
        )
    }

    /// Drops the first page, if it is this batch.
    pub fn discard(&mut self, batch: BatchName) -> bool {
        if self.pages().next().is_none_or(|(first, _)| first != batch) {
            return false;
        }
        let first = &mut self.generations[0];
        let before = first.size();
        first.drop_first_page();
        self.share.resize(before, first.size());
        if first.size().ids == 0 {
            self.generations.pop_front();
            self.note_oldest();
        }
        self.out = None;
        true
    }

    /// Offers `mover` the blocks of each page from the one at `start`, while it has time. Says where it stopped.
    pub fn defragment(&mut self, start: usize, mover: &mut impl Mover) -> Option<usize> {
        let pages = self.generations.iter_mut().flat_map(Generation::pages_mut).enumerate().skip(start);
        for (place, page) in pages {
            if place > start && !mover.has_time() {
                return Some(place);
            }
            page.defragment(mover);
        }
        None
    }
}

impl Cache {
    /// A client's write. Gives the generation that it went into.
    #[inline]
    pub fn buffer_write(
        &mut self,
        buffer: &mut Buffer,
        row: Row<'_>,
        now: impl FnOnce() -> Instant,
    ) -> Result<GenerationName> {
        let run = self.buffers.run;
        let name = match buffer.generations.back() {
            Some(last) if last.is_open_in(run) => last.name,
            // Births rise within a buffer even if this clock is behind, as workers prune their names by them.
            last => GenerationName {
                born: now().max(last.map_or(Instant::NEVER_SET, |last| last.name.born + 1)).min(names::LAST_BIRTH),
                random: self.random.u64(1 << 60..1 << 63),
            },
        };
        buffer.extend(name, || Generation::new(name, 0, Some(run)), |generation, room| generation.write(row, room))?;
        self.buffers.writes += 1;
        Ok(name)
    }

    /// When the lease of the page that is out ends, or ended.
    fn out_until(&self, buffer: &Buffer) -> Option<Instant> {
        buffer.out.filter(|(run, _)| *run == self.buffers.run).map(|(_, until)| until)
    }

    /// Hands out the first page, unless it is out.
    pub fn claim<'b>(&mut self, buffer: &'b mut Buffer, lease: Millis, now: Instant) -> Option<(BatchName, &'b Page)> {
        match self.out_until(buffer) {
            Some(until) if now < until => return None,
            ran_out => self.buffers.reclaimed += u64::from(ran_out.is_some()),
        }
        buffer.generations.front_mut()?.seal();
        buffer.out = Some((self.buffers.run, now + lease));
        buffer.pages().next()
    }

    /// Says whether that batch was the one that is out.
    pub fn confirm_saved(&mut self, buffer: &mut Buffer, batch: BatchName) -> bool {
        let was_out = self.out_until(buffer).is_some() && buffer.discard(batch);
        self.buffers.saved += u64::from(was_out);
        was_out
    }

    pub fn describe_buffer(&self, buffer: &Buffer, now: Instant) -> Report<'static> {
        let oldest = buffer.generations.front().map_or(0, |first| now.since(first.name.born));
        Report::map([
            ("ids", Report::Int(buffer.ids() as u64)),
            ("bytes", Report::Int(buffer.share.bytes() as u64)),
            ("generations", Report::Int(buffer.generations.len() as u64)),
            ("oldest_ms", Report::Int(oldest)),
            ("first_batch", Report::maybe(buffer.pages().next(), |(name, _)| Report::Text(name.to_string()))),
            ("lease_left_ms", Report::maybe(self.out_until(buffer), |until| Report::Int(until.since(now)))),
        ])
    }
}

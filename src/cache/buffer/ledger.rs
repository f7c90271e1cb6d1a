//! The sums over all buffers, for INFO. They are thread-safe, because a flush drops buffers on another thread.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::cache::types::Instant;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Size {
    pub ids: usize,
    pub bytes: usize,
}

#[derive(Default)]
pub struct Ledger {
    buffers: AtomicUsize,
    ids: AtomicUsize,
    bytes: AtomicUsize,
    /// How many buffers' oldest writes are from each instant.
    oldest: Mutex<BTreeMap<Instant, usize>>,
}

impl Ledger {
    fn oldest(&self) -> MutexGuard<'_, BTreeMap<Instant, usize>> {
        self.oldest.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn totals(&self, now: Instant) -> [(&'static str, u64); 4] {
        [
            ("buffers", self.buffers.load(Relaxed) as u64),
            ("buffered_ids", self.ids.load(Relaxed) as u64),
            ("buffered_bytes", self.bytes.load(Relaxed) as u64),
            ("buffered_oldest_ms", self.oldest().first_key_value().map_or(0, |(born, _)| now.since(*born))),
        ]
    }
}

/// One buffer's part of the sums, for as long as it lives.
pub struct Share {
    ledger: Arc<Ledger>,
    size: Size,
    oldest: Option<Instant>,
}

impl Share {
    pub fn new(ledger: &Arc<Ledger>) -> Self {
        ledger.buffers.fetch_add(1, Relaxed);
        Self { ledger: ledger.clone(), size: Size::default(), oldest: None }
    }

    pub fn ids(&self) -> usize {
        self.size.ids
    }

    pub fn bytes(&self) -> usize {
        self.size.bytes
    }

    /// Some part of the buffer has changed its size.
    #[inline]
    pub fn resize(&mut self, from: Size, to: Size) {
        if from != to {
            self.size = Size { ids: self.size.ids - from.ids + to.ids, bytes: self.size.bytes - from.bytes + to.bytes };
            self.ledger.ids.fetch_add(to.ids.wrapping_sub(from.ids), Relaxed);
            self.ledger.bytes.fetch_add(to.bytes.wrapping_sub(from.bytes), Relaxed);
        }
    }

    pub fn set_oldest(&mut self, oldest: Option<Instant>) {
        let mut all = self.ledger.oldest();
        if let Some(before) = std::mem::replace(&mut self.oldest, oldest) {
            match all.get_mut(&before) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(all.remove(&before)),
            }
        }
        oldest.into_iter().for_each(|born| *all.entry(born).or_default() += 1);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.resize(self.size, Size::default());
        self.set_oldest(None);
        self.ledger.buffers.fetch_sub(1, Relaxed);
    }
}

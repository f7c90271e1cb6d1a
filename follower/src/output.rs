//! The batch that a log fills while the one before it is being sent.

use std::cell::{Cell, RefCell};
use std::fmt::Write;

use tokio::sync::Notify;

use crate::rules::Changes;
use crate::source::Offset;

/// Enough to keep Redis busy, and little enough that its other clients hardly notice.
const FULL_BYTES: usize = 256 * 1024;
const EVENTS_PER_TURN: u32 = 128;

#[derive(Default)]
pub struct Batch<B> {
    pub barrier: Option<B>,
    pub changes: Changes,
    pub reached: Option<Reached>,
}

#[derive(Clone, Default)]
pub struct Reached {
    pub offset: Offset,
    pub position: String,
}

/// A batch may be taken at any `await`, even within a transaction. Batches are sent in order.
#[derive(Default)]
pub struct Output<B> {
    batch: RefCell<Batch<B>>,
    is_filled: Cell<bool>,
    filled: Notify,
    taken: Notify,
    events: Cell<u32>,
}

impl<B: Default> Output<B> {
    /// Adds to the batch's barrier. Call it before a transaction's first change, and not for one that has none.
    pub fn wait_for(&self, add: impl FnOnce(&mut B)) {
        self.fill(|batch| add(batch.barrier.get_or_insert_default()));
    }

    pub fn change(&self, add: impl FnOnce(&mut Changes)) {
        self.fill(|batch| add(&mut batch.changes));
    }

    /// Every commit up to this offset has been given. The position is the text to resume from, there or later.
    pub fn reached(&self, offset: Offset, position: std::fmt::Arguments<'_>) {
        self.fill(|batch| {
            let reached = batch.reached.get_or_insert_default();
            reached.offset = offset;
            reached.position.clear();
            reached.position.write_fmt(position).expect("a position can be written");
        });
    }

    /// Call it after each event. It waits while the batch is full, and lets the sender run now and then.
    pub async fn room(&self) {
        while self.batch.borrow().changes.bytes() >= FULL_BYTES {
            self.taken.notified().await;
        }
        self.events.set((self.events.get() + 1) % EVENTS_PER_TURN);
        if self.events.get() == 0 {
            tokio::task::yield_now().await;
        }
    }

    /// All that has gathered, as soon as there is anything.
    pub async fn take(&self) -> Batch<B> {
        while !self.is_filled.replace(false) {
            self.filled.notified().await;
        }
        self.taken.notify_one();
        self.batch.take()
    }

    fn fill(&self, add: impl FnOnce(&mut Batch<B>)) {
        add(&mut self.batch.borrow_mut());
        if !self.is_filled.replace(true) {
            self.filled.notify_one();
        }
    }
}

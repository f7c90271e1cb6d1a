//! The batch that a log fills while the one before it is being sent.

use crate::rules::Changes;
use crate::source::Offset;

/// A batch may be taken at any `await`, even within a transaction. Batches are sent in order.
pub struct Output<B> {
    _barrier: std::marker::PhantomData<B>,
}

impl<B: Default> Output<B> {
    /// Adds to the batch's barrier. Call it before a transaction's first change, and not for one that has none.
    pub fn wait_for(&self, _add: impl FnOnce(&mut B)) {
        todo!()
    }

    pub fn change(&self, _add: impl FnOnce(&mut Changes)) {
        todo!()
    }

    /// Every commit up to this offset has been given. The position is the text to resume from there.
    pub fn reached(&self, _offset: Offset, _position: std::fmt::Arguments<'_>) {
        todo!()
    }

    /// Call it after each event. It waits while the batch is full, and lets the sender run now and then.
    pub async fn room(&self) {
        todo!()
    }
}

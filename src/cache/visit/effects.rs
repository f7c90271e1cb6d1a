//! What the server must do once the rules have decided. It does each of the three as it is told, whatever the others say.

use crate::cache::entry::layout::EntryBytes;
use crate::cache::types::Instant;

#[derive(Debug, Default)]
pub struct Effects {
    pub store: Store,
    pub replicate: Replicate,
    pub announce: Option<Event>,
}

/// Any but `Nothing` also aborts WATCH.
#[derive(Debug, Default)]
pub enum Store {
    #[default]
    Nothing,
    /// The entry has been changed in place, if at all.
    Expiry(Instant),
    Entry(EntryBytes<Box<[u8]>>, Instant),
    Removal,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Replicate {
    #[default]
    Nothing,
    /// The value's bytes have not changed, so they are not sent again.
    Header,
    HeaderAndValue,
    Removal,
    /// A replica would take the removal of a hold for an eviction, so it is first told that the entry is empty.
    EmptyThenRemoval,
}

/// For subscribers to keyspace events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Set,
    Invalidate,
    Hold,
    Purged,
    Apply,
}

impl Effects {
    /// Removes an entry. It is emptied first, so that its leaving is not taken for a loss.
    pub(in crate::cache) fn removal(mut stored: EntryBytes<&mut [u8]>, announce: Option<Event>) -> Self {
        let replicate = if stored.is_held() { Replicate::EmptyThenRemoval } else { Replicate::Removal };
        stored.empty();
        Self { store: Store::Removal, replicate, announce }
    }
}

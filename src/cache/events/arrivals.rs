//! An entry comes in its stored form: from disk, a primary, RESTORE or another node.

use crate::cache::Cache;
use crate::cache::entry::codec::Decoded;
use crate::cache::entry::layout::EntryBytes;
use crate::cache::purge::Missed;
use crate::cache::types::{Instant, Key};
use crate::cache::visit::{Effects, Event, KeyInput, Replicate, Store};

/// Who vouches for a decoded entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provenance {
    /// This server's own disk or its primary, which applied every purge that came before it.
    Replicated,
    /// RESTORE, slot migration or a tool: nobody.
    Imported,
}

impl Cache {
    /// Makes a decoded entry fit to stand in a key here.
    pub fn receive(&self, key: Key<'_>, decoded: &mut Decoded, provenance: Provenance) {
        let meta = &mut decoded.meta;
        if provenance == Provenance::Imported {
            let tags = meta.view().tags();
            let purge = if decoded.origin == self.origin && meta.seen() <= self.purges.epoch() {
                self.purges.after(meta.seen(), key.name, tags)
            } else {
                self.purges.raced(decoded.saved_at, key.name, tags)
            };
            meta.apply_missed(Missed { purge, inheritance: self.settings.inherited, is_foreign: true });
        }
        meta.stamp(self.purges.epoch(), None);
    }

    /// Takes APPLY from a primary or the AOF, as it is. Without `value`, the key's bytes stay where they are if they can.
    pub fn replay(
        &self,
        (key, stored): (Key<'_>, Option<EntryBytes<&mut [u8]>>),
        mut decoded: Decoded,
        value: Option<&[u8]>,
        provenance: Provenance,
    ) -> Effects {
        self.receive(key, &mut decoded, provenance);
        let store = match (value, stored) {
            (None, Some(mut stored)) if stored.has_shape_of(&decoded.meta) => {
                stored.overwrite_meta(&decoded.meta.0);
                Store::Expiry(decoded.keep_until)
            }
            (_, stored) => Store::Entry(decoded.join(value, stored.as_ref()), decoded.keep_until),
        };
        match value {
            Some(_) => Effects { store, replicate: Replicate::HeaderAndValue, announce: Some(Event::Apply) },
            None => Effects { store, replicate: Replicate::Header, announce: None },
        }
    }

    /// The server only logs an error in its AOF or from its primary, so the value before the change would stay.
    pub fn replay_damaged(stored: Option<EntryBytes<&mut [u8]>>) -> Effects {
        let removal = |_| Effects { store: Store::Removal, replicate: Replicate::Removal, announce: None };
        stored.map(removal).unwrap_or_default()
    }

    /// Takes APPLY from anyone else, as a write that is doubted.
    pub fn adopt(&mut self, input: KeyInput<'_>, mut decoded: Decoded, value: Option<&[u8]>) -> Effects {
        self.receive(input.key, &mut decoded, Provenance::Imported);
        let arrival = decoded.join(value, input.stored.as_ref());
        self.visit(input, &arrival, |visit, arrival| visit.adopt(arrival.view())).1
    }

    pub(super) fn arrived(&mut self, key: Key<'_>, at: Instant) {
        self.changes.note(key, at);
        self.journal.note(key, None, at, &self.settings);
    }

    /// RENAME and MOVE do not say where an entry goes, so it is met there later. It came no later than the last removal.
    #[inline]
    pub(in crate::cache) fn notice_move(&mut self, key: Key<'_>, stored: &mut EntryBytes<&mut [u8]>) {
        if stored.take_moved() {
            self.arrived(key, self.journal.last_removal());
        }
    }

    /// RESTORE is putting an entry into the key.
    pub fn restored(&mut self, key: Key<'_>, now: Instant) {
        self.arrived(key, now);
        self.loads.entry_changed(key);
        self.restored.push_back(key.into());
    }
}

//! What happens to the server: evictions, flushes, swaps, restores, demotions and crashes.

use cacheaside::cache::entry::codec;
use cacheaside::cache::*;

use super::{KEYS, LONGEST_GRACE, LONGEST_WAIT, POLICIES, Sabotage, World};
use crate::judge::{Means, TTL};
use crate::server::{Dump, Server};

impl World {
    pub(super) fn mishap(&mut self, row: usize) {
        let now = self.server.now;
        match self.random.u8(..22) {
            0 => {
                self.server.flush();
                self.ledgers.iter_mut().for_each(|ledger| ledger.lost_entry(now));
            }
            1 => self.crash(),
            2 | 16 => self.restore(row),
            17 => self.server.memory = Memory::Full,
            18 => self.step_down_and_return(),
            19 => self.swap_databases(),
            20 => self.server.sweep_if_due(2),
            3..7 => self.disk = (now, KEYS.iter().map(|name| self.server.dump(name)).collect()),
            7..12 => {
                if self.is(Sabotage::ForgetEvictedVersions) && self.ledgers[row].holds.is_empty() {
                    self.server.delete(KEYS[row]);
                } else {
                    self.server.evict(KEYS[row]);
                }
                self.ledgers[row].evicted(now);
            }
            _ => {
                let is_cramped = self.is_cramped();
                self.server.sweep(|| is_cramped && self.random.bool());
            }
        }
    }

    /// The judge learns of the holds and the inherited value that come back with an entry.
    fn take_holds(&mut self, row: usize, dump: Option<Dump>) {
        let Some(dump) = dump else { return };
        let decoded = codec::decode(&dump.header, Some(&dump.value), None, self.server.now).unwrap();
        self.inherited_until = self.server.now + TTL + LONGEST_GRACE + LONGEST_WAIT;
        let holds = decoded.meta.view().entry().unwrap().holds;
        self.ledgers[row].holds =
            holds.iter().map(|hold| (hold.token, hold.until)).filter(|(_, until)| *until > self.server.now).collect();
    }

    fn restore(&mut self, row: usize) {
        let Some(dump) = self.disk.1[row].clone() else { return };
        if self.random.bool() {
            self.server.restore(KEYS[row], &dump, Provenance::Imported);
        } else {
            self.server.adopt(KEYS[row], &dump);
        }
        self.ledgers[row].surely_open_until = self.server.now;
        self.ledgers[row].lost_entry(self.server.now);
        self.ledgers[row]
            .lost_invalidations(self.disk.0, |means| matches!(means, Means::PurgeTag | Means::PurgePrefix));
        self.take_holds(row, Some(dump));
    }

    /// What comes in has missed any invalidation since it went out, or since it was first stored there.
    fn swap_databases(&mut self) {
        let now = self.server.now;
        self.server.swap_databases();
        for (row, name) in KEYS.iter().enumerate() {
            let ledger = &mut self.ledgers[row];
            ledger.lost_entry(now);
            ledger
                .lost_invalidations(Instant::NEVER_SET, |means| matches!(means, Means::PurgeTag | Means::PurgePrefix));
            self.take_holds(row, self.server.dump(name));
        }
    }

    /// The server becomes a replica, and is promoted again with nothing written elsewhere.
    fn step_down_and_return(&mut self) {
        let now = self.server.now;
        self.server.cache.demoted(now);
        let dismissed = self.server.woken().len();
        assert_eq!(dismissed, self.ledgers.iter().map(|ledger| ledger.waiting.len()).sum::<usize>());
        assert_eq!(self.server.total("tokens"), 0);
        self.server.cache.promoted(now);
        self.server.cache.inherit(self.settings.inherited, now);
        self.inherited_until = now + TTL + LONGEST_GRACE + LONGEST_WAIT;
        for ledger in &mut self.ledgers {
            ledger.lost_leases(now);
            ledger.value_dropped(now);
        }
    }

    /// Restarts from the last snapshot. Loaders carry on, with tokens that the new process never granted.
    fn crash(&mut self) {
        let now = self.server.now;
        self.server = Server::start(self.random.u64(..), self.settings, POLICIES, now);
        for (row, name) in KEYS.iter().enumerate() {
            if let Some(dump) = &self.disk.1[row] {
                self.server.restore(name, dump, Provenance::Replicated);
            }
            let ledger = &mut self.ledgers[row];
            ledger.lost_entry(now);
            ledger.lost_invalidations(self.disk.0, |_| false);
            ledger.lost_leases(now);
            self.take_holds(row, self.disk.1[row].clone());
        }
        self.server.cache.inherit(self.settings.inherited, now);
    }
}

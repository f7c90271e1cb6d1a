//! The server takes over, steps down, gains slots, or finds that its clock has jumped.
//!
//! After a planned Sentinel failover the old primary confirms invalidations for about ten seconds more. This server
//! never hears of those, so what it loads in that *overlap* cannot be trusted for long.

use crate::cache::Cache;
use crate::cache::cluster::topology::Topology;
use crate::cache::filter::Stop;
use crate::cache::types::{Instant, Millis, Strength};

const OVERLAP: Millis = 20_000;
/// The reloads that follow are spread over this long.
pub const OVERLAP_SPREAD: Millis = 9_500;

impl Cache {
    /// Doubts every value, whose invalidations this server may have missed.
    pub fn inherit(&mut self, strength: Option<Strength>, now: Instant) {
        self.purges.inherit(None, strength);
        self.all_changed(None, now);
        self.filters.stop(Stop::Failover, now, |_| true);
    }

    /// Starts the overlap. `inherit` is called too.
    pub fn promoted(&mut self, now: Instant) {
        self.promoted_at = Some(now);
        self.near.promoted(now);
        self.buffers.begin_run();
        self.followers.begin_run(now);
    }

    /// When trust must end in a view of the source that began then, if that was in the overlap.
    pub(in crate::cache) fn overlap_limit(&mut self, began: Instant) -> Option<Instant> {
        Some(self.overlap_end(began)? + self.random.u64(..=OVERLAP_SPREAD))
    }

    /// `None` unless that time is in an overlap.
    pub(in crate::cache) fn overlap_end(&self, at: Instant) -> Option<Instant> {
        Some(self.promoted_at? + OVERLAP).filter(|end| at < *end)
    }

    pub fn demoted(&mut self, now: Instant) {
        self.loads.demoted(now);
        self.near.demoted();
        self.buffers.begin_run();
        self.followers.begin_run(now);
        self.filters.stop(Stop::Failover, now, |_| true);
    }

    /// `is_serving` if the cluster is up, and the node is not in a pause, in which its slots may be changing hands.
    pub fn saw_topology(&mut self, topology: &Topology, is_serving: bool, now: Instant) {
        // An atomic migration takes entries away without a word.
        if self.ownership.get_or_insert_default().update(topology, now) {
            self.near.drop_all(None);
        }
        if is_serving {
            self.near.saw_slots(now);
        }
    }

    /// The time has jumped ahead with the wall clock, so what came just before seems longer ago than it is.
    pub fn clock_jumped(&mut self, by: Millis, now: Instant) {
        self.all_changed(None, now);
        self.promoted_at = self.promoted_at.map(|at| at + by);
        self.ownership.iter_mut().for_each(|ownership| ownership.postpone(by));
        self.near.clock_jumped(by);
    }
}

//! Counters and load times, for each policy and in total.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use hdrhistogram::Histogram;

use crate::cache::types::{Instant, Millis};

macro_rules! counters {
    ($($variant:ident $name:literal,)*) => {
        #[derive(Clone, Copy, Debug)]
        pub enum Counter {
            $($variant,)*
        }
        const NAMES: &[&str] = &[$($name,)*];
    };
}

counters! {
    Hit "reads_hit",
    Stale "reads_stale",
    Miss "reads_miss",
    Wait "reads_wait",
    Unavailable "reads_unavailable",
    Blocked "reads_blocked",
    Lagging "reads_lagging",
    Stored "writes_ok",
    Fenced "writes_fenced",
    Outdated "writes_outdated",
    Conflict "writes_conflict",
    Granted "leases_granted",
    Written "leases_written",
    Released "leases_released",
    Failed "leases_failed",
    RanOut "leases_ran_out",
    Disconnected "leases_disconnected",
    Forgotten "leases_forgotten",
    Evicted "leases_evicted",
    Demoted "leases_demoted",
    Invalidations "invalidations",
    Holds "holds",
    Purged "entries_purged",
    FilterRejected "filter_rejected",
    FilterPassed "filter_passed",
    OutOfMemory "oom_refusals",
    LoadMillis "load_ms_sum",
    Running "loads_running",
    Overdue "loads_overdue",
    Waiters "waiters",
}

const PERCENTILES: [(&str, f64); 4] =
    [("load_ms_p50", 0.5), ("load_ms_p90", 0.9), ("load_ms_p99", 0.99), ("load_ms_max", 1.0)];

/// Percentiles cover this minute and the one before, so that they show how loads are doing now.
const WINDOW: Millis = 60_000;

/// Each with the number of its window.
struct LoadTimes([(u64, Histogram<u64>); 2]);

impl LoadTimes {
    fn new() -> Self {
        Self([(); 2].map(|()| (0, Histogram::new(2).expect("two digits are supported"))))
    }

    fn record(&mut self, took: Millis, now: Instant) {
        let window = now.0 / WINDOW;
        let (held, times) = &mut self.0[window as usize % 2];
        if std::mem::replace(held, window) != window {
            times.reset();
        }
        // It grows to fit, so only an absurd time is refused.
        let _ = times.record(took);
    }

    fn recent(&self, now: Instant) -> Option<Histogram<u64>> {
        let recent = self.0.iter().filter(|(window, _)| window + 1 >= now.0 / WINDOW);
        recent.map(|(_, times)| times.clone()).reduce(|all, times| all + times)
    }
}

#[derive(Default)]
pub struct Counters {
    counts: [Cell<u64>; NAMES.len()],
    /// Made on first use: most of many policies are idle.
    load_times: RefCell<Option<Box<LoadTimes>>>,
}

impl Counters {
    pub fn fields(&self, now: Instant) -> Vec<(&'static str, u64)> {
        let times = self.load_times.borrow().as_ref().and_then(|times| times.recent(now));
        let percentiles =
            PERCENTILES.map(|(name, rank)| (name, times.as_ref().map_or(0, |times| times.value_at_quantile(rank))));
        NAMES.iter().copied().zip(self.counts.iter().map(Cell::get)).chain(percentiles).collect()
    }
}

/// One policy's counters. It outlives the policy for as long as a lease or waiter counts in it.
pub struct PolicyStats {
    pub own: Counters,
    total: Rc<Counters>,
}

impl PolicyStats {
    pub fn new(total: &Rc<Counters>) -> Self {
        Self { own: Counters::default(), total: total.clone() }
    }

    #[inline]
    pub fn add(&self, counter: Counter, amount: i64) {
        for counters in [&self.own, &self.total] {
            let count = &counters.counts[counter as usize];
            count.set(count.get().saturating_add_signed(amount));
        }
    }

    #[inline]
    pub fn count(&self, counter: Counter) {
        self.add(counter, 1);
    }

    pub fn record_load(&self, took: Millis, now: Instant) {
        self.add(Counter::LoadMillis, took as i64);
        for counters in [&self.own, &self.total] {
            counters.load_times.borrow_mut().get_or_insert_with(|| Box::new(LoadTimes::new())).record(took, now);
        }
    }
}

//! `max-lag-ms`. It acts as a second TTL, which starts again at each instant that a follower vouches for.
//!
//! Past it a value is stale for the policy's grace, and is then withheld: a stale one of any age would not be right.
//! Nothing in the entry changes, so the value is a hit again once the follower has caught up.

use super::Followers;
use crate::cache::answer::Freshness;
use crate::cache::entry::Value;
use crate::cache::types::{Instant, Key, Millis};

#[derive(Clone, Copy)]
pub struct Bound {
    pub max_lag: Millis,
    pub grace: Millis,
}

impl Followers {
    /// Up to when a view of the source that began then, and that nothing has invalidated, is known to be true.
    #[inline(always)]
    pub(in crate::cache) fn true_until(&self, key: Key<'_>, began: Instant) -> Instant {
        began.max(self.coverage.vouched(key))
    }

    /// Whether such a view is within the bound, if there is one.
    pub(in crate::cache) fn is_within(&self, bound: Option<Bound>, key: Key<'_>, began: Instant, now: Instant) -> bool {
        bound.is_none_or(|bound| now < self.true_until(key, began) + bound.max_lag)
    }

    /// How far behind the source a value may be.
    pub(in crate::cache) fn lag(&self, key: Key<'_>, value: &Value<'_>, now: Instant) -> Millis {
        now.since(if value.is_foreign { value.loaded_at } else { self.true_until(key, value.loaded_at) })
    }

    /// By the bound alone.
    #[inline(always)]
    pub(in crate::cache) fn freshness(&self, bound: Bound, key: Key<'_>, value: &Value<'_>, now: Instant) -> Freshness {
        // A foreign value has missed what the follower sent elsewhere, and another clock may have dated its load.
        let vouched = if value.is_foreign { Instant::NEVER_SET } else { self.coverage.vouched(key) };
        let left = if value.is_foreign { 0 } else { (vouched.max(value.loaded_at) + bound.max_lag).since(now) };
        // From the write, as for a TTL. Otherwise a load that is slower than the bound would answer no reader who polls.
        let stale_from = vouched.max(value.loaded_at + value.load_took) + bound.max_lag;
        let grace = if value.bytes.is_some() { bound.grace } else { 0 };
        Freshness::new(left, bound.max_lag, value, now < stale_from + grace)
    }

    /// Whether the keys under a policy have no follower, or one that is past the bound.
    pub(in crate::cache) fn is_lagging(&self, prefix: &[u8], bound: Bound, now: Instant) -> bool {
        self.coverage.vouched_around(prefix) + bound.max_lag <= now
    }
}

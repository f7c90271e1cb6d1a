//! The time after a promotion in which the old primary may still confirm invalidations.
//!
//! After a planned Sentinel failover it does for about ten seconds. This server never hears of those, so what it loads
//! meanwhile cannot be trusted for long.

use crate::cache::Cache;
use crate::cache::types::{Instant, Millis};

const OVERLAP: Millis = 20_000;
/// The reloads that follow are spread over this long.
const SPREAD: Millis = 9_500;

impl Cache {
    /// When trust must end in a view of the source that began then, if that was in the overlap.
    pub(in crate::cache) fn overlap_limit(&mut self, began: Instant) -> Option<Instant> {
        let end = Some(self.promoted_at? + OVERLAP).filter(|end| began < *end)?;
        Some(end + self.random.u64(..=SPREAD))
    }
}

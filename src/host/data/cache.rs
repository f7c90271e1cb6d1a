//! The one `Cache`, and the timer that its work needs.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::cache::{Cache, Instant, Millis};
use crate::host::api::context::Ctx;
use crate::host::api::state::Global;
use crate::host::api::{clock, timer};

/// How often to look whether a write pause has ended.
const PAUSE_POLL: Millis = 10;

pub static CACHE: Global<Cache> = Global::made_by(|| Cache::new(random_number(), clock::now()).into());
/// The time of a command that needs following up, or 0.
static FOLLOW_UP: AtomicU64 = AtomicU64::new(0);

pub fn random_number() -> u64 {
    let mut seed = [0; 8];
    // SAFETY: the server fills exactly that many bytes.
    unsafe { api!(RedisModule_GetRandomBytes(seed.as_mut_ptr(), seed.len())) };
    u64::from_le_bytes(seed)
}

#[inline]
pub fn with_cache<R>(work: impl FnOnce(&mut Cache) -> R) -> R {
    CACHE.with(work)
}

/// Makes sure that the timer comes by the time that there is work.
pub fn schedule(now: Instant) {
    let (deadline, key_work) = with_cache(|cache| (cache.next_deadline(), cache.next_key_work(now)));
    let key_work = key_work.map(|at| if Ctx::NONE.writes_are_paused() { at.max(now + PAUSE_POLL) } else { at });
    // Only for the earliest. A timer for the other would be added on every turn, and all of those would fire at once.
    if let Some(at) = deadline.into_iter().chain(key_work).min() {
        timer::arm(at, now);
    }
}

/// Says that the running command may have woken clients or set deadlines. A hit does neither, and skips the check.
pub fn follow_up_soon(now: Instant) {
    FOLLOW_UP.store(now.0, Relaxed);
}

#[inline]
pub fn take_follow_up() -> Option<Instant> {
    let asked_at = FOLLOW_UP.load(Relaxed);
    (asked_at != 0).then(|| FOLLOW_UP.store(0, Relaxed)).map(|()| Instant(asked_at))
}

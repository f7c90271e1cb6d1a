//! The module's time: the wall clock, except that it neither stops nor goes back when that is set back.
//!
//! Otherwise a value would stay fresh, and a lease live, for as long as the clock had lost.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use redis_module::raw;

use crate::cache::{Instant, Millis};

#[cfg(target_os = "linux")]
const STEADY: libc::clockid_t = libc::CLOCK_BOOTTIME;
#[cfg(not(target_os = "linux"))]
const STEADY: libc::clockid_t = libc::CLOCK_MONOTONIC;

/// Two clocks cannot be read at one moment, so a difference this small is not a step.
const NOISE_MS: i64 = 100;

/// From the steady clock to ours. It only grows.
static OFFSET_MICROS: AtomicI64 = AtomicI64::new(i64::MIN);
/// How far ours is ahead of the wall clock.
static AHEAD_MS: AtomicI64 = AtomicI64::new(0);

#[inline]
fn micros(clock: libc::clockid_t) -> i64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a whole timespec.
    unsafe { libc::clock_gettime(clock, &raw mut time) };
    time.tv_sec * 1_000_000 + time.tv_nsec / 1000
}

/// The server's cached time, in steps of this many microseconds, when `recent` last read the clock.
static RECENT_STEP: AtomicI64 = AtomicI64::new(0);
const STEP_MICROS: i64 = 64;
/// The latest reading.
static LAST_MICROS: AtomicI64 = AtomicI64::new(0);

#[inline]
fn read() -> i64 {
    let now = (micros(STEADY) + OFFSET_MICROS.load(Relaxed)).max(0);
    LAST_MICROS.store(now, Relaxed);
    now
}

#[inline]
pub fn now() -> Instant {
    Instant(read() as u64 / 1000)
}

/// From 7.2 the server tells us the time that it took for this command, so pipelined commands share one look at the clock.
#[inline]
fn read_once_a_step() -> i64 {
    // SAFETY: it only reads the server's state.
    let step = unsafe { raw::RedisModule_CachedMicroseconds.map(|cached| cached() / STEP_MICROS) };
    match step {
        Some(step) if RECENT_STEP.load(Relaxed) == step => LAST_MICROS.load(Relaxed),
        _ => {
            RECENT_STEP.store(step.unwrap_or(0), Relaxed);
            read()
        }
    }
}

/// The time for a read or a write-back, which may be a step early.
#[inline]
pub fn recent() -> Instant {
    Instant(read_once_a_step() as u64 / 1000)
}

/// The time for an invalidation, which must not be dated before it came.
#[inline]
pub fn recent_or_later() -> Instant {
    Instant((read_once_a_step() + STEP_MICROS) as u64 / 1000)
}

/// Called on loading and on every tick of the server. Says how far the time has jumped ahead by that.
pub fn follow_wall_clock() -> Millis {
    RECENT_STEP.store(0, Relaxed);
    let (before, wall, after) = (micros(STEADY), micros(libc::CLOCK_REALTIME), micros(STEADY));
    let earlier = OFFSET_MICROS.fetch_max(wall - after, Relaxed);
    let offset = earlier.max(wall - after);
    let ahead = (offset - (wall - before)) / 1000;
    AHEAD_MS.store(if ahead > NOISE_MS { ahead } else { 0 }, Relaxed);
    offset.abs_diff(earlier) / 1000
}

/// For the server, which expires keys by the wall clock.
pub fn to_wall(instant: Instant) -> i64 {
    (instant.0 as i64 - AHEAD_MS.load(Relaxed)).max(0)
}

pub fn from_wall(millis: i64) -> Instant {
    Instant(millis.saturating_add(AHEAD_MS.load(Relaxed)).max(0) as u64)
}

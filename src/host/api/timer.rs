//! The module's one timer, and the slices of time that its work comes in.
//!
//! The server's timers are never stopped, since that is unsafe from their own callback. One that comes too soon finds
//! nothing to do.

use std::ffi::c_void;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use redis_module::raw;

use super::context::Ctx;
use super::state::{Global, guard};
use crate::cache::{Instant, Millis};

const SLICE: Duration = Duration::from_micros(300);
/// The server ticks at least once a second, and each tick looks again.
const FURTHEST: Millis = 1100;
const AFTER_TICK: Millis = 3;

/// Some callbacks come without a context, and still need a timer.
static CONTEXT: AtomicPtr<raw::RedisModuleCtx> = AtomicPtr::new(ptr::null_mut());
static WORK: OnceLock<unsafe fn(Ctx)> = OnceLock::new();
static ARMED_FOR: Global<Option<Instant>> = Global::new();

pub struct Slice(std::time::Instant);

impl Slice {
    pub fn start() -> Self {
        Self(std::time::Instant::now())
    }

    pub fn spent(&self) -> Duration {
        self.0.elapsed()
    }

    pub fn has_time(&self) -> bool {
        self.spent() < SLICE
    }
}

/// `work` is called straight from the server's event loop, and so with no key open.
pub fn start(ctx: Ctx, work: unsafe fn(Ctx)) {
    // SAFETY: a detached context lives until it is freed, which we never do.
    CONTEXT.store(unsafe { api!(RedisModule_GetDetachedThreadSafeContext(ctx.0)) }, Relaxed);
    WORK.get_or_init(|| work);
}

/// A context of our own, whose database may be changed at any time.
pub fn own_context() -> Ctx {
    Ctx(CONTEXT.load(Relaxed))
}

/// Makes sure that the timer comes by then.
#[inline]
pub fn arm(at: Instant, now: Instant) {
    let at = at.max(now);
    let is_sooner = |armed: &mut Option<Instant>| armed.is_none_or(|armed| at < armed).then(|| *armed = Some(at));
    if at.since(now) <= FURTHEST && ARMED_FOR.with(is_sooner).is_some() {
        let label = ptr::without_provenance_mut(at.0 as usize);
        // SAFETY: we hold the global lock, and the data is a number, not a pointer.
        unsafe { api!(RedisModule_CreateTimer(own_context().0, at.since(now) as i64, Some(on_timer), label)) };
    }
}

/// The server's tick has pauses of its own, so our slice comes after it rather than in it.
pub fn arm_after_tick(now: Instant) {
    // Timers follow the wall clock, and a step back puts them off. One made after the step is on time.
    ARMED_FOR.with(|armed| armed.take_if(|at| *at + AFTER_TICK < now));
    arm(now + AFTER_TICK, now);
}

unsafe extern "C" fn on_timer(ctx: *mut raw::RedisModuleCtx, label: *mut c_void) {
    guard(|| {
        ARMED_FOR.with(|armed| armed.take_if(|at| at.0 == label.addr() as u64));
        // SAFETY: this is the event loop.
        WORK.get().map(|work| unsafe { work(Ctx(ctx)) })
    });
}

//! Runs the cache's agenda from a timer, a slice at a time.
//!
//! A timer may open a key in any slot, which a command may not. Timers are never stopped, since that is unsafe from
//! their own callback; one that comes too soon finds nothing to do.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicU64};
use std::time::Duration;

use redis_module::raw;

use crate::cache::{Instant, Millis, OwnedKey, Task};
use crate::host::api::clock;
use crate::host::api::context::{Ctx, OwnedArg};
use crate::host::api::state::{Global, guard, with_cache};
use crate::host::data::key::{Access, OpenKey};
use crate::host::data::{replication, routing};
use crate::host::drivers::{blocking, cluster, sweep};

/// For each of deadlines, tasks and the sweep, so that none starves another.
const SLICE: Duration = Duration::from_micros(300);
/// The server ticks at least once a second, and each tick looks again.
const FURTHEST_TIMER: Millis = 1100;
const AFTER_TICK: Millis = 3;
/// How often to look whether a write pause has ended.
const PAUSE_POLL: Millis = 10;

/// Some callbacks come without a context, and still need a timer.
static TIMER_CONTEXT: AtomicPtr<raw::RedisModuleCtx> = AtomicPtr::new(ptr::null_mut());
static ARMED_FOR: Global<Option<Instant>> = Global::new();
/// The time of a command that needs following up, or 0.
static FOLLOW_UP: AtomicU64 = AtomicU64::new(0);

pub static LONGEST_TURN_MICROS: AtomicU64 = AtomicU64::new(0);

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

pub fn start(ctx: Ctx) {
    // SAFETY: a detached context lives until it is freed, which we never do.
    TIMER_CONTEXT.store(unsafe { api!(RedisModule_GetDetachedThreadSafeContext(ctx.0)) }, Relaxed);
}

/// A context of our own, whose database may be changed at any time.
pub fn own_context() -> Ctx {
    Ctx(TIMER_CONTEXT.load(Relaxed))
}

/// Says that the running command may have woken clients or set deadlines. A hit does neither, and skips the check.
pub fn follow_up_soon(now: Instant) {
    FOLLOW_UP.store(now.0, Relaxed);
}

#[inline]
pub fn follow_up_if_needed() {
    match FOLLOW_UP.load(Relaxed) {
        0 => {}
        now => follow_up(Instant(now)),
    }
}

pub fn follow_up(now: Instant) {
    FOLLOW_UP.store(0, Relaxed);
    blocking::wake_readers();
    schedule(now);
}

/// Makes sure that a timer comes by the time that there is work.
pub fn schedule(now: Instant) {
    let (deadline, writing) =
        with_cache(|cache| (cache.next_deadline(), if cache.has_tasks() { Some(now) } else { cache.next_sweep(now) }));
    let writing = writing.map(|at| if Ctx::NONE.writes_are_paused() { at.max(now + PAUSE_POLL) } else { at });
    arm([deadline, writing, cluster::next_deadline()].into_iter().flatten().min(), now);
}

fn arm(at: Option<Instant>, now: Instant) {
    let Some(at) = at.map(|at| at.max(now)).filter(|at| at.since(now) <= FURTHEST_TIMER) else { return };
    if ARMED_FOR.with(|armed| armed.is_none_or(|armed| at < armed).then(|| *armed = Some(at))).is_some() {
        let label = ptr::without_provenance_mut(at.0 as usize);
        // SAFETY: we hold the global lock, and the data is a number, not a pointer.
        unsafe { api!(RedisModule_CreateTimer(own_context().0, at.since(now) as i64, Some(on_timer), label)) };
    }
}

unsafe extern "C" fn on_timer(ctx: *mut raw::RedisModuleCtx, label: *mut c_void) {
    guard(|| {
        ARMED_FOR.with(|armed| armed.take_if(|at| at.0 == label.addr() as u64));
        work(Ctx(ctx));
    });
}

/// The server's tick has pauses of its own, so our slice comes after it rather than in it.
pub fn tick(now: Instant) {
    // Timers follow the wall clock, and a step back puts them off. One made after the step is on time.
    ARMED_FOR.with(|armed| armed.take_if(|at| *at + AFTER_TICK < now));
    arm(Some(now + AFTER_TICK), now);
}

fn work(ctx: Ctx) {
    let slice = Slice::start();
    let mut has_more = true;
    while has_more && slice.has_time() {
        let now = clock::now();
        has_more = with_cache(|cache| (0..8).all(|_| cache.step(now)));
    }
    if !ctx.writes_are_paused() && !ctx.flags().is_loading() {
        replication::send_inheritance(ctx);
        let slice = Slice::start();
        while let Some((key, task)) = slice.has_time().then(|| with_cache(|cache| cache.next_task())).flatten() {
            run_task(ctx, &key, task);
        }
        sweep::advance(ctx, &Slice::start());
    }
    cluster::retry_due(ctx);
    LONGEST_TURN_MICROS.fetch_max(slice.spent().as_micros() as u64, Relaxed);
    let now = clock::now();
    follow_up(now);
    arm(has_more.then_some(now), now);
}

pub fn run_task(ctx: Ctx, key: &OwnedKey, task: Task) {
    ctx.select(key.db);
    // A waiter's new lease would create the key here, though its slot may have moved. It asks again and is redirected.
    if with_cache(|cache| cache.has_waiters_on(key.borrow())) && !routing::serves(ctx, &key.name) {
        with_cache(|cache| cache.dismiss_waiters(key, &Ok(()), clock::now()));
    }
    let name = OwnedArg::new(&key.name);
    let visited = OpenKey::open(ctx, name.arg(), Access::WriteNoTouch).and_then(|open| {
        // Such a visit would have nothing to tidy, and might bring an evicted hold back into a slot that has moved.
        if !open.has_entry() && !with_cache(|cache| cache.has_waiters_on(key.borrow())) {
            return Ok(());
        }
        let republish = (task == Task::Republish).then(|| open.expiry());
        open.visit(clock::now(), &(), None, |visit, ()| republish.into_iter().for_each(|limit| visit.republish(limit)))
    });
    if visited.is_err() {
        with_cache(|cache| cache.dismiss_waiters(key, &visited, clock::now()));
    }
}

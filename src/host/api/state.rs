//! Global state, and the guard that keeps a panic from the server.

use std::cell::{LazyCell, RefCell};
use std::ffi::CString;
use std::panic::{AssertUnwindSafe, catch_unwind, set_hook};
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};

/// A value that is touched only under the server's global lock.
pub struct Global<T>(LazyCell<RefCell<T>>);

// SAFETY: the server holds its global lock in every callback but `free`, which touches no `Global`. A thread-local
// would not do: another module's thread may take that lock and call our commands.
unsafe impl<T> Sync for Global<T> {}

impl<T> Global<T> {
    pub const fn new() -> Self
    where
        T: Default,
    {
        Self(LazyCell::new(RefCell::default))
    }

    pub const fn made_by(make: fn() -> RefCell<T>) -> Self {
        Self(LazyCell::new(make))
    }

    #[inline]
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        work(&mut self.0.borrow_mut())
    }

    /// For a crash report, which can come at any moment.
    pub fn try_with<R>(&self, work: impl FnOnce(&T) -> R) -> Option<R> {
        self.0.try_borrow().ok().map(|value| work(&value))
    }
}

pub static PANICS: AtomicU64 = AtomicU64::new(0);

pub fn warn(message: &str) {
    let message = CString::new(format!("cacheaside: {message}")).unwrap_or_default();
    // SAFETY: the log takes a null context, and the text is an argument, not the format.
    unsafe { api!(RedisModule_Log(ptr::null_mut(), c"warning".as_ptr(), c"%s".as_ptr(), message.as_ptr())) };
}

/// Rust's own report prints a backtrace if RUST_BACKTRACE is set. That stalls the server, and crashes a Valkey that has
/// jemalloc as a shared library: libc allocates a path with it, and Valkey binds the module to libc's own `free`.
pub fn log_panics() {
    set_hook(Box::new(|panic| {
        PANICS.fetch_add(1, Ordering::Relaxed);
        warn(&format!("internal error, please report it: {}", panic.to_string().escape_debug()));
    }));
}

/// Wraps everything that the server calls. `None` means that it panicked.
#[inline]
pub fn guard<R>(work: impl FnOnce() -> R) -> Option<R> {
    catch_unwind(AssertUnwindSafe(work)).ok()
}

//! Safe wrappers of the server's module API. They import nothing else in `host`.

/// Calls an API function whose other arguments are plain numbers, or memory that it reads before it returns.
macro_rules! ask {
    ($ctx:expr, $name:ident($($argument:expr),*)) => {
        // SAFETY: the context is alive, and the server keeps no pointer that it is given.
        unsafe { api!($name($ctx.0 $(, $argument)*)) }
    };
}

pub mod acl;
mod alloc;
pub mod clock;
pub mod context;
pub mod nodes;
pub mod options;
mod replies;
pub mod state;
pub mod strings;
pub mod timer;

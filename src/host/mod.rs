//! The server: its API, keys, blocking, replication, events and the cluster bus. All `unsafe` is here.
//!
//! Two rules keep it sound. Module state is touched only under the server's global lock. And the cache is borrowed only
//! around calls that cannot come back into the module: opening, deleting or notifying of a key can.

/// Calls the server's API.
///
/// Every function that is called this way exists in Redis 7.0; later ones are tested for where they are used.
macro_rules! api {
    ($name:ident($($argument:expr),* $(,)?)) => {
        redis_module::raw::$name.unwrap_unchecked()($($argument),*)
    };
}

mod acl;
mod alloc;
mod background;
mod blocking;
mod clock;
mod cluster;
mod config;
mod context;
mod datatype;
mod events;
mod info;
mod key;
mod memory;
mod register;
mod replication;
mod routing;
mod state;
mod sweep;
mod topology;

pub use acl::{Allowed, Permission};
pub use blocking::wait_for_answer;
pub use clock::{now, recent};
pub use cluster::purge_everywhere;
pub use context::{Arg, Ctx};
pub use key::{Access, OpenKey};
pub use register::{Call, Command, Keys, Kind, Param, Rights, load, run};
pub use replication::{inherit, purge_here};
pub use routing::check_batch;
pub use state::with_cache;
pub use topology::read_unless_recent as check_slots;

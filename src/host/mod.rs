//! The server: its API, keys, blocking, replication, events and the cluster bus. All `unsafe` is here.
//!
//! Imports run one way: `setup`, `drivers`, `data`, `api`.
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

mod api;
mod data;
mod drivers;
mod setup;

pub use api::acl::{Allowed, Caller, Permission, Subject};
pub use api::clock::{now, recent, recent_or_later};
pub use api::context::Ctx;
pub use api::strings::Arg;
pub use data::cache::with_cache;
pub use data::key::{Access, OpenKey};
pub use data::keyspace::Keyspace;
pub use data::replication::{
    BufferChange, follower as replicate_follower, follower_drop as replicate_follower_drop, inherit,
};
pub use drivers::blocking::{wait_for_answer, wait_for_batch};
pub use drivers::command::{Call, Count, run};
pub use drivers::near::{close as close_watcher, open as open_watcher, poll, sync};
pub use drivers::purge::{purge_everywhere, purge_here};
pub use drivers::topology::read_unless_recent as check_slots;
pub use setup::commands::{Command, Keys, Kind, Param, Rights};
pub use setup::load;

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

mod api;
mod data;
mod drivers;
mod setup;

pub use api::acl::{Allowed, Permission};
pub use api::clock::{now, recent};
pub use api::context::{Arg, Ctx};
pub use api::state::with_cache;
pub use data::key::{Access, OpenKey};
pub use data::replication::{inherit, purge_here};
pub use data::routing::check_batch;
pub use drivers::blocking::wait_for_answer;
pub use drivers::cluster::purge_everywhere;
pub use drivers::topology::read_unless_recent as check_slots;
pub use setup::register::{Call, Command, Keys, Kind, Param, Rights, load, run};

//! Throwaway servers for tests.
//!
//! `CACHEASIDE_SERVER` names the server binary (default `redis-server`) and `CACHEASIDE_MODULE`
//! the module (default `target/release/libcacheaside.so`). Helpers panic on anything unexpected.
//!
//! ```no_run
//! use testkit::{Server, cmd};
//!
//! let server = Server::start();
//! let mut c = server.connect();
//! let token = c.run("CACHEASIDE.GET k").read().miss();
//! c.run(cmd!("CACHEASIDE.SET", "k", b"\x00\xff", "TOKEN", token)).ok();
//! assert_eq!(c.run("CACHEASIDE.INVALIDATE k").int(), 1);
//! ```

mod cluster;
mod conn;
mod poll;
mod port;
pub mod process;
mod reply;
mod router;
mod server;

pub use cluster::{Cluster, Migration};
pub use conn::{Command, Conn, Info, Protocol};
pub use libc::{SIGCONT, SIGSTOP};
pub use poll::{PATIENCE, eventually, eventually_some};
pub use port::Port;
pub use redis;
pub use reply::{Read, Reply};
pub use router::{Router, SLOTS, slot};
pub use server::{Builder, Flavour, Server, module_path, server_binary};

/// Every `maxmemory-policy` that evicts.
pub const EVICTION_POLICIES: [&str; 7] =
    ["allkeys-lru", "allkeys-lfu", "allkeys-random", "volatile-lru", "volatile-lfu", "volatile-random", "volatile-ttl"];

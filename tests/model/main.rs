//! The rules alone, on a virtual clock.

mod backdating;
mod buffers;
mod bus;
mod failover;
mod filter_upkeep;
mod journal;
mod judge;
mod lag;
mod near;
mod pacing;
mod promises;
mod purges;
mod scenarios;
mod server;
mod shorthand;
mod world;

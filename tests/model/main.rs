//! The rules alone, on a virtual clock.

mod backdating;
mod bus;
mod failover;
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

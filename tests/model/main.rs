//! The rules alone, on a virtual clock.

mod bus;
mod judge;
mod pacing;
mod promises;
mod scenarios;
mod server;
mod world;

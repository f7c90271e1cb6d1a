//! The rules alone, on a virtual clock.

mod judge;
mod promises;
mod scenarios;
mod server;
mod world;

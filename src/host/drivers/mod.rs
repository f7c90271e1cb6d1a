//! What drives the cache: commands, blocked clients, the timer, events and the cluster bus. They import `api` and `data`.

pub mod background;
pub mod blocking;
pub mod command;
pub mod events;
pub mod near;
pub mod purge;
mod sweep;
mod task;
pub mod topology;

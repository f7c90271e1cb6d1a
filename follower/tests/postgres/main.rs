//! The follower, on real PostgreSQL servers.

mod catalog;
mod check;
mod connections;
mod filters;
mod gaps;
mod rows;
mod visibility;
mod world;

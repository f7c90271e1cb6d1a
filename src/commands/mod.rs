//! The commands. Each parses its whole request, then asks `cache`, then replies.

pub mod args;
mod buffer;
mod filter;
mod follow;
mod handlers;
mod inspect;
mod near;
pub mod parse;
mod table;

pub use table::COMMANDS;

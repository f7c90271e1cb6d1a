//! Follows a database's change log, and invalidates the cache.

pub mod config;
pub mod output;
pub mod rules;
pub mod source;
pub mod value;

//! Follows a database's change log, and invalidates the cache.
//!
//! A [`source`] reads rows from the log, and the [`rules`] turn them into keys, which gather in an [`output`].
//! The [`session`] waits until their commits are visible, and hands them to the [`sink`]. Meanwhile [`filter`]
//! keeps existence filters alive from the tables.

pub mod check;
pub mod checkpoint;
pub mod config;
pub mod dry_run;
pub mod filter;
pub mod follow;
pub mod metrics;
pub mod output;
pub mod rules;
pub mod session;
pub mod sink;
pub mod source;
pub mod value;

mod deadline;

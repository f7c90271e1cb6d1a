//! The rules for a cluster: its `topology`, and the `messages` by which `purges` reach every primary.

pub mod messages;
pub mod purges;
pub mod topology;

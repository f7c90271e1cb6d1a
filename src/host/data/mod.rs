//! The cache, its data types, its keys and their replication. They import only `api`.

pub mod buffer_key;
pub mod buffer_type;
pub mod cache;
pub mod datatype;
pub mod expiry;
pub mod key;
pub mod keyspace;
mod loaded;
pub mod memory;
pub mod replication;

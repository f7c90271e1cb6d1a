//! The cache, its data type, its keys and their replication. They import only `api`.

pub mod cache;
pub mod datatype;
pub mod key;
pub mod keyspace;
pub mod memory;
pub mod replication;

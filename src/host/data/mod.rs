pub mod datatype;
pub mod key;
pub mod memory;
pub mod replication;
pub mod routing;

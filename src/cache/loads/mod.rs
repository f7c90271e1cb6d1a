pub mod key_loads;
pub mod leases;
pub mod shares;
pub mod slots;
pub mod waited;
pub mod waiters;

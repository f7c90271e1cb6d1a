//! Throwaway databases and followers, on loopback and in directories of their own.

pub mod filter;
pub mod follower;
pub mod mysql;
pub mod postgres;
pub mod proxy;

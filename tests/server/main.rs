//! Black-box tests on real servers, a file a topic. Each test starts and stops its own.

mod bad_input;
mod cache;
mod config;
mod documented;
mod holds;
mod interruptions;
mod invalidation;
mod keyspace;
mod kit;
mod leases;
mod load_limits;
mod looking;
mod mget;
mod persistence;
mod policies;
mod reads;
mod replicas;
mod scenarios;
mod transcripts;
mod waiters;
mod writes;

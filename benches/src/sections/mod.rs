//! The parts of the benchmark. Each runs alone, and fills the place of its name on the page.

mod buffer;
mod bystanders;
mod clients;
mod commands;
mod cost;
mod filter;
mod floods;
mod follower;
pub mod hazards;
mod lag;
mod memory;
pub mod near;
mod pauses;
mod policies;
mod purge;
mod scale;
mod script;
mod service;
mod tags;
mod variants;
mod waiters;

use anyhow::Result;

use crate::{report::Report, server::Program};

pub struct Section {
    pub name: &'static str,
    pub about: &'static str,
    /// Sections that do not compare servers use the first.
    pub run: fn(&[Program]) -> Result<Report>,
}

const fn section(name: &'static str, about: &'static str, run: fn(&[Program]) -> Result<Report>) -> Section {
    Section { name, about, run }
}

#[rustfmt::skip]
pub static SECTIONS: [Section; 30] = [
    section("hit", "server CPU for a hit", cost::hit),
    section("mget", "server CPU a key, in batches of 100", cost::mget),
    section("cycle", "server CPU for a miss, a fill and an invalidation", cost::cycle),
    section("durable", "the same with a replica and AOF", cost::durable),
    section("memory", "bytes an entry", memory::run),
    section("service", "read latency and database loads of a whole service", service::run),
    section("hazards", "stampedes, races, and slow or dead loaders", hazards::run),
    section("waiters", "how soon and how cheaply waiters wake", waiters::run),
    section("policies", "a hit with 1,000 policies", policies::run),
    section("lag", "a hit under max-lag-ms", lag::run),
    section("purge", "invalidating 1,000,000 entries", purge::run),
    section("floods", "a million purges that match nothing, and hits beside them", floods::run),
    section("bystanders", "a purge beside waiters, scattered slots and many prefix lengths", bystanders::run),
    section("tags", "what tags cost in CPU and memory", tags::run),
    section("filter", "the existence filter's size, errors and cost", filter::run),
    section("commands", "every command and option", commands::run),
    section("values", "values of 16 bytes to 1 MB", scale::values),
    section("keys", "1,000 to 5,000,000 keys", scale::keys),
    section("pauses", "the longest that other clients wait", pauses::run),
    section("clients", "a hit through each client library", clients::run),
    section("near-service", "a whole service with a near cache", near::service::run),
    section("near-writes", "a write to a key that other processes hold", near::writes::run),
    section("near-costs", "what watchers cost the server", near::costs::run),
    section("near-notes", "memory and pauses when a watcher reads a million keys", near::notes::run),
    section("near-clients", "a near hit through each client library, beside other local caches", clients::near),
    section("buffer-writes", "server CPU for a write-behind write, beside HINCRBY", buffer::writes::run),
    section("buffer-size", "memory and the longest commands of a buffer of millions of ids", buffer::size::run),
    section("buffer-clients", "write-behind through each client library, beside Redisson's", clients::buffer),
    section("follower", "the follower beside Debezium embedded", follower::run),
    section("follower-filter", "how soon the follower rebuilds a filter after a failover", follower::filter),
];

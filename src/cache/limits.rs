//! Every stated limit.

use crate::cache::types::Millis;

pub const KEY_BYTES: usize = 4096;
pub const VALUE_BYTES: usize = 512 << 20;
pub const TAG_BYTES: usize = 1024;
/// Tags a command, and prefixes a purge or a follower.
pub const TAGS: usize = 1024;
pub const BATCH_KEYS: usize = 10_000;
pub const HOLDS: usize = 1024;
pub const POLICIES: usize = 10_000;
pub const FILTERS: usize = 10_000;
pub const FILTER_BYTES: usize = 1 << 30;
/// Over all databases.
pub const FOLLOWERS: usize = 64;
/// A follower's name, and its owner's.
pub const FOLLOWER_NAME_BYTES: usize = 256;
/// One follower's prefixes together.
pub const FOLLOWER_PREFIX_BYTES: usize = 256 << 10;
pub const CHECKPOINT_BYTES: usize = 64 << 10;
pub const LISTED_LEASES: usize = 10_000;
pub const PURGE_BYTES: usize = 64 << 20;
/// Notes of evicted holds and versions.
pub const NOTE_BYTES: usize = 64 << 20;
pub const LEAST_NOTE_BYTES: usize = 256 << 10;
pub const WATCHERS: usize = 4096;
pub const WATCHER_NAME_BYTES: usize = 128;
/// Notes of which watchers hold which keys.
pub const HOLDER_BYTES: usize = 64 << 20;
/// One watcher's unsent news.
pub const NEWS_BYTES: usize = 64 << 10;
pub const ALL_NEWS_BYTES: usize = 16 << 20;
/// One buffer's rows. It stays well within what RESTORE and MIGRATE take by default.
pub const BUFFER_BYTES: usize = 256 << 20;
pub const BUFFER_ID_BYTES: usize = 1024;
pub const BUFFER_VALUE_BYTES: usize = 64 << 10;
/// In one buffer. Each restart, failover or move can add one.
pub const GENERATIONS: usize = 1024;
/// The greatest token or version.
pub const NUMBER: u64 = i64::MAX as u64;

/// LEASE, BLOCK, BACKOFF and HOLD.
pub const HOUR: Millis = 3_600_000;
/// TTL and grace. Ten years have up to three leap days.
pub const TEN_YEARS: Millis = 3653 * 24 * HOUR;

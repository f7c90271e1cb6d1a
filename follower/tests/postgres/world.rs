//! A database, a Redis and what the tests ask of them.

use followkit::follower::Follower;
use followkit::postgres::Postgres;
use testkit::{Server, cmd};

pub const SHOPS: &str = "[tables.shops]\nkeys = ['shop:{id}']\n";
pub const SLOT: &str = "FROM pg_replication_slots WHERE slot_name = 'cacheaside_default'";

pub struct World {
    pub db: Postgres,
    pub redis: Server,
}

impl World {
    /// It has the table `shops`, with the rows 1 to 3.
    pub fn new() -> Self {
        Self::with(&[])
    }

    pub fn with(settings: &[&str]) -> Self {
        let db = Postgres::start_with(settings);
        db.run("CREATE TABLE shops (id int PRIMARY KEY, name text); INSERT INTO shops VALUES (1), (2), (3)");
        Self { db, redis: Server::start() }
    }

    pub fn rules(&self, tables: &str) -> String {
        self.rules_at(&self.db.url(), tables)
    }

    pub fn rules_at(&self, source: &str, tables: &str) -> String {
        format!("source = '{source}'\nredis = 'redis://127.0.0.1:{}'\n{tables}", self.redis.port())
    }

    pub fn follow(&self, tables: &str) -> Follower {
        Follower::start(self.rules(tables))
    }

    pub fn cache(&self, keys: &[&str]) {
        let mut redis = self.redis.connect();
        for key in keys {
            redis.run(cmd!("CACHEASIDE.INVALIDATE", *key)).int();
            let token = redis.run(cmd!("CACHEASIDE.GET", *key)).read().miss();
            redis.run(cmd!("CACHEASIDE.SET", *key, "old", "TOKEN", token)).ok();
        }
    }

    pub fn is_cached(&self, key: &str) -> bool {
        self.redis.connect().run(cmd!("CACHEASIDE.GET", key)).read().status == "hit"
    }

    /// Holds that the statements invalidate the keys `gone`, and not those `kept`.
    #[track_caller]
    pub fn expect(&self, follower: &Follower, sql: &str, gone: &[&str], kept: &[&str]) {
        self.expect_of(follower, sql, || self.db.run(sql), gone, kept);
    }

    #[track_caller]
    pub fn expect_of(&self, follower: &Follower, what: &str, act: impl FnOnce(), gone: &[&str], kept: &[&str]) {
        // The second lets a purge pass that the first has found to be due.
        follower.catch_up();
        follower.catch_up();
        let keys = [gone, kept].concat();
        self.cache(&keys);
        act();
        follower.catch_up();
        assert_eq!(keys.into_iter().filter(|key| self.is_cached(key)).collect::<Vec<_>>(), kept, "after {what}");
    }

    /// Holds that a change to one shop invalidates it alone.
    #[track_caller]
    pub fn expect_following(&self, follower: &Follower) {
        self.expect(follower, "UPDATE shops SET name = 'new' WHERE id = 1", &["shop:1"], &["shop:2"]);
    }

    pub fn stop(&self, follower: &mut Follower) {
        follower.stop();
        testkit::eventually("the slot is free", || self.db.value(&format!("SELECT active {SLOT}")) != "t");
    }
}

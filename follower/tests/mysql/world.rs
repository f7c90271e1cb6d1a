//! What a test has to itself: a database on a shared server, a Redis, and a follower between them.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard};

use followkit::follower::Follower;
use followkit::mysql::{Flavour, MySql, Session};
use testkit::{Conn, Server, cmd};

pub const SHOPS: &str = "CREATE TABLE shops (id INT PRIMARY KEY, name VARCHAR(50));
                         INSERT INTO shops VALUES (1, 'a'), (2, 'b'), (3, 'c')";
pub const SHOPS_RULE: &str = "tables.shops.keys = ['shop:{id}']\n";
pub const ITEMS: &str = "CREATE TABLE items (id INT PRIMARY KEY); INSERT INTO items VALUES (1)";
pub const BOTH_RULES: &str = "tables.shops.keys = ['shop:{id}']\ntables.items.keys = ['item:{id}']\n";
/// From 0 to 999.
pub const NUMBERS: &str = "CREATE TABLE numbers (n INT); INSERT INTO numbers
    WITH RECURSIVE r (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM r WHERE n < 999) SELECT n FROM r";

pub struct World {
    follower: Option<Follower>,
    /// As root, in the test's database.
    pub sql: Session,
    pub database: String,
    pub cache: Conn,
    pub redis: Server,
    /// Tests of one server take turns, since they change its settings and restart it.
    server: MutexGuard<'static, Option<MySql>>,
}

impl World {
    pub fn mariadb() -> Self {
        Self::on(Flavour::MariaDb)
    }

    pub fn mysql() -> Self {
        Self::on(Flavour::MySql)
    }

    pub fn gtid() -> Self {
        Self::on(Flavour::MySqlGtid)
    }

    fn on(flavour: Flavour) -> Self {
        static SERVERS: [Mutex<Option<MySql>>; 3] = [const { Mutex::new(None) }; 3];
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let shared = &SERVERS[flavour as usize];
        let mut server = shared.lock().unwrap_or_else(|failed| {
            // A failed test may have left it in any state.
            shared.clear_poison();
            let mut server = failed.into_inner();
            *server = None;
            server
        });
        let db = server.get_or_insert_with(|| MySql::start(flavour));
        let database = format!("test{}", COUNT.fetch_add(1, Ordering::Relaxed));
        db.run(&format!("CREATE DATABASE {database}"));
        db.admit(&database);
        let sql = db.try_connect(Some(&database)).unwrap();
        let redis = Server::start();
        Self { follower: None, sql, database, cache: redis.connect(), redis, server }
    }

    pub fn db(&mut self) -> &mut MySql {
        self.server.as_mut().unwrap()
    }

    pub fn is_mariadb(&mut self) -> bool {
        self.db().flavour() == Flavour::MariaDb
    }

    pub fn connect(&mut self) -> Session {
        self.server.as_ref().unwrap().try_connect(Some(&self.database)).unwrap()
    }

    pub fn url(&self) -> String {
        self.server.as_ref().unwrap().url_of(&self.database)
    }

    pub fn file(&self, source: &str, rules: &str) -> String {
        format!("source = '{source}'\nredis = '{}'\n{rules}", self.redis.url())
    }

    /// Makes the tables, and follows them.
    #[track_caller]
    pub fn follow(&mut self, tables: &[&str], rules: &str) {
        tables.iter().for_each(|sql| self.sql.run(sql));
        self.follow_at(&self.url(), rules);
    }

    #[track_caller]
    pub fn follow_at(&mut self, source: &str, rules: &str) {
        self.follower = Some(Follower::start(self.file(source, rules)));
    }

    /// Starts a follower, and does not wait for it.
    pub fn spawn(&mut self, rules: &str) {
        self.follower = Some(Follower::spawn(self.file(&self.url(), rules)));
    }

    /// Overwrites bytes of the binlog's current file, where `find` says.
    pub fn damage_binlog(&mut self, find: impl FnOnce(&[u8]) -> usize, bytes: &[u8]) {
        let path = self.db().data_dir().join(self.db().position().0);
        let offset = find(&fs::read(&path).unwrap());
        File::options().write(true).open(path).unwrap().write_all_at(bytes, offset as u64).unwrap();
    }

    pub fn follower(&mut self) -> &mut Follower {
        self.follower.as_mut().unwrap()
    }

    /// Runs statements, and expects them to invalidate the keys `gone` and leave the keys `kept`.
    #[track_caller]
    pub fn expect(&mut self, sql: &str, gone: &[&str], kept: &[&str]) {
        self.expect_of(sql, |world| world.sql.run(sql), gone, kept);
    }

    /// The same, for statements that run while the follower is down.
    #[track_caller]
    pub fn expect_later(&mut self, sql: &str, gone: &[&str], kept: &[&str]) {
        self.expect_of(sql, |world| world.while_stopped(|world| world.sql.run(sql)), gone, kept);
    }

    #[track_caller]
    pub fn expect_of(&mut self, what: &str, act: impl FnOnce(&mut Self), gone: &[&str], kept: &[&str]) {
        gone.iter().chain(kept).for_each(|key| self.put(key));
        act(self);
        self.follower().catch_up();
        let cached: Vec<_> = gone.iter().chain(kept).copied().filter(|key| self.has(key)).collect();
        assert_eq!(cached, kept, "what is still cached after: {what}");
    }

    pub fn while_stopped(&mut self, act: impl FnOnce(&mut Self)) {
        self.follower().stop();
        act(self);
        self.follower().respawn();
    }

    pub fn put(&mut self, key: &str) {
        if !self.has(key) {
            let token = self.cache.run(cmd!("CACHEASIDE.GET", key)).read().granted();
            self.cache.run(cmd!("CACHEASIDE.SET", key, "old", "TOKEN", token)).ok();
            assert!(self.has(key));
        }
    }

    pub fn has(&mut self, key: &str) -> bool {
        self.cache.run(cmd!("CACHEASIDE.PEEK", key)).read().status == "hit"
    }
}

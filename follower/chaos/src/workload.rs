//! Writers that never invalidate, and readers that load what the cache lacks.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard, RwLock};
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use testkit::{Reply, Router};

use crate::database::{Address, Session};
use crate::history::{History, Read, Sighting, now};
use crate::schema::{Key, Row};

pub const WRITERS: usize = 3;
pub const READERS: usize = 3;
const AFTER_ERROR: Duration = Duration::from_millis(20);
/// What a fault may make Redis say.
const REFUSALS: [&str; 8] =
    ["ASK", "CLUSTERDOWN", "LOADING", "MASTERDOWN", "MOVED", "READONLY", "TRYAGAIN", "UNBLOCKED"];

/// What the clients share.
pub struct World {
    pub database: Mutex<Address>,
    pub redis: Mutex<Vec<u16>>,
    history: Mutex<History>,
    /// Versions come from one counter, so that none comes again after a failover has lost it.
    pub last_version: AtomicU64,
    pub commits: AtomicU64,
    pub commands: AtomicU64,
    pub writers_rest: AtomicBool,
    /// Shared by the writers that are in a transaction.
    writing: RwLock<()>,
    pub is_over: AtomicBool,
}

impl World {
    pub fn new(database: Address, redis: Vec<u16>) -> Self {
        Self {
            database: database.into(),
            redis: redis.into(),
            history: Mutex::default(),
            last_version: 0.into(),
            commits: 0.into(),
            commands: 0.into(),
            writers_rest: false.into(),
            writing: RwLock::default(),
            is_over: false.into(),
        }
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap()
    }

    /// Waits for the transactions that are under way.
    pub fn wait_for_writers(&self) {
        drop(self.writing.write().unwrap());
    }
}

pub struct Client<'a> {
    world: &'a World,
    rng: Rng,
    session: Option<Session>,
    router: Option<Router>,
}

impl<'a> Client<'a> {
    pub fn new(world: &'a World, seed: u64) -> Self {
        Self { world, rng: Rng::with_seed(seed), session: None, router: None }
    }

    /// Each row has one writer, so its versions rise in the order of their commits.
    pub fn keep_writing(mut self, writer: usize) {
        let world = self.world;
        while !world.is_over.load(SeqCst) {
            let writing = world.writing.read().unwrap();
            if !world.writers_rest.load(SeqCst) {
                self.write(writer);
            }
            drop(writing);
            sleep(Duration::from_millis(self.rng.u64(..60)));
        }
    }

    pub fn keep_reading(mut self) {
        while !self.world.is_over.load(SeqCst) {
            for _ in 0..8 {
                let key = Key::random(&mut self.rng);
                let options = ["", "", "", "NOSTALE", "BLOCK 10", "EARLY"][self.rng.usize(..6)];
                // A slow load is overtaken by a commit and its invalidation.
                let delay = Duration::from_millis(if self.rng.u8(..20) == 0 { self.rng.u64(..40) } else { 0 });
                self.get(key, options, delay);
            }
            sleep(Duration::from_millis(self.rng.u64(..30)));
        }
    }

    fn write(&mut self, writer: usize) -> Option<()> {
        // The connection comes first: a version from before a failover must not reach the new primary.
        self.in_database(|_| Some(()))?;
        let version = self.world.last_version.fetch_add(1, SeqCst) + 1;
        let count = [1, 1, 2, 5][self.rng.usize(..4)];
        let rows = std::iter::repeat_with(|| Row::random(&mut self.rng)).filter(|row| row.0 % WRITERS == writer);
        let rows = Vec::from_iter(rows.take(count));
        let changes = String::from_iter(rows.iter().map(|row| match (row.table(), row.id(), self.rng.u8(..10)) {
            (table, id, 0) => {
                format!("DELETE FROM {table} WHERE id = {id}; INSERT INTO {table} VALUES ({id}, {version});")
            }
            (table, id, _) => format!("UPDATE {table} SET version = {version} WHERE id = {id};"),
        }));
        if self.rng.u8(..20) == 0 {
            return self.in_database(|session| session.run(&format!("BEGIN; {changes} ROLLBACK")));
        }
        self.in_database(|session| session.run(&format!("BEGIN; {changes} COMMIT")))?;
        let by = now();
        self.world.history().sightings.extend(rows.into_iter().map(|row| Sighting { row, version, by }));
        self.world.commits.fetch_add(1, SeqCst);
        Some(())
    }

    /// Reads a key, and loads it if asked to.
    pub fn get(&mut self, key: Key, options: &str, delay: Duration) -> Option<()> {
        let token = self.read(key, format!("CACHEASIDE.GET {key} LEASE 2000 {options}"))?.token?;
        let ending = match self.select(key.row) {
            Some(version) => format!("CACHEASIDE.SET {key} {version} TOKEN {token} {}", key.options(version)),
            None => format!("CACHEASIDE.RELEASE {key} {token}"),
        };
        sleep(delay);
        self.in_redis(key, ending).map(drop)
    }

    /// `None` if it got no answer.
    pub fn peek(&mut self, key: Key) -> Option<()> {
        self.read(key, format!("CACHEASIDE.PEEK {key}")).map(drop)
    }

    fn read(&mut self, key: Key, command: String) -> Option<testkit::Read> {
        let asked = now();
        let reply = self.in_redis(key, command)?.read();
        let answered = now();
        if let Some(value) = &reply.value {
            let version = str::from_utf8(value).unwrap().parse().unwrap();
            let (is_hit, age) = (reply.status == "hit", Duration::from_millis(reply.age as u64));
            self.world.history().reads.push(Read { key, version, is_hit, age, asked, answered });
        }
        Some(reply)
    }

    fn select(&mut self, row: Row) -> Option<u64> {
        let version = self.in_database(|session| session.version(row))?;
        let by = now();
        self.world.history().sightings.push(Sighting { row, version, by });
        Some(version)
    }

    fn in_database<T>(&mut self, work: impl FnOnce(&mut Session) -> Option<T>) -> Option<T> {
        let address = *self.world.database.lock().unwrap();
        self.session = self.session.take().or_else(|| address.connect());
        let result = self.session.as_mut().and_then(work);
        if result.is_none() {
            self.session = None;
            sleep(AFTER_ERROR);
        }
        result
    }

    fn in_redis(&mut self, key: Key, command: String) -> Option<Reply> {
        let router = self.router.get_or_insert_with(|| Router::new(self.world.redis.lock().unwrap().clone()));
        match router.try_run(key.to_string(), &command) {
            Ok(reply) if !reply.is_error() => {
                self.world.commands.fetch_add(1, SeqCst);
                return Some(reply);
            }
            Ok(reply) => assert!(REFUSALS.iter().any(|code| reply.error().starts_with(code)), "{command}: {reply:?}"),
            Err(_) => {}
        }
        self.router = None;
        sleep(AFTER_ERROR);
        None
    }
}

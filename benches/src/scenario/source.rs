//! The database behind the cache: SQLite rows with a version, reached through a pool of connections.

use std::{
    sync::{
        Condvar, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::Result;
use rusqlite::OptionalExtension;

const CONNECTIONS: usize = 16;

pub struct Source {
    database: Mutex<rusqlite::Connection>,
    /// Loads are let in by ticket, so the pool is fair.
    tickets: AtomicUsize,
    finished: Mutex<usize>,
    turn: Condvar,
    first_load_ended: std::sync::OnceLock<Instant>,
}

impl Source {
    pub fn new(rows: usize) -> Result<Self> {
        let database = rusqlite::Connection::open_in_memory()?;
        database.execute_batch(&format!(
            "CREATE TABLE users (id INTEGER PRIMARY KEY, version INTEGER NOT NULL);
             WITH RECURSIVE ids(id) AS (SELECT 0 UNION ALL SELECT id + 1 FROM ids LIMIT {rows})
             INSERT INTO users SELECT id, 0 FROM ids;"
        ))?;
        Ok(Self {
            database: Mutex::new(database),
            tickets: AtomicUsize::new(0),
            finished: Mutex::new(0),
            turn: Condvar::new(),
            first_load_ended: std::sync::OnceLock::new(),
        })
    }

    /// The row's version when the load got its connection. The answer then takes `time` to arrive.
    pub fn load(&self, id: usize, time: Duration) -> Result<Option<u32>> {
        let ticket = self.tickets.fetch_add(1, Relaxed);
        let full = |finished: &mut usize| ticket >= *finished + CONNECTIONS;
        drop(self.turn.wait_while(self.finished.lock().unwrap(), full));

        let version = self.query("SELECT version FROM users WHERE id = ?", id);
        sleep(time);

        *self.finished.lock().unwrap() += 1;
        self.turn.notify_all();
        self.first_load_ended.get_or_init(Instant::now);
        version
    }

    /// Changes the row, and returns its new version.
    pub fn write(&self, id: usize) -> Result<Option<u32>> {
        let update = "UPDATE users SET version = version + 1 WHERE id = ? RETURNING version";
        self.query(update, id)
    }

    pub fn first_load_ended(&self) -> Option<Instant> {
        self.first_load_ended.get().copied()
    }

    fn query(&self, sql: &str, id: usize) -> Result<Option<u32>> {
        let database = self.database.lock().unwrap();
        let mut statement = database.prepare_cached(sql)?;
        Ok(statement.query_row([id as i64], |row| row.get(0)).optional()?)
    }
}

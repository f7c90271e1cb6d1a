//! A contender's own Redis: it is filled, and must then be emptied key by key.

use std::cell::RefCell;
use std::thread::sleep;
use std::time::{Duration, Instant};

use testkit::{Conn, PATIENCE, Server, cmd};

const FILL: &str = "for id = tonumber(ARGV[1]), ARGV[2] - 1 do \
                        redis.call('CACHEASIDE.SET', 'item:' .. id, 'old', 'FORCE', 'EX', '3600') end";

pub struct Cache {
    connection: RefCell<Conn>,
    pub server: Server,
}

impl Cache {
    pub fn start() -> Self {
        let server = Server::start();
        Self { connection: server.connect().into(), server }
    }

    /// Caches a value for each of these rows.
    pub fn fill(&self, first: u64, rows: u64) {
        const STEP: u64 = 100_000;
        let mut connection = self.connection.borrow_mut();
        for start in (first..first + rows).step_by(STEP as usize) {
            let reply = connection.run(cmd!("EVAL", FILL, 0, start, (start + STEP).min(first + rows)));
            assert!(reply.is_nil(), "filling the cache: {reply:?}");
        }
        assert_eq!(connection.run("DBSIZE").int(), rows as i64, "keys in the cache");
        connection.run("CONFIG RESETSTAT").ok();
    }

    /// Gives the instant at which the last key was found gone. It fails unless INVALIDATE removed them all.
    pub fn wait_until_empty(&self) -> Instant {
        let mut connection = self.connection.borrow_mut();
        let (mut left, mut changed) = (i64::MAX, Instant::now());
        while left > 0 {
            sleep(Duration::from_millis(2));
            let now = connection.run("DBSIZE").int();
            if now < left {
                (left, changed) = (now, Instant::now());
            }
            assert!(changed.elapsed() < PATIENCE, "{left} keys were never invalidated");
        }
        let is_purge = |name: &String| name.eq_ignore_ascii_case("cmdstat_cacheaside.purge");
        assert!(!connection.info("commandstats").0.keys().any(is_purge), "keys were purged, not invalidated");
        let stats = connection.info("stats");
        assert_eq!(stats.int("expired_keys") + stats.int("evicted_keys"), 0, "keys went by themselves");
        changed
    }

    pub fn monitor(&self) -> Monitor {
        let mut connection = self.server.connect();
        connection.run("MONITOR").ok();
        Monitor(connection)
    }
}

pub struct Monitor(Conn);

impl Monitor {
    /// When the server next invalidated the row's key, by its own stamp, in Unix seconds.
    pub fn invalidated(&mut self, id: u64) -> f64 {
        let (command, start) = (format!("\"CACHEASIDE.INVALIDATE\" \"item:{id}\""), Instant::now());
        loop {
            let line = self.0.recv().status();
            if line.ends_with(&command) {
                return line.split(' ').next().unwrap().parse().unwrap();
            }
            assert!(start.elapsed() < PATIENCE, "item:{id} was never invalidated");
        }
    }
}

//! Faults within one server.

use std::thread;
use std::time::Duration;

use testkit::{Conn, cmd, eventually};

use super::Injector;
use crate::history::{Ack, Call, Edge, Force, Invalidation, Scope, Time, now};

/// Between nodes the module counts on clocks that agree within five seconds.
const SKEW_SECONDS: i64 = 2;

impl Injector<'_> {
    fn any_primary(&mut self) -> usize {
        let primaries = self.deployment.primaries();
        self.rng.choice(primaries).expect("a primary")
    }

    /// This kills waiters too.
    pub(super) fn kill_connections(&mut self) {
        let (node, from) = (self.any_primary(), now());
        let mut conn = self.connect(node);
        eventually("a client is killed", || conn.run("CLIENT KILL TYPE normal").int() > 0);
        self.opened(Edge::EndsLeases, from);
    }

    /// Lowers `maxmemory` below what is in use, until keys are evicted or writes are refused.
    pub(super) fn evict(&mut self, policy: &str) {
        let (node, from) = (self.any_primary(), now());
        let mut conn = self.connect(node);
        conn.run(cmd!("CONFIG", "SET", "maxmemory-policy", policy)).ok();
        let casualties = |conn: &mut Conn| match policy {
            "noeviction" => conn.info("errorstats").0.remove("errorstat_OOM"),
            _ => conn.info("stats").0.remove("evicted_keys"),
        };
        let before = casualties(&mut conn);
        eventually("memory runs short", || {
            let memory = conn.info("memory");
            let used = memory.int("used_memory") - memory.int("mem_not_counted_for_evict");
            let limit = used - 100 * conn.run("DBSIZE").int();
            conn.run(cmd!("CONFIG", "SET", "maxmemory", limit)).ok();
            self.dwell();
            casualties(&mut conn) != before
        });
        conn.run("CONFIG SET maxmemory 0").ok();
        // Under noeviction nothing may vanish, but what answers OOM fences first.
        let edge = match policy {
            "noeviction" => Edge::EndsLeases,
            _ => Edge::Evicts,
        };
        self.opened(edge, from);
    }

    pub(super) fn flush(&mut self) {
        let (primaries, sent) = (self.deployment.primaries(), now());
        let flushes = ["FLUSHALL", "FLUSHALL ASYNC", "FLUSHDB", "FLUSHDB ASYNC"];
        let flush = self.rng.choice(flushes).expect("a command");
        for &node in &primaries {
            self.connect(node).run(flush).ok();
        }
        self.opened(Edge::ForgetsEntries, sent);
        let (node, done) = (self.deployment.port(primaries[0]), now());
        self.history.invalidations.push(Invalidation {
            scope: Scope::Everything,
            call: Call { node, sent, done },
            force: Force::Delete,
            version: None,
            ack: Ack::Confirmed,
        });
    }

    /// Leases, holds and waiters run out in a pause, when the module may replicate nothing.
    pub(super) fn pause_writes(&mut self) {
        let (node, from) = (self.any_primary(), now());
        let mut conn = self.connect(node);
        conn.run("CLIENT PAUSE 400 WRITE").ok();
        thread::sleep(Duration::from_millis(300));
        self.audit_filter(node);
        // A write, and so answered only after the pause.
        conn.run("PUBLISH nobody listens").int();
        self.opened(Edge::Pauses, from);
    }

    /// Moves a primary's wall clock away, and later back again.
    pub(super) fn jump_clock(&mut self, direction: i64) {
        let (node, from) = (self.any_primary(), now());
        let seconds = match self.deployment.nodes().len() {
            1 => self.rng.choice([10, 60, 3_600]).expect("a jump"),
            _ => SKEW_SECONDS,
        };
        for offset in [direction * seconds, 0] {
            self.deployment.set_clock(node, offset);
            self.dwell();
        }
        self.clock_has_jumped = true;
        // Each direction has a step forward, at which everything may run out early.
        self.opened(Edge::ForgetsEntries, from);
        self.opened(Edge::EndsLeases, from);
    }

    pub(super) fn restart_from_rdb(&mut self) {
        let since = now();
        self.connect(0).run("SAVE").ok();
        let from = self.crash_and_restart();
        let node = self.deployment.port(0);
        self.opened(Edge::Loses { node, since }, from);
    }

    pub(super) fn restart_from_aof(&mut self, preamble: &str) {
        self.start_aof(preamble);
        self.crash_and_restart();
        self.stop_aof();
    }

    /// The server writes its AOF before it replies, so from now on `kill -9` loses nothing that it confirmed.
    pub(super) fn start_aof(&self, preamble: &str) {
        let mut conn = self.connect(0);
        conn.run(cmd!("CONFIG", "SET", "aof-use-rdb-preamble", preamble)).ok();
        conn.run("CONFIG SET appendonly yes").ok();
        eventually("the AOF is rewritten", || {
            let info = conn.info("persistence");
            info.int("aof_rewrite_in_progress") + info.int("aof_rewrite_scheduled") == 0
        });
        assert_eq!(conn.info("persistence").text("aof_last_bgrewrite_status"), "ok");
        conn.run("CONFIG REWRITE").ok();
    }

    pub(super) fn stop_aof(&self) {
        let mut conn = self.connect(0);
        conn.run("CONFIG SET appendonly no").ok();
        conn.run("CONFIG REWRITE").ok();
    }

    /// Gives the time of the crash.
    pub(super) fn crash_and_restart(&mut self) -> Time {
        self.dwell();
        let from = now();
        self.deployment.kill(0);
        self.deployment.restart(0);
        self.handed_over(from, now());
        from
    }
}

//! The programs that are compared, each with a Redis of its own.

use std::fs::{self, File};
use std::process::{Child, Command};

use followkit::follower::{Follower, peak_memory};
use followkit::mysql::MySql;
use tempfile::NamedTempFile;
use testkit::{SIGCONT, SIGSTOP, eventually, process};

use crate::cache::Cache;
use crate::database::Database;

/// The heap is small, as its memory is compared. `DEBEZIUM_OPTIONS` adds to these, or overrides them.
const JVM: &str = "-Xmx128m -XX:+UseSerialGC -Dorg.slf4j.simpleLogger.defaultLogLevel=warn";

pub struct Contender {
    program: Program,
    pub cache: Cache,
}

enum Program {
    Follower(Follower),
    Debezium(Debezium),
}

impl Contender {
    pub fn follower(database: &Database) -> Self {
        let cache = Cache::start();
        let (source, redis) = (database.url(), cache.server.url());
        let rules = format!("source = '{source}'\nredis = '{redis}'\n[tables.items]\nkeys = ['item:{{id}}']");
        Self { program: Program::Follower(Follower::start(rules)), cache }
    }

    pub fn debezium(database: &Database) -> Self {
        let Database::MySql(_, database) = database else { panic!("only Debezium's connector for MySQL is set up") };
        let cache = Cache::start();
        Self { program: Program::Debezium(Debezium::start(database, cache.server.port())), cache }
    }

    pub fn freeze(&self) {
        self.signal(SIGSTOP);
    }

    pub fn thaw(&self) {
        self.signal(SIGCONT);
    }

    pub fn peak_megabytes(&self) -> f64 {
        let pid = match &self.program {
            Program::Follower(follower) => follower.pid(),
            Program::Debezium(debezium) => debezium.child.id(),
        };
        peak_memory(pid) as f64 / 1e6
    }

    fn signal(&self, signal: i32) {
        match &self.program {
            Program::Follower(follower) => follower.signal(signal),
            Program::Debezium(debezium) => process::signal(&debezium.child, signal),
        }
    }
}

struct Debezium {
    child: Child,
    log: NamedTempFile,
}

impl Debezium {
    fn start(database: &MySql, redis_port: u16) -> Self {
        let classpath = std::env::var("DEBEZIUM_CLASSPATH").expect("run this through follower/bench/run");
        let options = format!("{JVM} {}", std::env::var("DEBEZIUM_OPTIONS").unwrap_or_default());
        let log = NamedTempFile::new().unwrap();
        let output = File::options().append(true).open(log.path()).unwrap();
        let mut java = Command::new("java");
        java.args(options.split_whitespace());
        java.args([format!("-Ddatabase.port={}", database.port()), format!("-Dredis.port={redis_port}")]);
        java.args(["-cp", &classpath, "bench.Invalidator"]).stdout(output.try_clone().unwrap()).stderr(output);
        let debezium = Self { child: process::spawn(java).expect("starting java"), log };
        let readers =
            "SELECT COUNT(*) FROM information_schema.processlist WHERE user = 'root' AND command LIKE 'Binlog%'";
        let mut session = database.connect();
        eventually("Debezium reads the binlog", || session.one::<u64>(readers) > 0);
        debezium
    }
}

impl Drop for Debezium {
    fn drop(&mut self) {
        _ = self.child.kill().and_then(|()| self.child.wait());
        if std::thread::panicking() {
            eprintln!("output of Debezium:\n{}", fs::read_to_string(self.log.path()).unwrap_or_default());
        }
    }
}

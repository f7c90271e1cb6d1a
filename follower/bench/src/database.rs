//! The database, and the writes that are measured.

use followkit::mysql::{Flavour, MySql, Session};
use followkit::postgres::{Client, Postgres};

/// Rows in `numbers`, and so in each of the large statements.
const STEP: u64 = 10_000;

pub enum Database {
    MySql(Session, MySql),
    Postgres(Box<Client>, Postgres),
}

impl Database {
    pub fn mysql(flavour: Flavour) -> Self {
        let redo_log = match flavour {
            Flavour::MariaDb => "--innodb-log-file-size=256M",
            _ => "--innodb-redo-log-capacity=1G",
        };
        // A reader that is frozen must keep its connection.
        let server =
            MySql::start_with(flavour, &[redo_log, "--innodb-buffer-pool-size=1G", "--net-write-timeout=3600"]);
        Self::MySql(server.connect(), server)
    }

    pub fn postgres() -> Self {
        let server = Postgres::start();
        Self::Postgres(server.connect().into(), server)
    }

    pub fn with_items(mut self, rows: u64) -> Self {
        let numbers = Vec::from_iter((0..STEP).map(|number| format!("({number})")));
        self.run(&format!(
            "CREATE TABLE items (id BIGINT PRIMARY KEY, name VARCHAR(64), price INT, stock INT);
             CREATE TABLE numbers (n INT PRIMARY KEY); INSERT INTO numbers VALUES {}",
            numbers.join(",")
        ));
        self.insert(0, rows);
        self
    }

    pub fn url(&self) -> String {
        match self {
            Self::MySql(_, server) => server.url() + "?ssl-mode=disabled",
            Self::Postgres(_, server) => server.url(),
        }
    }

    pub fn run(&mut self, sql: &str) {
        match self {
            Self::MySql(session, _) => session.run(sql),
            Self::Postgres(client, _) => client.batch_execute(sql).unwrap(),
        }
    }

    /// In one transaction.
    pub fn insert(&mut self, first: u64, rows: u64) {
        self.run("BEGIN");
        for start in (first..first + rows).step_by(STEP as usize) {
            self.run(&format!("INSERT INTO items SELECT {start} + n, CONCAT('Item number ', n), n, 0 FROM numbers"));
        }
        self.run("COMMIT");
    }

    pub fn update_in_large_transactions(&mut self, rows: u64) {
        for start in (0..rows).step_by(STEP as usize) {
            self.run(&format!("UPDATE items SET stock = stock + 1 WHERE id >= {start} AND id < {}", start + STEP));
        }
    }

    /// They are not synced to disk one by one, only so that the backlog is written sooner.
    pub fn update_one_by_one(&mut self, rows: u64) {
        let (before, after_each, after) = match self {
            Self::MySql(..) => (
                "SET @sync = @@sync_binlog; SET GLOBAL sync_binlog = 0, GLOBAL innodb_flush_log_at_trx_commit = 0",
                "",
                "SET GLOBAL sync_binlog = @sync, GLOBAL innodb_flush_log_at_trx_commit = 1",
            ),
            // Only flushed WAL is sent, so the last commit is synced.
            Self::Postgres(..) => (
                "SET synchronous_commit = off",
                "; COMMIT",
                "RESET synchronous_commit; UPDATE numbers SET n = n WHERE n = 0",
            ),
        };
        self.run(before);
        for ids in Vec::from_iter(0..rows).chunks(500) {
            self.run(&Vec::from_iter(ids.iter().map(|&id| update(id) + after_each)).join(";"));
        }
        self.run(after);
    }
}

pub fn update(id: u64) -> String {
    format!("UPDATE items SET stock = stock + 1 WHERE id = {id}")
}

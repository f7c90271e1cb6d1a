//! The database, and the writes that are measured.

use followkit::mysql::{Flavour, MySql, Session};

/// Rows in `numbers`, and so in each of the large statements.
const STEP: u64 = 10_000;

pub struct Database {
    session: Session,
    server: MySql,
}

impl Database {
    pub fn start(flavour: Flavour, rows: u64) -> Self {
        // A reader that is frozen must keep its connection.
        let mut options = vec!["--innodb-buffer-pool-size=1G", "--net-write-timeout=3600"];
        options.push(match flavour {
            Flavour::MariaDb => "--innodb-log-file-size=1G",
            _ => "--innodb-redo-log-capacity=1G",
        });
        let server = MySql::start_with(flavour, &options);
        let mut database = Self { session: server.connect(), server };
        let numbers = Vec::from_iter((0..STEP).map(|number| format!("({number})")));
        database.run(&format!(
            "CREATE TABLE items (id BIGINT PRIMARY KEY, name VARCHAR(64), price INT, stock INT);
             CREATE TABLE numbers (n INT PRIMARY KEY); INSERT INTO numbers VALUES {}",
            numbers.join(",")
        ));
        database.insert(0, rows);
        database
    }

    pub fn url(&self) -> String {
        self.server.url() + "?ssl-mode=disabled"
    }

    pub fn port(&self) -> u16 {
        self.server.port()
    }

    /// Debezium logs in as `root`.
    pub fn is_read_by_root(&self) -> bool {
        let sql = "SELECT COUNT(*) FROM information_schema.processlist WHERE user = 'root' AND command LIKE 'Binlog%'";
        self.server.connect().one::<u64>(sql) > 0
    }

    pub fn run(&mut self, sql: &str) {
        self.session.run(sql);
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

    /// They are not synced to disk, only so that the backlog is written sooner.
    pub fn update_one_by_one(&mut self, rows: u64) {
        self.run("SET @sync = @@sync_binlog; SET GLOBAL sync_binlog = 0, GLOBAL innodb_flush_log_at_trx_commit = 0");
        for ids in Vec::from_iter(0..rows).chunks(500) {
            self.run(&Vec::from_iter(ids.iter().copied().map(update)).join(";"));
        }
        self.run("SET GLOBAL sync_binlog = @sync, GLOBAL innodb_flush_log_at_trx_commit = 1");
    }
}

pub fn update(id: u64) -> String {
    format!("UPDATE items SET stock = stock + 1 WHERE id = {id}")
}

//! Which server this is, how it is set up, and where its binlog ends.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use mysql_async::Row;
use url::Url;

use super::connection::{Connection, field};
use super::position::{File, Position};

const VARIABLES: &str = "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('version', 'server_uuid', 'server_id', \
    'log_bin', 'binlog_format', 'binlog_row_metadata', 'binlog_row_image', 'binlog_order_commits', 'gtid_mode', \
    'binlog_storage_engine', 'lower_case_table_names', 'innodb_native_foreign_keys', 'read_only', 'wsrep_on', \
    'binlog_transaction_compression', 'log_replica_updates', \
    'group_replication_group_name', 'group_replication_single_primary_mode')";

/// How to learn that a commit is visible.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    Gtid,
    Marker,
    Snapshot,
}

/// As it was when it was read.
#[derive(Clone)]
pub struct Server {
    pub identity: String,
    url: Url,
    variables: HashMap<String, String>,
}

impl Server {
    pub async fn find(url: &Url) -> Result<(Self, Connection)> {
        let mut connection = Connection::open(url).await?;
        let rows = connection.rows(VARIABLES).await?;
        let variables: HashMap<String, String> = rows
            .iter()
            .map(|row| Ok((field(row, 0)?, field::<Option<String>>(row, 1)?.unwrap_or_default())))
            .collect::<Result<_>>()?;
        let identity = match variables.get("server_uuid") {
            Some(uuid) => uuid.clone(),
            // MariaDB has no UUID, and servers that were never replicas often share an id. What one applies as a
            // replica is by default not in its binlog, so after a time as one it counts as another server.
            None => {
                let sql = "SELECT CONCAT(@@server_id, '-', \
                           CRC32(CONCAT_WS(' ', @@hostname, @@port, @@datadir, @@gtid_slave_pos)))";
                field(&connection.row(sql).await?, 0)?
            }
        };
        Ok((Self { identity, url: url.clone(), variables }, connection))
    }

    /// One more connection, which a proxy or a name in DNS might have sent elsewhere.
    pub async fn connect(&self) -> Result<Connection> {
        let (found, connection) = Self::find(&self.url).await?;
        ensure!(found.identity == self.identity, "the source leads to another server");
        Ok(connection)
    }

    /// Whether a new connection still comes here.
    pub async fn is_current(&self) -> Result<bool> {
        let (found, connection) = Self::find(&self.url).await?;
        connection.close().await;
        Ok(found.identity == self.identity)
    }

    /// Empty if this server has no such variable.
    pub fn variable(&self, name: &str) -> &str {
        self.variables.get(name).map_or("", String::as_str)
    }

    pub fn is_mariadb(&self) -> bool {
        !self.variables.contains_key("server_uuid")
    }

    pub fn wait(&self) -> Wait {
        match self.variable("gtid_mode") {
            _ if self.is_mariadb() => Wait::Snapshot,
            "ON" => Wait::Gtid,
            _ => Wait::Marker,
        }
    }

    /// MySQL 9.6 logs the rows that a foreign key changes, unless it is told to leave them to InnoDB.
    pub fn logs_cascades(&self) -> bool {
        self.variable("innodb_native_foreign_keys") == "OFF"
    }

    /// A table's or database's name, such that equal names are the same one.
    pub fn fold(&self, name: &str) -> String {
        if self.variable("lower_case_table_names") == "0" { name.into() } else { name.to_lowercase() }
    }

    pub async fn binlog_status(&self, connection: &mut Connection) -> Result<Row> {
        let has_old_words = self.is_mariadb() || self.variable("version").starts_with("8.0.");
        let sql = if has_old_words { "SHOW MASTER STATUS" } else { "SHOW BINARY LOG STATUS" };
        connection.rows(sql).await?.pop().context("the database keeps no binlog")
    }

    pub async fn head(&self, connection: &mut Connection) -> Result<Position> {
        let row = self.binlog_status(connection).await?;
        let file = File::named(&field::<String>(&row, 0)?)?;
        Ok(Position { server: self.identity.clone(), file, created: 0, byte: field(&row, 1)? })
    }

    /// Whether it takes changes from another server now. One whose replication has been stopped does not.
    pub async fn is_replicating(&self, connection: &mut Connection) -> Result<bool> {
        let (sql, threads) = if self.is_mariadb() {
            ("SHOW ALL SLAVES STATUS", ["Slave_IO_Running", "Slave_SQL_Running"])
        } else {
            ("SHOW REPLICA STATUS", ["Replica_IO_Running", "Replica_SQL_Running"])
        };
        let is_running = |row: &Row, thread| !field::<String>(row, thread).is_ok_and(|state| state == "No");
        Ok(connection.rows(sql).await?.iter().any(|row| threads.iter().any(|&thread| is_running(row, thread))))
    }
}

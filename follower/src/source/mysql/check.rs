//! The tests of `check`: each fault comes with what mends it.

use anyhow::Result;

use super::catalog::{Catalog, Table, TableName};
use super::connection::{Connection, database, error_code, field, identifier, literal};
use super::probe::{MARKER_TABLE, marker_write};
use super::scan::Plan;
use super::server::{Server, Wait};
use super::stream::Stream;
use crate::config::Config;
use crate::rules::Rule;
use crate::source::Fault;

pub async fn check(config: &Config) -> Result<Vec<Fault>> {
    let (server, mut connection) = Server::find(&config.source).await?;
    let user: String = field(&connection.row("SELECT CURRENT_USER()").await?, 0)?;
    let (name, host) = user.rsplit_once('@').unwrap_or((&user, "%"));
    let user = format!("{}@{}", identifier(name), identifier(host));
    let catalog = Catalog::read(&mut connection, config, &server).await?;

    let mut check = Check { config, connection, server, user, faults: Vec::new() };
    check.settings();
    let is_replica = check.role().await?;
    if check.server.variable("log_bin") == "ON" && !is_replica {
        check.binlog(&catalog).await?;
    }
    if check.server.wait() == Wait::Marker {
        check.marker().await?;
    }
    check.tables(&catalog);
    check.scans(&catalog).await?;
    check.connection.close().await;
    Ok(check.faults)
}

struct Check<'a> {
    config: &'a Config,
    connection: Connection,
    server: Server,
    user: String,
    faults: Vec<Fault>,
}

impl Check<'_> {
    fn fault(&mut self, rule: Option<&Rule>, problem: impl Into<String>, mend: impl Into<String>) {
        self.faults.push(Fault { line: rule.map(|rule| rule.line), ..Fault::new(problem).mend(mend) });
    }

    fn survivable(&mut self, rule: &Rule, problem: String, mend: impl Into<String>) {
        self.faults.push(Fault { line: Some(rule.line), ..Fault::new(problem).mend(mend).survivable() });
    }

    fn set(&self, variable: &str, value: &str) -> String {
        if self.server.is_mariadb() {
            format!("SET GLOBAL {variable} = '{value}'; -- and {variable}={value} in the server's configuration")
        } else {
            format!("SET PERSIST {variable} = '{value}';")
        }
    }

    fn require(&mut self, variable: &str, value: &str, why: &str) {
        let found = self.server.variable(variable);
        if found.is_empty() {
            let problem = format!("the database has no {variable}");
            self.fault(None, problem, "upgrade to MySQL 8.4 or MariaDB 10.11, or later");
        } else if found != value {
            self.fault(None, format!("{variable} is {found}, so {why}"), self.set(variable, value));
        }
    }

    fn settings(&mut self) {
        if self.server.variable("log_bin") != "ON" {
            let mend = "put log_bin=binlog in the server's configuration, with no skip-log-bin, and restart it";
            self.fault(None, "the database keeps no binlog", mend);
        }
        if !self.server.is_mariadb() && self.server.variable("log_replica_updates") == "OFF" {
            let problem = "log_replica_updates is OFF, so the binlog would not show a time spent as a replica";
            self.fault(None, problem, "put log_replica_updates=ON in the server's configuration, and restart it");
        }
        if !self.server.variable("binlog_storage_engine").is_empty() {
            let mend = "take binlog_storage_engine out of the server's configuration, and restart it";
            self.fault(None, "the binlog is kept in a storage engine, and not in files of events", mend);
        }
        self.require("binlog_format", "ROW", "the binlog does not show each row");
        self.require("binlog_row_metadata", "FULL", "the binlog does not name the columns");
        if self.server.wait() == Wait::Marker {
            self.require("binlog_order_commits", "ON", "without GTIDs nothing tells when a commit is visible");
        }
    }

    /// Whether it is a replica.
    async fn role(&mut self) -> Result<bool> {
        let privilege = if self.server.is_mariadb() { "SLAVE MONITOR" } else { "REPLICATION CLIENT" };
        let outcome = self.server.is_replicating(&mut self.connection).await;
        let mend = "point source at the primary";
        let is_replica = self.granted(outcome, privilege)? == Some(true);
        if is_replica {
            self.fault(None, "the database is a replica, so it may be any time behind", mend);
        } else if self.server.variable("read_only") != "OFF" {
            self.fault(None, "the database is read-only, as a replica is", mend);
        }
        let is_in_group = !self.server.variable("group_replication_group_name").is_empty();
        if self.server.variable("wsrep_on") == "ON"
            || (is_in_group && self.server.variable("group_replication_single_primary_mode") == "OFF")
        {
            let problem = "the database is one of several primaries, whose commits reach it late";
            self.fault(None, problem, "follow a database that has one primary");
        }
        Ok(is_replica)
    }

    /// The answer, or a fault if it was refused for want of this privilege.
    fn granted<T>(&mut self, outcome: Result<T>, privilege: &str) -> Result<Option<T>> {
        match outcome {
            Err(error) if matches!(error_code(&error), Some(1045 | 1227)) => {
                let problem = format!("the user lacks the privilege {privilege}");
                if !self.faults.iter().any(|fault| fault.problem == problem) {
                    self.fault(None, problem, format!("GRANT {privilege} ON *.* TO {};", self.user));
                }
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    async fn binlog(&mut self, catalog: &Catalog) -> Result<()> {
        let outcome = self.server.binlog_status(&mut self.connection).await;
        let Some(status) = self.granted(outcome, "REPLICATION CLIENT")? else {
            // It needs the same privilege as reading the binlog does, on MySQL.
            let outcome = self.connection.rows("SHOW BINLOG EVENTS LIMIT 0").await;
            return self.granted(outcome, "REPLICATION SLAVE").map(drop);
        };
        let head = self.server.head(&mut self.connection).await?;
        let outcome = Stream::open(&self.server, head).await;
        self.granted(outcome, "REPLICATION SLAVE")?;

        let (only, ignored): (String, String) = (field(&status, 2)?, field(&status, 3)?);
        let mut needed: Vec<_> = catalog.tables.keys().map(|table| table.database.clone()).collect();
        needed.extend(database(&self.config.source).filter(|_| self.server.wait() == Wait::Marker));
        needed.sort();
        needed.dedup();
        for name in needed {
            let has = |list: &str| list.split(',').any(|listed| self.server.fold(listed) == self.server.fold(&name));
            let mend = match only.is_empty() {
                true if has(&ignored) => format!("take binlog_ignore_db={name} out of the server's configuration"),
                false if !has(&only) => format!("put binlog_do_db={name} in the server's configuration"),
                _ => continue,
            };
            self.fault(None, format!("the binlog leaves out the database {name:?}"), mend + ", and restart it");
        }
        Ok(())
    }

    async fn marker(&mut self) -> Result<()> {
        let why = "without GTIDs the follower writes to a marker table, to learn when commits are visible";
        let (Some(database), Some(write)) = (database(&self.config.source), marker_write(self.config)) else {
            self.fault(None, format!("{why}, but the source names no database for it"), "end the URL with /database");
            return Ok(());
        };
        let table = TableName { database, table: MARKER_TABLE.into() };
        let create = format!(
            "CREATE TABLE IF NOT EXISTS {table} (name VARCHAR(191) PRIMARY KEY, writes BIGINT NOT NULL) ENGINE=InnoDB; \
             GRANT SELECT, INSERT, UPDATE ON {table} TO {};",
            self.user
        );
        if let Err(error) = self.connection.rows(&format!("EXPLAIN {write}")).await {
            match error_code(&error) {
                None => return Err(error),
                // That it is read-only has been said.
                Some(1290) => {}
                Some(_) => self.fault(None, format!("{why}, but cannot: {error}"), create),
            }
            return Ok(());
        }
        let sql = format!(
            "SELECT 1 FROM information_schema.tables WHERE table_schema = CONVERT({} USING utf8mb4) \
             AND table_name = '{MARKER_TABLE}' AND engine = 'InnoDB'",
            literal(&self.server.fold(&table.database))
        );
        if self.connection.rows(&sql).await?.is_empty() {
            self.fault(None, format!("{why}, which must be InnoDB"), format!("ALTER TABLE {table} ENGINE=InnoDB;"));
        }
        Ok(())
    }

    fn tables(&mut self, catalog: &Catalog) {
        for (rule, name) in self.config.rules.iter().zip(&catalog.rule_tables) {
            match name {
                Some(name) => self.rule(rule, name, catalog),
                None => {
                    let problem = format!("the table {:?} is in no database", rule.table);
                    self.fault(Some(rule), problem, "end the source's URL with /database");
                }
            }
        }
        for (name, table) in &catalog.tables {
            if matches!(table, Table::Denied) && catalog.rules_of(name).next().is_none() {
                let problem = format!("changes cascade from {name}, whose own foreign keys the user may not read");
                self.fault(None, problem, format!("GRANT SELECT ON {name} TO {};", self.user));
            }
        }
    }

    /// Tries the query of each filter's scan, for a rule that is otherwise sound.
    async fn scans(&mut self, catalog: &Catalog) -> Result<()> {
        for (rule, name) in self.config.rules.iter().zip(&catalog.rule_tables) {
            let (Some(filter), Some(name)) = (&rule.filter, name) else { continue };
            let is_sound = |(index, column): (usize, &String)| {
                let column = catalog.column(name, column);
                column.is_some_and(|it| !it.is_generated && rule.check_column(index, it.kind, "").is_none())
            };
            if !rule.columns.iter().enumerate().all(is_sound) {
                continue;
            }
            let tried = match Plan::make(&mut self.connection, rule, name, catalog, &self.server).await {
                Ok(plan) => self.connection.rows(&plan.query(None, 0)).await,
                Err(error) => Err(error),
            };
            let fault = match tried {
                Ok(_) => continue,
                Err(error) if matches!(error_code(&error), Some(1142 | 1143)) => {
                    Fault::new(format!("`filter` scans {name}, but the user may not read it"))
                        .mend(format!("GRANT SELECT ON {name} TO {};", self.user))
                }
                Err(error) => error.downcast()?,
            };
            self.faults.push(Fault { line: Some(filter.line), ..fault.survivable() });
        }
        Ok(())
    }

    fn rule(&mut self, rule: &Rule, name: &TableName, catalog: &Catalog) {
        let (problem, mend) = match &catalog.tables[name] {
            Table::Missing => {
                return self.survivable(rule, format!("there is no table {name}"), "correct its name, or create it");
            }
            Table::Denied => (
                format!("the user may not read {name}, or there is no such table"),
                format!("GRANT SELECT ON {name} TO {};", self.user),
            ),
            Table::Unlogged(what) => (
                format!("{name} is {what}, whose changes are not logged"),
                "write the rule for the tables that hold its rows".into(),
            ),
            Table::Logged { .. } if name.table == MARKER_TABLE => {
                (format!("{name} is the follower's own"), "remove the rule".into())
            }
            Table::Logged { columns, .. } => {
                let names: Vec<_> = columns.iter().map(|column| identifier(&column.name)).collect();
                return (0..rule.columns.len()).for_each(|index| self.column(rule, index, name, catalog, &names));
            }
        };
        self.fault(Some(rule), problem, mend);
    }

    fn column(&mut self, rule: &Rule, index: usize, table: &TableName, catalog: &Catalog, names: &[String]) {
        let name = identifier(&rule.columns[index]);
        match catalog.column(table, &rule.columns[index]) {
            None => {
                self.survivable(
                    rule,
                    format!("{table} has no column {name}"),
                    format!("use one of {}", names.join(", ")),
                );
            }
            Some(column) if column.is_generated => {
                let problem = format!("{name} of {table} is a generated column, which the binlog may leave out");
                self.survivable(rule, problem, "use the columns that it is made from");
            }
            Some(column) => {
                self.faults.extend(rule.check_column(index, column.kind, &column.type_name));
                let is_left_out = match self.server.variable("binlog_row_image") {
                    "MINIMAL" => true,
                    "NOBLOB" => column.type_name.ends_with("blob") || column.type_name.ends_with("text"),
                    _ => false,
                };
                if is_left_out && !column.is_in_primary_key {
                    let problem =
                        format!("binlog_row_image leaves out {name} of {table}, which is not in its primary key");
                    self.survivable(rule, problem, self.set("binlog_row_image", "FULL"));
                }
            }
        }
    }
}

//! An ordinary connection, for queries.

use std::cell::RefCell;
use std::collections::HashMap;

use anyhow::{Context, Result};
use tokio::task::JoinHandle;
use tokio_postgres::config::SslMode;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, NoTls, Row, Statement};

use super::address::{APPLICATION, Address, in_time};

/// Its own commits wait for no standby, and it gives way to a migration that holds a lock.
const SETTINGS: &str = "SET search_path = pg_catalog, pg_temp; SET synchronous_commit = local; SET lock_timeout = '2s'; \
                        SET default_transaction_isolation = 'read committed'; SET default_transaction_read_only = off; \
                        SET jit = off; SET plan_cache_mode = force_generic_plan";

pub struct Sql {
    client: Client,
    statements: RefCell<HashMap<&'static str, Statement>>,
    connection: JoinHandle<Result<(), tokio_postgres::Error>>,
}

impl Sql {
    pub async fn connect(address: &Address) -> Result<Self> {
        let mut config = tokio_postgres::Config::new();
        config.user(&address.user).password(&address.password).dbname(&address.database);
        // The socket has TLS already, if it is to have any.
        config.application_name(APPLICATION).ssl_mode(SslMode::Disable);
        let login = config.connect_raw(address.connect().await?, NoTls);
        let (client, connection) = in_time(login).await.context("cannot log in to PostgreSQL")?;
        let sql = Self { client, statements: RefCell::default(), connection: tokio::spawn(connection) };
        sql.execute(SETTINGS).await?;
        Ok(sql)
    }

    pub async fn execute(&self, statements: &str) -> Result<()> {
        in_time(self.client.batch_execute(statements)).await
    }

    pub async fn rows(&self, query: &'static str, parameters: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>> {
        let prepared = self.statements.borrow().get(query).cloned();
        let statement = match prepared {
            Some(statement) => statement,
            None => {
                let statement = in_time(self.client.prepare(query)).await?;
                self.statements.borrow_mut().insert(query, statement.clone());
                statement
            }
        };
        in_time(self.client.query(&statement, parameters)).await
    }

    pub async fn row(&self, query: &'static str, parameters: &[&(dyn ToSql + Sync)]) -> Result<Row> {
        self.rows(query, parameters).await?.pop().context("PostgreSQL gave no row")
    }
}

impl Drop for Sql {
    /// It would otherwise wait for ever on a server that has gone silent.
    fn drop(&mut self) {
        self.connection.abort();
    }
}

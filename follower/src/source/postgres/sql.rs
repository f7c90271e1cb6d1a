//! An ordinary connection, for queries.

use std::cell::RefCell;
use std::collections::HashMap;

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use tokio::task::JoinHandle;
use tokio_postgres::config::SslMode;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, NoTls, Row, SimpleQueryMessage, SimpleQueryRow, Statement};

use super::address::{APPLICATION, Address, in_time};
use crate::check::mistake;

/// Its own commits wait for no standby, and it gives way to a migration that holds a lock.
const SETTINGS: &str = "SET search_path = pg_catalog, pg_temp; SET synchronous_commit = local; SET lock_timeout = '2s'; \
                        SET default_transaction_isolation = 'read committed'; SET default_transaction_read_only = off; \
                        SET jit = off; SET plan_cache_mode = force_generic_plan";

/// A wrong password, an unknown user or host, an unknown database, and no right to connect to it.
const REFUSED_LOGIN: [&str; 4] = ["28P01", "28000", "3D000", "42501"];

pub struct Sql {
    client: Client,
    statements: RefCell<HashMap<&'static str, Statement>>,
    connection: Task,
}

impl Sql {
    pub async fn connect(address: &Address) -> Result<Self> {
        let mut config = tokio_postgres::Config::new();
        config.user(&address.user).password(&address.password).dbname(&address.database);
        // The socket has TLS already, if it is to have any.
        config.application_name(APPLICATION).ssl_mode(SslMode::Disable);
        let login = config.connect_raw(address.connect().await?, NoTls);
        let (client, connection) = match in_time(login).await.context("cannot log in to PostgreSQL") {
            Err(error) if is_refused_login(&error) => return Err(mistake(error)),
            outcome => outcome?,
        };
        let sql = Self { client, statements: RefCell::default(), connection: Task(tokio::spawn(connection)) };
        sql.execute(SETTINGS).await?;
        Ok(sql)
    }

    /// Says goodbye, so that the server logs no broken connection.
    pub async fn close(self) {
        let Self { client, mut connection, .. } = self;
        drop(client);
        _ = in_time(&mut connection.0).await;
    }

    /// When the server started, to the microsecond. It tells a server from its standbys, which share its identifier.
    pub async fn server(&self) -> Result<String> {
        Ok(self.row("SELECT extract(epoch FROM pg_postmaster_start_time())::text", &[]).await?.get(0))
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

    /// The values are as the log has them: written by their types' output functions.
    pub async fn each_text_row(&self, query: &str, mut take: impl FnMut(&SimpleQueryRow) -> Result<()>) -> Result<()> {
        in_time(async {
            let mut messages = std::pin::pin!(self.client.simple_query_raw(query).await?);
            while let Some(message) = messages.try_next().await? {
                if let SimpleQueryMessage::Row(row) = message {
                    take(&row)?;
                }
            }
            anyhow::Ok(())
        })
        .await
    }

    pub async fn row(&self, query: &'static str, parameters: &[&(dyn ToSql + Sync)]) -> Result<Row> {
        self.rows(query, parameters).await?.pop().context("PostgreSQL gave no row")
    }
}

/// Drives the connection.
struct Task(JoinHandle<Result<(), tokio_postgres::Error>>);

impl Drop for Task {
    /// It would otherwise wait for ever on a server that has gone silent.
    fn drop(&mut self) {
        self.0.abort();
    }
}

fn is_refused_login(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref().and_then(tokio_postgres::Error::code);
    code.is_some_and(|code| REFUSED_LOGIN.contains(&code.code()))
}

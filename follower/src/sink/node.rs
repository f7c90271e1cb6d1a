//! A connection to one server. It is never made again: an error ends the session.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result};
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionAddr, FromRedisValue, IntoConnectionInfo, Pipeline,
    RedisConnectionInfo, TlsCertificates, Value,
};

use crate::config::Login;

const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    /// Reads `host:port` as a cluster writes it. With no host, it is that of the node that wrote it.
    pub fn parse(text: &str, writer: &Self) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        Some(Self { host: if host.is_empty() { &writer.host } else { host }.to_owned(), port: port.parse().ok()? })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}

#[derive(Clone)]
pub struct Node {
    pub address: Address,
    connection: MultiplexedConnection,
}

impl Node {
    pub async fn connect(address: &Address, login: &Login, tls: Option<&TlsCertificates>) -> Result<Self> {
        let Address { host, port } = address.clone();
        let mut settings = RedisConnectionInfo::default().set_db(login.database.into()).set_skip_set_lib_name();
        if let Some(user) = &login.user {
            settings = settings.set_username(user);
        }
        if let Some(password) = &login.password {
            settings = settings.set_password(password);
        }
        let place = match tls {
            Some(_) => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
            None => ConnectionAddr::Tcp(host, port),
        };
        let info = place.into_connection_info()?;
        let info = info.set_redis_settings(settings).set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let client = match tls {
            Some(certificates) => Client::build_with_tls(info, certificates.clone())?,
            None => Client::open(info)?,
        };
        let limits =
            AsyncConnectionConfig::new().set_connection_timeout(Some(TIMEOUT)).set_response_timeout(Some(TIMEOUT));
        let connection = client.get_multiplexed_async_connection_with_config(&limits).await;
        Ok(Self { connection: connection.with_context(|| format!("Redis at {address}"))?, address: address.clone() })
    }

    pub async fn ask<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        command.query_async(&mut self.connection.clone()).await.with_context(|| self.name())
    }

    /// A reply for each command. Those that the server refused are among them.
    pub async fn send(&self, pipeline: &Pipeline) -> Result<Vec<Value>> {
        if pipeline.is_empty() {
            return Ok(Vec::new());
        }
        self.connection.clone().send_packed_commands(pipeline, 0, pipeline.len()).await.with_context(|| self.name())
    }

    /// A field of HELLO's reply, which needs no rights.
    pub async fn hello(&self, field: &str) -> Result<String> {
        let mut fields: HashMap<String, Value> = self.ask(redis::cmd("HELLO").arg(2)).await?;
        Ok(String::from_redis_value(fields.remove(field).with_context(|| format!("HELLO gives no {field}"))?)?)
    }

    pub fn name(&self) -> String {
        format!("Redis at {}", self.address)
    }
}

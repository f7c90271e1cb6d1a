//! Where the server is, and the socket to it. Both the queries and the log go through one of these.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use pgwire_replication::protocol::framing::write_ssl_request;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;
use url::{Host, Url};

use super::tls::{Mode, Tls};
use crate::config::{decoded, unknown_option};
use crate::deadline::limited;
use crate::source::Fault;

/// `synchronous_standby_names` is matched against it.
pub const APPLICATION: &str = "cacheaside-follow";

/// How long the server may take over anything that waits for nobody.
const PATIENCE: Duration = Duration::from_secs(10);

const OPTIONS: &str = "host, user, password, sslmode, sslrootcert, sslcert or sslkey";

pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

pub struct Address {
    /// Or the directory of a Unix socket.
    host: String,
    port: u16,
    pub user: String,
    pub password: Vec<u8>,
    pub database: String,
    tls: Tls,
}

impl Address {
    pub fn parse(url: &Url) -> Result<Self> {
        let mut address = Self {
            host: match url.host() {
                Some(Host::Ipv6(ip)) => ip.to_string(),
                _ => decoded(url.host_str().unwrap_or("localhost")),
            },
            port: url.port().unwrap_or(5432),
            user: decoded(url.username()),
            password: percent_decode_str(url.password().unwrap_or_default()).collect(),
            database: decoded(url.path().trim_start_matches('/')),
            tls: Tls::default(),
        };
        for pair in url.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            match name {
                "host" => address.host = decoded(value),
                "user" => address.user = decoded(value),
                "password" => address.password = percent_decode_str(value).collect(),
                "sslmode" => address.tls.mode = Some(Mode::parse(value)?),
                "sslrootcert" => address.tls.roots = Some(decoded(value)),
                "sslcert" => address.tls.certificate = Some(decoded(value)),
                "sslkey" => address.tls.key = Some(decoded(value)),
                _ => return Err(unknown_option(url, name, OPTIONS)),
            }
        }
        ensure!(!address.user.is_empty(), "the source names no user, as in postgres://cache@db/shop");
        if address.database.is_empty() {
            address.database.clone_from(&address.user);
        }
        Ok(address)
    }

    /// Whether the options for TLS agree, and their files can be read.
    pub fn check_tls(&self) -> Result<()> {
        if self.host.starts_with('/') || self.tls.mode() == Mode::Disable {
            return Ok(());
        }
        self.tls.client_config().map(drop)
    }

    pub async fn connect(&self) -> Result<Box<dyn Socket>> {
        let socket = in_time(self.open_socket()).await;
        socket.with_context(|| format!("cannot connect to PostgreSQL at {}, port {}", self.host, self.port))
    }

    async fn open_socket(&self) -> Result<Box<dyn Socket>> {
        if self.host.starts_with('/') {
            return Ok(Box::new(UnixStream::connect(format!("{}/.s.PGSQL.{}", self.host, self.port)).await?));
        }
        let mut tcp = TcpStream::connect((self.host.as_str(), self.port)).await?;
        tcp.set_nodelay(true)?;
        if self.tls.mode() == Mode::Disable {
            return Ok(Box::new(tcp));
        }
        write_ssl_request(&mut tcp).await?;
        match tcp.read_u8().await? {
            b'S' => {
                let connector = TlsConnector::from(Arc::new(self.tls.client_config()?));
                Ok(Box::new(connector.connect(self.host.clone().try_into()?, tcp).await?))
            }
            b'N' if self.tls.mode() == Mode::Prefer => Ok(Box::new(tcp)),
            b'N' => bail!(Fault::new("the server does not offer TLS, and sslmode asks for it")),
            _ => bail!("the server has refused the connection"),
        }
    }
}

pub async fn in_time<T, E: Into<anyhow::Error>>(answer: impl Future<Output = Result<T, E>>) -> Result<T> {
    limited(PATIENCE, answer).await
}

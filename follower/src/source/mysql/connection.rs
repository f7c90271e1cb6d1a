//! A connection to the database: the URL's options, TLS, and queries that cannot hang.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::TryFutureExt;
use mysql_async::prelude::{FromValue, Queryable};
use mysql_async::{ClientIdentity, Conn, DriverError, OptsBuilder, Row, SslOpts};
use url::{Host, Url};

use crate::check::mistake;
use crate::config::{decoded, unknown_option};
use crate::deadline::limited;
use crate::rules::hex;
use crate::source::Fault;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const QUERY_TIMEOUT: Duration = Duration::from_secs(30);

/// An event may be larger than the server's `max_allowed_packet`, up to the protocol's limit.
const MAX_PACKET: usize = 1 << 30;

/// What the queries here rely on, whatever the server's defaults are.
const SESSION: &str = "SET NAMES utf8mb4, autocommit = 1, sql_mode = '', sql_quote_show_create = 1, \
                       sql_select_limit = 18446744073709551615";

/// A wrong password, a host that is not allowed, an account that is expired or locked, and a lack of TLS.
const REFUSED_LOGIN: [u16; 8] = [1045, 1698, 1130, 1820, 1862, 3118, 4151, 3159];

pub struct Connection(Conn);

impl Connection {
    pub async fn open(url: &Url) -> Result<Self> {
        let (tls, is_tls_optional) = tls(url).map_err(mistake)?;
        ensure!(!url.username().is_empty(), Fault::new("the source names no user, as in mysql://cache@db/shop"));
        let host = match url.host().context("the source names no host")? {
            Host::Ipv6(address) => address.to_string(),
            host => host.to_string(),
        };
        let options = OptsBuilder::default()
            .ip_or_hostname(host)
            .tcp_port(url.port().unwrap_or(3306))
            .user(Some(decoded(url.username())))
            .pass(url.password().map(decoded))
            .prefer_socket(false)
            .max_allowed_packet(Some(MAX_PACKET))
            .init(vec![SESSION]);
        let connect = async {
            match Conn::new(options.clone().ssl_opts(tls)).await {
                Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer)) if is_tls_optional => {
                    Conn::new(options).await
                }
                outcome => outcome,
            }
        };
        match limited(CONNECT_TIMEOUT, connect.map_err(plain)).await.context("could not connect to the database") {
            Err(error) if error_code(&error).is_some_and(|code| REFUSED_LOGIN.contains(&code)) => Err(mistake(error)),
            outcome => outcome.map(Self),
        }
    }

    /// The rows of one statement, or of several one after the other.
    pub async fn rows(&mut self, sql: &str) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        self.each_row(sql, |row| rows.push(row)).await?;
        Ok(rows)
    }

    pub async fn each_row(&mut self, sql: &str, mut take: impl FnMut(Row)) -> Result<()> {
        let query = async {
            let mut results = self.0.query_iter(sql).await?;
            while !results.is_empty() {
                results.for_each(&mut take).await?;
            }
            results.drop_result().await
        };
        limited(QUERY_TIMEOUT, query.map_err(plain)).await
    }

    pub async fn row(&mut self, sql: &str) -> Result<Row> {
        self.rows(sql).await?.pop().with_context(|| format!("{sql} gave no row"))
    }

    /// Says goodbye, so that the server logs no aborted connection.
    pub async fn close(self) {
        _ = limited(CONNECT_TIMEOUT, self.0.disconnect()).await;
    }

    pub fn into_inner(self) -> Conn {
        self.0
    }
}

/// The settings for TLS, and whether a server without it will do.
fn tls(url: &Url) -> Result<(Option<SslOpts>, bool)> {
    let [mut mode, mut authority, mut certificate, mut key, mut name] = [const { None }; 5];
    for (option, value) in url.query_pairs() {
        *match &*option {
            "ssl-mode" => &mut mode,
            "ssl-ca" => &mut authority,
            "ssl-cert" => &mut certificate,
            "ssl-key" => &mut key,
            "ssl-name" => &mut name,
            _ => return Err(unknown_option(url, &option, "ssl-mode, ssl-ca, ssl-cert, ssl-key or ssl-name")),
        } = Some(value.into_owned());
    }
    let read = |path: String| std::fs::read(PathBuf::from(&path)).with_context(|| format!("could not read {path}"));
    let mut tls = SslOpts::default().with_danger_tls_hostname_override(name);
    match (certificate, key) {
        (Some(certificate), Some(key)) => {
            tls = tls.with_client_identity(Some(ClientIdentity::new(read(certificate)?.into(), read(key)?.into())));
        }
        (None, None) => {}
        _ => bail!("the source needs both ssl-cert and ssl-key, or neither"),
    }
    let default = if authority.is_some() { "verify_identity" } else { "preferred" };
    let mode = mode.map_or(default.into(), |mode| mode.to_lowercase().replace('-', "_"));
    match (&*mode, authority) {
        ("disabled", None) => Ok((None, true)),
        ("preferred" | "required", None) => Ok((Some(tls.with_danger_accept_invalid_certs(true)), mode == "preferred")),
        ("verify_identity", None) => Ok((Some(tls), false)),
        ("verify_identity", Some(path)) => {
            Ok((Some(tls.with_root_certs(vec![read(path)?.into()]).with_disable_built_in_roots(true)), false))
        }
        ("disabled" | "preferred" | "required", Some(_)) => bail!("ssl-ca needs ssl-mode=verify_identity"),
        _ => bail!("the source's ssl-mode must be disabled, preferred, required or verify_identity"),
    }
}

/// The URL's database.
pub fn database(url: &Url) -> Option<String> {
    Some(decoded(url.path().trim_matches('/'))).filter(|name| !name.is_empty())
}

/// The driver's own wrappers each repeat their cause.
pub fn plain(error: mysql_async::Error) -> anyhow::Error {
    match error {
        mysql_async::Error::Server(error) => error.into(),
        mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer) => {
            mistake(anyhow!("the server does not offer TLS, and ssl-mode asks for it"))
        }
        error => anyhow!("{}", anyhow::Error::from(error).root_cause()),
    }
}

/// The server's number for an error.
pub fn error_code(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<mysql_async::ServerError>().map(|error| error.code)
}

pub fn field<T: FromValue>(row: &Row, index: impl mysql_async::prelude::ColumnIndex) -> Result<T> {
    row.get_opt(index).and_then(Result::ok).context("the database's answer has an unexpected form")
}

pub fn identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// Any text as a literal that needs no escapes.
pub fn literal(text: &str) -> String {
    format!("X'{}'", hex(text.as_bytes()))
}

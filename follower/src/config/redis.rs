//! The fields that say how to reach Redis.

use std::path::Path;

use redis::{ClientTlsConfig, TlsCertificates};
use url::{Host, Url};

use super::address::{self, decoded};
use super::document::{Field, Fields};
use crate::sink::Address;
use crate::source::Fault;

const SCHEMES: &[(&str, &str)] =
    &[("redis", "redis"), ("rediss", "rediss"), ("valkey", "redis"), ("valkeys", "rediss")];

pub struct Redis {
    pub line: usize,
    /// One server, some nodes of a cluster, or Sentinels.
    pub addresses: Vec<Address>,
    pub login: Login,
    /// The name under which the Sentinels know the primary, and the login for the Sentinels themselves.
    pub sentinel: Option<(String, Login)>,
    pub tls: Option<TlsCertificates>,
}

#[derive(Default, PartialEq)]
pub struct Login {
    pub user: Option<String>,
    pub password: Option<String>,
    pub database: u32,
}

impl Redis {
    pub(super) fn parse(fields: &Fields<'_>, directory: &Path) -> Result<Option<Self>, Fault> {
        let items = fields.list("redis");
        let urls = items.iter().map(|item| address::parse(item, SCHEMES)).collect::<Result<Vec<_>, _>>()?;
        let Some(first) = urls.first() else { return Ok(None) };
        let login = login_of(&items[0], first)?;
        let sentinel = sentinel(fields)?;
        let mut addresses = Vec::new();
        for (item, url) in items.iter().zip(&urls) {
            let own = login_of(item, url)?;
            if url.scheme() != first.scheme() || own != login && own != Login::default() {
                return Err(item.fault("has URLs that differ in more than host and port"));
            }
            let host = match url.host().expect("it was checked") {
                Host::Ipv6(address) => address.to_string(),
                host => host.to_string(),
            };
            if host.contains(',') {
                return Err(item.fault("has several hosts in one URL").mend("redis = [\"redis://a\", \"redis://b\"]"));
            }
            addresses.push(Address { host, port: url.port().unwrap_or(if sentinel.is_some() { 26379 } else { 6379 }) });
        }
        let tls = tls(fields, directory, first.scheme() == "rediss")?;
        Ok(Some(Self { line: items[0].line, addresses, login, sentinel, tls }))
    }
}

fn login_of(field: &Field<'_>, url: &Url) -> Result<Login, Fault> {
    if url.query().is_some() || url.fragment().is_some() {
        return Err(field.fault("takes no options after a ? or #").mend("rediss:// is TLS, and /2 is database 2"));
    }
    let database = match url.path().trim_matches('/') {
        "" => 0,
        number => number.parse().map_err(|_| field.fault("must end with the port, or with a database's number"))?,
    };
    let user = Some(decoded(url.username())).filter(|user| !user.is_empty());
    if user.is_some() && url.password().is_none() {
        return Err(field
            .fault("has a user but no password")
            .mend("redis://user:password@host or redis://:password@host"));
    }
    Ok(Login { user, password: url.password().map(decoded), database })
}

fn sentinel(fields: &Fields<'_>) -> Result<Option<(String, Login)>, Fault> {
    let (user, password) = (fields.get("sentinel-user"), fields.get("sentinel-password"));
    let Some(name) = fields.get("sentinel") else {
        return user.or(password).map_or(Ok(None), |field| Err(field.fault("needs `sentinel`, the primary's name")));
    };
    let secret = |field: Field<'_>| Ok(field.whole_variable(field.text()?)?.unwrap_or(field.text()?.to_owned()));
    let login = Login { user: user.map(secret).transpose()?, password: password.map(secret).transpose()?, database: 0 };
    let primary = name.expanded()?;
    if primary.contains("://") {
        return Err(name.fault("is the primary's name, such as \"mymaster\"").mend("list the Sentinels in `redis`"));
    }
    Ok(Some((primary, login)))
}

fn tls(fields: &Fields<'_>, directory: &Path, is_on: bool) -> Result<Option<TlsCertificates>, Fault> {
    let [ca, cert, key] = ["redis-ca", "redis-cert", "redis-key"].map(|name| fields.get(name));
    if !is_on {
        return ca
            .or(cert)
            .or(key)
            .map_or(Ok(None), |field| Err(field.fault("needs a URL that starts with rediss://")));
    }
    let read = |field: Field<'_>| field.pem_file(directory).map(|(_, bytes)| bytes);
    let client_tls = match (cert, key) {
        (Some(cert), Some(key)) => Some(ClientTlsConfig { client_cert: read(cert)?, client_key: read(key)? }),
        (Some(field), None) | (None, Some(field)) => return Err(field.fault("needs both `redis-cert` and `redis-key`")),
        (None, None) => None,
    };
    Ok(Some(TlsCertificates { client_tls, root_cert: ca.map(read).transpose()? }))
}

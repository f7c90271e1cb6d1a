//! The rule file.
//!
//! No error repeats a line of it, or a value that could hold a password.

mod address;
mod document;
mod filter;
mod redis;
mod tables;

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::Path;

use toml::de::DeValue;

pub(crate) use self::address::{decoded, unknown_option};
pub use self::redis::{Login, Redis};
use crate::rules::{self, Rule};
use crate::source::Fault;
use document::Fields;

const FIELDS: &[&str] = &[
    "source",
    "redis",
    "tables",
    "name",
    "metrics",
    "source-ca",
    "redis-ca",
    "redis-cert",
    "redis-key",
    "sentinel",
    "sentinel-user",
    "sentinel-password",
];

/// Short enough for the name of a PostgreSQL slot that is made from it.
const NAME_BYTES: usize = 32;

pub struct Config {
    /// Tells this follower's checkpoint, slot and publication from another's. It has only `a-z`, `0-9` and `_`.
    pub name: String,
    /// With the password, even one from the environment. It must never be printed.
    pub source: url::Url,
    pub source_line: usize,
    pub rules: Vec<Rule>,
    /// A dry run needs none.
    pub redis: Option<Redis>,
    pub metrics: Listen,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Listen {
    Default,
    At(SocketAddr),
    Off,
}

impl std::str::FromStr for Listen {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "off" {
            return Ok(Self::Off);
        }
        let address = match text.trim_start_matches(':').parse() {
            Ok(port) => Some(SocketAddr::from(([127, 0, 0, 1], port))),
            Err(_) => text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next()),
        };
        address.map(Self::At).ok_or("must be a port, an address such as \"127.0.0.1:9739\", or \"off\"")
    }
}

impl Config {
    pub fn read(path: &Path) -> Result<Self, Fault> {
        let bytes = std::fs::read(path).map_err(|error| Fault::new(format!("cannot be read: {error}")))?;
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        Self::parse(&text, path.parent().unwrap_or(path))
    }

    /// The files that it names are looked for in `directory`.
    pub fn parse(text: &str, directory: &Path) -> Result<Self, Fault> {
        let root = document::parse(text)?;
        let fields = Fields::new(text, &root, FIELDS, tables::FIELDS, "belongs under a [tables.NAME] line")?;
        let missing =
            || Fault::new("`source` is missing").mend("source = \"mysql://user:password@host:3306/database\"");
        let field = fields.get("source").ok_or_else(missing)?;
        let mut source = address::source(&field)?;
        if let Some(roots) = fields.get("source-ca") {
            address::trust(&mut source, &roots, directory)?;
        }
        Ok(Self {
            name: name(&fields)?,
            redis: Redis::parse(&fields, directory)?,
            metrics: metrics(&fields)?,
            rules: tables::parse(fields.get("tables"), &source)?,
            source,
            source_line: field.line,
        })
    }

    /// Purging these invalidates all that the rules could.
    pub fn prefixes(&self) -> Vec<&str> {
        rules::covering(self.rules.iter().flat_map(Rule::prefixes))
    }
}

fn name(fields: &Fields<'_>) -> Result<String, Fault> {
    let Some(field) = fields.get("name") else { return Ok("default".into()) };
    let name = field.expanded()?;
    let is_plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    if !is_plain || !(1..=NAME_BYTES).contains(&name.len()) {
        return Err(field.fault(format!("must be 1 to {NAME_BYTES} of the characters a-z, 0-9 and _")));
    }
    Ok(name)
}

fn metrics(fields: &Fields<'_>) -> Result<Listen, Fault> {
    let Some(field) = fields.get("metrics") else { return Ok(Listen::Default) };
    let text = match field.value() {
        DeValue::Boolean(is_on) => return Ok(if *is_on { Listen::Default } else { Listen::Off }),
        DeValue::Integer(port) => port.to_string(),
        _ => field.expanded()?,
    };
    text.parse().map_err(|problem| field.fault(problem))
}

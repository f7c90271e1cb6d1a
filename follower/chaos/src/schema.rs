//! The rows, the keys that cache them, and the rules and policies for both.
//!
//! A row is an id and a version, and its cached value is that version. Each row is cached twice: under `bounded:`,
//! which has `max-lag-ms`, and under `unbounded:`.

use std::fmt;
use std::time::Duration;

use fastrand::Rng;

pub const MAX_LAG: Duration = Duration::from_millis(500);
const IDS: usize = 50;
/// These ids get most of the traffic, for races. The others keep an old value long enough for it to be seen.
const HOT_IDS: usize = 6;

pub const RULES: &str = r#"
[tables.shops]
keys = ["bounded:shops:{id}", "unbounded:shops:{id}"]

[tables.orders]
keys = ["bounded:orders:{id}", "unbounded:orders:{id}"]
version = "version"

[tables.members]
tags = ["members:{id}"]
under = ["bounded:members:", "unbounded:members:"]
"#;

/// Invalidated by key, by key with VERSION, and by tag.
pub const TABLES: [&str; 3] = ["shops", "orders", "members"];

pub fn policies() -> String {
    let (day, lag) = (86_400_000, MAX_LAG.as_millis());
    format!(
        r#"{{"bounded:": {{"ttl-ms": {day}, "max-lag-ms": {lag}, "grace-ms": 200}}, "unbounded:": {{"ttl-ms": {day}}}}}"#
    )
}

pub fn definition(table: &str) -> String {
    let rows = Vec::from_iter((0..IDS).map(|id| format!("({id}, 0)"))).join(", ");
    format!("CREATE TABLE {table} (id BIGINT PRIMARY KEY, version BIGINT NOT NULL); INSERT INTO {table} VALUES {rows}")
}

/// Numbered through all the tables.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Row(pub usize);

impl Row {
    pub const COUNT: usize = IDS * TABLES.len();

    pub fn all() -> impl Iterator<Item = Self> {
        (0..Self::COUNT).map(Self)
    }

    pub fn random(rng: &mut Rng) -> Self {
        let ids = if rng.u8(..5) == 0 { IDS } else { HOT_IDS };
        Self(rng.usize(..TABLES.len()) * IDS + rng.usize(..ids))
    }

    pub fn table(self) -> &'static str {
        TABLES[self.0 / IDS]
    }

    pub fn id(self) -> usize {
        self.0 % IDS
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Key {
    pub row: Row,
    pub is_bounded: bool,
}

impl Key {
    pub fn all() -> impl Iterator<Item = Self> {
        [true, false].into_iter().flat_map(|is_bounded| Row::all().map(move |row| Self { row, is_bounded }))
    }

    pub fn random(rng: &mut Rng) -> Self {
        Self { row: Row::random(rng), is_bounded: rng.bool() }
    }

    /// What a loader adds to its SET.
    pub fn options(self, version: u64) -> String {
        match self.row.table() {
            "orders" => format!("VERSION {version}"),
            "members" => format!("TAG members:{}", self.row.id()),
            _ => String::new(),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}bounded:{}:{}", if self.is_bounded { "" } else { "un" }, self.row.table(), self.row.id())
    }
}

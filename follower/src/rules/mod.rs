//! What a change to a table's row invalidates.

mod changes;
mod filter;
mod format;
mod python;
mod template;

use std::collections::BTreeSet;

pub use changes::Changes;
pub use filter::{Filter, overlap};
pub use template::Template;

use crate::source::Fault;
use crate::value::Kind;

/// The module's limits.
pub const KEY_BYTES: usize = 4096;
pub const TAG_BYTES: usize = 1024;

#[derive(Default)]
pub struct Rule {
    /// MySQL's database, or PostgreSQL's schema. Without it, the URL's database, or `public`.
    pub schema: Option<String>,
    pub table: String,
    pub line: usize,
    /// Those that it needs, in the order in which a row gives them.
    pub columns: Vec<String>,
    pub(crate) keys: Vec<Template>,
    pub(crate) tags: Vec<Template>,
    pub(crate) under: Vec<String>,
    /// An index into `columns`.
    pub(crate) version: Option<usize>,
    pub filter: Option<Filter>,
    /// Whether each change is also described in words, for a dry run.
    pub is_traced: bool,
}

impl Rule {
    /// Whether the rule says how to write its column of this index, given what the database says that it is.
    ///
    /// If not, a source gives the column as unknown.
    pub fn check_column(&self, index: usize, kind: Kind, type_name: &str) -> Option<Fault> {
        let column = &self.columns[index];
        let subject = format!("column {column} of {} ({type_name})", self.name());
        if self.version == Some(index) && kind != Kind::Integer {
            return Some(Fault {
                line: Some(self.line),
                problem: format!("{subject} cannot be the version, which is an integer"),
                mend: Some("name an integer column, or leave `version` out".into()),
                is_survivable: true,
            });
        }
        self.keys.iter().chain(&self.tags).find_map(|template| {
            let (problem, mend) = template.formats_of(index).find_map(|format| format.misfit(column, kind))?;
            Some(Fault {
                line: Some(template.line),
                ..Fault::new(format!("{subject} {problem}")).mend(mend).survivable()
            })
        })
    }

    /// As the rule file has it.
    pub fn name(&self) -> String {
        self.schema.as_ref().map_or_else(|| self.table.clone(), |schema| format!("{schema}.{}", self.table))
    }

    /// Purging these invalidates all that the rule could.
    pub fn prefixes(&self) -> impl Iterator<Item = &str> {
        self.keys.iter().map(Template::prefix).chain(self.under.iter().map(String::as_str))
    }

    /// What decides its invalidations, in no particular order.
    pub fn clauses(&self) -> impl Iterator<Item = String> {
        let keys = self.keys.iter().map(|key| ("key", &key.text));
        let tags = self.tags.iter().map(|tag| ("tag", &tag.text));
        let under = self.under.iter().map(|prefix| ("under", prefix));
        let version = self.version.map(|index| ("version", &self.columns[index]));
        keys.chain(tags).chain(under).chain(version).map(|(field, text)| format!("{}\0{field}\0{text}", self.name()))
    }
}

/// The fewest prefixes that cover these.
pub fn covering<'a>(prefixes: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let mut sorted = Vec::from_iter(BTreeSet::from_iter(prefixes));
    sorted.dedup_by(|longer, shorter| longer.starts_with(*shorter));
    sorted
}

/// The index of a column, which is added if it is new.
pub(crate) fn index_of(columns: &mut Vec<String>, name: &str) -> usize {
    columns.iter().position(|column| column == name).unwrap_or_else(|| {
        columns.push(name.to_owned());
        columns.len() - 1
    })
}

/// Bytes as one line of text.
pub fn printable(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok(text) => format!("{text:?}"),
        Err(_) => format!("\"{}\"", bytes.escape_ascii()),
    }
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes
        .iter()
        .flat_map(|byte| [byte >> 4, byte & 15])
        .map(|digit| b"0123456789abcdef"[digit as usize] as char)
        .collect()
}

pub(crate) fn sha256(bytes: &[u8]) -> String {
    hex(&<sha2::Sha256 as sha2::Digest>::digest(bytes))
}

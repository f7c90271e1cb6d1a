//! A rule's existence filters, and the keys that a scanned row puts in them.

use std::time::Duration;

use anyhow::{Result, bail};

use super::template::Filled;
use super::{Rule, Template};
use crate::value::Value;

pub struct Filter {
    pub line: usize,
    /// One for each filter. None starts with another.
    pub prefixes: Vec<String>,
    pub ttl: Duration,
    pub error_rate: f64,
}

impl Rule {
    pub fn filter_prefixes(&self) -> &[String] {
        self.filter.as_ref().map_or(&[], |filter| &filter.prefixes)
    }

    /// The indexes of the columns that a scan must read.
    pub fn scanned_columns(&self) -> Vec<usize> {
        let is_used = |column: &usize| self.filtered_keys().any(|key| key.formats_of(*column).next().is_some());
        (0..self.columns.len()).filter(is_used).collect()
    }

    /// The keys that name no column, and so may be cached even if there is no row.
    pub fn add_fixed_keys(&self, keys: &mut Vec<Vec<u8>>) {
        keys.extend(self.filtered_keys().filter(|key| !key.has_columns()).map(|key| key.head().into()));
    }

    /// It fails where the row's change would be a purge, since a filter without the key would hide the row.
    pub fn add_keys_of(&self, row: &[Value<'_>], keys: &mut Vec<Vec<u8>>) -> Result<()> {
        for template in self.filtered_keys().filter(|key| key.has_columns()) {
            match template.key(row) {
                Filled::Name(key) => keys.push(key),
                Filled::Nothing => {}
                Filled::Unknown(_) => bail!("a row has a value of which {:?} can make no key", template.text),
            }
        }
        Ok(())
    }

    fn filtered_keys(&self) -> impl Iterator<Item = &Template> {
        self.keys.iter().filter(|key| self.filter_prefixes().iter().any(|prefix| overlap(prefix, key.prefix())))
    }
}

/// Whether a key could start with both.
pub fn overlap(one: &str, other: &str) -> bool {
    one.starts_with(other) || other.starts_with(one)
}

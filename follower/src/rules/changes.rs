//! A set of invalidations.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::template::Filled;
use super::{Rule, TAG_BYTES, Template, printable};
use crate::value::Value;

/// What a key costs in a hash table and then in a pipeline, beyond its bytes.
const OVERHEAD: usize = 64;

/// The keys, tags and prefixes to invalidate.
#[derive(Default)]
pub struct Changes {
    plain: HashSet<Vec<u8>>,
    /// A key may be plain as well: neither command does all that the other does.
    versioned: HashMap<Vec<u8>, u64>,
    tags: HashSet<Vec<u8>>,
    prefixes: BTreeSet<String>,
    /// The first reason for each table's purge.
    doubts: BTreeMap<String, String>,
    trace: Vec<String>,
    rows: u64,
    bytes: usize,
}

impl Changes {
    /// An insert has no old row, and a delete no new one.
    pub fn row(&mut self, rule: &Rule, old: Option<&[Value<'_>]>, new: Option<&[Value<'_>]>) {
        if !rule.is_traced {
            return self.add_row(rule, old, new);
        }
        let mut own = Self::default();
        own.add_row(rule, old, new);
        own.describe(match (old, new) {
            (None, _) => format!("insert {}", rule.name()),
            (_, None) => format!("delete {}", rule.name()),
            _ => format!("update {}", rule.name()),
        });
        self.append(own);
    }

    /// Any row of the table may have changed.
    pub fn doubt(&mut self, rule: &Rule, why: &str) {
        let mut own = Self::default();
        own.purge(rule, rule.prefixes(), why);
        if rule.is_traced {
            own.describe(format!("doubt {} ({})", rule.name(), crate::check::one_line(why)));
        }
        self.append(own);
    }

    pub fn append(&mut self, other: Self) {
        other.plain.into_iter().for_each(|key| self.add_key(key, None));
        other.versioned.into_iter().for_each(|(key, version)| self.add_key(key, Some(version)));
        other.tags.into_iter().for_each(|tag| self.add_tag(tag));
        other.trace.into_iter().for_each(|line| self.add_line(line));
        self.prefixes.extend(other.prefixes);
        self.doubts.extend(other.doubts);
        self.rows += other.rows;
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn keys(&self) -> impl Iterator<Item = (&[u8], Option<u64>)> {
        let plain = self.plain.iter().map(|key| (&key[..], None));
        plain.chain(self.versioned.iter().map(|(key, version)| (&key[..], Some(*version))))
    }

    pub fn tags(&self) -> impl Iterator<Item = &[u8]> {
        self.tags.iter().map(Vec::as_slice)
    }

    pub fn prefixes(&self) -> impl Iterator<Item = &str> {
        self.prefixes.iter().map(String::as_str)
    }

    /// Each table that is purged, and why.
    pub fn doubts(&self) -> &BTreeMap<String, String> {
        &self.doubts
    }

    /// A line for each change to a traced rule's table.
    pub fn trace(&self) -> &[String] {
        &self.trace
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    fn add_row(&mut self, rule: &Rule, old: Option<&[Value<'_>]>, new: Option<&[Value<'_>]>) {
        self.rows += 1;
        let version = raised_version(rule, old, new);
        for template in &rule.keys {
            // A key with no column is shared by all rows, whose versions say nothing of each other.
            let version = version.filter(|_| template.has_columns());
            for (filled, is_new) in fill_both(template, Template::key, old, new) {
                match filled {
                    Filled::Name(key) => self.add_key(key, version.filter(|_| is_new)),
                    Filled::Nothing => {}
                    Filled::Unknown(why) => self.purge(rule, [template.prefix()], why),
                }
            }
        }
        for template in &rule.tags {
            for (filled, _) in fill_both(template, Template::fill, old, new) {
                match filled {
                    Filled::Name(tag) if tag.len() <= TAG_BYTES => self.add_tag(tag),
                    // No entry can carry a longer one.
                    Filled::Name(_) | Filled::Nothing => {}
                    Filled::Unknown(why) => self.purge(rule, rule.under.iter().map(String::as_str), why),
                }
            }
        }
    }

    fn add_key(&mut self, key: Vec<u8>, version: Option<u64>) {
        let (bytes, count) = (key.len() + OVERHEAD, self.plain.len() + self.versioned.len());
        match version {
            None => _ = self.plain.insert(key),
            Some(version) => {
                let highest = self.versioned.entry(key).or_default();
                *highest = version.max(*highest);
            }
        }
        self.bytes += bytes * (self.plain.len() + self.versioned.len() - count);
    }

    fn add_tag(&mut self, tag: Vec<u8>) {
        let bytes = tag.len() + OVERHEAD;
        if self.tags.insert(tag) {
            self.bytes += bytes;
        }
    }

    fn add_line(&mut self, line: String) {
        self.bytes += line.len() + OVERHEAD;
        self.trace.push(line);
    }

    fn purge<'a>(&mut self, rule: &Rule, prefixes: impl IntoIterator<Item = &'a str>, why: &str) {
        self.prefixes.extend(prefixes.into_iter().map(str::to_owned));
        self.doubts.entry(rule.name()).or_insert_with(|| why.to_owned());
    }

    fn describe(&mut self, change: String) {
        let keys = self.keys().map(|(key, version)| match version {
            Some(version) => format!("key {} version {version}", printable(key)),
            None => format!("key {}", printable(key)),
        });
        let tags = self.tags().map(|tag| format!("tag {}", printable(tag)));
        let prefixes = self.prefixes().map(|prefix| format!("prefix {prefix:?}"));
        let mut names: Vec<_> = keys.chain(tags).chain(prefixes).collect();
        names.sort();
        self.add_line(format!("{change}: {}", if names.is_empty() { "nothing".into() } else { names.join(", ") }));
    }
}

/// The new row's name, and the old row's if that differs. Each says whether it is the new one.
fn fill_both(
    template: &Template,
    fill: fn(&Template, &[Value<'_>]) -> Filled,
    old: Option<&[Value<'_>]>,
    new: Option<&[Value<'_>]>,
) -> impl Iterator<Item = (Filled, bool)> {
    let new = new.map(|row| fill(template, row));
    let old = old.map(|row| fill(template, row)).filter(|old| Some(old) != new.as_ref());
    new.map(|filled| (filled, true)).into_iter().chain(old.map(|filled| (filled, false)))
}

/// VERSION keeps a value that has that version already, so it is not for an update that left the version alone.
fn raised_version(rule: &Rule, old: Option<&[Value<'_>]>, new: Option<&[Value<'_>]>) -> Option<u64> {
    let version_of = |row: &[Value<'_>]| match row[rule.version?] {
        Value::Integer(version) => u64::try_from(i64::try_from(version).ok()?).ok(),
        _ => None,
    };
    let version = version_of(new?)?;
    old.is_none_or(|old| version_of(old).is_some_and(|before| before < version)).then_some(version)
}

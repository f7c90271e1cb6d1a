//! Text with columns in braces, such as `shop:{id}`.

use anyhow::{Context, Result, bail, ensure};

use super::format::Format;
use super::{KEY_BYTES, index_of, sha256};
use crate::value::Value;

/// The start of every key of the Spring client.
const SPRING: &str = "cacheaside:";

pub struct Template {
    pub text: String,
    pub line: usize,
    head: String,
    fields: Vec<Field>,
}

struct Field {
    column: usize,
    format: Format,
    /// The text up to the next field.
    after: String,
}

#[derive(Debug, PartialEq)]
pub enum Filled {
    Name(Vec<u8>),
    /// Nothing can be cached for this row.
    Nothing,
    /// Why there is no telling.
    Unknown(&'static str),
}

impl Template {
    /// Adds the columns that it names to `columns`.
    pub fn parse(text: &str, line: usize, columns: &mut Vec<String>) -> Result<Self> {
        let mut template = Self { text: text.to_owned(), line, head: String::new(), fields: Vec::new() };
        let mut rest = text;
        while let Some(at) = rest.find(['{', '}']) {
            template.push(&rest[..at]);
            rest = &rest[at..];
            if rest.starts_with("{{") || rest.starts_with("}}") {
                template.push(&rest[..1]);
                rest = &rest[2..];
            } else if let Some(quoted) = rest.strip_prefix("{'") {
                let (literal, after) = quoted.split_once("'}").context("has a {' with no '}")?;
                template.push(literal);
                rest = after;
            } else {
                ensure!(rest.starts_with('{'), "has a }} that closes nothing. Write }}}} for the character itself");
                let (field, after) = rest[1..].split_once('}').context("has a { that is not closed")?;
                template.fields.push(Field::parse(field, columns)?);
                rest = after;
            }
        }
        template.push(rest);
        ensure!(!text.is_empty(), "is empty");
        refuse_slips(text, template.has_columns())?;
        Ok(template)
    }

    /// What every name that it makes starts with. PURGE takes a `*` at the end for a mistake.
    pub fn prefix(&self) -> &str {
        self.head.trim_end_matches('*')
    }

    pub fn head(&self) -> &str {
        &self.head
    }

    pub fn has_columns(&self) -> bool {
        !self.fields.is_empty()
    }

    pub(super) fn formats_of(&self, column: usize) -> impl Iterator<Item = &Format> {
        self.fields.iter().filter(move |field| field.column == column).map(|field| &field.format)
    }

    pub(super) fn fill(&self, row: &[Value<'_>]) -> Filled {
        let mut name = Vec::with_capacity(self.text.len() + 16);
        name.extend(self.head.as_bytes());
        for field in &self.fields {
            match &row[field.column] {
                Value::Unknown => return Filled::Unknown("the log does not show a column that the rule needs"),
                Value::Null if field.format.skips_null => return Filled::Nothing,
                value => {
                    if field.format.write(value, &field.after, &mut name).is_none() {
                        return Filled::Unknown("a value does not fit its column's format");
                    }
                }
            }
            name.extend(field.after.as_bytes());
        }
        Filled::Name(name)
    }

    /// The module takes no key over its limit, but the Spring client caches such a one under its digest.
    pub(super) fn key(&self, row: &[Value<'_>]) -> Filled {
        match self.fill(row) {
            Filled::Name(key) if key.len() > KEY_BYTES => match self.head.split_once("::") {
                _ if !self.head.starts_with(SPRING) => Filled::Nothing,
                Some((cache, "" | "SimpleKey [")) => Filled::Name(format!("{cache}::sha256:{}", sha256(&key)).into()),
                _ => Filled::Unknown("a key is too long, and there is no telling where its Spring cache's prefix ends"),
            },
            filled => filled,
        }
    }

    fn push(&mut self, literal: &str) {
        self.fields.last_mut().map_or(&mut self.head, |field| &mut field.after).push_str(literal);
    }
}

/// These would make keys that no client uses, and nothing else would show it.
fn refuse_slips(text: &str, has_columns: bool) -> Result<()> {
    // Whoever has used the way out has thought about it.
    if text.contains("{'") {
        return Ok(());
    }
    if let Some(sign) = ['$', '#'].into_iter().find(|sign| text.contains(&format!("{sign}{{"))) {
        bail!("has a {sign} before a column, which would be part of the key. Write {{'{sign}'}} if that is meant");
    }
    if !has_columns && text.contains("{{") {
        bail!(
            "names no column, since {{{{ and }}}} stand for braces. Write {{id}} for a column, {{{{{{id}}}}}} for a \
             column as a cluster's hash tag, or {{'{{tag}}'}} for a fixed hash tag"
        );
    }
    if !has_columns && text.contains(['#', '$', '<', '%', '?', '｛']) {
        bail!("names no column. Write {{id}} for one, or {{'{text}'}} if it is fixed text");
    }
    if text.split(',').skip(1).any(|rest| rest.split('{').next().is_some_and(|literal| literal.contains(':'))) {
        bail!("looks like a list. Give each item quotes of its own, or write {{','}} for a comma that is meant");
    }
    Ok(())
}

impl Field {
    fn parse(text: &str, columns: &mut Vec<String>) -> Result<Self> {
        let (name, format) = text.split_once(':').unwrap_or((text, ""));
        let name = name.trim().trim_matches(['`', '"']);
        ensure!(!name.is_empty(), "has braces with no column's name in them");
        ensure!(!name.contains('{'), "has a {{ inside another. A column as a cluster's hash tag is {{{{{{id}}}}}}");
        Ok(Self { column: index_of(columns, name), format: Format::parse(format)?, after: String::new() })
    }
}

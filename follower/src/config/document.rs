//! TOML's values, each with its line.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use rustls::pki_types::pem::{PemObject, SectionKind};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::source::Fault;

pub fn parse(text: &str) -> Result<DeTable<'_>, Fault> {
    DeTable::parse(text).map(Spanned::into_inner).map_err(|error| {
        let line = error.span().map(|span| line_at(text, span.start));
        let typed = line.and_then(|line| text.lines().nth(line - 1)).unwrap_or_default();
        // The error's own display would show the line, and so perhaps a password.
        Fault {
            line,
            mend: hint(typed).map(Into::into),
            ..Fault::new(format!("this is not TOML: {}", error.message()))
        }
    })
}

fn hint(line: &str) -> Option<&'static str> {
    if line.contains(['“', '”', '‘', '’']) {
        Some("replace the curly quotes with straight ones")
    } else if line.contains(|character: char| character.is_whitespace() && !character.is_ascii()) {
        Some("replace the non-breaking or wide space with a plain one")
    } else if line.contains('\\') || line.matches('"').count() % 2 == 1 && line.matches('"').count() > 1 {
        Some("put text that has \\ or \" in 'single quotes'")
    } else {
        None
    }
}

fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
}

/// A named value.
#[derive(Clone)]
pub struct Field<'a> {
    pub name: &'a str,
    pub line: usize,
    file: &'a str,
    value: &'a DeValue<'a>,
}

/// A table's fields, all of them known ones.
pub struct Fields<'a>(BTreeMap<&'static str, Field<'a>>);

impl<'a> Fields<'a> {
    /// `foreign` are the fields of another kind of table, and `advice` says where those go.
    pub fn new(
        file: &'a str,
        table: &'a DeTable<'a>,
        known: &[&'static str],
        foreign: &[&str],
        advice: &str,
    ) -> Result<Self, Fault> {
        let mut fields = BTreeMap::new();
        for field in entries(file, table) {
            let typed = field.name.to_lowercase().replace('_', "-");
            let Some(name) = known.iter().find(|name| **name == typed) else {
                if foreign.contains(&typed.as_str()) {
                    return Err(field.fault(advice));
                }
                let meant = known.iter().min_by_key(|name| strsim::damerau_levenshtein(name, &typed));
                return Err(field.fault("is not a field").mend(
                    match meant.filter(|name| strsim::damerau_levenshtein(name, &typed) <= 2) {
                        Some(name) => format!("write `{name}`"),
                        None => format!("the fields here are {}", known.join(", ")),
                    },
                ));
            };
            if fields.insert(*name, field.clone()).is_some() {
                return Err(field.fault("is given twice"));
            }
        }
        Ok(Self(fields))
    }

    pub fn get(&self, name: &str) -> Option<Field<'a>> {
        self.0.get(name).cloned()
    }

    /// The items of a list, which may be missing, or be written as its one item.
    pub fn list(&self, name: &str) -> Vec<Field<'a>> {
        let Some(field) = self.get(name) else { return Vec::new() };
        let DeValue::Array(items) = field.value else { return vec![field] };
        let item = |item: &'a Spanned<_>| Field {
            line: line_at(field.file, item.span().start),
            value: item.get_ref(),
            ..field
        };
        items.iter().map(item).collect()
    }
}

/// In the file's order.
fn entries<'a>(file: &'a str, table: &'a DeTable<'a>) -> Vec<Field<'a>> {
    let mut fields = Vec::from_iter(table.iter().map(|(name, value)| Field {
        name: name.get_ref(),
        line: line_at(file, name.span().start),
        file,
        value: value.get_ref(),
    }));
    fields.sort_by_key(|field| field.line);
    fields
}

impl<'a> Field<'a> {
    pub fn fault(&self, problem: impl Display) -> Fault {
        Fault { line: Some(self.line), ..Fault::new(format!("`{}` {problem}", self.name.escape_debug())) }
    }

    pub fn value(&self) -> &'a DeValue<'a> {
        self.value
    }

    pub fn entries(&self) -> Option<Vec<Self>> {
        Some(entries(self.file, self.value.as_table()?))
    }

    pub fn fields(&self, known: &[&'static str], foreign: &[&str], advice: &str) -> Result<Fields<'a>, Fault> {
        let table = self.value.as_table().ok_or_else(|| self.fault("must be a table, such as [tables.shops]"))?;
        Fields::new(self.file, table, known, foreign, advice)
    }

    pub fn text(&self) -> Result<&'a str, Fault> {
        match self.value.as_str() {
            None => Err(self.fault(format!("must be text in quotes, but is a TOML {}", self.value.type_str()))),
            Some(text) if text.contains(char::REPLACEMENT_CHARACTER) => {
                Err(self.fault("has bytes that are not UTF-8").mend("save the file as UTF-8"))
            }
            Some(text) => Ok(text),
        }
    }

    /// With each `${NAME}` replaced from the environment.
    pub fn expanded(&self) -> Result<String, Fault> {
        self.expand(self.text()?.trim())
    }

    pub fn expand(&self, mut text: &str) -> Result<String, Fault> {
        let mut expanded = String::new();
        while let Some((before, rest)) = text.split_once("${") {
            let (name, after) = rest.split_once('}').filter(|(name, _)| is_variable(name)).ok_or_else(|| {
                self.fault("has a ${ that does not name an environment variable").mend("write ${NAME}, with no default")
            })?;
            expanded.extend([before, &self.variable(name)?]);
            text = after;
        }
        Ok(expanded + text)
    }

    /// The variable's value, if all of `text` is one `${NAME}`. Any other password is not searched for them.
    pub fn whole_variable(&self, text: &str) -> Result<Option<String>, Fault> {
        if let Some(name) = text.strip_prefix('$').filter(|name| is_variable(name) && std::env::var_os(name).is_some())
        {
            return Err(self.fault("names an environment variable without braces").mend(format!("write ${{{name}}}")));
        }
        let name = text.strip_prefix("${").and_then(|text| text.strip_suffix('}')).filter(|name| is_variable(name));
        name.map(|name| self.variable(name)).transpose()
    }

    fn variable(&self, name: &str) -> Result<String, Fault> {
        let value = std::env::var(name);
        let value =
            value.map_err(|_| self.fault(format!("needs the environment variable {name}, which is not set")))?;
        // A secret that was made from a file often ends in a newline.
        Ok(value.trim_end_matches(['\r', '\n']).to_owned())
    }

    pub fn pem_file(&self, directory: &Path) -> Result<(PathBuf, Vec<u8>), Fault> {
        let name = self.expanded()?;
        if name.contains("-----") {
            return Err(self.fault("must be the name of a file, and not its contents"));
        }
        let path = directory.join(name);
        let bytes = std::fs::read(&path).map_err(|error| self.fault(format!("names {path:?}: {error}")))?;
        match <(SectionKind, Vec<u8>)>::from_pem_slice(&bytes) {
            Ok(_) => Ok((path, bytes)),
            Err(_) => Err(self.fault(format!("names {path:?}, which is not a PEM file"))),
        }
    }
}

fn is_variable(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

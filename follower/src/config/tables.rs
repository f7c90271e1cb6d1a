//! The `[tables.NAME]` sections.

use url::Url;

use super::address::decoded;
use super::document::Field;
use super::filter;
use crate::rules::{self, KEY_BYTES, Rule, TAG_BYTES, Template};
use crate::source::Fault;

pub const FIELDS: &[&str] = &["keys", "tags", "under", "version", "filter"];

pub fn parse(tables: Option<Field<'_>>, source: &Url) -> Result<Vec<Rule>, Fault> {
    let missing = || Fault::new("there is no rule").mend("[tables.shops], and below it keys = [\"shop:{id}\"]");
    let tables = tables.ok_or_else(missing)?;
    let default_schema =
        if source.scheme() == "mysql" { decoded(source.path().trim_matches('/')) } else { "public".into() };
    let mut rules = Vec::<Rule>::new();
    for entry in tables.entries().ok_or_else(|| tables.fault("must be sections, such as [tables.shops]"))? {
        // TOML reads [tables.shop.orders] as a table within a table.
        let inner = entry.entries().filter(|all| !all.is_empty() && all.iter().all(|one| one.value().is_table()));
        let named = match (inner, entry.name.split_once('.')) {
            (Some(inner), _) => inner.into_iter().map(|table| (Some(entry.name), table.name, table)).collect(),
            (None, Some((schema, table))) => vec![(Some(schema), table, entry)],
            (None, None) => vec![(None, entry.name, entry)],
        };
        for (schema, table, section) in named {
            let whole_schema = schema.unwrap_or(&default_schema);
            if whole_schema.is_empty() {
                return Err(section.fault("is in no database").mend("end `source` with /DATABASE"));
            }
            let is_same =
                |rule: &&Rule| rule.table == table && rule.schema.as_ref().unwrap_or(&default_schema) == whole_schema;
            if let Some(first) = rules.iter().find(is_same) {
                return Err(section.fault(format!("already has a rule, on line {}", first.line)));
            }
            rules.push(Rule { schema: schema.map(Into::into), table: table.into(), ..rule(&section)? });
        }
    }
    filter::refuse_strangers(&rules)?;
    if rules.is_empty() { Err(missing()) } else { Ok(rules) }
}

fn rule(section: &Field<'_>) -> Result<Rule, Fault> {
    let fields = section.fields(FIELDS, super::FIELDS, "belongs above the first [tables.NAME] line")?;
    let mut rule = Rule { line: section.line, ..Rule::default() };
    for field in fields.list("keys") {
        let key = template(&field, KEY_BYTES, &mut rule.columns)?;
        if key.prefix().is_empty() {
            let problem =
                format!("has {:?}, which starts with no fixed text, so its keys could not be purged", key.text);
            let mend = "start the keys with a word, as in \"shop:{id}\". A fixed hash tag is \"{{shop}}:{id}\"";
            return Err(field.fault(problem).mend(mend));
        }
        if key.text.ends_with('*') {
            let problem = format!("has {:?}, but a key is not a pattern", key.text);
            return Err(field.fault(problem).mend("give those entries a tag, or write {'*'} for the character itself"));
        }
        rule.keys.push(key);
    }
    for field in fields.list("tags") {
        rule.tags.push(template(&field, TAG_BYTES, &mut rule.columns)?);
    }
    for field in fields.list("under") {
        rule.under.push(prefix(&field)?);
    }
    if let Some(field) = fields.get("version") {
        if rule.keys.is_empty() {
            return Err(field.fault("is only for `keys`, and there are none"));
        }
        rule.version = Some(rules::index_of(&mut rule.columns, field.text()?.trim_matches(['{', '}', ' '])));
    }
    if let Some(field) = fields.get("filter") {
        rule.filter = filter::parse(&field, &rule)?;
    }
    match (fields.get("tags"), fields.get("under")) {
        (Some(tags), _) if !rule.tags.is_empty() && rule.under.is_empty() => Err(tags
            .fault("needs `under`, or its entries could not be purged when the log names no rows")
            .mend("under = [\"PREFIX\"], for the keys that carry these tags")),
        (_, Some(under)) if rule.tags.is_empty() && !rule.under.is_empty() => {
            Err(under.fault("says where entries with `tags` live, and there are no `tags`"))
        }
        _ if rule.keys.is_empty() && rule.tags.is_empty() => Err(section.fault("has neither `keys` nor `tags`")),
        _ => Ok(rule),
    }
}

fn template(field: &Field<'_>, limit: usize, columns: &mut Vec<String>) -> Result<Template, Fault> {
    let text = exact_text(field)?;
    let template = Template::parse(text, field.line, columns);
    let template = template.map_err(|error| field.fault(format!("has {text:?}, which {error:#}")))?;
    if template.head().len() > limit {
        return Err(field.fault(format!("has a template of over {limit} bytes, which is the module's limit")));
    }
    Ok(template)
}

fn prefix(field: &Field<'_>) -> Result<String, Fault> {
    let text = exact_text(field)?;
    if text.is_empty() || text.len() > KEY_BYTES {
        return Err(field.fault(format!("must have prefixes of 1 to {KEY_BYTES} bytes")));
    }
    if text.ends_with('*') {
        return Err(field.fault(format!("has {text:?}, but a prefix is not a pattern")).mend("leave the * out"));
    }
    // Braces mean here what they mean in a template, or a column would be taken for fixed text.
    let (mut columns, ended) = (Vec::new(), format!("{text}{{end}}"));
    match Template::parse(&ended, field.line, &mut columns) {
        Ok(template) if columns.len() == 1 => Ok(template.prefix().to_owned()),
        _ => Err(field
            .fault(format!("has {text:?}, but a prefix is fixed text"))
            .mend("end it before the column, or write {{ and }} for a hash tag's braces")),
    }
}

/// A stray character would make keys that no client uses, and nothing else would show it.
fn exact_text<'a>(field: &Field<'a>) -> Result<&'a str, Fault> {
    let text = field.text()?;
    let is_hidden = |character| matches!(character, '\u{a0}' | '\u{200b}'..='\u{200f}' | '\u{feff}');
    if text.trim() != text || text.contains(is_hidden) {
        let problem = format!("has {text:?}, with a space at an end or a character that does not show");
        return Err(field.fault(problem).mend("take it out, or write {' '} for a space that is meant"));
    }
    Ok(text)
}

//! A rule's `filter`. It answers "no such row" for every key under its prefix that the table does not make, so nothing
//! else may live there.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use toml::de::DeValue;

use super::document::Field;
use crate::rules::{self, Filter, Rule, Template, overlap};
use crate::source::Fault;

const FIELDS: &[&str] = &["ttl", "error-rate", "prefixes"];
const TTL: Duration = Duration::from_secs(3600);
const ERROR_RATE: f64 = 0.01;
/// A shorter one would run out between two polls.
const SHORTEST_TTL: Duration = Duration::from_secs(5);
const LONGEST_TTL: Duration = Duration::from_secs(365 * 86_400);

pub fn parse(field: &Field<'_>, rule: &Rule) -> Result<Option<Filter>, Fault> {
    let offered = rules::covering(rule.keys.iter().filter(|key| key.has_columns()).map(Template::prefix));
    let prefixes = offered.iter().map(ToString::to_string).collect();
    let mut filter = Filter { line: field.line, prefixes, ttl: TTL, error_rate: ERROR_RATE };
    match field.value() {
        DeValue::Boolean(false) => return Ok(None),
        DeValue::Boolean(true) | DeValue::Table(_) if offered.is_empty() => {
            let problem = "needs `keys` that name a column, since a purge by tag tells a filter of no new row";
            return Err(field.fault(problem).mend("add keys = [\"shop:{id}\"], or leave `filter` out"));
        }
        DeValue::Boolean(true) => return Ok(Some(filter)),
        DeValue::Table(_) => {}
        _ => return Err(field.fault("must be true, false or a table, such as { ttl = \"1h\", error-rate = 0.01 }")),
    }
    let fields = field.fields(FIELDS, super::tables::FIELDS, "belongs to the table's rule, and not to its `filter`")?;
    if let Some(field) = fields.get("ttl") {
        filter.ttl = ttl(&field).filter(|ttl| (SHORTEST_TTL..=LONGEST_TTL).contains(ttl)).ok_or_else(|| {
            field.fault("must be from 5 seconds to 365 days").mend("write seconds, or a time such as \"30m\" or \"1d\"")
        })?;
    }
    if let Some(field) = fields.get("error-rate") {
        let rate = field.value().as_float().and_then(|rate| rate.as_str().parse().ok());
        let rate = rate.filter(|rate| (1e-12..=0.25).contains(rate));
        filter.error_rate = rate.ok_or_else(|| field.fault("must be a number from 1e-12 to 0.25, such as 0.01"))?;
    }
    if let Some(field) = fields.get("prefixes") {
        let chosen = fields.list("prefixes").iter().map(Field::text).collect::<Result<Vec<_>, _>>()?;
        if chosen.is_empty() || chosen.iter().any(|prefix| !offered.contains(prefix)) {
            return Err(field
                .fault("must be fixed starts of the rule's `keys`")
                .mend(format!("choose from {offered:?}")));
        }
        filter.prefixes.retain(|prefix| chosen.contains(&prefix.as_str()));
    }
    Ok(Some(filter))
}

fn ttl(field: &Field<'_>) -> Option<Duration> {
    match field.value() {
        DeValue::Integer(seconds) => seconds.to_string().parse().ok().map(Duration::from_secs),
        value => {
            let span: Span = value.as_str()?.trim().parse().ok()?;
            span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
        }
    }
}

/// Refuses a filter under which there may be keys that its table's scan does not give.
pub fn refuse_strangers(rules: &[Rule]) -> Result<(), Fault> {
    for rule in rules {
        let Some(filter) = &rule.filter else { continue };
        for prefix in &filter.prefixes {
            let Some(stranger) = rules.iter().find_map(|other| stranger(prefix, rule, other)) else { continue };
            let problem = format!("`filter` covers {prefix:?}, and would answer \"no such row\" for {stranger}");
            let mend = "give those keys another start, or leave this one out of filter = { prefixes = [...] }";
            return Err(Fault { line: Some(filter.line), ..Fault::new(problem).mend(mend) });
        }
    }
    Ok(())
}

fn stranger(prefix: &str, owner: &Rule, other: &Rule) -> Option<String> {
    let may_be_under =
        |key: &&Template| key.head().starts_with(prefix) || key.has_columns() && overlap(prefix, key.head());
    if let Some(key) = other.keys.iter().find(may_be_under).filter(|_| !std::ptr::eq(owner, other)) {
        return Some(format!("the keys {:?} of {}, on line {}", key.text, other.name(), key.line));
    }
    let under = other.under.iter().find(|under| overlap(prefix, under))?;
    Some(format!("entries under {under:?}, which the rule on line {} purges only by tag", other.line))
}

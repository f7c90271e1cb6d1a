//! From a row to its keys.

use cacheaside_follow::rules::{Changes, Rule};
use cacheaside_follow::value::{Folding, Kind, Value};

use crate::script::config;

const UUID: &str = "0f8fad5b-d9cb-469f-a165-70867728950e";

fn rule(fields: &str) -> Rule {
    let mut rule = config("", &format!("[tables.t]\n{fields}")).rules.remove(0);
    rule.is_traced = true;
    rule
}

/// The kind of column that holds such a value, and the value.
fn typed(kind: &str, text: &str) -> (Kind, Value<'static>) {
    let bytes =
        || Vec::from_iter((0..text.len()).step_by(2).map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap()));
    match kind {
        "null" => (Kind::Date, Value::Null),
        "integer" => (Kind::Integer, Value::Integer(text.parse().unwrap())),
        "boolean" => (Kind::Boolean, Value::Boolean(text.parse().unwrap())),
        "text" => (Kind::Text(Folding::None), Value::Text(text.to_owned().into())),
        "binary" => (Kind::Binary, Value::Binary(bytes().into())),
        "uuid" => (Kind::Uuid, Value::Uuid(uuid::Uuid::parse_str(text).unwrap().into_bytes())),
        "decimal" => (Kind::Decimal, Value::Decimal(text.to_owned().into())),
        "date" => (Kind::Date, Value::Date(text.parse().unwrap())),
        "time" => (Kind::Time, Value::Time(text.parse().unwrap())),
        "datetime" => (Kind::DateTime, Value::DateTime(text.parse().unwrap())),
        _ => panic!("{kind}"),
    }
}

/// The key of an inserted row, whose columns `check` must accept.
#[track_caller]
fn key(template: &str, column: impl Fn(&str) -> (Kind, Value<'static>)) -> Vec<u8> {
    let rule = rule(&format!("keys = '''{template}'''"));
    let (kinds, row): (Vec<_>, Vec<_>) = rule.columns.iter().map(|name| column(name)).unzip();
    for (index, kind) in kinds.into_iter().enumerate().filter(|(index, _)| row[*index] != Value::Null) {
        assert_eq!(rule.check_column(index, kind, "type"), None, "{template}");
    }
    let mut changes = Changes::default();
    changes.row(&rule, None, Some(&row));
    changes.keys().next().unwrap_or_else(|| panic!("{template} made no key")).0.to_vec()
}

/// What a dry run would print after the colon.
fn effect(rule: &Rule, old: Option<&[Value<'_>]>, new: Option<&[Value<'_>]>) -> String {
    let mut changes = Changes::default();
    changes.row(rule, old, new);
    changes.trace()[0].split_once(": ").unwrap().1.replace('"', "")
}

#[test]
fn rules_make_the_keys_of_the_spring_and_python_clients() {
    let all: serde_json::Value = serde_json::from_str(include_str!("../../../clients/keys.json")).unwrap();
    for case in ["spring", "python"].iter().flat_map(|client| all[client].as_array().unwrap()) {
        let made = key(case["template"].as_str().unwrap(), |name| {
            let item = |index: usize| case["row"][name][index].as_str();
            typed(item(0).unwrap(), &item(1).unwrap().repeat(item(2).map_or(1, |times| times.parse().unwrap())))
        });
        assert_eq!(String::from_utf8(made).unwrap(), case["key"].as_str().unwrap());
    }
}

#[test]
fn each_format_writes_what_it_says() {
    let plain = UUID.replace('-', "");
    for (field, kind, value, written) in [
        ("{x}", "integer", "18446744073709551615", "18446744073709551615"),
        ("{x:05d}", "integer", "-42", "-0042"),
        ("{x:bool}", "integer", "2", "true"),
        ("{x:bool:python}", "integer", "0", "%~False"),
        ("{x:int}", "boolean", "true", "1"),
        ("{x:lower}", "text", "ÉCOLE", "école"),
        ("{ `x` : UPPER }", "text", "straße", "STRASSE"),
        ("{x:lower:unaccented}", "text", "ÉCOLE 한", "ecole 한"),
        ("{x:lower:python}", "text", "A:B", "a%3Ab"),
        ("{x:uuid}", "text", &plain.to_uppercase(), UUID),
        ("{x:uuid}", "binary", &plain, UUID),
        ("{x:uuid-swapped}", "binary", "469fd9cb0f8fad5ba16570867728950e", UUID),
        ("{x:hex}", "uuid", UUID, &plain),
        ("{x:hex:upper}", "binary", "00ab00", "00AB00"),
        ("{x:trimmed}", "decimal", "100.00", "100"),
        ("{x:trimmed}", "decimal", "100", "100"),
        ("{x:iso}", "datetime", "2024-01-31T09:05:00.25", "2024-01-31T09:05:00.25"),
        ("{x:iso}", "time", "09:05:00", "09:05:00"),
        ("{x:epoch}", "date", "1970-01-02", "86400"),
        ("{x:epoch}", "datetime", "1969-12-31T23:59:59.5", "-1"),
        ("{x:epoch-ms}", "datetime", "1970-01-01T00:00:01.5", "1500"),
        ("{x:%Y%m%d}", "date", "2024-01-31", "20240131"),
        ("{x:null=None}", "null", "", "None"),
        ("{x:null=}", "null", "", ""),
        ("{{{x}}}:{'{y}$'}{x}", "integer", "1", "{1}:{y}$1"),
    ] {
        let made = key(&format!("k:{field}"), |_| typed(kind, value));
        assert_eq!(String::from_utf8(made).unwrap(), format!("k:{written}"), "{field}");
    }
    assert_eq!(key("k:{x:raw}", |_| typed("binary", "ff00")), b"k:\xff\0");
}

#[test]
fn a_column_with_no_one_spelling_is_refused_with_the_formats_that_would_do() {
    for (field, kind, mend) in [
        ("{x}", Kind::Binary, "{x:uuid}"),
        ("{x:lower}", Kind::Decimal, "{x:decimal}"),
        ("{x}", Kind::Date, "{x:iso}"),
        ("{x:%H}", Kind::Date, "{x:iso}"),
        ("{x:epoch}", Kind::Time, "{x:iso}"),
        ("{x}", Kind::DateTime, "{x:epoch}"),
        ("{x:python}", Kind::Other, "another column"),
        ("{x:python}", Kind::Text(Folding::Case), "{x:lower}"),
        ("{x:lower}:{x}", Kind::Text(Folding::Case), "{x:exact}"),
        ("{x:lower}", Kind::Text(Folding::Accents), "{x:lower:unaccented}"),
        ("{x:uuid}", Kind::Integer, "{x}"),
    ] {
        let fault = rule(&format!("keys = [\n'k:{field}']")).check_column(0, kind, "its type").expect(field);
        assert!(fault.mend.unwrap().contains(mend) && fault.problem.starts_with("column x of t (its type)"), "{field}");
        assert_eq!(fault.line, Some(5));
    }
    assert_eq!(rule("keys = 'k:{x:exact}'").check_column(0, Kind::Text(Folding::Case), ""), None);
    assert!(rule("keys = 'k:{x}'\nversion = 'v'").check_column(1, Kind::DateTime, "").is_some());
}

#[test]
fn both_rows_count_and_what_cannot_be_named_is_purged() {
    use Value::{Integer, Null, Unknown};
    let rule = rule("keys = ['a:{x}', 'all']\ntags = 'u:{y:skip-null}'\nunder = 'b:'");
    let row = [Integer(1), Integer(5)];
    assert_eq!(effect(&rule, Some(&row), Some(&[Integer(2), Null])), "key a:1, key a:2, key all, tag u:5");
    assert_eq!(
        effect(&rule, Some(&[Unknown, Integer(6)]), Some(&row)),
        "key a:1, key all, prefix a:, tag u:5, tag u:6"
    );
    assert_eq!(effect(&rule, Some(&[Integer(1), Unknown]), None), "key a:1, key all, prefix b:");
    assert_eq!(effect(&rule, None, Some(&[typed("binary", "00").1, Null])), "key all, prefix a:");
}

#[test]
fn a_version_is_sent_only_where_it_cannot_keep_an_old_value() {
    let rule = rule("keys = ['a:{x}', 'all']\nversion = 'v'");
    let row = |id, version| [Value::Integer(id), Value::Integer(version)];
    assert_eq!(effect(&rule, None, Some(&row(1, 0))), "key a:1 version 0, key all");
    assert_eq!(effect(&rule, Some(&row(1, 4)), Some(&row(1, 5))), "key a:1 version 5, key all");
    assert_eq!(effect(&rule, Some(&row(1, 4)), Some(&row(2, 5))), "key a:1, key a:2 version 5, key all");
    for version in [4, 3, -1, 1 << 63] {
        assert_eq!(effect(&rule, Some(&row(1, 4)), Some(&row(1, version))), "key a:1, key all");
    }
    assert_eq!(effect(&rule, Some(&[Value::Integer(1), Value::Unknown]), Some(&row(1, 5))), "key a:1, key all");
    assert_eq!(effect(&rule, Some(&row(1, 4)), None), "key a:1, key all");

    let mut merged = Changes::default();
    for (old, new) in [(1, 3), (3, 3), (1, 2)] {
        merged.row(&rule, Some(&row(1, old)), Some(&row(1, new)));
    }
    let versions = merged.keys().filter(|(key, _)| *key == b"a:1").map(|(_, version)| version);
    assert_eq!(Vec::from_iter(versions), [None, Some(3)]);
}

#[test]
fn names_past_the_modules_limits_are_never_sent() {
    let text = |bytes| [Value::Text("x".repeat(bytes).into())];
    let (keys, tags) = (rule("keys = 'k:{x}'"), rule("tags = 't:{x}'\nunder = 'b:'"));
    assert!(effect(&keys, None, Some(&text(4094))).starts_with("key k:x"));
    assert_eq!(effect(&keys, None, Some(&text(4095))), "nothing");
    assert!(effect(&tags, None, Some(&text(1022))).starts_with("tag t:x"));
    assert_eq!(effect(&tags, None, Some(&text(1023))), "nothing");
    assert_eq!(effect(&rule("keys = 'cacheaside:app-{x}'"), None, Some(&text(4095))), "prefix cacheaside:app-");
    assert_eq!(effect(&rule("keys = 'cacheaside:a::b::{x}'"), None, Some(&text(4095))), "prefix cacheaside:a::b::");
}

#[test]
fn a_value_cannot_pass_for_another_line_of_a_dry_run() {
    assert_eq!(effect(&rule("keys = 'k:{x}'"), None, Some(&[Value::Text("a\n\x1b".into())])), r"key k:a\n\u{1b}");
}

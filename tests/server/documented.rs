//! The reference pages list exactly the commands, configs and fields that the server has.

use std::collections::BTreeSet;

use testkit::Reply;

use crate::cache::*;

const COMMANDS: &str = include_str!("../../docs/commands.md");
const CONFIGURATION: &str = include_str!("../../docs/configuration.md");
const MONITORING: &str = include_str!("../../docs/monitoring.md");

type Names = BTreeSet<String>;

fn section<'a>(page: &'a str, heading: &str) -> &'a str {
    let found = page.split("\n## ").find(|section| section.lines().next() == Some(heading));
    found.unwrap_or_else(|| panic!("no section {heading:?}"))
}

/// The names in backticks that start the rows of a section's tables.
fn rows(page: &str, heading: &str) -> Names {
    let name = |line: &str| Some(line.strip_prefix("| `")?.split_once('`')?.0.to_owned());
    section(page, heading).lines().filter_map(name).collect()
}

fn fields(map: &Reply) -> Names {
    map.map().into_keys().collect()
}

#[test]
fn every_command_has_a_syntax_line() {
    let (_server, mut c) = start();
    let listed: Vec<String> = c.run("COMMAND LIST FILTERBY MODULE cacheaside").to();
    let listed: Names = listed.iter().map(|name| name.to_uppercase()).collect();

    let mut documented = Names::new();
    for line in COMMANDS.lines().filter(|line| line.starts_with("    CACHEASIDE.")) {
        let words: Vec<_> = line.split_whitespace().collect();
        documented.insert(words[0].into());
        if words[1].bytes().all(|letter| letter.is_ascii_uppercase()) {
            documented.insert(words[..2].join("|"));
        }
    }
    assert_eq!(documented, listed);
}

#[test]
fn every_config_and_policy_field_has_a_row() {
    let (_server, mut c) = start();
    assert_eq!(rows(CONFIGURATION, "# Configuration"), fields(&c.run("CONFIG GET cacheaside.*")));

    let refusal = c.configure("policies", r#"{"": {"?": 1}}"#).error();
    let (_, known) = refusal.split_once("the fields are ").unwrap();
    assert_eq!(rows(CONFIGURATION, "Policies"), known.split(", ").map(String::from).collect());
}

#[test]
fn every_field_of_info_and_stats_has_a_row() {
    let (_server, mut c) = start();
    let counters = rows(MONITORING, "Counters");
    assert_eq!(counters, fields(&c.call("STATS", "").map()[""]));

    let info = c.run("INFO cacheaside").text();
    let name = |line: &str| Some(line.strip_prefix("cacheaside_")?.split_once(':')?.0.to_owned());
    assert_eq!(&counters | &rows(MONITORING, "INFO"), info.lines().filter_map(name).collect());
}

#[test]
fn every_field_of_inspect_and_leases_has_a_row() {
    let (_server, mut c) = start();
    c.hold("k");
    c.lease("k");
    let report = c.call("INSPECT", "k");
    assert_eq!(rows(MONITORING, "INSPECT"), fields(&report));

    let report = report.map();
    for (name, inner) in [("lease", &report["lease"]), ("holds", &report["holds"].items()[0])] {
        let start = format!("| `{name}` |");
        let row = section(MONITORING, "INSPECT").lines().find_map(|line| line.strip_prefix(&start)).unwrap();
        assert_eq!(row.split('`').skip(1).step_by(2).map(String::from).collect::<Names>(), fields(inner));
    }
    assert_eq!(rows(MONITORING, "LEASES").len(), c.call("LEASES", "").items()[0].items().len());
}

#[test]
fn every_field_of_filter_list_has_a_row() {
    let (_server, mut c) = start();
    c.call("FILTER", "BEGIN shop: 100").text();
    assert_eq!(rows(MONITORING, "FILTER LIST"), fields(&c.call("FILTER", "LIST").items()[0]));
}

#[test]
fn every_field_of_follow_list_has_a_row() {
    let (_server, mut c) = start();
    c.call("FOLLOW", "APPLY default none PREFIX shop:").ok();
    assert_eq!(rows(MONITORING, "FOLLOW LIST"), fields(&c.call("FOLLOW", "LIST").items()[0]));
}

#[test]
fn every_field_of_near_list_has_a_row() {
    let (_server, mut c) = start();
    let list = &c.atomically(&["CACHEASIDE.NEAR OPEN", "CACHEASIDE.NEAR LIST"])[1];
    assert_eq!(rows(MONITORING, "NEAR LIST"), fields(&list.items()[0]));
}

#[test]
fn every_field_of_bufinfo_has_a_row() {
    let (_server, mut c) = start();
    c.call("BUFADD", "b x 1").ok();
    assert_eq!(rows(MONITORING, "BUFINFO"), fields(&c.call("BUFINFO", "b")));
}

//! A hit should hardly pay for `max-lag-ms`.

use anyhow::Result;

use super::variants::{Variant, compare};
use crate::{
    report::{Limit::AtMost, Report},
    server::Program,
    wire::{Driver, call, command},
};

/// The bound outlasts the run, so that no heartbeat is timed. A hit looks for its follower however young its value is.
fn follow(driver: &mut Driver, prefixes: impl IntoIterator<Item = String>) -> Result<()> {
    driver.configure("cacheaside.policies", r#"{"":{"max-lag-ms":3600000}}"#)?;
    let (run, now, ..): (String, u64, (), (), ()) = call(&mut driver.connection, "CACHEASIDE.FOLLOW CLOCK default")?;
    let mut commit = command(&format!("CACHEASIDE.FOLLOW COMMIT default {run} bench"));
    commit.arg("").arg("checkpoint").arg("AT").arg(now);
    prefixes.into_iter().for_each(|prefix| _ = commit.arg("PREFIX").arg(prefix));
    Ok(commit.exec(&mut driver.connection)?)
}

/// The standard keys' own prefix, among this many.
fn tables(count: usize) -> impl Iterator<Item = String> {
    (1..count).map(|table| format!("table{table}:")).chain(["user:".into()])
}

pub fn run(programs: &[Program]) -> Result<Report> {
    let variants = [
        Variant::plain("no max-lag-ms"),
        Variant { after: |driver| follow(driver, tables(10)), ..Variant::plain("max-lag-ms, 10 prefixes") },
        Variant { after: |driver| follow(driver, tables(1000)), ..Variant::plain("max-lag-ms, 1,000 prefixes") },
    ];
    let (mut report, ratios) = compare(&programs[0], &variants)?;
    report.goal("a hit under max-lag-ms against one without", ratios[1], AtMost(1.05), "x");
    report.goal("the same with 1,000 prefixes", ratios[2], AtMost(1.05), "x");
    Ok(report)
}

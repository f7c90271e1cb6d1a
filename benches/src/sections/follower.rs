//! The follower has a workspace and a benchmark of its own, which prints tables.

use anyhow::{Context, Result};

use super::script;
use crate::{
    report::{Limit::AtMost, Report, Table, cells},
    server::Program,
};

pub fn run(programs: &[Program]) -> Result<Report> {
    let mut report = Report::default();
    script::add_tables(&mut report, "follower/bench/run", &[], &programs[0])?;
    Ok(report)
}

pub fn filter(programs: &[Program]) -> Result<Report> {
    let output = script::output("follower/bench/run", &["filter"], &programs[0])?;
    let mut rows = output.lines().filter_map(cells);
    let mut table = Table::new(rows.next().context("it printed no table")?);
    table.rows.extend(rows.skip(1));
    let seconds = table.rows.iter().flat_map(|row| &row[1..3]).map(|cell| cell.parse::<f64>());
    let longest = seconds.collect::<Result<Vec<_>, _>>()?.into_iter().fold(f64::NAN, f64::max);
    let mut report = Report::from(table);
    report.goal("from a failover until the follower protects a million ids", longest, AtMost(5.0), " s");
    Ok(report)
}

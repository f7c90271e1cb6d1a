//! The follower has a workspace and a benchmark of its own, which prints tables.

use std::process;

use anyhow::{Context, Result, ensure};

use crate::{
    machine::{Side, pin},
    report::{Limit, Report, Table, cells, number},
    server::{Program, run_script},
};

const SCRIPT: &str = "follower/bench/run";

pub fn run(programs: &[Program]) -> Result<Report> {
    // The script starts its own servers, and would inherit the callers' cores.
    pin(process::id(), Side::Anywhere)?;
    let output = run_script(SCRIPT, &[], &[("CACHEASIDE_SERVER", &programs[0].path)]);
    pin(process::id(), Side::Callers)?;

    let mut report = Report::default();
    for text in output?.split_terminator("\n\n") {
        let mut rows = text.lines().filter_map(cells);
        let mut table = Table::new(rows.next().with_context(|| format!("{SCRIPT} printed no table:\n{text}"))?);
        for row in rows.skip(1) {
            if let [what, .., ratio, goal] = &row[..]
                && let Some(limit) = limit(goal)
            {
                report.goal(what, times(ratio).context("a ratio cannot be read")?, limit, "x");
            }
            table.add(row.into_iter().map(|cell| cell.parse().map_or(cell, number)).collect());
        }
        report.tables.push(table);
    }
    ensure!(!report.goals.is_empty(), "{SCRIPT} printed no figures");
    Ok(report)
}

fn limit(goal: &str) -> Option<Limit> {
    match goal.rsplit_once(' ')? {
        ("at most", figure) => times(figure).map(Limit::AtMost),
        ("at least", figure) => times(figure).map(Limit::AtLeast),
        _ => None,
    }
}

fn times(text: &str) -> Option<f64> {
    text.strip_suffix('x')?.parse().ok()
}

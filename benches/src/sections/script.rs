//! Benchmarks that live beside what they measure, start their own servers, and print tables.

use std::process;

use anyhow::{Context, Result, ensure};

use crate::{
    machine::{Side, pin},
    report::{Limit, Report, Table, cells, number, progress},
    server::{Program, run_script},
};

const UNITS: [&str; 3] = ["x", " s", ""];

/// What the script printed. It runs on every core, where it would inherit the callers'.
pub fn output(script: &str, arguments: &[&str], program: &Program) -> Result<String> {
    progress(script);
    pin(process::id(), Side::Anywhere)?;
    let output = run_script(script, arguments, &[("CACHEASIDE_SERVER", &program.path)]);
    pin(process::id(), Side::Callers)?;
    output
}

/// Adds the script's tables to the report. A row that ends in a figure and a limit, such as `at least 4x`, is a goal.
pub fn add_tables(report: &mut Report, script: &str, arguments: &[&str], program: &Program) -> Result<()> {
    let goals = report.goals.len();
    for text in output(script, arguments, program)?.split_terminator("\n\n") {
        let mut rows = text.lines().filter_map(cells);
        let mut table = Table::new(rows.next().with_context(|| format!("{script} printed no table:\n{text}"))?);
        for row in rows.skip(1) {
            if let [what, .., figure, goal] = &row[..]
                && let Some((limit, unit)) = limit(goal)
            {
                let figure = figure.trim_end_matches(unit).parse().context("a figure cannot be read")?;
                report.goal(what, figure, limit, unit);
            }
            table.add(row.into_iter().map(|cell| cell.parse().map_or(cell, number)).collect());
        }
        report.tables.push(table);
    }
    ensure!(report.goals.len() > goals, "{script} printed no figures");
    Ok(())
}

/// With its unit.
fn limit(goal: &str) -> Option<(Limit, &'static str)> {
    let unit = UNITS.into_iter().find(|unit| goal.ends_with(unit))?;
    match goal.strip_suffix(unit)?.rsplit_once(' ')? {
        ("at most", figure) => Some((Limit::AtMost(figure.parse().ok()?), unit)),
        ("at least", figure) => Some((Limit::AtLeast(figure.parse().ok()?), unit)),
        _ => None,
    }
}

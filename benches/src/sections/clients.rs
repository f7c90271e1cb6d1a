//! Each client library has a benchmark of its own: a hit against a plain GET, a near hit against other local caches,
//! and write-behind.

use anyhow::{Result, ensure};

use super::script;
use crate::{
    report::{Report, Table, cells},
    row,
    server::Program,
};

const SCRIPTS: [&str; 2] = ["clients/python/bench", "clients/java/bench"];

pub fn run(programs: &[Program]) -> Result<Report> {
    let mut table = Table::new(row!["client", "plain GET µs", "cacheaside hit µs", "ratio"]);
    for script in SCRIPTS {
        let output = script::output(script, &[], &programs[0])?;
        let measured = |row: &Vec<String>| row.len() == 4 && row[1].starts_with(char::is_numeric);
        let rows: Vec<_> = output.lines().filter_map(cells).filter(measured).collect();
        ensure!(!rows.is_empty(), "{script} printed no figures:\n{output}");
        table.rows.extend(rows);
    }
    Ok(table.into())
}

pub fn near(programs: &[Program]) -> Result<Report> {
    tables("near", &programs[0])
}

pub fn buffer(programs: &[Program]) -> Result<Report> {
    tables("buffer", &programs[0])
}

fn tables(mode: &str, program: &Program) -> Result<Report> {
    let mut report = Report::default();
    for script in SCRIPTS {
        script::add_tables(&mut report, script, &[mode], program)?;
    }
    Ok(report)
}

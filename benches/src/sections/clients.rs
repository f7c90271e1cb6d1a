//! Each client library times its own hit against a plain GET, and prints table rows.

use std::process;

use anyhow::{Result, ensure};

use crate::{
    machine::{Side, pin},
    report::{Report, Table, cells, progress},
    row,
    server::{Program, run_script},
};

pub fn run(programs: &[Program]) -> Result<Report> {
    let mut table = Table::new(row!["client", "plain GET µs", "cacheaside hit µs", "ratio"]);
    // The scripts start their own servers, and would inherit the callers' cores.
    pin(process::id(), Side::Anywhere)?;
    for script in ["clients/python/bench", "clients/java/bench"] {
        progress(script);
        let output = run_script(script, &[], &[("CACHEASIDE_SERVER", &programs[0].path)])?;
        let measured = |row: &Vec<String>| row.len() == 4 && row[1].starts_with(char::is_numeric);
        let rows: Vec<_> = output.lines().filter_map(cells).filter(measured).collect();
        ensure!(!rows.is_empty(), "{script} printed no figures:\n{output}");
        table.rows.extend(rows);
    }
    pin(process::id(), Side::Callers)?;
    Ok(table.into())
}

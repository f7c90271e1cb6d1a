//! The follower has a workspace and a benchmark of its own, which prints tables.

use anyhow::Result;

use super::script;
use crate::{report::Report, server::Program};

pub fn run(programs: &[Program]) -> Result<Report> {
    let mut report = Report::default();
    script::add_tables(&mut report, "follower/bench/run", &[], &programs[0])?;
    Ok(report)
}

//! The existence filter, with a million ids at an error rate of 1%.

use anyhow::Result;

use crate::{
    measure::{interleave, random_ids},
    report::{Limit::AtMost, Report, Table, beside, number, progress},
    row,
    server::{Program, Server},
    wire::{self, KEYS},
};

const IDS: usize = 1_000_000;
const ABSENT: usize = 200_000;

pub fn run(programs: &[Program]) -> Result<Report> {
    progress("building the filter");
    let server = Server::start(&programs[0], &[])?;
    server.driver()?.filter(1)?;
    let before = server.memory()?;
    server.driver()?.filter(IDS)?;
    let megabytes = (server.memory()? - before) / 1e6;

    progress("reading ids that exist, and ids that do not");
    let mut driver = server.driver()?;
    let read = |id| format!("CACHEASIDE.GET {} LEASE 0", wire::key(id));
    driver.send((0..IDS).step_by(20).map(read), "miss")?;
    let (mut rejected, mut absent) = (Vec::new(), IDS..);
    driver.stream((IDS..IDS + ABSENT).map(read), "list", |reply| {
        rejected.extend(absent.next().filter(|_| wire::is(&reply, "hit")));
        Ok(())
    })?;
    let false_positives = 100.0 * (ABSENT - rejected.len()) as f64 / ABSENT as f64;

    progress("timing hits and rejected reads");
    driver.store(0..KEYS, |_| String::new())?;
    let costs = interleave(15, &mut [(0..KEYS).collect(), rejected], |ids| {
        let chosen = random_ids(ids.len(), 20_000).into_iter().map(|i| ids[i]);
        driver.hit_cost(&chosen.collect::<Vec<_>>())
    })?;

    let mut table = Table::new(row!["1,000,000 ids at 1%", programs[0].name]);
    table.add(row!["server memory, MB", number(megabytes)]);
    table.add(row!["false positives, %", number(false_positives)]);
    table.add(row!["ns a hit", number(costs[0])]);
    table.add(row!["ns a rejected read", beside(costs[1], costs[0])]);
    let mut report = Report::from(table);
    // The bits take 1.2 MB, which the allocator rounds up to 1.31.
    report.goal("a million ids: 1.2 MB, and the allocator's rounding", megabytes, AtMost(1.35), " MB");
    report.goal("false positives", false_positives, AtMost(1.2), "%");
    report.goal("a rejected read against a hit", costs[1] / costs[0], AtMost(1.0), "x");
    Ok(report)
}

//! What tags add to a hit, and whether their memory comes back.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::variants::{Variant, compare};
use crate::{
    report::{Limit::AtMost, Report, Table, number, progress},
    row,
    server::{Program, Server},
    wire::Driver,
};

pub fn three_tags(id: usize) -> String {
    format!("TAG user:{id} TAG team:{} TAG region:{}", id / 100, id % 8)
}

/// They share most of their bytes with the keys, differ in length, and match none.
fn purge_prefixes(driver: &mut Driver) -> Result<()> {
    let purge = |n: usize| format!("CACHEASIDE.PURGE PREFIX user:{n:0width$}:", width = 4 + n % 4);
    driver.send((0..10_000).map(purge), "OK")
}

pub fn run(programs: &[Program]) -> Result<Report> {
    let tagged = |name| Variant { options: three_tags, ..Variant::plain(name) };
    let variants = [
        Variant::plain("no tags"),
        tagged("three tags"),
        Variant { after: purge_prefixes, ..tagged("three tags, then 10,000 prefix purges") },
    ];
    let (mut report, ratios) = compare(&programs[0], &variants)?;
    report.goal("a hit with three tags against none", ratios[1], AtMost(1.15), "x");
    let what = "the same with 10,000 prefix purges remembered";
    report.goal(what, ratios[2], AtMost(1.15), "x");
    short_lived(&programs[0], &mut report)?;
    Ok(report)
}

/// A million entries that live for 200 ms carry ten new tags each. One tag of each is purged.
fn short_lived(program: &Program, report: &mut Report) -> Result<()> {
    const STEP: usize = 10_000;
    const SLACK_MB: f64 = 1.0;
    let server = Server::start(program, &["cacheaside.remember-ms 1000"])?;
    let megabytes = || Ok::<_, anyhow::Error>(server.memory()? / 1e6);
    let tags = |first: usize, step, count| -> String {
        let numbers = (first..).step_by(step).take(count);
        numbers.map(|n| format!(" TAG t:{n}")).collect()
    };

    let (before, mut peak) = (megabytes()?, 0.0_f64);
    let mut driver = server.driver()?;
    for first in (0..1_000_000).step_by(STEP) {
        if first % (20 * STEP) == 0 {
            progress(format!("short-lived tags: {} of 10 million", first / 100_000));
        }
        let ids = first..first + STEP;
        driver.store(ids.clone(), |id| format!("PX 200{}", tags(id * 10, 1, 10)))?;
        let purge = |id| format!("CACHEASIDE.PURGE{}", tags(id * 10, 10, 100));
        driver.send(ids.step_by(100).map(purge), "OK")?;
        peak = peak.max(megabytes()?);
    }
    drop(driver);

    let stopped = Instant::now();
    while megabytes()? - before > SLACK_MB / 2.0 && stopped.elapsed() < Duration::from_secs(15) {
        sleep(Duration::from_millis(100));
    }
    let after = megabytes()?;
    let mut table = Table::new(row!["10 million short-lived tags", "server memory, MB"]);
    table.add(row!["before", number(before)]);
    table.add(row!["at the peak", number(peak)]);
    let later = format!("{:.1} s after the last", stopped.elapsed().as_secs_f64());
    table.add(row![later, number(after)]);
    report.tables.push(table);
    let what = "memory kept after 10 million short-lived tags";
    report.goal(what, after - before, AtMost(SLACK_MB), " MB");
    Ok(())
}

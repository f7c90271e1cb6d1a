//! A buffer of millions of ids, as after a long outage of the database: its memory, and its longest commands.

use anyhow::{Context, Result};

use super::{KEY, MILLION, Write, drain};
use crate::{
    measure::cpu_each,
    report::{Limit::AtMost, Report, Table, count, number, progress},
    row,
    server::{Program, Server},
    wire::{DEPTH, call},
};

const CASES: [(Write, usize); 5] = [
    (Write::HashIncrement, MILLION),
    (Write::Add, MILLION),
    (Write::Put, MILLION),
    (Write::HashIncrement, 10 * MILLION),
    (Write::Add, 10 * MILLION),
];

/// Milliseconds, as the server times them. It counts no more than a second.
fn longest(server: &Server, command: &str) -> Result<f64> {
    let stats = server.process().info("latencystats");
    let micros = stats.text(&format!("latency_percentiles_usec_{}", command.to_lowercase())).strip_prefix("p100=");
    Ok(micros.context("INFO has no p100")?.parse::<f64>()? / 1e3)
}

/// Raises `most` to the milliseconds of CPU that the server spends on `work`.
fn note_cpu(most: &mut f64, server: &Server, work: impl FnOnce() -> Result<()>) -> Result<()> {
    *most = most.max(cpu_each(server.pid(), 1, work)? / 1e6);
    Ok(())
}

/// The milliseconds of DUMP, RESTORE and DEL.
fn copy_and_delete(server: &Server) -> Result<[f64; 3]> {
    let mut driver = server.driver()?;
    let dump: Vec<u8> = call(&mut driver.connection, &format!("DUMP {KEY}"))?;
    redis::cmd("RESTORE").arg(("copy", 0)).arg(dump).exec(&mut driver.connection)?;
    driver.one("DEL copy", "1")?;
    Ok([server.micros_in("dump")?, server.micros_in("restore")?, server.micros_in("del")?].map(|micros| micros / 1e3))
}

pub fn run(programs: &[Program]) -> Result<Report> {
    let mut report = Report::default();
    let mut pauses = Table::new(row!["longest, ms (server CPU)", "write", "BUFCLAIM", "BUFSAVED"]);
    let mut whole = Table::new(row![programs[0].name, "bytes an id", "DUMP, ms", "RESTORE, ms", "DEL, ms"]);
    for (write, ids) in CASES {
        let case = format!("{} ids by {}", count(ids), write.name());
        progress(&case);
        let server = Server::start(&programs[0], &["latency-tracking-info-percentiles 100"])?;
        let (mut driver, before) = (server.driver()?, server.memory()?);
        let mut busiest = 0.0;
        for first in (0..ids).step_by(DEPTH) {
            note_cpu(&mut busiest, &server, || write.send(&mut driver, first..first + DEPTH))?;
        }
        let bytes = (server.memory()? - before) / ids as f64;
        whole.add([row![case, number(bytes)], copy_and_delete(&server)?.map(number).into()].concat());

        let cell = |timed, cpu| format!("{} ({})", number(timed), number(cpu));
        let mut cells = row![case, cell(longest(&server, write.command())?, busiest)];
        if write == Write::HashIncrement {
            cells.extend(row!["-", "-"]);
        } else {
            let mut busiest = [0.0; 2];
            drain(&mut driver, ids, |step, command| note_cpu(&mut busiest[step as usize], &server, command))?;
            for (command, cpu) in ["BUFCLAIM", "BUFSAVED"].into_iter().zip(busiest) {
                let timed = longest(&server, &format!("CACHEASIDE.{command}"))?;
                report.goal(format!("the longest {command} of {case}"), timed, AtMost(5.0), " ms");
                cells.push(cell(timed, cpu));
            }
        }
        pauses.add(cells);
    }
    report.tables.extend([pauses, whole]);
    Ok(report)
}

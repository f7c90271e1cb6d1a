//! The memory and the pauses that come with the server's notes of who holds which key.

use std::{cell::Cell, time::Duration};

use anyhow::{Result, ensure};

use super::{near_read, settled};
use crate::{
    measure::{longest_command, watch_pauses},
    peers::near::Watcher,
    report::{Limit::AtMost, Report, Table, count, number, progress},
    row,
    server::Program,
    wire::{self, command},
};

pub fn run(programs: &[Program]) -> Result<Report> {
    let mut report = Report::default();
    let mut table = Table::new(row![
        "keys read",
        "noted",
        "server memory, MB",
        "`near_bytes`, MB",
        "slowest read, ms",
        "server CPU in a pause as they run out, ms",
    ]);
    for size in [500_000, 1_000_000] {
        progress(format!("reading {} keys with NEAR", count(size)));
        let server = settled(&programs[0])?;
        let (mut driver, watcher) = (server.driver()?, Watcher::open(server.connect()?)?);
        driver.store(0..size, |_| String::new())?;
        let (reads, before) = (wire::packed((0..size).map(|id| near_read(id, &watcher))), server.memory()?);
        // With no replies to parse, the last note is made before the first runs out.
        let slowest = longest_command(&mut driver, |driver| {
            driver.connection.send_packed_command(&command("CLIENT REPLY OFF").get_packed_command())?;
            driver.connection.send_packed_command(&reads)?;
            driver.one("CLIENT REPLY ON", "OK")
        })?;
        driver.one("SLOWLOG RESET", "OK")?;
        let (noted, memory) = (server.info("cacheaside_near_keys")?, server.memory()? - before);
        let counted = server.info("cacheaside_near_bytes")?;
        ensure!(noted + server.info("cacheaside_near_refused")? == size as f64, "notes ran out, or reads failed");

        progress("watching the notes run out");
        let second = Cell::new(0);
        let none_left = || server.info("cacheaside_near_keys").is_ok_and(|keys| keys == 0.0);
        // Asking once a second keeps INFO out of nearly all the pauses.
        let done = |_, watched: Duration| second.replace(watched.as_secs()) < watched.as_secs() && none_left();
        let pause = watch_pauses(&server, || Ok(()), done)?.longest_busy;
        watcher.check()?;
        table.add([size as f64, noted, memory / 1e6, counted / 1e6, slowest, pause].map(number).into());
        report.goal(format!("longest pause as {} notes run out", number(noted)), pause, AtMost(5.0), " ms");
    }
    report.tables.push(table);
    Ok(report)
}

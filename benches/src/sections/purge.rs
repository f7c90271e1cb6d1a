//! Invalidating a million entries: PURGE beside a tag set and beside SCAN.

use std::time::Instant;

use anyhow::{Result, ensure};
use redis::Connection;

use crate::{
    measure::{millis, watch_pauses},
    report::{Limit::AtMost, Report, Table, number, progress},
    row,
    server::{Program, Server},
    wire::{self, call},
};

const ENTRIES: usize = 1_000_000;

pub fn run(programs: &[Program]) -> Result<Report> {
    let mut report = Report::default();
    let mut table = Table::new(row![
        "1,000,000 entries",
        "ms until all are invalid",
        "s until all are freed",
        "longest pause, ms",
        "server CPU in a pause, ms",
        "the module's longest turn, ms",
    ]);
    for target in ["TAG team", "PREFIX user:"] {
        let name = format!("PURGE {}", &target[..target.find(' ').unwrap_or_default()]);
        progress(format!("{name}: filling"));
        let server = Server::start(&programs[0], &[])?;
        let mut driver = server.driver()?;
        driver.store(0..ENTRIES, |_| "TAG team".into())?;

        if target.starts_with("TAG") {
            progress("watching the server's own pauses");
            let idle = watch_pauses(&server, || Ok(()), |_, watched| watched.as_secs() >= 5)?;
            table.add(row!["no purge", "-", "-", number(idle.longest), number(idle.longest_busy), "-"]);
        }

        progress(format!("{name}: watching the sweep"));
        let mut answered = f64::NAN;
        let purge = || {
            let start = Instant::now();
            driver.one(&format!("CACHEASIDE.PURGE {target}"), "OK")?;
            answered = millis(start.elapsed());
            let peek = |id| format!("CACHEASIDE.PEEK {}", wire::key(id));
            driver.send((0..ENTRIES).step_by(ENTRIES / 10).map(peek), "miss")
        };
        let pauses = watch_pauses(&server, purge, |keys, _| keys == 0)?;
        let freed = pauses.watched.as_secs_f64();
        let turn = server.info("cacheaside_background_max_us")? / 1e3;
        let figures = [answered, freed, pauses.longest, pauses.longest_busy, turn].map(number);
        table.add([row![name], figures.into()].concat());
        report.goal(format!("{name} answers"), answered, AtMost(1.0), " ms");
    }
    table.add(by_hand(&programs[0], "tag set and UNLINK", "SSCAN team {} COUNT 1000")?);
    table.add(by_hand(&programs[0], "SCAN and UNLINK", "SCAN {} MATCH user:* COUNT 1000")?);
    report.tables.push(table);
    Ok(report)
}

/// Walks a cursor and unlinks a thousand keys at a time, so that no one command is long.
fn by_hand(program: &Program, name: &str, scan: &str) -> Result<Vec<String>> {
    progress(name);
    let server = Server::start(program, &[])?;
    let mut driver = server.driver()?;
    driver.store_strings(0..ENTRIES, 3_600_000)?;
    if scan.starts_with("SSCAN") {
        let add = |first| format!("SADD team {}", wire::keys(first..first + 100));
        driver.send((0..ENTRIES).step_by(100).map(add), "100")?;
    }

    let (start, mut longest) = (Instant::now(), 0.0_f64);
    let mut timed = |connection: &mut Connection, command: &redis::Cmd| {
        let sent = Instant::now();
        let reply: redis::Value = command.query(connection)?;
        longest = longest.max(millis(sent.elapsed()));
        Ok::<_, anyhow::Error>(reply)
    };
    let mut cursor = "0".to_string();
    loop {
        let step = wire::command(&scan.replace("{}", &cursor));
        let keys: Vec<String>;
        (cursor, keys) = redis::from_redis_value(timed(&mut driver.connection, &step)?)?;
        if !keys.is_empty() {
            timed(&mut driver.connection, redis::cmd("UNLINK").arg(keys))?;
        }
        if cursor == "0" {
            break;
        }
    }
    call::<()>(&mut driver.connection, "UNLINK team")?;
    let total = start.elapsed();
    let left: usize = call(&mut driver.connection, "DBSIZE")?;
    ensure!(left == 0, "{name} left {left} keys");
    Ok(row![name, number(millis(total)), number(total.as_secs_f64()), number(longest), "-", "-"])
}

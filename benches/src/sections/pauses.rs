//! The longest that the module keeps other clients waiting: in the background, and in one command.

use std::time::Duration;

use anyhow::Result;

use super::{policies, tags::three_tags, waiters};
use crate::{
    measure::{Pauses, interleave, longest_command, watch_pauses},
    report::{Limit::AtMost, Report, Table, number, progress},
    row,
    server::{Program, Server},
    wire::{self, Driver, KEYS, call},
};

const ROUNDS: usize = 3;
/// Long enough for the leases to run out and be forgotten.
const WATCH: Duration = Duration::from_millis(2500);

fn lease_all(driver: &mut Driver, options: &str) -> Result<()> {
    let read = |id| format!("CACHEASIDE.GET {} {options}", wire::key(id));
    driver.send((0..KEYS).map(read), "miss")
}

fn store_all(driver: &mut Driver) -> Result<()> {
    driver.store(0..KEYS, three_tags)
}

type Setup = fn(&mut Driver) -> Result<()>;

/// Each starts something, and then its connection closes. The first two do not involve the module.
const BACKGROUND: [(&str, Setup); 4] = [
    ("an idle server", |_| Ok(())),
    ("100,000 plain strings expire", |d| d.store_strings(0..KEYS, 1500)),
    ("100,000 leases are abandoned", |d| lease_all(d, "LEASE 1000")),
    ("a connection closes with 100,000 BOUND leases", |d| lease_all(d, "LEASE 1000 BOUND")),
];

fn background(program: &Program, setup: Setup) -> Result<Pauses> {
    let server = Server::start(program, &["cacheaside.remember-ms 500"])?;
    let mut driver = server.driver()?;
    setup(&mut driver)?;
    let close = || {
        drop(driver);
        Ok(())
    };
    watch_pauses(&server, close, |keys, time| keys == 0 && time > WATCH)
}

/// What each needs, and then the one command that is timed.
type Long = (&'static str, fn(&mut Driver) -> Result<String>);

fn mget() -> String {
    format!("CACHEASIDE.MGET 10000 {}", wire::keys(0..10_000))
}

const COMMANDS: [Long; 10] = [
    ("native MGET of 10,000 strings", |driver| {
        driver.store_strings(0..10_000, 60_000)?;
        Ok(format!("MGET {}", wire::keys(0..10_000)))
    }),
    ("MGET of 10,000 hits", |driver| {
        driver.store(0..10_000, three_tags)?;
        Ok(mget())
    }),
    ("MGET of 10,000 misses", |_| Ok(mget())),
    ("PURGE of 1,024 tags, with 100,000 leases", |driver| {
        lease_all(driver, "")?;
        let tags: String = (0..1024).map(|n| format!(" TAG t:{n}")).collect();
        Ok(format!("CACHEASIDE.PURGE{tags}"))
    }),
    ("PURGE of a prefix, with 100,000 leases under it", |driver| {
        lease_all(driver, "")?;
        Ok("CACHEASIDE.PURGE PREFIX user:".into())
    }),
    ("FLUSHALL ASYNC, with 100,000 leases", |driver| {
        lease_all(driver, "")?;
        Ok("FLUSHALL ASYNC".into())
    }),
    ("LEASES of a prefix with none, among 100,000", |driver| {
        lease_all(driver, "")?;
        Ok("CACHEASIDE.LEASES other:".into())
    }),
    ("CONFIG SET of 1,000 policies, with 100,000 leases", |driver| {
        lease_all(driver, "")?;
        Ok(format!("CONFIG SET cacheaside.policies {}", policies::thousand()))
    }),
    ("STATS of 1,000 policies", |driver| {
        driver.configure("cacheaside.policies", &policies::thousand())?;
        store_all(driver)?;
        Ok("CACHEASIDE.STATS".into())
    }),
    ("FILTER BEGIN for 100 million ids", |_| Ok("CACHEASIDE.FILTER BEGIN user: 100000000".into())),
];

fn in_one_command(program: &Program) -> Result<Table> {
    let mut table = Table::new(row!["one command", "ms"]);
    progress("the longest commands");
    let times = interleave(ROUNDS, &mut COMMANDS.clone(), |(_, prepare)| {
        let server = Server::start(program, &[])?;
        let mut driver = server.driver()?;
        let line = prepare(&mut driver)?;
        longest_command(&mut driver, |driver| call(&mut driver.connection, &line))
    })?;
    for ((name, _), time) in COMMANDS.iter().zip(times) {
        table.add(row![name, number(time)]);
    }

    let growth = interleave(ROUNDS, &mut [()], |()| {
        let server = Server::start(program, &[])?;
        longest_command(&mut server.driver()?, |driver| lease_all(driver, ""))
    })?;
    table.add(row!["the slowest of 100,000 misses, as the lease table grows", number(growth[0])]);

    let server = Server::start(program, &[])?;
    let mut queue = [server.connections(5000)?];
    let each = interleave(ROUNDS, &mut queue, |queue| waiters::wake(&server, queue))?;
    table.add(row!["a SET that wakes 5,000 waiters, with their replies", number(each[0] * 5000.0 / 1e6)]);
    Ok(table)
}

pub fn run(programs: &[Program]) -> Result<Report> {
    let mut report = Report::default();
    let mut table =
        Table::new(row!["in the background", "p99.9 pause, ms", "longest pause, ms", "server CPU in a pause, ms",]);
    for (name, setup) in BACKGROUND {
        progress(name);
        let pauses = background(&programs[0], setup)?;
        let figures = [pauses.p999, pauses.longest, pauses.longest_busy].map(number);
        table.add([row![name], figures.into()].concat());
        if name.contains("leases") {
            let what = format!("longest pause when {name}");
            report.goal(what, pauses.longest_busy, AtMost(5.0), " ms");
        }
    }
    report.tables.extend([table, in_one_command(&programs[0])?]);
    Ok(report)
}

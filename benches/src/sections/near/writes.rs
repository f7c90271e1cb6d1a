//! How long a write takes when other processes hold its key.

use std::{
    env,
    io::{BufRead, BufReader, Lines, Write, stdin},
    process::{Child, ChildStdout, Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use super::settled;
use crate::{
    measure::{median, quantile, timed, wait_until},
    peers::{
        Answer, Cache, LEASE,
        near::{self, Near, Watcher},
    },
    report::{Limit::AtMost, Report, Table, number, progress},
    row,
    server::{self, Program, Server},
};

const KEY: &str = "user:1";
const WRITES: usize = 300;

/// The mode in which this program is a holder.
pub const HOLDER: &str = "holder";

/// For each line of input, reads the key until a copy answers, and prints that copy.
pub fn holder(port: u16) -> Result<()> {
    let mut cache = Near::new(server::connect(port)?, LEASE, Watcher::open(server::connect(port)?)?.into());
    for _ in stdin().lines() {
        wait_until("a copy is used", || {
            cache.read_patiently(KEY, LEASE)?;
            let Answer::Copy(value) = cache.read_patiently(KEY, LEASE)? else { return Ok(false) };
            println!("{}", str::from_utf8(&value)?);
            Ok(true)
        })?;
    }
    Ok(())
}

struct Holder {
    process: Child,
    copies: Lines<BufReader<ChildStdout>>,
}

impl Holder {
    fn start(server: &Server) -> Result<Self> {
        let mut command = Command::new(env::current_exe()?);
        command.args([HOLDER, &server.port().to_string()]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn()?;
        let copies = BufReader::new(process.stdout.take().context("no pipe")?).lines();
        Ok(Self { process, copies })
    }

    fn take_copy(&mut self) -> Result<String> {
        writeln!(self.process.stdin.as_ref().context("no pipe")?)?;
        Ok(self.copies.next().context("a holder ended")??)
    }
}

impl Drop for Holder {
    /// Waiting closes its input, which ends it.
    fn drop(&mut self) {
        let _ = self.process.wait();
    }
}

pub fn run(programs: &[Program]) -> Result<Report> {
    let mut report = Report::default();
    let mut table = Table::new(row![
        "processes that hold the key",
        "µs a round trip",
        "p50 µs a write",
        "in round trips",
        "p99 µs a write",
    ]);
    for size in [0, 1, 10, 200] {
        progress(format!("writes to a key that {size} processes hold"));
        let server = settled(&programs[0])?;
        let mut driver = server.driver()?;
        let mut holders = (0..size).map(|_| Holder::start(&server)).collect::<Result<Vec<_>>>()?;
        let (mut trips, mut writes) = (Vec::new(), Vec::new());
        for version in 0..WRITES {
            driver.one(&format!("CACHEASIDE.SET {KEY} {version} FORCE"), "OK")?;
            for holder in &mut holders {
                ensure!(holder.take_copy()? == version.to_string(), "a process used an old copy");
            }
            trips.push(timed(|| driver.one("PING", "PONG"))?.1 * 1e3);
            writes.push(timed(|| near::invalidate(&mut driver.connection, &[KEY.into()]))?.1 * 1e3);
        }
        let (trip, write) = (median(&trips), median(&writes));
        table.add([row![size], [trip, write, write / trip, quantile(&writes, 0.99)].map(number).into()].concat());
        if size == 10 {
            report.goal("a write to a key that ten processes hold", write / trip, AtMost(15.0), " round trips");
        }
    }
    report.tables.push(table);
    Ok(report)
}

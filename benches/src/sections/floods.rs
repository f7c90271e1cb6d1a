//! Purges that match nothing: what they cost the entries, the hits beside them, and the server.

use std::{
    fs,
    io::{Read, Write},
    net::{Ipv4Addr, TcpStream},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use testkit::{SIGCONT, SIGSTOP};

use super::tags::three_tags;
use crate::{
    measure::{cpu_each, interleave, random_ids, wait_until},
    report::{Limit::AtMost, Report, Table, beside, count, number, progress},
    row,
    server::{Program, Server},
    wire::{self, Driver, call},
};

const ENTRIES: usize = 1_000_000;
const PURGES: usize = 1_000_000;
const ROUNDS: usize = 200;
const FULL: [&str; 3] = ["maxmemory 256mb", "maxmemory-policy volatile-lru", "cacheaside.inherited trust"];

fn unrelated(n: usize) -> String {
    match n % 2 {
        0 => format!("CACHEASIDE.PURGE TAG order:{n}"),
        _ => format!("CACHEASIDE.PURGE PREFIX order:{n}:"),
    }
}

pub fn run(programs: &[Program]) -> Result<Report> {
    let mut report = Report::default();
    burst(&programs[0], &mut report)?;
    let mut table = Table::new(row![
        "three tags an entry",
        "ns a hit",
        "beside 5,000 purges a second",
        "MB copied in a fork",
        "after 5,000 purges"
    ]);
    for (name, value_bytes) in SIZES {
        let [quiet, purged] = hits_beside_purges(&programs[0], value_bytes)?;
        table.add(row![
            name,
            number(quiet.cost),
            beside(purged.cost, quiet.cost),
            number(quiet.copied),
            number(purged.copied)
        ]);
        report.goal(format!("a hit beside 5,000 purges a second, {name}"), purged.cost / quiet.cost, AtMost(1.15), "x");
    }
    report.tables.push(table);
    Ok(report)
}

/// A million entries with values of this many bytes leave some room in 256 MB, and with the next are more than fits.
const SIZES: [(&str, usize); 2] = [("nearly full", 80), ("full", 120)];

fn fill(server: &Server, value_bytes: usize) -> Result<()> {
    let value = wire::value(value_bytes);
    let write = |id| format!("CACHEASIDE.SET {} {value} FORCE EX 3600 {}", wire::key(id), three_tags(id));
    server.driver()?.send((0..ENTRIES).map(write), "OK")
}

fn cached_ids(server: &Server) -> Result<Vec<usize>> {
    let (mut connection, mut cached) = (server.connect()?, Vec::new());
    for first in (0..ENTRIES).step_by(100) {
        let peeks = (first..first + 100).map(|id| wire::command(&format!("CACHEASIDE.PEEK {}", wire::key(id))));
        let replies = wire::pipeline(&mut connection, peeks)?;
        cached.extend((first..).zip(replies).filter(|(_, reply)| wire::is(reply, "hit")).map(|(id, _)| id));
    }
    Ok(cached)
}

fn burst(program: &Program, report: &mut Report) -> Result<()> {
    progress("filling a primary, its replica and its AOF");
    let mut primary = Server::start(program, &FULL)?;
    let replica = primary.replica()?;
    fill(&primary, SIZES[1].1)?;
    replica.driver()?.configure("maxmemory", "256mb")?;
    primary.start_aof()?;
    let before = cached_ids(&primary)?.len();

    progress("a million purges");
    replica.process().signal(SIGSTOP);
    let began = Instant::now();
    let cost = primary.driver()?.cost((0..PURGES).map(unrelated), "OK")?;
    let seconds = began.elapsed().as_secs_f64();
    replica.process().signal(SIGCONT);
    let offset = primary.info("master_repl_offset")?;
    wait_until("the replica catches up", || Ok(replica.info("slave_repl_offset")? >= offset))?;

    let mut table = Table::new(row![format!("{} entries in a full 256 MB", count(before)), "% lost", "purges_dropped"]);
    let mut add = |name: &str, server: &Server| {
        let lost = 100.0 * (1.0 - cached_ids(server)?.len() as f64 / before as f64);
        table.add(row![name, number(lost), number(server.info("cacheaside_purges_dropped")?)]);
        report.goal(format!("entries lost to a million purges, {name}"), lost, AtMost(1.0), "%");
        anyhow::Ok(())
    };
    add("primary", &primary)?;
    add("replica that was frozen meanwhile", &replica)?;
    drop(replica);
    progress("replaying the AOF");
    primary.restart()?;
    add("after replaying the AOF", &primary)?;
    let mut speed = Table::new(row!["a million purges, pipelined", "on that primary"]);
    speed.add(row!["seconds", number(seconds)]);
    speed.add(row!["ns a purge, its share of the sweep included", number(cost)]);
    report.tables.extend([table, speed]);
    Ok(())
}

/// Sends 5,000 purges a second, ten at a time, until told to stop.
fn flow(driver: &mut Driver, stop: &AtomicBool) -> Result<()> {
    let (began, mut sent) = (Instant::now(), 0);
    while !stop.load(Relaxed) {
        driver.send((sent..sent + 10).map(unrelated), "OK")?;
        sent += 10;
        thread::sleep(Duration::from_micros(200 * sent as u64).saturating_sub(began.elapsed()));
    }
    Ok(())
}

/// Server CPU for each read of a packed pipeline. Replies are not parsed, so that the server is the one kept busy.
fn saturate(server: &Server, reads: &[u8], count: usize) -> Result<f64> {
    let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, server.port()))?;
    let mut writer = socket.try_clone()?;
    cpu_each(server.pid(), count, || {
        thread::scope(|scope| {
            scope.spawn(move || writer.write_all(reads).and_then(|()| writer.write_all(b"QUIT\r\n")));
            let mut buffer = vec![0; 1 << 18];
            while socket.read(&mut buffer)? > 0 {}
            Ok(())
        })
    })
}

struct Hits {
    cost: f64,
    copied: f64,
}

/// Without purges, and with them.
fn hits_beside_purges(program: &Program, value_bytes: usize) -> Result<[Hits; 2]> {
    const READS: usize = 100_000;
    progress("filling two servers");
    let mut servers = Vec::new();
    for _ in 0..2 {
        let server = Server::start(program, &FULL)?;
        fill(&server, value_bytes)?;
        // Only so that the buffers of these deep pipelines evict nothing, and every read is a hit.
        server.driver()?.configure("maxmemory-policy", "noeviction")?;
        servers.push((cached_ids(&server)?, server, 0.0));
    }
    progress("timing hits beside 5,000 purges a second");
    let (mut purger, stop) = (servers[1].1.driver()?, AtomicBool::new(false));
    thread::scope(|scope| {
        let flowing = scope.spawn(|| flow(&mut purger, &stop));
        // The mean, over several passes of the sweep. A median would leave them out.
        let timed = interleave(ROUNDS, &mut servers, |(cached, server, mean)| {
            let read = |index: usize| redis::cmd("CACHEASIDE.GET").arg(wire::key(cached[index])).get_packed_command();
            let reads: Vec<u8> = random_ids(cached.len(), READS).into_iter().flat_map(read).collect();
            saturate(server, &reads, READS).inspect(|cost| *mean += cost / ROUNDS as f64)
        });
        stop.store(true, Relaxed);
        flowing.join().ok().context("the purges stopped")?.and(timed)
    })?;
    let hits = |index: usize| {
        let (cached, server, cost) = &servers[index];
        let misses = server.info("cacheaside_reads_miss")? + server.info("cacheaside_oom_refusals")?;
        ensure!(misses == (ENTRIES - cached.len()) as f64, "a timed read did not hit");
        Ok(Hits { cost: *cost, copied: copied_in_fork(server, cached, 5000 * index)? })
    };
    Ok([hits(0)?, hits(1)?])
}

/// Reads every entry during a slow BGSAVE, and says how much memory the server no longer shares with its child.
fn copied_in_fork(server: &Server, cached: &[usize], purges: usize) -> Result<f64> {
    let mut driver = server.driver()?;
    driver.configure("rdb-key-save-delay", "1000")?;
    call::<()>(&mut driver.connection, "BGSAVE")?;
    driver.send((0..purges).map(unrelated), "OK")?;
    driver.hit_cost(cached)?;
    let pages = fs::read_to_string(format!("/proc/{}/smaps_rollup", server.pid()))?;
    let own = pages.lines().find_map(|line| line.strip_prefix("Private_Dirty:")).context("no Private_Dirty")?;
    // That ends the child too.
    driver.one("FLUSHALL", "OK")?;
    Ok(own.trim().trim_end_matches(" kB").parse::<f64>()? / 1e3)
}

//! What the near cache costs the server, first with no watcher and then beside many.

use std::{
    env,
    path::Path,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use redis::Value;

use super::{near_read, settled, watchers};
use crate::{
    measure::{cpu_each, distinct_ids, interleave, random_ids, timed},
    peers::near::{self, Watcher},
    report::{Limit::AtMost, Report, Table, beside, count, number, progress},
    row,
    server::{Program, Server},
    wire::{self, KEYS, command},
};

/// Names a build of the module from before the near cache.
const OLD_MODULE: &str = "CACHEASIDE_OLD_MODULE";
const ROUNDS: usize = 41;
const READS: usize = 10_000;

pub fn run(programs: &[Program]) -> Result<Report> {
    let program = &programs[0];
    let mut report = Report::default();
    let mut table = Table::new(row![program.name, "without", "with"]);
    let mut add = |what: &str, figures: &[f64], limit: Option<f64>| {
        table.add(row![what, number(figures[0]), beside(figures[1], figures[0])]);
        if let Some(limit) = limit {
            report.goal(what, figures[1] / figures[0], AtMost(limit), "x");
        }
    };
    match env::var_os(OLD_MODULE) {
        Some(old) => add("ns a hit, and the near cache in the module", &hits(program, old.as_ref())?, Some(1.05)),
        None => progress(format!("{OLD_MODULE} is not set, so no hit is compared with that module's")),
    }
    add("ns a hit, and NEAR", &near_hits(program)?, None);
    add("µs until an INVALIDATE returns, and its SYNC", &write_times(program)?, Some(1.3));
    let [cached, uncached] = invalidations(program)?;
    add("ns an INVALIDATE, and 200 watchers of other keys", &cached, Some(1.2));
    add("ns an INVALIDATE of no entry, and those watchers", &uncached, Some(1.2));
    report.tables.extend([table, crowds(program)?]);
    Ok(report)
}

fn filled(server: Server) -> Result<Server> {
    server.driver()?.store(0..KEYS, |_| String::new())?;
    Ok(server)
}

/// Two servers with one module differ by a few percent, so each module has three.
fn hits(program: &Program, old: &Path) -> Result<Vec<f64>> {
    progress("hits with no watcher");
    let mut sides = Vec::new();
    for module in [old, &testkit::module_path()] {
        let start = |_| filled(Server::with_module(program, module)?);
        sides.push((0..3).map(start).collect::<Result<Vec<_>>>()?);
    }
    interleave(ROUNDS, &mut sides, |servers| {
        let costs = servers.iter().map(|server| server.driver()?.hit_cost(&random_ids(KEYS, READS)));
        Ok(costs.sum::<Result<f64>>()? / servers.len() as f64)
    })
}

fn near_hits(program: &Program) -> Result<Vec<f64>> {
    progress("hits with NEAR");
    let server = filled(settled(program)?)?;
    let (mut driver, watcher) = (server.driver()?, Watcher::open(server.connect()?)?);
    interleave(ROUNDS, &mut [false, true], |&mut near| {
        let ids = random_ids(KEYS, READS);
        match near {
            true => driver.cost(ids.iter().map(|&id| near_read(id, &watcher)), "hit+keep"),
            false => driver.hit_cost(&ids),
        }
    })
}

fn write_times(program: &Program) -> Result<Vec<f64>> {
    progress("writes with no watcher");
    let server = filled(settled(program)?)?;
    let (mut connection, mut ids) = (server.connect()?, distinct_ids(KEYS, KEYS));
    interleave(10_000, &mut [false, true], |&mut syncs| {
        let key = wire::key(ids.pop().unwrap_or_default());
        let lines = [format!("CACHEASIDE.INVALIDATE {key}"), format!("CACHEASIDE.SYNC {key}")];
        let commands: Vec<_> = lines[..1 + usize::from(syncs)].iter().map(|line| command(line)).collect();
        let (replies, time) = timed(|| wire::pipeline(&mut connection, commands))?;
        ensure!(replies.iter().zip(["1", "0"]).all(|(reply, expected)| wire::is(reply, expected)), "got {replies:?}");
        Ok(time * 1e3)
    })
}

/// Of cached keys, and then of others. The polls that come meanwhile are part of the cost.
fn invalidations(program: &Program) -> Result<[Vec<f64>; 2]> {
    progress("invalidations beside 200 watchers");
    let mut sides = Vec::new();
    for count in [0, 200] {
        let server = filled(settled(program)?)?;
        sides.push((watchers(&server, count)?, server));
    }
    let mut costs = |cached: bool| {
        interleave(ROUNDS, &mut sides, |(watchers, server)| {
            let mut driver = server.driver()?;
            // Each holds 50 keys, read again in every round so that the server's notes do not run out.
            let held = |id| match watchers.get(id / 50) {
                Some(watcher) => near_read(id, watcher),
                None => format!("CACHEASIDE.GET {}", wire::key(id)),
            };
            driver.send((0..READS).map(held), if watchers.is_empty() { "hit" } else { "hit+keep" })?;
            let first = if cached { READS } else { KEYS };
            let ids: Vec<usize> = distinct_ids(KEYS - READS, READS).iter().map(|id| first + id).collect();
            // Packed beforehand and sent at once, or a slower client would let more polls into the figure.
            let writes = wire::packed(ids.iter().map(|&id| format!("CACHEASIDE.INVALIDATE {}", wire::key(id))));
            let cost = cpu_each(server.pid(), ids.len(), || {
                driver.connection.send_packed_command(&writes)?;
                for _ in &ids {
                    let reply = driver.connection.recv_response()?;
                    ensure!(reply == Value::Int(cached.into()), "an INVALIDATE answered {reply:?}");
                }
                Ok(())
            })?;
            if cached {
                driver.store(ids, |_| String::new())?;
            }
            Ok(cost)
        })
    };
    Ok([costs(true)?, costs(false)?])
}

/// The percentage of a core that the server uses while `step` runs every 10 ms for two seconds.
fn load(server: &Server, mut step: impl FnMut() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    let nanos = cpu_each(server.pid(), 1, || {
        (1..=200).try_for_each(|tick| {
            sleep((Duration::from_millis(10) * tick).saturating_sub(start.elapsed()));
            step()
        })
    })?;
    Ok(100.0 * nanos / start.elapsed().as_nanos() as f64)
}

fn crowds(program: &Program) -> Result<Table> {
    let mut table = Table::new(row![
        "watchers",
        "% of a core, idle",
        "with 100 purges a second",
        "ms until a purge and its wait return",
    ]);
    for size in [0, 1, 200, 2000] {
        progress(format!("{size} watchers, idle and beside purges"));
        let server = settled(program)?;
        let (mut driver, watchers) = (server.driver()?, watchers(&server, size)?);
        let purge = || format!("CACHEASIDE.PURGE TAG order:{}", fastrand::u64(..));
        // Only a watcher that may hold a tagged copy is told of a tag's purge.
        driver.store([0], |_| "TAG team".into())?;
        let mut holder = server.driver()?;
        let mut take_copies = || holder.send(watchers.iter().map(|watcher| near_read(0, watcher)), "hit+keep");
        let idle = load(&server, || Ok(()))?;
        take_copies()?;
        let purging = load(&server, || driver.one(&purge(), "OK"))?;
        let wait = interleave(21, &mut [()], |()| {
            take_copies()?;
            let sync = command("CACHEASIDE.SYNCPURGE");
            Ok(timed(|| near::write(&mut driver.connection, [command(&purge())], &sync))?.1)
        })?;
        watchers.iter().try_for_each(Watcher::check)?;
        table.add(row![count(size), number(idle), number(purging), number(wait[0])]);
    }
    Ok(table)
}

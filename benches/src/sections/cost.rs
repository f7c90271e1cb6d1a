//! Server CPU for the three main jobs, for every peer, on every server.

use anyhow::Result;

use crate::{
    contender::{Contender, Step},
    measure::{cpu_each, distinct_ids, interleave},
    peers::Peer,
    report::{
        Limit::{AtLeast, AtMost},
        Report, Table, beside,
        chart::Chart,
        count, number, progress,
    },
    row,
    server::{Program, Server},
    wire::{self, KEYS, VALUE_BYTES},
};

const ROUNDS: usize = 9;

/// Nanoseconds for each of `Peer::ALL`.
struct Costs(Vec<f64>);

impl Costs {
    fn ours(&self) -> f64 {
        self.0[Peer::Module as usize]
    }

    fn ours_over(&self, peer: Peer) -> f64 {
        self.ours() / self.0[peer as usize]
    }
}

/// One timed job: its title, how many keys a round takes, and its pipeline depth if not the usual.
struct Job(&'static str, Step, usize, Option<usize>);

/// A table for each job, with a column for each server. Returns the first job's costs.
fn compare(programs: &[Program], jobs: &[Job]) -> Result<(Report, Vec<Costs>)> {
    let mut columns: Vec<Vec<Costs>> = jobs.iter().map(|_| Vec::new()).collect();
    for program in programs {
        progress(format!("filling {} for each peer", program.name));
        let mut contenders = Contender::filled(&Peer::ALL, program, KEYS, VALUE_BYTES)?;
        for (&Job(title, step, count, depth), columns) in jobs.iter().zip(&mut columns) {
            progress(format!("{title}, on {}", program.name));
            columns.push(Costs(interleave(ROUNDS, &mut contenders, |contender| {
                contender.depth = depth.unwrap_or(contender.depth);
                contender.cost(&distinct_ids(KEYS, count), step)
            })?));
        }
    }

    let mut report = Report::default();
    for (job, columns) in jobs.iter().zip(&columns) {
        let servers = programs.iter().map(|program| program.name.clone());
        let mut table = Table::new([job.0.into()].into_iter().chain(servers).collect());
        for peer in Peer::ALL {
            let cells = columns.iter().map(|c| beside(c.0[peer as usize], c.ours()));
            table.add([peer.name().into()].into_iter().chain(cells).collect());
        }
        report.tables.push(table);
    }
    Ok((report, columns.swap_remove(0)))
}

/// The costs on a series of server, if it was measured.
fn on<'a>(series: &str, programs: &[Program], costs: &'a [Costs]) -> Option<&'a Costs> {
    costs.get(programs.iter().position(|program| program.is(series))?)
}

fn cheaper_than_lua(report: &mut Report, series: &str, costs: &Costs, times: f64) {
    let what = format!("cheaper than the usual Lua lease, {series}");
    report.goal(what, 1.0 / costs.ours_over(Peer::UsualLua), AtLeast(times), "x");
}

pub fn hit(programs: &[Program]) -> Result<Report> {
    let jobs = [
        Job("ns a hit, pipelined", Contender::hit, 30_000, None),
        Job("ns a hit, one at a time", Contender::hit, 500, Some(1)),
    ];
    let (mut report, costs) = compare(programs, &jobs)?;
    if let Some(costs) = on("Redis 8.8", programs, &costs) {
        cheaper_than_lua(&mut report, "Redis 8.8", costs, 3.3);
        let ratio = costs.ours_over(Peer::Plain);
        report.goal("cost against GET, Redis 8.8", ratio, AtMost(1.6), "x");
    }
    if let Some(costs) = on("Redis 7.0", programs, &costs) {
        cheaper_than_lua(&mut report, "Redis 7.0", costs, 2.5);
    }
    report.charts.push(Chart {
        file: "hit.svg".into(),
        title: format!("Server CPU for a pipelined hit on {}, in ns", programs[0].name),
        bars: (Peer::ALL.map(|peer| (peer.name().into(), costs[0].0[peer as usize]))).into(),
    });
    Ok(report)
}

pub fn mget(programs: &[Program]) -> Result<Report> {
    let job = Job("ns a key, batches of 100", Contender::hit_in_batches, 30_000, None);
    let (mut report, costs) = compare(programs, &[job])?;
    if let Some(costs) = on("Redis 8.8", programs, &costs) {
        cheaper_than_lua(&mut report, "Redis 8.8", costs, 3.0);
    }
    Ok(report)
}

pub fn cycle(programs: &[Program]) -> Result<Report> {
    let job = Job("ns a miss, fill and invalidation", Contender::cycle, 8000, None);
    let (mut report, costs) = compare(programs, &[job])?;
    if let Some(costs) = on("Redis 8.8", programs, &costs) {
        cheaper_than_lua(&mut report, "Redis 8.8", costs, 2.7);
        let ratio = costs.ours_over(Peer::NativeLease);
        report.goal("cost against the IFEQ lease, Redis 8.8", ratio, AtMost(1.5), "x");
    }
    small_keyspace(&programs[0], &mut report)?;
    Ok(report)
}

/// The same keys again and again, so that no wait for memory hides the work.
fn small_keyspace(program: &Program, report: &mut Report) -> Result<()> {
    const SMALL: usize = 200;
    let ids: Vec<usize> = (0..SMALL).cycle().take(50 * SMALL).collect();
    let mut table = Table::new(row![format!("ns on {SMALL} keys, {}", program.name), "IFEQ lease", "cacheaside"]);
    let jobs: [(&str, &str, Step); 3] = [
        ("a miss, fill and invalidation", "save \"\"", Contender::cycle),
        ("the same, with save points set", "save 86400 1", Contender::cycle),
        ("invalidating a key that is not cached", "save 86400 1", Contender::invalidate),
    ];
    for (name, config, step) in jobs {
        progress(name);
        let start = |peer: Peer| Contender::new(peer, peer.start(program, &[config])?, VALUE_BYTES);
        let mut contenders = [start(Peer::NativeLease)?, start(Peer::Module)?];
        let costs = interleave(5 * ROUNDS, &mut contenders, |contender| {
            contender.depth = SMALL;
            contender.cost(&ids, step)
        })?;
        table.add(row![name, number(costs[0]), beside(costs[1], costs[0])]);
        report.goal(format!("on {SMALL} keys against the IFEQ lease: {name}"), costs[1] / costs[0], AtMost(1.7), "x");
    }
    report.tables.push(table);
    Ok(())
}

pub fn durable(programs: &[Program]) -> Result<Report> {
    const CYCLES: usize = 5000;
    let program = &programs[0];
    let peers = Peer::ALL.into_iter().filter(|&peer| peer != Peer::Memcached);
    let mut pairs = Vec::new();
    for peer in peers {
        progress(format!("starting a primary and a replica for {}", peer.name()));
        let mut primary = Contender::filled(&[peer], program, KEYS, VALUE_BYTES)?.remove(0);
        let replica = primary.server.replica()?;
        primary.server.start_aof()?;
        primary.cost(&distinct_ids(KEYS, CYCLES), Contender::cycle)?;
        let offset = primary.server.info("master_repl_offset")?;
        pairs.push((primary, replica, offset));
    }

    progress("miss, fill and invalidate");
    let costs = interleave(ROUNDS, &mut pairs, |(primary, ..)| {
        let cost = primary.cost(&distinct_ids(KEYS, CYCLES), Contender::cycle)?;
        primary.server.driver()?.one("WAIT 1 30000", "1")?;
        Ok(cost)
    })?;
    let mut table = Table::new(row![
        format!("replica and AOF, {}", program.name),
        "ns a cycle on the primary",
        "bytes replicated a cycle",
    ]);
    for ((primary, _, offset), cost) in pairs.iter().zip(&costs) {
        let bytes = primary.server.info("master_repl_offset")? - offset;
        table.add(row![
            primary.peer.name(),
            beside(*cost, costs[costs.len() - 1]),
            number(bytes / (ROUNDS * CYCLES) as f64),
        ]);
    }
    let mut report = Report::from(table);
    report.tables.push(extend_on_replica(program)?);
    Ok(report)
}

fn extend_on_replica(program: &Program) -> Result<Table> {
    const EXTENDS: usize = 5000;
    let mut table = Table::new(row!["value bytes", "ns on the replica for an EXTEND"]);
    for bytes in [VALUE_BYTES, 1_000_000] {
        let primary = Server::start(program, &[])?;
        let (replica, mut driver) = (primary.replica()?, primary.driver()?);
        driver.one(&format!("CACHEASIDE.SET k {} FORCE PX 5000", wire::value(bytes)), "OK")?;
        let token = driver.tokens(["CACHEASIDE.GET k RELOAD".into()], "hit+token")?.remove(0);
        let cost = cpu_each(replica.pid(), EXTENDS, || {
            driver.send((0..EXTENDS).map(|_| format!("CACHEASIDE.EXTEND k {token}")), "1")?;
            driver.one("WAIT 1 30000", "1")
        })?;
        table.add(row![count(bytes), number(cost)]);
    }
    Ok(table)
}

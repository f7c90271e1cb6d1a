//! Costs as values grow, and as the keyspace does.

use anyhow::Result;

use crate::{
    contender::{Contender, Step},
    measure::{distinct_ids, interleave, random_ids, wait_until},
    peers::Peer,
    report::{Report, Table, beside, count, progress},
    server::{Program, Server},
    wire::{DEPTH, VALUE_BYTES, call},
};

const JOBS: [(&str, Step); 2] = [("a hit", Contender::hit), ("a miss, fill and invalidation", Contender::cycle)];

/// A table for each of `JOBS`. The last peer is the module.
fn tables(by: &str, peers: &[Peer]) -> Report {
    let table = |(job, _)| {
        let names = peers.iter().map(|peer| peer.name().into());
        Table::new([format!("{by}: ns {job}")].into_iter().chain(names).collect())
    };
    Report { tables: JOBS.map(table).into(), ..Report::default() }
}

fn add_rows(
    report: &mut Report,
    size: usize,
    contenders: &mut [Contender],
    ids: impl Fn() -> Vec<usize>,
) -> Result<()> {
    for (table, (_, step)) in report.tables.iter_mut().zip(JOBS) {
        let costs = interleave(5, contenders, |contender| contender.cost(&ids(), step))?;
        let cells = costs.iter().map(|&cost| beside(cost, costs[costs.len() - 1]));
        table.add([count(size)].into_iter().chain(cells).collect());
    }
    Ok(())
}

pub fn values(programs: &[Program]) -> Result<Report> {
    let peers = [Peer::Plain, Peer::UsualLua, Peer::NativeLease, Peer::Memcached, Peer::Module];
    let mut report = tables("value bytes", &peers);
    for size in [16, 200, 2000, 16_000, 128_000, 1_000_000] {
        progress(format!("values of {} bytes", count(size)));
        let keys = (32_000_000 / size).min(20_000);
        let mut contenders = Contender::filled(&peers, &programs[0], keys, size)?;
        add_rows(&mut report, size, &mut contenders, || distinct_ids(keys, keys.min(5000)))?;
    }
    Ok(report)
}

/// A table that has just grown is moved a step with each command, which would be timed as theirs.
fn finish_rehashing(server: &Server) -> Result<()> {
    let mut driver = server.driver()?;
    wait_until("the keyspace is rehashed", || {
        driver.send((0..20_000).map(|_| "SET step 1 EX 3600".into()), "OK")?;
        let tables: String = call(&mut driver.connection, "DEBUG HTSTATS 0")?;
        Ok(!tables.contains("rehashing target"))
    })
}

pub fn keys(programs: &[Program]) -> Result<Report> {
    let peers = [Peer::Plain, Peer::Module];
    let mut report = tables("keys", &peers);
    let mut contenders = Contender::filled(&peers, &programs[0], 0, VALUE_BYTES)?;
    let mut held = 0;
    for keys in [1000, 100_000, 1_000_000, 5_000_000] {
        progress(format!("filling to {} keys", count(keys)));
        (contenders[0].server.driver()?).store_strings(held..keys, 3_600_000)?;
        (contenders[1].server.driver()?).store(held..keys, |_| "EX 3600".into())?;
        held = keys;
        contenders.iter().try_for_each(|contender| finish_rehashing(&contender.server))?;
        progress(format!("timing {} keys", count(keys)));
        // No pipeline may name a key twice.
        let pipeline = || {
            let stride = keys / DEPTH;
            let offsets = random_ids(stride, DEPTH).into_iter();
            offsets.enumerate().map(move |(index, offset)| index * stride + offset)
        };
        add_rows(&mut report, keys, &mut contenders, || (0..40).flat_map(|_| pipeline()).collect())?;
    }
    Ok(report)
}

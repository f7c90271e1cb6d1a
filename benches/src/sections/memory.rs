//! Bytes an entry, for each way to lay one out.

use anyhow::Result;

use crate::{
    contender::Contender,
    peers::Peer,
    report::{Limit::AtMost, Report, Table, count, number, progress},
    row,
    server::Program,
};

/// The mutex recipe and both string leases leave a plain string.
const PEERS: [Peer; 4] = [Peer::Plain, Peer::UsualLua, Peer::Memcached, Peer::Module];
/// Allocators round up, so one size says little. These fall unevenly within the size classes.
const SIZES: [usize; 10] = [16, 40, 75, 130, 200, 330, 500, 750, 1100, 2000];
const ENTRIES: usize = 50_000;

fn bytes_an_entry(program: &Program, peer: Peer, size: usize) -> Result<f64> {
    let mut contender = Contender::new(peer, peer.start(program, &[])?, size)?;
    // What is allocated once, on first use, is not the entries'.
    contender.load(0..1000)?;
    let before = peer.memory(&contender.server)?;
    contender.load(1000..1000 + ENTRIES)?;
    Ok((peer.memory(&contender.server)? - before) / ENTRIES as f64)
}

pub fn run(programs: &[Program]) -> Result<Report> {
    let program = &programs[0];
    let mut head = row![format!("value bytes, {}", program.name)];
    head.extend(PEERS.map(|peer| peer.name().into()));
    head.push("cacheaside over plain".into());
    let mut table = Table::new(head);

    let mut means = [0.0; PEERS.len()];
    let mut add = |title: String, bytes: &[f64]| {
        let over = bytes[3] - bytes[0];
        let cells = bytes.iter().chain([&over]).map(|b| number(b.round()));
        table.add([title].into_iter().chain(cells).collect());
        over
    };
    for size in SIZES {
        progress(format!("values of {size} bytes"));
        let bytes = PEERS.iter().map(|&peer| bytes_an_entry(program, peer, size));
        let bytes: Vec<f64> = bytes.collect::<Result<_>>()?;
        for (mean, bytes) in means.iter_mut().zip(&bytes) {
            *mean += bytes / SIZES.len() as f64;
        }
        add(count(size), &bytes);
    }
    let over = add("mean".into(), &means);

    let mut report = Report::from(table);
    report.goal("an entry over a plain string", over, AtMost(64.0), " bytes");
    Ok(report)
}

//! Whether a purge costs more beside things that it has nothing to do with.

use anyhow::Result;
use testkit::Cluster;

use crate::{
    machine::{self, Side},
    measure::{interleave, wait_until},
    report::{Report, Table, beside, progress},
    row,
    server::{Program, Server},
    wire::{self, DEPTH, Driver},
};

const WAITERS: usize = 5000;

pub fn run(programs: &[Program]) -> Result<Report> {
    let mut table = Table::new(row!["server CPU, ns", "without", "with"]);
    let mut add =
        |name: &str, costs: Vec<f64>| table.add(row![name, beside(costs[0], costs[0]), beside(costs[1], costs[0])]);
    add("a purge, and 5,000 readers blocked on other keys", waiters(&programs[0])?);
    add("a purge in a cluster, and slots that alternate", slots(&programs[0])?);
    add("a hit on a long key, and 1,000 lengths of purged prefix", lengths(&programs[0])?);
    Ok(table.into())
}

/// One at a time, so that the timer runs between them.
fn time_purges(drivers: &mut [Driver]) -> Result<Vec<f64>> {
    interleave(9, drivers, |driver| {
        driver.depth = 1;
        driver.cost((0..2000).map(|n| format!("CACHEASIDE.PURGE TAG order:{n} PREFIX order:{n}:")), "OK")
    })
}

fn waiters(program: &Program) -> Result<Vec<f64>> {
    progress("purges beside waiters");
    let servers = [Server::start(program, &[])?, Server::start(program, &[])?];
    let mut blocked = servers[1].connections(WAITERS)?;
    for server in &servers {
        server
            .driver()?
            .send((0..WAITERS).map(|id| format!("CACHEASIDE.GET {} LEASE 600000", wire::key(id))), "miss")?;
    }
    for (id, connection) in blocked.iter_mut().enumerate() {
        let read = wire::command(&format!("CACHEASIDE.GET {} BLOCK 600000", wire::key(id)));
        connection.send_packed_command(&read.get_packed_command())?;
    }
    wait_until("all block", || Ok(servers[1].info("cacheaside_waiters")? == WAITERS as f64))?;
    time_purges(&mut [servers[0].driver()?, servers[1].driver()?])
}

fn slots(program: &Program) -> Result<Vec<f64>> {
    progress("purges in a cluster");
    let clusters = [(); 2].map(|()| Cluster::start_with(2, 0, |_, node| node.binary(&program.path)));
    for node in 0..2 {
        let slots: Vec<_> = (node..16_384).step_by(2).collect();
        let mut connection = clusters[1].connect(node);
        connection.run(testkit::cmd!("CLUSTER", "DELSLOTSRANGE", 0, 16_383)).ok();
        connection.run(testkit::cmd!("CLUSTER", "ADDSLOTS", slots)).ok();
        connection.run("CLUSTER BUMPEPOCH");
    }
    clusters[1].settle();
    let driver = |cluster: &Cluster| {
        let node = &cluster.nodes[0];
        machine::pin(node.pid(), Side::Server)?;
        anyhow::Ok(Driver {
            connection: redis::Client::open(node.url())?.get_connection()?,
            pid: node.pid(),
            depth: DEPTH,
        })
    };
    time_purges(&mut [driver(&clusters[0])?, driver(&clusters[1])?])
}

/// Every entry has purges to catch up with at each read: one prefix, or a thousand of different lengths.
fn lengths(program: &Program) -> Result<Vec<f64>> {
    progress("hits after prefixes of many lengths");
    let key = |id: usize| format!("user:{id:02000}");
    let mut servers = Vec::new();
    for lengths in [1, 1000] {
        let server = Server::start(program, &[])?;
        let mut driver = server.driver()?;
        driver.send((0..1000).map(|id| format!("CACHEASIDE.SET {} v FORCE", key(id))), "OK")?;
        servers.push((driver, lengths, server));
    }
    let read = format!("CACHEASIDE.MGET 1000 {}", (0..1000).map(key).collect::<Vec<_>>().join(" "));
    interleave(9, &mut servers, |(driver, lengths, server)| {
        let prefixes: String =
            (0..1000).map(|n| format!(" PREFIX user:{}", "x".repeat(1 + 2 * (n % *lengths)))).collect();
        // In one transaction, so that no sweep comes between. The server's own count leaves the purge out.
        driver.one("CONFIG RESETSTAT", "OK")?;
        let lines = ["MULTI", &format!("CACHEASIDE.PURGE{prefixes}"), &read, "EXEC"];
        wire::pipeline(&mut driver.connection, lines.map(wire::command))?;
        server.micros_in("cacheaside.mget")
    })
}

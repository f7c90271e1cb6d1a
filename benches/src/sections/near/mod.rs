//! The near cache: what it gains a service, and what it costs the server and writers.

pub mod costs;
pub mod notes;
pub mod service;
pub mod writes;

use anyhow::Result;

use crate::{
    measure::wait_until,
    peers::near::Watcher,
    server::{Program, Server},
    wire::{self, call},
};

/// A server that has been the primary for a lease. Before that it grants no copy, and every writer waits.
fn settled(program: &Program) -> Result<Server> {
    let server = Server::start(program, &[])?;
    let mut connection = server.connect()?;
    wait_until("the server has settled", || Ok(call::<u64>(&mut connection, "CACHEASIDE.SYNCPURGE")? == 0))?;
    Ok(server)
}

/// Watchers that poll, each on a thread.
fn watchers(server: &Server, count: usize) -> Result<Vec<Watcher>> {
    (0..count).map(|_| Watcher::open(server.connect()?)).collect()
}

fn near_read(id: usize, watcher: &Watcher) -> String {
    format!("CACHEASIDE.GET {} NEAR {}", wire::key(id), watcher.id)
}

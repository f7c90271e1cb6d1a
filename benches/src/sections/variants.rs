//! The cost of a read in several states of the module, each on a server of its own.

use anyhow::Result;

use crate::{
    measure::{interleave, random_ids},
    report::{Report, Table, beside, progress},
    row,
    server::{Program, Server},
    wire::{Driver, KEYS},
};

pub struct Variant {
    pub name: &'static str,
    /// Runs before the standard entries are stored.
    pub before: fn(&mut Driver) -> Result<()>,
    /// The options that an entry is stored with.
    pub options: fn(usize) -> String,
    pub after: fn(&mut Driver) -> Result<()>,
}

impl Variant {
    pub fn plain(name: &'static str) -> Self {
        Self { name, before: |_| Ok(()), options: |_| String::new(), after: |_| Ok(()) }
    }
}

/// Returns a table, and each variant's cost over the first's.
pub fn compare(program: &Program, variants: &[Variant]) -> Result<(Report, Vec<f64>)> {
    let mut servers = Vec::new();
    for variant in variants {
        progress(format!("preparing: {}", variant.name));
        let server = Server::start(program, &[])?;
        let mut driver = server.driver()?;
        (variant.before)(&mut driver)?;
        driver.store(0..KEYS, variant.options)?;
        (variant.after)(&mut driver)?;
        servers.push((driver, server));
    }
    progress("timing hits");
    let costs = interleave(21, &mut servers, |(driver, _)| driver.hit_cost(&random_ids(KEYS, 20_000)))?;

    let mut table = Table::new(row![program.name, "ns a hit"]);
    for (variant, &cost) in variants.iter().zip(&costs) {
        table.add(row![variant.name, beside(cost, costs[0])]);
    }
    Ok((table.into(), costs.iter().map(|cost| cost / costs[0]).collect()))
}

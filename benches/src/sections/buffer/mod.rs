//! Write-behind buffers: what a write costs, and what a large buffer does, each beside a hash.

pub mod size;
pub mod writes;

use anyhow::{Result, ensure};
use redis::{Connection, Value};

use crate::wire::{Driver, call};

const KEY: &str = "views";
const MILLION: usize = 1_000_000;

/// A way to note a write for an id. Ids are plain numbers, as longer ones would not fit ten million in a buffer.
#[derive(Clone, Copy, PartialEq)]
enum Write {
    HashIncrement,
    Add,
    Put,
}

impl Write {
    fn command(self) -> &'static str {
        match self {
            Self::HashIncrement => "HINCRBY",
            Self::Add => "CACHEASIDE.BUFADD",
            Self::Put => "CACHEASIDE.BUFPUT",
        }
    }

    fn name(self) -> &'static str {
        self.command().trim_start_matches("CACHEASIDE.")
    }

    fn send(self, driver: &mut Driver, ids: impl Iterator<Item = usize>) -> Result<()> {
        let (value, reply) = match self {
            Self::HashIncrement => ("1", "token"),
            Self::Add => ("1", "OK"),
            Self::Put => ("2027-01-04T18:55", "OK"),
        };
        driver.send(ids.map(|id| format!("{} {KEY} {id} {value}", self.command())), reply)
    }
}

/// The name of the next batch and its number of rows, if there is one.
fn claim(connection: &mut Connection) -> Result<Option<(String, usize)>> {
    let batch: Option<(String, Vec<Value>)> = call(connection, &format!("CACHEASIDE.BUFCLAIM {KEY}"))?;
    Ok(batch.map(|(name, rows)| (name, rows.len())))
}

/// Claims and confirms every batch, and checks that there was one row an id. `around` is given each command to run.
fn drain(
    driver: &mut Driver,
    ids: usize,
    mut around: impl FnMut(Step, &mut dyn FnMut() -> Result<()>) -> Result<()>,
) -> Result<()> {
    let mut rows = 0;
    loop {
        let mut batch = None;
        around(Step::Claim, &mut || claim(&mut driver.connection).map(|claimed| batch = claimed))?;
        let Some((name, count)) = batch else { break };
        rows += count;
        around(Step::Confirm, &mut || driver.one(&format!("CACHEASIDE.BUFSAVED {KEY} {name}"), "1"))?;
    }
    ensure!(rows == ids, "{ids} ids made {rows} rows");
    Ok(())
}

#[derive(Clone, Copy)]
enum Step {
    Claim,
    Confirm,
}

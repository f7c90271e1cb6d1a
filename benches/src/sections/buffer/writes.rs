//! Server CPU for a buffered write, with its share of the claims and confirmations, beside HINCRBY.

use anyhow::Result;

use super::{MILLION, Write, drain};
use crate::{
    measure::{cpu_each, distinct_ids, interleave, random_ids},
    report::{Limit::AtMost, Report, Table, beside, number, progress},
    row,
    server::{Program, Server},
};

const HOT_IDS: usize = 100;
/// The contenders take turns with this many writes.
const TURN: usize = 25_000;

#[derive(Clone, Copy)]
enum Setup {
    Alone,
    Aof,
    Replica,
}

const SETUPS: [(&str, Setup); 3] = [("", Setup::Alone), (", AOF", Setup::Aof), (", a replica", Setup::Replica)];

struct Writer {
    write: Write,
    server: Server,
    replica: Option<Server>,
    done: usize,
    /// Nanoseconds for each of the million. A sum, as a median would leave out the growth of tables.
    cost: f64,
}

impl Writer {
    fn start(program: &Program, write: Write, setup: Setup) -> Result<Self> {
        // A small hash is otherwise a list, which is slower to search.
        let server = Server::start(program, &["hash-max-listpack-entries 0"])?;
        let mut replica = None;
        match setup {
            Setup::Alone => {}
            Setup::Aof => server.start_aof()?,
            Setup::Replica => replica = Some(server.replica()?),
        }
        Ok(Self { write, server, replica, done: 0, cost: 0.0 })
    }

    fn take_turn(&mut self, ids: &[usize]) -> Result<f64> {
        let mut driver = self.server.driver()?;
        self.cost += cpu_each(driver.pid, ids.len(), || {
            self.write.send(&mut driver, ids[self.done..][..TURN].iter().copied())?;
            self.replica.as_ref().map_or(Ok(()), |_| driver.one("WAIT 1 30000", "1"))
        })?;
        self.done += TURN;
        Ok(self.cost)
    }

    /// The cost of a write once the buffer has been saved.
    fn cost_when_saved(&self, distinct: usize) -> Result<f64> {
        let mut driver = self.server.driver()?;
        Ok(self.cost + cpu_each(driver.pid, self.done, || drain(&mut driver, distinct, |_, command| command()))?)
    }
}

pub fn run(programs: &[Program]) -> Result<Report> {
    let mut report = Report::default();
    let title = format!("ns a write, {}", programs[0].name);
    let mut table = Table::new(row![title, "HINCRBY", "BUFADD", "and saving", "BUFPUT", "and saving"]);
    let loads = [
        ("100 hot ids", HOT_IDS, random_ids(HOT_IDS, MILLION)),
        ("1,000,000 cold ids", MILLION, distinct_ids(MILLION, MILLION)),
    ];
    for (load, distinct, ids) in &loads {
        for (with, setup) in SETUPS {
            let case = format!("{load}{with}");
            progress(&case);
            let start = |write| Writer::start(&programs[0], write, setup);
            let mut writers = [start(Write::HashIncrement)?, start(Write::Add)?, start(Write::Put)?];
            interleave(MILLION / TURN, &mut writers, |writer| writer.take_turn(ids))?;
            let base = writers[0].cost;
            let mut cells = row![case, number(base)];
            for writer in &writers[1..] {
                let total = writer.cost_when_saved(*distinct)?;
                cells.extend([beside(writer.cost, base), beside(total, base)]);
                let what = format!("{} and saving against HINCRBY, {case}", writer.write.name());
                report.goal(what, total / base, AtMost(1.5), "x");
            }
            table.add(cells);
        }
    }
    report.tables.push(table);
    Ok(report)
}

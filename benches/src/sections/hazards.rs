//! The demo's six workloads, side by side.

use anyhow::Result;

use crate::{
    peers::Peer,
    report::{Limit::AtMost, Report, Table, progress},
    row,
    scenario::{self, Outcome, Recipe, workloads},
    server::Program,
};

pub fn run(programs: &[Program]) -> Result<Report> {
    let peers = [Peer::Plain, Peer::Mutex, Peer::UsualLua, Peer::NativeLease, Peer::Module];
    compare(&programs[0], &peers)
}

pub fn compare(program: &Program, peers: &[Peer]) -> Result<Report> {
    let mut report = Report::default();
    let mut table = Table::new([row!["workload", "recipe"], Outcome::titles()].concat());
    let hazards = workloads::hazards();
    for (index, workload) in hazards.iter().enumerate() {
        for &peer in peers {
            let step = format!("{} of {}", index + 1, hazards.len());
            progress(format!("{} ({step}): {}", workload.name, peer.name()));
            let outcome = scenario::run(program, Recipe::usual(peer), workload)?;
            let title = if peer == peers[0] { workload.name } else { "" };
            table.add([row![title, peer.name()], outcome.cells()].concat());
            if peer == Peer::Module {
                let bad = (outcome.stale() + outcome.failed()) as f64;
                let what = format!("stale or failed reads: {}", workload.name);
                report.goal(what, bad, AtMost(0.0), "");
            }
        }
    }
    report.tables.push(table);
    Ok(report)
}

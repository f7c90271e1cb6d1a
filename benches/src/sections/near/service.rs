//! The whole service in one warmed process with a near cache, beside the quickest recipes that fence.

use anyhow::Result;

use crate::{
    measure::quantile,
    peers::Peer,
    report::{Limit::AtMost, Report, Table, number, progress},
    row,
    scenario::{self, Outcome, Recipe, workloads},
    server::Program,
};

pub fn run(programs: &[Program]) -> Result<Report> {
    let workload = workloads::warmed_service();
    let mut reads = Table::new([row!["1% writes, 30 s"], Outcome::titles()].concat());
    let mut costs = Table::new(row![
        "the same runs",
        "% from copies",
        "p50 µs",
        "p50 µs in the call",
        "p50 µs a write",
        "server CPU, ms a second",
    ]);
    let mut measure = |recipe: Recipe| {
        progress(recipe.name());
        let outcome = scenario::run(&programs[0], recipe, &workload)?;
        let figures = [
            outcome.share_from_copies() * 100.0,
            outcome.latency(0.5) * 1e3,
            outcome.time_in_call(0.5) * 1e3,
            quantile(&outcome.write_times, 0.5) * 1e3,
            outcome.server_load * 1e3,
        ];
        reads.add([row![recipe.name()], outcome.cells()].concat());
        costs.add([row![recipe.name()], figures.map(number).into()].concat());
        anyhow::Ok(outcome)
    };
    let peers = [measure(Recipe::polling(Peer::NativeLease, 1))?, measure(Recipe::polling(Peer::Memcached, 1))?];
    measure(Recipe::usual(Peer::Module))?;
    let near = measure(Recipe::usual(Peer::Near))?;

    let mut report = Report { tables: vec![reads, costs], ..Report::default() };
    // Where a peer's reads failed, the machine did not keep up, and a ratio would mean nothing.
    let kept_up = peers.iter().all(|peer| peer.failed() == 0);
    let mut goal = |what: &str, figure: fn(&Outcome) -> f64| {
        let best = peers.iter().map(figure).fold(f64::INFINITY, f64::min);
        let ratio = if kept_up { figure(&near) / best } else { f64::NAN };
        report.goal(format!("{what} against the best peer that fences"), ratio, AtMost(0.333), "x");
    };
    goal("median latency", |run| run.latency(0.5));
    goal("median time in the call", |run| run.time_in_call(0.5));
    goal("server CPU", |run| run.server_load);
    report.goal("old or failed reads", (near.stale() + near.failed()) as f64, AtMost(0.0), "");
    Ok(report)
}

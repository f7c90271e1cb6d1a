//! A whole service: Zipf reads, some writes, and a source of 16 connections and 5 ms loads.

use std::time::Duration;

use anyhow::{Context, Result};

use crate::{
    peers::Peer,
    report::{Limit::AtMost, Report, Table, chart::Chart, number},
    row,
    scenario::{self, Outcome, Recipe, workloads},
    server::Program,
};

const ROUNDS: usize = 3;

/// A 1 ms poll is each peer at its quickest. The last is the module.
fn recipes() -> [Recipe; 8] {
    [
        Recipe::usual(Peer::Plain),
        Recipe::polling(Peer::Mutex, 1),
        Recipe::polling(Peer::UsualLua, 1),
        Recipe::polling(Peer::LeanLua, 1),
        Recipe::polling(Peer::NativeLease, 1),
        Recipe::usual(Peer::NativeLease),
        Recipe::polling(Peer::Memcached, 1),
        Recipe::usual(Peer::Module),
    ]
}

pub fn run(programs: &[Program]) -> Result<Report> {
    let mut report = Report::default();
    for percent in [1, 10] {
        let title = format!("{percent}% writes");
        let workload = workloads::service(f64::from(percent) / 100.0, Duration::from_secs(2));
        let mut table = Table::new([row![title], Outcome::titles(), row!["p99.9 ms"]].concat());
        let mut safe = Vec::new();
        let outcomes = scenario::median_runs(&programs[0], &recipes(), &workload, ROUNDS, |run| run.latency(0.99))?;
        for (recipe, outcome) in recipes().into_iter().zip(outcomes) {
            let tail = number(outcome.latency(0.999));
            table.add([row![recipe.name()], outcome.cells(), row![tail]].concat());
            if recipe.peer.fences() {
                safe.push((recipe.name(), outcome));
            }
        }
        report.tables.push(table);

        let p99 = |(_, outcome): &(String, Outcome)| outcome.latency(0.99);
        if percent == 10 {
            report.charts.push(Chart {
                file: "service.svg".into(),
                title: format!("p99 read latency with {title}, recipes that fence, in ms"),
                bars: safe.iter().map(|run| (run.0.clone(), p99(run))).collect(),
            });
        }
        let ours = safe.pop().context("the module did not run")?;
        let best = safe.iter().min_by(|a, b| p99(a).total_cmp(&p99(b)));
        let best = best.context("no peer ran")?;
        // Where reads failed, the machine did not keep up, and fewer loads would mean nothing.
        let kept_up = |figure| if ours.1.failed() + best.1.failed() == 0 { figure } else { f64::NAN };
        let what = format!("database loads beyond those of the best peer that fences, {title}");
        report.goal(what, kept_up(ours.1.loads as f64 - best.1.loads as f64), AtMost(0.0), "");
    }
    Ok(report)
}

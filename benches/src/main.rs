//! The benchmark and the demo. Run them with `benches/run` and `benches/demo`.
//!
//! - `peers`: the recipes that are compared. `contender` times one on a server of its own.
//! - `scenario`: many callers and a SQLite source, for the demo and the service figures.
//! - `sections`: one module for each part of docs/benchmarks.md.
//! - `measure`, `machine`, `server`, `wire`: clocks, servers and checked commands.
//! - `report`: tables, goals, charts and the page.

mod contender;
mod machine;
mod measure;
mod peers;
mod report;
mod scenario;
mod sections;
mod server;
mod wire;

use std::{env, path::Path, process};

use anyhow::{Context, Result, bail};

use peers::Peer;
use report::{Goal, page, progress, show};
use sections::{SECTIONS, Section};
use server::Program;

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn usage() -> String {
    let sections = SECTIONS.each_ref().map(|section| format!("  {:9} {}\n", section.name, section.about));
    format!(
        "usage: benches/run [--write] [section...]\n\n\
         A full run, or --write, puts the figures in docs/benchmarks.md.\n\
         CACHEASIDE_SERVER names one server to measure in place of the usual three.\n\n{}",
        sections.concat()
    )
}

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    machine::pin(process::id(), machine::Side::Callers)?;
    match arguments.split_first() {
        Some((mode, [])) if mode == "demo" => demo(),
        Some((mode, arguments)) if mode == "run" => benchmark(arguments),
        _ => bail!("run this through benches/run or benches/demo"),
    }
}

fn demo() -> Result<()> {
    let program = Program::new(testkit::server_binary())?;
    show(format!("Six hazards of cache-aside, three recipes, on {} with SQLite as the source.\n", program.name));
    let peers = [Peer::Plain, Peer::Mutex, Peer::Module];
    show(sections::hazards::compare(&program, &peers)?.markdown());
    show(
        "A stale read returned data older than an invalidation that had already finished.\n\
         A failed read had no value in time. docs/benchmarks.md describes each workload.",
    );
    Ok(())
}

fn benchmark(arguments: &[String]) -> Result<()> {
    let (mut write, mut chosen) = (false, Vec::<&Section>::new());
    for argument in arguments {
        match (argument.as_str(), SECTIONS.iter().find(|s| s.name == argument)) {
            (_, Some(section)) => chosen.push(section),
            ("--write", _) => write = true,
            ("--help" | "-h", _) => {
                show(usage());
                return Ok(());
            }
            _ => bail!("there is no section {argument}\n\n{}", usage()),
        }
    }
    let one_server = env::var_os("CACHEASIDE_SERVER");
    if chosen.is_empty() {
        chosen.extend(&SECTIONS);
        write |= one_server.is_none();
    }
    let programs: Vec<Program> = match one_server {
        Some(path) => vec![Program::new(path.into())?],
        None => (["redis-8.8", "redis-7.0", "valkey-9.1"].into_iter()).map(Program::install).collect::<Result<_>>()?,
    };

    let names: Vec<&str> = programs.iter().map(|p| p.name.as_str()).collect();
    let setup = format!("Machine: {}. Servers: {}.\n", machine::describe()?, names.join(", "));
    show(&setup);
    let (mut reports, mut goals) = (Vec::new(), Goal::table());
    for (index, Section { name, about, run }) in chosen.iter().enumerate() {
        show(format!("## {name} ({} of {}): {about}\n", index + 1, chosen.len()));
        let report = run(&programs).with_context(|| format!("in section {name}"))?;
        show(report.markdown());
        (goals.rows).extend(report.goals.iter().map(|goal| goal.row(name)));
        reports.push((*name, report));
    }
    if !goals.rows.is_empty() {
        let all = reports.iter().flat_map(|(_, report)| &report.goals);
        let met = all.filter(|goal| goal.met).count();
        show(format!("## goals: {met} of {} met\n\n{goals}", goals.rows.len()));
    }
    if write {
        let docs = Path::new(CHECKOUT).join("docs");
        page::write(&docs, &setup, &reports, &SECTIONS.each_ref().map(|s| s.name))?;
        progress("wrote docs/benchmarks.md\n");
    }
    Ok(())
}

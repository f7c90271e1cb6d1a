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

use anyhow::{Result, bail, ensure};

use peers::Peer;
use report::{Goal, page, show};
use sections::{SECTIONS, Section, near::writes};
use server::Program;

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn usage() -> String {
    let sections = SECTIONS.each_ref().map(|section| format!("  {:12} {}\n", section.name, section.about));
    format!(
        "usage: benches/run [--write] [section...]\n\n\
         A full run, or --write, puts the figures in docs/benchmarks.md.\n\
         CACHEASIDE_SERVER names one server to measure in place of the usual three; the page is then left alone.\n\
         CACHEASIDE_OLD_MODULE names a module from before the near cache, for near-costs to compare with.\n\n{}",
        sections.concat()
    )
}

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    machine::pin(process::id(), machine::Side::Callers)?;
    match arguments.split_first() {
        Some((mode, [])) if mode == "demo" => demo(),
        Some((mode, arguments)) if mode == "run" => benchmark(arguments),
        Some((mode, [port])) if mode == writes::HOLDER => writes::holder(port.parse()?),
        _ => bail!("run this through benches/run or benches/demo"),
    }
}

fn demo() -> Result<()> {
    let program = Program::new(testkit::server_binary())?;
    show(format!("Six hazards of cache-aside, four recipes, on {} with SQLite as the source.\n", program.name));
    let peers = [Peer::Plain, Peer::Mutex, Peer::UsualLua, Peer::Module];
    show(sections::hazards::compare(&program, &peers)?.markdown());
    show(
        "An old read returned data older than an invalidation that had already finished.\n\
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
    ensure!(!write || one_server.is_none(), "the page compares three servers: unset CACHEASIDE_SERVER to write it");
    if chosen.is_empty() {
        chosen.extend(&SECTIONS);
        write |= one_server.is_none();
    }
    let programs: Vec<Program> = match one_server {
        Some(path) => vec![Program::new(path.into())?],
        None => (["redis-8.8", "redis-7.0", "valkey-9.1"].into_iter()).map(Program::install).collect::<Result<_>>()?,
    };

    run(&chosen, &programs, write)
}

/// A section that fails does not stop the others, and each is written as soon as it ends.
fn run(sections: &[&Section], programs: &[Program], write: bool) -> Result<()> {
    let names: Vec<&str> = programs.iter().map(|p| p.name.as_str()).collect();
    let mut setup = format!("Machine: {}. Servers: {}.\n", machine::describe()?, names.join(", "));
    if machine::busy()? {
        setup += "**Other work was running on the machine, so wall-clock figures and pauses are unreliable.**\n";
    }
    show(&setup);

    let docs = Path::new(CHECKOUT).join("docs");
    let (mut goals, mut met, mut failed) = (Goal::table(), 0, Vec::new());
    for (index, &&Section { name, about, run }) in sections.iter().enumerate() {
        show(format!("## {name} ({} of {}): {about}\n", index + 1, sections.len()));
        let report = match run(programs) {
            Ok(report) => report,
            Err(error) => {
                show(format!("This section failed: {error:#}\n"));
                failed.push(name);
                continue;
            }
        };
        show(report.markdown());
        goals.rows.extend(report.goals.iter().map(|goal| goal.row(name)));
        met += report.goals.iter().filter(|goal| goal.met).count();
        if write {
            page::write(&docs, &setup, name, &report)?;
        }
    }
    if !goals.rows.is_empty() {
        show(format!("## goals: {met} of {} met\n\n{goals}", goals.rows.len()));
    }
    ensure!(failed.is_empty(), "these sections failed: {}", failed.join(", "));
    if write {
        show("The figures are in docs/benchmarks.md.");
    }
    Ok(())
}

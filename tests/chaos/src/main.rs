//! The fault run: clients work against real servers while faults are injected, and a checker
//! then reads the recorded history against the promises. Start it with `tests/chaos/run`.
//!
//! `workload` and `faults` write a `history`; `check` reads it and knows nothing else.

mod check;
mod faults;
mod history;
mod source;
mod stage;
mod workload;

use std::collections::BTreeMap;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use fastrand::Rng;
use testkit::Server;

use check::{Promise, Violation, check};
use faults::Topology;
use history::{History, MS};
use stage::Stage;
use workload::World;

const USAGE: &str = "\
Usage: tests/chaos/run [--short] [--seed N] [--operations N] [--topology NAME]... [--server PATH]... [--real-clock]

  --short          every kind of fault once, in about a minute
  --seed N         fixes the faults and each client's choices, though not their interleaving
  --operations N   the least number of commands over the whole run
  --topology NAME  only standalone, replica, sentinel or cluster
  --server PATH    this binary, in place of Redis 7.0, Redis 8.8 and Valkey 9.1
  --real-clock     no libfaketime, and so no clock jumps";

const EXAMPLES_SHOWN: usize = 2;

struct Options {
    short: bool,
    seed: u64,
    operations: u64,
    topologies: Vec<Topology>,
    servers: Vec<PathBuf>,
    libfaketime: Option<PathBuf>,
}

impl Options {
    fn parse(mut args: pico_args::Arguments) -> Result<Self, Box<dyn Error>> {
        let (short, real_clock) = (args.contains("--short"), args.contains("--real-clock"));
        let operations = if short { 200_000 } else { 10_000_000 };
        let mut options = Self {
            short,
            seed: args.opt_value_from_str("--seed")?.unwrap_or(1),
            operations: args.opt_value_from_str("--operations")?.unwrap_or(operations),
            topologies: args.values_from_str("--topology")?,
            servers: args.values_from_str("--server")?,
            libfaketime: args.opt_value_from_str("--libfaketime")?,
        };
        if let Some(unknown) = args.finish().first() {
            return Err(format!("unknown argument {}", unknown.display()).into());
        }
        if options.servers.is_empty() {
            return Err("give --server PATH".into());
        }
        if options.topologies.is_empty() {
            options.topologies = Topology::ALL.into();
        }
        if real_clock {
            options.libfaketime = None;
        } else if options.libfaketime.is_none() {
            return Err("give --libfaketime PATH or --real-clock".into());
        }
        Ok(options)
    }

    /// Every topology on every server. A short run takes the servers in turn, except that a
    /// cluster runs on each but the first and oldest, as each has its own atomic slot migration.
    fn stages(&self) -> Vec<Stage> {
        let count = self.servers.len();
        let mut pairs = Vec::new();
        for (turn, &topology) in self.topologies.iter().enumerate() {
            let servers = match topology {
                _ if !self.short || count == 1 => &self.servers[..],
                Topology::Cluster => &self.servers[1..],
                _ => &self.servers[turn * 2 % count..][..1],
            };
            pairs.extend(servers.iter().map(|server| (topology, server)));
        }
        let operations = self.operations.div_ceil(pairs.len() as u64);
        let mut rng = Rng::with_seed(self.seed);
        let stage = |(topology, server): (_, &PathBuf)| Stage {
            topology,
            server: server.clone(),
            seed: rng.u64(..),
            operations,
            short: self.short,
        };
        pairs.into_iter().map(stage).collect()
    }
}

fn main() -> ExitCode {
    let mut args = pico_args::Arguments::from_env();
    if args.contains(["-h", "--help"]) {
        println!("{USAGE}");
        return ExitCode::SUCCESS;
    }
    match Options::parse(args) {
        Ok(options) if run(&options) => ExitCode::SUCCESS,
        Ok(_) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("{error}\n\n{USAGE}");
            ExitCode::from(2)
        }
    }
}

/// Says whether all was well.
fn run(options: &Options) -> bool {
    let started = Instant::now();
    let mut sound = catches_plain_recipe(&options.servers[0], options.seed);
    let (mut operations, mut violations) = (0, 0);
    let mut seen = BTreeMap::<_, usize>::new();
    let mut faults = BTreeMap::<_, usize>::new();
    let stages = options.stages();
    for (nth, stage) in stages.iter().enumerate() {
        let (server, seconds) = (stage.server.display(), started.elapsed().as_secs());
        let (nth, count, topology) = (nth + 1, stages.len(), stage.topology);
        println!("Stage {nth}/{count} at {seconds} s: {topology:?} on {server}");
        let record = stage.run(options.libfaketime.as_deref());
        let found = check(&record.history);
        report(&record.history, &found);
        operations += record.operations;
        violations += found.len();
        for (what, count) in stage::coverage(&record.history) {
            *seen.entry(what).or_default() += count;
            if count == 0 {
                println!("  This stage proves too little: it saw no {what}");
                sound = false;
            }
        }
        for fault in record.history.faults {
            *faults.entry(fault.name).or_default() += 1;
        }
    }
    println!("Faults: {faults:?}\nChecked: {seen:?}");
    println!(
        "Seed {}: {operations} operations, {} faults, {violations} violations, in {} s",
        options.seed,
        faults.values().sum::<usize>(),
        started.elapsed().as_secs()
    );
    sound && violations == 0
}

/// The control: a checker that passes GET, SET and DEL would pass anything.
fn catches_plain_recipe(binary: &Path, seed: u64) -> bool {
    let mut server = Server::builder().binary(binary).without_module().start();
    let world = World::new(vec![server.port()]);
    let history = workload::plain::record(&world, &mut Rng::with_seed(seed));
    server.shutdown();
    let found = check(&history);
    let stale = found.iter().filter(|v| v.promise == Promise::NoStaleFill);
    let (stale, reads) = (stale.count(), history.reads.len());
    println!("Control: with plain GET, SET and DEL, {stale} of {reads} reads break promise 1");
    stale > 0
}

fn report(history: &History, violations: &[Violation]) {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for violation in violations {
        let last = history.faults.iter().rfind(|f| f.span.from <= violation.at);
        let after = last.map(|fault| (fault.span.from, &fault.name, fault.span.to));
        let group = groups.entry((after, violation.promise)).or_default();
        group.push(violation);
    }
    for ((after, promise), group) in groups {
        print!("  VIOLATION of {promise:?}, {} times, ", group.len());
        match after {
            Some((from, name, to)) => println!("after {name} ({} to {} ms)", from / MS, to / MS),
            None => println!("before any fault"),
        }
        for violation in group.iter().take(EXAMPLES_SHOWN) {
            println!("    - {}", violation.evidence.replace('\n', "\n      "));
        }
    }
}

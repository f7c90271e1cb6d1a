//! The fault run: clients work against real servers while faults are injected, and a checker
//! then reads the recorded history against the promises. Start it with `tests/chaos/run`.
//!
//! `workload` and `faults` write a `history`; `check` reads it and knows nothing else.

mod check;
mod faults;
mod history;
mod source;
mod stage;
mod table;
mod workload;

use std::collections::BTreeMap;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::thread;
use std::time::Instant;

use fastrand::Rng;
use testkit::Server;

use check::{Promise, Violation, check};
use faults::Topology;
use history::{History, MS};
use stage::{Record, Selection, Stage};
use workload::Habits;

const USAGE: &str = "\
Usage: tests/chaos/run [--short] [--seed N] [--operations N] [--topology NAME]... [--server PATH]...
                       [--fault NAME]... [--skip NAME]... [--real-clock]

  --short          every kind of fault once, in about two minutes
  --seed N         fixes the faults and each client's choices, though not their interleaving
  --operations N   the least number of commands over the whole run
  --topology NAME  only standalone, replica, sentinel, cluster, threaded or handover
  --server PATH    this binary, in place of Redis 7.0, Redis 8.8, Valkey 9.1 and, unless --short, Valkey 8.1
  --fault NAME     only the faults whose names start so, such as Evict
  --skip NAME      all faults but those
  --real-clock     no libfaketime, and so no clock jumps";

const EXAMPLES_SHOWN: usize = 2;
/// Enough for a few dozen snapshots to be overtaken and then stored.
const CONTROL_OPERATIONS: u64 = 30_000;
/// A handover's clients are slow, and its length is set by the clock.
const HANDOVER_OPERATIONS: u64 = 4_000;

struct Options {
    short: bool,
    seed: u64,
    operations: u64,
    topologies: Vec<Topology>,
    servers: Vec<PathBuf>,
    faults: Selection,
    libfaketime: Option<PathBuf>,
}

impl Options {
    fn parse(mut args: pico_args::Arguments) -> Result<Self, Box<dyn Error>> {
        let (short, real_clock) = (args.contains("--short"), args.contains("--real-clock"));
        let operations = if short { 300_000 } else { 10_000_000 };
        let mut options = Self {
            short,
            seed: args.opt_value_from_str("--seed")?.unwrap_or(1),
            operations: args.opt_value_from_str("--operations")?.unwrap_or(operations),
            topologies: args.values_from_str("--topology")?,
            servers: args.values_from_str("--server")?,
            faults: Selection { only: args.values_from_str("--fault")?, except: args.values_from_str("--skip")? },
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
    /// cluster runs on each but the first and oldest, as each has its own atomic slot migration,
    /// and that each has I/O threads of its own kind.
    fn stages(&self) -> Vec<Stage> {
        let count = self.servers.len();
        let mut pairs = Vec::new();
        for (turn, &topology) in self.topologies.iter().enumerate() {
            let servers = match topology {
                _ if !self.short || count == 1 => &self.servers[..],
                Topology::Threaded => &self.servers[..],
                Topology::Cluster => &self.servers[1..],
                _ => &self.servers[turn * 2 % count..][..1],
            };
            pairs.extend(servers.iter().map(|server| (topology, server)));
        }
        let sharing = pairs.iter().filter(|(topology, _)| *topology != Topology::Handover).count();
        let operations = self.operations.div_ceil(sharing.max(1) as u64);
        let mut rng = Rng::with_seed(self.seed);
        let stage = |(turn, (topology, server)): (usize, (_, &PathBuf))| Stage {
            topology,
            server: server.clone(),
            seed: rng.u64(..),
            operations: if topology == Topology::Handover { HANDOVER_OPERATIONS } else { operations },
            short: self.short,
            habits: if topology == Topology::Handover { Habits::Handover } else { Habits::Usual },
            faults: self.faults_at(turn),
        };
        pairs.into_iter().enumerate().map(stage).collect()
    }

    /// The filter takes a second to return after a slot has moved, so the two clusters of a short run share these out.
    fn faults_at(&self, turn: usize) -> Selection {
        const SHARED: [[&str; 2]; 2] =
            [["MigrateAndBack", "AtomicMigrationCancelled"], ["MigrateAndAbandon", "AtomicMigrationAndBack"]];
        let mut faults = self.faults.clone();
        if self.short && self.servers.len() > 2 && faults.only.is_empty() {
            faults.except.extend(SHARED[turn % 2].map(String::from));
        }
        faults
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
    let (started, libfaketime) = (Instant::now(), options.libfaketime.as_deref());
    let (first, seed) = (&options.servers[0], options.seed);
    let caught = catches_plain_recipe(first, seed) & catches_careless_clients(first, seed);
    let stages = options.stages();
    let (slow, busy): (Vec<_>, Vec<_>) = stages.iter().partition(|stage| stage.topology == Topology::Handover);
    let mut totals = Totals::default();
    let announce = |nth: usize, stage: &Stage| {
        let (server, seconds) = (stage.server.display(), started.elapsed().as_secs());
        println!("Stage {}/{} at {seconds} s: {:?} on {server}", nth + 1, stages.len(), stage.topology);
    };
    thread::scope(|threads| {
        // A handover is mostly waiting, so those run beside the other stages and are judged last.
        let beside = threads.spawn(|| slow.iter().map(|stage| stage.run(None)).collect::<Vec<_>>());
        for (nth, stage) in busy.iter().enumerate() {
            announce(nth, stage);
            totals.judge(stage, stage.run(libfaketime));
        }
        for (nth, record) in beside.join().expect("the handovers").into_iter().enumerate() {
            announce(busy.len() + nth, slow[nth]);
            totals.judge(slow[nth], record);
        }
    });
    let Totals { operations, violations, seen, faults, complaints } = totals;
    println!("Faults: {faults:?}\nChecked: {seen:?}");
    // Last, as a log is often cut to its end.
    print!("{complaints}");
    println!(
        "Seed {seed}: {operations} operations, {} faults, {violations} violations, in {} s",
        faults.values().sum::<usize>(),
        started.elapsed().as_secs()
    );
    caught && complaints.is_empty()
}

#[derive(Default)]
struct Totals {
    operations: u64,
    violations: usize,
    seen: BTreeMap<&'static str, usize>,
    faults: BTreeMap<String, usize>,
    complaints: String,
}

impl Totals {
    /// Checks one stage, and adds it up.
    fn judge(&mut self, stage: &Stage, record: Record) {
        let found = check(&record.history);
        let mut complaints = describe(&record.history, &found);
        self.operations += record.operations;
        self.violations += found.len();
        for (what, count) in stage::coverage(&record.history) {
            *self.seen.entry(what).or_default() += count;
            if count == 0 {
                complaints += &format!("  This stage proves too little: it saw no {what}\n");
            }
        }
        if !complaints.is_empty() {
            println!("  This stage has failed. The reasons are at the end");
            self.complaints += &format!("{:?} on {}:\n{complaints}", stage.topology, stage.server.display());
        }
        for fault in record.history.faults {
            *self.faults.entry(fault.name).or_default() += 1;
        }
    }
}

/// A control: a checker that passes GET, SET and DEL would pass anything.
fn catches_plain_recipe(binary: &Path, seed: u64) -> bool {
    let mut server = Server::builder().binary(binary).without_module().start();
    let history = workload::plain::record(server.port(), &mut Rng::with_seed(seed));
    server.shutdown();
    catches("plain GET, SET and DEL", Promise::NoStaleFill, &check(&history))
}

/// Two controls: readers that take a snapshot before their token and do not say so, and keepers that scan before BEGIN.
fn catches_careless_clients(binary: &Path, seed: u64) -> bool {
    let stage = Stage {
        topology: Topology::Standalone,
        server: binary.into(),
        seed,
        operations: CONTROL_OPERATIONS,
        short: true,
        habits: Habits::Careless,
        faults: Selection::none(),
    };
    let found = check(&stage.run(None).history);
    catches("snapshots and no BACKDATE", Promise::NoStaleFill, &found)
        & catches("a scan before FILTER BEGIN", Promise::NoHiddenRow, &found)
}

fn catches(mistake: &str, promise: Promise, found: &[Violation]) -> bool {
    let broken = found.iter().filter(|violation| violation.promise == promise).count();
    println!("Control: with {mistake}, {broken} reads break {promise:?}");
    broken > 0
}

fn describe(history: &History, violations: &[Violation]) -> String {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for violation in violations {
        let last = history.faults.iter().rfind(|f| f.span.from <= violation.at);
        let after = last.map(|fault| (fault.span.from, &fault.name, fault.span.to));
        let group = groups.entry((after, violation.promise)).or_default();
        group.push(violation);
    }
    let mut text = String::new();
    for ((after, promise), group) in groups {
        let when = match after {
            Some((from, name, to)) => format!("after {name} ({} to {} ms)", from / MS, to / MS),
            None => "before any fault".into(),
        };
        text += &format!("  VIOLATION of {promise:?}, {} times, {when}\n", group.len());
        for violation in group.iter().take(EXAMPLES_SHOWN) {
            text += &format!("    - {}\n", violation.evidence.replace('\n', "\n      "));
        }
    }
    text
}

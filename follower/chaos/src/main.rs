//! The follower's fault run: writers that never invalidate, readers with long TTLs, and faults in the follower, Redis
//! and the database. Start it with `follower/chaos/run`.
//!
//! `workload` and `faults` write a `history`; `judge` reads it and knows nothing else.

mod cache;
mod database;
mod faults;
mod hasty;
mod history;
mod judge;
mod proxy;
mod schema;
mod stage;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;
use std::time::Instant;

use clap::{Parser, Subcommand, ValueEnum};
use fastrand::Rng;

use cache::Topology;
use database::Kind;
use faults::Fault;
use stage::{Plan, Totals};

/// Injects faults while clients work, and checks that the follower leaves no old value.
#[derive(Parser)]
#[command(name = "follower/chaos/run", bin_name = "follower/chaos/run")]
struct Options {
    /// One round, in which the databases share out the faults of Redis and of the follower
    #[arg(long, conflicts_with = "rounds")]
    short: bool,
    /// How often each database meets each fault, on new servers each time
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Fixes the faults and each client's choices, though not their interleaving
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Only this database; may be repeated
    #[arg(long)]
    database: Vec<Kind>,
    /// Only this arrangement of Redis
    #[arg(long)]
    topology: Option<Topology>,
    /// Only this fault; may be repeated
    #[arg(long)]
    fault: Vec<Fault>,
    #[command(subcommand)]
    role: Option<Role>,
}

#[derive(Subcommand)]
enum Role {
    /// Be the control's follower. The kit gives these arguments to every follower
    #[command(hide = true)]
    Run {
        file: PathBuf,
        #[arg(long)]
        metrics: u16,
    },
}

impl Options {
    /// Any four rounds in a row give a database each topology, with and without trust.
    fn plan(&self, round: u16, database: Kind) -> Plan {
        let turn = self.seed.wrapping_add(u64::from(round) + database as u64);
        let seed = Rng::with_seed(self.seed).u64(..) ^ (u64::from(round) << 8 | database as u64);
        let topology = self.topology.unwrap_or([Topology::Replica, Topology::Cluster][(turn % 2) as usize]);
        let mut faults = chosen(&self.fault);
        faults.retain(|fault| fault.suits(topology));
        if self.short && self.database.is_empty() && self.fault.is_empty() {
            // The first two databases have one topology each, as do the last two.
            faults.retain(|&fault| fault.is_of_database() || fault as u8 % 2 == database as u8 / 2);
        }
        Rng::with_seed(seed).shuffle(&mut faults);
        Plan { database, topology, trusts: turn % 4 < 2, faults, seed, has_control: round == 0 }
    }
}

fn chosen<T: ValueEnum + PartialEq>(named: &[T]) -> Vec<T> {
    T::value_variants().iter().filter(|one| named.is_empty() || named.contains(one)).cloned().collect()
}

fn main() -> ExitCode {
    let options = Options::parse();
    if let Some(Role::Run { file, metrics }) = &options.role {
        return hasty::run(file, *metrics);
    }
    let (began, mut totals) = (Instant::now(), Totals::default());
    for round in 0..if options.short { 1 } else { options.rounds } {
        // A stage mostly waits, so the databases run side by side.
        let plans = chosen(&options.database).into_iter().map(|database| options.plan(round, database));
        let stages =
            plans.map(|plan| thread::Builder::new().name(plan.to_string()).spawn(move || stage::run(&plan)).unwrap());
        for stage in Vec::from_iter(stages) {
            totals += stage.join().unwrap_or(Totals { failures: 1, ..Totals::default() });
        }
    }
    let verdict = if totals.failures == 0 { "passed" } else { "FAILED" };
    println!("{verdict} in {:.0?} with --seed {}: {totals}", began.elapsed(), options.seed);
    ExitCode::from(u8::from(totals.failures > 0))
}

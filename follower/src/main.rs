//! The command line.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::rc::Rc;

use cacheaside_follow::check::{self, explain, one_line};
use cacheaside_follow::config::{Config, Listen, Redis};
use cacheaside_follow::dry_run::dry_run;
use cacheaside_follow::follow::follow;
use cacheaside_follow::metrics::{self, Metrics};
use cacheaside_follow::sink::{self, Topology};
use cacheaside_follow::source::mysql::MySql;
use cacheaside_follow::source::postgres::Postgres;
use cacheaside_follow::source::{Fault, Source};
use clap::Parser;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

const FAULTS: u8 = 1;
const UNREACHABLE: u8 = 3;

/// Reads a database's change log, and invalidates what cacheaside has cached of it.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Follow the database until SIGTERM or SIGINT
    Run {
        /// The rule file
        file: PathBuf,
        /// Print what each change would invalidate, and leave Redis alone
        #[arg(long)]
        dry_run: bool,
        /// Serve metrics here, whatever the file says: a port, an address, or "off"
        #[arg(long, value_name = "ADDRESS")]
        metrics: Option<Listen>,
    },
    /// Test the settings, grants and rules, and print what mends each fault
    Check {
        /// The rule file
        file: PathBuf,
    },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let command = Command::parse();
    start_logging();
    rustls::crypto::aws_lc_rs::default_provider().install_default().expect("nothing has used TLS yet");
    let (Command::Run { file, .. } | Command::Check { file }) = &command;
    let result = match Config::read(file) {
        Ok(config) if config.source.scheme() == "mysql" => execute::<MySql>(&command, config).await,
        Ok(config) => execute::<Postgres>(&command, config).await,
        Err(fault) => Err(vec![fault]),
    };
    let code = result.unwrap_or_else(|faults| {
        report(file, &faults);
        FAULTS
    });
    // Dropping the runtime would wait for any name lookup that hangs.
    std::process::exit(code.into())
}

async fn execute<S: Source>(command: &Command, config: Config) -> Result<u8, Vec<Fault>> {
    match command {
        Command::Check { file } => return check::<S>(file, &config).await,
        Command::Run { dry_run: true, .. } => {
            let mut out = std::io::stdout();
            tokio::select! {
                biased;
                () = stop_signal() => {}
                result = dry_run::<S>(config, &mut out) => result?,
            }
        }
        Command::Run { metrics: listen, .. } => {
            let (config, metrics, stop) = (Rc::new(config), Metrics::default(), stop_signal());
            let redis = redis_of(&config)?;
            if let Some(listener) = bind(listen.unwrap_or(config.metrics)).await? {
                tokio::spawn(metrics.clone().serve(listener, config.name.clone()));
            }
            follow::<S>(&config, redis, &metrics, stop).await?;
        }
    }
    log::info!("stopped");
    Ok(0)
}

async fn check<S: Source>(file: &Path, config: &Config) -> Result<u8, Vec<Fault>> {
    let in_redis = async {
        match redis_of(config) {
            Ok(redis) => sink::check(config, &Topology::new(redis)).await,
            Err(faults) => Ok(check::Findings { faults, notes: Vec::new() }),
        }
    };
    let (mut faults, mut code) = (Vec::new(), 0);
    for findings in <[_; 2]>::from(tokio::join!(check::source::<S>(config), in_redis)) {
        match findings {
            Ok(findings) => {
                findings.notes.iter().for_each(|note| eprintln!("note: {note}"));
                faults.extend(findings.faults);
            }
            Err(error) => {
                eprintln!("{}: {}", file.display(), one_line(&explain(&error)));
                code = UNREACHABLE;
            }
        }
    }
    if !faults.is_empty() {
        return Err(faults);
    }
    if code == 0 {
        _ = writeln!(std::io::stdout(), "{}: ok", file.display());
    }
    Ok(code)
}

fn redis_of(config: &Config) -> Result<&Redis, Vec<Fault>> {
    config
        .redis
        .as_ref()
        .ok_or_else(|| vec![Fault::new("`redis` is missing").mend("redis = \"redis://127.0.0.1:6379\"")])
}

async fn bind(listen: Listen) -> Result<Option<TcpListener>, Vec<Fault>> {
    let address = match listen {
        Listen::Off => return Ok(None),
        Listen::Default => metrics::DEFAULT_ADDRESS,
        Listen::At(address) => address,
    };
    let problem = match TcpListener::bind(address).await {
        Ok(listener) => return Ok(Some(listener)),
        Err(error) => format!("metrics cannot be served at {address}: {error}"),
    };
    if listen != Listen::Default {
        return Err(vec![Fault::new(problem).mend("give `metrics` or --metrics another address")]);
    }
    // A second follower on one machine should start with no more said.
    log::warn!("{problem}");
    Ok(None)
}

fn report(file: &Path, faults: &[Fault]) {
    for fault in faults {
        eprintln!("{}: {fault}", file.display());
        for line in fault.mend.iter().flat_map(|mend| mend.lines()) {
            eprintln!("    {}", one_line(line));
        }
    }
}

/// The handlers are in place once this returns.
fn stop_signal() -> impl Future<Output = ()> {
    let [mut terminate, mut interrupt] =
        [SignalKind::terminate(), SignalKind::interrupt()].map(|kind| signal(kind).expect("a signal handler"));
    async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

/// Only this crate's lines are let through: a driver's might show a password.
fn start_logging() {
    let level = std::env::var("CACHEASIDE_LOG").ok().and_then(|level| level.parse().ok());
    env_logger::Builder::new()
        .filter_module("cacheaside_follow", level.unwrap_or(log::LevelFilter::Info))
        .format(|out, record| {
            writeln!(out, "{} {:5} {}", out.timestamp_millis(), record.level(), one_line(&record.args().to_string()))
        })
        .init();
}

//! The control: the follower's own code, less the wait for visibility.

use std::net::Ipv4Addr;
use std::path::Path;
use std::process::ExitCode;
use std::rc::Rc;

use anyhow::Result;
use cacheaside_follow::config::Config;
use cacheaside_follow::follow::follow;
use cacheaside_follow::metrics::Metrics;
use cacheaside_follow::source::mysql::MySql;
use cacheaside_follow::source::postgres::Postgres;
use cacheaside_follow::source::{Fault, Offset, Opened, Probe, Source};
use tokio::net::TcpListener;

/// Follows until it is killed.
#[tokio::main(flavor = "current_thread")]
pub async fn run(file: &Path, metrics_port: u16) -> ExitCode {
    rustls::crypto::aws_lc_rs::default_provider().install_default().unwrap();
    let (config, metrics) = (Rc::new(Config::read(file).unwrap()), Metrics::default());
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, metrics_port)).await.unwrap();
    tokio::spawn(metrics.clone().serve(listener, config.name.clone()));
    let (redis, never) = (config.redis.as_ref().unwrap(), std::future::pending());
    let faults = match config.source.scheme() {
        "mysql" => follow::<Hasty<MySql>>(&config, redis, &metrics, never).await,
        _ => follow::<Hasty<Postgres>>(&config, redis, &metrics, never).await,
    };
    eprintln!("{faults:?}");
    ExitCode::FAILURE
}

struct Hasty<T>(T);

impl<S: Source> Source for Hasty<S> {
    type Barrier = S::Barrier;
    type Log = S::Log;
    type Probe = Hasty<S::Probe>;
    type Scan = S::Scan;

    async fn check(config: &Config) -> Result<Vec<Fault>> {
        S::check(config).await
    }

    async fn open(config: Rc<Config>, saved: &[String], is_dry_run: bool) -> Result<Opened<S::Log, Self::Probe>> {
        let Opened { log, probe, position, gap, server } = S::open(config, saved, is_dry_run).await?;
        Ok(Opened { log, probe: Hasty(probe), position, gap, server })
    }

    async fn scan(config: &Config, rule: usize, server: &str) -> Result<S::Scan> {
        S::scan(config, rule, server).await
    }
}

impl<B, P: Probe<B>> Probe<B> for Hasty<P> {
    async fn wait_until_visible(&mut self, _: B) -> Result<()> {
        Ok(())
    }

    async fn head(&mut self) -> Result<Offset> {
        self.0.head().await
    }

    async fn saved(&mut self, position: &str) -> Result<()> {
        self.0.saved(position).await
    }
}

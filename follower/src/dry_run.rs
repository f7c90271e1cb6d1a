//! Prints what each change would invalidate, from now on.

use std::io::{self, Write};
use std::rc::Rc;

use anyhow::Result;

use crate::check;
use crate::config::Config;
use crate::deadline::within;
use crate::follow::Retry;
use crate::metrics::Metrics;
use crate::output::Output;
use crate::session::OPEN_TIMEOUT;
use crate::source::{Fault, Log, Source};

/// Runs until nothing reads what it prints.
pub async fn dry_run<S: Source>(mut config: Config, out: &mut impl Write) -> Result<(), Vec<Fault>> {
    config.rules.iter_mut().for_each(|rule| rule.is_traced = true);
    let (config, metrics) = (Rc::new(config), Metrics::default());
    let mut retry = Retry::new(&metrics);
    loop {
        retry.until_sound(async || check::source::<S>(&config).await).await?;
        match print_changes::<S>(&config, out).await {
            Ok(()) => return Ok(()),
            Err(error) => retry.pause_after(&error).await,
        }
    }
}

async fn print_changes<S: Source>(config: &Rc<Config>, out: &mut impl Write) -> Result<()> {
    let opened = within(OPEN_TIMEOUT, "opening the log", S::open(config.clone(), &[], true)).await?;
    log::info!("dry run: following from {}, and invalidating nothing", opened.position);
    let output = Output::default();
    let print = async {
        loop {
            for line in output.take().await.changes.trace() {
                writeln!(out, "{line}")?;
            }
        }
    };
    tokio::select! {
        error = opened.log.run(&output) => Err(error.context("reading the log")),
        io::Result::<()>::Err(_) = print => Ok(()),
    }
}

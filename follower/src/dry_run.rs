//! Prints what each change would invalidate, from now on.

use std::cell::Cell;
use std::io::Write;
use std::rc::Rc;

use anyhow::Result;

use crate::check;
use crate::config::Config;
use crate::deadline::within;
use crate::follow::Retry;
use crate::metrics::Metrics;
use crate::output::Output;
use crate::session::{OPEN_TIMEOUT, PROBE_TIMEOUT, SAVE_EVERY};
use crate::source::{Fault, Log, Opened, Probe, Source};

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
    let opening = S::open(config.clone(), &[], true);
    let Opened { log, mut probe, position, .. } = within(OPEN_TIMEOUT, "opening the log", opening).await?;
    log::info!("dry run: following from {position}, and invalidating nothing");
    let (output, printed) = (Output::default(), Cell::new(None));
    let print = async {
        loop {
            let batch = output.take().await;
            if batch.changes.trace().iter().any(|line| writeln!(out, "{line}").is_err()) {
                return;
            }
            printed.set(batch.reached.or(printed.take()));
        }
    };
    let confirm = async {
        loop {
            tokio::time::sleep(SAVE_EVERY).await;
            // That is when a source looks for the changes that its log does not show.
            within(PROBE_TIMEOUT, "asking for the log's head", probe.head()).await?;
            // Or the database would keep its log for as long as this runs.
            if let Some(reached) = printed.take() {
                within(PROBE_TIMEOUT, "confirming the position", probe.saved(&reached.position)).await?;
            }
        }
    };
    tokio::select! {
        error = log.run(&output) => Err(error.context("reading the log")),
        result = confirm => result,
        () = print => Ok(()),
    }
}

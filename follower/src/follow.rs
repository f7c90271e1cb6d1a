//! One session after another, for as long as the process runs.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::FutureExt;
use tokio::time::{Instant, sleep, timeout};

use crate::check::{self, Findings, explain};
use crate::checkpoint::Fingerprint;
use crate::config::{Config, Redis};
use crate::filter::Keeper;
use crate::metrics::Metrics;
use crate::session::Session;
use crate::sink::{self, Clock, Sink, Topology};
use crate::source::{Fault, Source};

/// After this long without a commit, the module lets another follower take over.
const TAKEOVER_MS: i64 = 3000;
const STANDBY_POLL: Duration = Duration::from_millis(100);
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
const REPEAT_AFTER: Duration = Duration::from_secs(30);
/// How long the last checkpoint may take. Without it, the next start replays a little more.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

/// Follows until `stop` comes.
///
/// It gives up only for faults at the start. A later one may pass, as when the database is failing over.
pub async fn follow<S: Source>(
    config: &Rc<Config>,
    redis: &Redis,
    metrics: &Metrics,
    stop: impl Future<Output = ()>,
) -> Result<(), Vec<Fault>> {
    let stop = stop.shared();
    let follower =
        Follower { config, metrics, topology: Topology::new(redis), owner: format!("{:016x}", fastrand::u64(..)) };
    let work = async {
        let mut retry = Retry::new(metrics);
        retry.until_sound(async || check::source::<S>(config).await).await?;
        retry.until_sound(async || sink::check(config, &follower.topology).await).await?;
        let (mut is_checked, mut keeper) = (true, Keeper::new(config, metrics));
        while let Err(error) = follower.attempt::<S>(std::mem::take(&mut is_checked), &mut keeper, stop.clone()).await {
            metrics.following.set(0);
            metrics.filters_answering.set(0);
            retry.pause_after(&error).await;
        }
        Ok::<_, Vec<Fault>>(())
    };
    let given_up = async {
        stop.clone().await;
        sleep(STOP_TIMEOUT * metrics.following.get() as u32).await;
    };
    tokio::select! {
        result = work => result?,
        () = given_up => {}
    }
    // Nobody may be left to tell them of new rows.
    if config.rules.iter().any(|rule| !rule.filter_prefixes().is_empty())
        && let Err(error) = timeout(STOP_TIMEOUT, follower.drop_filters()).await.unwrap_or_else(|late| Err(late.into()))
    {
        log::warn!("the filters were not dropped: {}", explain(&error));
    }
    Ok(())
}

struct Follower<'a> {
    config: &'a Rc<Config>,
    metrics: &'a Metrics,
    topology: Topology<'a>,
    owner: String,
}

impl Follower<'_> {
    async fn attempt<S: Source>(
        &self,
        is_checked: bool,
        keeper: &mut Keeper<'_>,
        stop: impl Future<Output = ()>,
    ) -> Result<()> {
        let sink = Sink::connect(&self.topology).await?;
        let work = async {
            let clocks = self.wait_for_turn::<S>(&sink, is_checked).await?;
            Session::run::<S>(self.config, &sink, self.metrics, &self.owner, clocks, keeper, stop).await
        };
        tokio::select! {
            result = work => result,
            error = sink.outdated() => Err(error),
        }
    }

    /// Only if this process was the last in charge, whether or not it still reads the log.
    async fn drop_filters(&self) -> Result<()> {
        let sink = Sink::connect(&self.topology).await?;
        let clocks = sink.clocks(&self.config.name).await?;
        if clocks.iter().any(|clock| clock.owner.as_ref() == Some(&self.owner)) {
            sink.drop_filters(self.config).await?;
        }
        Ok(())
    }

    /// The database is checked before taking charge, so that a follower that cannot follow keeps no other from it.
    async fn wait_for_turn<S: Source>(&self, sink: &Sink<'_>, mut is_checked: bool) -> Result<Vec<Clock>> {
        let fingerprint = Fingerprint::of(self.config);
        let is_taken = |clock: &Clock| {
            clock.owner.as_ref().is_some_and(|owner| *owner != self.owner) && clock.idle_ms <= TAKEOVER_MS
        };
        let mut standing_since = None;
        loop {
            let asked = Instant::now();
            let clocks = sink.clocks(&self.config.name).await?;
            if clocks.iter().any(is_taken) {
                if self.metrics.standby.set(1) == 0 {
                    log::info!("standing by: another follower named {:?} is at work", self.config.name);
                }
                // It stands by all the same, since that is also how new rules are rolled out.
                let mut checkpoints = clocks.iter().flat_map(|clock| &clock.checkpoint);
                // One that has just stopped seems to be at work for that long.
                let is_alive =
                    (asked - *standing_since.get_or_insert_with(Instant::now)).as_millis() > TAKEOVER_MS as u128;
                let differs = is_alive && checkpoints.any(|checkpoint| fingerprint.is_of_other_rules(checkpoint));
                if self.metrics.faults.set(differs.into()) == 0 && differs {
                    log::error!(
                        "the follower at work has other rules, so these are not followed. \
                         Stop it if these replace its own, or else give this file a `name`"
                    );
                }
                is_checked = false;
                sleep(STANDBY_POLL).await;
            } else if is_checked {
                return Ok(clocks);
            } else {
                self.metrics.standby.set(0);
                standing_since = None;
                let faults = check::source::<S>(self.config).await?.faults;
                let is_news = self.metrics.faults.set(faults.len() as i64) != faults.len() as i64;
                if let Some(fault) = faults.iter().find(|fault| !fault.is_survivable) {
                    bail!(with_mend(fault));
                }
                if is_news {
                    faults.iter().for_each(|fault| log::warn!("following in spite of a fault: {}", with_mend(fault)));
                }
                is_checked = true;
            }
        }
    }
}

fn with_mend(fault: &Fault) -> String {
    fault.mend.as_ref().map_or_else(|| fault.to_string(), |mend| format!("{fault}. To mend it: {mend}"))
}

/// Pauses for longer as errors go on, and logs each but once in a while.
pub(crate) struct Retry<'a> {
    metrics: &'a Metrics,
    pause: Duration,
    resumed: Instant,
    logged: Option<(String, Instant)>,
}

impl<'a> Retry<'a> {
    pub fn new(metrics: &'a Metrics) -> Self {
        Self { metrics, pause: FIRST_PAUSE, resumed: Instant::now(), logged: None }
    }

    /// Repeats a check until it can be made.
    pub async fn until_sound(&mut self, check: impl AsyncFn() -> Result<Findings>) -> Result<(), Vec<Fault>> {
        loop {
            match check().await {
                Ok(Findings { faults, .. }) if !faults.is_empty() => return Err(faults),
                Ok(Findings { notes, .. }) => break notes.iter().for_each(|note| log::info!("{note}")),
                Err(error) => self.pause_after(&error).await,
            }
        }
        Ok(())
    }

    pub async fn pause_after(&mut self, error: &anyhow::Error) {
        self.metrics.errors.inc();
        if self.resumed.elapsed() > LONGEST_PAUSE * 4 {
            (self.pause, self.logged) = (FIRST_PAUSE, None);
        }
        let text = explain(error);
        if self.logged.as_ref().is_none_or(|(last, at)| *last != text || at.elapsed() > REPEAT_AFTER) {
            log::error!("{text}. Trying again");
            self.logged = Some((text, Instant::now()));
        }
        sleep(self.pause).await;
        (self.pause, self.resumed) = (LONGEST_PAUSE.min(self.pause * 2), Instant::now());
    }
}

//! Follows from one checkpoint until the first error.
//!
//! Four loops share a thread. The log fills a batch; the sender waits until the last batch's commits are visible, and
//! invalidates; the heartbeat notes the servers' clocks and then the database's head; and the committer saves the
//! checkpoint, with the newest heartbeat whose head the sender has passed. The keeper of filters runs beside them,
//! and has the thread only when they are waiting.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::{Mutex, Notify, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::checkpoint::{self, Fingerprint};
use crate::config::Config;
use crate::deadline::within;
use crate::filter::{Following, Keeper};
use crate::metrics::Metrics;
use crate::output::{Batch, Output};
use crate::rules::Changes;
use crate::sink::{Clock, Commit, Sink};
use crate::source::{Log, Offset, Opened, Probe, Source};

const HEARTBEAT: Duration = Duration::from_millis(100);
/// A new checkpoint is replicated and persisted, and replaying a second is harmless.
pub(crate) const SAVE_EVERY: Duration = Duration::from_secs(1);
/// Well within the three seconds after which a standby takes over.
const KEEP_ALIVE: Duration = Duration::from_millis(500);
const WAITING_BEATS: usize = 64;
/// Redis works on one batch while the next is read, waited for and encoded. They are counted as done in order.
const BATCHES_IN_FLIGHT: usize = 2;

/// A new PostgreSQL slot waits for every running transaction.
pub(crate) const OPEN_TIMEOUT: Duration = Duration::from_secs(600);
const VISIBLE_TIMEOUT: Duration = Duration::from_secs(60);
pub(crate) const PROBE_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Session<'a> {
    config: &'a Rc<Config>,
    sink: &'a Sink<'a>,
    metrics: &'a Metrics,
    owner: &'a str,
    fingerprint: Fingerprint,
    prefixes: Vec<&'a str>,
    runs: Vec<String>,
    progress: RefCell<Progress>,
    wake_committer: Notify,
    /// When the last heartbeat that was vouched for began.
    caught_up: watch::Sender<Option<Instant>>,
}

#[derive(Default)]
struct Progress {
    /// All up to here has been invalidated on every primary.
    offset: Option<Offset>,
    position: Option<String>,
    /// Every primary has saved this, and the database has not been told.
    unreported: Option<String>,
    beats: VecDeque<Beat>,
    is_over: bool,
}

struct Beat {
    began: (SystemTime, Instant),
    clocks: Vec<Clock>,
    head: Offset,
}

impl Progress {
    fn passed_beats(&self) -> usize {
        self.beats.iter().take_while(|beat| Some(beat.head) <= self.offset).count()
    }
}

impl<'a> Session<'a> {
    /// Takes charge of the primaries whose clocks these are, and follows. It returns `Ok` only once `stop` has come.
    pub async fn run<S: Source>(
        config: &'a Rc<Config>,
        sink: &'a Sink<'a>,
        metrics: &'a Metrics,
        owner: &'a str,
        clocks: Vec<Clock>,
        keeper: &mut Keeper<'_>,
        stop: impl Future<Output = ()>,
    ) -> Result<()> {
        let (runs, mut saved): (_, Vec<_>) =
            clocks.into_iter().map(|clock| (clock.run, clock.checkpoint.unwrap_or_default())).unzip();
        let session = Self {
            config,
            sink,
            metrics,
            owner,
            fingerprint: Fingerprint::of(config),
            prefixes: config.prefixes(),
            runs,
            progress: RefCell::default(),
            wake_committer: Notify::new(),
            caught_up: watch::Sender::default(),
        };
        // One at a time, so that of two followers that start together one gets them all, before either touches the log.
        for (primary, previous) in saved.iter_mut().enumerate() {
            let checkpoint = if previous.is_empty() { checkpoint::NONE.into() } else { previous.clone() };
            session.commit(primary, previous, &checkpoint, None).await?;
            *previous = checkpoint;
        }
        metrics.standby.set(0);
        let positions = session.fingerprint.positions(&saved);
        let following = async {
            let result = tokio::select! {
                Err(error) = session.follow::<S>(positions, keeper) => Err(error),
                () = stop => Ok(()),
            };
            session.progress.borrow_mut().is_over = true;
            session.wake_committer.notify_one();
            Ok(result)
        };
        // What was done is saved even after an error, or sessions shorter than a second would get nowhere.
        tokio::try_join!(following, session.keep_committing(saved))?.0
    }

    async fn follow<S: Source>(
        &self,
        positions: Result<Vec<String>, &str>,
        keeper: &mut Keeper<'_>,
    ) -> Result<Infallible> {
        let opening = S::open(self.config.clone(), positions.as_deref().unwrap_or_default(), false);
        let Opened { log, probe, position, gap, server } = within(OPEN_TIMEOUT, "opening the log", opening).await?;
        if let Some(why) = positions.err().map(str::to_owned).or(gap) {
            log::warn!("gap: {why}. Purging {:?}", self.prefixes);
            let mut everything = Changes::default();
            self.config.rules.iter().for_each(|rule| everything.doubt(rule, &why));
            self.sink.apply(&everything, self.metrics).await?;
            self.metrics.gaps.inc();
        }
        log::info!("following from {position}, for Redis at {}", self.sink.describe());
        self.metrics.following.set(1);
        self.progress.borrow_mut().position = Some(position);
        self.wake_committer.notify_one();

        let (output, probe) = (Output::default(), Mutex::new(probe));
        let following = Following { sink: self.sink, server: &server, caught_up: &self.caught_up };
        tokio::select! {
            biased;
            error = log.run(&output) => Err(error.context("reading the log")),
            result = self.keep_sending(&output, &probe) => result,
            result = self.keep_beating(&probe) => result,
            never = keeper.run::<S>(following) => match never {},
        }
    }

    async fn keep_sending<B: Default>(&self, output: &Output<B>, probe: &Mutex<impl Probe<B>>) -> Result<Infallible> {
        // One wait at a time, since a batch from the middle of a transaction relies on the wait of the one before.
        let visible = stream::repeat(()).then(|()| async {
            let mut batch = output.take().await;
            if let Some(barrier) = batch.barrier.take() {
                let mut probe = probe.lock().await;
                within(VISIBLE_TIMEOUT, "waiting for a commit to be visible", probe.wait_until_visible(barrier))
                    .await?;
            }
            anyhow::Ok(batch)
        });
        let apply = |batch: Batch<B>| async { self.sink.apply(&batch.changes, self.metrics).await.map(|()| batch) };
        let mut applied = std::pin::pin!(visible.map_ok(apply).try_buffered(BATCHES_IN_FLIGHT));
        let mut last_warnings = BTreeMap::<String, Instant>::new();
        loop {
            let batch = applied.next().await.expect("batches never end")?;
            self.metrics.count(&batch.changes);
            // A table that is purged at every commit would flood the log.
            for (table, why) in batch.changes.doubts() {
                if last_warnings.get(table).is_none_or(|at| at.elapsed() >= SAVE_EVERY) {
                    last_warnings.insert(table.clone(), Instant::now());
                    log::warn!("purged for {table}: {why}");
                }
            }
            if let Some(reached) = batch.reached {
                self.advance(|progress| {
                    (progress.offset, progress.position) = (Some(reached.offset), Some(reached.position))
                });
            }
        }
    }

    async fn keep_beating<B>(&self, probe: &Mutex<impl Probe<B>>) -> Result<Infallible> {
        loop {
            // The clocks come first: whatever was committed by then is at or before the head.
            let began = (SystemTime::now(), Instant::now());
            let clocks = self.sink.clocks(&self.config.name).await?;
            let head = within(PROBE_TIMEOUT, "asking for the log's head", probe.lock().await.head()).await?;
            self.advance(|progress| {
                // Far behind, every other one will do.
                if progress.beats.len() == WAITING_BEATS {
                    let mut is_kept = false;
                    progress.beats.retain(|_| {
                        is_kept = !is_kept;
                        is_kept
                    });
                }
                progress.beats.push_back(Beat { began, clocks, head });
            });
            let unreported = self.progress.borrow_mut().unreported.take();
            if let Some(position) = unreported {
                within(PROBE_TIMEOUT, "confirming the checkpoint", probe.lock().await.saved(&position)).await?;
            }
            sleep(HEARTBEAT).await;
        }
    }

    fn advance(&self, change: impl FnOnce(&mut Progress)) {
        let mut progress = self.progress.borrow_mut();
        change(&mut progress);
        if progress.passed_beats() > 0 {
            self.wake_committer.notify_one();
        }
    }

    /// `saved` has each primary's checkpoint.
    async fn keep_committing(&self, mut saved: Vec<String>) -> Result<()> {
        let mut next_save = Instant::now();
        loop {
            _ = timeout(KEEP_ALIVE, self.wake_committer.notified()).await;
            let is_last = self.progress.borrow().is_over;
            let (beat, position) = {
                let mut progress = self.progress.borrow_mut();
                let passed = progress.passed_beats();
                let beat = progress.beats.drain(..passed).next_back();
                (beat, progress.position.take_if(|_| is_last || Instant::now() >= next_save))
            };
            let checkpoint = position.as_ref().map(|position| self.fingerprint.checkpoint(position));
            try_join_all(saved.iter().enumerate().map(|(primary, previous)| {
                let instant = beat.as_ref().map(|beat| beat.clocks[primary].now);
                self.commit(primary, previous, checkpoint.as_ref().unwrap_or(previous), instant)
            }))
            .await?;
            if let Some(checkpoint) = checkpoint {
                saved.fill(checkpoint);
                next_save = Instant::now() + SAVE_EVERY;
                self.progress.borrow_mut().unreported = position;
            }
            if let Some(beat) = beat {
                self.metrics.caught_up_to(beat.began.0);
                self.caught_up.send_replace(Some(beat.began.1));
            }
            if is_last {
                return Ok(());
            }
        }
    }

    async fn commit(&self, primary: usize, previous: &str, checkpoint: &str, instant: Option<i64>) -> Result<()> {
        let (name, run, owner, prefixes) = (&self.config.name, &self.runs[primary], self.owner, &self.prefixes);
        self.sink.commit(primary, Commit { name, run, owner, previous, checkpoint, instant, prefixes }).await
    }
}

//! Keeps the rules' existence filters alive, for as long as a session follows.
//!
//! No row is left out of a build:
//! - The scan starts once every BEGIN is answered, on the server whose log is read. A key is invalidated only when its
//!   commit is visible, so a row that was invalidated before BEGIN is there to be scanned. Any other tells the build.
//! - A scan is many short queries, since one long one would hold up DDL. So it may miss a row that moves meanwhile. But
//!   that is a change too, and COMMIT waits until the session has applied every change up to the scan's end.
//! - A change that names no rows is a purge, which spoils the build.

mod pace;

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use self::pace::Pace;
use crate::check::explain;
use crate::config::Config;
use crate::metrics::Metrics;
use crate::rules::{Filter, Rule};
use crate::sink::{Answer, Answering, Build, Filters, Sink};
use crate::source::{Scan, Source};

const POLL: Duration = Duration::from_millis(500);
/// Room for the rows that come before the next build.
const HEADROOM: u64 = 2;
const LEAST_CAPACITY: u64 = 10_000;
/// A filter is built again once it lets through this many times its error rate, at about 1.25 times its capacity.
const OVERFULL: f64 = 3.0;

/// It outlives sessions.
pub struct Keeper<'a> {
    config: &'a Config,
    metrics: &'a Metrics,
    tables: Vec<Table<'a>>,
}

struct Table<'a> {
    /// Among the rules.
    index: usize,
    rule: &'a Rule,
    filter: &'a Filter,
    /// How many keys each prefix had at the last scan, or before any, by the database's statistics.
    keys: Option<Vec<u64>>,
    /// Begun and not committed. If a session ends with some, the next aborts them, or it would have to wait for them.
    builds: Vec<Build>,
    pace: Pace,
}

/// What the session lends.
pub struct Following<'a> {
    pub sink: &'a Sink<'a>,
    /// The database server whose log it reads.
    pub server: &'a str,
    /// Every commit that was visible at this instant has been invalidated.
    pub caught_up: &'a watch::Sender<Option<Instant>>,
}

impl Following<'_> {
    async fn catch_up(&self, instant: Option<Instant>) {
        _ = self.caught_up.subscribe().wait_for(|passed| passed.is_some() && *passed >= instant).await;
    }
}

impl<'a> Keeper<'a> {
    pub fn new(config: &'a Config, metrics: &'a Metrics) -> Self {
        let table = |(index, rule): (usize, &'a Rule)| {
            let filter = rule.filter.as_ref()?;
            Some(Table { index, rule, filter, keys: None, builds: Vec::new(), pace: Pace::default() })
        };
        metrics.filters.set(config.rules.iter().flat_map(Rule::filter_prefixes).count() as i64);
        Self { config, metrics, tables: config.rules.iter().enumerate().filter_map(table).collect() }
    }

    /// No error of its own ends the session.
    pub async fn run<S: Source>(&mut self, following: Following<'_>) -> Infallible {
        if self.tables.is_empty() {
            return std::future::pending().await;
        }
        // Their cause may be what ended the last session.
        self.tables.iter_mut().for_each(|table| table.pace.forget_failures());
        // A purge in the backlog would spoil the build.
        following.catch_up(None).await;
        let mut last_error = None;
        loop {
            let Err(error) = self.keep_polling::<S>(&following).await;
            self.metrics.filters_answering.set(0);
            let text = explain(&error);
            if last_error.replace(text.clone()).as_ref() != Some(&text) {
                log::error!("the filters cannot be kept: {text}. Trying again");
            }
            sleep(POLL).await;
        }
    }

    /// One table at a time, to spare the database.
    async fn keep_polling<S: Source>(&mut self, following: &Following<'_>) -> Result<Infallible> {
        let redis = following.sink.filters().await?;
        for table in &mut self.tables {
            table.abort(&redis).await;
        }
        let upkeep = Upkeep { config: self.config, metrics: self.metrics, following, redis: &redis };
        loop {
            let answering = redis.answering().await?;
            let is_whole = |prefix: &&String| {
                let whole = answering.iter().filter(|it| it.prefix == prefix.as_bytes() && !it.misses_slots);
                whole.count() == redis.primaries()
            };
            let prefixes = self.config.rules.iter().flat_map(Rule::filter_prefixes);
            self.metrics.filters_answering.set(prefixes.filter(is_whole).count() as i64);
            for table in self.tables.iter_mut().filter(|table| table.pace.allows(Instant::now())) {
                let Err(error) = upkeep.build_if_due::<S>(table, &answering).await else { continue };
                table.abort(&redis).await;
                self.metrics.filter_failures.inc();
                let (name, pause) = (table.rule.name(), table.pace.failed(Instant::now()));
                log::warn!("no filter was built from {name}: {}. Trying again in {pause:?}", explain(&error));
            }
            sleep(POLL).await;
        }
    }
}

impl Table<'_> {
    async fn abort(&mut self, redis: &Filters) {
        redis.abort(&self.builds).await;
        self.builds.clear();
    }

    fn is_overfull(&self, answering: &[Answering]) -> bool {
        let is_own = |it: &&Answering| self.filter.prefixes.iter().any(|prefix| prefix.as_bytes() == it.prefix);
        answering.iter().filter(is_own).any(|it| it.error_rate > OVERFULL * self.filter.error_rate)
    }
}

struct Upkeep<'a> {
    config: &'a Config,
    metrics: &'a Metrics,
    following: &'a Following<'a>,
    redis: &'a Filters,
}

impl Upkeep<'_> {
    async fn build_if_due<S: Source>(&self, table: &mut Table<'_>, answering: &[Answering]) -> Result<()> {
        let keys = match table.keys.clone() {
            Some(keys) => keys,
            None => table.keys.insert(self.estimate::<S>(table).await?).clone(),
        };
        let began = Instant::now();
        if !self.begin(table, &keys, table.is_overfull(answering)).await? {
            return Ok(());
        }
        // One that starts later than this purges its prefixes first.
        self.redis.refuse_other_followers(self.config, table.rule).await?;
        let scanned = self.scan::<S>(table).await;
        table.pace.scanned(began, began.elapsed());
        let keys: u64 = table.keys.insert(scanned?).iter().sum();
        self.following.catch_up(Some(Instant::now())).await;
        self.redis.commit(&table.builds, table.filter).await?;
        table.builds.clear();
        table.pace.forget_failures();

        let (name, took) = (table.rule.name(), began.elapsed());
        self.metrics.filter_builds.inc();
        self.metrics.filter_keys.inc_by(keys);
        log::info!("built the filter of {:?} from {name}: {keys} keys in {took:.1?}", table.filter.prefixes);
        if took * 10 > table.filter.ttl {
            log::warn!("the filter of {name} may lapse between builds. Give it a `ttl` of over ten times {took:.1?}");
        }
        Ok(())
    }

    async fn estimate<S: Source>(&self, table: &Table<'_>) -> Result<Vec<u64>> {
        let mut scan = S::scan(self.config, table.index, self.following.server).await?;
        let rows = scan.estimate().await.context("asking for the table's size")?;
        scan.close().await;
        let templates = |prefix: &String| table.rule.keys.iter().filter(|it| it.head().starts_with(prefix)).count();
        Ok(table.filter.prefixes.iter().map(|prefix| rows.saturating_mul(templates(prefix) as u64)).collect())
    }

    /// Begins all the table's filters on every primary, so that one scan serves them, or none. It says which.
    async fn begin(&self, table: &mut Table<'_>, keys: &[u64], is_overfull: bool) -> Result<bool> {
        let filter = table.filter;
        let mut rest = Vec::new();
        for primary in 0..self.redis.primaries() {
            for (prefix, keys) in filter.prefixes.iter().zip(keys) {
                let shape = (keys.saturating_mul(HEADROOM).max(LEAST_CAPACITY), filter.error_rate);
                match self.redis.begin(primary, prefix, shape, true).await? {
                    Answer::Begun(build) => table.builds.push(build),
                    Answer::NotDue => rest.push((primary, prefix, shape)),
                    Answer::Building => {
                        table.abort(self.redis).await;
                        return Ok(false);
                    }
                }
            }
        }
        if table.builds.is_empty() && !is_overfull {
            return Ok(false);
        }
        for (primary, prefix, shape) in rest {
            if let Answer::Begun(build) = self.redis.begin(primary, prefix, shape, false).await? {
                table.builds.push(build);
            }
        }
        Ok(true)
    }

    /// Gives how many keys each prefix has.
    async fn scan<S: Source>(&self, table: &Table<'_>) -> Result<Vec<u64>> {
        let mut scan = S::scan(self.config, table.index, self.following.server).await?;
        let (mut counts, mut keys, mut has_more) = (vec![0; table.filter.prefixes.len()], Vec::new(), true);
        table.rule.add_fixed_keys(&mut keys);
        while has_more || !keys.is_empty() {
            for (count, prefix) in counts.iter_mut().zip(&table.filter.prefixes) {
                *count += keys.iter().filter(|key| key.starts_with(prefix.as_bytes())).count() as u64;
            }
            // Redis takes one page while the next is read.
            let mut next = Vec::with_capacity(keys.len());
            let read = async { Ok(has_more && scan.page(|row| table.rule.add_keys_of(row, &mut next)).await?) };
            (has_more, ()) = tokio::try_join!(read, self.redis.add(&table.builds, &keys))?;
            keys = next;
        }
        scan.close().await;
        Ok(counts)
    }
}

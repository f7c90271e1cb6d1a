//! A database that does as the test says, and a follower of it on a thread of its own.

use std::cell::OnceCell;
use std::path::Path;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Result, anyhow, ensure};
use cacheaside_follow::check::Findings;
use cacheaside_follow::config::Config;
use cacheaside_follow::metrics::Metrics;
use cacheaside_follow::output::Output;
use cacheaside_follow::sink::{self, Topology};
use cacheaside_follow::source::{Fault, Log, Offset, Opened, Probe, Scan, Source};
use cacheaside_follow::value::Value;
use cacheaside_follow::{dry_run, follow};
use testkit::{Conn, Server, cmd, eventually};
use tokio::sync::{oneshot, watch};

/// Every column of a scripted row has the row's number.
pub const RULES: &str = r#"
[tables.shops]
keys = ["shop:{id}"]

[tables.members]
tags = ["user:{id}"]
under = ["board:"]
"#;

#[derive(Default)]
pub struct State {
    /// A table, and the rows that were inserted. With none, the log does not say which.
    pub commits: Vec<(&'static str, Vec<i128>)>,
    /// The commits from this one on are in the log, but cannot be read yet.
    pub hidden_from: Option<usize>,
    /// The log gives no commit from this one on.
    pub stuck_at: Option<usize>,
    /// The commits before this one have left the log.
    pub first_kept: usize,
    /// The head is found at once, but its answer is held back.
    pub is_head_slow: bool,
    pub heads_held: usize,
    pub is_down: bool,
    pub faults: Vec<Fault>,
    pub opened_at: Vec<usize>,
    pub confirmed: usize,
    pub rows_read: usize,
    pub waits: usize,
    /// A scan takes its rows, but gives none.
    pub is_scan_held: bool,
    pub scans_held: usize,
    /// A scan fails after its first page.
    pub is_scan_failing: bool,
    pub scans_ended: usize,
}

#[derive(Clone, Default)]
pub struct Database(watch::Sender<State>);

thread_local!(static DATABASE: OnceCell<Database> = const { OnceCell::new() });

impl Database {
    pub fn change(&self, change: impl FnOnce(&mut State)) {
        self.0.send_modify(change);
    }

    pub fn get<T>(&self, read: impl FnOnce(&State) -> T) -> T {
        read(&self.0.borrow())
    }

    pub fn commit(&self, table: &'static str, rows: impl IntoIterator<Item = i128>) {
        self.change(|state| state.commits.push((table, Vec::from_iter(rows))));
    }

    pub fn follow(&self, server: &Server) -> Follower {
        self.start(&redis_field(server), RULES)
    }

    /// Waits until it has caught up.
    #[track_caller]
    pub fn start(&self, settings: &str, rules: &str) -> Follower {
        let follower = self.spawn(settings, rules);
        follower.catch_up();
        follower
    }

    pub fn spawn(&self, settings: &str, rules: &str) -> Follower {
        let (config, metrics) = (Box::new(config(settings, rules)), Metrics::default());
        let (stop, stopped) = oneshot::channel();
        let own_metrics = metrics.clone();
        let thread = self.on_thread(async move || {
            let config = Rc::new(*config);
            follow::follow::<Self>(&config, config.redis.as_ref().unwrap(), &own_metrics, async { _ = stopped.await })
                .await
        });
        Follower { metrics, stop: Some(stop), thread: Some(thread) }
    }

    /// The first lines that a dry run prints of what `act` does.
    pub fn dry_run(&self, rules: &str, lines: usize, act: impl FnOnce()) -> String {
        let (config, printed) = (config("", rules), Printed { text: Arc::default(), lines });
        let mut out = printed.clone();
        let thread = self.on_thread(async move || dry_run::dry_run::<Self>(config, &mut out).await);
        eventually("the dry run starts", || self.get(|state| !state.opened_at.is_empty()));
        act();
        eventually("the dry run ends", || thread.is_finished());
        String::from_utf8(printed.text.lock().unwrap().clone()).unwrap()
    }

    fn on_thread<T: Send + 'static>(&self, work: impl AsyncFnOnce() -> T + Send + 'static) -> JoinHandle<T> {
        let database = self.clone();
        std::thread::spawn(move || {
            DATABASE.with(|own| _ = own.set(database));
            block_on(work())
        })
    }

    fn reach() -> Result<Self> {
        let database = DATABASE.with(|own| own.get().unwrap().clone());
        ensure!(!database.get(|state| state.is_down), "the database is down");
        Ok(database)
    }

    async fn until(&self, condition: impl Fn(&State) -> bool) -> Result<()> {
        self.0.subscribe().wait_for(|state| state.is_down || condition(state)).await?;
        Self::reach().map(drop)
    }
}

impl Source for Database {
    type Barrier = usize;
    type Log = Reader;
    type Probe = Self;
    type Scan = Rows;

    async fn check(_: &Config) -> Result<Vec<Fault>> {
        Ok(Self::reach()?.get(|state| state.faults.clone()))
    }

    async fn open(config: Rc<Config>, saved: &[String], _: bool) -> Result<Opened<Reader, Self>> {
        let database = Self::reach()?;
        let (first_kept, end) = database.get(|state| (state.first_kept, state.commits.len()));
        let oldest = saved.iter().map(|position| position.parse().unwrap()).min().filter(|at| *at >= first_kept);
        let next = oldest.unwrap_or(end);
        database.change(|state| state.opened_at.push(next));
        let gap = oldest.is_none().then(|| "the log has gone".into());
        Ok(Opened {
            log: Reader { database: database.clone(), config, next },
            probe: database,
            position: next.to_string(),
            gap,
            server: String::new(),
        })
    }

    async fn scan(config: &Config, rule: usize, _: &str) -> Result<Rows> {
        let (database, rule) = (Self::reach()?, &config.rules[rule]);
        let rows = database.get(|state| {
            let visible = state.commits[..state.hidden_from.unwrap_or(state.commits.len())].iter().rev();
            let kept = visible.filter(|(table, _)| *table == rule.table).take_while(|(_, rows)| !rows.is_empty());
            kept.flat_map(|(_, rows)| rows.clone()).collect()
        });
        Ok(Rows { database, rows, width: rule.columns.len() })
    }
}

/// Those that were inserted since the last commit that named no rows.
pub struct Rows {
    database: Database,
    rows: Vec<i128>,
    width: usize,
}

impl Scan for Rows {
    async fn estimate(&mut self) -> Result<u64> {
        Ok(0)
    }

    async fn page(&mut self, mut take: impl FnMut(&[Value<'_>]) -> Result<()>) -> Result<bool> {
        self.database.change(|state| state.scans_held += usize::from(state.is_scan_held));
        self.database.until(|state| !state.is_scan_held).await?;
        let mut page = self.rows.drain(self.rows.len().saturating_sub(2000)..);
        page.try_for_each(|row| take(&vec![Value::Integer(row); self.width]))?;
        drop(page);
        ensure!(!self.database.get(|state| state.is_scan_failing), "the scan broke off");
        self.database.change(|state| state.scans_ended += usize::from(self.rows.is_empty()));
        Ok(!self.rows.is_empty())
    }

    async fn close(self) {}
}

pub struct Reader {
    database: Database,
    config: Rc<Config>,
    next: usize,
}

impl Log<usize> for Reader {
    async fn run(mut self, output: &Output<usize>) -> anyhow::Error {
        loop {
            output.reached(self.next as Offset, format_args!("{}", self.next));
            let is_there = |state: &State| self.next < state.stuck_at.unwrap_or(state.commits.len());
            if self.database.until(is_there).await.is_err() {
                return anyhow!("the log broke off");
            }
            let (table, rows) = self.database.get(|state| state.commits[self.next].clone());
            self.next += 1;
            let Some(rule) = self.config.rules.iter().find(|rule| rule.table == table) else { continue };
            output.wait_for(|barrier| *barrier = self.next);
            if rows.is_empty() {
                output.change(|changes| changes.doubt(rule, "TRUNCATE"));
            }
            for row in rows {
                output.change(|changes| changes.row(rule, None, Some(&vec![Value::Integer(row); rule.columns.len()])));
                self.database.0.send_if_modified(|state| {
                    state.rows_read += 1;
                    false
                });
                output.room().await;
            }
        }
    }
}

impl Probe<usize> for Database {
    async fn wait_until_visible(&mut self, commits: usize) -> Result<()> {
        self.change(|state| state.waits += 1);
        self.until(|state| state.hidden_from.is_none_or(|hidden| commits <= hidden)).await
    }

    async fn head(&mut self) -> Result<Offset> {
        let head = self.get(|state| state.commits.len() as Offset);
        self.change(|state| state.heads_held += usize::from(state.is_head_slow));
        self.until(|state| !state.is_head_slow).await?;
        Ok(head)
    }

    async fn saved(&mut self, position: &str) -> Result<()> {
        self.change(|state| state.confirmed = position.parse().unwrap());
        Ok(())
    }
}

pub struct Follower {
    pub metrics: Metrics,
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<Result<(), Vec<Fault>>>>,
}

impl Follower {
    #[track_caller]
    pub fn catch_up(&self) {
        let start = now();
        eventually("the follower catches up", || self.metrics.caught_up.get() >= start);
    }

    pub fn stop(mut self) {
        self.stop = None;
        self.wait().unwrap();
    }

    #[track_caller]
    pub fn wait(mut self) -> Result<(), Vec<Fault>> {
        let thread = self.thread.take().unwrap();
        eventually("the follower ends", || thread.is_finished());
        thread.join().unwrap()
    }
}

/// Takes so many lines, and then fails as a closed pipe does.
#[derive(Clone)]
struct Printed {
    text: Arc<Mutex<Vec<u8>>>,
    lines: usize,
}

impl std::io::Write for Printed {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.text.lock().unwrap().extend(bytes);
        self.lines -= usize::from(bytes.ends_with(b"\n"));
        if self.lines == 0 { Err(std::io::ErrorKind::BrokenPipe.into()) } else { Ok(bytes.len()) }
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

pub fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64()
}

pub fn redis_field(server: &Server) -> String {
    format!("redis = {:?}", server.url())
}

pub fn config(settings: &str, rules: &str) -> Config {
    Config::parse(&format!("source = \"mysql://scripted/shop\"\n{settings}\n{rules}"), Path::new("")).unwrap()
}

pub fn check_redis(settings: &str) -> Result<Findings> {
    check_redis_for(settings, RULES)
}

pub fn check_redis_for(settings: &str, rules: &str) -> Result<Findings> {
    let config = config(settings, rules);
    block_on(sink::check(&config, &Topology::new(config.redis.as_ref().unwrap())))
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    _ = env_logger::Builder::new().filter_module("cacheaside_follow", log::LevelFilter::Info).is_test(true).try_init();
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

/// An entry whose key starts with `board:` carries the tag `user:` and the rest of its key.
pub fn store_command(key: &str) -> testkit::redis::Cmd {
    cmd!("CACHEASIDE.SET", key, "old", "FORCE", "TAG", key.replace("board:", "user:"))
}

pub fn store(conn: &mut Conn, keys: &[&str]) {
    keys.iter().for_each(|key| conn.run(store_command(key)).ok());
}

/// Those of the keys that have a value, fresh or stale.
pub fn cached<'a>(conn: &mut Conn, keys: &[&'a str]) -> Vec<&'a str> {
    keys.iter().copied().filter(|key| conn.run(cmd!("CACHEASIDE.PEEK", key)).read().value.is_some()).collect()
}

/// How many commits the server's checkpoint has passed.
pub fn saved_position(conn: &mut Conn) -> Option<usize> {
    let checkpoint = conn.run("CACHEASIDE.FOLLOW CLOCK default").items()[2].bulk()?;
    String::from_utf8(checkpoint).unwrap().split_once(' ')?.1.parse().ok()
}

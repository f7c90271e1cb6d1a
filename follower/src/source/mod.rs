//! What the follower needs of a database.

mod moved;
pub mod mysql;
pub mod postgres;

use std::rc::Rc;

use anyhow::Result;

use crate::config::Config;
use crate::output::Output;
use crate::value::Value;

/// How far along the log something is. It is compared only within one `Source::open`.
pub type Offset = u128;

/// Something that `check` has found, and that stops `run`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// Of the rule file.
    pub line: Option<usize>,
    pub problem: String,
    /// The statement or setting that mends it.
    pub mend: Option<String>,
    /// Whether the log answers it with purges, so that a follower that has started can go on.
    pub is_survivable: bool,
}

impl Fault {
    pub fn new(problem: impl Into<String>) -> Self {
        Self { line: None, problem: problem.into(), mend: None, is_survivable: false }
    }

    pub fn survivable(self) -> Self {
        Self { is_survivable: true, ..self }
    }

    pub fn mend(self, mend: impl Into<String>) -> Self {
        Self { mend: Some(mend.into()), ..self }
    }
}

pub struct Opened<L, P> {
    pub log: L,
    pub probe: P,
    /// Where the log starts, as the text to resume from. Everything before it is visible, or is purged once it is.
    pub position: String,
    /// Why it starts from now, and not from a saved position. Everything is then purged.
    pub gap: Option<String>,
    /// Tells the server from any other that `source` may lead to, such as a replica.
    pub server: String,
}

/// Any error ends the session. The follower then opens another, from the checkpoints in Redis.
#[expect(async_fn_in_trait, reason = "the follower has one thread")]
pub trait Source {
    /// The commits that must be visible before a batch is sent.
    type Barrier: Default;
    type Log: Log<Self::Barrier>;
    type Probe: Probe<Self::Barrier>;
    type Scan: Scan;

    /// Tests the settings, grants and rules, and changes nothing. An error that is a `Fault` is a mistake in `source`.
    async fn check(config: &Config) -> Result<Vec<Fault>>;

    /// Resumes from the oldest of the saved positions. With none, or any that it cannot use, there is a gap.
    ///
    /// A dry run must leave nothing behind in the database, and must not disturb a real follower.
    async fn open(config: Rc<Config>, saved: &[String], is_dry_run: bool) -> Result<Opened<Self::Log, Self::Probe>>;

    /// Starts to read the table of the rule of this index, on a new connection, which must reach `server`.
    async fn scan(config: &Config, rule: usize, server: &str) -> Result<Self::Scan>;
}

/// Gives every row that is there, unchanged, from its start to its end, or fails. It holds no lock between pages.
#[expect(async_fn_in_trait, reason = "the follower has one thread")]
pub trait Scan {
    /// About how many rows there are.
    async fn estimate(&mut self) -> Result<u64>;

    /// Gives a few thousand rows, with the values that the log would, and says whether there may be more.
    async fn page(&mut self, take: impl FnMut(&[Value<'_>]) -> Result<()>) -> Result<bool>;

    async fn close(self);
}

#[expect(async_fn_in_trait, reason = "the follower has one thread")]
pub trait Log<B> {
    /// Reads until it fails, which it must if the database goes silent.
    async fn run(self, output: &Output<B>) -> anyhow::Error;
}

/// Asks the database, on a connection apart from the log's. Calls come one at a time, and none is cancelled.
#[expect(async_fn_in_trait, reason = "the follower has one thread")]
pub trait Probe<B> {
    /// Returns once a new read would see those commits. A time-out is no reason to return `Ok`.
    async fn wait_until_visible(&mut self, barrier: B) -> Result<()>;

    /// An offset at or past every commit that is visible now. The log must reach it soon, even on an idle database.
    ///
    /// It is asked several times a second, and fails if the database has stopped being a primary.
    async fn head(&mut self) -> Result<Offset>;

    /// Every primary has saved this position, so the database need keep no log from before it.
    async fn saved(&mut self, position: &str) -> Result<()>;
}

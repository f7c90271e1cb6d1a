//! Runs a workload through a recipe: callers on threads of their own, a writer, and the source.

pub mod event_loop;
mod source;
pub mod workloads;

use std::{
    sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst},
    thread::{self, sleep},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

use crate::{
    machine::{cpu_time, wake_promptly},
    measure::{interleave, millis, quantile, timed},
    peers::{Answer, Cache, NO_ROW, Peer},
    report::{count, number, progress},
    row,
    server::{Program, Server},
    wire::{self, DEPTH, VALUE_BYTES},
};
use source::Source;
use workloads::{Preparation, Reads, Workload};

/// Time for the threads to start before the first event.
const HEAD_START: Duration = Duration::from_millis(100);

/// A peer, and how long its callers sleep before they ask again.
#[derive(Clone, Copy)]
pub struct Recipe {
    pub peer: Peer,
    poll: Duration,
}

impl Recipe {
    pub fn polling(peer: Peer, millis: u64) -> Self {
        let poll = Duration::from_millis(millis);
        Self { peer, poll }
    }

    /// With the usual 10 ms poll, where the recipe polls at all.
    pub fn usual(peer: Peer) -> Self {
        Self::polling(peer, 10)
    }

    pub fn name(self) -> String {
        match self.peer {
            Peer::Plain | Peer::Module | Peer::Near => self.peer.name().into(),
            _ => format!("{}, {} ms poll", self.peer.name(), self.poll.as_millis()),
        }
    }
}

struct Read {
    began: Instant,
    /// When its caller woke, which is after a planned beginning.
    called: Instant,
    ended: Instant,
    /// How many times it read the cache.
    asks: usize,
    loaded: bool,
    from_copy: bool,
    /// Its value was older than an invalidation that had finished before it began.
    stale: bool,
    failed: bool,
}

pub struct Outcome {
    reads: Vec<Read>,
    pub loads: usize,
    /// In milliseconds, for each invalidation.
    pub write_times: Vec<f64>,
    /// The share of a core that the server used.
    pub server_load: f64,
    first_load_ended: Option<Instant>,
}

impl Outcome {
    /// The titles of [`Self::cells`].
    pub fn titles() -> Vec<String> {
        row!["reads", "database loads", "old reads", "failed reads", "p50 ms", "p99 ms"]
    }

    pub fn cells(&self) -> Vec<String> {
        let share = |part: usize| match part {
            0 => "0".into(),
            _ => {
                let percent = 100.0 * part as f64 / self.reads.len() as f64;
                format!("{} ({percent:.1}%)", count(part))
            }
        };
        row![
            count(self.reads.len()),
            count(self.loads),
            share(self.stale()),
            share(self.failed()),
            number(self.latency(0.5)),
            number(self.latency(0.99)),
        ]
    }

    pub fn stale(&self) -> usize {
        self.reads.iter().filter(|read| read.stale).count()
    }

    pub fn failed(&self) -> usize {
        self.reads.iter().filter(|read| read.failed).count()
    }

    /// In milliseconds. A failed read counts with the time that it took to fail.
    pub fn latency(&self, share: f64) -> f64 {
        let times = self.reads.iter().map(|read| millis(read.ended - read.began));
        quantile(&times.collect::<Vec<_>>(), share)
    }

    /// The same without the time that a caller took to wake.
    pub fn time_in_call(&self, share: f64) -> f64 {
        let times = self.reads.iter().map(|read| millis(read.ended - read.called));
        quantile(&times.collect::<Vec<_>>(), share)
    }

    pub fn share_from_copies(&self) -> f64 {
        self.reads.iter().filter(|read| read.from_copy).count() as f64 / self.reads.len() as f64
    }

    /// Reads of the cache by each caller that did not load.
    pub fn asks_a_waiter(&self) -> f64 {
        self.mean_of_waiters(|read| read.asks as f64)
    }

    /// Milliseconds from the end of the first load until such a caller had the value.
    pub fn wake_time(&self) -> f64 {
        let since = |read: &Read| self.first_load_ended.map(|end| millis(read.ended - end));
        self.mean_of_waiters(|read| since(read).unwrap_or(f64::NAN))
    }

    fn mean_of_waiters(&self, figure: impl Fn(&Read) -> f64) -> f64 {
        let waiters = self.reads.iter().filter(|read| !read.loaded);
        waiters.clone().map(figure).sum::<f64>() / waiters.count() as f64
    }
}

fn encode(version: Option<u32>) -> Vec<u8> {
    version.map_or(NO_ROW.into(), |v| format!("{v:0VALUE_BYTES$}").into())
}

fn decode(value: &[u8]) -> Result<Option<u32>> {
    Ok(match value {
        NO_ROW => None,
        _ => Some(str::from_utf8(value)?.parse()?),
    })
}

struct Run<'a> {
    workload: &'a Workload,
    poll: Duration,
    source: Source,
    /// For each row, the newest version whose invalidation has returned.
    invalidated: Vec<AtomicU32>,
    next_read: AtomicUsize,
    start: Instant,
}

impl Run<'_> {
    fn wait_for(&self, at: Duration) -> Instant {
        sleep((self.start + at).saturating_duration_since(Instant::now()));
        self.start + at
    }

    fn write(&self, cache: &mut dyn Cache) -> Result<Vec<f64>> {
        let mut times = Vec::new();
        for event in &self.workload.writes {
            self.wait_for(event.at);
            let version = self.source.write(event.id)?.context("no row to write")?;
            let ((), time) = timed(|| cache.invalidate(&[wire::key(event.id)]))?;
            self.invalidated[event.id].store(version, SeqCst);
            times.extend((event.at >= self.workload.warm_up).then_some(time));
        }
        Ok(times)
    }

    fn call(&self, caller: usize, cache: &mut dyn Cache) -> Result<Vec<Read>> {
        if self.workload.wakes_promptly {
            wake_promptly();
        }
        let mut reads = Vec::new();
        match &self.workload.reads {
            Reads::Planned(events) => {
                while let Some(event) = events.get(self.next_read.fetch_add(1, SeqCst)) {
                    reads.push(self.read(cache, event.id, self.wait_for(event.at))?);
                }
            }
            &Reads::Repeated { pause, until } => {
                let mut rng = fastrand::Rng::with_seed(caller as u64);
                self.wait_for(pause.mul_f64(rng.f64()));
                while self.start.elapsed() < until {
                    reads.push(self.read(cache, rng.usize(..self.workload.rows), Instant::now())?);
                    sleep(pause);
                }
            }
        }
        Ok(reads)
    }

    /// Cache-aside, as every recipe does it. A loader uses its own result even if it is fenced.
    fn read(&self, cache: &mut dyn Cache, id: usize, began: Instant) -> Result<Read> {
        let called = Instant::now();
        let key = wire::key(id);
        let least = self.invalidated.get(id).map(|version| version.load(SeqCst));
        let deadline = began + self.workload.patience;
        let (mut asks, mut loaded, mut from_copy, mut value) = (0, false, false, None);
        while value.is_none() && Instant::now() < deadline {
            asks += 1;
            match cache.read_patiently(&key, deadline - Instant::now())? {
                Answer::Hit(bytes) => value = Some(decode(&bytes)?),
                Answer::Copy(bytes) => (value, from_copy) = (Some(decode(&bytes)?), true),
                Answer::Miss(token) => {
                    let row = self.source.load(id, self.workload.load)?;
                    cache.fill(std::slice::from_ref(&key), &[token], &encode(row))?;
                    (value, loaded) = (Some(row), true);
                }
                Answer::Wait => sleep(self.poll),
            }
        }
        let ended = Instant::now();
        Ok(Read {
            began,
            called,
            ended,
            asks,
            loaded,
            from_copy,
            stale: value.is_some_and(|version| version < least),
            failed: value.is_none() || ended > deadline,
        })
    }
}

/// Returns the connection of a doomed loader, if there is one.
fn prepare(server: &Server, peer: Peer, workload: &Workload) -> Result<Option<Box<dyn Cache>>> {
    let mut cache = peer.connect(server, workload.lease)?;
    match workload.preparation {
        Preparation::Warm => {
            let keys: Vec<String> = (0..workload.rows).map(wire::key).collect();
            for keys in keys.chunks(DEPTH) {
                cache.miss_and_fill(keys, &encode(Some(0)))?;
            }
        }
        Preparation::Filter if peer == Peer::Module => server.driver()?.filter(workload.rows)?,
        Preparation::DoomedLoader => {
            (cache.read_patiently(&wire::key(0), workload.patience)?).token()?;
            return Ok(Some(cache));
        }
        Preparation::Cold | Preparation::Filter => {}
    }
    Ok(None)
}

/// Runs on a new server.
pub fn run(program: &Program, recipe: Recipe, workload: &Workload) -> Result<Outcome> {
    let server = recipe.peer.start(program, &[])?;
    let mut caches = recipe.peer.callers(&server, workload.lease, workload.callers + 1)?;
    let source = Source::new(workload.rows)?;
    let doomed = prepare(&server, recipe.peer, workload)?;
    let run = &Run {
        workload,
        poll: recipe.poll,
        source,
        invalidated: (0..workload.rows).map(|_| AtomicU32::new(0)).collect(),
        next_read: AtomicUsize::new(0),
        start: Instant::now() + HEAD_START,
    };

    // Threads and connections end together, so that no caller's exit slows another's read.
    let finish = &std::sync::Barrier::new(workload.callers);
    let (writer, callers) = caches.split_first_mut().context("no connections")?;
    let pid = server.pid();
    thread::scope(|scope| {
        let warmed = scope.spawn(|| anyhow::Ok((run.wait_for(workload.warm_up), cpu_time(pid)?)));
        let callers: Vec<_> = (callers.iter_mut().enumerate())
            .map(|(caller, cache)| {
                scope.spawn(move || {
                    let reads = run.call(caller, &mut **cache);
                    finish.wait();
                    reads
                })
            })
            .collect();
        if let Some(connection) = doomed {
            run.wait_for(workload.load / 2);
            drop(connection);
        }
        let write_times = run.write(&mut **writer)?;
        let reads = callers.into_iter().map(|caller| caller.join().unwrap());
        let reads = reads.collect::<Result<Vec<_>>>()?;
        let (warm, cpu_before) = warmed.join().unwrap()?;
        let server_load = (cpu_time(pid)? - cpu_before).div_duration_f64(warm.elapsed());
        let reads: Vec<Read> = reads.into_iter().flatten().filter(|read| read.began >= warm).collect();
        Ok(Outcome {
            loads: reads.iter().filter(|read| read.loaded).count(),
            reads,
            write_times,
            server_load,
            first_load_ended: run.source.first_load_ended(),
        })
    })
}

/// Runs the recipes in interleaved rounds, and keeps each one's run with the median `figure`.
pub fn median_runs(
    program: &Program,
    recipes: &[Recipe],
    workload: &Workload,
    rounds: usize,
    figure: fn(&Outcome) -> f64,
) -> Result<Vec<Outcome>> {
    let mut runs: Vec<_> = recipes.iter().map(|&recipe| (recipe, Vec::new())).collect();
    let medians = interleave(rounds, &mut runs, |(recipe, outcomes)| {
        progress(format!("{}, round {} of {rounds}: {}", workload.name, outcomes.len() + 1, recipe.name()));
        outcomes.push(run(program, *recipe, workload)?);
        Ok(figure(&outcomes[outcomes.len() - 1]))
    })?;
    let pick = |((_, outcomes), median): ((Recipe, Vec<Outcome>), f64)| {
        outcomes.into_iter().find(|outcome| figure(outcome) == median).context("a run gave no figure")
    };
    runs.into_iter().zip(medians).map(pick).collect()
}

//! The workloads of the demo and the benchmark. They are seeded, so every recipe meets the same.

use std::time::Duration;

use fastrand::Rng;

use crate::peers::LEASE;

/// A read or a write of a row, at a time after the start.
#[derive(Clone, Copy)]
pub struct Event {
    pub at: Duration,
    pub id: usize,
}

pub enum Reads {
    /// Taken in order by whichever caller is free. Latency counts from the planned time.
    Planned(Vec<Event>),
    /// Each caller reads a random row, pauses, and does so again until the time is up.
    Repeated { pause: Duration, until: Duration },
}

pub struct Workload {
    pub name: &'static str,
    pub rows: usize,
    pub callers: usize,
    pub reads: Reads,
    pub writes: Vec<Event>,
    pub load: Duration,
    pub lease: Duration,
    /// A read that has no value after this long has failed.
    pub patience: Duration,
    pub preparation: Preparation,
    /// What begins within this time of the start is not counted.
    pub warm_up: Duration,
    /// For latencies of microseconds.
    pub wakes_promptly: bool,
}

#[derive(PartialEq)]
pub enum Preparation {
    Cold,
    /// Every row is cached.
    Warm,
    /// The module has an existence filter of the rows.
    Filter,
    /// Just before the start, a caller misses on row 0. It dies halfway through its load.
    DoomedLoader,
}

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// `count` events, spread evenly over `time`.
fn spread(count: u32, time: Duration, mut id: impl FnMut() -> usize) -> Vec<Event> {
    let event = |index| Event { at: time * index / count, id: id() };
    (0..count).map(event).collect()
}

/// 200 callers reach one cold key within 20 ms.
pub fn stampede() -> Workload {
    Workload {
        name: "stampede",
        rows: 1,
        callers: 200,
        reads: Reads::Planned(spread(200, ms(20), || 0)),
        writes: Vec::new(),
        load: ms(50),
        lease: LEASE,
        patience: ms(1000),
        preparation: Preparation::Cold,
        warm_up: Duration::ZERO,
        wakes_promptly: false,
    }
}

/// 20 rows, each written about every 40 ms, with loads of 10 ms.
pub fn race() -> Workload {
    let (mut rng, until) = (Rng::with_seed(1), ms(2000));
    Workload {
        name: "write race",
        rows: 20,
        callers: 32,
        reads: Reads::Repeated { pause: ms(5), until },
        writes: spread(1000, until, || rng.usize(..20)),
        load: ms(10),
        ..stampede()
    }
}

/// One key is written every 10 ms, and takes 50 ms to load.
pub fn write_hot() -> Workload {
    Workload {
        name: "write-hot key",
        reads: Reads::Repeated { pause: ms(50), until: ms(1500) },
        writes: spread(250, ms(2500), || 0),
        ..stampede()
    }
}

/// Every load takes three times the lease.
pub fn slow_loader() -> Workload {
    Workload {
        name: "slow loader",
        callers: 50,
        reads: Reads::Planned(spread(50, ms(20), || 0)),
        load: ms(300),
        lease: ms(100),
        ..stampede()
    }
}

pub fn crashed_loader() -> Workload {
    Workload {
        name: "crashed loader",
        lease: ms(1000),
        patience: ms(3000),
        preparation: Preparation::DoomedLoader,
        ..stampede()
    }
}

/// 3,000 reads in a second and a half, each for a different id that has no row.
pub fn missing_ids() -> Workload {
    let mut rng = Rng::with_seed(2);
    Workload {
        name: "missing ids",
        rows: 10_000,
        callers: 32,
        reads: Reads::Planned(spread(3000, ms(1500), || rng.usize(10_000..100_000_000))),
        load: ms(5),
        preparation: Preparation::Filter,
        ..stampede()
    }
}

pub fn hazards() -> [Workload; 6] {
    [stampede(), race(), write_hot(), slow_loader(), crashed_loader(), missing_ids()]
}

/// 8,000 requests a second arrive at random, for 10,000 cached rows of Zipf popularity.
pub fn service(write_share: f64, time: Duration) -> Workload {
    const ROWS: usize = 10_000;
    const RATE: f64 = 8000.0;
    let mut total = 0.0;
    let mut weigh = |rank| {
        total += (rank as f64).powf(-0.99);
        total
    };
    let cumulative: Vec<f64> = (1..=ROWS).map(&mut weigh).collect();

    let mut rng = Rng::with_seed(3);
    let (mut reads, mut writes, mut at) = (Vec::new(), Vec::new(), Duration::ZERO);
    while at < time {
        at += Duration::from_secs_f64(-(1.0 - rng.f64()).ln() / RATE);
        let draw = rng.f64() * total;
        let id = cumulative.partition_point(|&sum| sum < draw);
        match rng.f64() < write_share {
            true => writes.push(Event { at, id }),
            false => reads.push(Event { at, id }),
        }
    }
    Workload {
        name: "service",
        rows: ROWS,
        reads: Reads::Planned(reads),
        writes,
        load: ms(5),
        preparation: Preparation::Warm,
        ..stampede()
    }
}

/// The service at 1% writes for 30 s, after 5 s in which a process takes its copies.
pub fn warmed_service() -> Workload {
    // As long as a copy lasts, so that the count includes reading them again.
    let warm_up = ms(30_000);
    Workload { warm_up, wakes_promptly: true, ..service(0.01, warm_up + ms(30_000)) }
}

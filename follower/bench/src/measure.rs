//! The measurements. Each gives a figure for every contender.

use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use crate::contender::Contender;
use crate::database::{self, Database};

/// Between commits, so that each finds the contender idle.
const PAUSE: Duration = Duration::from_millis(2);

/// Rows a second. The contenders are frozen while `write` changes the rows, and then catch up one after the other.
pub fn catch_up(contenders: &[Contender], first: u64, rows: u64, write: impl FnOnce()) -> Vec<f64> {
    contenders.iter().for_each(|contender| contender.cache.fill(first, rows));
    contenders.iter().for_each(Contender::freeze);
    write();
    let rate = |contender: &Contender| {
        let start = Instant::now();
        contender.thaw();
        rows as f64 / (contender.cache.wait_until_empty() - start).as_secs_f64()
    };
    contenders.iter().map(rate).collect()
}

/// Milliseconds from sending each COMMIT until its key is invalidated, while the other contenders are frozen.
pub fn latencies(contenders: &[Contender], which: usize, database: &mut Database, commits: u64) -> Vec<f64> {
    contenders.iter().for_each(|contender| contender.cache.fill(0, commits));
    contenders.iter().for_each(Contender::freeze);
    contenders[which].thaw();
    let mut monitor = contenders[which].cache.monitor();
    let commit = |id| {
        database.run(&format!("BEGIN; {}", database::update(id)));
        // Not a whole number of milliseconds, or commits would keep in step with a poll.
        sleep(PAUSE + Duration::from_micros(id * 397 % 1000));
        let sent = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
        database.run("COMMIT");
        (monitor.invalidated(id) - sent) * 1e3
    };
    let latencies = (0..commits).map(commit).collect();
    contenders.iter().for_each(Contender::thaw);
    contenders.iter().for_each(|contender| _ = contender.cache.wait_until_empty());
    latencies
}

pub fn percentile(mut samples: Vec<f64>, percent: usize) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() * percent / 100]
}

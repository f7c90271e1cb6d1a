//! How figures are taken: interleaved rounds, medians, and a probe that watches for pauses.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

use crate::{
    machine,
    server::Server,
    wire::{Driver, call},
};

/// How long anything that should finish by itself may take.
const DEADLINE: Duration = Duration::from_secs(120);

/// Nearest-rank quantile. NaN without samples, which meets no goal.
pub fn quantile(samples: &[f64], share: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = (sorted.len() as f64 * share).ceil() as usize;
    sorted.get(rank.max(1) - 1).copied().unwrap_or(f64::NAN)
}

pub fn median(samples: &[f64]) -> f64 {
    quantile(samples, 0.5)
}

pub fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

/// What `work` returned, and the milliseconds that it took.
pub fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let start = Instant::now();
    Ok((work()?, millis(start.elapsed())))
}

/// The median figure of each contender. They take turns, and a different one leads each round,
/// so that a slow spell of the machine falls on all alike.
pub fn interleave<T>(
    rounds: usize,
    contenders: &mut [T],
    mut figure: impl FnMut(&mut T) -> Result<f64>,
) -> Result<Vec<f64>> {
    let count = contenders.len();
    let mut samples = vec![Vec::new(); count];
    for round in 0..rounds {
        for turn in 0..count {
            let index = (round + turn) % count;
            samples[index].push(figure(&mut contenders[index])?);
        }
    }
    Ok(samples.iter().map(|figures| median(figures)).collect())
}

/// The nanoseconds of CPU that process `pid` spends on each of the `count` things that `work` does.
pub fn cpu_each(pid: u32, count: usize, work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let before = machine::cpu_time(pid)?;
    work()?;
    Ok((machine::cpu_time(pid)? - before).as_nanos() as f64 / count as f64)
}

/// `count` random ids below `keys`.
pub fn random_ids(keys: usize, count: usize) -> Vec<usize> {
    (0..count).map(|_| fastrand::usize(..keys)).collect()
}

/// The same without repeats.
pub fn distinct_ids(keys: usize, count: usize) -> Vec<usize> {
    let mut ids = fastrand::choose_multiple(0..keys, count);
    fastrand::shuffle(&mut ids);
    ids
}

pub fn wait_until(what: &str, mut done: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !done()? {
        ensure!(start.elapsed() < DEADLINE, "timed out waiting until {what}");
        sleep(Duration::from_millis(5));
    }
    Ok(())
}

/// What another client felt while the server worked in the background. Times are milliseconds.
pub struct Pauses {
    pub longest: f64,
    /// The most CPU that the server spent within one round trip. It leaves out the time that the
    /// machine took from either side.
    pub longest_busy: f64,
    pub p999: f64,
    pub watched: Duration,
}

/// Sends DBSIZE again and again, until `done` accepts the number of keys and the time gone by.
/// `start` runs once the probe is connected.
pub fn watch_pauses(
    server: &Server,
    start: impl FnOnce() -> Result<()>,
    done: impl Fn(usize, Duration) -> bool,
) -> Result<Pauses> {
    let mut probe = server.connect()?;
    let (mut trips, mut longest_busy) = (Vec::new(), 0.0_f64);
    let mut cpu = machine::cpu_time(server.pid())?;
    start()?;
    let began = Instant::now();
    loop {
        let sent = Instant::now();
        let keys = redis::cmd("DBSIZE").query(&mut probe)?;
        let trip = sent.elapsed();
        let before = std::mem::replace(&mut cpu, machine::cpu_time(server.pid())?);
        trips.push(millis(trip));
        longest_busy = longest_busy.max(millis(trip.min(cpu - before)));
        if done(keys, began.elapsed()) {
            return Ok(Pauses {
                longest: quantile(&trips, 1.0),
                longest_busy,
                p999: quantile(&trips, 0.999),
                watched: began.elapsed(),
            });
        }
        ensure!(began.elapsed() < DEADLINE, "{keys} keys were never removed");
        sleep(Duration::from_micros(50));
    }
}

/// Runs `work`, and returns the milliseconds of the longest command that the server logged as slow.
pub fn longest_command(driver: &mut Driver, work: impl FnOnce(&mut Driver) -> Result<()>) -> Result<f64> {
    driver.configure("slowlog-max-len", "10000")?;
    driver.configure("slowlog-log-slower-than", "5")?;
    driver.one("SLOWLOG RESET", "OK")?;
    work(driver)?;
    let log: Vec<Vec<redis::Value>> = call(&mut driver.connection, "SLOWLOG GET 10000")?;
    let mut longest = 0.0_f64;
    for mut entry in log {
        longest = longest.max(redis::from_redis_value(entry.swap_remove(2))?);
    }
    Ok(longest / 1e3)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_are_by_nearest_rank() {
        let samples: Vec<f64> = (1..=200).rev().map(f64::from).collect();
        assert_eq!(quantile(&samples, 0.99), 198.0);
        assert_eq!(quantile(&samples, 1.0), 200.0);
        assert_eq!(median(&[3.0, 900.0, 1.0]), 3.0);
        assert!(median(&[]).is_nan());
    }

    #[test]
    fn each_contender_leads_a_round_and_keeps_its_own_figures() {
        let mut order = Vec::new();
        let figures = interleave(3, &mut [1, 2, 3], |&mut n| {
            order.push(n);
            Ok(f64::from(n))
        });
        assert_eq!(figures.unwrap(), [1.0, 2.0, 3.0]);
        assert_eq!(order, [1, 2, 3, 2, 3, 1, 3, 1, 2]);
    }
}

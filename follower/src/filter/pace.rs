//! When a table may next be scanned.

use std::time::Duration;

use tokio::time::Instant;

/// Over time, scanning takes one part in this many, however often a filter is stopped.
const PARTS: u32 = 10;
/// So many scans may come with no rest, as a failover calls for two.
const BURST: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Pace {
    /// When the scans so far will have had all their rest.
    rested_at: Option<Instant>,
    /// Of those scans. One that broke off says nothing of how long the next will take.
    longest: Duration,
    /// The pause after the last failure in a row, and its end.
    failure: Option<(Duration, Instant)>,
}

impl Pace {
    pub fn allows(&self, now: Instant) -> bool {
        let credit = self.longest * PARTS * (BURST - 1);
        self.rested_at <= Some(now + credit) && self.failure.is_none_or(|(_, end)| end <= now)
    }

    /// Whether it succeeded or not.
    pub fn scanned(&mut self, began: Instant, took: Duration) {
        let owed_until = self.rested_at.filter(|rested| *rested > began);
        self.longest = if owed_until.is_some() { self.longest.max(took) } else { took };
        self.rested_at = Some(owed_until.unwrap_or(began) + took * PARTS);
    }

    /// Gives the pause.
    pub fn failed(&mut self, now: Instant) -> Duration {
        let pause = self.failure.map_or(FIRST_PAUSE, |(pause, _)| LONGEST_PAUSE.min(pause * 2));
        self.failure = Some((pause, now + pause));
        pause
    }

    pub fn forget_failures(&mut self) {
        self.failure = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_filter_that_is_always_due_is_scanned_thrice_and_then_a_tenth_of_the_time() {
        let (start, mut pace, mut scans) = (Instant::now(), Pace::default(), Vec::new());
        for second in 0..45 {
            if pace.allows(start + SECOND * second) {
                pace.scanned(start + SECOND * second, SECOND);
                scans.push(second);
            }
        }
        assert_eq!(scans, [0, 1, 2, 10, 20, 30, 40]);
    }

    #[test]
    fn a_scan_that_broke_off_does_not_hold_up_the_next() {
        let (start, mut pace) = (Instant::now(), Pace::default());
        pace.scanned(start, SECOND);
        pace.scanned(start + SECOND, SECOND / 100);
        assert!(pace.allows(start + SECOND * 2));
    }

    #[test]
    fn failures_pause_for_longer_up_to_a_minute() {
        let (now, mut pace) = (Instant::now(), Pace::default());
        assert_eq!([(); 9].map(|()| pace.failed(now).as_secs()), [0, 1, 2, 4, 8, 16, 32, 60, 60]);
        assert!(!pace.allows(now + SECOND * 59) && pace.allows(now + SECOND * 60));
        pace.forget_failures();
        assert!(pace.allows(now));
    }
}

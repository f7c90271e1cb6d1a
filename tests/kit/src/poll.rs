//! Polling with a deadline.

use std::time::{Duration, Instant};

/// How long anything may take before a test fails. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Polls until `check` holds. `what` names the condition in the failure.
#[track_caller]
pub fn eventually(what: &str, mut check: impl FnMut() -> bool) {
    eventually_some(what, || check().then_some(()));
}

/// Polls until `attempt` gives a value.
#[track_caller]
pub fn eventually_some<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    let mut pause = Duration::from_millis(1);
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(20));
    }
}

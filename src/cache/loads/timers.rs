//! Each key's one timer, which ends its back-off or open spell, or has its waiters looked at again.

use super::Loads;
use super::key_loads::State;
use crate::cache::types::{Instant, OwnedKey};

impl Loads {
    pub(super) fn set_timer(&mut self, key: &OwnedKey, state: &mut State, now: Instant) {
        // A key is never open during a back-off.
        let mut at = Some(state.backoff_until.max(state.open_until)).filter(|until| *until > now);
        if state.backoff_until <= now && !state.waiters.is_empty() {
            let stall = state.queued.as_ref().and_then(|(pool, _)| pool.stalls_at());
            at = state.next_hold_end.into_iter().chain(stall).chain(at).filter(|at| *at > now).min();
        }
        if at != state.timer {
            if let Some(old) = std::mem::replace(&mut state.timer, at) {
                self.timers.remove(&(old, key.clone()));
                if old <= now && !state.waiters.is_empty() {
                    // It was about to fire.
                    self.due.serve(key.clone());
                }
            }
            self.timers.extend(at.map(|at| (at, key.clone())));
        }
    }

    pub(super) fn fire_due_timer(&mut self, now: Instant) -> bool {
        let is_due = self.timers.first().is_some_and(|(at, _)| *at <= now);
        if is_due {
            self.fire_timer(now);
        }
        is_due
    }

    /// Fires the earliest. One that a cap fires early wakes nobody, or the visit would only set it again.
    pub(super) fn fire_timer(&mut self, now: Instant) {
        let Some((at, key)) = self.timers.pop_first() else { return };
        let Some(state) = self.keys.get_mut(key.borrow()) else { return };
        (state.timer, state.next_hold_end, state.backoff_until) = (None, None, Instant::NEVER_SET);
        if at > now {
            state.open_until = Instant::NEVER_SET;
        }
        if state.waiters.is_empty() {
            // It may have nothing left.
            self.with_key(&key, now, |_, _| ());
        } else if at <= now {
            self.due.serve(key);
        }
    }
}

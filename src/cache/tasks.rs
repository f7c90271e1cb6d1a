//! Work that no command asked for: deadlines, caps, and keys that need a visit.
//!
//! It comes in steps of constant cost, so that the server can stop when its time is up.

use std::collections::{BTreeSet, VecDeque};

use crate::cache::Cache;
use crate::cache::stats::Counter;
use crate::cache::types::{ClientId, Instant, OwnedKey};

/// Tidying only saves memory sooner than the key's expiry would, so past this it is skipped.
const CLEANUP_BYTES: usize = 8 << 20;
/// With `maxmemory` set, leases may take this fraction of it.
const SHARE_OF_MAXMEMORY: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    Visit,
    /// The key was made by RESTORE, which may have given it no expiry, and whose replicas judged it for themselves.
    Republish,
}

#[derive(Default)]
pub struct Tasks {
    to_serve: VecDeque<OwnedKey>,
    is_to_serve: BTreeSet<OwnedKey>,
    pub serve_all: bool,
    to_clean_up: VecDeque<(OwnedKey, Task)>,
    cleanup_bytes: usize,
    pub closed: BTreeSet<ClientId>,
}

impl Tasks {
    pub fn serve(&mut self, key: OwnedKey) {
        if self.is_to_serve.insert(key.clone()) {
            self.to_serve.push_back(key);
        }
    }

    fn bytes_of(key: &OwnedKey) -> usize {
        size_of::<(OwnedKey, Task)>() + 16 + key.name.len()
    }

    pub fn push(&mut self, key: OwnedKey, task: Task) {
        self.cleanup_bytes += Self::bytes_of(&key);
        self.to_clean_up.push_back((key, task));
    }

    pub fn clean_up(&mut self, key: OwnedKey) {
        if self.cleanup_bytes < CLEANUP_BYTES {
            self.push(key, Task::Visit);
        }
    }

    fn next(&mut self) -> Option<(OwnedKey, Task)> {
        if let Some(key) = self.to_serve.pop_front() {
            self.is_to_serve.remove(&key);
            return Some((key, Task::Visit));
        }
        let Some(task) = self.to_clean_up.pop_front() else {
            self.to_serve.shrink_to_fit();
            self.to_clean_up.shrink_to_fit();
            return None;
        };
        self.cleanup_bytes -= Self::bytes_of(&task.0);
        Some(task)
    }
}

impl Cache {
    /// The next key to visit.
    pub fn next_task(&mut self) -> Option<(OwnedKey, Task)> {
        if std::mem::take(&mut self.tasks.serve_all) {
            self.waited.keys().for_each(|key| self.tasks.serve(key.clone()));
        }
        self.tasks.next()
    }

    pub fn has_tasks(&self) -> bool {
        self.tasks.serve_all || !self.tasks.to_serve.is_empty() || !self.tasks.to_clean_up.is_empty()
    }

    /// When `step` next has something to do, as far as that is urgent.
    pub fn next_deadline(&self) -> Option<Instant> {
        if !self.tasks.closed.is_empty() {
            return Some(Instant::NEVER_SET);
        }
        let lease = self.leases.next_deadline().map(|(at, _)| at);
        if self.waiters.is_empty() && self.lines.alarms.is_empty() {
            return lease;
        }
        let waiter = self.waiters.next_deadline().map(|(at, _)| at);
        let alarm = self.lines.alarms.keys().next().map(|(at, _)| *at);
        [lease, waiter, alarm].into_iter().flatten().min()
    }

    /// Does one thing that needs no key, and says whether there was one.
    pub fn step(&mut self, now: Instant) -> bool {
        if let Some(&client) = self.tasks.closed.first() {
            match self.leases.first_bound_to(client) {
                Some(token) => drop(
                    self.with_lease(token, now, |cache, line| cache.run_out(token, line, Counter::Disconnected, now)),
                ),
                None => drop(self.tasks.closed.remove(&client)),
            }
        } else if let Some((_, client)) = self.waiters.next_deadline().filter(|(at, _)| *at <= now) {
            let answer = self.stop_waiting(client, now);
            self.waiters.woken.extend(answer.map(|answer| (client, Ok(answer))));
        } else if self.lines.alarms.keys().next().is_some_and(|(at, _)| *at <= now) {
            self.ring_alarm(now);
        } else {
            return self.pass_lease_deadline(now) || self.trim_one_lease(now) || self.trim_purges(now);
        }
        true
    }

    pub(in crate::cache) fn pass_lease_deadline(&mut self, now: Instant) -> bool {
        let Some((_, token)) = self.leases.next_deadline().filter(|(at, _)| *at <= now) else { return false };
        if self.leases.running.contains_key(&token) {
            self.with_lease(token, now, |cache, line| cache.run_out(token, line, Counter::RanOut, now));
        } else {
            self.revoke(token, Counter::Forgotten, now);
        }
        true
    }

    /// A visit adds about one lease, so dropping up to two keeps the table within its caps.
    pub(in crate::cache) fn trim_leases(&mut self, now: Instant) {
        if self.trim_one_lease(now) {
            self.trim_one_lease(now);
        }
    }

    fn trim_one_lease(&mut self, now: Instant) -> bool {
        let is_too_big = self.settings.maxmemory.is_some_and(|most| self.lease_bytes() > most / SHARE_OF_MAXMEMORY);
        let alarms = self.lines.alarms.len();
        if alarms > self.settings.max_leases || (is_too_big && alarms > self.leases.count()) {
            self.ring_alarm(now);
            return true;
        }
        let expendable = (is_too_big || self.leases.count() > self.settings.max_leases)
            .then(|| self.leases.shares.most_expendable());
        expendable.flatten().inspect(|token| self.revoke(*token, Counter::Evicted, now)).is_some()
    }

    pub(in crate::cache) fn lease_bytes(&self) -> usize {
        self.leases.bytes() + self.lines.bytes
    }
}

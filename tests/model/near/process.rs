//! A process with a near cache, as docs/near-protocol.md has it. Its clock is up to 1% slow.

use std::collections::BTreeMap;

use cacheaside::cache::*;
use fastrand::Rng;

use super::nodes::Request;
use super::world::{BASE, DERIVED, Event, KEYS, Row, Sabotage, World};
use crate::judge::Verdict;

const POLL_PATIENCE: Millis = 1000;

/// What a process knew when it sent a read.
#[derive(Clone, Copy)]
pub struct Asked {
    pub key: usize,
    pub watcher: Option<WatcherId>,
    node: usize,
    /// True time, and the judge's floor.
    began: (Millis, u64),
    sent_at: Millis,
    news_before: u64,
}

pub enum Signal {
    Read(usize),
    /// The second half of a look for a copy. The process may stall between the two.
    LookAgain {
        key: usize,
        began: (Millis, u64),
        leased: Option<WatcherId>,
        copy: Option<Row>,
    },
    Hit(Asked, Row, Option<Keep>),
    Miss(Asked, Token),
    Open(usize),
    Opened(usize, WatcherId),
    Polled(usize, WatcherId, u64, Result<Polled>),
    Apply(usize, WatcherId, Millis, Polled),
    /// The answer to that poll is overdue. With no id, the answer to an OPEN.
    TimeOut(usize, Option<WatcherId>, u64),
    Close(usize),
}

struct Kept {
    row: Row,
    until: Millis,
    tags: Vec<u64>,
}

struct Watcher {
    id: WatcherId,
    applied: u64,
    poll_sent_at: Millis,
    lease_ends: Millis,
    copies: BTreeMap<usize, Kept>,
}

pub struct Process {
    pub frozen_until: Millis,
    /// In thousandths.
    clock_rate: u64,
    watchers: Vec<Option<Watcher>>,
    /// How often news has named each key.
    news: [u64; KEYS.len()],
}

impl Process {
    pub fn new(nodes: usize, random: &mut Rng) -> Self {
        let watchers = (0..nodes).map(|_| None).collect();
        Self { frozen_until: 0, clock_rate: random.u64(990..=1000), watchers, news: Default::default() }
    }

    fn watcher(&mut self, node: usize, id: WatcherId) -> Option<&mut Watcher> {
        self.watchers[node].as_mut().filter(|watcher| watcher.id == id)
    }
}

impl World {
    fn clock(&self, process: usize) -> Millis {
        self.time * self.processes[process].clock_rate / 1000
    }

    pub fn signal(&mut self, process: usize, signal: Signal) -> Verdict {
        let frozen_for = self.processes[process].frozen_until.saturating_sub(self.time);
        if frozen_for > 0 {
            // Its threads wake in any order.
            let delay = frozen_for + self.random.u64(..3);
            self.after(delay, Event::AtProcess(process, signal));
            return Ok(());
        }
        match signal {
            Signal::Read(key) => {
                let (leased, copy) = (self.leased(process, key), self.copy(process, key));
                let again = Signal::LookAgain { key, began: (self.time, self.floor(key)), leased, copy };
                let stall = if self.random.u8(..8) == 0 { self.random.u64(..150) } else { 0 };
                self.after(stall, Event::AtProcess(process, again));
            }
            Signal::LookAgain { key, began, leased, copy } => {
                let found = match self.is(Sabotage::LookUpFirst) {
                    true => self.leased(process, key).and(copy),
                    false => self.copy(process, key).filter(|_| leased.is_some() && leased == self.id(process, key)),
                };
                let Some(row) = found else {
                    self.ask(process, key, began);
                    return Ok(());
                };
                self.seen.near_hits += 1;
                return self.judge(key, row, began);
            }
            Signal::Hit(asked, row, keep) => {
                keep.into_iter().for_each(|keep| self.keep(process, asked, row, keep));
                return self.judge(asked.key, row, asked.began);
            }
            Signal::Miss(asked, token) => self.load(process, asked, token),
            Signal::Open(node) => {
                self.send(Event::AtNode(node, Request::Open(process)));
                self.after(POLL_PATIENCE, Event::AtProcess(process, Signal::TimeOut(node, None, 0)));
            }
            Signal::Opened(node, id) if self.processes[process].watchers[node].is_none() => {
                let watcher = Watcher { id, applied: 0, poll_sent_at: 0, lease_ends: 0, copies: BTreeMap::new() };
                self.processes[process].watchers[node] = Some(watcher);
                self.poll(process, node);
            }
            Signal::Polled(node, id, n, answer) if self.awaits(process, node, Some(id), n) => match answer {
                Ok(polled) => self.take_answer(process, node, polled),
                Err(_) => self.end_watcher(process, node),
            },
            Signal::Apply(node, id, from, polled) => self.apply(process, node, id, from, &polled),
            Signal::TimeOut(node, id, n) if self.awaits(process, node, id, n) => self.time_out(process, node),
            Signal::Close(node) => {
                let id = self.processes[process].watchers[node].as_ref().map(|watcher| watcher.id);
                self.end_watcher(process, node);
                id.into_iter().for_each(|id| self.send(Event::AtNode(node, Request::Close(id))));
            }
            Signal::Opened(..) | Signal::Polled(..) | Signal::TimeOut(..) => {}
        }
        Ok(())
    }

    fn watcher(&self, process: usize, key: usize) -> Option<&Watcher> {
        let watchers = || self.processes[process].watchers.iter().flatten();
        // A process that has a copy does not learn that its slot has moved.
        let holding = watchers().find(|watcher| watcher.copies.contains_key(&key));
        holding.or(self.processes[process].watchers[self.owners[key]].as_ref())
    }

    fn id(&self, process: usize, key: usize) -> Option<WatcherId> {
        self.watcher(process, key).map(|watcher| watcher.id)
    }

    fn leased(&self, process: usize, key: usize) -> Option<WatcherId> {
        let is_leased = |watcher: &&Watcher| self.clock(process) < watcher.lease_ends || self.is(Sabotage::NoLease);
        self.watcher(process, key).filter(is_leased).map(|watcher| watcher.id)
    }

    fn copy(&self, process: usize, key: usize) -> Option<Row> {
        let kept = self.watcher(process, key)?.copies.get(&key)?;
        (self.clock(process) < kept.until || self.is(Sabotage::NoEnd)).then_some(kept.row)
    }

    fn ask(&mut self, process: usize, key: usize, began: (Millis, u64)) {
        let (node, own) = (self.owners[key], &self.processes[process]);
        let watcher = own.watchers[node].as_ref().map(|watcher| watcher.id);
        let asked = Asked { key, watcher, node, began, sent_at: self.clock(process), news_before: own.news[key] };
        self.send(Event::AtNode(node, Request::Get(process, asked)));
    }

    fn keep(&mut self, process: usize, asked: Asked, row: Row, Keep { length, tags }: Keep) {
        if self.processes[process].news[asked.key] != asked.news_before && !self.is(Sabotage::KeepOvertaken) {
            self.seen.overtaken += 1;
            return;
        }
        let takes_any = self.is(Sabotage::KeepForNextWatcher);
        let watcher = self.processes[process].watchers[asked.node].as_mut();
        if let Some(watcher) = watcher.filter(|watcher| Some(watcher.id) == asked.watcher || takes_any) {
            watcher.copies.insert(asked.key, Kept { row, until: asked.sent_at + length, tags });
        }
    }

    fn load(&mut self, process: usize, asked: Asked, token: Token) {
        let copy = self.leased(process, BASE).and(self.copy(process, BASE));
        let copy = copy.filter(|_| asked.key == DERIVED && self.is(Sabotage::CopyInLoader));
        let version = copy.map_or(self.versions[KEYS[asked.key].1], |copy| copy.version);
        let row = Row { version, loaded_at: self.time };
        self.send(Event::AtNode(asked.node, Request::Set(asked.key, token, row)));
        if self.is(Sabotage::KeepOwnLoad) {
            self.keep(process, asked, row, Keep { length: 300, tags: Vec::new() });
        }
    }

    fn awaits(&self, process: usize, node: usize, id: Option<WatcherId>, n: u64) -> bool {
        let watcher = self.processes[process].watchers[node].as_ref();
        watcher.map(|watcher| (watcher.id, watcher.applied)) == id.map(|id| (id, n))
    }

    fn poll(&mut self, process: usize, node: usize) {
        let now = self.clock(process);
        let watcher = self.processes[process].watchers[node].as_mut().unwrap();
        let (id, n) = (watcher.id, watcher.applied);
        watcher.poll_sent_at = now;
        // Its library may send it twice.
        for _ in 0..1 + u8::from(self.random.u8(..200) == 0) {
            self.send(Event::AtNode(node, Request::Poll(process, id, n)));
        }
        self.after(POLL_PATIENCE, Event::AtProcess(process, Signal::TimeOut(node, Some(id), n)));
    }

    fn take_answer(&mut self, process: usize, node: usize, polled: Polled) {
        let answered_at = Some(self.clock(process)).filter(|_| self.is(Sabotage::LeaseFromAnswer));
        let watcher = self.processes[process].watchers[node].as_mut().unwrap();
        let (id, from) = (watcher.id, answered_at.unwrap_or(watcher.poll_sent_at));
        watcher.applied += 1;
        if self.is(Sabotage::ConfirmFirst) {
            self.after(10, Event::AtProcess(process, Signal::Apply(node, id, from, polled)));
        } else {
            self.apply(process, node, id, from, &polled);
        }
        self.poll(process, node);
    }

    fn apply(&mut self, process: usize, node: usize, id: WatcherId, from: Millis, Polled { lease, news }: &Polled) {
        let drops_all = news.drops_all && !self.is(Sabotage::IgnoreDropAll);
        let keys = || news.keys.iter().filter(|_| !self.is(Sabotage::IgnoreKeys));
        let purges = |ignored: bool| news.purges.iter().filter(move |_| !ignored);
        let tags: Vec<_> = purges(self.is(Sabotage::IgnoreTags)).flat_map(|purge| &purge.tags).collect();
        let prefixes: Vec<_> = purges(self.is(Sabotage::IgnorePrefixes)).flat_map(|purge| &purge.prefixes).collect();
        let is_named = KEYS.map(|(name, ..)| {
            drops_all
                || keys().any(|key| **key == *name.as_bytes())
                || prefixes.iter().any(|prefix| name.as_bytes().starts_with(prefix))
        });
        let own = &mut self.processes[process];
        (0..KEYS.len()).for_each(|key| own.news[key] += u64::from(is_named[key] || !tags.is_empty()));
        if let Some(watcher) = own.watcher(node, id) {
            watcher.copies.retain(|key, kept| !is_named[*key] && !kept.tags.iter().any(|tag| tags.contains(&tag)));
            watcher.lease_ends = watcher.lease_ends.max(from + lease);
        }
    }

    fn time_out(&mut self, process: usize, node: usize) {
        let resumes = self.is(Sabotage::ResumeAfterLoss);
        match &mut self.processes[process].watchers[node] {
            Some(watcher) if resumes => {
                watcher.applied += 1;
                self.poll(process, node);
            }
            _ => self.end_watcher(process, node),
        }
    }

    fn end_watcher(&mut self, process: usize, node: usize) {
        self.seen.watchers_lost += u64::from(self.processes[process].watchers[node].take().is_some());
        self.after(1, Event::AtProcess(process, Signal::Open(node)));
    }
}

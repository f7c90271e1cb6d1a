//! The servers' side: the real rules, driven as the module's host drives them, and what befalls a server.

use std::collections::BTreeMap;

use cacheaside::cache::cluster::topology::{Topology, slot_of};
use cacheaside::cache::*;

use super::process::{Asked, Signal};
use super::world::{Event, KEYS, POLICIES, Row, Sabotage, World};
use crate::judge::{Verdict, require};
use crate::server::{DB, Server, key};
use crate::shorthand::START;

const TAG: &[u8] = b"row 0";

pub enum Request {
    Tick,
    Timer,
    Open(usize),
    Poll(usize, WatcherId, u64),
    Close(WatcherId),
    Get(usize, Asked),
    Set(usize, Token, Row),
    Write(u64),
    /// The write's key, or `None` after a purge, and whether to wait.
    Sync(u64, Option<usize>, bool),
}

pub struct Node {
    pub server: Server,
    /// How far its clock has jumped.
    ahead: Millis,
    /// It is handing this key's slot over, and holds all writes until it hears that the other node has it.
    handover: Option<(usize, Millis)>,
    slots_read_at: Option<Millis>,
    timer_at: Option<Millis>,
    /// Each with when it came.
    polls: BTreeMap<WatcherId, (usize, u64, Millis)>,
    syncs: BTreeMap<Token, (u64, Millis)>,
}

impl Node {
    pub fn start(seed: u64, time: Millis) -> Self {
        Self {
            server: Server::start(seed, Settings::default(), POLICIES, START + time),
            ahead: 0,
            handover: None,
            slots_read_at: None,
            timer_at: None,
            polls: BTreeMap::new(),
            syncs: BTreeMap::new(),
        }
    }
}

impl World {
    fn server(&mut self, node: usize) -> &mut Server {
        let node = &mut self.nodes[node];
        node.server.now = START + self.time + node.ahead;
        &mut node.server
    }

    fn handover(&self, node: usize) -> Option<(usize, Millis)> {
        self.nodes[node].handover.filter(|(_, until)| self.time < *until)
    }

    fn read_slots(&mut self, node: usize, if_older_than: Millis) {
        if self.nodes.len() == 1 || self.nodes[node].slots_read_at.is_some_and(|at| self.time < at + if_older_than) {
            return;
        }
        let leaving = self.handover(node).map(|(key, _)| key);
        let owned = (0..KEYS.len()).filter(|key| self.owners[*key] == node || leaving == Some(*key));
        let slots: Vec<_> = owned.map(|key| slot_of(KEYS[key].0.as_bytes()).to_string()).collect();
        let topology = Topology::parse(&format!("id :1@2 myself,master - 0 0 1 connected {}", slots.join(" ")));
        let is_serving = leaving.is_none() || self.is(Sabotage::RenewInHandover);
        self.nodes[node].slots_read_at = Some(self.time);
        let server = self.server(node);
        server.cache.saw_topology(&topology, is_serving, server.now);
    }

    pub fn serve(&mut self, node: usize, request: Request) -> Verdict {
        let is_poll_let_through = matches!(request, Request::Poll(..)) && self.is(Sabotage::RenewInHandover);
        let is_held = !matches!(request, Request::Tick | Request::Timer) && !is_poll_let_through;
        if let Some((_, until)) = self.handover(node).filter(|_| is_held) {
            self.after(until - self.time, Event::AtNode(node, request));
            return Ok(());
        }
        let now = self.server(node).now;
        match request {
            Request::Tick => {
                self.read_slots(node, 500);
                self.server(node).cache.expire_notes(now);
                self.after(100, Event::AtNode(node, Request::Tick));
            }
            Request::Timer => {
                self.nodes[node].timer_at.take_if(|at| *at <= self.time);
                while self.server(node).cache.step(now) {}
            }
            Request::Open(process) => {
                let id = WatcherId(self.number());
                self.server(node)
                    .cache
                    .near
                    .open(id, DB, Owner { sees_all: process != 0, ..Owner::default() }, ClientId(0), now)
                    .unwrap();
                self.send(Event::AtProcess(process, Signal::Opened(node, id)));
            }
            Request::Poll(process, id, n) => self.take_poll(node, process, id, n),
            Request::Close(id) => drop(self.server(node).cache.near.close(id, now)),
            Request::Get(process, asked) if self.owners[asked.key] == node => self.get(node, process, asked),
            Request::Set(key, token, row) if self.owners[key] == node => self.set(key, Authority::Token(token), row),
            Request::Get(..) | Request::Set(..) => {}
            Request::Write(write) => self.take_write(write),
            Request::Sync(write, key, waits) => self.sync(node, write, key, waits),
        }
        (0..self.nodes.len()).try_for_each(|node| self.follow_up(node))
    }

    /// Sends the answers that are ready, and sets the timer, which comes only when the rules ask for it.
    fn follow_up(&mut self, node: usize) -> Verdict {
        for wakeup in self.server(node).cache.near.take_woken() {
            let (since, longest) = match wakeup {
                NearWakeup::Poll(_, id, answer) => {
                    let (process, n, since) = self.nodes[node].polls.remove(&id).unwrap();
                    self.send(Event::AtProcess(process, Signal::Polled(node, id, n, answer)));
                    (since, NEAR_LEASE / 3)
                }
                NearWakeup::Sync(_, ticket) => {
                    let (write, since) = self.nodes[node].syncs.remove(&ticket).unwrap();
                    *(if self.time < since + 50 { &mut self.seen.confirmed } else { &mut self.seen.waited_out }) += 1;
                    self.after(0, Event::Synced(write));
                    (since, NEAR_LEASE)
                }
            };
            require(self.time <= since + longest, "progress", || format!("blocked from {since} to {}", self.time))?;
        }
        let server = self.server(node);
        let due_in = server.cache.next_deadline().map(|at| at.since(server.now));
        if let Some(delay) = due_in.filter(|delay| self.nodes[node].timer_at.is_none_or(|at| self.time + delay < at)) {
            self.nodes[node].timer_at = Some(self.time + delay);
            self.after(delay, Event::AtNode(node, Request::Timer));
        }
        Ok(())
    }

    fn take_poll(&mut self, node: usize, process: usize, id: WatcherId, n: u64) {
        self.read_slots(node, 50);
        let closes = self.is(Sabotage::CloseOnDisconnect) && self.random.u8(..20) == 0;
        let server = self.server(node);
        if closes {
            // The process has yet to learn that its connection broke.
            server.cache.near.close(id, server.now);
            return;
        }
        match server.cache.poll(id, n, ClientId(0), true, server.now).transpose() {
            Some(answer) => self.send(Event::AtProcess(process, Signal::Polled(node, id, n, answer))),
            None => drop(self.nodes[node].polls.insert(id, (process, n, self.time))),
        }
    }

    fn get(&mut self, node: usize, process: usize, asked: Asked) {
        let options = ReadOptions { lease: Some(0), no_stale: true, ..ReadOptions::default() };
        let (reply, keep) =
            self.server(node).get_near(KEYS[asked.key].0, &options, asked.watcher.unwrap_or(WatcherId(0)));
        let signal = match reply.value {
            Some(value) => {
                let (version, loaded_at) = serde_json::from_slice(&value).unwrap();
                Signal::Hit(asked, Row { version, loaded_at }, keep)
            }
            None => Signal::Miss(asked, reply.token.unwrap()),
        };
        self.send(Event::AtProcess(process, signal));
    }

    fn set(&mut self, key: usize, authority: Authority, row: Row) {
        let (value, mut tags) = (serde_json::to_vec(&(row.version, row.loaded_at)).unwrap(), Vec::new());
        if KEYS[key].1 == 0 {
            Tags::pack(&mut tags, TAG);
        }
        let write = Write { tags: Tags(&tags), ..Write::new(Some(&value), authority) };
        self.server(self.owners[key]).set(KEYS[key].0, &write);
    }

    /// The nodes that a change to the key's row must reach.
    fn purge(&mut self, key: usize) -> Vec<usize> {
        let (name, row, _) = KEYS[key];
        let (tags, prefixes) = if row == 0 { (vec![TAG], vec![]) } else { (vec![], vec![&name.as_bytes()[..2]]) };
        let strength = if self.random.bool() { Strength::Soft } else { Strength::Hard };
        let purge = Purge { tags, prefixes, strength, by: None };
        (0..self.nodes.len()).inspect(|node| self.server(*node).purge(&purge)).collect()
    }

    fn take_write(&mut self, write: u64) {
        let key = self.writes[&write].key;
        let (name, owner) = (KEYS[key].0, self.owners[key]);
        let (mut was_hit, mut asked) = (true, (vec![owner], Some(key)));
        match self.random.u8(..6) {
            kind if kind == 0 || KEYS[key].1 == 0 => asked = (self.purge(key), None),
            1 => {
                let server = self.server(owner);
                let put = Put { since: server.cache.mark(server.now), after: None, ends_hold: None };
                self.set(key, Authority::Put(put), Row { version: self.versions[KEYS[key].1], loaded_at: self.time });
            }
            2 => drop(self.server(owner).visit(name, &(), |visit, ()| visit.hold(30, None))),
            kind => {
                let strength = if kind == 3 { Strength::Soft } else { Strength::Hard };
                let invalidation = Invalidation { strength, ..Invalidation::default() };
                was_hit = self.server(owner).try_invalidate(name, invalidation).unwrap();
            }
        }
        let (mut nodes, key) = asked;
        if self.is(Sabotage::SyncOnePrimary) {
            nodes.truncate(1);
        }
        self.writes.get_mut(&write).unwrap().syncs = nodes.len();
        let skips = self.is(Sabotage::NoSync) || (!was_hit && self.is(Sabotage::SkipSyncIfNothingWasHit));
        for node in nodes {
            let delay = if key.is_some() { 0 } else { self.delay() };
            self.after(
                delay,
                if skips { Event::Synced(write) } else { Event::AtNode(node, Request::Sync(write, key, false)) },
            );
        }
    }

    fn sync(&mut self, node: usize, write: u64, written: Option<usize>, waits: bool) {
        let is_redirected = written.is_some_and(|key| self.owners[key] != node);
        if is_redirected || self.random.u8(..30) == 0 {
            let sleep = if self.is(Sabotage::TakeFailedSyncForDone) { 0 } else { NEAR_LEASE };
            return self.after(sleep, Event::Synced(write));
        }
        self.read_slots(node, 50);
        let (ticket, server) = (Token(self.number()), self.server(node));
        let what = written.map_or(Written::Purge { primaries: None }, |written| Written::Key(key(KEYS[written].0)));
        match server.cache.sync(what, waits.then_some((ClientId(0), ticket)), server.now).unwrap() {
            0 => self.after(0, Event::Synced(write)),
            _ if waits => drop(self.nodes[node].syncs.insert(ticket, (write, self.time))),
            // A takeover, or the writer has no spare connection.
            left if left == NEAR_LEASE || self.random.u8(..4) == 0 => self.after(left, Event::Synced(write)),
            _ => self.after(1, Event::AtNode(node, Request::Sync(write, written, true))),
        }
    }

    /// A change with no SYNC after it.
    pub fn change_unawaited(&mut self, key: usize) {
        let (name, version, owner) = (KEYS[key].0, self.commit(key), self.owners[key]);
        let is_silent = self.is(Sabotage::SilentEviction);
        match self.random.u8(..5) {
            _ if KEYS[key].1 == 0 => drop(self.purge(key)),
            0 => self.server(owner).invalidate(name, Invalidation::default()),
            1 => self.server(owner).delete(name),
            2 if is_silent => self.server(owner).trim(name),
            2 => self.server(owner).evict(name),
            3 => self.server(owner).flush(),
            _ => self.server(owner).swap_databases(),
        }
        self.after(NEAR_LEASE, Event::Due(key, version));
        self.after(0, Event::AtNode(owner, Request::Timer));
    }

    pub fn mishap(&mut self, key: usize) {
        let node = self.owners[key];
        if (0..self.nodes.len()).any(|node| self.handover(node).is_some()) {
            return;
        }
        match self.random.u8(..3) {
            0 => self.fail_over(node),
            1 if self.nodes.len() > 1 => self.move_slot(key),
            _ => {
                let by = self.random.u64(1..2 * NEAR_LEASE);
                self.nodes[node].ahead += by;
                if !self.is(Sabotage::HideClockJump) {
                    let server = self.server(node);
                    server.cache.clock_jumped(by, server.now);
                }
            }
        }
        self.after(0, Event::AtNode(node, Request::Timer));
    }

    /// A crash, and the promotion of a replica that has been running for long.
    fn fail_over(&mut self, node: usize) {
        let new = Node::start(self.random.u64(..), 0);
        let old = std::mem::replace(&mut self.nodes[node], new);
        old.syncs.into_values().for_each(|(write, _)| self.after(NEAR_LEASE, Event::Synced(write)));
        let is_announced = !self.is(Sabotage::NoWaitAfterFailover);
        let server = self.server(node);
        for (name, ..) in KEYS {
            old.server.dump(name).inspect(|dump| server.restore(name, dump, Provenance::Replicated));
        }
        if is_announced {
            server.cache.promoted(server.now);
        }
        server.cache.inherit(Some(Strength::Soft), server.now);
    }

    /// An atomic migration. The old owner may take long to hear that it is over.
    fn move_slot(&mut self, key: usize) {
        let (name, from) = (KEYS[key].0, self.owners[key]);
        self.owners[key] = 1 - from;
        let dump = self.server(from).dump(name);
        self.server(from).trim(name);
        dump.inspect(|dump| self.server(1 - from).restore(name, dump, Provenance::Imported));
        self.nodes[from].handover = Some((key, self.time + self.random.u64(..3 * NEAR_LEASE)));
    }
}

//! The source, the writers, the network and the judge. Time here is true time, which no server or process has.

use std::collections::BTreeMap;

use cacheaside::cache::*;
use fastrand::Rng;

use super::nodes::{Node, Request};
use super::process::{Process, Signal};
use crate::judge::{Verdict, require};

const LENGTH: Millis = 12_000;
pub const PROCESSES: usize = 3;

/// Each key, with the row that it is made from and the longest that it stays fresh. Row 0's keys share a tag.
pub const KEYS: [(&str, usize, Millis); 5] =
    [("base", 0, 3000), ("derived", 0, 3000), ("a:1", 1, 3000), ("b:1", 2, 3000), ("lag:1", 3, 400)];
pub const BASE: usize = 0;
pub const DERIVED: usize = 1;
pub const POLICIES: &str = r#"{"": {"ttl-ms": 3000}, "lag:": {"max-lag-ms": 400}}"#;

/// A rule, switched off outside the server, to show that the judge would notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    NoSync,
    SkipSyncIfNothingWasHit,
    SyncOnePrimary,
    TakeFailedSyncForDone,
    IgnoreKeys,
    IgnoreTags,
    IgnorePrefixes,
    IgnoreDropAll,
    ConfirmFirst,
    ResumeAfterLoss,
    NoLease,
    LeaseFromAnswer,
    LookUpFirst,
    KeepOvertaken,
    KeepOwnLoad,
    KeepForNextWatcher,
    CopyInLoader,
    NoEnd,
    SilentEviction,
    CloseOnDisconnect,
    NoWaitAfterFailover,
    RenewInHandover,
    HideClockJump,
}

#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub version: u64,
    pub loaded_at: Millis,
}

/// A write that has committed and has not returned.
pub struct Writing {
    pub key: usize,
    pub version: u64,
    /// For how many nodes it is still waiting.
    pub syncs: usize,
}

pub enum Event {
    Act,
    AtNode(usize, Request),
    AtProcess(usize, Signal),
    /// One of a write's waits is over.
    Synced(u64),
    /// A change that nobody waited for must now be seen.
    Due(usize, u64),
}

/// How often a run reached the cases that matter.
#[derive(Default)]
pub struct Seen {
    pub near_hits: u64,
    pub overtaken: u64,
    pub confirmed: u64,
    pub waited_out: u64,
    pub watchers_lost: u64,
}

pub struct World {
    pub random: Rng,
    sabotage: Option<Sabotage>,
    pub time: Millis,
    events: BTreeMap<(Millis, u64), Event>,
    last_number: u64,
    pub nodes: Vec<Node>,
    pub processes: Vec<Process>,
    /// The node that serves each key.
    pub owners: [usize; KEYS.len()],
    pub versions: [u64; KEYS.len()],
    /// The lowest version of each row that a read may now give.
    floors: [u64; KEYS.len()],
    pub writes: BTreeMap<u64, Writing>,
    pub seen: Seen,
}

impl World {
    pub fn new(seed: u64, sabotage: Option<Sabotage>) -> Self {
        let mut random = Rng::with_seed(seed);
        let nodes = random.usize(1..=2);
        let mut world = Self {
            nodes: (0..nodes).map(|_| Node::start(random.u64(..), 0)).collect(),
            processes: (0..PROCESSES).map(|_| Process::new(nodes, &mut random)).collect(),
            owners: std::array::from_fn(|key| key % nodes),
            random,
            sabotage,
            time: 0,
            events: BTreeMap::new(),
            last_number: 0,
            versions: Default::default(),
            floors: Default::default(),
            writes: BTreeMap::new(),
            seen: Seen::default(),
        };
        for node in 0..nodes {
            world.after(0, Event::AtNode(node, Request::Tick));
            (0..PROCESSES).for_each(|process| world.after(0, Event::AtProcess(process, Signal::Open(node))));
        }
        world.after(0, Event::Act);
        world
    }

    pub fn is(&self, sabotage: Sabotage) -> bool {
        self.sabotage == Some(sabotage)
    }

    pub fn number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    pub fn after(&mut self, delay: Millis, event: Event) {
        let place = (self.time + delay, self.number());
        self.events.insert(place, event);
    }

    pub fn delay(&mut self) -> Millis {
        let longest = *self.random.choice(&[[2; 40].as_slice(), &[40; 6], &[900]].concat()).unwrap();
        self.random.u64(..=longest)
    }

    /// Over the network. Each message has a connection of its own, so any may overtake another.
    pub fn send(&mut self, event: Event) {
        let delay = self.delay();
        if self.random.u8(..150) != 0 {
            self.after(delay, event);
        }
    }

    pub fn run(&mut self) -> Verdict {
        while let Some(((time, _), event)) = self.events.pop_first().filter(|((time, _), _)| *time < 2 * LENGTH) {
            self.time = time;
            match event {
                Event::Act if time < LENGTH => self.act(),
                Event::AtProcess(process, signal) if time < LENGTH => self.signal(process, signal)?,
                Event::Act | Event::AtProcess(..) => {}
                Event::AtNode(node, request) => self.serve(node, request)?,
                Event::Synced(write) => self.synced(write),
                Event::Due(key, version) => self.raise_floor(key, version),
            }
        }
        let left: Vec<_> = self.nodes.iter().map(|node| node.server.total("near_bytes")).collect();
        require(self.writes.is_empty(), "progress", || "a write never returned".into())?;
        require(left.iter().all(|bytes| *bytes == 0), "no leak", || format!("{left:?} bytes are left"))
    }

    fn act(&mut self) {
        let (key, process) = (self.random.usize(..KEYS.len()), self.random.usize(..PROCESSES));
        match self.random.u16(..1000) {
            0..940 => self.after(0, Event::AtProcess(process, Signal::Read(key))),
            940..980 => self.write(key),
            980..987 => self.change_unawaited(key),
            987..995 => self.processes[process].frozen_until = self.time + self.random.u64(..4 * NEAR_LEASE),
            995 => self.processes[process].frozen_until = self.time + 4000,
            996 => self.after(0, Event::AtProcess(process, Signal::Close(self.owners[key]))),
            _ => self.mishap(key),
        }
        let pause = self.random.u64(..12);
        self.after(pause, Event::Act);
    }

    pub fn commit(&mut self, key: usize) -> u64 {
        self.versions[KEYS[key].1] += 1;
        self.versions[KEYS[key].1]
    }

    fn write(&mut self, key: usize) {
        let (write, version, delay) = (self.number(), self.commit(key), self.delay());
        self.writes.insert(write, Writing { key, version, syncs: 0 });
        self.after(delay, Event::AtNode(self.owners[key], Request::Write(write)));
    }

    fn synced(&mut self, write: u64) {
        let writing = self.writes.get_mut(&write).unwrap();
        writing.syncs -= 1;
        if writing.syncs == 0 {
            let Writing { key, version, .. } = self.writes.remove(&write).unwrap();
            self.raise_floor(key, version);
        }
    }

    fn raise_floor(&mut self, key: usize, version: u64) {
        let floor = &mut self.floors[KEYS[key].1];
        *floor = version.max(*floor);
    }

    pub fn floor(&self, key: usize) -> u64 {
        self.floors[KEYS[key].1]
    }

    /// `floor` is from when the read began.
    pub fn judge(&self, key: usize, row: Row, (began, floor): (Millis, u64)) -> Verdict {
        let (name, _, longest) = KEYS[key];
        require(row.version >= floor, "no old copy", || format!("{name} was {row:?} at {began}, below {floor}"))?;
        require(began <= row.loaded_at + longest, "bounded age", || format!("{name} was {row:?} at {began}"))
    }
}

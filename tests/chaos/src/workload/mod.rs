//! The clients: readers that load, writers that invalidate, an operator who purges, and those of a table
//! behind an existence filter.

mod keeper;
mod operator;
pub mod plain;
mod reader;
mod rows;
mod wire;
mod writer;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU32, AtomicU64, Ordering::SeqCst};
use std::thread::{self, Scope as Threads, ScopedJoinHandle};
use std::time::Duration;

use fastrand::Rng;
use redis::Cmd;
use testkit::{Protocol, Reply, cmd};

use crate::history::{
    Ack, Call, Force, History, Invalidation, Load, MS, Node, Outcome, Read, Scope, Status, Time, Via, Wants, Write, now,
};
use crate::source::{Family, Key, Source, content_of, tag_name, value_of};
use crate::table::{LIGHT_BUCKET, Table};
pub use rows::denial_of;
use wire::{Answer, Failure, Wire};

const TTLS_MS: [Time; 5] = [150, 600, 3_000, 3_000, 30_000];
const HOUR_MS: Time = 3_600_000;
/// How many times longer the clients of a handover rest, so that they leave the machine to other stages.
const HANDOVER_SLOWNESS: u64 = 12;
const MOST_JITTER: Time = 20;
/// No stored value is gone sooner than this.
pub const SHORTEST_LIFE: Time = TTLS_MS[0] * MS * (100 - MOST_JITTER) / 100;

/// How the clients behave.
#[derive(Clone, Copy, PartialEq)]
pub enum Habits {
    Usual,
    /// A few slow clients. Values last an hour, and writers stay with the first primary.
    Handover,
    /// Bugs that the checker must see: readers of a snapshot leave BACKDATE out, and keepers scan before BEGIN.
    Careless,
}

/// All that the clients and the fault injector share.
pub struct World {
    pub habits: Habits,
    pub source: Source,
    pub table: Table,
    pub routes: Routes,
    pub stop: AtomicBool,
    /// Each rise kills every loader, or every writer, in the middle of its work.
    pub loader_kills: AtomicU32,
    pub writer_kills: AtomicU32,
    /// Set while entries are on the move, so that purges race them.
    pub purge_often: AtomicBool,
    /// The keeper that finds this set in a build clears it, and dies.
    pub keeper_must_die: AtomicBool,
    pub keepers_away: AtomicBool,
    operations: AtomicU64,
}

impl World {
    /// `primaries` are all the nodes of a cluster, or else the one primary.
    pub fn new(primaries: Vec<Node>, habits: Habits) -> Self {
        let owners = (0..=LIGHT_BUCKET).map(|_| primaries[0].into()).collect();
        Self {
            habits,
            source: Source::new(),
            table: Table::default(),
            routes: Routes { seeds: primaries, owners },
            stop: false.into(),
            loader_kills: 0.into(),
            writer_kills: 0.into(),
            purge_often: false.into(),
            keeper_must_die: false.into(),
            keepers_away: false.into(),
            operations: 0.into(),
        }
    }

    /// The commands that have been answered without an error.
    pub fn operations(&self) -> u64 {
        self.operations.load(SeqCst)
    }

    fn count_operation(&self) {
        self.operations.fetch_add(1, SeqCst);
    }
}

/// Where the clients believe that each key is served.
pub struct Routes {
    seeds: Vec<Node>,
    owners: Vec<AtomicU16>,
}

impl Routes {
    pub fn is_cluster(&self) -> bool {
        self.seeds.len() > 1
    }

    /// Announces a new primary, as a change in DNS would.
    pub fn point_at(&self, node: Node) {
        self.owners.iter().for_each(|o| o.store(node, SeqCst));
    }

    /// In order of address.
    fn primaries(&self) -> BTreeSet<Node> {
        self.owners.iter().map(|owner| owner.load(SeqCst)).collect()
    }

    fn get(&self, bucket: u16) -> Node {
        self.owners[usize::from(bucket)].load(SeqCst)
    }

    fn set(&self, bucket: u16, node: Node) {
        self.owners[usize::from(bucket)].store(node, SeqCst);
    }

    /// The bucket's node is out of reach. Another node of a cluster may know better.
    fn doubt(&self, bucket: u16) {
        if self.is_cluster() {
            self.set(bucket, self.seeds[fastrand::usize(..self.seeds.len())]);
        }
    }
}

/// Starts every client. Each runs until `world.stop`, and then gives its history.
pub fn spawn<'s>(threads: &'s Threads<'s, '_>, world: &'s World, rng: &mut Rng) -> Vec<ScopedJoinHandle<'s, History>> {
    let roles: [Role; 7] =
        [reader::pipelined, reader::blocking, writer::run, operator::run, keeper::run, rows::insert, rows::ask];
    let counts = if world.habits == Habits::Handover { [1, 1, 2, 0, 2, 1, 1] } else { [3, 6, 2, 1, 2, 1, 1] };
    let clients = roles
        .into_iter()
        .zip(counts)
        .flat_map(|(role, count)| (0..count).map(move |nth| (role, Protocol::BOTH[nth % 2])));
    let start = |(role, protocol): (Role, _)| {
        let client = Client::new(world, protocol, rng.fork());
        threads.spawn(move || client.play(role))
    };
    clients.map(start).collect()
}

type Role = fn(&mut Client);

struct Client<'w> {
    world: &'w World,
    wire: Wire<'w>,
    rng: Rng,
    history: History,
}

impl<'w> Client<'w> {
    fn new(world: &'w World, protocol: Protocol, rng: Rng) -> Self {
        Self { world, wire: Wire::new(world, protocol), rng, history: History::default() }
    }

    fn play(mut self, role: Role) -> History {
        role(&mut self);
        self.history.troubles = self.wire.troubles;
        self.history
    }

    /// Rests, and says whether to go on.
    fn rest(&mut self, most_ms: u64) -> bool {
        let slowness = if self.world.habits == Habits::Handover { HANDOVER_SLOWNESS } else { 1 };
        thread::sleep(Duration::from_micros(self.rng.u64(..most_ms * 1_000) * slowness));
        !self.world.stop.load(SeqCst)
    }

    fn chance(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }

    fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    /// Reads the source, now.
    fn load(&mut self, key: Key) -> Load {
        Load {
            id: self.world.source.next_load_id(),
            key,
            began: now(),
            row: self.world.source.select(key),
            lagging: false,
            backdated: false,
            grant: None,
            write: None,
        }
    }

    /// The SET or SETNULL for a load, less its TOKEN, SINCE or FORCE.
    fn write(&mut self, load: &Load) -> (Cmd, Written) {
        let ttl_ms = if self.world.habits == Habits::Handover { HOUR_MS } else { self.one_of(&TTLS_MS) };
        let written = Written {
            ttl: ttl_ms * MS,
            version: (load.key.family() == Family::Versioned).then_some(load.row.version),
            tagged: self.chance(80),
        };
        let mut command = match load.row.exists {
            true => cmd!("CACHEASIDE.SET", load.key.name(), value_of(load.id)),
            false => cmd!("CACHEASIDE.SETNULL", load.key.name()),
        };
        command.arg(("PX", written.ttl / MS));
        command.arg(("GRACE", self.one_of(&[0, 1_000, 30_000])));
        command.arg(("JITTER", self.one_of(&[0, MOST_JITTER])));
        command.arg(written.version.map(|version| ("VERSION", version)));
        command.arg(written.tagged.then(|| ("TAG", tag_name(load.key.tag()))));
        (command, written)
    }

    /// Records an invalidation, unless it was refused.
    fn invalidated(&mut self, intent: Intent, answer: &Answer) -> Option<Invalidation> {
        let ack = match &answer.reply {
            Ok(deleted) if intent.force == Force::Delete && deleted.int() == 0 => Ack::NoEntry,
            Ok(_) => Ack::Confirmed,
            Err(Failure::OutOfMemory) => Ack::OutOfMemory,
            Err(Failure::Unknown) => Ack::Unknown,
            Err(Failure::Refused) => return None,
        };
        let invalidation =
            Invalidation { scope: intent.scope, call: answer.call, force: intent.force, version: intent.version, ack };
        self.history.invalidations.push(invalidation);
        Some(invalidation)
    }
}

/// An invalidation that is yet to be answered.
#[derive(Clone, Copy)]
struct Intent {
    scope: Scope,
    force: Force,
    version: Option<u64>,
}

impl Intent {
    fn new(scope: Scope, force: Force) -> Self {
        Self { scope, force, version: None }
    }
}

/// A write that is yet to be answered.
#[derive(Clone, Copy)]
struct Written {
    ttl: Time,
    version: Option<u64>,
    tagged: bool,
}

impl Written {
    /// What happened, unless it was refused.
    fn answered(self, answer: &Answer) -> Option<Write> {
        let outcome = match answer.reply.as_ref().map(Reply::status).as_deref() {
            Ok("OK") => Outcome::Stored,
            Ok("FENCED") => Outcome::Fenced,
            Ok("OUTDATED" | "CONFLICT") => Outcome::Rejected,
            Ok(other) => panic!("a write answered {other}"),
            Err(Failure::Refused) => return None,
            Err(_) => Outcome::Unknown,
        };
        Some(Write { call: answer.call, ttl: self.ttl, version: self.version, tagged: self.tagged, outcome })
    }
}

/// The record of a read that had no options.
pub fn read_of(key: Key, call: Call, via: Via, reply: &testkit::Read) -> Read {
    let status = match reply.status.as_str() {
        "hit" => Status::Hit,
        "stale" => Status::Stale,
        "miss" => Status::Miss,
        "wait" => Status::Wait,
        "unavailable" => Status::Unavailable,
        other => panic!("a read answered {other}"),
    };
    Read {
        key,
        call,
        via,
        wants: Wants::default(),
        blocking: None,
        status,
        content: content_of(reply.value.as_deref()),
        token: reply.token,
        version: reply.version,
    }
}

/// Work that is put off, as by a slow database.
struct Agenda<T>(Vec<(Time, T)>);

impl<T> Agenda<T> {
    fn new() -> Self {
        Self(Vec::new())
    }

    fn after(&mut self, delay: Time, work: T) {
        self.0.push((now() + delay, work));
    }

    fn take_due(&mut self, by: Time) -> Vec<T> {
        let due = self.0.extract_if(.., |(at, _)| *at <= by);
        due.map(|(_, work)| work).collect()
    }
}

/// Notices each rise of one of the kill counters.
struct Mortal<'w> {
    kills: &'w AtomicU32,
    seen: u32,
}

impl<'w> Mortal<'w> {
    fn new(kills: &'w AtomicU32) -> Self {
        Self { kills, seen: 0 }
    }

    fn was_killed(&mut self) -> bool {
        let before = std::mem::replace(&mut self.seen, self.kills.load(SeqCst));
        before != self.seen
    }
}

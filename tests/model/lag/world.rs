//! Two databases, each with a follower that lags, freezes and changes its rules, and a server with mishaps.
//!
//! The judge goes by true time, and by the databases' own histories. The server's clock is neither.

use std::collections::BTreeMap;

use cacheaside::cache::*;
use fastrand::Rng;

use crate::judge::{Verdict, require};
use crate::server::{DB, Dump, Reply, Server, key};
use crate::shorthand::START;

const MAX_LAG: Millis = 100;
const GRACE: Millis = 30;
const POLICIES: &str = r#"{"": {"max-lag-ms": 100, "grace-ms": 30, "ttl-ms": 3600000, "lease-ms": 300}}"#;

/// Each with the databases that it is made from.
const ROWS: [(&str, &[usize]); 5] =
    [("a:1", &[0]), ("a:both:1", &[0, 1]), ("a:both:2", &[0, 1]), ("b:1", &[1]), ("c:1", &[0])];
/// For each follower, before and after a change of rules.
const RULES: [[&[&str]; 2]; 2] = [[&["a:"], &["a:", "c:"]], [&["a:both:", "b:"], &["a:both:"]]];
const NAMES: [&str; 2] = ["first", "second"];

/// A rule, switched off outside the server, to show that the judge would notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    NoBound,
    ReadClockLast,
    IgnoreNewRun,
    NoPurgeAfterGap,
    ForgetFollowers,
    VouchForRestored,
}

#[derive(Default)]
struct Follower {
    /// The row of each of its database's commits.
    log: Vec<usize>,
    applied: usize,
    rules: usize,
    /// While this is not the server's, its invalidations go to a primary that has been replaced.
    run: String,
    previous: String,
    /// The server's clock, and then the length of the log.
    probe: Option<(Instant, usize)>,
    frozen_until: Millis,
}

struct Load {
    row: usize,
    token: Token,
    version: u64,
    began: Instant,
}

/// How often a run reached the cases that matter.
#[derive(Default)]
pub struct Seen {
    pub vouched: u64,
    pub vouched_absent: u64,
    pub stale: u64,
    pub handed_over: u64,
    pub refused_commits: u64,
}

pub struct World {
    random: Rng,
    sabotage: Option<Sabotage>,
    server: Server,
    time: Millis,
    /// When each row's versions were overwritten. It does not exist while its version is a multiple of three.
    ended_at: [Vec<Millis>; ROWS.len()],
    followers: [Follower; 2],
    loads: Vec<Load>,
    /// Each blocked client's row, and when it asked.
    waiting: BTreeMap<ClientId, (usize, Millis)>,
    disk: (Vec<Option<Dump>>, Vec<u8>),
    pub seen: Seen,
}

fn start(seed: u64, settings: Settings, sabotage: Option<Sabotage>, now: Instant) -> Server {
    Server::start(seed, settings, if sabotage == Some(Sabotage::NoBound) { "{}" } else { POLICIES }, now)
}

impl World {
    pub fn new(seed: u64, sabotage: Option<Sabotage>) -> Self {
        let mut random = Rng::with_seed(seed);
        let inherited = [None, None, Some(Strength::Soft), Some(Strength::Hard)][random.usize(..4)];
        let mut world = Self {
            server: start(seed, Settings { inherited, ..Settings::default() }, sabotage, START),
            random,
            sabotage,
            time: 0,
            ended_at: Default::default(),
            followers: Default::default(),
            loads: Vec::new(),
            waiting: BTreeMap::new(),
            disk: Default::default(),
            seen: Seen::default(),
        };
        // The server cannot wait for a follower that it has never heard of.
        for index in 0..NAMES.len() {
            world.probe(index);
            world.commit(index, "0".into(), None);
        }
        world.save();
        world
    }

    fn is(&self, sabotage: Sabotage) -> bool {
        self.sabotage == Some(sabotage)
    }

    pub fn step(&mut self) -> Verdict {
        let pause = if self.random.u8(..40) == 0 { self.random.u64(..2 * MAX_LAG) } else { self.random.u64(..4) };
        (self.time, self.server.now) = (self.time + pause, self.server.now + pause);
        self.deliver()?;
        let (row, follower) = (self.random.usize(..ROWS.len()), self.random.usize(..NAMES.len()));
        match self.random.u8(..100) {
            0..30 => self.read(row)?,
            30..45 => self.end_load(),
            45..49 => self.update(row),
            49..96 => self.follow(follower),
            _ => self.mishap(row, follower),
        }
        self.deliver()
    }

    fn version(&self, row: usize) -> u64 {
        self.ended_at[row].len() as u64
    }

    fn update(&mut self, row: usize) {
        self.ended_at[row].push(self.time);
        let database = *self.random.choice(ROWS[row].1).unwrap();
        self.followers[database].log.push(row);
    }

    fn read(&mut self, row: usize) -> Verdict {
        let client = ClientId(self.random.u64(..));
        let options = ReadOptions {
            block: self.random.bool().then_some(10 * MAX_LAG),
            no_stale: self.random.u8(..4) == 0,
            early: self.random.u8(..4) == 0,
            ..ReadOptions::default()
        };
        let reply = match self.random.u8(..3) {
            0 => Some(self.server.peek(ROWS[row].0)),
            _ => self.server.get(ROWS[row].0, &options, client),
        };
        let Some(reply) = reply else {
            self.waiting.insert(client, (row, self.time));
            return Ok(());
        };
        let is_vouched = reply.status == Status::Hit && reply.age > Some(MAX_LAG);
        self.seen.vouched += u64::from(is_vouched);
        self.seen.vouched_absent += u64::from(is_vouched && reply.value.is_none());
        self.answered(row, &reply, self.time)
    }

    fn deliver(&mut self) -> Verdict {
        for (client, reply) in self.server.run_timer() {
            let (row, asked) = self.waiting.remove(&client).expect("only a waiting client is woken");
            let Ok(reply) = reply else { continue };
            self.seen.handed_over += u64::from(reply.status == Status::Hit && reply.age > Some(MAX_LAG));
            self.answered(row, &reply, asked)?;
        }
        Ok(())
    }

    /// A value is its row's version and how long its load took. Only the filter answers with none.
    fn answered(&mut self, row: usize, reply: &Reply, asked: Millis) -> Verdict {
        let now_at = self.version(row);
        self.loads.extend(reply.token.map(|token| Load { row, token, version: now_at, began: self.server.now }));
        if reply.age.is_none() {
            return Ok(());
        }
        let word = |nth| Some(u64::from_le_bytes(reply.value.as_ref()?.chunks(8).nth(nth)?.try_into().unwrap()));
        let version = word(0).unwrap_or(now_at - now_at % 3);
        let behind = self.ended_at[row].get(version as usize).map_or(0, |ended| asked.saturating_sub(*ended));
        let detail = || format!("{} is {behind} ms behind: {reply:?}", ROWS[row].0);
        if reply.status == Status::Hit {
            return require(behind <= MAX_LAG, "bounded lag", detail);
        }
        self.seen.stale += 1;
        // Another clock may have dated the load, but the server's own must show no more than this.
        let most = MAX_LAG + GRACE + word(1).unwrap();
        require(behind <= most || reply.age <= Some(most), "bounded staleness", detail)
    }

    fn end_load(&mut self) {
        let Some(index) = self.random.choice(0..self.loads.len()) else { return };
        let Load { row, token, version, began } = self.loads.swap_remove(index);
        let bytes = [version, self.server.now.since(began)].map(u64::to_le_bytes).concat();
        self.server.set(ROWS[row].0, &Write::new(Some(&bytes), Authority::Token(token)));
    }

    fn prefixes(&self, index: usize) -> Vec<&'static [u8]> {
        RULES[index][self.followers[index].rules].iter().map(|prefix| prefix.as_bytes()).collect()
    }

    /// One step of a follower's round.
    fn follow(&mut self, index: usize) {
        let (prefixes, follower) = (self.prefixes(index), &mut self.followers[index]);
        match follower.probe {
            _ if self.time < follower.frozen_until => {}
            // It has yet to hear of the failover.
            _ if follower.run != self.server.cache.followers.run() && self.random.u8(..8) > 0 => {
                follower.applied = follower.log.len()
            }
            None => self.probe(index),
            Some((_, length)) if follower.applied < length => {
                let name = ROWS[follower.log[follower.applied]].0;
                follower.applied += 1;
                let has_rule = prefixes.iter().any(|prefix| name.as_bytes().starts_with(prefix));
                if has_rule && follower.run == self.server.cache.followers.run() {
                    self.server.invalidate(name, Invalidation::default());
                }
            }
            Some((at, _)) => {
                let checkpoint = follower.applied.to_string();
                let at = if self.is(Sabotage::ReadClockLast) { self.server.now } else { at };
                self.commit(index, checkpoint, Some(at));
            }
        }
    }

    fn probe(&mut self, index: usize) {
        let (prefixes, followers) = (self.prefixes(index), &self.server.cache.followers);
        let saved = followers.get(key(NAMES[index])).and_then(|follower| follower.checkpoint());
        let saved = String::from_utf8(saved.unwrap_or_default().to_vec()).unwrap();
        let (run, sabotage, follower) = (followers.run(), self.sabotage, &mut self.followers[index]);
        match saved.parse() {
            Ok(_) if sabotage == Some(Sabotage::IgnoreNewRun) => {}
            Ok(position) => follower.applied = position,
            Err(_) => {
                follower.applied = follower.log.len();
                if sabotage != Some(Sabotage::NoPurgeAfterGap) {
                    self.server.purge(&Purge { prefixes, ..Purge::default() });
                }
            }
        }
        (follower.run, follower.previous, follower.probe) = (run, saved, Some((self.server.now, follower.log.len())));
    }

    /// Says whether the server took it.
    fn commit(&mut self, index: usize, checkpoint: String, at: Option<Instant>) -> bool {
        let (prefixes, follower) = (self.prefixes(index), &mut self.followers[index]);
        let record = Record { name: NAMES[index].as_bytes(), checkpoint: checkpoint.as_bytes(), prefixes };
        let (run, previous) = (follower.run.as_bytes(), follower.previous.as_bytes());
        let commit = Commit { record: record.checked().unwrap(), run, owner: b"only", previous, at };
        let is_taken = self.server.cache.followers.commit(DB, &commit, self.server.now).is_ok();
        self.seen.refused_commits += u64::from(!is_taken);
        follower.probe = None;
        is_taken
    }

    fn mishap(&mut self, row: usize, follower: usize) {
        let (name, now) = (ROWS[row].0, self.server.now);
        match self.random.u8(..20) {
            0..3 => self.followers[follower].frozen_until = self.time + self.random.u64(..6 * MAX_LAG),
            3 => {
                // It names its new prefixes at once, and purges them at its next probe.
                self.followers[follower].rules ^= 1;
                if !self.commit(follower, String::new(), None) {
                    self.followers[follower].rules ^= 1;
                }
            }
            4..7 => self.save(),
            7 | 8 => self.crash(),
            9 => {
                self.server.cache.demoted(now);
                self.server.cache.promoted(now);
                self.server.cache.inherit(self.server.cache.settings.inherited, now);
            }
            10 | 11 => self.restore(row),
            12 => self.server.swap_databases(),
            13 => self.server.flush(),
            14 => self.server.evict(name),
            15 => self.server.sweep(|| false),
            16 => {
                let jump = self.random.u64(..3 * MAX_LAG);
                self.server.now = now + jump;
                self.server.cache.clock_jumped(jump, now + jump);
            }
            _ => self.build_filter(),
        }
    }

    fn save(&mut self) {
        self.disk = (ROWS.iter().map(|(name, _)| self.server.dump(name)).collect(), self.server.cache.followers.save());
    }

    fn restore(&mut self, row: usize) {
        let Some(dump) = &self.disk.0[row] else { return };
        if self.is(Sabotage::VouchForRestored) {
            self.server.restore(ROWS[row].0, dump, Provenance::Replicated);
        } else if self.random.bool() {
            self.server.restore(ROWS[row].0, dump, Provenance::Imported);
        } else {
            self.server.adopt(ROWS[row].0, dump);
        }
    }

    /// A restart, or a promotion, from the last snapshot and perhaps on a clock that is behind.
    fn crash(&mut self) {
        let settings = self.server.cache.settings;
        let now = self.server.now.back(if self.random.bool() { self.random.u64(..3 * MAX_LAG) } else { 0 });
        self.server = start(self.random.u64(..), settings, self.sabotage, now);
        if !self.is(Sabotage::ForgetFollowers) {
            self.server.cache.followers.load(&self.disk.1, now).unwrap();
        }
        for ((name, _), dump) in ROWS.iter().zip(&self.disk.0) {
            dump.iter().for_each(|dump| self.server.restore(name, dump, Provenance::Replicated));
        }
        if self.random.bool() {
            self.server.cache.promoted(now);
        }
        self.server.cache.inherit(settings.inherited, now);
        self.waiting.clear();
        // The snapshot may be from before a change of rules, which a follower would take for a gap.
        for (index, follower) in self.followers.iter_mut().enumerate() {
            let Some(saved) = self.server.cache.followers.get(key(NAMES[index])) else { continue };
            follower.rules = usize::from(saved.prefixes().count() != RULES[index][0].len());
        }
    }

    fn build_filter(&mut self) {
        let existing = (0..ROWS.len()).filter(|row| !self.version(*row).is_multiple_of(3));
        let existing: Vec<&[u8]> = existing.map(|row| ROWS[row].0.as_bytes()).collect();
        let (cache, now) = (&mut self.server.cache, self.server.now);
        let id = cache.begin_filter(key(""), 10, 1e-6, now).unwrap();
        cache.filters.add(DB, id, &existing, now).unwrap();
        cache.filters.commit(DB, id, limits::HOUR, now).unwrap();
    }
}

//! Readers, writers, a source with a lagging replica, and mishaps, all drawn from one seed.

mod mishaps;
mod puts;

use cacheaside::cache::*;
use fastrand::Rng;
use puts::Transaction;

use crate::judge::{BACKOFF, Invalidated, Ledger, Load, Means, REMEMBER, TTL, Verdict, Waiting, require};
use crate::server::{DB, Dump, Reply, Server, key};

const KEYS: [&str; 4] = ["a:1", "a:2", "a:3", "b:1"];
const TAGS: [&[u8]; 2] = [b"even", b"odd"];
/// Over the keys under `a:`.
const MAX_LOADS: usize = 2;
const MAX_REFRESHES: usize = 2;
const LONGEST_GRACE: Millis = 300;
const LONGEST_WAIT: Millis = 400;
const POLICIES: &str = r#"{"": {"jitter-percent": 0, "backoff-ms": 10, "max-refreshes": 2}, "a:": {"max-loads": 2}}"#;

/// A rule, switched off between the clients and the server, to show that the judge would notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    IgnoreTokens,
    IgnoreTtl,
    ShortenLeases,
    ForgetAnnouncedVersions,
    TrustInheritance,
    IgnoreWriteBackTags,
    NeverWakeWaiters,
    HideInsertsFromFilter,
    IgnoreBackdates,
    ForgetEvictedVersions,
    AlwaysReleaseAll,
    NeverReleaseAll,
    MarkLate,
    ShareOneWriter,
    NameNoWriter,
}

pub struct World {
    random: Rng,
    sabotage: Option<Sabotage>,
    settings: Settings,
    server: Server,
    ledgers: [Ledger; KEYS.len()],
    /// Each row's version. It does not exist when that is a multiple of three.
    source: [u64; KEYS.len()],
    /// The source as an open transaction sees it.
    view: (Instant, [u64; KEYS.len()]),
    /// Whether loaders and invalidations say which version they mean.
    is_versioned: bool,
    disk: (Instant, Vec<Option<Dump>>),
    /// Rows that writers have read, and will write through without a token.
    delayed: Vec<(usize, u64, Instant)>,
    transactions: Vec<Transaction>,
    /// The last mark that any client got.
    last_mark: Option<Token>,
    /// Until then a reader may wait its turn to replace an inherited value.
    inherited_until: Instant,
    clients: u64,
    pub seen: Seen,
}

/// How often a run reached the cases that matter.
#[derive(Debug, Default)]
pub struct Seen {
    pub fenced: u64,
    pub outdated: u64,
    pub late_fills: u64,
    pub handed_over: u64,
    pub taken_over: u64,
    pub filtered: u64,
    pub backdated: u64,
    pub refused: u64,
    pub side_by_side: u64,
    pub puts_stored: u64,
    pub puts_fenced: u64,
}

impl World {
    pub fn new(seed: u64, sabotage: Option<Sabotage>) -> Self {
        let mut random = Rng::with_seed(seed);
        let inherited = if sabotage == Some(Sabotage::TrustInheritance) {
            None
        } else {
            Some(if random.bool() { Strength::Soft } else { Strength::Hard })
        };
        // One run in eight has caps so low that leases and purges are always being dropped.
        let is_cramped = random.u8(..8) == 0;
        let settings = Settings {
            remember: REMEMBER,
            inherited,
            max_leases: if is_cramped { 3 } else { 1000 },
            maxmemory: is_cramped.then_some(16_000),
        };
        let now = Instant(1_800_000_000_000);
        Self {
            server: Server::start(seed, settings, POLICIES, now),
            is_versioned: random.bool(),
            random,
            sabotage,
            settings,
            ledgers: Default::default(),
            source: [1, 2, 3, 4],
            view: (now, [1, 2, 3, 4]),
            disk: (now, vec![None; KEYS.len()]),
            delayed: Vec::new(),
            transactions: Vec::new(),
            last_mark: None,
            inherited_until: now,
            clients: 0,
            seen: Seen::default(),
        }
    }

    fn is(&self, sabotage: Sabotage) -> bool {
        self.sabotage == Some(sabotage)
    }

    fn chance(&mut self, one_in: u32) -> bool {
        self.random.u32(..one_in) == 0
    }

    fn is_cramped(&self) -> bool {
        self.settings.maxmemory.is_some()
    }

    pub fn step(&mut self) -> Verdict {
        let pause = if self.chance(30) { self.random.u64(..200) } else { 0 };
        self.pass_time(1 + pause)?;
        self.pass_time(1)?;
        let row = self.random.usize(..KEYS.len());
        if self.chance(10) {
            self.server.memory = Memory::Available;
        }
        if self.chance(6) {
            self.view = (self.server.now, self.source);
            return Ok(());
        }
        match self.random.u32(..112) {
            0..40 => self.read(row)?,
            40..68 => self.end_load(row)?,
            68..80 => self.update(row),
            80..83 => _ = self.hold(row, None, Means::Command),
            83..87 => self.end_hold(row),
            87..90 => self.write_through()?,
            90..92 => self.disconnect(row),
            92..94 => self.build_filter(),
            94..100 => self.mishap(row),
            _ => self.advance_transaction(row)?,
        }
        self.deliver()
    }

    /// Lets everything end, and checks that nothing is left behind.
    pub fn drain(&mut self) -> Verdict {
        for _ in 0..40 {
            self.pass_time(REMEMBER)?;
            self.server.sweep(|| false);
        }
        self.server.cache.filters.expire(self.server.now);
        for field in ["tokens", "waiters", "loads_running", "loads_overdue", "purges_remembered"] {
            require(self.server.total(field) == 0, "nothing leaks", || {
                format!("{field} is {}", self.server.total(field))
            })?;
        }
        // The journal always keeps its newest records.
        let bytes = self.server.total("memory_bytes") - self.server.total("journal_bytes");
        require(bytes == 0, "nothing leaks", || format!("{bytes} bytes are left"))
    }

    fn pass_time(&mut self, millis: Millis) -> Verdict {
        self.server.now = self.server.now + millis;
        let now = self.server.now;
        for ledger in &mut self.ledgers {
            let mut ran_out: Vec<_> = ledger.holds.extract_if(.., |(_, until)| *until <= now).collect();
            ran_out.sort_by_key(|(_, until)| *until);
            for (_, at) in ran_out {
                ledger.invalidated(Invalidated { at, strength: Strength::Hard, version: None, means: Means::Command });
            }
        }
        self.deliver()
    }

    /// Hands blocked clients their answers, and checks that those left have something to wait for.
    fn deliver(&mut self) -> Verdict {
        let now = self.server.now;
        let woken = if self.is(Sabotage::NeverWakeWaiters) { self.server.woken() } else { self.server.run_timer() };
        for (client, reply) in woken {
            let waits = |waiting: &mut Waiting| waiting.client == client;
            let found = self
                .ledgers
                .iter_mut()
                .enumerate()
                .find_map(|(row, ledger)| Some((row, ledger.waiting.extract_if(.., waits).next()?)));
            let (row, waiting) = found.expect("only a waiting client is woken");
            let Ok(reply) = reply else {
                self.refused_for_memory()?;
                continue;
            };
            self.seen.taken_over += u64::from(reply.status == Status::Miss);
            self.answered(row, &reply, waiting, false)?;
        }
        let limited: usize = self.ledgers[..3].iter().map(|ledger| ledger.running(now)).sum();
        require(limited <= MAX_LOADS || self.is_cramped(), "load limit", || format!("{limited} loads at once"))?;
        let running: usize = self.ledgers.iter().map(|ledger| ledger.running(now)).sum();
        let refreshes_may_be_full = now < self.inherited_until && running >= MAX_REFRESHES;
        for (row, ledger) in self.ledgers.iter().enumerate() {
            let is_open = now < ledger.surely_open_until && !self.is_cramped();
            let has_cause =
                (ledger.running(now) > 0 && !is_open) || (row < 3 && limited >= MAX_LOADS) || refreshes_may_be_full;
            require(ledger.waiting.is_empty() || has_cause, "progress", || {
                format!("{:?} wait for nothing", ledger.waiting)
            })?;
        }
        Ok(())
    }

    fn answered(&mut self, row: usize, reply: &Reply, asked: Waiting, is_from_filter: bool) -> Verdict {
        let (now, may_be_fenced) = (self.server.now, self.is_cramped());
        let view = (asked.lease == 0 && self.random.bool()).then_some((self.view.0, self.view.1[row]));
        let ledger = &mut self.ledgers[row];
        ledger.check_value(reply, asked.arrived, now, is_from_filter)?;
        let Some(token) = reply.token else { return Ok(()) };
        let floor = reply.version.filter(|_| reply.status == Status::Miss);
        self.seen.side_by_side += u64::from(asked.lease > 0 && ledger.live(now).is_some());
        let load = Load {
            token,
            client: asked.client,
            began: now,
            runs_until: now + asked.lease,
            is_bound: asked.is_bound,
            floor,
            view,
            may_be_fenced,
        };
        ledger.granted(load, reply.status != Status::Miss)
    }

    fn read(&mut self, row: usize) -> Verdict {
        self.clients += 1;
        let lease = if self.chance(5) { 0 } else { self.random.u64(5..80) };
        let asked =
            Waiting { client: ClientId(self.clients), arrived: self.server.now, lease, is_bound: self.chance(3) };
        let options = ReadOptions {
            near: None,
            block: self.random.bool().then(|| self.random.u64(1..LONGEST_WAIT)),
            lease: Some(if self.is(Sabotage::ShortenLeases) { lease.div_ceil(2) } else { lease }),
            max_age: self.chance(10).then(|| self.random.u64(..TTL)),
            min_version: (self.is_versioned && self.chance(10)).then_some(Version(self.source[row])),
            bound: asked.is_bound,
            no_stale: self.chance(4),
            early: self.chance(4),
            reload: self.chance(12),
        };
        let had_entry = self.server.exists(KEYS[row]);
        let Ok(reply) = self.server.try_get(KEYS[row], &options, asked.client) else {
            return self.refused_for_memory();
        };
        let Some(reply) = reply else {
            self.ledgers[row].waiting.push(asked);
            return Ok(());
        };
        let is_from_filter = !had_entry && reply.status == Status::Hit;
        self.seen.filtered += u64::from(is_from_filter);
        let is_suitable = reply.age.is_none()
            || (reply.version >= options.min_version && options.max_age.is_none_or(|most| reply.age <= Some(most)));
        require(is_suitable && !(options.no_stale && reply.status == Status::Stale), "options", || {
            format!("{reply:?} for {options:?}")
        })?;
        self.answered(row, &reply, asked, is_from_filter)
    }

    fn store(
        &mut self,
        row: usize,
        authority: Authority,
        version: u64,
        began: Instant,
        backdate: Option<Millis>,
    ) -> Result<Outcome> {
        let bytes = began.0.to_le_bytes();
        let bytes = (!version.is_multiple_of(3) || authority == Authority::VersionAlone).then_some(&bytes[..]);
        self.send(row, version, Write { backdate, ..Write::new(bytes, authority) })
    }

    /// Adds what every write has.
    fn send(&mut self, row: usize, version: u64, write: Write<'_>) -> Result<Outcome> {
        let mut tags = Vec::new();
        if !self.is(Sabotage::IgnoreWriteBackTags) {
            Tags::pack(&mut tags, TAGS[row % 2]);
        }
        let write = Write {
            backdate: write.backdate.filter(|_| !self.is(Sabotage::IgnoreBackdates)),
            version: self.is_versioned.then_some(Version(version)),
            ttl: Some(if self.is(Sabotage::IgnoreTtl) { 2 * TTL } else { TTL }),
            grace: Some(self.random.u64(..LONGEST_GRACE)),
            tags: Tags(&tags),
            ..write
        };
        self.server.try_set(KEYS[row], &write)
    }

    fn refused_for_memory(&mut self) -> Verdict {
        self.seen.refused += 1;
        require(self.server.memory == Memory::Full, "progress", || "an error with memory to spare".into())
    }

    /// It has fenced the loads before it, and taken the old value away.
    fn write_refused(&mut self, row: usize) -> Verdict {
        self.ledgers[row].may_fence();
        self.ledgers[row].value_dropped(self.server.now);
        self.refused_for_memory()
    }

    fn end_load(&mut self, row: usize) -> Verdict {
        let loads = &mut self.ledgers[row].loads;
        let Some(load) = self.random.choice(0..loads.len()).map(|index| loads.remove(index)) else { return Ok(()) };
        let now = self.server.now;
        if self.chance(4) {
            self.give_up(row, &load);
            return Ok(());
        }
        let lag = if self.is_versioned && self.chance(4) { self.random.u64(1..3) } else { 0 };
        let (began, version) = load.view.unwrap_or((load.began, self.source[row].saturating_sub(lag)));
        let authority = if self.is(Sabotage::IgnoreTokens) { Authority::Force } else { Authority::Token(load.token) };
        let outcome = self.store(row, authority, version, began, load.view.map(|_| load.began.since(began)));
        let Ok(outcome) = outcome else { return self.write_refused(row) };
        self.seen.backdated += u64::from(outcome == Outcome::Ok && load.view.is_some());
        self.seen.fenced += u64::from(outcome == Outcome::Fenced);
        self.seen.outdated += u64::from(outcome == Outcome::Outdated);
        self.seen.late_fills += u64::from(outcome == Outcome::Ok && now > load.runs_until);

        let version = self.is_versioned.then_some(Version(version));
        let is_known = now < load.runs_until + REMEMBER && !self.is_cramped();
        let ledger = &mut self.ledgers[row];
        let must_not_be_fenced = is_known && !load.may_be_fenced && ledger.holds.is_empty();
        require(outcome != Outcome::Fenced || !must_not_be_fenced, "progress", || {
            format!("{load:?} was fenced for nothing")
        })?;
        require(outcome != Outcome::Outdated || lag > 0 || load.view.is_some(), "progress", || {
            format!("{load:?} read the primary, and was outdated")
        })?;
        require(outcome != Outcome::Ok || version >= load.floor, "versions never go back", || {
            format!("{version:?} by {load:?}")
        })?;
        ledger.wrote(Some(&load), version, outcome, now)?;

        if is_known && lag == 0 && load.view.is_none() && load.client != ClientId(0) && authority != Authority::Force {
            let came_before = |waiting: &Waiting| waiting.arrived < load.began;
            let owed = ledger.waiting.iter().copied().filter(came_before).count() as u64;
            self.seen.handed_over += if outcome == Outcome::Fenced { owed } else { 0 };
            self.deliver()?;
            require(!self.ledgers[row].waiting.iter().any(came_before), "progress", || {
                format!("{load:?} left an earlier waiter")
            })?;
        }
        Ok(())
    }

    /// FAIL, RELEASE ALL or RELEASE.
    fn give_up(&mut self, row: usize, load: &Load) {
        let (now, choice) = (self.server.now, self.random.u8(..3));
        if choice == 0 {
            self.server.visit(KEYS[row], &(), |visit, ()| visit.fail(load.token, Some(BACKOFF)));
            return self.ledgers[row].failed(load, now);
        }
        if choice == 1 {
            self.ledgers[row].released_all(load, now);
        }
        let is_for_all = (choice == 1 && !self.is(Sabotage::NeverReleaseAll)) || self.is(Sabotage::AlwaysReleaseAll);
        self.server.visit(KEYS[row], &(), |visit, ()| {
            if is_for_all { visit.release_all(load.token) } else { visit.release(load.token) }
        });
    }

    /// Changes a row, and invalidates it in one of the ways that there are.
    fn update(&mut self, row: usize) {
        self.source[row] += 1;
        let at = self.server.now;
        let strength = if self.chance(3) { Strength::Soft } else { Strength::Hard };
        match self.random.u8(..10) {
            0 => self.purge(
                Means::PurgeTag,
                Purge { tags: vec![TAGS[row % 2]], prefixes: vec![], strength, by: None },
                |other| other % 2 == row % 2,
            ),
            1 => {
                let prefix = &KEYS[row][..2];
                self.purge(
                    Means::PurgePrefix,
                    Purge { tags: vec![], prefixes: vec![prefix.as_bytes()], strength, by: None },
                    |other| KEYS[other].starts_with(prefix),
                );
            }
            2 => {
                if !self.server.holds_anything(KEYS[row]) {
                    // No backdated load or put is promised to notice.
                    self.view = (at + 1, self.source);
                    self.transactions.retain(|transaction| transaction.row != row);
                }
                self.server.delete(KEYS[row]);
                self.ledgers[row].invalidated(Invalidated {
                    at,
                    strength: Strength::Hard,
                    version: None,
                    means: Means::Delete,
                });
                self.ledgers[row].lost_entry(at);
            }
            _ => {
                let version = (self.is_versioned && !self.chance(5)).then_some(Version(self.source[row]));
                self.invalidate(row, Invalidation { strength, version, ..Invalidation::default() });
                if version.is_some() && self.chance(2) {
                    self.delayed.push((row, self.source[row], at));
                }
            }
        }
    }

    fn invalidate(&mut self, row: usize, invalidation: Invalidation) {
        let Invalidation { strength, version, .. } = invalidation;
        if self.is(Sabotage::HideInsertsFromFilter) {
            self.server.delete(KEYS[row]);
            self.ledgers[row].lost_entry(self.server.now);
            self.ledgers[row].invalidated(Invalidated {
                at: self.server.now,
                strength: Strength::Hard,
                version: None,
                means: Means::Command,
            });
            return;
        }
        let sent =
            Invalidation { version: version.filter(|_| !self.is(Sabotage::ForgetAnnouncedVersions)), ..invalidation };
        if self.server.try_invalidate(KEYS[row], sent).is_err() {
            // There was no memory to remember the version in.
            let at = self.server.now;
            return self.ledgers[row].invalidated(Invalidated { at, strength, version: None, means: Means::Command });
        }
        self.ledgers[row].invalidated(Invalidated { at: self.server.now, strength, version, means: Means::Command });
    }

    fn purge(&mut self, means: Means, purge: Purge<'_>, covers: impl Fn(usize) -> bool) {
        let at = self.server.now;
        self.server.purge(&purge);
        for (_, ledger) in self.ledgers.iter_mut().enumerate().filter(|(row, _)| covers(*row)) {
            ledger.invalidated(Invalidated { at, strength: purge.strength, version: None, means });
        }
    }

    fn hold(&mut self, row: usize, by: Option<Writer>, means: Means) -> Option<Token> {
        let (at, length) = (self.server.now, self.random.u64(1..60));
        let token = self.server.visit(KEYS[row], &(), |visit, ()| visit.hold(length, by)).ok();
        self.ledgers[row].invalidated(Invalidated { at, strength: Strength::Hard, version: None, means });
        self.ledgers[row].holds.extend(token.map(|token| (token, at + length)));
        token
    }

    fn end_hold(&mut self, row: usize) {
        if let Some((token, _)) = self.ledgers[row].holds.pop() {
            self.source[row] += 1;
            self.invalidate(row, Invalidation { ends_hold: Some(token), ..Invalidation::default() });
        }
    }

    /// Only inside the promise's edge: the key has been told of every version since, and has lost none.
    fn write_through(&mut self) -> Verdict {
        let Some((row, version, read_at)) = self.delayed.pop() else { return Ok(()) };
        let now = self.server.now;
        if read_at <= self.ledgers[row].blind_at || now.since(read_at) >= TTL {
            return Ok(());
        }
        let outcome = self.store(row, Authority::VersionAlone, version, read_at, None);
        if outcome != Ok(Outcome::Outdated) {
            self.ledgers[row].changes.push((now, Means::Command));
        }
        let Ok(outcome) = outcome else { return self.write_refused(row) };
        self.ledgers[row].wrote(None, Some(Version(version)), outcome, now)
    }

    fn disconnect(&mut self, row: usize) {
        let (now, ledger) = (self.server.now, &mut self.ledgers[row]);
        if let Some(waiting) = ledger.waiting.pop() {
            self.server.cache.loads.stop_waiting(waiting.client, now).expect("it was waiting");
        } else if let Some(load) = ledger.loads.last_mut().filter(|load| load.is_bound) {
            load.runs_until = load.runs_until.min(now);
            self.server.cache.loads.disconnected(load.client);
        }
    }

    fn build_filter(&mut self) {
        let (cache, now) = (&mut self.server.cache, self.server.now);
        let id = cache.begin_filter(key("a:"), 10, 1e-6, now).unwrap();
        let existing: Vec<&[u8]> =
            (0..3).filter(|row| !self.source[*row].is_multiple_of(3)).map(|row| KEYS[row].as_bytes()).collect();
        cache.filters.add(DB, id, &existing, now).unwrap();
        cache.filters.commit(DB, id, TTL, now).unwrap();
    }
}

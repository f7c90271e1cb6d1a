//! A server in miniature: a keyspace with expiry around the real rules, on a clock that the test moves.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use cacheaside::cache::entry::codec;
use cacheaside::cache::*;

pub const DB: Db = Db(0);
/// What the sweep is charged for each key.
pub const MICROS_A_KEY: u64 = 1;

pub fn key(name: &str) -> Key<'_> {
    Key { db: DB, name: name.as_bytes() }
}

#[derive(Clone, Debug)]
pub struct Reply {
    pub status: Status,
    pub value: Option<Vec<u8>>,
    pub token: Option<Token>,
    pub version: Option<Version>,
    pub age: Option<Millis>,
}

impl<B: AsRef<[u8]>> From<Answer<B>> for Reply {
    fn from(Answer { status, value, token, version, age }: Answer<B>) -> Self {
        Self { status, value: value.map(|bytes| bytes.as_ref().to_vec()), token, version, age }
    }
}

#[derive(Clone)]
pub struct Dump {
    pub header: Vec<u8>,
    pub value: Vec<u8>,
}

type Keys = BTreeMap<String, (Box<[u8]>, Instant)>;

fn stored<'k>(keys: &'k mut Keys, name: &str) -> Option<EntryBytes<&'k mut [u8]>> {
    keys.get_mut(name).map(|(bytes, _)| EntryBytes(&mut bytes[..]))
}

pub struct Server {
    pub cache: Cache,
    pub now: Instant,
    pub memory: Memory,
    /// How many keys the sweep has met.
    pub swept: usize,
    keys: Keys,
    /// The other database. No client uses it, and the sweep does not see it.
    swapped_out: Keys,
    /// With the last key that it met.
    pass: Option<(Pass, String)>,
}

impl Server {
    pub fn start(seed: u64, settings: Settings, policies: &str, now: Instant) -> Self {
        let mut cache = Cache::new(seed, now);
        cache.settings = settings;
        cache.set_policies(&PolicySet::parse(policies.as_bytes()).unwrap());
        Self {
            cache,
            now,
            memory: Memory::Available,
            swept: 0,
            keys: Keys::new(),
            swapped_out: Keys::new(),
            pass: None,
        }
    }

    pub fn exists(&mut self, name: &str) -> bool {
        if self.keys.get(name).is_some_and(|(_, until)| *until < self.now) {
            self.delete(name);
        }
        self.keys.contains_key(name)
    }

    /// Whether it has a value, a version, a hold or a lease. One from disk can outlast them all, as its lease would have.
    pub fn holds_anything(&mut self, name: &str) -> bool {
        let now = self.now;
        let lasts =
            |stored: EntryBytes<&mut [u8]>| stored.is_leased() || now < stored.view().entry().unwrap().keep_until();
        self.exists(name) && stored(&mut self.keys, name).is_some_and(lasts)
    }

    pub fn total(&self, field: &str) -> u64 {
        self.cache.totals(self.now).into_iter().find(|(name, _)| *name == field).unwrap().1
    }

    fn change<T>(&mut self, name: &str, decide: impl FnOnce(&mut Cache, KeyInput<'_>) -> (T, Effects)) -> T {
        self.exists(name);
        let value_of = |keys: &mut Keys| stored(keys, name).map(|stored| stored.view().value_bytes().to_vec());
        let before = value_of(&mut self.keys);
        let input =
            KeyInput { key: key(name), stored: stored(&mut self.keys, name), memory: self.memory, now: self.now };
        let (result, effects) = decide(&mut self.cache, input);
        match effects.store {
            Store::Nothing => {}
            Store::Expiry(until) => self.keys.get_mut(name).unwrap().1 = until,
            Store::Entry(bytes, until) => drop(self.keys.insert(name.into(), (bytes.0, until))),
            Store::Removal => self.delete(name),
        }
        // A replica that is told this much ends with the same bytes.
        let after = value_of(&mut self.keys);
        match effects.replicate {
            Replicate::Nothing => assert_eq!(after, before),
            Replicate::Header => assert!(after == before || after == Some(Vec::new())),
            Replicate::HeaderAndValue => assert!(after.is_some()),
            Replicate::Removal | Replicate::EmptyThenRemoval => assert!(after.is_none()),
        }
        result
    }

    pub fn visit<I, T>(
        &mut self,
        name: &str,
        input: &I,
        work: impl for<'v> FnOnce(&mut Visit<'_, 'v>, &'v I) -> T,
    ) -> T {
        self.change(name, |cache, key| cache.visit(key, input, work))
    }

    /// `None` if the client now waits.
    pub fn try_get(&mut self, name: &str, options: &ReadOptions, client: ClientId) -> Result<Option<Reply>> {
        self.exists(name);
        if let Some(answer) = self.cache.hit(key(name), stored(&mut self.keys, name), options, self.now) {
            return Ok(Some(answer.into()));
        }
        let mut reader = Reader { options, client, batch: &mut Batch::default() };
        self.visit(name, &(), |visit, ()| visit.read(&mut reader).map(|answer| answer.map(Reply::from)))
    }

    pub fn get(&mut self, name: &str, options: &ReadOptions, client: ClientId) -> Option<Reply> {
        self.try_get(name, options, client).unwrap()
    }

    /// A read that names a watcher, and does not block.
    pub fn get_near(&mut self, name: &str, options: &ReadOptions, id: WatcherId) -> (Reply, Option<Keep>) {
        self.exists(name);
        match self.cache.near_hit(key(name), stored(&mut self.keys, name), options, id, self.now) {
            Some((answer, keep)) => (answer.into(), keep),
            None => (self.get(name, options, ClientId(0)).unwrap(), None),
        }
    }

    pub fn peek(&mut self, name: &str) -> Reply {
        self.exists(name);
        self.cache.peek(key(name), stored(&mut self.keys, name), self.now).into()
    }

    pub fn try_set(&mut self, name: &str, write: &Write<'_>) -> Result<Outcome> {
        self.visit(name, write, |visit, write| visit.write(write))
    }

    pub fn set(&mut self, name: &str, write: &Write<'_>) -> Outcome {
        self.try_set(name, write).unwrap()
    }

    pub fn try_invalidate(&mut self, name: &str, invalidation: Invalidation) -> Result<bool> {
        self.visit(name, &(), |visit, ()| visit.invalidate(&invalidation))
    }

    pub fn invalidate(&mut self, name: &str, invalidation: Invalidation) {
        self.try_invalidate(name, invalidation).unwrap();
    }

    /// Pays its share of the sweep.
    pub fn purge(&mut self, purge: &Purge<'_>) {
        let share = self.cache.purge(purge, self.now);
        if share > 0 {
            self.sweep_some(Sweeper::Command, share, || false);
        }
    }

    /// DEL or expiry.
    pub fn delete(&mut self, name: &str) {
        if let Some((mut bytes, _)) = self.keys.remove(name) {
            self.cache.unlinked(key(name), &mut EntryBytes(&mut bytes), || false, || self.now);
        }
    }

    pub fn evict(&mut self, name: &str) {
        if self.exists(name) {
            self.delete(name);
            self.cache.was_evicted(key(name));
        }
    }

    /// As an atomic slot migration does it, with no callback.
    pub fn trim(&mut self, name: &str) {
        self.keys.remove(name);
    }

    pub fn flush(&mut self) {
        self.cache.flushed(None, true, self.now);
        self.keys.clear();
        self.swapped_out.clear();
    }

    pub fn swap_databases(&mut self) {
        std::mem::swap(&mut self.keys, &mut self.swapped_out);
        self.cache.swapped([DB, Db(1)], self.now);
    }

    pub fn dump(&self, name: &str) -> Option<Dump> {
        let (bytes, until) = self.keys.get(name)?;
        let saved = self.cache.save(key(name), EntryBytes(bytes), *until, self.now);
        Some(Dump { header: saved.header, value: saved.value.to_vec() })
    }

    pub fn restore(&mut self, name: &str, dump: &Dump, provenance: Provenance) {
        let mut decoded = codec::decode(&dump.header, Some(&dump.value), None, self.now).unwrap();
        self.cache.receive(key(name), &mut decoded, provenance);
        self.delete(name);
        self.keys.insert(name.into(), (decoded.join(Some(&dump.value), None).0, decoded.keep_until));
        self.cache.restored(key(name), self.now);
    }

    /// APPLY from a client.
    pub fn adopt(&mut self, name: &str, dump: &Dump) {
        let decoded = codec::decode(&dump.header, Some(&dump.value), None, self.now).unwrap();
        self.change(name, |cache, key| ((), cache.adopt(key, decoded, Some(&dump.value))));
    }

    /// Meets up to `count` keys, except those that `misses` hides from it.
    fn sweep_some(&mut self, sweeper: Sweeper, count: usize, mut misses: impl FnMut() -> bool) {
        let Some((mut pass, last)) = self.pass.take().or_else(|| Some((self.cache.begin_pass()?, String::new())))
        else {
            return;
        };
        let rest = self.keys.range::<String, _>((Excluded(&last), Unbounded));
        let names: Vec<String> = rest.map(|(name, _)| name.clone()).take(count).collect();
        let mut work = SweepWork { micros: MICROS_A_KEY * names.len() as u64, met: names.len(), freed: 0 };
        for name in names.iter().filter(|_| !misses()) {
            self.cache.sweep(&mut pass, sweeper, key(name), stored(&mut self.keys, name));
            while let Some(key) = pass.next_to_free() {
                self.visit(str::from_utf8(&key.name).unwrap(), &(), |_, ()| ());
                work.freed += 1;
            }
        }
        self.swept += names.len();
        self.cache.rest_sweep(work, self.now);
        match names.last() {
            Some(last) if names.len() == count => self.pass = Some((pass, last.clone())),
            _ => self.cache.end_pass(&pass),
        }
    }

    /// The rest of a pass, at once.
    pub fn sweep(&mut self, misses: impl FnMut() -> bool) {
        self.sweep_some(Sweeper::Timer, usize::MAX, misses);
    }

    /// One slice of the sweep, if it is due.
    pub fn sweep_if_due(&mut self, keys: usize) {
        if self.cache.next_sweep(self.now).is_some_and(|at| at <= self.now) {
            self.sweep_some(Sweeper::Timer, keys, || false);
        }
    }

    /// Does what the timer would, but for the sweep, and returns the clients that have been answered.
    pub fn run_timer(&mut self) -> Vec<(ClientId, Result<Reply>)> {
        loop {
            self.cache.expire_notes(self.now);
            while self.cache.step(self.now) {}
            let Some((key, _)) = self.cache.next_task(self.now) else { break };
            self.visit(str::from_utf8(&key.name).unwrap(), &(), |_, ()| ());
        }
        self.woken()
    }

    pub fn woken(&mut self) -> Vec<(ClientId, Result<Reply>)> {
        self.cache.loads.take_woken().into_iter().map(|(client, answer)| (client, answer.map(Reply::from))).collect()
    }
}

//! A server in miniature: a keyspace with expiry around the real rules, on a clock that the test moves.

use std::collections::BTreeMap;

use cacheaside::cache::entry::codec::{self, Body};
use cacheaside::cache::*;

pub const DB: Db = Db(0);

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

pub struct Server {
    pub cache: Cache,
    pub now: Instant,
    keys: BTreeMap<String, (Box<[u8]>, Instant)>,
}

impl Server {
    pub fn start(seed: u64, settings: Settings, policies: &str, now: Instant) -> Self {
        let mut cache = Cache::new(seed, now);
        cache.settings = settings;
        cache.set_policies(&PolicySet::parse(policies.as_bytes()).unwrap());
        Self { cache, now, keys: BTreeMap::new() }
    }

    pub fn names(&self) -> Vec<String> {
        self.keys.keys().cloned().collect()
    }

    pub fn exists(&mut self, name: &str) -> bool {
        if self.keys.get(name).is_some_and(|(_, until)| *until < self.now) {
            self.delete(name);
        }
        self.keys.contains_key(name)
    }

    pub fn total(&self, field: &str) -> u64 {
        self.cache.totals(self.now).into_iter().find(|(name, _)| *name == field).unwrap().1
    }

    pub fn visit<I, T>(
        &mut self,
        name: &str,
        input: &I,
        work: impl for<'v> FnOnce(&mut Visit<'_, 'v>, &'v I) -> T,
    ) -> T {
        self.exists(name);
        let mut stored = self.keys.get_mut(name).map(|(bytes, _)| bytes);
        let site = KeyInput {
            key: key(name),
            stored: stored.as_mut().map(|bytes| EntryBytes(&mut bytes[..])),
            memory: Memory::Available,
            now: self.now,
        };
        let mut visit = self.cache.visit(site);
        let result = work(&mut visit, input);
        match visit.finish().settle(&self.cache, stored.map(|bytes| EntryBytes(&mut bytes[..]))).0 {
            Change::None => {}
            Change::Updated { keep_until } => self.keys.get_mut(name).unwrap().1 = keep_until,
            Change::Replace { envelope, keep_until } => drop(self.keys.insert(name.into(), (envelope.0, keep_until))),
            Change::Remove { .. } => self.delete(name),
        }
        result
    }

    /// `None` if the client now waits.
    pub fn get(&mut self, name: &str, options: &ReadOptions, client: ClientId) -> Option<Reply> {
        self.exists(name);
        let stored = self.keys.get_mut(name).map(|(bytes, _)| EntryBytes(&mut bytes[..]));
        if let Some(answer) = self.cache.hit(key(name), stored, options, self.now) {
            return Some(answer.into());
        }
        let mut reader = Reader { options, client, ticket: None, batch: &mut Batch::default() };
        self.visit(name, &(), |visit, ()| visit.read(&mut reader).unwrap().map(Reply::from))
    }

    pub fn set(&mut self, name: &str, write: &Write<'_>) -> Outcome {
        self.visit(name, write, |visit, write| visit.write(write).unwrap())
    }

    pub fn invalidate(&mut self, name: &str, invalidation: Invalidation) {
        self.visit(name, &(), |visit, ()| visit.invalidate(&invalidation).unwrap());
    }

    /// DEL or expiry.
    pub fn delete(&mut self, name: &str) {
        if let Some((mut bytes, _)) = self.keys.remove(name) {
            self.cache.unlinked(key(name), &mut EntryBytes(&mut bytes), || false, self.now);
        }
    }

    pub fn evict(&mut self, name: &str) {
        if self.exists(name) {
            self.delete(name);
            self.cache.was_evicted(key(name));
        }
    }

    pub fn flush(&mut self) {
        self.cache.flushed(None, true, self.now);
        self.keys.clear();
    }

    pub fn dump(&self, name: &str) -> Option<Dump> {
        let (bytes, until) = self.keys.get(name)?;
        let saved = self.cache.save(key(name), EntryBytes(bytes), *until, self.now);
        Some(Dump { header: saved.header, value: saved.value.to_vec() })
    }

    pub fn restore(&mut self, name: &str, dump: &Dump, provenance: Provenance) {
        let decoded = codec::decode(&dump.header, Body::Sent(&dump.value), self.now).unwrap();
        let until = decoded.keep_until;
        let envelope = self.cache.receive(key(name), decoded, provenance);
        self.delete(name);
        self.keys.insert(name.into(), (envelope.0, until));
        self.cache.restored(key(name), self.now);
    }

    /// A whole pass, except over the keys that `misses` hides from it.
    pub fn sweep(&mut self, mut misses: impl FnMut() -> bool) {
        let Some(through) = self.cache.wanted_sweep() else { return };
        for name in self.names().into_iter().filter(|_| !misses()) {
            if self.cache.sweep(key(&name), EntryBytes(&mut self.keys.get_mut(&name).unwrap().0)) {
                self.visit(&name, &(), |_, ()| ());
            }
        }
        self.cache.swept(through, false);
    }

    /// Does what the timer would, and returns the clients that have been answered.
    pub fn run_timer(&mut self) -> Vec<(ClientId, Reply)> {
        loop {
            self.cache.expire_notes(self.now);
            while self.cache.step(self.now) {}
            let Some((key, _)) = self.cache.next_task() else { break };
            self.visit(str::from_utf8(&key.name).unwrap(), &(), |_, ()| ());
        }
        self.woken()
    }

    pub fn woken(&mut self) -> Vec<(ClientId, Reply)> {
        self.cache.take_woken().into_iter().map(|(client, answer)| (client, answer.unwrap().into())).collect()
    }
}

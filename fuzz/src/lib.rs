//! A server of one key, so that what a parser accepts goes on to meet the rules.

use cacheaside::cache::entry::codec;
use cacheaside::cache::{
    Batch, Cache, ClientId, Db, Effects, EntryBytes, Error, Instant, Key, KeyInput, Memory, Owner, PolicySet, Reader,
    Result, Store, Token, Visit, WatcherId, Written,
};
use cacheaside::commands::args::{AN_HOUR, Args};
use cacheaside::commands::parse::{self, Reading};

pub const KEY: Key<'static> = Key { db: Db(0), name: b"user:1" };

const WATCHER: WatcherId = WatcherId(1);
const START: Instant = Instant(1_800_000_000_000);

pub struct Bench {
    pub cache: Cache,
    pub stored: Option<EntryBytes<Box<[u8]>>>,
    pub now: Instant,
    memory: Memory,
    last_token: Token,
    last_mark: Token,
    clients: u64,
}

impl Default for Bench {
    fn default() -> Self {
        Self {
            cache: Cache::new(1, START),
            stored: None,
            now: START,
            memory: Memory::Available,
            last_token: Token(0),
            last_mark: Token(0),
            clients: 0,
        }
    }
}

/// A line break in an error would let a client forge a reply, and a NUL would cut it short.
pub fn assert_fit_to_send(error: &Error) {
    let text = error.to_string();
    assert!(!text.contains(['\r', '\n', '\0']) && text.len() < 2_000, "{text:?}");
}

fn lend(stored: &mut Option<EntryBytes<Box<[u8]>>>) -> Option<EntryBytes<&mut [u8]>> {
    stored.as_mut().map(|stored| EntryBytes(&mut *stored.0))
}

impl Bench {
    /// Runs commands, less their key, that `;` separates. `$` stands for the last token granted, `@` for the last mark,
    /// `#` for the run and `%` for the time.
    pub fn run(&mut self, script: &[u8]) {
        for command in script.split(|&byte| byte == b';') {
            let (token, mark) = (self.last_token.0.to_string(), self.last_mark.0.to_string());
            let (run, now) = (self.cache.followers.run(), self.now.0.to_string());
            let words = command.split(|&byte| byte == b' ').map(|word| match word {
                b"$" => token.as_bytes(),
                b"@" => mark.as_bytes(),
                b"#" => run.as_bytes(),
                b"%" => now.as_bytes(),
                _ => word,
            });
            let words: Vec<_> = words.collect();
            if let Err(error) = self.command(words[0], Args(&words[1..])) {
                assert_fit_to_send(&error);
            }
            self.assert_entry_can_be_sent();
            self.assert_followers_can_be_saved();
        }
    }

    fn command(&mut self, name: &[u8], mut args: Args<'_, &[u8]>) -> Result<()> {
        match name {
            b"GET" => self.get(args, Reading::One)?,
            b"MGET" => {
                // The server reads the count too, and only in this spelling.
                let typed = args.0.first().copied();
                assert_eq!(Some(args.counted_keys()?.len().to_string().as_bytes()), typed);
                self.get(args, Reading::Batch)?;
            }
            b"SET" | b"SETNULL" => {
                let value = (name == b"SET").then(|| args.bytes("value")).transpose()?;
                let mut tags = Vec::new();
                let write = parse::write(args, value, &mut tags)?;
                assert!(write.tags.are_well_formed());
                self.visit(&write, |visit, write| visit.write(write))?;
            }
            b"MARK" => self.last_mark = self.cache.mark(self.now),
            b"CHECK" => {
                let (token, mut packed) = (args.token("token")?, Vec::new());
                let tags = parse::tags(args, &mut packed)?;
                self.visit(&(), |visit, ()| visit.check(token, tags));
            }
            b"EXTEND" => {
                let (token, (length, _)) = (args.token("token")?, parse::extension(args)?);
                self.visit(&(), |visit, ()| visit.extend(token, length));
            }
            b"RELEASE" => {
                let (token, all) = (args.token("token")?, args.last_option("ALL", |_| Ok(()))?);
                self.visit(
                    &(),
                    |visit, ()| if all.is_some() { visit.release_all(token) } else { visit.release(token) },
                );
            }
            b"FAIL" => {
                let token = args.token("token")?;
                let backoff = args.last_option("BACKOFF", |args| args.millis("BACKOFF", 0, AN_HOUR))?;
                self.visit(&(), |visit, ()| visit.fail(token, backoff));
            }
            b"INVALIDATE" => {
                let invalidation = parse::invalidation(args)?;
                self.visit(&(), |visit, ()| visit.invalidate(&invalidation))?;
            }
            b"HOLD" => {
                let (length, by) = parse::hold(args)?;
                self.last_token = self.visit(&(), |visit, ()| visit.hold(length, by))?;
            }
            b"OPEN" => {
                self.cache.near.close(WATCHER, self.now);
                self.cache.near.open(
                    WATCHER,
                    KEY.db,
                    Owner { sees_all: args.word().is_some(), ..Owner::default() },
                    ClientId(0),
                    self.now,
                )?;
            }
            b"POLL" => _ = self.cache.poll(WATCHER, args.number("n", 0, 100)?, ClientId(0), true, self.now)?,
            b"SYNC" => {
                let (primaries, waits) = parse::purge_sync(args)?;
                let waiter = waits.then_some((ClientId(0), self.last_token));
                self.cache.sync(Written::Purge { primaries }, waiter, self.now)?;
            }
            b"TIMER" => {
                self.cache.expire_notes(self.now);
                while self.cache.step(self.now) {}
            }
            b"PURGE" => _ = self.cache.purge(&parse::purge(args)?.0, self.now),
            b"FILTER" => {
                let build = parse::filter_build(args)?;
                // Otherwise a valid request could take a gibibyte of the fuzzer's memory.
                self.cache.settings.maxmemory = Some(1 << 20);
                self.cache.is_filter_due(KEY, self.now)?;
                self.cache.begin_filter(KEY, build.capacity, build.error_rate, self.now)?;
            }
            b"COMMIT" => _ = self.cache.followers.commit(KEY.db, &parse::follower_commit(args)?, self.now)?,
            b"FOLLOW" => self.cache.followers.apply(KEY.db, &parse::follower_record(args)?, self.now)?,
            b"DROP" => _ = self.cache.followers.remove(Key { name: args.bytes("name")?, ..KEY }),
            b"LOAD" => self.cache.followers.load(args.bytes("saved")?, self.now)?,
            b"POLICIES" => self.cache.set_policies(&PolicySet::parse(args.bytes("policies")?)?),
            b"SLEEP" => self.now = self.now + args.millis("SLEEP", 0, AN_HOUR)?,
            b"EVICT" | b"DEL" => {
                if let Some(mut stored) = self.stored.take() {
                    self.cache.unlinked(KEY, &mut EntryBytes(&mut stored.0), || name == b"EVICT", || self.now);
                }
            }
            b"OOM" => self.memory = Memory::Full,
            _ => {
                let _ = self.cache.peek(KEY, lend(&mut self.stored), self.now);
                let _ = self.cache.inspect(KEY, lend(&mut self.stored), self.now).map(|report| report.to_json());
                self.cache.list_followers(KEY.db, |_| true, self.now).to_json();
                self.cache.lag_totals(true, self.now);
            }
        }
        Ok(())
    }

    fn get(&mut self, args: Args<'_, &[u8]>, reading: Reading) -> Result<()> {
        let options = parse::read_options(args, reading)?;
        let stored = lend(&mut self.stored);
        let is_hit = match options.near {
            Some(id) => self.cache.near_hit(KEY, stored, &options, id, self.now).is_some(),
            None => self.cache.hit(KEY, stored, &options, self.now).is_some(),
        };
        if !is_hit {
            self.clients += 1;
            let client = ClientId(self.clients);
            let mut reader = Reader { options: &options, client, batch: &mut Batch::default() };
            let token = self.visit(&(), |visit, ()| visit.read(&mut reader).map(|answer| answer?.token))?;
            self.last_token = token.unwrap_or(self.last_token);
        }
        Ok(())
    }

    fn visit<I, T>(&mut self, input: &I, work: impl for<'v> FnOnce(&mut Visit<'_, 'v>, &'v I) -> T) -> T {
        self.change(|cache, key| cache.visit(key, input, work))
    }

    /// Does what the module's host does with a key.
    pub fn change<T>(&mut self, decide: impl FnOnce(&mut Cache, KeyInput<'_>) -> (T, Effects)) -> T {
        let key = KeyInput { key: KEY, stored: lend(&mut self.stored), memory: self.memory, now: self.now };
        let (result, effects) = decide(&mut self.cache, key);
        match effects.store {
            Store::Entry(bytes, _) => self.stored = Some(bytes),
            Store::Removal => self.stored = None,
            Store::Nothing | Store::Expiry(_) => {}
        }
        result
    }

    /// The entry's header and value, as a replica gets them.
    pub fn save(&self) -> Option<(Vec<u8>, Vec<u8>)> {
        let saved = self.cache.save(KEY, self.stored.as_ref()?.view(), self.now + 1_000, self.now);
        Some((saved.header, saved.value.to_vec()))
    }

    fn assert_followers_can_be_saved(&self) {
        let followers = &self.cache.followers;
        if !followers.is_empty() {
            let mut loaded = Cache::default().followers;
            loaded.load(&followers.save(), self.now).expect("saved followers load");
            assert!(loaded.records().eq(followers.records()));
        }
    }

    /// An entry that its own decoder refused would stop a replica, or a start from disk.
    pub fn assert_entry_can_be_sent(&self) {
        if let Some(stored) = &self.stored {
            // The host frees and reads an entry by the length that its head claims.
            assert_eq!(stored.total_len(), stored.0.len());
        }
        if let Some((header, value)) = self.save() {
            let decoded = codec::decode(&header, Some(&value), None, self.now).expect("a saved entry decodes");
            assert_eq!(decoded.join(Some(&value), None).view().value_bytes(), value);
        }
    }
}

//! Readers, who load when they get a token: fast, slowly, from a lagging replica, or never.
//! Some take their snapshot of the source before they ask for the token.

use testkit::cmd;

use super::wire::{Answer, Kind, Request};
use super::{Agenda, Client, Habits, Mortal, Written, read_of};
use crate::history::{Blocking, FOREVER, Grant, Load, MS, Read, Time, Via, Wants, now};
use crate::source::{BUCKETS, Family, KEYS, Key};

const READS_A_BATCH: usize = 48;
const SNAPSHOTS_A_BATCH: usize = 6;
/// Far longer than a client waits before it calls itself stuck.
const AGES_MS: Time = 120_000;

/// Sends batches of reads, with the write-backs that have come due.
pub fn pipelined(client: &mut Client) {
    let mut reader = Reader::new(client);
    while reader.client.rest(8) {
        let mut steps = reader.due();
        steps.extend((0..READS_A_BATCH).map(|_| reader.read()));
        (0..SNAPSHOTS_A_BATCH).for_each(|_| reader.take_snapshot());
        reader.perform(steps);
    }
    reader.die();
}

/// Does one thing at a time, on the busiest keys and the quiet one, and waits in the server.
pub fn blocking(client: &mut Client) {
    let mut reader = Reader::new(client);
    while reader.client.rest(4) {
        let mut steps = reader.due();
        if steps.is_empty() && reader.loading.0.is_empty() {
            steps.push(reader.blocking_read());
        }
        reader.perform(steps);
    }
    reader.die();
}

/// The options of a GET or an MGET.
#[derive(Clone, Copy, Default)]
struct Options {
    wants: Wants,
    lease: Time,
    bound: bool,
    block: Option<Time>,
}

struct Loading {
    load: Load,
    options: Options,
}

/// What a request was, and so what to do with its answer.
enum Step {
    Get(Key, Options),
    MultiGet(Vec<Key>, Options),
    Peek(Key),
    GetAfterSnapshot(Load, Options),
    Extend(Loading),
    WriteBack(Loading, Written),
    GiveUp(Loading),
    ReleaseAll(Loading),
}

struct Reader<'c, 'w> {
    client: &'c mut Client<'w>,
    loading: Agenda<Loading>,
    /// Transactions that have read the source, and are yet to look in the cache.
    snapshots: Agenda<Load>,
    life: Mortal<'w>,
}

impl<'c, 'w> Reader<'c, 'w> {
    fn new(client: &'c mut Client<'w>) -> Self {
        let life = Mortal::new(&client.world.loader_kills);
        Self { loading: Agenda::new(), snapshots: Agenda::new(), life, client }
    }

    /// Drops every load and closes every connection, as the end of a process does.
    fn die(&mut self) {
        for Loading { mut load, options } in self.loading.take_due(FOREVER) {
            if options.bound {
                let_go(&mut load);
            }
            self.client.history.loads.push(load);
        }
        self.client.wire.hang_up();
    }

    fn due(&mut self) -> Vec<(Request, Step)> {
        if self.life.was_killed() {
            self.die();
        }
        let due = self.loading.take_due(now()).into_iter();
        let mut steps: Vec<_> = due.filter_map(|loading| self.finish(loading)).collect();
        let snapshots = self.snapshots.take_due(now()).into_iter();
        steps.extend(snapshots.map(|snapshot| self.read_after(snapshot)));
        steps
    }

    /// Most transactions are short. A few outlast the shortest TTL, a fault, or `remember-ms`.
    fn take_snapshot(&mut self) {
        let client = &mut *self.client;
        let key = Key::pick(&mut client.rng);
        let most_ms = client.one_of(&[2, 10, 10, 50, 50, 50, 400, 3_000]);
        self.snapshots.after(client.rng.i64(0..most_ms * MS), Load { backdated: true, ..client.load(key) });
    }

    fn read_after(&mut self, snapshot: Load) -> (Request, Step) {
        let options = Options { lease: 0, bound: false, ..self.options() };
        let mut command = cmd!("CACHEASIDE.GET", snapshot.key.name());
        self.append(&mut command, options);
        (Request::new(snapshot.key, command), Step::GetAfterSnapshot(snapshot, options))
    }

    fn options(&mut self) -> Options {
        let client = &mut *self.client;
        Options {
            wants: Wants {
                no_stale: client.chance(25),
                max_age: client.chance(5).then(|| client.one_of(&[50, 1_000]) * MS),
                min_version: None,
            },
            lease: client.one_of(&[0, 20, 20, 100, 100, 100, 300, 300]) * MS,
            bound: client.chance(20),
            block: None,
        }
    }

    fn append(&mut self, command: &mut redis::Cmd, options: Options) {
        let Options { wants, .. } = options;
        command.arg(("LEASE", options.lease / MS));
        command.arg(options.bound.then_some("BOUND"));
        command.arg(options.block.map(|patience| ("BLOCK", patience / MS)));
        command.arg(wants.no_stale.then_some("NOSTALE"));
        command.arg(wants.max_age.map(|age| ("MAXAGE", age / MS)));
        command.arg(wants.min_version.map(|version| ("MINVERSION", version)));
        command.arg(self.client.chance(10).then_some("EARLY"));
        command.arg(self.client.chance(1).then_some("RELOAD"));
    }

    fn get(&mut self, key: Key, mut options: Options) -> (Request, Step) {
        if key.family() == Family::Versioned && self.client.chance(15) {
            options.wants.min_version = Some(self.client.world.source.select(key).version);
        }
        let mut command = cmd!("CACHEASIDE.GET", key.name());
        self.append(&mut command, options);
        (Request::new(key, command), Step::Get(key, options))
    }

    fn read(&mut self) -> (Request, Step) {
        let (key, options) = (Key::pick(&mut self.client.rng), self.options());
        match self.client.rng.u8(..100) {
            0..10 => {
                let command = cmd!("CACHEASIDE.PEEK", key.name());
                (Request::new(key, command), Step::Peek(key))
            }
            10..13 => {
                let same_slot = |nth| Key((key.0 + nth * BUCKETS) % KEYS);
                let keys: Vec<_> = (0..self.client.rng.u16(1..8)).map(same_slot).collect();
                let names: Vec<_> = keys.iter().map(|key| key.name()).collect();
                let mut command = cmd!("CACHEASIDE.MGET", keys.len(), names);
                self.append(&mut command, options);
                (Request::new(key, command), Step::MultiGet(keys, options))
            }
            _ => self.get(key, options),
        }
    }

    fn blocking_read(&mut self) -> (Request, Step) {
        let mut options = self.options();
        options.block = Some(self.client.one_of(&[5, 40, AGES_MS, AGES_MS]) * MS);
        options.wants.no_stale |= self.client.chance(70);
        if options.bound {
            // Only BOUND can then save the other waiters when this loader is killed.
            options.lease = AGES_MS * MS;
        }
        let key = Key(self.client.one_of(&[0, 0, 0, 1, 1, 2, 3, 20, Key::QUIET.0, Key::QUIET.0]));
        if key == Key::QUIET {
            options.wants.max_age = Some(5 * MS);
            options.lease = options.lease.max(20 * MS);
        }
        let (mut request, step) = self.get(key, options);
        request.kind = Kind::Blocking;
        (request, step)
    }

    /// Decides how a load goes on now that the source has answered.
    fn finish(&mut self, mut loading: Loading) -> Option<(Request, Step)> {
        let (key, Options { lease, bound, .. }) = (loading.load.key, loading.options);
        let Grant { token, call, .. } = loading.load.grant?;
        let end = |name| cmd!(name, key.name(), token);
        let fate = self.client.rng.u8(..100);
        let (command, step) = match fate {
            0..2 if !bound => {
                self.client.history.loads.push(loading.load);
                return None;
            }
            0..20 if lease == AGES_MS * MS => {
                self.loading.after(0, loading);
                self.die();
                return None;
            }
            2..6 if lease > 0 => {
                let mut command = end("CACHEASIDE.EXTEND");
                command.arg(("LEASE", lease / MS));
                (command, Step::Extend(loading))
            }
            9 => {
                let_go(&mut loading.load);
                let mut command = end("CACHEASIDE.RELEASE");
                command.arg("ALL");
                (command, Step::ReleaseAll(loading))
            }
            6..9 => {
                let_go(&mut loading.load);
                let mut command = end(["CACHEASIDE.FAIL", "CACHEASIDE.RELEASE"][usize::from(fate > 6)]);
                command.arg((fate == 6).then_some(("BACKOFF", 10)));
                (command, Step::GiveUp(loading))
            }
            _ => {
                let_go(&mut loading.load);
                let (mut command, written) = self.client.write(&loading.load);
                command.arg(("TOKEN", token));
                if loading.load.backdated && self.client.world.habits != Habits::Careless {
                    command.arg(("BACKDATE", (call.done - loading.load.began + MS - 1) / MS));
                }
                (command, Step::WriteBack(loading, written))
            }
        };
        Some((Request::new(key, command), step))
    }

    fn perform(&mut self, steps: Vec<(Request, Step)>) {
        let (requests, steps): (Vec<_>, Vec<_>) = steps.into_iter().unzip();
        let answers = self.client.wire.exchange(&requests);
        for (step, answer) in steps.into_iter().zip(answers) {
            match (step, &answer.reply) {
                (Step::Get(key, options), Ok(reply)) => {
                    self.got(key, options, &answer, &reply.read());
                }
                (Step::GetAfterSnapshot(snapshot, options), Ok(reply)) => {
                    if let grant @ Some(_) = self.record(snapshot.key, options, &answer, &reply.read()) {
                        self.put_off(Loading { load: Load { grant, ..snapshot }, options });
                    }
                }
                (Step::MultiGet(keys, options), Ok(reply)) => {
                    let replies = reply.items();
                    assert_eq!(replies.len(), keys.len(), "MGET answered {reply:?}");
                    for (key, reply) in keys.into_iter().zip(replies) {
                        // Each key of an MGET may run out of memory by itself.
                        if !(reply.is_error() && reply.error().starts_with("OOM")) {
                            self.got(key, options, &answer, &reply.read());
                        }
                    }
                }
                (Step::Peek(key), Ok(reply)) => {
                    let read = read_of(key, answer.call, Via::Peek, reply.read().tokenless());
                    self.client.history.reads.push(read);
                }
                (Step::Get(..) | Step::GetAfterSnapshot(..) | Step::MultiGet(..) | Step::Peek(_), Err(_)) => {}
                (Step::Extend(mut loading), reply) => {
                    let extended = reply.as_ref().is_ok_and(|reply| reply.int() == 1);
                    if let Some(grant) = loading.load.grant.as_mut().filter(|_| extended) {
                        grant.runs_out = answer.call.sent + loading.options.lease;
                    }
                    self.put_off(loading);
                }
                (Step::WriteBack(mut loading, written), _) => {
                    loading.load.write = written.answered(&answer);
                    self.ended(loading, &answer);
                }
                (Step::GiveUp(loading), _) => self.ended(loading, &answer),
                (Step::ReleaseAll(loading), _) => {
                    self.client.history.openings.push((loading.load.key, answer.call));
                    self.ended(loading, &answer);
                }
            }
        }
    }

    /// Records a read, and gives the grant that came with it.
    fn record(&mut self, key: Key, options: Options, answer: &Answer, reply: &testkit::Read) -> Option<Grant> {
        let Answer { call, arrived, .. } = *answer;
        self.client.history.reads.push(Read {
            wants: options.wants,
            blocking: options.block.map(|patience| Blocking { patience, arrived }),
            ..read_of(key, call, Via::Get, reply)
        });
        assert!(reply.token.is_some() || reply.status != "miss", "a miss has no token");
        Some(Grant { call, token: reply.token?, runs_out: call.sent + options.lease, kept_until: FOREVER })
    }

    fn got(&mut self, key: Key, options: Options, answer: &Answer, reply: &testkit::Read) {
        let Some(grant) = self.record(key, options, answer, reply) else {
            return;
        };
        let mut load = Load { began: grant.call.done, grant: Some(grant), ..self.client.load(key) };
        if key.family() == Family::Versioned && self.client.chance(15) {
            load.row = key.row_at(load.row.version - self.client.rng.u64(1..4));
            load.lagging = true;
        }
        self.put_off(Loading { load, options });
    }

    /// Most loads are quick. Some overrun their lease, and a few outlast `remember-ms`.
    fn put_off(&mut self, loading: Loading) {
        let most_ms = match self.client.rng.u16(..1_000) {
            0..5 if loading.options.block.is_none() => 3_000,
            5..25 if loading.options.block.is_none() => 600,
            25..100 => 150,
            100..450 => 20,
            _ => 1,
        };
        let delay = self.client.rng.i64(0..most_ms * MS);
        self.loading.after(delay, loading);
    }

    fn ended(&mut self, Loading { load, options }: Loading, answer: &Answer) {
        let at_grantor = load.grant.is_some_and(|g| g.call.node == answer.call.node);
        if options.lease == AGES_MS * MS && !(at_grantor && answer.reply.is_ok()) {
            // The lease may still be live, and would keep everyone out.
            self.client.wire.hang_up();
        }
        self.client.history.loads.push(load);
    }
}

/// Notes that the holder is about to end its lease.
fn let_go(load: &mut Load) {
    if let Some(grant) = &mut load.grant {
        grant.kept_until = now();
    }
}

//! Writers, who commit to the source and then tell the cache, in every way that there is.

use testkit::cmd;

use super::wire::{Answer, Failure, Request};
use super::{Agenda, Client, Habits, Intent, Mortal, Written};
use crate::history::{FOREVER, Force, Hold, Load, MS, Scope, Time, now};
use crate::source::{Family, Key};

const WRITES_A_BATCH: usize = 4;

pub fn run(client: &mut Client) {
    if client.world.habits == Habits::Handover {
        client.wire.stay_with = Some(client.world.routes.seeds[0]);
    }
    let mut life = Mortal::new(&client.world.writer_kills);
    let mut writer = Writer { client, committed: Agenda::new() };
    while writer.client.rest(12) {
        if life.was_killed() {
            writer.die();
        }
        let due = writer.committed.take_due(now());
        let mut steps: Vec<_> = due.into_iter().map(|c| writer.announce(c)).collect();
        steps.extend((0..WRITES_A_BATCH).filter_map(|_| writer.begin()));
        writer.perform(steps);
        if writer.client.wire.is_stranded() {
            break;
        }
    }
    writer.die();
}

/// A change that the cache has not heard of yet.
struct Commit {
    key: Key,
    version: u64,
    before: Before,
}

/// What a writer did before its commit.
enum Before {
    Nothing,
    Held(Hold, String),
    /// With the time that the mark came.
    Marked(Time, String),
}

impl Before {
    fn hold(self) -> Option<(Hold, String)> {
        if let Self::Held(hold, token) = self { Some((hold, token)) } else { None }
    }
}

/// What a request was, and so what to do with its answer.
enum Step {
    Hold(Key, Time),
    Mark(Key),
    Put(Load, Written),
    Invalidate(Intent, Option<Hold>),
    WriteThrough(Load, Written),
}

struct Writer<'c, 'w> {
    client: &'c mut Client<'w>,
    committed: Agenda<Commit>,
}

impl Writer<'_, '_> {
    /// Dies between its commits and their invalidations.
    fn die(&mut self) {
        let commits = self.committed.take_due(FOREVER).into_iter();
        let holds = commits.filter_map(|commit| Some(commit.before.hold()?.0));
        self.client.history.holds.extend(holds);
        self.client.wire.hang_up();
    }

    fn begin(&mut self) -> Option<(Request, Step)> {
        let key = Key::pick(&mut self.client.rng);
        if self.client.chance(6) {
            let ttl = self.client.one_of(&[20, 60, 250]);
            let command = cmd!("CACHEASIDE.HOLD", key.name(), "PX", ttl);
            return Some((Request::new(key, command), Step::Hold(key, ttl * MS)));
        }
        if self.client.chance(12) {
            return Some((Request::new(key, cmd!("CACHEASIDE.MARK", key.name())), Step::Mark(key)));
        }
        self.commit(key, Before::Nothing);
        None
    }

    fn commit(&mut self, key: Key, before: Before) {
        let version = self.client.world.source.commit(key).version;
        // A lost invalidation, or a hold that is left to run out.
        if self.client.chance(if matches!(before, Before::Held(..)) { 25 } else { 3 }) {
            self.client.history.holds.extend(before.hold().map(|(hold, _)| hold));
            return;
        }
        let most_ms = self.client.one_of(&[1, 1, 1, 30, 100]);
        let delay = self.client.rng.i64(0..most_ms * MS);
        self.committed.after(delay, Commit { key, version, before });
    }

    fn announce(&mut self, Commit { key, version, before }: Commit) -> (Request, Step) {
        let client = &mut *self.client;
        if let Before::Marked(began, mark) = before {
            let load = Load { began, backdated: true, row: key.row_at(version), ..client.load(key) };
            let (mut command, written) = client.write(&load);
            command.arg(("SINCE", mark));
            return (Request::new(key, command), Step::Put(load, written));
        }
        let held = before.hold();
        let mut intent = Intent::new(Scope::Key(key), Force::Hard);
        if held.is_none() && client.chance(10) {
            let load = Load { row: key.row_at(version), ..client.load(key) };
            let (mut command, written) = client.write(&load);
            match written.version {
                Some(version) => command.arg(client.chance(30).then_some(("IFVERSION", version - 1))),
                None => command.arg("FORCE"),
            };
            let step = Step::WriteThrough(load, written);
            return (Request::new(key, command), step);
        }
        if held.is_none() && key.family() != Family::Filtered && client.chance(8) {
            let command = cmd!(client.one_of(&["DEL", "UNLINK"]), key.name());
            intent.force = Force::Delete;
            return (Request::new(key, command), Step::Invalidate(intent, None));
        }
        let mut command = cmd!("CACHEASIDE.INVALIDATE", key.name());
        if held.is_none() && client.chance(25) {
            command.arg("SOFT");
            intent.force = Force::Soft;
        }
        if key.family() == Family::Versioned && client.chance(75) {
            command.arg(("VERSION", version));
            intent.version = Some(version);
        }
        let (hold, token) = held.unzip();
        command.arg(token.map(|token| ("HOLD", token)));
        (Request::new(key, command), Step::Invalidate(intent, hold))
    }

    fn perform(&mut self, steps: Vec<(Request, Step)>) {
        let (requests, steps): (Vec<_>, Vec<_>) = steps.into_iter().unzip();
        let answers = self.client.wire.exchange(&requests);
        for (step, answer) in steps.into_iter().zip(answers) {
            match step {
                Step::Hold(key, ttl) => self.held(key, ttl, &answer),
                Step::Mark(key) => {
                    if let Ok(mark) = &answer.reply {
                        self.commit(key, Before::Marked(answer.call.done, mark.text()));
                    }
                }
                Step::Put(load, written) => {
                    self.client.invalidated(Intent::new(Scope::Key(load.key), Force::Hard), &answer);
                    self.client.history.loads.push(Load { write: written.answered(&answer), ..load });
                }
                Step::Invalidate(intent, hold) => {
                    let end = self.client.invalidated(intent, &answer);
                    let ended = hold.map(|hold| Hold { end, ..hold });
                    self.client.history.holds.extend(ended);
                }
                Step::WriteThrough(load, written) => self.client.history.loads.push(Load {
                    began: answer.call.done,
                    write: written.answered(&answer),
                    ..load
                }),
            }
        }
    }

    fn held(&mut self, key: Key, ttl: Time, answer: &Answer) {
        let intent = Intent::new(Scope::Key(key), Force::Hard);
        let Some(start) = self.client.invalidated(intent, answer) else {
            return;
        };
        let end = None;
        let hold = Hold { start, ttl, end };
        match &answer.reply {
            Ok(token) => self.commit(key, Before::Held(hold, token.text())),
            Err(Failure::Unknown) => self.client.history.holds.push(hold),
            Err(_) => {}
        }
    }
}

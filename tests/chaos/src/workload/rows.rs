//! The clients of the table behind the filter: one inserts rows, and one asks for them.

use testkit::{Reply, cmd};

use super::wire::Request;
use super::{Agenda, Client, Habits};
use crate::history::{Call, Denial, Insert, MS, Time, Told, now};
use crate::table::{Id, Table};

const INSERTS_A_BATCH: usize = 3;
const READS_A_BATCH: usize = 16;
const HOLD_MS: Time = 200;

/// An insert that is under way.
enum Step {
    Hold(Id),
    /// With its HOLD, and the token that this gave.
    Commit(Id, Call, String),
    Tell(Id),
}

pub fn insert(client: &mut Client) {
    client.wire.counts_operations = false;
    if client.world.habits == Habits::Handover {
        client.wire.stay_with = Some(client.world.routes.seeds[0]);
    }
    let mut transactions = Agenda::new();
    while client.rest(20) {
        let mut steps = transactions.take_due(now());
        for _ in 0..INSERTS_A_BATCH {
            let id = client.world.table.take_id();
            steps.push(if client.chance(50) { Step::Hold(id) } else { Step::Tell(id) });
        }
        let sent: Vec<_> = steps.into_iter().filter_map(|step| take(client, step)).collect();
        let (requests, steps): (Vec<_>, Vec<_>) = sent.into_iter().unzip();
        for (step, answer) in steps.into_iter().zip(client.wire.exchange(&requests)) {
            let (call, Ok(reply)) = (answer.call, answer.reply) else { continue };
            match step {
                Step::Hold(id) => {
                    let length = client.rng.i64(0..HOLD_MS * MS * 3 / 4);
                    transactions.after(length, Step::Commit(id, call, reply.text()));
                }
                Step::Commit(id, ..) | Step::Tell(id) => {
                    client.history.filter.inserts.push(Insert { id, call, told: Told::Afterwards });
                }
            }
        }
        if client.wire.is_stranded() {
            client.wire.stay_with = None;
        }
    }
}

/// Does the step's part in the database, and gives the command that goes with it.
fn take(client: &mut Client, step: Step) -> Option<(Request, Step)> {
    let (id, command) = match step {
        Step::Hold(id) => (id, cmd!("CACHEASIDE.HOLD", id.name(), "PX", HOLD_MS)),
        Step::Commit(id, hold, ref token) => {
            client.world.table.insert(id);
            let held_until = hold.sent + HOLD_MS * MS;
            client.history.filter.inserts.push(Insert {
                id,
                call: hold,
                told: Told::ByHold { committed: now(), held_until },
            });
            if client.chance(50) {
                // The hold is left to run out.
                return None;
            }
            (id, cmd!("CACHEASIDE.INVALIDATE", id.name(), "HOLD", token))
        }
        Step::Tell(id) => {
            client.world.table.insert(id);
            match client.rng.u8(..10) {
                0 => (id, cmd!("CACHEASIDE.SET", id.name(), "row", "FORCE", "PX", 20, "GRACE", 0)),
                1 => (id, cmd!("CACHEASIDE.INVALIDATE", id.name(), "SOFT")),
                _ => (id, cmd!("CACHEASIDE.INVALIDATE", id.name())),
            }
        }
    };
    Some((Request::in_bucket(id.bucket(), command), step))
}

/// Mostly with PEEK, as a miss leaves an entry, and the filter is asked only where there is none.
pub fn ask(client: &mut Client) {
    client.wire.counts_operations = false;
    while client.rest(24) {
        let ids: Vec<_> = (0..READS_A_BATCH).map(|_| client.world.table.pick(&mut client.rng)).collect();
        let read = |id: &Id| {
            let command = match client.rng.u8(..40) {
                0 => cmd!("CACHEASIDE.GET", id.name(), "LEASE", 0),
                1 => cmd!("CACHEASIDE.MGET", 1, id.name(), "LEASE", 0),
                _ => cmd!("CACHEASIDE.PEEK", id.name()),
            };
            Request::in_bucket(id.bucket(), command)
        };
        let requests: Vec<_> = ids.iter().map(read).collect();
        let answers = client.wire.exchange(&requests);
        for (id, answer) in ids.into_iter().zip(answers) {
            let Ok(reply) = answer.reply else { continue };
            let reply = <[_; 1]>::try_from(reply.items()).map_or(reply, |[of_mget]| of_mget);
            client.history.filter.denials.extend(denial_of(&client.world.table, id, answer.call, &reply));
        }
    }
}

/// The record of a reply that says "no such row", unless the row may have been deleted by now.
pub fn denial_of(table: &Table, id: Id, call: Call, reply: &Reply) -> Option<Denial> {
    let read = (!reply.is_error() && id >= table.oldest()).then(|| reply.read())?;
    (read.status == "hit" && read.value.is_none()).then_some(Denial { id, call, age: read.age * MS })
}

//! Keepers, who keep the table's filter alive as docs/commands.md says. Some scans fail, and a keeper may die in one.

use std::sync::atomic::Ordering::SeqCst;

use testkit::cmd;

use super::{Client, HOUR_MS, Habits};
use crate::history::{Node, Span, Time, now};
use crate::table::{Id, KEPT, PREFIX};

const FILTER: &str = "CACHEASIDE.FILTER";
/// The longest outlasts a hold's entry, behind which a hidden row would not show.
const TTLS_MS: [Time; 3] = [1_000, 2_500, 6_000];
const ADDS_A_SCAN: usize = 8;
/// So that a row that the filter was not told of shows.
const ERROR_RATE: &str = "0.000001";

/// The id that each primary gave.
type Builds = Vec<(Node, String)>;

pub fn run(client: &mut Client) {
    client.wire.counts_operations = false;
    while client.rest(150) {
        if client.world.keepers_away.load(SeqCst) {
            continue;
        }
        let mut builds = Builds::new();
        if rebuild(client, &mut builds).is_none() {
            for (node, id) in builds {
                // A connection that was killed fails once, and a build that is left keeps the others out for 10 s.
                (0..2).any(|_| client.wire.build_on(node, cmd!(FILTER, "ABORT", id)).is_ok());
            }
        }
    }
}

/// `None` if what is in `builds` has to be aborted.
fn rebuild(client: &mut Client, builds: &mut Builds) -> Option<()> {
    let early = (client.world.habits == Habits::Careless).then(|| scan_too_early(client));
    begin(client, builds)?;
    if builds.is_empty() {
        return Some(());
    }
    let (began, rows) = (now(), early.unwrap_or_else(|| client.world.table.snapshot()));
    // Or a short stage, whose only scan is of an empty table, would have no insert in a build.
    await_inserts(client, 9);
    let slowness = client.one_of(&[2, 10, 10, 60]);
    for chunk in rows.chunks(rows.len() / ADDS_A_SCAN + 1) {
        let names: Vec<_> = chunk.iter().map(|id| id.name()).collect();
        for (node, id) in builds.iter() {
            client.wire.build_on(*node, cmd!(FILTER, "ADD", id, names)).ok()?;
        }
        if client.world.keeper_must_die.swap(false, SeqCst) {
            client.wire.hang_up();
            return Some(());
        }
        if client.chance(1) || !client.rest(slowness) {
            return None;
        }
    }
    let ttl = if client.world.habits == Habits::Handover { HOUR_MS } else { client.one_of(&TTLS_MS) };
    for (node, id) in builds.iter() {
        client.wire.build_on(*node, cmd!(FILTER, "COMMIT", id, "PX", ttl)).ok()?;
    }
    client.history.filter.builds.push(Span::new(began, now()));
    Some(())
}

/// Begins on every primary if one is due, and otherwise on none.
fn begin(client: &mut Client, builds: &mut Builds) -> Option<()> {
    let begin = |if_due: &[&str]| cmd!(FILTER, "BEGIN", PREFIX, 3 * KEPT, "ERROR", ERROR_RATE, if_due);
    let mut not_due = Vec::new();
    for node in client.world.routes.primaries() {
        match client.wire.build_on(node, begin(&["IFDUE"])).ok()? {
            reply if reply.is_nil() => not_due.push(node),
            id => builds.push((node, id.text())),
        }
    }
    if !builds.is_empty() {
        for node in not_due {
            builds.push((node, client.wire.build_on(node, begin(&[])).ok()?.text()));
        }
    }
    Some(())
}

/// The control's mistake: rows are inserted between its snapshot and its BEGIN.
fn scan_too_early(client: &mut Client) -> Vec<Id> {
    let rows = client.world.table.snapshot();
    await_inserts(client, 30);
    rows
}

fn await_inserts(client: &mut Client, count: u32) {
    let enough = client.world.table.taken() + count;
    while client.world.table.taken() < enough && client.rest(10) {}
}

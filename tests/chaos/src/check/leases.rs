//! The promises about loading: 3 and 4, holds, and the order of tokens.

use super::timeline::Timelines;
use super::{Index, Promise, ROUNDING, Violation};
use crate::history::{
    Call, Content, Edge, Force, Grant, Load, Node, Outcome, REMEMBER, Read, Scope, Span, Status, Time, Write,
};
use crate::source::Key;

pub fn check(index: &Index) -> Vec<Violation> {
    let history = index.history;
    let granted = history.loads.iter().filter_map(|l| Some((l, l.grant?)));
    let granted: Vec<_> = granted.collect();
    let mut found = one_load(index, &granted);
    found.extend(tokens_rise(index, &granted));
    found.extend(granted.iter().filter_map(|(l, g)| fills(index, l, g)));
    found.extend(history.loads.iter().filter_map(|l| respects_holds(index, l)));
    found.extend(history.reads.iter().filter_map(|r| is_answered(index, r)));
    found
}

fn may_end_leases(index: &Index, span: Span) -> bool {
    index.edges.any(Edge::EndsLeases, span) || index.edges.any(Edge::ClocksDiffer, span)
}

/// Whether anything that fences a load may have happened between its grant and `until`.
fn may_be_fenced(index: &Index, load: &Load, grant: &Grant, until: Time) -> bool {
    let span = Span::new(grant.call.sent, until);
    let overtakes = |(other, write): &(&Load, Write)| {
        matches!(write.outcome, Outcome::Stored | Outcome::Unknown)
            && other.grant.is_none_or(|theirs| theirs.token > grant.token)
    };
    let mut invalidations = index.reaching(load.key, span);
    invalidations.any(|invalidation| invalidation.force != Force::Soft)
        || index.writes.during(load.key, span).any(overtakes)
        || index.edges.any(Edge::ForgetsEntries, span)
        || index.edges.any(Edge::Evicts, span)
        || may_end_leases(index, span)
}

/// Whether RELEASE ALL may have left the key open for `read`, with no value surely stored in between.
fn may_be_open(index: &Index, key: Key, read: Call) -> bool {
    let is_closed = |opening: &Call| {
        let mut writes = index.writes.during(key, Span::new(opening.done, read.sent));
        writes.any(|(_, Write { call, outcome, .. })| {
            *outcome == Outcome::Stored && call.node == read.node && opening.done < call.sent && call.done < read.sent
        })
    };
    index.openings.during(key, read.span()).any(|opening| !is_closed(opening))
}

/// Promise 3. A LEASE 0 has run out from the start, so it is neither kept out nor keeps out.
fn one_load(index: &Index, granted: &[(&Load, Grant)]) -> Vec<Violation> {
    let leases = || granted.iter().filter(|(_, g)| g.runs_out > g.call.sent);
    let live: Timelines<_, _> = leases()
        .map(|lease @ (load, grant)| {
            let until = grant.kept_until.min(grant.runs_out - ROUNDING);
            (load.key, Span::new(grant.call.sent, until), lease)
        })
        .collect();
    let intrudes = |(load, grant): &(&Load, Grant)| {
        let by = grant.call.done;
        let mut others = live.during(load.key, Span::new(by, by));
        let (first, _) = others.find(|(first, earlier)| {
            earlier.call.node == grant.call.node
                && earlier.token < grant.token
                && !may_be_fenced(index, first, earlier, by)
        })?;
        let evidence = || format!("{first:?}\n{load:?}");
        (!may_be_open(index, load.key, grant.call)).then(|| Promise::OneLoad.broken(grant.call, evidence()))
    };
    leases().filter_map(intrudes).collect()
}

/// Promise 4 for loaders: FENCED needs a cause, and running out is none for `remember-ms`.
fn fills(index: &Index, load: &Load, grant: &Grant) -> Option<Violation> {
    // A change to any key with the same hash may fence a backdated load.
    let write = load.write.filter(|w| w.outcome == Outcome::Fenced && !load.backdated)?;
    let mut holds = index.holds.during(Scope::Key(load.key), write.call.span());
    let has_cause = write.call.done > grant.runs_out + REMEMBER - ROUNDING
        || holds.next().is_some()
        // Notes that do not fit in memory fence other keys too, for as long as they would have lasted.
        || index.edges.any(Edge::Evicts, Span::new(write.call.sent - REMEMBER - ROUNDING, write.call.done))
        || write.tagged && index.edges.any(Edge::ForgetsPurges, Span::new(grant.call.sent, write.call.done))
        || may_be_fenced(index, load, grant, write.call.done);
    let evidence = || format!("fenced with no cause\n{load:?}");
    (!has_cause).then(|| Promise::Progress.broken(write.call, evidence()))
}

/// Promise 4 for waiters, by the rule that keeps it: the first load that is granted after a
/// waiter arrived, and finishes at a version that it accepts, must answer it.
fn is_answered(index: &Index, read: &Read) -> Option<Violation> {
    let blocking = read.blocking?;
    let still_waiting = match (read.status, read.content) {
        (Status::Wait, _) => Some(read.call.sent + blocking.patience - ROUNDING),
        (_, Content::Load(id)) => Some(index.loads.get(&id)?.write?.call.sent),
        (Status::Miss, _) if !may_be_open(index, read.key, read.call) => None,
        _ => return None,
    };
    let came_first = |grant: &Grant, write: &Write| match still_waiting {
        Some(until) => write.call.done < until.min(grant.runs_out + REMEMBER - ROUNDING),
        // Finished or not: a waiter gets no lease of its own before such a load has run out.
        None => Some(grant.token) < read.token && read.call.done < grant.runs_out - ROUNDING,
    };
    // A load that did not lag saw the source's latest version, which no waiter's need exceeds.
    let should_answer = |(load, write): &&(&Load, Write)| {
        load.grant.is_some_and(|grant| {
            grant.call.sent > blocking.arrived
                && came_first(&grant, write)
                && [grant.call.node, write.call.node] == [read.call.node; 2]
                && write.outcome != Outcome::Unknown
                && !load.lagging
                && !load.backdated
        })
    };
    let (load, write) = index.writes.during(read.key, read.call.span()).find(should_answer)?;
    let span = Span::new(read.call.sent, write.call.done);
    let excused = may_end_leases(index, span) || index.edges.any(Edge::Pauses, span);
    let evidence = || format!("a waiter was passed over\n{read:?}\n{load:?}");
    (!excused).then(|| Promise::Progress.broken(read.call, evidence()))
}

fn respects_holds(index: &Index, load: &Load) -> Option<Violation> {
    let write = load.write.filter(|w| w.outcome == Outcome::Stored)?;
    let (key, call) = (Scope::Key(load.key), write.call);
    let hold = index.holds.during(key, call.span()).find(|hold| {
        hold.start.call.done < call.sent
            && call.done < hold.start.call.sent + hold.ttl - ROUNDING
            && index.surely_kept(hold, call.done)
            && !index.edges.is_cut_off(call, key)
    })?;
    Some(Promise::NothingStoredWhileHeld.broken(call, format!("{load:?}\n{hold:?}")))
}

/// On one node of a cluster; elsewhere across failovers too.
fn tokens_rise(index: &Index, granted: &[(&Load, Grant)]) -> Vec<Violation> {
    let lineage = |grant: &Grant| -> Option<Node> { index.history.sharded.then_some(grant.call.node) };
    let promised = |(load, grant): &&(&Load, Grant)| {
        !index.edges.is_cut_off(grant.call, Scope::Key(load.key))
            && !index.edges.any(Edge::ClocksDiffer, grant.call.span())
    };
    let mut grants: Vec<_> = granted.iter().filter(promised).map(|(_, g)| g).collect();
    grants.sort_by_key(|grant| (lineage(grant), grant.call.done));
    let mut found = Vec::new();
    for grants in grants.chunk_by(|a, b| lineage(a) == lineage(b)) {
        let mut highest: Vec<&Grant> = Vec::with_capacity(grants.len());
        for &grant in grants {
            let earlier = grants.partition_point(|other| other.call.done < grant.call.sent);
            if let Some(high) = highest[..earlier].last().filter(|h| h.token >= grant.token) {
                found.push(Promise::TokensRise.broken(grant.call, format!("{high:?}\n{grant:?}")));
            }
            let higher = highest.last().filter(|high| high.token > grant.token);
            highest.push(higher.unwrap_or(&grant));
        }
    }
    found
}

//! The promises about what a read returns: 1, 2 and 5.

use super::timeline::Timelines;
use super::{Index, Promise, ROUNDING, Violation, surely_reaches};
use crate::history::{
    Ack, Call, Content, Edge, Force, Invalidation, Load, OVERLAP, OVERLAP_STALE_BY, Outcome, REMEMBER, Read, Scope,
    Span, Status, Via, Write,
};
use crate::source::Key;
use crate::workload::SHORTEST_LIFE;

pub fn check(index: &Index) -> Vec<Violation> {
    let floors = floors(index);
    let reads = index.history.reads.iter().filter(|read| read.has_value());
    let broken = |read| {
        let found = check_options(read).and_then(|()| check_origin(index, read));
        found.and_then(|()| check_floors(index, &floors, read)).err()
    };
    reads.filter_map(broken).collect()
}

fn unfaithful(read: &Read, why: &str) -> Violation {
    Promise::FaithfulReplies.broken(read.call, format!("{why}\n{read:?}"))
}

fn check_options(read: &Read) -> Result<(), Violation> {
    if read.wants.no_stale && read.status == Status::Stale {
        Err(unfaithful(read, "NOSTALE got a stale value"))
    } else if read.version < read.wants.min_version {
        Err(unfaithful(read, "the version is below MINVERSION"))
    } else {
        Ok(())
    }
}

/// Finds the load behind the value, and holds it to promises 1 and 2.
fn check_origin(index: &Index, read: &Read) -> Result<(), Violation> {
    let unexplained = || unfaithful(read, "no write explains this value");
    match read.content {
        Content::Garbage => Err(unexplained()),
        Content::Load(id) => {
            let written = index.loads.get(&id).and_then(|&l| Some((l, l.write?)));
            let origin = written.filter(|(load, write)| explains(load, write, read));
            let (load, write) = origin.ok_or_else(unexplained)?;
            check_load(index, read, load, &write)
        }
        // "No such row" does not name its load, so any load that could have said it will do.
        Content::Nil => {
            let earlier = index.writes.during(read.key, Span::new(0, read.call.done));
            let mut verdicts = earlier
                .filter(|(load, write)| explains(load, write, read))
                .map(|(load, write)| check_load(index, read, load, write));
            let latest = verdicts.next().ok_or_else(unexplained)?;
            latest.or_else(|violation| verdicts.find(Result::is_ok).unwrap_or(Err(violation)))
        }
    }
}

fn explains(load: &Load, write: &Write, read: &Read) -> bool {
    // A write-back that is not stored still answers those who were waiting before its grant.
    let waited_for = read.blocking.is_some() && load.grant.is_some() && !load.backdated && load.began > read.call.sent;
    load.key == read.key
        && load.row.exists == (read.content != Content::Nil)
        && write.version == read.version
        && write.call.sent < read.call.done
        && (!matches!(write.outcome, Outcome::Fenced | Outcome::Rejected) || waited_for)
}

/// Whether the read may have gone to a replica, to whose readers no promise is made.
fn on_replica(index: &Index, read: &Read) -> bool {
    match read.via {
        Via::Get => false,
        Via::CaughtUpReplica => true,
        Via::Peek => {
            [Edge::Demoted, Edge::CutOff].iter().any(|edge| index.edges.any(edge(read.call.node), read.call.span()))
        }
    }
}

fn check_load(index: &Index, read: &Read, load: &Load, write: &Write) -> Result<(), Violation> {
    let age = read.call.sent - load.began - ROUNDING;
    let too_old = read.status == Status::Hit && age > write.ttl;
    // A value inherited from another clock has no knowable age, which is why it is never a `hit`.
    let age_is_known = || read.status == Status::Hit || !index.edges.any(Edge::ClocksDiffer, read.call.span());
    let over_max_age = read.wants.max_age.is_some_and(|most| age > most) && age_is_known();
    if (too_old || over_max_age) && !on_replica(index, read) {
        return Err(Promise::BoundedAge.broken(read.call, format!("{read:?}\n{load:?}")));
    }
    if outlives_overlap(index, read, load, write) {
        return Err(Promise::OverlapEnds.broken(read.call, format!("{read:?}\n{load:?}")));
    }
    let mut between = index.reaching(read.key, Span::new(load.began, read.call.sent));
    match between.find(|invalidation| forbids(index, invalidation, read, load, write)) {
        None => Ok(()),
        Some(invalidation) => {
            let evidence = format!("{read:?}\n{load:?}\n{invalidation:?}");
            Err(Promise::NoStaleFill.broken(read.call, evidence))
        }
    }
}

/// This bounds how long an invalidation that went to a replaced primary can be missed.
fn outlives_overlap(index: &Index, read: &Read, load: &Load, write: &Write) -> bool {
    let is_forced = load.grant.is_none() && !load.is_put() && write.version.is_none();
    let promotion = Span::new(load.began + ROUNDING - OVERLAP, read.call.sent - ROUNDING - OVERLAP_STALE_BY);
    read.status == Status::Hit
        && !is_forced
        && index.edges.promoted_within(write.call.node, write.call.done, promotion)
        && !on_replica(index, read)
}

/// Promise 1.
fn forbids(index: &Index, by: &Invalidation, read: &Read, load: &Load, write: &Write) -> bool {
    let edges = &index.edges;
    let new_enough = by.version.is_some() && write.version >= by.version;
    let may_be_stale = || by.force == Force::Soft || edges.may_be_lost(by.call, by.scope, read.call.done);
    let outside = || {
        edges.is_cut_off(by.call, by.scope)
            || edges.is_cut_off(read.call, Scope::Key(read.key))
            || read.via == Via::Peek && on_replica(index, read)
    };
    let excused = || read.status == Status::Stale && may_be_stale() || outside();
    surely_reaches(index, by, load, write) && by.call.done < read.call.sent && !new_enough && !excused()
}

/// A version that a key was told, and must not go below while it remembers.
#[derive(Debug)]
struct Floor {
    call: Call,
    version: u64,
    origin: Origin,
}

#[derive(Debug, PartialEq)]
enum Origin {
    Invalidation,
    /// It leaves an older value in place, as stale.
    SoftInvalidation,
    /// It goes with the value if that is evicted.
    Write,
}

/// Each for as long as it is surely remembered, if the entry is not lost.
fn floors(index: &Index) -> Timelines<Key, Floor> {
    let floor = |key, call: Call, version, origin, lasts| {
        let span = Span::new(call.done, call.sent + lasts - ROUNDING);
        let floor = Floor { call, version, origin };
        (key, span, floor)
    };
    let announced = index.history.invalidations.iter().filter_map(|i| {
        let (Scope::Key(key), Ack::Confirmed) = (i.scope, i.ack) else {
            return None;
        };
        let origin = if i.force == Force::Soft { Origin::SoftInvalidation } else { Origin::Invalidation };
        Some(floor(key, i.call, i.version?, origin, REMEMBER))
    });
    // A later write may shorten the entry's life, so only the shortest TTL in use is certain.
    let stored = index.history.loads.iter().filter_map(|load| {
        let write = load.write.filter(|w| w.outcome == Outcome::Stored)?;
        let version = write.version?;
        Some(floor(load.key, write.call, version, Origin::Write, SHORTEST_LIFE))
    });
    announced.chain(stored).collect()
}

/// Promise 5.
fn check_floors(index: &Index, all: &Timelines<Key, Floor>, read: &Read) -> Result<(), Violation> {
    let Some(version) = read.version else {
        return Ok(());
    };
    let (key, call) = (Scope::Key(read.key), read.call);
    let binds = |floor: &&Floor| {
        version < floor.version
            && floor.call.done < call.sent
            && (read.status == Status::Hit || floor.origin != Origin::SoftInvalidation)
            && !(floor.origin == Origin::Write && index.edges.any(Edge::Evicts, Span::new(floor.call.sent, call.done)))
            && !index.may_have_forgotten(key, floor.call, call.done)
            && !index.edges.is_cut_off(call, key)
            && !on_replica(index, read)
    };
    let mut remembered = all.during(read.key, Span::new(call.done, call.done));
    remembered
        .find(binds)
        .map_or(Ok(()), |floor| Err(Promise::VersionsNeverGoBack.broken(call, format!("{read:?}\n{floor:?}"))))
}

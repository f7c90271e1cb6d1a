//! Reads a history against the promises.
//!
//! A fault excuses nothing by itself. Only the [`Edge`]s recorded with it do, each for the
//! promises that name it. "Doubt means a miss" is the rule that none of them excuses a `hit`
//! that breaks promise 1 or 2, except on a primary that was cut off.

mod backdating;
mod edges;
mod filter;
mod leases;
#[cfg(test)]
mod tests;
mod timeline;
mod values;

use std::collections::HashMap;

use crate::history::{
    Ack, Call, Edge, Force, History, Hold, Invalidation, Load, MS, OPEN, Scope, Span, Time, Trouble, Write,
};
use crate::source::Key;
use edges::Edges;
use timeline::Timelines;

/// The server counts whole milliseconds, at both ends of a duration.
const ROUNDING: Time = 2 * MS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    NoStaleFill,
    BoundedAge,
    OneLoad,
    Progress,
    VersionsNeverGoBack,
    NothingStoredWhileHeld,
    /// A backdated write or a put is fenced by any change to its key since its view began.
    OldViewsAreFenced,
    /// What a new primary loaded while the old one may still have taken invalidations soon turns stale.
    OverlapEnds,
    /// A filter does not rule out a row that the cache was told of.
    NoHiddenRow,
    TokensRise,
    /// A reply carries what was written for its key, and meets the read's options.
    FaithfulReplies,
    NoStuckWaiter,
    KeyPatterns,
    BoundedCost,
}

#[derive(Debug)]
pub struct Violation {
    pub promise: Promise,
    pub at: Time,
    pub evidence: String,
}

impl Promise {
    fn broken(self, call: Call, evidence: String) -> Violation {
        Violation { promise: self, at: call.done, evidence }
    }
}

/// Every violation in the history, earliest first.
pub fn check(history: &History) -> Vec<Violation> {
    let index = Index::new(history);
    let mut found = values::check(&index);
    found.extend(leases::check(&index));
    found.extend(backdating::check(&index));
    found.extend(filter::check(&index));
    found.extend(troubles(history));
    found.sort_by_key(|violation| violation.at);
    found
}

fn troubles(history: &History) -> impl Iterator<Item = Violation> {
    let in_fault = |call: &Call| history.faults.iter().any(|f| f.span.overlaps(call.span()));
    history.troubles.iter().filter_map(move |(call, trouble)| {
        let (promise, text) = match trouble {
            Trouble::Transient(_) if in_fault(call) => return None,
            Trouble::Transient(text) | Trouble::Unexpected(text) => (Promise::FaithfulReplies, text),
            Trouble::Stuck(text) => (Promise::NoStuckWaiter, text),
            Trouble::Trespass(text) => (Promise::KeyPatterns, text),
            Trouble::Costly(text) => (Promise::BoundedCost, text),
        };
        Some(promise.broken(*call, format!("{text}\n{call:?}")))
    })
}

/// Whether `by` surely ran, where the module could see it, and applies to this load's write.
fn surely_reaches(index: &Index, by: &Invalidation, load: &Load, write: &Write) -> bool {
    let before_token = || load.grant.is_none_or(|grant| by.call.sent < grant.call.done);
    let is_own = load.is_put() && by.call == write.call;
    // An entry from another process keeps the expiry that its lease gave it there, and can outlast all that is in it.
    let may_be_empty = || by.force == Force::Delete && index.edges.any_handover(Span::new(0, by.call.done));
    let may_go_unseen = || by.ack == Ack::NoEntry || (matches!(by.scope, Scope::Key(_)) && may_be_empty());
    let seen = by.ack != Ack::Unknown && !(load.backdated && before_token() && may_go_unseen());
    seen && !is_own && load.began < by.call.sent && (write.tagged || !matches!(by.scope, Scope::Tag(_)))
}

/// The history, arranged for the questions that the promises ask.
struct Index<'h> {
    history: &'h History,
    edges: Edges,
    loads: HashMap<u64, &'h Load>,
    /// By the span of the write.
    writes: Timelines<Key, (&'h Load, Write)>,
    /// With the one that each hold makes if it runs out.
    invalidations: Timelines<Scope, Invalidation>,
    deletions: Timelines<Scope, ()>,
    /// For as long as each was asked for.
    requested_holds: Timelines<Scope, &'h Hold>,
    /// For as long as each may have lasted.
    holds: Timelines<Scope, &'h Hold>,
    /// For as long as each RELEASE ALL may keep its key open.
    openings: Timelines<Key, Call>,
}

impl<'h> Index<'h> {
    fn new(history: &'h History) -> Self {
        let by_scope = |i: Invalidation| (i.scope, i.call.span(), i);
        let explicit = || history.invalidations.iter().copied();
        let written = |load: &'h Load| load.write.map(|w| (load.key, w.call.span(), (load, w)));
        let deletions = explicit().filter(|i| i.force == Force::Delete);
        let opening = |&(key, call): &(Key, Call)| (key, Span::new(call.sent, call.done + OPEN + ROUNDING), call);
        let recorded = Self {
            history,
            edges: Edges::new(&history.faults),
            loads: history.loads.iter().map(|load| (load.id, load)).collect(),
            writes: history.loads.iter().filter_map(written).collect(),
            deletions: deletions.map(|i| (i.scope, i.call.span(), ())).collect(),
            requested_holds: history.holds.iter().map(|hold| (hold.scope(), Self::full_life(hold), hold)).collect(),
            openings: history.openings.iter().map(opening).collect(),
            // These two are worked out from the rest.
            invalidations: Timelines::default(),
            holds: Timelines::default(),
        };
        let run_outs = history.holds.iter().filter_map(|hold| recorded.run_out(hold));
        Self {
            invalidations: explicit().chain(run_outs).map(by_scope).collect(),
            holds: history.holds.iter().map(|hold| (hold.scope(), recorded.longest_life(hold), hold)).collect(),
            ..recorded
        }
    }

    fn full_life(hold: &Hold) -> Span {
        Span::new(hold.start.call.sent, hold.start.call.done + hold.ttl + ROUNDING)
    }

    /// Holds that are evicted together become one that no token ends.
    fn may_be_merged(&self, hold: &Hold, end: &Invalidation) -> bool {
        let span = Span::new(hold.start.call.sent, end.call.done);
        self.edges.any(Edge::Evicts, span) && self.requested_holds.during(hold.scope(), span).nth(1).is_some()
    }

    fn longest_life(&self, hold: &Hold) -> Span {
        let ran_out = Self::full_life(hold).to;
        // A replica notes a hold when its entry is deleted, for whatever reason, and may not hear of its end.
        let noted = |end: &Invalidation| {
            let span = Span::new(hold.start.call.sent, end.call.done);
            self.may_be_deleted(end.scope, span) || self.edges.any(Edge::Evicts, span) || self.edges.any_handover(span)
        };
        let may_not_last = |end: &Invalidation| {
            end.ack != Ack::Confirmed
                || self.may_be_merged(hold, end)
                || self.edges.may_be_undone(end.call, end.scope, ran_out)
                || self.edges.any_promotion(Span::new(end.call.sent, ran_out)) && noted(end)
        };
        let ended = hold.end.filter(|end| !may_not_last(end)).map(|end| end.call.done);
        Span::new(hold.start.call.sent, ended.unwrap_or(ran_out).min(ran_out))
    }

    /// The invalidation that a hold makes by running out, unless it surely ended before.
    fn run_out(&self, hold: &Hold) -> Option<Invalidation> {
        let call = Call {
            sent: hold.start.call.sent + hold.ttl - ROUNDING,
            done: hold.start.call.done + hold.ttl + ROUNDING,
            ..hold.start.call
        };
        let ack = match self.surely_kept(hold, call.done) {
            true => Ack::Confirmed,
            false => Ack::Unknown,
        };
        (self.longest_life(hold).to >= call.sent).then_some(Invalidation {
            call,
            ack,
            force: Force::Hard,
            ..hold.start
        })
    }

    /// Whether the hold began, and nothing but time can have ended it before `until`.
    fn surely_kept(&self, hold: &Hold, until: Time) -> bool {
        hold.start.ack == Ack::Confirmed
            && hold.end.is_none_or(|end| end.call.sent > until)
            && !self.may_have_forgotten(hold.scope(), hold.start.call, until)
    }

    /// Whether the key may have lost, by `until`, the hold or the version that `call` announced.
    fn may_have_forgotten(&self, key: Scope, call: Call, until: Time) -> bool {
        let span = Span::new(call.sent, until);
        self.may_be_deleted(key, span)
            || self.edges.any(Edge::ForgetsEntries, span)
            || self.edges.may_lose_notes(span)
            || self.edges.any(Edge::ClocksDiffer, span)
            || self.edges.may_be_undone(call, key, until)
    }

    fn may_be_deleted(&self, key: Scope, span: Span) -> bool {
        self.deletions.during(key, span).next().is_some()
    }

    /// The invalidations during `span` that may have reached the key.
    fn reaching(&self, key: Key, span: Span) -> impl Iterator<Item = &Invalidation> {
        let scopes = key.scopes().into_iter();
        scopes.flat_map(move |scope| self.invalidations.during(scope, span))
    }
}

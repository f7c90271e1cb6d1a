//! The rule for a load whose view of the source is older than its token, and for a put.
//!
//! It is stricter than promise 1: a SOFT invalidation fences too, and so does another write, unless that is a
//! write-back and this is a put.

use super::{Index, Promise, Violation, surely_reaches};
use crate::history::{Call, Load, Outcome, Scope, Span};

pub fn check(index: &Index) -> Vec<Violation> {
    let backdated = index.history.loads.iter().filter(|load| load.backdated);
    backdated.filter_map(|load| stored_over_a_change(index, load)).collect()
}

fn stored_over_a_change(index: &Index, load: &Load) -> Option<Violation> {
    let key = Scope::Key(load.key);
    let write = load.write.filter(|w| w.outcome == Outcome::Stored && !index.edges.is_cut_off(w.call, key))?;
    let view = Span::new(load.began, write.call.sent);
    let within =
        |call: Call, scope| view.from < call.sent && call.done < view.to && !index.edges.is_cut_off(call, scope);

    let mut invalidations = index.reaching(load.key, view);
    let invalidation = invalidations.find(|by| within(by.call, by.scope) && surely_reaches(index, by, load, &write));
    let mut writes = index.writes.during(load.key, view);
    let overwrite = writes.find(|(theirs, other)| {
        other.outcome == Outcome::Stored && within(other.call, key) && !(load.is_put() && theirs.grant.is_some())
    });

    let change = invalidation.map(|by| format!("{by:?}")).or(overwrite.map(|(other, _)| format!("{other:?}")))?;
    Some(Promise::OldViewsAreFenced.broken(write.call, format!("{load:?}\n{change}")))
}

//! The promises about a filter's "no such row".

use std::collections::HashMap;

use super::edges::Edges;
use super::{Index, Promise, ROUNDING, Violation};
use crate::history::{Denial, Edge, Insert, OVERLAP, OVERLAP_STALE_BY, Scope, Span, Told};
use crate::source::Key;

/// Edges treat every key alike.
const A_KEY: Scope = Scope::Key(Key(0));

pub fn check(index: &Index) -> Vec<Violation> {
    let (history, edges) = (&index.history.filter, &index.edges);
    let mut inserts = HashMap::<_, Vec<_>>::new();
    for insert in &history.inserts {
        inserts.entry(insert.id).or_default().push(insert);
    }
    let broken = |denial: &Denial| {
        if outlives_overlap(edges, denial) {
            return Some(Promise::OverlapEnds.broken(denial.call, format!("{denial:?}")));
        }
        let insert = inserts.get(&denial.id)?.iter().find(|insert| forbids(edges, insert, denial))?;
        Some(Promise::NoHiddenRow.broken(denial.call, format!("{denial:?}\n{insert:?}")))
    };
    history.denials.iter().filter_map(broken).collect()
}

fn outlives_overlap(edges: &Edges, denial: &Denial) -> bool {
    let begun_by = denial.call.done - denial.age + ROUNDING;
    let promotion = Span::new(begun_by - OVERLAP, denial.call.sent - ROUNDING - OVERLAP_STALE_BY);
    edges.promoted_within(denial.call.node, begun_by, promotion)
}

/// A crash or a lagging replica excuses no lost invalidation: the filter goes with it, and the next scan sees the row.
fn forbids(edges: &Edges, insert: &Insert, denial: &Denial) -> bool {
    let (told, asked) = (insert.call, denial.call);
    let is_known = match insert.told {
        Told::Afterwards => told.done < asked.sent,
        Told::ByHold { committed, held_until } => {
            let span = Span::new(told.sent, committed);
            let may_be_lost = edges.any(Edge::ForgetsEntries, span)
                || edges.any(Edge::StrandsEntries, span)
                || edges.may_lose_notes(span)
                || edges.any(Edge::ClocksDiffer, span)
                || edges.may_be_lost(told, A_KEY, committed);
            committed < asked.sent && committed + ROUNDING < held_until && !may_be_lost
        }
    };
    let went_elsewhere = edges.is_cut_off(told, A_KEY)
        || edges.is_cut_off(asked, A_KEY)
        || edges.any(Edge::ImportsUnnoticed(told.node), told.span());
    is_known && !(told.node != asked.node && went_elsewhere)
}

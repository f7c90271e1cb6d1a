//! When each stated edge of the promises applied.

use super::timeline::Timeline;
use crate::history::{Call, Edge, Fault, Node, Scope, Span, Time};

pub struct Edges(Timeline<Edge>);

impl Edges {
    pub fn new(faults: &[Fault]) -> Self {
        let edges = faults.iter().flat_map(|fault| &fault.edges);
        Self(Timeline::new(edges.map(|&(e, span)| (span, e)).collect()))
    }

    pub fn any(&self, edge: Edge, span: Span) -> bool {
        self.0.during(span).any(|&other| other == edge)
    }

    /// Whether an entry may have been evicted during `span`, and the note of it then left behind.
    pub fn may_lose_notes(&self, span: Span) -> bool {
        self.0.during(span).any(|edge| {
            matches!(*edge, Edge::LosesNotes { before }
                if before >= span.from && self.any(Edge::Evicts, Span::new(span.from, before.min(span.to))))
        })
    }

    /// Whether entries may have passed to another process during `span`.
    pub fn any_handover(&self, span: Span) -> bool {
        self.0.during(span).any(|edge| matches!(edge, Edge::LosesNotes { .. }))
    }

    pub fn any_promotion(&self, span: Span) -> bool {
        self.0.during(span).any(|edge| matches!(edge, Edge::Promoted(_)))
    }

    /// Whether the last promotion of `node` before `stored` was surely within `span`. Each starts an overlap anew.
    pub fn promoted_within(&self, node: Node, stored: Time, span: Span) -> bool {
        let mut edges = self.0.spans_during(Span::new(span.from, stored));
        let last = edges.find(|(_, edge)| **edge == Edge::Promoted(node));
        last.is_some_and(|(own, _)| span.from <= own.from && own.to <= span.to)
    }

    /// Whether a crash or failover before `until` may have lost what `call` did.
    pub fn may_be_lost(&self, call: Call, scope: Scope, until: Time) -> bool {
        self.0.during(Span::new(call.sent, until)).any(|edge| {
            matches!(*edge, Edge::Loses { node, since }
                if call.done >= since && involves(call, scope, node))
        })
    }

    /// Whether `call` may have been answered by a primary that was cut off and replaced.
    pub fn is_cut_off(&self, call: Call, scope: Scope) -> bool {
        let mut edges = self.0.during(call.span());
        edges.any(|edge| matches!(*edge, Edge::CutOff(node) if involves(call, scope, node)))
    }

    pub fn may_be_undone(&self, call: Call, scope: Scope, until: Time) -> bool {
        self.is_cut_off(call, scope) || self.may_be_lost(call, scope, until)
    }
}

/// A purge involves every node, whichever one took the command.
fn involves(call: Call, scope: Scope, node: Node) -> bool {
    call.node == node || !matches!(scope, Scope::Key(_))
}

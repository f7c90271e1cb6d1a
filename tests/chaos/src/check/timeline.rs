//! Events with a duration, searchable by overlap.

use std::collections::HashMap;
use std::hash::Hash;

use crate::history::{Span, Time};

pub struct Timeline<T> {
    /// By start. The time is the latest end so far, which tells a backward search when to stop.
    events: Vec<(Span, Time, T)>,
}

impl<T> Timeline<T> {
    pub fn new(mut events: Vec<(Span, T)>) -> Self {
        events.sort_by_key(|(span, _)| span.from);
        let mut latest = Time::MIN;
        let events = events.into_iter().map(|(span, event)| {
            latest = latest.max(span.to);
            (span, latest, event)
        });
        Self { events: events.collect() }
    }

    /// The events that overlap `span`, the last to start first.
    pub fn during(&self, span: Span) -> impl Iterator<Item = &T> {
        self.spans_during(span).map(|(_, event)| event)
    }

    /// The same, each with its own span.
    pub fn spans_during(&self, span: Span) -> impl Iterator<Item = (Span, &T)> {
        let started = self.events.partition_point(|(own, ..)| own.from <= span.to);
        self.events[..started]
            .iter()
            .rev()
            .take_while(move |(_, latest, _)| *latest >= span.from)
            .filter(move |(own, ..)| own.overlaps(span))
            .map(|(own, _, event)| (*own, event))
    }
}

/// A timeline for each of many subjects.
pub struct Timelines<K, T>(HashMap<K, Timeline<T>>);

impl<K, T> Default for Timelines<K, T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Eq + Hash, T> Timelines<K, T> {
    pub fn during(&self, subject: K, span: Span) -> impl Iterator<Item = &T> {
        let timeline = self.0.get(&subject);
        timeline.into_iter().flat_map(move |t| t.during(span))
    }
}

impl<K: Eq + Hash, T> FromIterator<(K, Span, T)> for Timelines<K, T> {
    fn from_iter<I: IntoIterator<Item = (K, Span, T)>>(events: I) -> Self {
        let mut groups = HashMap::<K, Vec<_>>::new();
        for (subject, span, event) in events {
            groups.entry(subject).or_default().push((span, event));
        }
        let timelines = groups.into_iter().map(|(k, v)| (k, Timeline::new(v)));
        Self(timelines.collect())
    }
}

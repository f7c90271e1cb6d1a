//! What a reader asks for, and what it is answered.

use std::rc::Rc;

use super::entry::Value;
use super::near::WatcherId;
use super::stats::Counter;
use super::types::{Instant, Millis, Token, Version};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Hit,
    Stale,
    Miss,
    Wait,
    Unavailable,
}

impl Status {
    pub(super) fn counter(self) -> Counter {
        match self {
            Self::Hit => Counter::Hit,
            Self::Stale => Counter::Stale,
            Self::Miss => Counter::Miss,
            Self::Wait => Counter::Wait,
            Self::Unavailable => Counter::Unavailable,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Answer<B> {
    pub status: Status,
    pub value: Option<B>,
    pub token: Option<Token>,
    pub version: Option<Version>,
    pub age: Option<Millis>,
}

impl<B> Answer<B> {
    pub fn bare(status: Status) -> Self {
        Self { status, value: None, token: None, version: None, age: None }
    }
}

impl<'a> Answer<&'a [u8]> {
    #[inline]
    pub(super) fn of(value: &Value<'a>, status: Status, now: Instant) -> Self {
        Self { status, value: value.bytes, token: None, version: value.version, age: Some(now.since(value.loaded_at)) }
    }

    /// Copies the value into `copy`, unless an earlier answer has.
    pub(super) fn shared(self, copy: &mut Option<Rc<[u8]>>) -> Answer<Rc<[u8]>> {
        let value = self.value.map(|bytes| copy.get_or_insert_with(|| bytes.into()).clone());
        Answer { status: self.status, value, token: self.token, version: self.version, age: self.age }
    }
}

/// How a value stands against a limit in time: its TTL, `max-lag-ms`, or both.
#[derive(Clone, Copy)]
pub(super) struct Freshness {
    pub left: Millis,
    /// It is time for EARLY to refresh it.
    pub is_ending: bool,
    /// How long until it is.
    pub before_ending: Millis,
    /// At least as stale.
    pub is_served: bool,
}

impl Freshness {
    #[inline(always)]
    pub fn new(left: Millis, of: Millis, value: &Value<'_>, is_served: bool) -> Self {
        let ending = (2 * value.load_took).min(of.div_ceil(2));
        Self { left, is_ending: left < ending, before_ending: left.saturating_sub(ending), is_served }
    }

    #[inline(always)]
    pub fn by_ttl(value: &Value<'_>, now: Instant) -> Self {
        Self::new(value.freshness_left(now), value.ttl, value, value.exists(now))
    }

    pub fn and(self, other: Self) -> Self {
        Self {
            left: self.left.min(other.left),
            is_ending: self.is_ending || other.is_ending,
            before_ending: self.before_ending.min(other.before_ending),
            is_served: self.is_served && other.is_served,
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ReadOptions {
    pub block: Option<Millis>,
    pub lease: Option<Millis>,
    pub max_age: Option<Millis>,
    pub min_version: Option<Version>,
    pub near: Option<WatcherId>,
    pub bound: bool,
    pub no_stale: bool,
    pub early: bool,
    pub reload: bool,
}

impl ReadOptions {
    /// `Hit` or `Stale`, if this reader takes the value.
    #[inline]
    pub(super) fn judge(&self, value: &Value<'_>, freshness: Freshness, now: Instant) -> Option<Status> {
        if !freshness.is_served || !self.takes_age(now.since(value.loaded_at)) || value.version < self.min_version {
            None
        } else if freshness.left > 0 {
            Some(Status::Hit)
        } else {
            (!self.no_stale).then_some(Status::Stale)
        }
    }

    pub(super) fn takes_age(&self, age: Millis) -> bool {
        self.max_age.is_none_or(|most| age <= most)
    }

    #[inline]
    pub(super) fn would_refresh(&self, freshness: Freshness) -> bool {
        freshness.left == 0 || self.reload || (self.early && freshness.is_ending)
    }
}

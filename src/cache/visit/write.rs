//! SET and SETNULL.

use super::{Event, Put, Visit};
use crate::cache::answer::{Answer, Status};
use crate::cache::entry::{Condition, Tags, Value};
use crate::cache::error::Result;
use crate::cache::loads::Ending;
use crate::cache::stats::Counter;
use crate::cache::tokens::first_token_at;
use crate::cache::types::{Floor, Instant, Millis, Strength, Token, Version, Writer};

/// What orders a write among others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Authority {
    Token(Token),
    Put(Put),
    VersionAlone,
    Force,
}

#[derive(Clone, Copy, Debug)]
pub struct Write<'a> {
    /// `None` says that the source has no such row.
    pub bytes: Option<&'a [u8]>,
    pub authority: Authority,
    /// How long before its token or mark the view of the source began.
    pub backdate: Option<Millis>,
    pub by: Option<Writer>,
    pub version: Option<Version>,
    pub if_version: Option<Version>,
    /// Only if the key has no fresh value.
    pub if_absent: bool,
    pub ttl: Option<Millis>,
    pub max_ttl: Option<Millis>,
    pub grace: Option<Millis>,
    pub jitter_percent: Option<u64>,
    pub tags: Tags<'a>,
}

impl<'a> Write<'a> {
    /// With no options.
    pub fn new(bytes: Option<&'a [u8]>, authority: Authority) -> Self {
        Self {
            bytes,
            authority,
            backdate: None,
            by: None,
            version: None,
            if_version: None,
            if_absent: false,
            ttl: None,
            max_ttl: None,
            grace: None,
            jitter_percent: None,
            tags: Tags::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Fenced,
    Outdated,
    Conflict,
    Ok,
}

impl Outcome {
    fn counter(self) -> Counter {
        match self {
            Self::Fenced => Counter::Fenced,
            Self::Outdated => Counter::Outdated,
            Self::Conflict => Counter::Conflict,
            Self::Ok => Counter::Stored,
        }
    }
}

impl<'a> Visit<'_, 'a> {
    pub fn write(&mut self, write: &Write<'a>) -> Result<Outcome> {
        self.cache.filters.note(self.key);
        let load = match write.authority {
            Authority::Token(token) => self.end(token, Ending::Written).map(|load| (token, load)),
            _ => None,
        };
        // `None` fences it: the token is unknown, or the put was overtaken.
        let known_start = match write.authority {
            Authority::Token(_) => load.as_ref().map(|(_, load)| load.granted_at.back(write.backdate.unwrap_or(0))),
            Authority::Put(put) => self.begin_put(put, write)?,
            Authority::VersionAlone | Authority::Force => Some(self.now),
        };
        let began = known_start.unwrap_or(self.now);
        let mut value = self.value_of(write, began);
        let mut floor = self.entry.floor(self.now);
        let (may_be_held, doubt) = self.cache.evicted.doubts(self.key, began);
        let may_be_old = write.authority != Authority::Force && !doubt.admits(write.version);
        let mut is_fenced = known_start.is_none() || !self.entry.holds.is_empty() || may_be_held || may_be_old;

        if let Some((token, load)) = &load {
            load.stats.record_load(self.now.since(load.granted_at), self.now);
            if write.backdate.is_some() {
                is_fenced |= self.cache.may_have_changed(self.key, write.tags, began);
            } else if self.loads.has_waiters() && !may_be_old {
                self.hand_over(*token, Answer::of(&value, Status::Hit, self.now));
            }
            // A purge of its prefix has reached the load through its entry.
            match self.cache.purges.of_tags_after(load.seen, write.tags).max(self.loads.overtaken(*token)) {
                Some(Strength::Hard) => is_fenced = true,
                Some(Strength::Soft) => value.condition = Condition::Stale,
                None => {}
            }
            floor = floor.and(load.floor).and(self.loads.binding(*token));
        }

        let outcome = if is_fenced { Outcome::Fenced } else { self.check_conditions(write, floor) };
        // One that a hold refuses tells of a change all the same, which the holder's own put may not have seen.
        // With NX it would have yielded to that put.
        if matches!(write.authority, Authority::VersionAlone | Authority::Force)
            && (outcome == Outcome::Ok || (outcome == Outcome::Fenced && !write.if_absent))
        {
            self.cache.journal.note(self.key, write.by, self.now, &self.cache.settings);
        }
        if outcome == Outcome::Ok {
            self.store(write, value)?;
        }
        self.policy.stats.count(outcome.counter());
        Ok(outcome)
    }

    fn value_of(&mut self, write: &Write<'a>, loaded_at: Instant) -> Value<'a> {
        let policy = &self.policy;
        let (usual_ttl, usual_grace) =
            if write.bytes.is_some() { (policy.ttl, policy.grace) } else { (policy.null_ttl, 0) };
        let longest = write.ttl.unwrap_or(usual_ttl).min(write.max_ttl.unwrap_or(Millis::MAX));
        let most_cut = longest * write.jitter_percent.unwrap_or(policy.jitter_percent) / 100;
        let ttl = (longest - self.cache.random.u64(..=most_cut)).max(1);
        let mut value = Value {
            bytes: write.bytes,
            version: write.version,
            tags: write.tags,
            loaded_at,
            ttl,
            gone_at: self.now + ttl + write.grace.unwrap_or(usual_grace),
            load_took: self.now.since(loaded_at),
            condition: Condition::Intact,
            is_inherited: false,
            is_foreign: false,
        };
        let limit = self.cache.overlap_limit(loaded_at).filter(|_| write.authority != Authority::Force);
        if let Some(limit) = limit {
            value.is_inherited = limit < loaded_at + ttl;
            value.ttl = ttl.min(limit.since(loaded_at));
            if self.cache.settings.inherited == Some(Strength::Hard) {
                value.gone_at = value.gone_at.min(limit);
            }
        }
        value
    }

    fn check_conditions(&self, write: &Write<'_>, floor: Floor) -> Outcome {
        let is_outdated = match write.authority {
            Authority::Token(_) | Authority::Put(_) => !floor.admits(write.version),
            Authority::VersionAlone => {
                !floor.admits(write.version) || (self.entry.superseded && write.version == floor.version)
            }
            Authority::Force => false,
        };
        let old = self.entry.value;
        let is_other_version = write.if_version.is_some() && write.if_version != old.and_then(|old| old.version);
        let is_present = write.if_absent && old.is_some_and(|old| self.freshness(&old).left > 0);
        if is_outdated {
            Outcome::Outdated
        } else if is_other_version || is_present {
            Outcome::Conflict
        } else {
            Outcome::Ok
        }
    }

    fn store(&mut self, write: &Write<'_>, value: Value<'a>) -> Result<()> {
        let authority = write.authority;
        self.cache.changes.note(self.key, self.now);
        match authority {
            // A load that got its token earlier may still have the later view.
            Authority::Token(_) if write.backdate.is_some() => {
                self.loads.fence_through(first_token_at(value.loaded_at))
            }
            Authority::Token(token) => self.loads.fence_through(token),
            Authority::Put(_) | Authority::VersionAlone | Authority::Force => self.loads.overtake(Strength::Hard),
        }
        let remember_until = self.now + self.cache.settings.remember;
        if let Err(error) = self.check_memory() {
            // The old value must not outlive a newer one that did not fit.
            self.entry.drop_value(remember_until);
            self.event = Some(Event::Invalidate);
            return Err(error);
        }

        let entry = &mut self.entry;
        if authority == Authority::Force {
            entry.remembered = None;
        } else if value.version.is_none() {
            entry.remember(None, remember_until.max(value.gone_at));
        } else {
            entry.remembered.take_if(|old| old.until <= value.gone_at && old.announced_until <= self.now);
            if let Some(old) = entry.remembered {
                entry.remember(value.version, old.until);
            }
        }
        // A load that a SOFT invalidation overtook does not show that its version is still the source's.
        entry.superseded &= value.version.is_none() || value.condition == Condition::Stale;
        entry.value = Some(value);
        self.loads.mark_new_value();
        self.loads.close();
        (self.has_new_bytes, self.event) = (true, Some(Event::Set));
        Ok(())
    }
}

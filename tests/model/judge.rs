//! What the promises demand of one key, worked out from what clients did and saw. It knows nothing of the rules' state.
//!
//! Every action has a millisecond of its own, so times order them.

use cacheaside::cache::{ClientId, Instant, Millis, Outcome, Status, Strength, Token, Version};

use crate::server::Reply;

pub const TTL: Millis = 150;
pub const REMEMBER: Millis = 300;
pub const BACKOFF: Millis = 10;
const OPEN: Millis = 1000;

/// The promise that was broken, and how.
pub type Verdict = Result<(), (&'static str, String)>;

pub fn require(holds: bool, promise: &'static str, detail: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err((promise, detail())) }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Means {
    Command,
    /// A command of the transaction with this number.
    Transaction(u64),
    Delete,
    PurgeTag,
    PurgePrefix,
}

#[derive(Clone, Copy, Debug)]
pub struct Invalidated {
    pub at: Instant,
    pub strength: Strength,
    pub version: Option<Version>,
    pub means: Means,
}

#[derive(Clone, Debug)]
pub struct Load {
    pub token: Token,
    pub client: ClientId,
    pub began: Instant,
    pub runs_until: Instant,
    pub is_bound: bool,
    /// The version that its `miss` named.
    pub floor: Option<Version>,
    /// When its view of the source began and the version that it shows, if that was before the token.
    pub view: Option<(Instant, u64)>,
    /// Something has happened that entitles the rules to fence it.
    pub may_be_fenced: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Waiting {
    pub client: ClientId,
    pub arrived: Instant,
    pub lease: Millis,
    pub is_bound: bool,
}

#[derive(Default)]
pub struct Ledger {
    pub invalidations: Vec<Invalidated>,
    pub loads: Vec<Load>,
    pub waiting: Vec<Waiting>,
    pub holds: Vec<(Token, Instant)>,
    /// A version that the key must know of, and until when.
    pub known: Option<(Version, Instant)>,
    /// The same, counting only those that an invalidation announced.
    pub announced: Option<(Version, Instant)>,
    /// An evicted hold may last until then, even if it is ended.
    pub may_be_held_until: Instant,
    /// When it last lost or was not told of a version, which makes an earlier tokenless write unsafe.
    pub blind_at: Instant,
    /// When it changed in a way that fences others' puts, and by what.
    pub changes: Vec<(Instant, Means)>,
    pub may_be_open_until: Instant,
    pub surely_open_until: Instant,
    may_back_off_until: Instant,
}

impl Ledger {
    pub fn may_fence(&mut self) {
        self.loads.iter_mut().for_each(|load| load.may_be_fenced = true);
    }

    pub fn invalidated(&mut self, invalidated: Invalidated) {
        if invalidated.strength == Strength::Hard {
            self.may_fence();
        }
        if let Some(version) = invalidated.version {
            self.learn(version, invalidated.at + REMEMBER, invalidated.at);
            self.announced = Some((version, invalidated.at + REMEMBER));
        } else {
            self.blind_at = invalidated.at;
            self.value_dropped(invalidated.at);
        }
        self.changes.push((invalidated.at, invalidated.means));
        self.invalidations.push(invalidated);
    }

    /// A version outlasts its value only by `REMEMBER`.
    pub fn value_dropped(&mut self, now: Instant) {
        self.known.iter_mut().for_each(|(_, until)| *until = (now + REMEMBER).min(*until));
    }

    /// Loaders carry on, with tokens that the server no longer knows.
    pub fn lost_leases(&mut self, now: Instant) {
        self.may_fence();
        self.waiting.clear();
        self.surely_open_until = now;
        self.changes.push((now, Means::Command));
        for load in &mut self.loads {
            (load.client, load.runs_until, load.is_bound) = (ClientId(0), load.runs_until.min(now), false);
        }
    }

    fn learn(&mut self, version: Version, until: Instant, now: Instant) {
        if self.known.is_none_or(|(known, until)| known <= version || until <= now) {
            self.known = Some((version, until));
        }
    }

    /// The entry is gone, with its holds and versions.
    pub fn lost_entry(&mut self, now: Instant) {
        self.may_fence();
        self.holds.clear();
        self.changes.push((now, Means::Delete));
        (self.known, self.announced) = (None, None);
        self.blind_at = now;
    }

    /// The entry is gone, but not its holds or an announced version.
    pub fn evicted(&mut self, now: Instant) {
        self.may_fence();
        self.may_be_held_until = self.holds.iter().map(|(_, until)| *until).fold(self.may_be_held_until, Instant::max);
        self.known = self.announced;
        self.blind_at = now;
    }

    /// The entry is back to how it was then, so the value may be served again, as stale.
    pub fn lost_invalidations(&mut self, since: Instant, survives: impl Fn(Means) -> bool) {
        for lost in self.invalidations.iter_mut().filter(|lost| lost.at >= since && !survives(lost.means)) {
            lost.strength = Strength::Soft;
        }
    }

    /// Promises 1 and 2. A value is the time at which its load began and, for a put, its transaction's number.
    pub fn check_value(&self, reply: &Reply, arrived: Instant, now: Instant, is_from_filter: bool) -> Verdict {
        let Some(age) = reply.age else { return Ok(()) };
        let word = |nth| Some(u64::from_le_bytes(reply.value.as_ref()?.chunks(8).nth(nth)?.try_into().unwrap()));
        let (began, put_by) = (Instant(word(0).unwrap_or(now.0 - age)), word(1).map(Means::Transaction));
        let dated = if put_by.is_some() { began } else { Instant(now.0 - age) };
        for invalidated in self.invalidations.iter().rev().take_while(|invalidated| invalidated.at > began) {
            let is_excused = invalidated.at > arrived
                || Some(invalidated.means) == put_by
                || (invalidated.version.is_some() && reply.version >= invalidated.version)
                || (invalidated.strength == Strength::Soft && reply.status == Status::Stale)
                || (is_from_filter && matches!(invalidated.means, Means::Delete | Means::PurgeTag));
            require(is_excused, "no stale fill", || format!("{reply:?} loaded at {began:?}, after {invalidated:?}"))?;
        }
        require(reply.status != Status::Hit || arrived.since(dated) <= TTL, "bounded age", || format!("{reply:?}"))
    }

    /// Promise 3.
    pub fn granted(&mut self, mut load: Load, is_refresh: bool) -> Verdict {
        load.may_be_fenced |= load.began < self.may_be_held_until || load.view.is_some();
        let live = self.live(load.began);
        let may_join = load.runs_until == load.began || (load.began < self.may_be_open_until && !is_refresh);
        require(live.is_none() || may_join, "one load", || format!("{load:?} beside {live:?}"))?;
        self.loads.push(load);
        Ok(())
    }

    /// RELEASE ALL.
    pub fn released_all(&mut self, load: &Load, now: Instant) {
        if now < load.runs_until {
            self.may_be_open_until = now + OPEN;
            if !load.may_be_fenced && self.may_back_off_until <= now {
                self.surely_open_until = now + OPEN;
            }
        }
    }

    pub fn failed(&mut self, load: &Load, now: Instant) {
        (self.surely_open_until, self.may_back_off_until) = (now, now + BACKOFF);
        if now < load.runs_until && !load.may_be_fenced {
            self.may_be_open_until = now;
        }
    }

    /// A put is fenced by what others did since its view began, and by nothing else, unless the server `may_have_forgotten`.
    pub fn check_put(&self, by: Means, began: Instant, outcome: Outcome, may_have_forgotten: bool) -> Verdict {
        let by_others = self.changes.iter().filter(|(_, means)| *means != by);
        let latest = by_others.map(|(at, _)| *at).max().unwrap_or_default();
        let has_cause = may_have_forgotten || !self.holds.is_empty() || began <= latest.max(self.may_be_held_until);
        match outcome {
            Outcome::Fenced => require(has_cause, "progress", || format!("the put of {by:?} was fenced for nothing")),
            _ => require(latest <= began, "no stale fill", || format!("{by:?} of {began:?} missed {latest:?}")),
        }
    }

    /// Promise 5, and that nothing is stored under a hold. `load` is `None` for a write without a token.
    pub fn wrote(&mut self, load: Option<&Load>, version: Option<Version>, outcome: Outcome, now: Instant) -> Verdict {
        if outcome != Outcome::Ok {
            return Ok(());
        }
        require(self.holds.is_empty(), "no stale fill", || "stored under a hold".into())?;
        (self.may_be_open_until, self.surely_open_until) = (now, now);
        for older in self.loads.iter_mut().filter(|other| load.is_none_or(|load| other.token < load.token)) {
            older.may_be_fenced = true;
        }
        let Some(version) = version else { return Ok(()) };
        let known = self.known.filter(|(_, until)| now < *until);
        require(known.is_none_or(|(known, _)| version >= known), "versions never go back", || {
            format!("{version:?} after {known:?}")
        })?;
        self.learn(version, now + TTL, now);
        Ok(())
    }

    /// A lease that is surely live.
    pub fn live(&self, now: Instant) -> Option<&Load> {
        self.loads.iter().find(|load| !load.may_be_fenced && now < load.runs_until)
    }

    pub fn running(&self, now: Instant) -> usize {
        self.loads.iter().filter(|load| now < load.runs_until).count()
    }
}

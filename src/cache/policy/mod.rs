//! Policies: the defaults for keys under a prefix, read from JSON.

mod json;

use std::cell::Cell;
use std::rc::Rc;

use serde_json::Value as Json;
use serde_json::value::RawValue;

use crate::cache::error::{Error, Result, check_prefix, quoted, refuse};
use crate::cache::follow::Bound;
use crate::cache::limits::{self, HOUR, TEN_YEARS};
use crate::cache::loads::{Limits, Pool};
use crate::cache::maps::NameMap;
use crate::cache::policy::json::Object;
use crate::cache::stats::{Counter, Counters, PolicyStats};
use crate::cache::types::Millis;

const FIELDS: &str =
    "ttl-ms, null-ttl-ms, grace-ms, jitter-percent, lease-ms, backoff-ms, max-loads, max-refreshes, max-lag-ms, bypass";

#[derive(Clone)]
pub struct Policy {
    pub prefix: Rc<[u8]>,
    pub ttl: Millis,
    pub null_ttl: Millis,
    pub grace: Millis,
    pub jitter_percent: u64,
    pub lease: Millis,
    pub backoff: Millis,
    pub limits: Limits,
    max_lag: Option<Millis>,
    pub bypass: bool,
    pub stats: Rc<PolicyStats>,
    /// The pools for loads and refreshes that this prefix would set. They last through a change of policies, so that
    /// running loads still count.
    own_pools: [Rc<Pool>; 2],
}

impl Policy {
    #[inline]
    pub fn bound(&self) -> Option<Bound> {
        self.max_lag.map(|max_lag| Bound { max_lag, grace: self.grace })
    }
}

/// One prefix's checked fields.
#[derive(Default)]
struct Fields {
    ttl: Option<Millis>,
    null_ttl: Option<Millis>,
    grace: Option<Millis>,
    jitter_percent: Option<u64>,
    lease: Option<Millis>,
    backoff: Option<Millis>,
    /// `Some(None)` lifts a shorter prefix's limit.
    max_loads: Option<Option<u64>>,
    max_refreshes: Option<Option<u64>>,
    max_lag: Option<Option<Millis>>,
    bypass: Option<bool>,
}

impl Fields {
    fn parse(prefix: &str, fields: &Object<Json>) -> Result<Self> {
        check_prefix(prefix.as_bytes())?;
        let prefix = quoted(prefix.as_bytes());
        if let Some(name) = fields.repeated() {
            refuse!("{} is given twice in policy {prefix}", quoted(name.as_bytes()));
        }
        let mut parsed = Self::default();
        for (name, json) in &fields.0 {
            let number = |least: u64, most: u64| match json.as_u64() {
                Some(number) if (least..=most).contains(&number) => Ok(Some(number)),
                _ => refuse!("{name} of policy {prefix} must be a whole number from {least} to {most}, without quotes"),
            };
            let limit = |least, most| if json.is_null() { Ok(None) } else { number(least, most) };
            match name.as_str() {
                "ttl-ms" => parsed.ttl = number(1, TEN_YEARS)?,
                "null-ttl-ms" => parsed.null_ttl = number(1, TEN_YEARS)?,
                "grace-ms" => parsed.grace = number(0, TEN_YEARS)?,
                "jitter-percent" => parsed.jitter_percent = number(0, 100)?,
                "lease-ms" => parsed.lease = number(0, HOUR)?,
                "backoff-ms" => parsed.backoff = number(0, HOUR)?,
                "max-loads" => parsed.max_loads = Some(limit(0, u32::MAX.into())?),
                "max-refreshes" => parsed.max_refreshes = Some(limit(0, u32::MAX.into())?),
                "max-lag-ms" => parsed.max_lag = Some(limit(1, TEN_YEARS)?),
                "bypass" if json.is_boolean() => parsed.bypass = json.as_bool(),
                "bypass" => refuse!("bypass of policy {prefix} must be true or false, without quotes"),
                _ => refuse!("unknown field {} in policy {prefix}; the fields are {FIELDS}", quoted(name.as_bytes())),
            }
        }
        Ok(parsed)
    }

    /// Overrides what `policy` took from a shorter prefix.
    fn apply(&self, policy: &mut Policy) {
        policy.ttl = self.ttl.unwrap_or(policy.ttl);
        policy.null_ttl = self.null_ttl.unwrap_or(policy.null_ttl);
        policy.grace = self.grace.unwrap_or(policy.grace);
        policy.jitter_percent = self.jitter_percent.unwrap_or(policy.jitter_percent);
        policy.lease = self.lease.unwrap_or(policy.lease);
        policy.backoff = self.backoff.unwrap_or(policy.backoff);
        policy.max_lag = self.max_lag.unwrap_or(policy.max_lag);
        policy.bypass = self.bypass.unwrap_or(policy.bypass);
        let [loads, refreshes] = &policy.own_pools;
        let limited =
            |pool: &Rc<Pool>, limit: Option<u64>| limit.map(|limit| pool.set_limit(limit)).map(|()| pool.clone());
        if let Some(limit) = self.max_loads {
            policy.limits.loads = limited(loads, limit);
        }
        if let Some(limit) = self.max_refreshes {
            policy.limits.refreshes = Some(limited(refreshes, limit));
        }
    }
}

/// Checked policies, sorted so that a prefix comes after those that it starts with. The first is `""`.
pub struct PolicySet(Vec<(String, Fields)>);

impl PolicySet {
    pub fn parse(text: &[u8]) -> Result<Self> {
        // A file saved on Windows may start with a byte-order mark.
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        let prefixes: Object<&RawValue> = if text.trim_ascii().is_empty() {
            Object(Vec::new())
        } else {
            serde_json::from_slice(text).map_err(|error| {
                let error = error.to_string();
                Error::Refused(format!(
                    "policies must be a JSON object (in redis.conf, one line in single quotes): {}",
                    error.escape_debug()
                ))
            })?
        };
        if prefixes.0.len() > limits::POLICIES {
            refuse!("more policies than the limit of {}", limits::POLICIES);
        }
        if let Some(prefix) = prefixes.repeated() {
            refuse!("policy {} is given twice: put all its fields in one block", quoted(prefix.as_bytes()));
        }
        let parse = |(prefix, fields): (String, &RawValue)| match serde_json::from_str(fields.get()) {
            Ok(fields) => Fields::parse(&prefix, &fields).map(|fields| (prefix, fields)),
            Err(_) => {
                let prefix = quoted(prefix.as_bytes());
                refuse!("policy {prefix} must be an object of fields, as in {{\"user:\":{{\"ttl-ms\":60000}}}}")
            }
        };
        let mut set = prefixes.0.into_iter().map(parse).collect::<Result<Vec<_>>>()?;
        if set.iter().all(|(prefix, _)| !prefix.is_empty()) {
            set.push(Default::default());
        }
        set.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(Self(set))
    }
}

/// All that a hit needs of its policy. Side by side, a thousand of these stay in the CPU's cache.
pub struct HotPolicy {
    /// `bypass` or `max-lag-ms`.
    pub has_conditions: bool,
    /// Not yet in the policy's stats.
    pub hits: Cell<u64>,
}

#[derive(Default)]
pub struct Policies {
    pub all: Vec<Rc<Policy>>,
    pub hot: Vec<HotPolicy>,
    index: NameMap<usize>,
}

impl Policies {
    /// A prefix that is in both the old and the new set keeps its counters and its running loads.
    pub fn replace(&mut self, set: &PolicySet, totals: &Rc<Counters>) {
        self.count_hits();
        let old = std::mem::take(self);
        for (prefix, fields) in &set.0 {
            let prefix: Rc<[u8]> = prefix.as_bytes().into();
            let (stats, own_pools) = match old.index.get(&prefix).map(|index| &old.all[*index]) {
                Some(old) => (old.stats.clone(), old.own_pools.clone()),
                None => (Rc::new(PolicyStats::new(totals)), [Rc::default(), Pool::for_refreshes(0)]),
            };
            let mut policy = match self.all.get(self.index_of(&prefix)) {
                Some(shorter) => Policy { prefix, stats, own_pools, ..Policy::clone(shorter) },
                None => Policy {
                    prefix,
                    ttl: 300_000,
                    null_ttl: 30_000,
                    grace: 0,
                    jitter_percent: 10,
                    lease: 10_000,
                    backoff: 250,
                    limits: Limits::default(),
                    max_lag: None,
                    bypass: false,
                    stats,
                    own_pools,
                },
            };
            fields.apply(&mut policy);
            self.index.insert(&policy.prefix, self.all.len());
            let has_conditions = policy.bypass || policy.max_lag.is_some();
            self.hot.push(HotPolicy { has_conditions, hits: Cell::new(0) });
            self.all.push(Rc::new(policy));
        }
    }

    pub fn count_hits(&self) {
        for (hot, policy) in self.hot.iter().zip(&self.all).filter(|(hot, _)| hot.hits.get() > 0) {
            policy.stats.add(Counter::Hit, hot.hits.take() as i64);
        }
    }

    /// The policy of the longest prefix that matches.
    #[inline]
    pub fn index_of(&self, key: &[u8]) -> usize {
        if self.all.len() == 1 { 0 } else { self.index.prefixes_of(key).last().copied().unwrap_or(0) }
    }
}

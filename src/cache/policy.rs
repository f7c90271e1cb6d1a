//! Policies: the defaults for keys under a prefix, read from JSON.

use std::cell::Cell;
use std::rc::Rc;

use serde_json::{Map, Value as Json};

use super::error::{Error, Result, check_prefix, quoted, refuse};
use super::limits::{self, HOUR, TEN_YEARS};
use super::maps::NameMap;
use super::pool::Pool;
use super::stats::{Counter, Counters, Tally};
use super::types::Millis;

const FIELDS: &str =
    "ttl-ms, null-ttl-ms, grace-ms, jitter-percent, lease-ms, backoff-ms, max-loads, max-refreshes, bypass";
const DEFAULT_MAX_REFRESHES: u64 = 64;

#[derive(Clone)]
pub struct Policy {
    pub prefix: Rc<[u8]>,
    pub ttl: Millis,
    pub null_ttl: Millis,
    pub grace: Millis,
    pub jitter_percent: u64,
    pub lease: Millis,
    pub backoff: Millis,
    /// Shared with the shorter prefix that set it, if this one did not.
    pub loads: Option<Rc<Pool>>,
    pub refreshes: Option<Rc<Pool>>,
    pub bypass: bool,
    pub tally: Rc<Tally>,
    /// The pools for loads and refreshes that this prefix would set. They last through a change of policies, so that
    /// running loads still count.
    own_pools: [Rc<Pool>; 2],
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
    bypass: Option<bool>,
}

impl Fields {
    fn parse(prefix: &str, fields: &Json) -> Result<Self> {
        check_prefix(prefix.as_bytes())?;
        let prefix = quoted(prefix.as_bytes());
        let Json::Object(fields) = fields else {
            refuse!("policy {prefix} must be an object of fields, as in {{\"user:\":{{\"ttl-ms\":60000}}}}");
        };
        let mut parsed = Self::default();
        for (name, json) in fields {
            let number = |least: u64, most: u64| match json.as_u64() {
                Some(number) if (least..=most).contains(&number) => Ok(Some(number)),
                _ => refuse!("{name} of policy {prefix} must be a whole number from {least} to {most}, without quotes"),
            };
            let limit = || if json.is_null() { Ok(None) } else { number(0, u32::MAX.into()) };
            match name.as_str() {
                "ttl-ms" => parsed.ttl = number(1, TEN_YEARS)?,
                "null-ttl-ms" => parsed.null_ttl = number(1, TEN_YEARS)?,
                "grace-ms" => parsed.grace = number(0, TEN_YEARS)?,
                "jitter-percent" => parsed.jitter_percent = number(0, 100)?,
                "lease-ms" => parsed.lease = number(0, HOUR)?,
                "backoff-ms" => parsed.backoff = number(0, HOUR)?,
                "max-loads" => parsed.max_loads = Some(limit()?),
                "max-refreshes" => parsed.max_refreshes = Some(limit()?),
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
        policy.bypass = self.bypass.unwrap_or(policy.bypass);
        let limits = [(self.max_loads, &mut policy.loads), (self.max_refreshes, &mut policy.refreshes)];
        for ((limit, pool), own) in limits.into_iter().zip(&policy.own_pools) {
            if let Some(limit) = limit {
                *pool = limit.map(|limit| {
                    own.limit.set(limit);
                    own.clone()
                });
            }
        }
    }
}

/// Checked policies, sorted so that a prefix comes after those that it starts with. The first is `""`.
pub struct PolicySet(Vec<(String, Fields)>);

impl PolicySet {
    pub fn parse(text: &[u8]) -> Result<Self> {
        // A file saved on Windows may start with a byte-order mark.
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        let mut prefixes: Map<String, Json> = if text.trim_ascii().is_empty() {
            Map::new()
        } else {
            serde_json::from_slice(text).map_err(|error| {
                let error = error.to_string();
                Error::Refused(format!(
                    "policies must be a JSON object (in redis.conf, one line in single quotes): {}",
                    error.escape_debug()
                ))
            })?
        };
        if prefixes.len() > limits::POLICIES {
            refuse!("more policies than the limit of {}", limits::POLICIES);
        }
        prefixes.entry("").or_insert_with(|| Map::new().into());
        let parse = |(prefix, fields): (String, Json)| Fields::parse(&prefix, &fields).map(|fields| (prefix, fields));
        let mut set = prefixes.into_iter().map(parse).collect::<Result<Vec<_>>>()?;
        set.sort_by(|a, b| a.0.cmp(&b.0));
        set[0].1.max_refreshes.get_or_insert(Some(DEFAULT_MAX_REFRESHES));
        Ok(Self(set))
    }
}

/// All that a hit needs of its policy. Side by side, a thousand of these stay in the CPU's cache.
pub struct Gate {
    pub bypass: bool,
    /// Not yet in the policy's tally.
    pub hits: Cell<u64>,
}

#[derive(Default)]
pub struct Policies {
    pub all: Vec<Rc<Policy>>,
    pub gates: Vec<Gate>,
    index: NameMap<usize>,
}

impl Policies {
    /// A prefix that is in both the old and the new set keeps its counters and its running loads.
    pub fn replace(&mut self, set: &PolicySet, totals: &Rc<Counters>) {
        self.tally_hits();
        let old = std::mem::take(self);
        for (prefix, fields) in &set.0 {
            let prefix: Rc<[u8]> = prefix.as_bytes().into();
            let (tally, own_pools) = match old.index.get(&prefix).map(|index| &old.all[*index]) {
                Some(old) => (old.tally.clone(), old.own_pools.clone()),
                None => (Rc::new(Tally::new(totals)), Default::default()),
            };
            let mut policy = match self.all.get(self.index_of(&prefix)) {
                Some(shorter) => Policy { prefix, tally, own_pools, ..Policy::clone(shorter) },
                None => Policy {
                    prefix,
                    ttl: 300_000,
                    null_ttl: 30_000,
                    grace: 0,
                    jitter_percent: 10,
                    lease: 10_000,
                    backoff: 250,
                    loads: None,
                    refreshes: None,
                    bypass: false,
                    tally,
                    own_pools,
                },
            };
            fields.apply(&mut policy);
            self.index.insert(&policy.prefix, self.all.len());
            self.gates.push(Gate { bypass: policy.bypass, hits: Cell::new(0) });
            self.all.push(Rc::new(policy));
        }
    }

    pub fn tally_hits(&self) {
        for (gate, policy) in self.gates.iter().zip(&self.all).filter(|(gate, _)| gate.hits.get() > 0) {
            policy.tally.add(Counter::Hit, gate.hits.take() as i64);
        }
    }

    /// The policy of the longest prefix that matches.
    #[inline]
    pub fn index_of(&self, key: &[u8]) -> usize {
        if self.all.len() == 1 { 0 } else { self.index.prefixes_of(key).next().copied().unwrap_or(0) }
    }
}

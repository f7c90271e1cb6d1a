//! What INSPECT, LEASES, STATS, FILTER LIST, FOLLOW LIST, NEAR LIST and INFO show. Nothing here changes anything that a reader could see.

use serde_json::{Value as Json, json};

use crate::cache::Cache;
use crate::cache::entry::layout::EntryBytes;
use crate::cache::filter::Filter;
use crate::cache::policy::Policy;
use crate::cache::types::{Db, Instant, Key, Token};

pub enum Report<'a> {
    Nil,
    Int(u64),
    Real(f64),
    /// A token or version. It is sent as text, because JavaScript and Lua round big integers.
    Number(u64),
    Bytes(&'a [u8]),
    Text(String),
    List(Vec<Self>),
    Map(Vec<(&'a [u8], Self)>),
}

impl<'a> Report<'a> {
    pub(super) fn map(fields: impl IntoIterator<Item = (&'static str, Self)>) -> Self {
        Self::Map(fields.into_iter().map(|(name, report)| (name.as_bytes(), report)).collect())
    }

    fn word(word: &'static str) -> Self {
        Self::Bytes(word.as_bytes())
    }

    pub(super) fn maybe<T>(item: Option<T>, show: impl FnOnce(T) -> Self) -> Self {
        item.map_or(Self::Nil, show)
    }

    /// Bytes that are not UTF-8 become `{"hex": ...}`.
    pub fn to_json(&self) -> Json {
        match self {
            Self::Nil => Json::Null,
            Self::Int(number) => json!(number),
            Self::Real(number) => json!(number),
            Self::Number(number) => json!(number.to_string()),
            Self::Bytes(bytes) => {
                str::from_utf8(bytes).map_or_else(|_| json!({ "hex": hex::encode(bytes) }), Json::from)
            }
            Self::Text(text) => json!(text),
            Self::List(items) => items.iter().map(Self::to_json).collect(),
            Self::Map(fields) => {
                fields.iter().map(|(name, report)| (String::from_utf8_lossy(name), report.to_json())).collect()
            }
        }
    }
}

impl Cache {
    pub fn inspect<'a>(
        &'a mut self,
        key: Key<'_>,
        stored: Option<EntryBytes<&'a mut [u8]>>,
        now: Instant,
    ) -> Option<Report<'a>> {
        let (stored, policy) = self.check_entry(key, stored);
        let loads = self.loads.view(key);
        if stored.is_none() && loads.is_none() {
            return None;
        }

        let (mut entry, loads) = (stored.and_then(EntryBytes::entry).unwrap_or_default(), loads.unwrap_or_default());
        let is_unfenced =
            entry.age(now, self.settings.remember).is_none() && stored.is_some_and(|stored| stored.is_leased());
        let live = loads.live.filter(|_| is_unfenced).and_then(|token| self.describe_lease(token, now));
        let (value, remembered) = (entry.value, entry.remembered);

        let policy = &self.policies.all[policy];
        let freshness = value.map(|value| self.freshness(key, policy, &value, now));
        let state = match freshness {
            None => "empty",
            Some(freshness) if freshness.left > 0 => "fresh",
            Some(freshness) if freshness.is_served => "stale",
            Some(_) => "withheld",
        };
        let lag = value.filter(|_| policy.bound().is_some()).map(|value| self.followers.lag(key, &value, now));
        let holds = entry.holds.iter().map(|hold| {
            Report::map([("token", Report::Number(hold.token.0)), ("left_ms", Report::Int(hold.until.since(now)))])
        });
        Some(Report::map([
            ("state", Report::word(state)),
            ("value", Report::maybe(value.and_then(|value| value.bytes), Report::Bytes)),
            ("version", Report::maybe(value.and_then(|value| value.version), |version| Report::Number(version.0))),
            ("age_ms", Report::maybe(value, |value| Report::Int(now.since(value.loaded_at)))),
            ("ttl_ms", Report::maybe(value, |value| Report::Int(value.ttl))),
            ("fresh_left_ms", Report::maybe(freshness, |freshness| Report::Int(freshness.left))),
            ("gone_in_ms", Report::maybe(value, |value| Report::Int(value.gone_at.since(now)))),
            ("load_ms", Report::maybe(value, |value| Report::Int(value.load_took))),
            ("tags", Report::List(value.iter().flat_map(|value| value.tags.iter()).map(Report::Bytes).collect())),
            ("remembered_version", Report::maybe(remembered, |remembered| Report::Number(remembered.version.0))),
            ("remembered_left_ms", Report::maybe(remembered, |remembered| Report::Int(remembered.until.since(now)))),
            ("version_required", Report::Int(entry.floor(now).required.into())),
            ("holds", Report::List(holds.collect())),
            ("lease", live.unwrap_or(Report::Nil)),
            ("tokens", Report::Int(loads.tokens as u64)),
            ("waiters", Report::Int(loads.waiters as u64)),
            ("backoff_left_ms", Report::Int(loads.backoff_until.since(now))),
            ("open_left_ms", Report::Int(loads.open_until.since(now))),
            ("policy", Report::Bytes(&policy.prefix)),
            ("lag_ms", Report::maybe(lag, Report::Int)),
        ]))
    }

    fn describe_lease(&self, token: Token, now: Instant) -> Option<Report<'static>> {
        let lease = self.loads.lease(token).filter(|lease| now < lease.deadline)?;
        Some(Report::map([
            ("token", Report::Number(token.0)),
            ("age_ms", Report::Int(now.since(lease.granted_at))),
            ("left_ms", Report::Int(lease.deadline.since(now))),
            ("client", Report::Int(lease.client.0)),
        ]))
    }

    /// Loads that have not ended, the overdue among them, oldest first.
    pub fn list_leases(
        &self,
        prefix: Key<'_>,
        count: usize,
        may_see: impl Fn(&[u8]) -> bool,
        now: Instant,
    ) -> Report<'_> {
        let is_wanted = |key: Key<'_>| key.db == prefix.db && key.name.starts_with(prefix.name) && may_see(key.name);
        let rows = self.loads.unfinished().filter(|lease| is_wanted(lease.key)).take(count).map(|lease| {
            let waiters = self.loads.view(lease.key).unwrap_or_default().waiters as u64;
            Report::List(vec![
                Report::Bytes(lease.key.name),
                Report::Int(now.since(lease.granted_at)),
                Report::Int(lease.client.0),
                Report::Int(waiters),
            ])
        });
        Report::List(rows.collect())
    }

    /// The policies under a prefix or, if there are none, the one over it.
    pub fn stats(&self, prefix: &[u8], now: Instant) -> Report<'_> {
        self.policies.count_hits();
        let mut policies: Vec<&Policy> = self
            .policies
            .all
            .iter()
            .filter(|policy| policy.prefix.starts_with(prefix))
            .map(|policy| &**policy)
            .collect();
        if policies.is_empty() {
            policies.push(&self.policies.all[self.policies.index_of(prefix)]);
        }
        let counters = |policy: &Policy| {
            Report::map(policy.stats.own.fields(now).into_iter().map(|(name, count)| (name, Report::Int(count))))
        };
        Report::Map(policies.into_iter().map(|policy| (&*policy.prefix, counters(policy))).collect())
    }

    pub fn list_filters(&self, db: Db, may_see: impl Fn(&[u8]) -> bool, now: Instant) -> Report<'_> {
        let filters = self.filters.all.iter().filter(|(_, filter)| filter.db == db && may_see(&filter.prefix));
        Report::List(filters.map(|(id, filter)| self.describe_filter(*id, filter, now)).collect())
    }

    fn describe_filter<'f>(&self, id: Token, filter: &'f Filter, now: Instant) -> Report<'f> {
        let bloom = filter.bloom_at(now);
        let state = match (bloom, filter.expires_at) {
            (Err(_), _) => "stopped",
            (Ok(_), None) => "building",
            (Ok(_), Some(_)) => "answering",
        };
        Report::map([
            ("prefix", Report::Bytes(&filter.prefix)),
            ("id", Report::Number(id.0)),
            ("state", Report::word(state)),
            ("stopped_by", Report::maybe(bloom.err(), |stop| Report::word(stop.word()))),
            ("capacity", Report::Int(filter.capacity)),
            ("bytes", Report::Int(bloom.map_or(0, |bloom| bloom.bytes() as u64))),
            ("fill", Report::maybe(bloom.ok(), |bloom| Report::Real(bloom.fill()))),
            ("error_rate", Report::maybe(bloom.ok(), |bloom| Report::Real(bloom.error_rate()))),
            ("age_ms", Report::Int(now.since(filter.began_at))),
            ("left_ms", Report::maybe(filter.expires_at.filter(|_| bloom.is_ok()), |end| Report::Int(end.since(now)))),
            ("slots_missed", Report::Int(self.slots_missed(filter) as u64)),
        ])
    }

    /// Those whose every prefix may be seen.
    pub fn list_followers(&self, db: Db, may_see: impl Fn(&[u8]) -> bool, now: Instant) -> Report<'_> {
        let seen = self.followers.iter().filter(|(key, follower)| key.db == db && follower.prefixes().all(&may_see));
        let rows = seen.map(|(key, follower)| {
            Report::map([
                ("name", Report::Bytes(key.name)),
                ("prefixes", Report::List(follower.prefixes().map(Report::Bytes).collect())),
                ("checkpoint", Report::maybe(follower.checkpoint(), Report::Bytes)),
                ("lag-ms", Report::maybe(follower.instant(), |at| Report::Int(now.since(at)))),
                ("owner", Report::maybe(follower.owner(), |(owner, _)| Report::Bytes(owner))),
            ])
        });
        Report::List(rows.collect())
    }

    /// Without their ids, by which they could be closed.
    pub fn list_watchers(&self, db: Db, now: Instant) -> Report<'_> {
        let rows = self.near.list(db, now).map(|watcher| {
            Report::map([
                ("name", Report::Bytes(&watcher.owner.name)),
                ("address", Report::Bytes(watcher.owner.address.as_bytes())),
                ("client", Report::Int(watcher.client.0)),
                ("idle_ms", Report::Int(watcher.idle)),
                ("lease_left_ms", Report::Int(watcher.lease_left)),
                ("behind", Report::Int(watcher.is_behind.into())),
            ])
        });
        Report::List(rows.collect())
    }

    /// No follower reports to a replica, so none is late there.
    pub fn lag_totals(&self, is_primary: bool, now: Instant) -> [(&'static str, u64); 2] {
        let bounded = self.policies.all.iter().filter_map(|policy| Some((&policy.prefix, policy.bound()?)));
        let lagging = bounded.filter(|(prefix, bound)| is_primary && self.followers.is_lagging(prefix, *bound, now));
        [
            ("follower_lag_ms", if is_primary { self.followers.longest_lag(now) } else { 0 }),
            ("policies_lagging", lagging.count() as u64),
        ]
    }

    pub fn totals(&self, now: Instant) -> Vec<(&'static str, u64)> {
        let committed = || self.filters.all.values().filter(|filter| filter.expires_at.is_some());
        let answering = committed().filter(|filter| filter.bloom_at(now).is_ok()).count();
        let tables = [
            ("lease_bytes", self.loads.bytes()),
            ("purge_bytes", self.purges.bytes()),
            ("filter_bytes", self.filters.bytes()),
            ("evicted_note_bytes", self.evicted.bytes()),
            ("journal_bytes", self.journal.bytes()),
            ("follower_bytes", self.followers.bytes()),
            ("near_bytes", self.near.bytes()),
        ];
        let gauges = [
            ("tokens", self.loads.tokens()),
            ("purges_remembered", self.purges.remembered()),
            ("sweep_pending", self.purges.wanted_sweep().is_some().into()),
            ("filters_answering", answering),
            ("filters_stopped", committed().count() - answering),
            ("policies", self.policies.all.len()),
            ("followers", self.followers.iter().count()),
            ("evicted_notes", self.evicted.count()),
            ("memory_bytes", tables.iter().map(|(_, bytes)| bytes).sum()),
        ];
        self.policies.count_hits();
        let mut fields = self.totals.fields(now);
        fields.extend([
            ("purges", self.purges_made),
            ("purges_dropped", self.purges_dropped),
            ("evicted_notes_merged", self.evicted.merges),
        ]);
        fields.extend(self.near.totals());
        fields.extend(self.buffers.totals(now));
        fields.extend(gauges.into_iter().chain(tables).map(|(name, gauge)| (name, gauge as u64)));
        fields
    }
}

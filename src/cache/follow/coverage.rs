//! Finds the followers over a key. A hit asks this, so it is one search of a sorted list, and allocates nothing.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::{Follower, Vouched};
use crate::cache::types::{Db, Instant, Key, OwnedKey};

const HEAD_BYTES: usize = 8;

/// A name's first bytes, as a number that sorts as they do. Most comparisons need no more.
#[inline(always)]
fn head_of(name: &[u8]) -> u64 {
    match name.first_chunk::<HEAD_BYTES>() {
        Some(head) => u64::from_be_bytes(*head),
        None => name.iter().rev().fold(0, |head, byte| head >> 8 | u64::from(*byte) << 56),
    }
}

struct Claim {
    head: u64,
    /// The bits of `head` that the prefix fills.
    mask: u64,
    prefix: Rc<[u8]>,
    vouched: Vouched,
    /// The nearest earlier claim that covers this one. It is another follower's.
    wider: Option<usize>,
}

impl Claim {
    #[inline(always)]
    fn covers(&self, name: &[u8], head: u64) -> bool {
        head & self.mask == self.head
            && name.len() >= self.prefix.len()
            && (self.prefix.len() <= HEAD_BYTES || name.starts_with(&self.prefix))
    }
}

/// One database's, sorted by prefix.
struct Claims(Vec<Claim>);

impl Claims {
    fn new(mut prefixes: Vec<(&Rc<[u8]>, &Vouched)>) -> Self {
        prefixes.sort_by_key(|(prefix, _)| *prefix);
        let mut claims = Self(Vec::with_capacity(prefixes.len()));
        for (prefix, vouched) in prefixes {
            let mask = head_of(&[0xff; HEAD_BYTES][..prefix.len().min(HEAD_BYTES)]);
            let wider = claims.narrowest_over(prefix);
            claims.0.push(Claim {
                head: head_of(prefix),
                mask,
                prefix: prefix.clone(),
                vouched: vouched.clone(),
                wider,
            });
        }
        claims
    }

    /// Whatever covers a name also covers the last prefix that sorts before it.
    #[inline(always)]
    fn narrowest_over(&self, name: &[u8]) -> Option<usize> {
        let head = head_of(name);
        let is_before = |claim: &Claim| if claim.head == head { *claim.prefix <= *name } else { claim.head < head };
        let mut index = self.0.partition_point(is_before).checked_sub(1)?;
        while !self.0[index].covers(name, head) {
            index = self.0[index].wider?;
        }
        Some(index)
    }

    #[inline(always)]
    fn over(&self, name: &[u8]) -> impl Iterator<Item = &Claim> {
        let claim = |index: usize| &self.0[index];
        std::iter::successors(self.narrowest_over(name).map(claim), move |narrower| narrower.wider.map(claim))
    }

    fn under(&self, prefix: &[u8]) -> impl Iterator<Item = &Claim> {
        let first = self.0.partition_point(|claim| *claim.prefix < *prefix);
        self.0[first..].iter().take_while(move |claim| claim.prefix.starts_with(prefix))
    }
}

#[derive(Default)]
pub(super) struct Coverage(Vec<(Db, Claims)>);

impl Coverage {
    pub fn of(followers: &BTreeMap<OwnedKey, Follower>) -> Self {
        let mut by_db = BTreeMap::<Db, Vec<_>>::new();
        for (name, follower) in followers {
            let mut widest: Vec<_> = follower.prefixes.iter().collect();
            // So no more claims cover a key than there are followers.
            widest.dedup_by(|(longer, _), (shorter, _)| longer.starts_with(shorter));
            by_db.entry(name.db).or_default().extend(widest);
        }
        Self(by_db.into_iter().map(|(db, prefixes)| (db, Claims::new(prefixes))).collect())
    }

    /// The instant of the follower that is furthest behind, of those over the key.
    #[inline(never)]
    pub fn vouched(&self, key: Key<'_>) -> Instant {
        let Some((_, claims)) = self.0.iter().find(|(db, _)| *db == key.db) else { return Instant::NEVER_SET };
        claims.over(key.name).map(|claim| claim.vouched.get()).min().unwrap_or(Instant::NEVER_SET)
    }

    /// The same of those over any key under the prefix, in any database.
    pub fn vouched_around(&self, prefix: &[u8]) -> Instant {
        let claims = self.0.iter().flat_map(|(_, claims)| claims.over(prefix).chain(claims.under(prefix)));
        claims.map(|claim| claim.vouched.get()).min().unwrap_or(Instant::NEVER_SET)
    }
}

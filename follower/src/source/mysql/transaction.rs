//! Where the log is within a transaction, and the changes of XA transactions, which wait for their commit.

use std::collections::{BTreeSet, HashMap};

use super::probe::{Barrier, GtidRange};
use crate::output::Output;
use crate::rules::{Changes, Rule};
use crate::source::Offset;

/// An XA transaction with more keys than this is kept as a purge of its tables.
const MAX_XA_BYTES: usize = 1 << 20;

/// Beyond this, prepared transactions are forgotten, and their commits purge everything.
const MAX_PREPARED_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    Outside,
    /// After its GTID. Unless BEGIN comes next, it is one statement.
    Announced,
    Begun,
}

#[derive(Default)]
pub struct Transaction {
    pub stage: Stage,
    /// Up to this one's GTID, if it has one.
    pub gtids: Option<GtidRange>,
    pub is_compressed: bool,
    has_barrier: bool,
    xa: Option<Xa>,
    prepared: HashMap<String, Xa>,
    prepared_bytes: usize,
}

#[derive(Default)]
struct Xa {
    xid: String,
    changes: Changes,
    rules: BTreeSet<usize>,
}

/// Where changes go, and the offset of the event that has them.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub output: &'a Output<Barrier>,
    pub rules: &'a [Rule],
    pub offset: Offset,
}

impl Transaction {
    /// Adds changes that concern at most the rules of these indexes.
    pub fn change(&mut self, target: Target<'_>, rules: &BTreeSet<usize>, add: impl FnOnce(&mut Changes)) {
        let Some(xa) = &mut self.xa else {
            if !std::mem::replace(&mut self.has_barrier, true) {
                target.output.wait_for(|barrier| barrier.add(target.offset, self.gtids.as_ref()));
            }
            return target.output.change(add);
        };
        add(&mut xa.changes);
        xa.rules.extend(rules);
        if xa.changes.bytes() > MAX_XA_BYTES {
            xa.changes = Changes::default();
            xa.rules.iter().for_each(|&rule| xa.changes.doubt(&target.rules[rule], "a large XA transaction"));
        }
    }

    pub fn doubt(&mut self, target: Target<'_>, rules: &BTreeSet<usize>, why: &str) {
        if !rules.is_empty() {
            self.change(target, rules, |changes| {
                rules.iter().for_each(|&rule| changes.doubt(&target.rules[rule], why))
            });
        }
    }

    pub fn doubt_all(&mut self, target: Target<'_>, why: &str) {
        self.doubt(target, &(0..target.rules.len()).collect(), why);
    }

    pub fn end(&mut self) {
        (self.stage, self.is_compressed, self.has_barrier, self.xa) = (Stage::Outside, false, false, None);
    }

    /// Some of its events are lost.
    pub fn abandon(&mut self, target: Target<'_>, why: &str) {
        self.xa = None;
        self.doubt_all(target, why);
        self.end();
    }

    pub fn start_xa(&mut self) {
        self.stage = Stage::Begun;
        self.xa = Some(Xa::default());
    }

    pub fn name_xa(&mut self, xid: String) {
        if let Some(xa) = &mut self.xa {
            xa.xid = xid;
        }
    }

    pub fn prepare_xa(&mut self) {
        if let Some(xa) = self.xa.take() {
            self.take_prepared(&xa.xid);
            if self.prepared_bytes < MAX_PREPARED_BYTES {
                self.prepared_bytes += xa.bytes();
                self.prepared.insert(xa.xid.clone(), xa);
            }
        }
    }

    /// Commits the XA transaction that is being read, in one phase.
    pub fn commit_own(&mut self, target: Target<'_>) {
        if let Some(xa) = self.xa.take().filter(|xa| !xa.rules.is_empty()) {
            self.change(target, &xa.rules, |changes| changes.append(xa.changes));
        }
    }

    pub fn commit_prepared(&mut self, target: Target<'_>, xid: &str) {
        match self.take_prepared(xid) {
            Some(xa) if xa.rules.is_empty() => return,
            Some(xa) => self.change(target, &xa.rules, |changes| changes.append(xa.changes)),
            None => self.doubt_all(target, "the commit of an XA transaction whose rows were not seen"),
        }
        target.output.wait_for(|barrier| barrier.add_xa_commit(xid));
    }

    pub fn roll_back_prepared(&mut self, xid: &str) {
        self.take_prepared(xid);
    }

    fn take_prepared(&mut self, xid: &str) -> Option<Xa> {
        self.prepared.remove(xid).inspect(|xa| self.prepared_bytes -= xa.bytes())
    }
}

impl Xa {
    fn bytes(&self) -> usize {
        size_of::<Self>() + 2 * self.xid.len() + self.changes.bytes()
    }
}

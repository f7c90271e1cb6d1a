//! Transactions that change a row, and put its new value.

use std::num::NonZeroU64;

use cacheaside::cache::*;

use super::{Sabotage, World};
use crate::judge::{Invalidated, Means, REMEMBER, Verdict};

pub(super) struct Transaction {
    pub row: usize,
    number: u64,
    /// Without it, the put is its only command.
    by: Option<Writer>,
    began: Instant,
    /// With how long after `began` it was taken, if that was later.
    mark: Option<(Token, Option<Millis>)>,
    after: Option<Token>,
    hold: Option<Token>,
    /// The version that it has committed.
    version: Option<u64>,
}

impl World {
    pub(super) fn advance_transaction(&mut self, row: usize) -> Verdict {
        if self.transactions.is_empty() || self.chance(10) {
            self.begin_transaction(row);
            return Ok(());
        }
        let mut transaction = self.transactions.swap_remove(self.random.usize(..self.transactions.len()));
        match (transaction.mark, transaction.version) {
            (Some(mark), Some(version)) => return self.put(&transaction, mark, version),
            (None, _) => transaction.mark = Some((self.mark(), Some(self.server.now.since(transaction.began)))),
            (_, None) => self.commit(&mut transaction),
        }
        self.transactions.push(transaction);
        Ok(())
    }

    fn mark(&mut self) -> Token {
        *self.last_mark.insert(self.server.cache.mark(self.server.now))
    }

    fn begin_transaction(&mut self, row: usize) {
        self.clients += 1;
        let name = if self.is(Sabotage::ShareOneWriter) { 1 } else { self.clients };
        let transaction = Transaction {
            row,
            number: self.clients,
            by: NonZeroU64::new(name).filter(|_| !self.chance(4)).map(Writer),
            began: self.server.now,
            after: self.last_mark.filter(|_| self.random.bool()),
            mark: (!self.chance(3)).then(|| (self.mark(), None)),
            hold: None,
            version: None,
        };
        self.transactions.push(transaction);
    }

    fn commit(&mut self, transaction: &mut Transaction) {
        let row = transaction.row;
        if transaction.by.is_some() && self.random.bool() {
            let by = transaction.by.filter(|_| !self.is(Sabotage::NameNoWriter));
            transaction.hold = self.hold(row, by, Means::Transaction(transaction.number));
        }
        self.source[row] += 1;
        transaction.version = Some(self.source[row]);
    }

    fn put(&mut self, transaction: &Transaction, (mark, backdate): (Token, Option<Millis>), version: u64) -> Verdict {
        let &Transaction { row, number, by, began, after, hold, .. } = transaction;
        let (now, means) = (self.server.now, Means::Transaction(number));
        let since = if self.is(Sabotage::MarkLate) { self.mark() } else { mark };
        let bytes = [began.0.to_le_bytes(), number.to_le_bytes()].concat();
        let write = Write::new(Some(&bytes), Authority::Put(Put { since, after, ends_hold: hold }));
        let outcome = self.send(row, version, Write { backdate, by, ..write });

        let may_have_forgotten = self.is_cramped() || now.since(began) >= REMEMBER;
        let ledger = &mut self.ledgers[row];
        ledger.holds.retain(|(token, _)| Some(*token) != hold);
        ledger.invalidated(Invalidated { at: now, strength: Strength::Hard, version: None, means });
        let Ok(outcome) = outcome else { return self.refused_for_memory() };
        self.seen.puts_stored += u64::from(outcome == Outcome::Ok);
        self.seen.puts_fenced += u64::from(outcome == Outcome::Fenced);
        ledger.check_put(means, began, outcome, may_have_forgotten)?;
        ledger.wrote(None, self.is_versioned.then_some(Version(version)), outcome, now)
    }
}

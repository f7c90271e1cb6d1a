//! The three rules that answer a key's waiters.
//!
//! 1. A stored value answers those that accept it.
//! 2. A load's result answers those that came before its grant, whether or not it is stored.
//! 3. With no live lease, the oldest that no running load will answer gets the next. At an open key, each gets its own.

use std::rc::Rc;

use super::Visit;
use super::read::Reader;
use crate::cache::answer::Answer;
use crate::cache::loads::{Batch, Waiter};
use crate::cache::types::{Millis, Token};

impl Visit<'_, '_> {
    pub(super) fn enqueue(&mut self, reader: &Reader<'_>, patience: Millis) {
        let waiter = Waiter {
            options: *reader.options,
            client: reader.client,
            needs: reader.options.min_version.max(self.entry.version()),
            deadline: self.now + patience,
            stats: self.policy.stats.clone(),
        };
        let ticket = self.cache.tokens.next(self.now);
        self.cache.loads.add_waiter(&mut self.loads, ticket, waiter);
    }

    /// Rule 2.
    pub(super) fn hand_over(&mut self, load: Token, result: Answer<&[u8]>) {
        let all = &mut self.cache.loads;
        let earlier = self.loads.tickets().take_while(|ticket| *ticket < load);
        let satisfied: Vec<Token> = earlier.filter(|ticket| all.waiter(*ticket).needs <= result.version).collect();
        let mut copy = None;
        for ticket in satisfied {
            all.wake(&mut self.loads, ticket, Ok(result.shared(&mut copy)));
        }
    }

    /// Rules 1 and 3.
    #[inline]
    pub(super) fn serve_waiters(&mut self) {
        if self.loads.has_waiters() {
            let mut copy = None;
            self.offer_value(&mut copy);
            self.offer_lease(&mut copy);
        }
    }

    fn offer_value(&mut self, copy: &mut Option<Rc<[u8]>>) {
        let nobody_waits = self.is_backing_off() || self.policy.bypass;
        if (self.loads.take_new_value() && self.entry.value.is_some()) || nobody_waits {
            for ticket in self.loads.tickets().collect::<Vec<_>>() {
                if nobody_waits || self.acceptable(&self.cache.loads.waiter(ticket).options).is_some() {
                    self.serve(ticket, copy);
                }
            }
        }
    }

    fn offer_lease(&mut self, copy: &mut Option<Rc<[u8]>>) {
        let mut place = None;
        while let Some(ticket) = self.loads.next_to_load(self.now) {
            if !self.serve(ticket, copy) {
                place = self.full_pool.take().map(|pool| (pool, ticket));
                break;
            }
            // Or the next waiter would stand behind the place that this one had.
            self.cache.loads.queue(&mut self.loads, None);
        }
        self.cache.loads.queue(&mut self.loads, place);
    }

    /// Answers a waiter as a new read would be, unless that read would block.
    fn serve(&mut self, ticket: Token, copy: &mut Option<Rc<[u8]>>) -> bool {
        let &Waiter { options, client, .. } = self.cache.loads.waiter(ticket);
        let answer = self.decide(&mut Reader { options: &options, client, batch: &mut Batch::default() }, Some(ticket));
        let is_answered = !answer.as_ref().is_ok_and(|answer| self.is_worth_waiting_out(answer));
        if is_answered {
            self.cache.loads.wake(&mut self.loads, ticket, answer.map(|answer| answer.shared(copy)));
        }
        is_answered
    }
}

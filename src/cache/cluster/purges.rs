//! Carries a purge to every primary. The bus may lose a message, so it is sent until each has confirmed.
//!
//! This machine does no I/O. It is told what came and what time it is, and says what to send and whom to answer.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use super::messages::Message;
use super::topology::Peer;
use crate::cache::error::{Code, Error, Result};
use crate::cache::purge::Purge;
use crate::cache::types::{ClientId, Instant, Millis, Token};

const PATIENCE: Millis = 2000;
const RETRY_AFTER: Millis = 100;
/// How many purges from others are recognised if they come again.
const RECENT: usize = 1024;

#[derive(Debug, PartialEq, Eq)]
pub enum Action<'a> {
    /// Purge this node and its replicas. It comes before any action that relies on it.
    Purge(Purge<'a>),
    Send {
        to: String,
        message: Rc<[u8]>,
    },
    Answer {
        client: ClientId,
        id: Token,
        outcome: Result<()>,
    },
}

struct Pending {
    client: ClientId,
    message: Rc<[u8]>,
    confirmed: BTreeSet<String>,
    awaited: Vec<Peer>,
    give_up_at: Instant,
}

#[derive(Default)]
pub struct ClusterPurges {
    pending: BTreeMap<Token, Pending>,
    retries: VecDeque<(Instant, Token)>,
    /// A repeat would kill entries that were written since.
    applied: VecDeque<(Token, String)>,
}

impl ClusterPurges {
    /// `peers` are the other primaries. The client is answered once they have confirmed.
    pub fn start<'a>(
        &mut self,
        id: Token,
        client: ClientId,
        purge: Purge<'a>,
        peers: Vec<Peer>,
        now: Instant,
    ) -> Vec<Action<'a>> {
        let message: Rc<[u8]> = Message::Purge(id, purge.clone()).encode().into();
        let mut actions = vec![Action::Purge(purge)];
        // Nobody waits for these, but one may be back since the last look.
        let replaced = peers.iter().filter(|peer| peer.is_replaced);
        actions.extend(replaced.map(|peer| Action::Send { to: peer.id.clone(), message: message.clone() }));
        let pending =
            Pending { client, message, confirmed: BTreeSet::new(), awaited: peers, give_up_at: now + PATIENCE };
        self.ask(id, pending, now, &mut actions);
        actions
    }

    /// Answers the client if there is nothing more to wait for, and otherwise asks the rest again.
    fn ask(&mut self, id: Token, mut pending: Pending, now: Instant, actions: &mut Vec<Action<'_>>) {
        let Pending { client, message, confirmed, awaited, give_up_at } = &mut pending;
        awaited.retain(|peer| !peer.is_replaced && !confirmed.contains(&peer.id));
        if awaited.is_empty() {
            actions.push(Action::Answer { client: *client, id, outcome: Ok(()) });
        } else if *give_up_at <= now {
            let names: Vec<_> =
                awaited.iter().map(|peer| format!("{} ({})", peer.address.escape_debug(), peer.id)).collect();
            let reason = format!("purge was not confirmed within 2 s by {}; send it again", names.join(", "));
            actions.push(Action::Answer { client: *client, id, outcome: Err(Error::Coded(Code::Unconfirmed, reason)) });
        } else {
            actions.extend(awaited.iter().map(|peer| Action::Send { to: peer.id.clone(), message: message.clone() }));
            self.retries.push_back((now + RETRY_AFTER, id));
            self.pending.insert(id, pending);
        }
    }

    pub fn next_retry(&self) -> Option<Instant> {
        self.retries.front().map(|(at, _)| *at)
    }

    /// `peers` are the other primaries as they are now, if that is known.
    pub fn retry_due(&mut self, peers: Option<&[Peer]>, now: Instant) -> Vec<Action<'static>> {
        let mut actions = Vec::new();
        while let Some(&(_, id)) = self.retries.front().filter(|(at, _)| *at <= now) {
            self.retries.pop_front();
            if let Some(mut pending) = self.pending.remove(&id) {
                if let Some(peers) = peers {
                    pending.awaited = peers.to_vec();
                }
                self.ask(id, pending, now, &mut actions);
            }
        }
        actions
    }

    /// A confirmation must mean that replicas are sent the purge too. So a node that cannot replicate just now stays
    /// silent, and the sender asks again.
    pub fn received<'a>(&mut self, sender: String, bytes: &'a [u8], can_replicate: bool) -> Vec<Action<'a>> {
        match Message::decode(bytes) {
            Some(Message::Purge(id, purge)) if can_replicate => self.requested((id, sender), purge),
            Some(Message::Confirm(id)) => self.confirmed(id, sender).into_iter().collect(),
            _ => Vec::new(),
        }
    }

    fn requested<'a>(&mut self, request: (Token, String), purge: Purge<'a>) -> Vec<Action<'a>> {
        let confirm = Action::Send { to: request.1.clone(), message: Message::Confirm(request.0).encode().into() };
        if self.applied.contains(&request) {
            return vec![confirm];
        }
        self.applied.truncate(RECENT);
        self.applied.push_front(request);
        vec![Action::Purge(purge), confirm]
    }

    fn confirmed(&mut self, id: Token, sender: String) -> Option<Action<'static>> {
        let pending = self.pending.get_mut(&id)?;
        pending.awaited.retain(|peer| peer.id != sender);
        pending.confirmed.insert(sender);
        let finished = if pending.awaited.is_empty() { self.pending.remove(&id) } else { None };
        finished.map(|pending| Action::Answer { client: pending.client, id, outcome: Ok(()) })
    }
}

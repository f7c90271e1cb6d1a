//! A cluster's purges, over a bus that loses, repeats and delays messages, between nodes that pause and fail over.

use std::collections::BTreeMap;
use std::rc::Rc;

use cacheaside::cache::cluster::purges::{Action, ClusterPurges};
use cacheaside::cache::cluster::topology::Peer;
use cacheaside::cache::*;
use fastrand::Rng;

const NODES: usize = 4;
const TICK: Millis = 10;

#[derive(Default)]
struct Node {
    purges: ClusterPurges,
    is_primary: bool,
    paused_until: Instant,
    /// How often it has applied each purge, by its tag.
    applied: BTreeMap<Vec<u8>, u32>,
}

struct Network {
    random: Rng,
    now: Instant,
    /// Of a hundred messages.
    lost: u32,
    nodes: [Node; NODES],
    /// When it arrives, from whom, and at whom.
    in_flight: Vec<(Instant, usize, usize, Rc<[u8]>)>,
    /// When each was asked for, and who was primary all the while since.
    unanswered: BTreeMap<Token, (Instant, [bool; NODES])>,
    outcomes: [u32; 2],
}

impl Network {
    fn peers(&self, of: usize) -> Vec<Peer> {
        let others = (0..NODES).filter(|node| *node != of && self.nodes[*node].is_primary);
        others.map(|node| Peer { id: node.to_string(), address: String::new(), is_replaced: false }).collect()
    }

    fn carry_out(&mut self, node: usize, actions: Vec<Action<'_>>) {
        for action in actions {
            match action {
                Action::Purge(purge) => {
                    let count = self.nodes[node].applied.entry(purge.tags[0].to_vec()).or_default();
                    *count += 1;
                    assert_eq!(*count, 1, "a repeat kills what was written since");
                }
                Action::Send { to, message } => {
                    let copies = if self.random.u32(..100) < self.lost { 0 } else { self.random.u32(1..3) };
                    for _ in 0..copies {
                        self.in_flight.push((
                            self.now + self.random.u64(..300),
                            node,
                            to.parse().unwrap(),
                            message.clone(),
                        ));
                    }
                }
                Action::Answer { id, outcome, .. } => {
                    let (_, primaries) = self.unanswered.remove(&id).expect("one answer");
                    let has_purged = |node: &Node| node.applied.contains_key(&id.0.to_le_bytes()[..]);
                    let is_everywhere = self.nodes.iter().zip(primaries).all(|(node, was)| !was || has_purged(node));
                    assert!(outcome.is_err() || is_everywhere, "OK before every primary had purged");
                    self.outcomes[usize::from(outcome.is_err())] += 1;
                }
            }
        }
    }

    fn purge(&mut self, node: usize) {
        let (id, peers, now) = (Token(self.now.0), self.peers(node), self.now);
        self.unanswered.insert(id, (now, self.nodes.each_ref().map(|node| node.is_primary)));
        let tag = id.0.to_le_bytes();
        let actions =
            self.nodes[node].purges.start(id, ClientId(1), Purge { tags: vec![&tag], ..Purge::default() }, peers, now);
        self.carry_out(node, actions);
    }

    fn tick(&mut self) {
        self.now = self.now + TICK;
        let now = self.now;
        for (_, from, to, message) in self.in_flight.extract_if(.., |(at, ..)| *at <= now).collect::<Vec<_>>() {
            let node = &mut self.nodes[to];
            let actions = node.purges.received(from.to_string(), &message, node.is_primary && node.paused_until <= now);
            self.carry_out(to, actions);
        }
        for node in 0..NODES {
            let peers = self.peers(node);
            let actions = self.nodes[node].purges.retry_due(Some(&peers), now);
            self.carry_out(node, actions);
        }
        assert!(self.unanswered.values().all(|(asked_at, _)| now.since(*asked_at) <= 2100 + TICK), "no answer in time");
    }
}

/// How many purges were confirmed, and how many not.
fn run(seed: u64, lost: u32, longest_pause: Millis) -> [u32; 2] {
    let nodes = std::array::from_fn(|_| Node { is_primary: true, ..Node::default() });
    let (in_flight, unanswered, outcomes) = Default::default();
    let mut network =
        Network { random: Rng::with_seed(seed), now: Instant(1), lost, nodes, in_flight, unanswered, outcomes };
    for _ in 0..1000 {
        network.tick();
        let node = network.random.usize(..NODES);
        match network.random.u32(..100) {
            0..10 if network.nodes[node].is_primary => network.purge(node),
            10 => network.nodes[node].paused_until = network.now + network.random.u64(..longest_pause),
            11 => {
                network.nodes[node].is_primary ^= true;
                network.unanswered.values_mut().for_each(|(_, primaries)| primaries[node] = false);
            }
            _ => {}
        }
    }
    (0..250).for_each(|_| network.tick());
    assert!(network.nodes.iter().all(|node| node.purges.next_retry().is_none()));
    network.outcomes
}

#[test]
fn ok_means_that_every_primary_purged_once_and_an_answer_always_comes() {
    let outcomes: Vec<_> = (0..30).map(|seed| run(seed, 60, 4000)).collect();
    assert!([0, 1].map(|kind| outcomes.iter().map(|counts| counts[kind]).sum::<u32>()).iter().all(|sum| *sum > 100));
}

#[test]
fn retries_get_a_purge_through_a_bus_that_loses_some() {
    for seed in 0..30 {
        let [confirmed, unconfirmed] = run(seed, 10, 100);
        assert!(confirmed > 10 && unconfirmed == 0, "seed {seed}");
    }
}

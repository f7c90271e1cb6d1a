//! A cluster's shape, from the text of CLUSTER NODES, and since when this node has owned each slot.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crc::{CRC_16_XMODEM, Crc};

use crate::cache::types::{Instant, Millis};

pub const SLOTS: usize = 16_384;

pub fn slot_of(key: &[u8]) -> usize {
    static CRC: Crc<u16> = Crc::<u16>::new(&CRC_16_XMODEM);
    let hash_tag = || {
        let rest = &key[key.iter().position(|byte| *byte == b'{')? + 1..];
        Some(&rest[..rest.iter().position(|byte| *byte == b'}')?]).filter(|tag| !tag.is_empty())
    };
    usize::from(CRC.checksum(hash_tag().unwrap_or(key))) % SLOTS
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    pub id: String,
    pub address: String,
    /// It is down and has no slots. That is what a failover leaves behind, and it returns as a replica.
    pub is_replaced: bool,
}

#[derive(Default)]
pub struct Topology {
    pub other_primaries: Vec<Peer>,
    /// Those with slots, this node included.
    primaries: usize,
    config_epoch: u64,
    owned: Vec<RangeInclusive<usize>>,
    /// Some of their keys are served elsewhere already.
    migrating: Vec<usize>,
}

impl Topology {
    pub fn parse(nodes: &str) -> Self {
        let mut topology = Self::default();
        for line in nodes.lines() {
            let fields: Vec<&str> = line.splitn(9, ' ').collect();
            let [id, address, flags, _primary, _ping, _pong, epoch, link, slots @ ..] = fields.as_slice() else {
                continue;
            };
            let has = |flag| flags.split(',').any(|other| other == flag);
            // One that only imports has given out no copies.
            topology.primaries +=
                usize::from(slots.iter().any(|slots| slots.starts_with(|c: char| c.is_ascii_digit())));
            if has("myself") {
                topology.config_epoch = epoch.parse().unwrap_or_default();
                slots.iter().flat_map(|slots| slots.split(' ')).for_each(|word| _ = topology.add_slots(word));
            } else if has("master") && !has("handshake") {
                let is_down = has("fail") || has("fail?") || has("noaddr") || *link != "connected";
                topology.other_primaries.push(Peer {
                    id: (*id).to_owned(),
                    address: address.split('@').next().unwrap_or_default().to_owned(),
                    is_replaced: slots.is_empty() && is_down,
                });
            }
        }
        topology
    }

    /// `5`, `5-9`, or `[5->-id]` for a slot on its way out.
    fn add_slots(&mut self, word: &str) -> Option<()> {
        let slot = |text: &str| text.parse().ok().filter(|slot| *slot < SLOTS);
        if let Some(mark) = word.strip_prefix('[') {
            self.migrating.push(slot(mark.split_once("->-")?.0)?);
        } else {
            let (first, last) = word.split_once('-').unwrap_or((word, word));
            self.owned.push(slot(first)?..=slot(last)?);
        }
        Some(())
    }
}

/// Counts the readings that saw a change.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Look(u64);

#[derive(Clone, Copy, PartialEq, Eq)]
struct Gain {
    at: Instant,
    look: Look,
}

/// No event announces a gained slot on every server, so ownership counts from the first look that saw it.
pub struct Ownership {
    slots: Vec<Option<Gain>>,
    looks: Look,
    /// How many of them each look brought.
    gains: BTreeMap<Look, usize>,
    pub last_gain: Instant,
    /// In the whole cluster, with slots.
    primaries: usize,
    /// The own node's part of the last look.
    seen: (u64, Vec<RangeInclusive<usize>>, Vec<usize>),
}

impl Default for Ownership {
    fn default() -> Self {
        Self {
            slots: vec![None; SLOTS],
            looks: Look::default(),
            gains: BTreeMap::new(),
            last_gain: Instant::NEVER_SET,
            primaries: 0,
            seen: Default::default(),
        }
    }
}

impl Ownership {
    /// Says whether a slot may have been lost.
    pub fn update(&mut self, topology: &Topology, now: Instant) -> bool {
        let Topology { config_epoch, owned, migrating, primaries, .. } = topology;
        self.primaries = *primaries;
        if (&self.seen.0, &self.seen.1, &self.seen.2) == (config_epoch, owned, migrating) {
            return false;
        }
        // Gaining a slot raises the epoch, which is all that shows of one that left and came back between two looks.
        let is_unbroken = self.seen.0 == *config_epoch;
        let before = std::mem::replace(&mut self.slots, vec![None; SLOTS]);
        self.looks.0 += 1;
        for slot in owned.iter().cloned().flatten() {
            self.slots[slot] = before[slot].filter(|_| is_unbroken).or(Some(Gain { at: now, look: self.looks }));
        }
        migrating.iter().for_each(|slot| self.slots[*slot] = None);
        self.seen = (*config_epoch, owned.clone(), migrating.clone());
        self.gains.clear();
        self.slots.iter().flatten().for_each(|gain| *self.gains.entry(gain.look).or_default() += 1);
        let changes = || before.iter().zip(&self.slots).filter(|(before, after)| before != after);
        if changes().any(|(_, after)| after.is_some()) {
            self.last_gain = now;
        }
        changes().any(|(before, _)| before.is_some())
    }

    /// Whether a writer that asks this node and others, `count` in all, would miss a primary with slots.
    pub fn outnumbers(&self, count: usize) -> bool {
        count < self.primaries || self.seen.1.is_empty()
    }

    /// The time has jumped ahead.
    pub fn postpone(&mut self, by: Millis) {
        self.slots
            .iter_mut()
            .flatten()
            .map(|gain| &mut gain.at)
            .chain([&mut self.last_gain])
            .for_each(|at| *at = *at + by);
    }

    /// Whether every command on the key since then has come to this node.
    pub fn has_served(&self, key: &[u8], since: Instant) -> bool {
        self.slots[slot_of(key)].is_some_and(|gain| gain.at < since)
    }

    pub fn last_look(&self) -> Look {
        self.looks
    }

    /// The same since that look.
    pub fn has_served_from(&self, key: &[u8], look: Look) -> bool {
        self.slots[slot_of(key)].is_some_and(|gain| gain.look <= look)
    }

    pub fn slots_gained_after(&self, look: Look) -> usize {
        self.gains.range(Look(look.0 + 1)..).map(|(_, count)| count).sum()
    }
}

//! A cluster's primaries and slots, as one node sees them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use anyhow::{Context, Result};

use super::Address;

pub const SLOTS: usize = 16384;

pub fn slot(key: &[u8]) -> usize {
    let tag = key.iter().position(|byte| *byte == b'{').and_then(|open| {
        let rest = &key[open + 1..];
        Some(&rest[..rest.iter().position(|byte| *byte == b'}').filter(|length| *length > 0)?])
    });
    usize::from(crc16::State::<crc16::XMODEM>::calculate(tag.unwrap_or(key))) % SLOTS
}

#[derive(Default)]
pub struct View {
    /// Those that own a slot, or that the node is moving one to.
    ///
    /// An empty primary is left out: every new replica begins as one, and its lack of a checkpoint would be a gap.
    pub primaries: BTreeSet<Address>,
    pub slots: Vec<(RangeInclusive<usize>, Address)>,
    pub epoch: u64,
    /// The host name that a node announces, by its address. A certificate is made out to that.
    pub host_names: BTreeMap<Address, String>,
}

impl View {
    /// Reads the reply to CLUSTER NODES, which alone tells of slots on the move.
    pub fn parse(nodes: &str, asked: &Address) -> Result<Self> {
        Self::try_parse(nodes, asked).with_context(|| format!("Redis at {asked}: CLUSTER NODES cannot be read"))
    }

    fn try_parse(nodes: &str, asked: &Address) -> Option<Self> {
        let mut view = Self::default();
        let mut addresses = BTreeMap::new();
        let mut targets = Vec::new();
        for line in nodes.lines() {
            let words = Vec::from_iter(line.split(' '));
            let [id, place, _flags, _primary, _ping, _pong, epoch, _link, slots @ ..] = &words[..] else { return None };
            let address = Address::parse(place.split('@').next()?, asked)?;
            if let Some(name) = place.split(',').nth(1).filter(|name| !name.is_empty()) {
                view.host_names.insert(address.clone(), name.to_owned());
            }
            for slots in slots {
                if let Some(moving) = slots.strip_prefix('[') {
                    targets.extend(moving.trim_end_matches(']').split_once("->-").map(|(_, target)| target));
                } else {
                    let (first, last) = slots.split_once('-').unwrap_or((slots, slots));
                    view.slots
                        .push((first.parse().ok()?..=last.parse().ok().filter(|last| *last < SLOTS)?, address.clone()));
                    view.primaries.insert(address.clone());
                    view.epoch = view.epoch.max(epoch.parse().ok()?);
                }
            }
            addresses.insert(*id, address);
        }
        view.primaries.extend(targets.into_iter().filter_map(|id| addresses.get(id).cloned()));
        Some(view)
    }
}

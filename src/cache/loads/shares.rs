//! Who holds how much of the lease table, so that a flood pushes out its own tokens and nobody else's.

use std::collections::BTreeSet;

use crate::cache::types::{Group, Token};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// It has run out, and its token can still write.
    Overdue,
    /// `LEASE 0`.
    FenceOnly,
    Running,
}

pub struct Shares {
    tokens: BTreeSet<(u8, Stage, Token)>,
    counts: [[u32; 3]; Group::LANES],
    newest_lane: usize,
}

impl Default for Shares {
    fn default() -> Self {
        Self { tokens: BTreeSet::new(), counts: [[0; 3]; Group::LANES], newest_lane: 0 }
    }
}

impl Shares {
    pub fn add(&mut self, group: Group, stage: Stage, token: Token) {
        self.newest_lane = group.lane();
        self.tokens.insert((self.newest_lane as u8, stage, token));
        self.counts[self.newest_lane][stage as usize] += 1;
    }

    pub fn remove(&mut self, group: Group, stage: Stage, token: Token) {
        let lane = group.lane();
        self.counts[lane][stage as usize] -= u32::from(self.tokens.remove(&(lane as u8, stage, token)));
    }

    /// In the group with the most: the oldest that has run out, or else the oldest of the kind that it has more of.
    pub fn most_expendable(&self) -> Option<Token> {
        let weight = |lane: &usize| 2 * self.counts[*lane].iter().sum::<u32>() + u32::from(*lane != self.newest_lane);
        let lane = (0..Group::LANES).max_by_key(weight)?;
        let stage = match self.counts[lane] {
            [overdue, _, _] if overdue > 0 => Stage::Overdue,
            [_, fence_only, running] if fence_only >= running => Stage::FenceOnly,
            _ => Stage::Running,
        };
        self.tokens.range((lane as u8, stage, Token(0))..).next().map(|(_, _, token)| *token)
    }
}

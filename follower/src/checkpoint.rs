//! What Redis keeps for the follower: a fingerprint of the rules, a space, and the source's position.

use std::collections::BTreeSet;

use crate::config::Config;
use crate::rules::{self, Rule};

/// Saved by a follower that takes charge of a primary that has no checkpoint.
pub const NONE: &str = "none";

pub struct Fingerprint(String);

impl Fingerprint {
    /// Comments, order and passwords do not change it.
    pub fn of(config: &Config) -> Self {
        let mut clauses = BTreeSet::from_iter(config.rules.iter().flat_map(Rule::clauses));
        clauses.insert(format!("{}:{}", config.source.scheme(), config.source.path()));
        Self(rules::sha256(Vec::from_iter(clauses).join("\0\0").as_bytes())[..16].to_owned())
    }

    pub fn checkpoint(&self, position: &str) -> String {
        format!("{} {position}", self.0)
    }

    pub fn is_of_other_rules(&self, checkpoint: &str) -> bool {
        checkpoint.split_once(' ').is_some_and(|(fingerprint, _)| fingerprint != self.0)
    }

    /// The positions in the primaries' checkpoints, or why they cannot be resumed from.
    pub fn positions(&self, checkpoints: &[String]) -> Result<Vec<String>, &'static str> {
        if checkpoints.iter().all(|checkpoint| checkpoint == NONE) {
            return Err("Redis has no checkpoint");
        }
        let positions = checkpoints.iter().map(|checkpoint| match checkpoint.split_once(' ') {
            Some((fingerprint, position)) if fingerprint == self.0 => Ok(position.to_owned()),
            Some(_) => Err("the rules have changed"),
            None => Err("a primary has no checkpoint"),
        });
        Ok(Vec::from_iter(positions.collect::<Result<BTreeSet<_>, _>>()?))
    }
}

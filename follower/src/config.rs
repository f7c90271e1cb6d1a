//! The rule file.

use crate::rules::Rule;

pub struct Config {
    /// Tells this follower's checkpoint, slot and publication from another's. It has only `a-z`, `0-9` and `_`.
    pub name: String,
    /// With the password, even one from the environment. It must never be printed.
    pub source: url::Url,
    pub rules: Vec<Rule>,
}

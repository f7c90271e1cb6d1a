//! The names of generations and batches, which workers keep in their databases.

use std::fmt;

use crate::cache::error::{Error, Result, quoted};
use crate::cache::types::Instant;

/// The last that the stored form can hold.
pub const LAST_BIRTH: Instant = Instant((1 << 48) - 1);
/// Far more than a buffer can have, and far from overflowing.
pub const LAST_PLACE: u32 = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GenerationName {
    pub born: Instant,
    pub random: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchName {
    pub generation: GenerationName,
    /// Of its page in the generation, from 0.
    pub place: u32,
}

impl fmt::Display for GenerationName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.born.0, self.random)
    }
}

impl fmt::Display for BatchName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.generation, self.place)
    }
}

fn parse_generation(text: &str) -> Option<GenerationName> {
    let (born, random) = text.split_once('-')?;
    let born = born.parse().ok().map(Instant).filter(|born| *born <= LAST_BIRTH)?;
    Some(GenerationName { born, random: random.parse().ok()? })
}

impl GenerationName {
    pub fn parse(text: &[u8]) -> Result<Self> {
        let name = str::from_utf8(text).ok().and_then(parse_generation);
        name.ok_or_else(|| Error::Refused(format!("{} is not a generation's name", quoted(text))))
    }
}

impl BatchName {
    pub fn parse(text: &[u8]) -> Result<Self> {
        let parse = || {
            let (generation, place) = str::from_utf8(text).ok()?.rsplit_once('-')?;
            Some(Self { generation: parse_generation(generation)?, place: place.parse().ok()? })
        };
        parse().ok_or_else(|| Error::Refused(format!("batch must be a name that BUFCLAIM gave, not {}", quoted(text))))
    }
}

//! What a key holds, decoded: a value, a remembered version and holds.

use crate::cache::error::{Result, refuse};
use crate::cache::limits;
use crate::cache::types::{Floor, Instant, Millis, Token, Version};

/// Tags, packed: each is a two-byte length and that many bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tags<'a>(pub &'a [u8]);

impl<'a> Tags<'a> {
    pub fn check(tag: &[u8]) -> Result<()> {
        if tag.len() > limits::TAG_BYTES {
            refuse!("TAG is longer than the limit of {} bytes", limits::TAG_BYTES);
        }
        Ok(())
    }

    /// Appends a checked tag.
    pub fn pack(packed: &mut Vec<u8>, tag: &[u8]) {
        packed.extend_from_slice(&(tag.len() as u16).to_le_bytes());
        packed.extend_from_slice(tag);
    }

    /// Stops early if the packing is damaged.
    pub fn iter(self) -> impl Iterator<Item = &'a [u8]> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let (length, after) = rest.split_first_chunk()?;
            let (tag, after) = after.split_at_checked(u16::from_le_bytes(*length).into())?;
            rest = after;
            Some(tag)
        })
    }

    pub fn are_well_formed(self) -> bool {
        let lengths = || self.iter().map(<[u8]>::len);
        lengths().count() <= limits::TAGS
            && lengths().all(|length| length <= limits::TAG_BYTES)
            && lengths().map(|length| length + 2).sum::<usize>() == self.0.len()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Intact,
    /// A SOFT invalidation or inheritance ended its freshness.
    Stale,
    /// Purged, with its memory not yet reclaimed.
    Dropped,
}

#[derive(Clone, Copy, Debug)]
pub struct Value<'a> {
    /// `None` says that the source has no such row.
    pub bytes: Option<&'a [u8]>,
    pub version: Option<Version>,
    pub tags: Tags<'a>,
    /// The start of its load.
    pub loaded_at: Instant,
    pub ttl: Millis,
    pub gone_at: Instant,
    pub load_took: Millis,
    pub condition: Condition,
    /// It is stale, or will be early, as are all that this server took over. Local to this process.
    pub is_inherited: bool,
    /// Its key's invalidations may have gone elsewhere, even if `inherited trust` overlooks that. Local to this process.
    pub is_foreign: bool,
}

impl Value<'_> {
    pub fn exists(&self, now: Instant) -> bool {
        self.condition != Condition::Dropped && now < self.gone_at
    }

    pub fn freshness_left(&self, now: Instant) -> Millis {
        if self.condition == Condition::Intact { (self.loaded_at + self.ttl).since(now) } else { 0 }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Remembered {
    pub version: Version,
    pub until: Instant,
    /// Until then a write must carry a version.
    pub announced_until: Instant,
}

#[derive(Clone, Copy, Debug)]
pub struct Hold {
    pub token: Token,
    pub until: Instant,
}

#[derive(Clone, Debug, Default)]
pub struct Entry<'a> {
    pub value: Option<Value<'a>>,
    pub remembered: Option<Remembered>,
    pub holds: Vec<Hold>,
    /// The key was invalidated without a version since it got its own, so the source has moved on.
    pub superseded: bool,
}

impl Entry<'_> {
    /// The greatest version that the key holds or remembers.
    pub fn version(&self) -> Option<Version> {
        self.value.and_then(|value| value.version).max(self.remembered.map(|remembered| remembered.version))
    }

    pub fn floor(&self, now: Instant) -> Floor {
        let required = self.remembered.is_some_and(|remembered| now < remembered.announced_until);
        Floor { version: self.version(), required }
    }

    /// Remembers the greater of the key's version and `also`, at least until then.
    pub fn remember(&mut self, also: Option<Version>, until: Instant) {
        let Some(version) = self.version().max(also) else { return };
        self.remembered = Some(match self.remembered {
            Some(old) => Remembered { version, until: until.max(old.until), ..old },
            None => Remembered { version, until, announced_until: Instant::NEVER_SET },
        });
    }

    /// Until `announced_until` a write must carry this version or a higher one.
    pub fn announce(&mut self, version: Version, announced_until: Instant, remember_until: Instant) {
        self.remember(Some(version), remember_until);
        if let Some(remembered) = &mut self.remembered {
            remembered.announced_until = remembered.announced_until.max(announced_until);
        }
    }

    /// The version is then remembered until exactly that time, even if it had been kept longer for the value's sake.
    pub fn drop_value(&mut self, remember_until: Instant) {
        if let Some(remembered) = &mut self.remembered {
            remembered.until = remembered.announced_until;
        }
        self.remember(None, remember_until);
        self.value = None;
    }

    pub fn held_until(&self) -> Instant {
        self.holds.iter().map(|hold| hold.until).max().unwrap_or_default()
    }

    /// When the last thing in it ends.
    pub fn keep_until(&self) -> Instant {
        let value = self.value.map(|value| value.gone_at);
        let remembered = self.remembered.map(|remembered| remembered.until);
        value.max(remembered).unwrap_or_default().max(self.held_until())
    }

    /// Lets go of what has ended by now. Says when a hold last ran out, which is an invalidation.
    pub fn age(&mut self, now: Instant, remember: Millis) -> Option<Instant> {
        self.remembered.take_if(|remembered| remembered.until <= now);
        self.value.take_if(|value| value.gone_at <= now);
        if self.value.is_some_and(|value| value.condition == Condition::Dropped) {
            self.drop_value(now + remember);
        }
        let ran_out = self.holds.extract_if(.., |hold| hold.until <= now).map(|hold| hold.until).max();
        self.superseded |= ran_out.is_some();
        ran_out
    }
}

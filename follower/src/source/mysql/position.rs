//! A place in one server's binlog.

use std::fmt;

use anyhow::{Context, Result};

use crate::source::Offset;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Position {
    /// The server's identity.
    pub server: String,
    pub file: File,
    /// When the file was created, which tells it from one of the same name after a reset. Zero until it is opened.
    pub created: u32,
    pub byte: u64,
}

impl Position {
    pub fn parse(text: &str) -> Option<Self> {
        let mut fields = text.splitn(4, ' ');
        let server = fields.next()?.into();
        let created = fields.next()?.parse().ok()?;
        let byte = fields.next()?.parse().ok()?;
        Some(Self { server, created, byte, file: File::named(fields.next()?).ok()? })
    }

    pub fn offset(&self) -> Offset {
        self.file.offset(self.byte)
    }

    /// Whether reading on from here could arrive there.
    pub fn can_lead_to(&self, later: &Self) -> bool {
        self.server == later.server && self.file.stem() == later.file.stem() && self.offset() <= later.offset()
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {} {}", self.server, self.created, self.byte, self.file.name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct File {
    name: String,
    number: u64,
}

impl File {
    pub fn named(name: &str) -> Result<Self> {
        let number = name.rsplit_once('.').and_then(|(_, number)| number.parse().ok());
        Ok(Self { name: name.into(), number: number.with_context(|| format!("{name:?} is not a binlog's name"))? })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn offset(&self, byte: u64) -> Offset {
        Offset::from(self.number) << 64 | Offset::from(byte)
    }

    fn stem(&self) -> &str {
        self.name.trim_end_matches(|c: char| c.is_ascii_digit())
    }
}

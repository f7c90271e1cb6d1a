//! The messages of `pgoutput`, in version 1 of its protocol: whole transactions, in the order of their commits.

use anyhow::{Result, bail, ensure};

use super::cursor::Cursor;

pub enum Message<'a> {
    Begin {
        xid: u32,
    },
    Commit {
        end: u64,
    },
    /// It comes before a relation's first row, and again when its columns may have changed.
    Relation {
        oid: u32,
        attributes: Vec<Attribute>,
    },
    Row {
        oid: u32,
        images: Images<'a>,
    },
    Truncate {
        oids: Vec<u32>,
    },
    /// A type's name, or a transaction's origin.
    Note,
}

pub struct Attribute {
    pub name: Vec<u8>,
    pub type_oid: u32,
    /// Whether it is in the replica identity. An old row has NULL for any other.
    pub is_identity: bool,
}

/// An update has no old row if it leaves the replica identity as it was.
pub struct Images<'a> {
    pub is_insert: bool,
    pub old: Option<Tuple<'a>>,
    pub new: Option<Tuple<'a>>,
}

#[derive(Clone, Copy)]
pub struct Tuple<'a>(Cursor<'a>);

#[derive(Clone, Copy)]
pub enum Cell<'a> {
    Null,
    /// A long value that is stored apart (in TOAST), and that the update left alone.
    Unchanged,
    Text(&'a [u8]),
}

impl<'a> Message<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let mut input = Cursor(bytes);
        Ok(match input.u8()? {
            b'B' => {
                let _lsn_and_time = input.take(16)?;
                Self::Begin { xid: input.u32()? }
            }
            b'C' => {
                let _flags_and_start = input.take(9)?;
                Self::Commit { end: input.u64()? }
            }
            b'R' => {
                let oid = input.u32()?;
                let (_schema, _name, _identity) = (input.string()?, input.string()?, input.u8()?);
                let attributes = (0..input.u16()?).map(|_| Attribute::parse(&mut input)).collect::<Result<_>>()?;
                Self::Relation { oid, attributes }
            }
            tag @ (b'I' | b'U' | b'D') => {
                let oid = input.u32()?;
                let mut images = Images { is_insert: tag == b'I', old: None, new: None };
                while !input.0.is_empty() {
                    let image = if input.u8()? == b'N' { &mut images.new } else { &mut images.old };
                    *image = Some(Tuple::parse(&mut input)?);
                }
                ensure!(images.old.is_some() || images.new.is_some(), "PostgreSQL sent a change with no row");
                Self::Row { oid, images }
            }
            b'T' => {
                let (count, _options) = (input.u32()?, input.u8()?);
                Self::Truncate { oids: (0..count).map(|_| input.u32()).collect::<Result<_>>()? }
            }
            b'Y' | b'O' => Self::Note,
            tag => bail!("PostgreSQL sent a message of the unknown kind {:?}", char::from(tag)),
        })
    }
}

impl Attribute {
    fn parse(input: &mut Cursor<'_>) -> Result<Self> {
        let (flags, name, type_oid, _modifier) = (input.u8()?, input.string()?, input.u32()?, input.u32()?);
        Ok(Self { name: name.to_vec(), type_oid, is_identity: flags & 1 != 0 })
    }
}

impl<'a> Tuple<'a> {
    fn parse(input: &mut Cursor<'a>) -> Result<Self> {
        let count = input.u16()?;
        let mut start = *input;
        for _ in 0..count {
            Cell::parse(input)?;
        }
        Ok(Self(Cursor(start.take(start.0.len() - input.0.len())?)))
    }

    pub fn cell(mut self, index: usize) -> Option<Cell<'a>> {
        std::iter::from_fn(|| Cell::parse(&mut self.0).ok()).nth(index)
    }
}

impl<'a> Cell<'a> {
    fn parse(input: &mut Cursor<'a>) -> Result<Self> {
        Ok(match input.u8()? {
            b'n' => Self::Null,
            b'u' => Self::Unchanged,
            b't' => {
                let length = input.u32()?;
                Self::Text(input.take(length as usize)?)
            }
            tag => bail!("PostgreSQL sent a value of the unknown kind {:?}", char::from(tag)),
        })
    }
}

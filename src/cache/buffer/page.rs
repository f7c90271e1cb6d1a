//! A page of rows: one batch.

use std::mem;

use crate::cache::error::{Result, refuse};
use crate::cache::limits;

/// These three decide which page an id falls on, so they are part of the stored format.
pub const PAGE_ROWS: usize = 1000;
const PAGE_BYTES: usize = 1 << 20;
/// What a row counts for, beside its id and value.
const A_ROW: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change<B> {
    Add(i64),
    Put(B),
}

impl<B: AsRef<[u8]>> Change<B> {
    fn bytes(&self) -> usize {
        match self {
            Self::Add(_) => 0,
            Self::Put(value) => value.as_ref().len(),
        }
    }
}

impl From<Change<&[u8]>> for Change<Box<[u8]>> {
    fn from(change: Change<&[u8]>) -> Self {
        match change {
            Change::Add(sum) => Self::Add(sum),
            Change::Put(value) => Self::Put(value.into()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row<'a> {
    pub id: &'a [u8],
    pub change: Change<&'a [u8]>,
}

impl<'a> Row<'a> {
    #[inline]
    pub fn new(id: &'a [u8], change: Change<&'a [u8]>) -> Result<Self> {
        if id.len() > limits::BUFFER_ID_BYTES {
            refuse!("id is longer than the limit of {} bytes", limits::BUFFER_ID_BYTES);
        }
        if change.bytes() > limits::BUFFER_VALUE_BYTES {
            refuse!("value is longer than the limit of {} bytes", limits::BUFFER_VALUE_BYTES);
        }
        Ok(Self { id, change })
    }

    pub(super) fn bytes(&self) -> usize {
        A_ROW + self.id.len() + self.change.bytes()
    }
}

pub fn check_room(needed: usize, room: usize) -> Result<()> {
    if needed > room {
        refuse!(BufferFull: "the buffer has reached the limit of {} MiB: is its worker saving?", limits::BUFFER_BYTES >> 20);
    }
    Ok(())
}

/// The server's defragmenter.
pub trait Mover {
    fn has_time(&self) -> bool;
    fn relocate<T>(&mut self, block: &mut Vec<T>);
}

#[derive(Clone, Default)]
pub struct Page {
    /// All the ids, end to end.
    ids: Vec<u8>,
    /// Each with where its id ends.
    rows: Vec<(u32, Change<Box<[u8]>>)>,
    bytes: usize,
}

impl Page {
    pub(super) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn memory(&self) -> usize {
        let values = self.bytes - self.ids.len() - A_ROW * self.len();
        size_of::<Self>() + self.ids.capacity() + self.rows.capacity() * size_of::<(u32, Change<Box<[u8]>>)>() + values
    }

    #[inline]
    pub(super) fn id(&self, index: usize) -> &[u8] {
        let start = index.checked_sub(1).map_or(0, |before| self.rows[before].0);
        &self.ids[start as usize..self.rows[index].0 as usize]
    }

    pub fn rows(&self) -> impl ExactSizeIterator<Item = Row<'_>> + Clone {
        self.rows.iter().enumerate().map(|(index, (_, change))| Row {
            id: self.id(index),
            change: match change {
                Change::Add(sum) => Change::Add(*sum),
                Change::Put(value) => Change::Put(value),
            },
        })
    }

    /// Its limits close it to new ids only. Its rows may still grow.
    pub(super) fn takes(&self, row: Row<'_>) -> bool {
        self.len() < PAGE_ROWS && self.bytes + row.bytes() <= PAGE_BYTES
    }

    pub(super) fn push(&mut self, row: Row<'_>) {
        self.ids.extend_from_slice(row.id);
        self.rows.push((self.ids.len() as u32, row.change.into()));
        self.bytes += row.bytes();
    }

    #[inline]
    pub(super) fn merge(&mut self, index: usize, change: Change<&[u8]>, room: usize) -> Result<()> {
        match (&mut self.rows[index].1, change) {
            (Change::Add(sum), Change::Add(more)) => match sum.checked_add(more) {
                Some(total) => *sum = total,
                None => refuse!("the id's pending sum would overflow 64 bits"),
            },
            (Change::Put(_), Change::Add(_)) => refuse!("the id has a pending BUFPUT, which cannot be added to"),
            (pending, Change::Put(value)) => {
                check_room(value.len().saturating_sub(pending.bytes()), room)?;
                self.bytes = self.bytes - pending.bytes() + value.len();
                *pending = change.into();
            }
        }
        Ok(())
    }

    /// Gives back the room that it had grown for more ids.
    pub(super) fn shrink(&mut self) {
        self.ids.shrink_to_fit();
        self.rows.shrink_to_fit();
    }

    pub(super) fn defragment(&mut self, mover: &mut impl Mover) {
        mover.relocate(&mut self.ids);
        mover.relocate(&mut self.rows);
        for (_, change) in &mut self.rows {
            if let Change::Put(value) = change {
                let mut block = mem::take(value).into_vec();
                mover.relocate(&mut block);
                *value = block.into();
            }
        }
    }
}

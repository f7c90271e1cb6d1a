//! PURGE in a cluster: the messages between nodes.

use crate::cache::entry::Tags;
use crate::cache::entry::layout::{put, take};
use crate::cache::limits;
use crate::cache::purge::Purge;
use crate::cache::types::{Strength, Token, Writer};

/// Modules whose name is not nine characters long share one route, so ours are marked. The digit is the format.
const MARK: &[u8] = b"cacheaside1";

const CONFIRM: u64 = 0;
const SOFT_PURGE: u64 = 1;
const HARD_PURGE: u64 = 2;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message<'a> {
    Purge(Token, Purge<'a>),
    Confirm(Token),
}

impl<'a> Message<'a> {
    pub fn encode(&self) -> Vec<u8> {
        let (id, kind, purge) = match self {
            Self::Confirm(id) => (id, CONFIRM, None),
            Self::Purge(id, purge) => {
                (id, if purge.strength == Strength::Soft { SOFT_PURGE } else { HARD_PURGE }, Some(purge))
            }
        };
        let mut out = MARK.to_vec();
        put(&mut out, kind, 1);
        put(&mut out, id.0, 8);
        for names in purge.iter().flat_map(|purge| [&purge.tags, &purge.prefixes]) {
            put(&mut out, names.len() as u64, 2);
            names.iter().for_each(|name| Tags::pack(&mut out, name));
        }
        if let Some(by) = purge.and_then(|purge| purge.by) {
            put(&mut out, by.0.get(), 8);
        }
        out
    }

    /// `None` for anything but a whole message of ours.
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let rest = &mut bytes.strip_prefix(MARK)?;
        let (kind, id) = (take(rest, 1)?, Token(take(rest, 8)?));
        let strength = match kind {
            CONFIRM => return rest.is_empty().then_some(Self::Confirm(id)),
            SOFT_PURGE => Strength::Soft,
            HARD_PURGE => Strength::Hard,
            _ => return None,
        };
        let (tags, prefixes) = (take_names(rest)?, take_names(rest)?);
        let by = if rest.is_empty() { None } else { Some(Writer(take(rest, 8)?.try_into().ok()?)) };
        let purge = Purge { tags, prefixes, strength, by };
        (rest.is_empty() && purge.check().is_ok()).then_some(Self::Purge(id, purge))
    }
}

fn take_names<'a>(rest: &mut &'a [u8]) -> Option<Vec<&'a [u8]>> {
    let count = take(rest, 2).filter(|count| *count <= limits::TAGS as u64)?;
    (0..count)
        .map(|_| {
            let length = take(rest, 2)?;
            rest.split_off(..length as usize)
        })
        .collect()
}

/// The start of a cluster node's id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Node(pub(in crate::cache) u32);

impl Node {
    pub fn of(id: &[u8]) -> Option<Self> {
        let mut bytes = [0; 4];
        hex::decode_to_slice(id.get(..8)?, &mut bytes).ok().map(|()| Self(u32::from_be_bytes(bytes)))
    }
}

//! What one watcher has yet to be told.

use std::rc::Rc;

/// What a name counts for, beside its own bytes.
const A_NAME: usize = 32;

pub struct Purged {
    /// By `Near::tag_number`.
    pub tags: Vec<u64>,
    pub prefixes: Vec<Box<[u8]>>,
}

impl Purged {
    pub(super) fn bytes(&self) -> usize {
        self.tags.len() * A_NAME + self.prefixes.iter().map(|prefix| A_NAME + prefix.len()).sum::<usize>()
    }
}

pub(super) enum Item<'a> {
    Key(&'a Rc<[u8]>),
    /// With its bytes.
    Purge(&'a Rc<Purged>, usize),
    DropAll,
}

/// Watchers that are told the same share its names.
#[derive(Default)]
pub struct News {
    pub drops_all: bool,
    pub keys: Vec<Rc<[u8]>>,
    pub purges: Vec<Rc<Purged>>,
    pub(super) bytes: usize,
}

impl News {
    /// If it would come to more than `most_bytes`, the watcher drops everything instead.
    pub(super) fn add(&mut self, item: &Item<'_>, most_bytes: usize) {
        match *item {
            _ if self.drops_all => {}
            Item::Key(name) if self.bytes + A_NAME + name.len() <= most_bytes => {
                self.bytes += A_NAME + name.len();
                self.keys.push(name.clone());
            }
            Item::Purge(purged, bytes) if self.bytes + bytes <= most_bytes => {
                self.bytes += bytes;
                self.purges.push(purged.clone());
            }
            _ => *self = Self { drops_all: true, ..Self::default() },
        }
    }
}

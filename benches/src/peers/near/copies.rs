//! One watcher's copies and lease. One lock covers both, so each method is the atomic step that the protocol asks for.

use std::{collections::HashMap, time::Instant};

pub struct Copy {
    pub value: Vec<u8>,
    pub until: Instant,
    pub tags: Vec<String>,
}

/// What a poll says to drop.
#[derive(Default)]
pub struct News {
    pub all: bool,
    pub keys: Vec<String>,
    pub tags: Vec<String>,
    pub prefixes: Vec<String>,
}

pub enum Lookup {
    Found(Vec<u8>),
    /// Read the server, and hand this ticket back with the copy.
    Ask(u64),
}

enum Slot {
    /// A read is under way. News removes the slot, and so voids the ticket.
    Asked(u64),
    Kept(Copy),
}

#[derive(Default)]
pub struct Copies {
    slots: HashMap<String, Slot>,
    tickets: u64,
    lease_ends: Option<Instant>,
}

impl Copies {
    pub fn look_up(&mut self, key: &str) -> Lookup {
        let now = Instant::now();
        match self.slots.get(key) {
            Some(Slot::Kept(copy)) if Some(now) < self.lease_ends && now < copy.until => {
                Lookup::Found(copy.value.clone())
            }
            Some(&Slot::Asked(ticket)) => Lookup::Ask(ticket),
            _ => {
                self.tickets += 1;
                self.slots.insert(key.into(), Slot::Asked(self.tickets));
                Lookup::Ask(self.tickets)
            }
        }
    }

    pub fn keep(&mut self, key: &str, ticket: u64, copy: Copy) {
        if let Some(slot) = self.slots.get_mut(key)
            && matches!(*slot, Slot::Asked(asked) if asked == ticket)
        {
            *slot = Slot::Kept(copy);
        }
    }

    pub fn apply(&mut self, news: &News, lease_ends: Instant) {
        for key in &news.keys {
            self.slots.remove(key);
        }
        if news.all {
            self.slots.clear();
        } else if !news.tags.is_empty() || !news.prefixes.is_empty() {
            self.slots.retain(|key, slot| {
                let Slot::Kept(copy) = slot else { return false };
                !copy.tags.iter().any(|tag| news.tags.contains(tag))
                    && !news.prefixes.iter().any(|prefix| key.starts_with(prefix))
            });
        }
        self.lease_ends = Some(lease_ends);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_reply_that_news_overtook_is_not_kept() {
        let later = Instant::now() + Duration::from_secs(3600);
        for (news, kept) in [
            (News { keys: vec!["other".into()], ..News::default() }, true),
            (News { keys: vec!["key".into()], ..News::default() }, false),
            (News { tags: vec!["1".into()], ..News::default() }, false),
            (News { all: true, ..News::default() }, false),
        ] {
            let mut copies = Copies::default();
            let Lookup::Ask(ticket) = copies.look_up("key") else { panic!("a copy from nowhere") };
            copies.apply(&news, later);
            copies.look_up("key");
            copies.keep("key", ticket, Copy { value: Vec::new(), until: later, tags: Vec::new() });
            assert_eq!(matches!(copies.look_up("key"), Lookup::Found(_)), kept);
        }
    }
}

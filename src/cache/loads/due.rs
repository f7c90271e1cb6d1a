//! Keys that need a visit: those with waiters to serve, and those whose entry only stood for a lease.

use std::collections::{BTreeSet, VecDeque};

use super::waited::Waited;
use crate::cache::types::OwnedKey;

/// Cleaning up only saves memory sooner than the key's expiry would, so past this it is skipped.
const CLEANUP_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Due {
    to_serve: VecDeque<OwnedKey>,
    is_to_serve: BTreeSet<OwnedKey>,
    serves_all: bool,
    to_clean_up: VecDeque<OwnedKey>,
    cleanup_bytes: usize,
}

fn bytes_of(key: &OwnedKey) -> usize {
    2 * size_of::<OwnedKey>() + key.name.len()
}

impl Due {
    pub fn is_empty(&self) -> bool {
        !self.serves_all && self.to_serve.is_empty() && self.to_clean_up.is_empty()
    }

    pub fn serve(&mut self, key: OwnedKey) {
        if self.is_to_serve.insert(key.clone()) {
            self.to_serve.push_back(key);
        }
    }

    pub fn serve_all(&mut self) {
        self.serves_all = true;
    }

    pub fn clean_up(&mut self, key: OwnedKey) {
        if self.cleanup_bytes < CLEANUP_BYTES {
            self.cleanup_bytes += bytes_of(&key);
            self.to_clean_up.push_back(key);
        }
    }

    pub fn next_to_serve(&mut self, waited: &Waited) -> Option<OwnedKey> {
        if std::mem::take(&mut self.serves_all) {
            waited.keys().for_each(|key| self.serve(key.clone()));
        }
        let Some(key) = self.to_serve.pop_front() else {
            self.to_serve.shrink_to_fit();
            return None;
        };
        self.is_to_serve.remove(&key);
        Some(key)
    }

    pub fn next_to_clean_up(&mut self) -> Option<OwnedKey> {
        let Some(key) = self.to_clean_up.pop_front() else {
            self.to_clean_up.shrink_to_fit();
            return None;
        };
        self.cleanup_bytes -= bytes_of(&key);
        Some(key)
    }
}

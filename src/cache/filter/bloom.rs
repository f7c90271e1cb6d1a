//! A Bloom filter. Its bits start as untouched zero pages, so even the largest is made at once.

use std::f64::consts::LN_2;
use std::hash::BuildHasher;

use foldhash::quality::FixedState;

#[derive(Clone, Copy)]
pub struct Shape {
    words: usize,
    probes: u32,
}

impl Shape {
    pub fn new(capacity: u64, error_rate: f64) -> Self {
        let bits_a_key = -error_rate.ln() / (LN_2 * LN_2);
        let words = (capacity as f64 * bits_a_key / 64.0).ceil() as usize;
        Self { words: words.max(1), probes: (bits_a_key * LN_2).round().max(1.0) as u32 }
    }

    pub fn bytes(self) -> usize {
        self.words.saturating_mul(8)
    }
}

pub struct Bloom {
    words: Vec<u64>,
    shape: Shape,
    hasher: FixedState,
    bits_set: u64,
}

impl Bloom {
    pub fn new(shape: Shape, seed: u64) -> Self {
        Self { words: vec![0; shape.words], shape, hasher: FixedState::with_seed(seed), bits_set: 0 }
    }

    /// Each probe's word and bit.
    fn probes(&self, key: &[u8]) -> impl Iterator<Item = (usize, u64)> + use<> {
        let mut stream = fastrand::Rng::with_seed(self.hasher.hash_one(key));
        let bits = self.shape.words as u64 * 64;
        (0..self.shape.probes).map(move |_| stream.u64(..bits)).map(|bit| ((bit / 64) as usize, 1 << (bit % 64)))
    }

    pub fn add(&mut self, key: &[u8]) {
        for (word, bit) in self.probes(key) {
            self.bits_set += u64::from(self.words[word] & bit == 0);
            self.words[word] |= bit;
        }
    }

    pub fn may_contain(&self, key: &[u8]) -> bool {
        self.probes(key).all(|(word, bit)| self.words[word] & bit != 0)
    }

    pub fn bytes(&self) -> usize {
        self.shape.bytes()
    }

    /// The share of bits set. It is about a half at capacity.
    pub fn fill(&self) -> f64 {
        self.bits_set as f64 / (self.shape.words * 64) as f64
    }

    pub fn error_rate(&self) -> f64 {
        self.fill().powi(self.shape.probes as i32)
    }
}

//! The one rising sequence that names leases, holds, waiters, marks, builds and cluster purges.

use super::limits;
use super::types::{Instant, Token};

/// A token is the time in milliseconds, then this many bits that start at random.
const LOW_BITS: u32 = 21;

/// Every lower token was issued before then.
pub fn first_token_at(instant: Instant) -> Token {
    Token(instant.0.min((limits::NUMBER >> LOW_BITS) - limits::HOUR) << LOW_BITS)
}

#[derive(Default)]
pub struct Tokens {
    random: fastrand::Rng,
    last: Token,
}

impl Tokens {
    pub fn new(seed: u64) -> Self {
        Self { random: fastrand::Rng::with_seed(seed), last: Token::default() }
    }

    /// Rises strictly, and by random steps, so that a primary whose clock is behind does not repeat another's.
    pub fn next(&mut self, now: Instant) -> Token {
        let random = self.random.u64(..1 << (LOW_BITS - 1));
        let by_clock = first_token_at(now).0 + random;
        self.last = Token(if by_clock > self.last.0 { by_clock } else { self.last.0 + 1 + random % 128 });
        self.last
    }
}

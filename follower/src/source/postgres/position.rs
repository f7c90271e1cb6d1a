//! The text that the follower resumes from: `system:timeline:lsn:fingerprint,fingerprint`.

use pgwire_replication::Lsn;

pub struct Position<'a> {
    /// The system identifier and the timeline. An LSN means nothing on another.
    pub server: &'a str,
    pub lsn: Lsn,
    /// Of each rule's table, so that an ALTER is noticed even if no follower ran at the time.
    pub fingerprints: &'a str,
}

impl<'a> Position<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (rest, fingerprints) = text.rsplit_once(':')?;
        let (server, lsn) = rest.rsplit_once(':')?;
        Some(Self { server, lsn: lsn.parse().ok()?, fingerprints })
    }

    pub fn fingerprint(&self, rule: usize) -> Option<&str> {
        self.fingerprints.split(',').nth(rule)
    }
}

impl std::fmt::Display for Position<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}:{}", self.server, self.lsn, self.fingerprints)
    }
}

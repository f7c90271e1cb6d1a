//! Shorthand for the tests that play out one case.

use cacheaside::cache::*;

use crate::server::Server;

pub const START: Instant = Instant(1_800_000_000_000);

pub fn server(seed: u64, now: Instant) -> Server {
    Server::start(seed, Settings { inherited: None, ..Settings::default() }, "{}", now)
}

pub fn write(authority: Authority, tags: &[u8]) -> Write<'_> {
    Write {
        version: Some(Version(7)),
        ttl: Some(limits::HOUR),
        jitter_percent: Some(0),
        tags: Tags(tags),
        ..Write::new(Some(b"value"), authority)
    }
}

pub fn store(server: &mut Server, name: &str, tag: &[u8]) {
    let mut tags = Vec::new();
    Tags::pack(&mut tags, tag);
    assert_eq!(server.set(name, &write(Authority::Force, &tags)), Outcome::Ok);
}

pub fn status(server: &mut Server, name: &str) -> Status {
    server.get(name, &ReadOptions { lease: Some(0), ..ReadOptions::default() }, ClientId(1)).unwrap().status
}

pub fn lease_0(server: &mut Server, name: &str) -> Authority {
    let reply = server.get(name, &ReadOptions { lease: Some(0), ..ReadOptions::default() }, ClientId(1)).unwrap();
    Authority::Token(reply.token.unwrap())
}

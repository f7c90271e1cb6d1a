//! Cases that need hours, a wrong clock or damaged bytes, which a real server cannot cheaply give.

use cacheaside::cache::codec::{self, Body};
use cacheaside::cache::*;

use crate::server::{DB, Server, key};

const START: Instant = Instant(1_800_000_000_000);

fn server(seed: u64, now: Instant) -> Server {
    Server::start(seed, Settings { inherited: None, ..Settings::default() }, "{}", now)
}

fn put(server: &mut Server, name: &str, tag: &[u8]) {
    let mut tags = Vec::new();
    Tags::pack(&mut tags, tag);
    let write = Write {
        bytes: Some(b"value"),
        authority: Authority::Force,
        version: Some(Version(7)),
        if_version: None,
        ttl: Some(limits::HOUR),
        grace: None,
        jitter_percent: Some(0),
        tags: Tags(&tags),
    };
    assert_eq!(server.set(name, &write), Outcome::Ok);
}

fn status(server: &mut Server, name: &str) -> Status {
    server.get(name, &ReadOptions { lease: Some(0), ..ReadOptions::default() }, ClientId(1)).unwrap().status
}

#[test]
fn tokens_rise_even_when_the_clock_does_not() {
    let mut cache = Cache::new(1);
    let times = (0..100_000).map(|step| Instant(START.0 - step / 1000)).chain([Instant(u64::MAX); 1000]);
    let tokens: Vec<Token> = times.map(|now| cache.next_token(now)).collect();
    assert!(tokens.is_sorted_by(|a, b| a < b));
    assert!(tokens.iter().all(|token| token.0 < 1 << 63));
}

#[test]
fn two_primaries_at_the_same_time_issue_different_tokens() {
    let tokens = |seed| {
        let mut cache = Cache::new(seed);
        (0..1000).map(move |step| cache.next_token(START + step))
    };
    assert!(tokens(1).zip(tokens(2)).all(|(a, b)| a != b));
}

#[test]
fn a_value_saved_by_a_clock_that_is_ahead_lives_no_longer_than_its_ttl() {
    let mut ahead = server(1, START + 24 * limits::HOUR);
    put(&mut ahead, "k", b"t");
    let mut here = server(2, START);
    here.restore("k", &ahead.dump("k").unwrap(), Provenance::OwnHistory);
    here.now = START + (limits::HOUR - 1);
    assert_eq!(status(&mut here, "k"), Status::Hit);
    here.now = START + limits::HOUR;
    assert_eq!(status(&mut here, "k"), Status::Miss);
}

#[test]
fn a_purge_that_was_forgotten_during_a_journey_still_kills() {
    let (mut from, mut to) = (server(1, START), server(2, START + 1));
    put(&mut from, "k", b"t");
    let before = from.dump("k").unwrap();
    to.cache.purge(&Purge { tags: vec![b"t"], ..Purge::default() }, to.now);
    to.sweep(|| false);
    to.now = to.now + 120_000;
    to.run_timer();
    assert_eq!(to.total("purges_remembered"), 0);

    to.restore("k", &before, Provenance::Journey);
    assert_eq!(status(&mut to, "k"), Status::Miss);
    from.now = to.now;
    put(&mut from, "k", b"t");
    to.restore("k", &from.dump("k").unwrap(), Provenance::Journey);
    assert_eq!(status(&mut to, "k"), Status::Hit);
}

#[test]
fn an_entry_that_the_sweep_missed_does_not_come_back() {
    let mut server = server(1, START);
    put(&mut server, "k", b"t");
    server.cache.purge(&Purge { tags: vec![b"t"], ..Purge::default() }, START);
    server.sweep(|| true);
    server.now = START + 120_000;
    server.run_timer();
    assert_eq!(server.total("purges_remembered"), 0);
    assert_eq!(status(&mut server, "k"), Status::Miss);
}

#[test]
fn a_build_idle_for_an_hour_is_dropped() {
    let mut cache = Cache::new(1);
    let id = cache.begin_filter(key("a:"), 1000, 0.01, START).unwrap();
    let touched = START + (limits::HOUR - 1);
    cache.filters.expire(touched);
    assert_eq!(cache.filters.add(DB, id, &[b"a:1"], touched), Ok(()));
    cache.filters.expire(touched + limits::HOUR);
    assert!(cache.filters.commit(DB, id, 1000, touched + limits::HOUR).is_err());
    assert_eq!(cache.filters.bytes(), 0);
}

#[test]
fn a_damaged_header_is_refused_or_gives_a_usable_entry() {
    let mut server = server(1, START);
    put(&mut server, "k", b"t");
    server.invalidate("k", Invalidation { strength: Strength::Soft, version: Some(Version(9)), ends_hold: None });
    let whole = server.dump("k").unwrap();
    for length in 0..whole.header.len() {
        assert!(codec::decode(&whole.header[..length], Body::Sent(&whole.value), START).is_err(), "cut to {length}");
    }
    for bit in 0..8 * whole.header.len() {
        let mut damaged = whole.clone();
        damaged.header[bit / 8] ^= 1 << (bit % 8);
        if codec::decode(&damaged.header, Body::Sent(&damaged.value), START).is_ok() {
            server.restore("k", &damaged, Provenance::Journey);
            put(&mut server, "k", b"t");
            assert_eq!(status(&mut server, "k"), Status::Hit, "bit {bit}");
        }
    }
}

#[test]
fn purges_that_are_swept_do_not_hurry_the_sweep() {
    let mut server = Server::start(1, Settings { maxmemory: Some(8 << 20), ..Settings::default() }, "{}", START);
    for tag in 0..4000u32 {
        server.cache.purge(&Purge { tags: vec![&tag.to_le_bytes()], ..Purge::default() }, START);
    }
    assert!(server.cache.is_sweep_urgent());
    server.sweep(|| false);
    server.cache.purge(&Purge { tags: vec![b"t"], ..Purge::default() }, START);
    assert!(!server.cache.is_sweep_urgent());
}

#[test]
fn the_timer_comes_to_rest_with_more_held_keys_than_max_leases() {
    let settings = Settings { max_leases: 1, ..Settings::default() };
    let mut server = Server::start(1, settings, r#"{"": {"max-loads": 0}}"#, START);
    for (client, name) in (1..).zip(["a", "b", "c", "d"]) {
        server.visit(name, &(), |visit, ()| visit.hold(60_000).unwrap());
        let options = ReadOptions { block: Some(9000), ..ReadOptions::default() };
        assert!(server.get(name, &options, ClientId(client)).is_none());
    }
    while server.cache.step(START) {}
    assert!(!server.cache.has_errands());
}

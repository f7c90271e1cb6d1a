//! Cases that need hours, a wrong clock or damaged bytes, which a real server cannot cheaply give.

use cacheaside::cache::entry::codec;
use cacheaside::cache::*;

use crate::server::{DB, Dump, Server, key};
use crate::shorthand::*;

#[test]
fn tokens_rise_even_when_the_clock_does_not() {
    let mut cache = Cache::new(1, START);
    let times = (0..100_000).map(|step| Instant(START.0 - step / 1000)).chain([Instant(u64::MAX); 1000]);
    let tokens: Vec<Token> = times.map(|now| cache.tokens.next(now)).collect();
    assert!(tokens.is_sorted_by(|a, b| a < b));
    assert!(tokens.iter().all(|token| token.0 < 1 << 63));
}

#[test]
fn two_primaries_at_the_same_time_issue_different_tokens() {
    let tokens = |seed| {
        let mut cache = Cache::new(seed, START);
        (0..1000).map(move |step| cache.tokens.next(START + step))
    };
    assert!(tokens(1).zip(tokens(2)).all(|(a, b)| a != b));
}

#[test]
fn a_value_saved_by_a_clock_that_is_ahead_lives_no_longer_than_its_ttl() {
    let mut ahead = server(1, START + 24 * limits::HOUR);
    store(&mut ahead, "k", b"t");
    let mut here = server(2, START);
    here.restore("k", &ahead.dump("k").unwrap(), Provenance::Replicated);
    here.now = START + (limits::HOUR - 1);
    assert_eq!(status(&mut here, "k"), Status::Hit);
    here.now = START + limits::HOUR;
    assert_eq!(status(&mut here, "k"), Status::Miss);
}

#[test]
fn a_build_idle_for_an_hour_is_dropped() {
    let mut cache = Cache::new(1, START);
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
    store(&mut server, "k", b"t");
    server.invalidate(
        "k",
        Invalidation { strength: Strength::Soft, version: Some(Version(9)), ..Invalidation::default() },
    );
    let whole = server.dump("k").unwrap();
    for length in 0..whole.header.len() {
        assert!(codec::decode(&whole.header[..length], Some(&whole.value), None, START).is_err(), "cut to {length}");
    }
    for bit in 0..8 * whole.header.len() {
        let mut damaged = whole.clone();
        damaged.header[bit / 8] ^= 1 << (bit % 8);
        if codec::decode(&damaged.header, Some(&damaged.value), None, START).is_ok() {
            server.restore("k", &damaged, Provenance::Imported);
            store(&mut server, "k", b"t");
            assert_eq!(status(&mut server, "k"), Status::Hit, "bit {bit}");
        }
    }
}

#[test]
fn past_their_cap_evicted_holds_and_versions_still_keep_old_rows_out() {
    let mut server = Server::start(1, Settings { maxmemory: Some(1 << 20), ..Settings::default() }, "{}", START);
    let names: Vec<_> = (0..12_000).map(|row| row.to_string()).collect();
    for (row, name) in names.iter().enumerate() {
        match row % 2 {
            0 => _ = server.visit(name, &(), |visit, ()| visit.hold(1000, None).unwrap()),
            _ => server.invalidate(name, Invalidation { version: Some(Version(8)), ..Invalidation::default() }),
        }
        server.evict(name);
    }
    assert!(server.total("evicted_notes_merged") > 6000 && server.total("evicted_note_bytes") < 700_000);
    for name in &names[11_800..] {
        let authority = lease_0(&mut server, name);
        assert_eq!(server.set(name, &write(authority, &[])), Outcome::Fenced, "{name}");
    }
    for name in (0..100).map(|row| format!("other:{row}")) {
        let authority = lease_0(&mut server, &name);
        assert_eq!(server.set(&name, &write(authority, &[])), Outcome::Ok, "{name}");
    }
    let id = server.cache.begin_filter(key("none:"), 10, 0.01, START).unwrap();
    server.cache.filters.commit(DB, id, limits::HOUR, START).unwrap();
    let slow = lease_0(&mut server, "11998");
    server.now = START + 2000;
    assert_eq!(server.set("11998", &Write { version: Some(Version(8)), ..write(slow, &[]) }), Outcome::Fenced);
    let authority = lease_0(&mut server, "11999");
    assert_eq!(server.set("11999", &Write { version: Some(Version(8)), ..write(authority, &[]) }), Outcome::Ok);

    server.now = START + 200_000;
    (0..64).for_each(|_| drop(server.run_timer()));
    assert_eq!([server.total("evicted_note_bytes"), server.total("filters_stopped")], [0, 1]);
    let authority = lease_0(&mut server, "11997");
    assert_eq!(server.set("11997", &write(authority, &[])), Outcome::Ok);
}

#[test]
fn the_timer_comes_to_rest_with_more_held_keys_than_max_leases() {
    let settings = Settings { max_leases: 1, ..Settings::default() };
    let mut server = Server::start(1, settings, r#"{"": {"max-loads": 0}}"#, START);
    for (client, name) in (1..).zip(["a", "b", "c", "d"]) {
        server.visit(name, &(), |visit, ()| visit.hold(60_000, None).unwrap());
        let options = ReadOptions { block: Some(9000), ..ReadOptions::default() };
        assert!(server.get(name, &options, ClientId(client)).is_none());
    }
    while server.cache.step(START) {}
    assert!(!server.cache.loads.has_due());
}

#[test]
fn load_times_are_those_of_the_last_minute_or_two() {
    let mut server = server(1, START);
    let mut load = |took: Millis| {
        let authority = lease_0(&mut server, &took.to_string());
        server.now = server.now + took;
        server.set(&took.to_string(), &write(authority, &[]));
        let longest = server.total("load_ms_max");
        server.now = server.now + 59_000;
        longest
    };
    assert_eq!([100, 20, 10].map(&mut load), [100, 100, 100]);
    assert_eq!([5, 4].map(&mut load), [10, 5]);
    server.now = server.now + 120_000;
    assert_eq!((server.total("load_ms_p50"), server.total("load_ms_sum")), (0, 139));
}

#[test]
fn a_replica_takes_a_new_header_without_copying_the_value() {
    let mut server = server(1, START);
    store(&mut server, "k", b"t");
    let Dump { header, value } = server.dump("k").unwrap();
    let mut entry = codec::decode(&header, Some(&value), None, START).unwrap().join(Some(&value), None);
    server.invalidate("k", Invalidation { strength: Strength::Soft, ..Invalidation::default() });
    let stored = Some(EntryBytes(&mut *entry.0));
    let decoded = codec::decode(&server.dump("k").unwrap().header, None, stored.as_ref(), START).unwrap();
    let effects = server.cache.replay((key("k"), stored), decoded, None, Provenance::Replicated);
    assert!(matches!(effects.store, Store::Expiry(_)) && effects.replicate == Replicate::Header, "{effects:?}");
    let value = entry.view().value().unwrap();
    assert_eq!((value.bytes, value.freshness_left(START)), (Some(&b"value"[..]), 0));
}

#[test]
fn a_waiter_that_leaves_as_a_hold_runs_out_does_not_strand_another() {
    let mut server = server(1, START);
    server.visit("k", &(), |visit, ()| visit.hold(100, None).unwrap());
    for (client, block) in [(1, None), (2, Some(60_000)), (3, Some(100))] {
        server.get("k", &ReadOptions { block, ..ReadOptions::default() }, ClientId(client));
    }
    server.now = START + 100;
    let answers: Vec<_> =
        server.run_timer().into_iter().map(|(client, reply)| (client.0, reply.unwrap().status)).collect();
    assert_eq!(answers, [(3, Status::Wait), (2, Status::Miss)]);
}

/// How long it takes for this many waiters of one key each to get a lease and end it with RELEASE ALL.
fn time_to_release(waiters: u64, policies: &str) -> std::time::Duration {
    let mut server = Server::start(1, Settings::default(), policies, START);
    let options = ReadOptions { block: Some(1000), ..ReadOptions::default() };
    let mut leases: Vec<_> = (0..=waiters).filter_map(|client| server.get("k", &options, ClientId(client))).collect();
    let (began, mut released) = (std::time::Instant::now(), 0);
    while let Some(lease) = leases.pop() {
        released += u64::from(server.visit("k", &(), |visit, ()| visit.release_all(lease.token.unwrap())));
        leases.extend(server.run_timer().into_iter().map(|(_, reply)| reply.unwrap()));
    }
    assert_eq!(released, waiters + 1);
    began.elapsed()
}

#[test]
fn releasing_all_costs_the_same_for_each_waiter_however_many_there_are() {
    for policies in ["{}", r#"{"": {"max-loads": 8}}"#] {
        let best = |waiters| (0..5).map(|_| time_to_release(waiters, policies)).min().unwrap();
        // A cost that grew with the queue would make it 100 times, and a busy machine cannot make it 50.
        let (few, many) = (best(500), best(5000));
        assert!(many < 50 * few, "{few:?} and {many:?} under {policies}");
    }
}

//! Cases that need hours, a wrong clock or damaged bytes, which a real server cannot cheaply give.

use cacheaside::cache::cluster::topology;
use cacheaside::cache::entry::codec;
use cacheaside::cache::*;

use crate::server::{DB, Dump, Server, key};

pub const START: Instant = Instant(1_800_000_000_000);

fn server(seed: u64, now: Instant) -> Server {
    Server::start(seed, Settings { inherited: None, ..Settings::default() }, "{}", now)
}

fn write(authority: Authority, tags: &[u8]) -> Write<'_> {
    Write {
        bytes: Some(b"value"),
        authority,
        backdate: None,
        version: Some(Version(7)),
        if_version: None,
        ttl: Some(limits::HOUR),
        grace: None,
        jitter_percent: Some(0),
        tags: Tags(tags),
    }
}

pub fn put(server: &mut Server, name: &str, tag: &[u8]) {
    let mut tags = Vec::new();
    Tags::pack(&mut tags, tag);
    assert_eq!(server.set(name, &write(Authority::Force, &tags)), Outcome::Ok);
}

pub fn status(server: &mut Server, name: &str) -> Status {
    server.get(name, &ReadOptions { lease: Some(0), ..ReadOptions::default() }, ClientId(1)).unwrap().status
}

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
    put(&mut ahead, "k", b"t");
    let mut here = server(2, START);
    here.restore("k", &ahead.dump("k").unwrap(), Provenance::Replicated);
    here.now = START + (limits::HOUR - 1);
    assert_eq!(status(&mut here, "k"), Status::Hit);
    here.now = START + limits::HOUR;
    assert_eq!(status(&mut here, "k"), Status::Miss);
}

#[test]
fn a_purge_that_was_forgotten_while_an_entry_moved_still_kills() {
    let (mut from, mut to) = (server(1, START), server(2, START + 1));
    put(&mut from, "k", b"t");
    let before = from.dump("k").unwrap();
    to.cache.purge(&Purge { tags: vec![b"t"], ..Purge::default() }, to.now);
    to.sweep(|| false);
    to.now = to.now + 120_000;
    to.run_timer();
    assert_eq!(to.total("purges_remembered"), 0);

    to.restore("k", &before, Provenance::Imported);
    assert_eq!(status(&mut to, "k"), Status::Miss);
    from.now = to.now;
    put(&mut from, "k", b"t");
    to.restore("k", &from.dump("k").unwrap(), Provenance::Imported);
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
    put(&mut server, "k", b"t");
    server.invalidate("k", Invalidation { strength: Strength::Soft, version: Some(Version(9)), ends_hold: None });
    let whole = server.dump("k").unwrap();
    for length in 0..whole.header.len() {
        assert!(codec::decode(&whole.header[..length], Some(&whole.value), None, START).is_err(), "cut to {length}");
    }
    for bit in 0..8 * whole.header.len() {
        let mut damaged = whole.clone();
        damaged.header[bit / 8] ^= 1 << (bit % 8);
        if codec::decode(&damaged.header, Some(&damaged.value), None, START).is_ok() {
            server.restore("k", &damaged, Provenance::Imported);
            put(&mut server, "k", b"t");
            assert_eq!(status(&mut server, "k"), Status::Hit, "bit {bit}");
        }
    }
}

/// Purges 1,000 new tags, and says how many keys of the sweep that costs.
fn purge_unrelated(server: &mut Server, round: u64) -> usize {
    let names: Vec<_> = (0..1000).map(|tag| (round * 1000 + tag).to_le_bytes()).collect();
    server.cache.purge(&Purge { tags: names.iter().map(|name| &name[..]).collect(), ..Purge::default() }, server.now)
}

fn full_server() -> Server {
    Server::start(1, Settings { maxmemory: Some(8 << 20), ..Settings::default() }, "{}", START)
}

#[test]
fn purges_pay_for_the_sweep_only_while_it_is_behind() {
    let mut server = full_server();
    let shares: Vec<_> = (0..20).map(|round| purge_unrelated(&mut server, round)).collect();
    assert!(shares[0] == 0 && shares[19] >= 8000 && shares.is_sorted(), "{shares:?}");
    server.sweep(|| false);
    assert_eq!(purge_unrelated(&mut server, 20), 0);
}

#[test]
fn purges_that_no_sweep_follows_stay_bounded_and_cost_only_entries_with_tags() {
    let mut server = full_server();
    put(&mut server, "purged", b"t");
    put(&mut server, "unrelated", b"u");
    assert_eq!(server.set("untagged", &write(Authority::Force, &[])), Outcome::Ok);
    server.cache.purge(&Purge { tags: vec![b"t"], ..Purge::default() }, START);
    (0..200).for_each(|round| _ = purge_unrelated(&mut server, round));
    assert!(server.total("purge_bytes") <= 1 << 20);
    assert_eq!(server.total("purges_dropped"), 0);
    let statuses = ["purged", "unrelated", "untagged"].map(|name| status(&mut server, name));
    assert_eq!(statuses, [Status::Miss, Status::Miss, Status::Hit]);
    assert_eq!(server.total("purges_dropped"), 2);
}

#[test]
fn a_prefix_of_any_length_purges_exactly_the_keys_under_it() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let mut server = server(1, START);
        let mut name = |most| -> String {
            (0..random.usize(1..most)).map(|_| if random.u8(..30) == 0 { 'b' } else { 'a' }).collect()
        };
        let (keys, prefixes): (Vec<_>, Vec<_>) =
            ((0..20).map(|_| name(140)).collect(), (0..6).map(|_| name(100)).collect());
        for (index, prefix) in prefixes.iter().enumerate() {
            if index == 2 {
                keys.iter().for_each(|key| put(&mut server, key, b"t"));
            }
            server.cache.purge(&Purge { prefixes: vec![prefix.as_bytes()], ..Purge::default() }, START);
        }
        for key in &keys {
            let is_purged = prefixes[2..].iter().any(|prefix| key.starts_with(prefix));
            assert_eq!(status(&mut server, key) == Status::Miss, is_purged, "{key} under {prefixes:?}");
        }
    }
}

fn lease_0(server: &mut Server, name: &str) -> Authority {
    let reply = server.get(name, &ReadOptions { lease: Some(0), ..ReadOptions::default() }, ClientId(1)).unwrap();
    Authority::Token(reply.token.unwrap())
}

fn load_backdated(server: &mut Server, name: &str, tags: &[u8], backdate: Millis) -> Outcome {
    let authority = lease_0(server, name);
    server.set(name, &Write { backdate: Some(backdate), ..write(authority, tags) })
}

#[test]
fn a_jump_of_the_clock_does_not_hide_a_change_from_a_backdated_load() {
    let mut server = server(1, START);
    server.now = START + 1000;
    server.invalidate("k", Invalidation::default());
    server.now = server.now + limits::HOUR;
    server.cache.clock_jumped(limits::HOUR, server.now);
    server.now = server.now + 10;
    assert_eq!(load_backdated(&mut server, "k", &[], 20), Outcome::Fenced);
    assert_eq!(load_backdated(&mut server, "k", &[], 5), Outcome::Ok);
}

#[test]
fn a_change_is_never_lost_among_others_and_seldom_taken_for_another() {
    let mut server = server(1, START);
    server.now = START + 1000;
    let mut fenced_after = |changed: std::ops::Range<u32>, loaded: std::ops::Range<u32>| {
        changed.for_each(|row| server.invalidate(&row.to_string(), Invalidation::default()));
        loaded.filter(|row| load_backdated(&mut server, &row.to_string(), &[], 10) == Outcome::Fenced).count()
    };
    assert!(fenced_after(0..10_000, 900_000..901_000) <= 1);
    assert_eq!(fenced_after(10_000..200_000, 0..1000), 1000);
}

#[test]
fn a_forgotten_purge_still_fences_a_view_from_before_it() {
    let (mut server, mut tags) = (server(1, START), Vec::new());
    Tags::pack(&mut tags, b"t");
    server.cache.purge(&Purge { tags: vec![b"t"], ..Purge::default() }, START + 1000);
    server.sweep(|| false);
    server.now = START + 121_000;
    server.run_timer();
    assert_eq!(server.total("purges_remembered"), 0);
    assert_eq!(load_backdated(&mut server, "k", &tags, 120_000), Outcome::Fenced);
    assert_eq!(load_backdated(&mut server, "k", &tags, 119_999), Outcome::Ok);
}

#[test]
fn an_evicted_hold_that_runs_out_fences_a_view_from_before_its_end() {
    for later in [10, 120_000] {
        let mut server = server(1, START);
        server.visit("k", &(), |visit, ()| visit.hold(1000).unwrap());
        server.evict("k");
        server.now = START + 1000 + later;
        (0..64).for_each(|_| drop(server.run_timer()));
        assert_eq!(load_backdated(&mut server, "k", &[], later + 5), Outcome::Fenced);
        assert_eq!(load_backdated(&mut server, "k", &[], later - 5), Outcome::Ok);
    }
}

#[test]
fn past_their_cap_evicted_holds_and_versions_still_keep_old_rows_out() {
    let mut server = Server::start(1, Settings { maxmemory: Some(1 << 20), ..Settings::default() }, "{}", START);
    let names: Vec<_> = (0..12_000).map(|row| row.to_string()).collect();
    for (row, name) in names.iter().enumerate() {
        match row % 2 {
            0 => _ = server.visit(name, &(), |visit, ()| visit.hold(1000).unwrap()),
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
fn what_is_loaded_just_after_a_promotion_goes_stale_within_30_s_spread_out() {
    let mut server = server(1, START);
    server.cache.promoted(START);
    let load = |server: &mut Server, name: &str| {
        let authority = lease_0(server, name);
        assert_eq!(server.set(name, &write(authority, &[])), Outcome::Ok);
    };
    let names: Vec<_> = (0..1000).map(|row| row.to_string()).collect();
    server.now = START + 19_999;
    names.iter().for_each(|name| load(&mut server, name));
    put(&mut server, "forced", b"t");
    server.now = START + 20_000;
    load(&mut server, "later");

    for (after, least, most) in [(22_000, 700, 900), (26_000, 270, 470), (30_000, 0, 0)] {
        server.now = START + after;
        let fresh = names.iter().filter(|name| status(&mut server, name) == Status::Hit).count();
        assert!((least..=most).contains(&fresh), "{fresh} after {after} ms");
    }
    assert_eq!(
        ["0", "forced", "later"].map(|name| status(&mut server, name)),
        [Status::Stale, Status::Hit, Status::Hit]
    );
}

#[test]
fn readers_of_inherited_values_wait_no_longer_than_5_s_for_refreshes_that_do_not_end() {
    let mut server = Server::start(1, Settings::default(), "{}", START);
    let names: Vec<_> = (0..600).map(|row| format!("user:{row}")).collect();
    names.iter().for_each(|name| put(&mut server, name, b"t"));
    server.cache.inherit(Some(Strength::Soft), START);
    let options = ReadOptions { no_stale: true, block: Some(60_000), ..ReadOptions::default() };
    let replies: Vec<_> = (1..).zip(&names).map(|(id, name)| server.get(name, &options, ClientId(id))).collect();
    assert_eq!(replies.iter().flatten().count(), 64);
    server.now = START + 4999;
    assert!(server.run_timer().is_empty());
    server.now = START + 5000;
    assert_eq!(
        server.run_timer().iter().map(|(_, reply)| reply.as_ref().unwrap().status).collect::<Vec<_>>(),
        [Status::Miss; 536]
    );
}

#[test]
fn a_jump_of_the_clock_does_not_shorten_the_overlap() {
    let mut server = server(1, START);
    server.cache.promoted(START);
    server.now = START + limits::HOUR;
    server.cache.clock_jumped(limits::HOUR, server.now);
    let authority = lease_0(&mut server, "k");
    server.set("k", &write(authority, &[]));
    server.now = server.now + 30_000;
    assert_eq!(status(&mut server, "k"), Status::Stale);
}

#[test]
fn a_slot_counts_as_owned_from_the_first_look_that_saw_it() {
    let mut server = server(1, START);
    assert_eq!([b"{a}1".as_slice(), b"a", b"123456789"].map(topology::slot_of), [15495, 15495, 0x31c3]);
    let mut look_and_load = |epoch: u32, slots: &str| {
        server.now = server.now + 1000;
        let nodes = format!("id 127.0.0.1:1@2 myself,master - 0 0 {epoch} connected {slots}\n");
        server.cache.saw_topology(&topology::Topology::parse(&nodes), server.now);
        server.now = server.now + 100;
        let name = format!("{{a}}{}", server.now.0);
        [200, 50]
            .map(|backdate| load_backdated(&mut server, &format!("{name}/{backdate}"), &[], backdate) == Outcome::Ok)
    };
    assert_eq!(look_and_load(1, "0-100"), [false, false]);
    assert_eq!(look_and_load(1, "0-100 15495"), [false, true]);
    assert_eq!(look_and_load(1, "15000-16000 [5-<-other]"), [true, true]);
    assert_eq!(look_and_load(1, "15000-16000 [15495->-other]"), [false, false]);
    assert_eq!(look_and_load(1, "15000-16000"), [false, true]);
    assert_eq!(look_and_load(3, "15000-16000"), [false, true]);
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
    put(&mut server, "k", b"t");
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
fn later_callers_cannot_keep_a_waiter_going_between_two_queues() {
    let mut server =
        Server::start(1, Settings::default(), r#"{"": {"max-refreshes": 1}, "a:": {"max-loads": 1}}"#, START);
    ["b:0", "b:1", "a:old"].iter().for_each(|name| put(&mut server, name, b"t"));
    server.cache.inherit(Some(Strength::Soft), START);
    let take =
        |server: &mut Server, name| server.get(name, &ReadOptions::default(), ClientId(1)).unwrap().token.unwrap();
    let release = |server: &mut Server, name, token| {
        server.visit(name, &(), |visit, ()| visit.release(token));
        server.run_timer().len()
    };
    let refresh = take(&mut server, "b:0");
    let options = ReadOptions { no_stale: true, block: Some(60_000), ..ReadOptions::default() };
    assert!(server.get("a:old", &options, ClientId(2)).is_none());
    let cold = take(&mut server, "a:cold");
    assert_eq!(release(&mut server, "b:0", refresh), 0);
    take(&mut server, "b:1");
    assert_eq!(release(&mut server, "a:cold", cold), 1);
}

#[test]
fn a_waiter_that_leaves_as_a_hold_runs_out_does_not_strand_another() {
    let mut server = server(1, START);
    server.visit("k", &(), |visit, ()| visit.hold(100).unwrap());
    for (client, block) in [(1, None), (2, Some(60_000)), (3, Some(100))] {
        server.get("k", &ReadOptions { block, ..ReadOptions::default() }, ClientId(client));
    }
    server.now = START + 100;
    let answers: Vec<_> =
        server.run_timer().into_iter().map(|(client, reply)| (client.0, reply.unwrap().status)).collect();
    assert_eq!(answers, [(3, Status::Wait), (2, Status::Miss)]);
}

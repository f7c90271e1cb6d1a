//! One case each, to the millisecond.

use cacheaside::cache::*;
use fastrand::Rng;

use crate::server::{DB, Server, key};
use crate::shorthand::*;

const PLAIN: &str = r#"{"": {"max-lag-ms": 1000}}"#;

fn bounded(policies: &str) -> Server {
    Server::start(1, Settings::default(), policies, START)
}

fn try_commit(server: &mut Server, name: &str, owner: &str, prefixes: &[&str], at: Option<Instant>) -> Result<bool> {
    let prefixes = prefixes.iter().map(|prefix| prefix.as_bytes()).collect();
    let (record, run) = (Record { name: name.as_bytes(), checkpoint: b"", prefixes }, server.cache.followers.run());
    let commit = Commit { record: record.checked()?, run: run.as_bytes(), owner: owner.as_bytes(), previous: b"", at };
    server.cache.followers.commit(DB, &commit, server.now)
}

fn vouch(server: &mut Server, name: &str, prefixes: &[&str], at: Instant) {
    try_commit(server, name, "only", prefixes, Some(at)).unwrap();
}

fn status_after(server: &mut Server, name: &str, millis: Millis) -> Status {
    server.now = START + millis;
    server.peek(name).status
}

/// Stores a value whose load starts now, and takes this long.
fn load(server: &mut Server, name: &str, took: Millis) {
    let authority = lease_0(server, name);
    server.now = server.now + took;
    assert_eq!(server.set(name, &write(authority, &[])), Outcome::Ok);
}

#[test]
fn past_the_bound_a_value_is_stale_for_its_load_and_the_grace_and_then_withheld() {
    let mut server = bounded(r#"{"": {"max-lag-ms": 1000, "grace-ms": 500}}"#);
    load(&mut server, "k", 20);
    let seen = [999, 1000, 1519, 1520].map(|after| status_after(&mut server, "k", after));
    assert_eq!(seen, [Status::Hit, Status::Stale, Status::Stale, Status::Miss]);

    vouch(&mut server, "f", &["k"], START + 1500);
    let seen = [2499, 2500, 2999, 3000].map(|after| status_after(&mut server, "k", after));
    assert_eq!(seen, [Status::Hit, Status::Stale, Status::Stale, Status::Miss]);
}

#[test]
fn no_such_row_has_no_grace() {
    let mut server = bounded(r#"{"": {"max-lag-ms": 1000, "grace-ms": 500}}"#);
    server.set("k", &Write::new(None, Authority::Force));
    assert_eq!([999, 1000].map(|after| status_after(&mut server, "k", after)), [Status::Hit, Status::Miss]);
}

#[test]
fn loads_that_are_slower_than_the_bound_still_answer_pollers_and_waiters() {
    let mut server = bounded(PLAIN);
    let strict = ReadOptions { no_stale: true, block: Some(60_000), ..ReadOptions::default() };
    let first = server.get("k", &strict, ClientId(1)).unwrap().token.unwrap();
    assert!([2, 3].iter().all(|id| server.get("k", &strict, ClientId(*id)).is_none()));
    server.now = START + 5000;
    assert_eq!(server.set("k", &write(Authority::Token(first), &[])), Outcome::Ok);
    let second = server.run_timer().remove(0).1.unwrap().token.unwrap();

    server.now = START + 5999;
    assert_eq!(server.get("k", &ReadOptions::default(), ClientId(4)).unwrap().status, Status::Stale);
    server.now = START + 10_000;
    server.set("k", &write(Authority::Token(second), &[]));
    let (client, reply) = server.run_timer().remove(0);
    assert_eq!((client, reply.unwrap().status), (ClientId(3), Status::Hit));
}

#[test]
fn when_the_follower_dies_values_and_filtered_keys_take_turns_to_load() {
    let mut server = bounded(PLAIN);
    let id = server.cache.begin_filter(key("none:"), 10, 1e-6, START).unwrap();
    server.cache.filters.commit(DB, id, limits::HOUR, START).unwrap();
    (0..500).for_each(|row| store(&mut server, &format!("user:{row}"), b"t"));
    server.now = START + 1000;
    for prefix in ["user", "none"] {
        let read = |row| server.get(&format!("{prefix}:{row}"), &ReadOptions::default(), ClientId(1)).unwrap().status;
        assert_eq!((0..500).map(read).collect::<Vec<_>>(), [&[Status::Miss; 64][..], &[Status::Wait; 436]].concat());
    }
    assert_eq!(server.total("reads_lagging"), 1000);
}

#[test]
fn early_refreshes_before_the_bound_but_not_while_the_follower_keeps_up() {
    let mut server = bounded(PLAIN);
    load(&mut server, "k", 600);
    let early = ReadOptions { early: true, lease: Some(0), ..ReadOptions::default() };
    server.now = START + 2000;
    vouch(&mut server, "f", &["k"], START + 2000);
    let refreshes = [2500, 2501].map(|after| {
        server.now = START + after;
        let reply = server.get("k", &early, ClientId(1)).unwrap();
        (reply.status, reply.token.is_some())
    });
    assert_eq!(refreshes, [(Status::Hit, false), (Status::Hit, true)]);
}

#[test]
fn what_is_loaded_just_after_a_promotion_is_vouched_for_but_lasts_no_longer() {
    let mut server = bounded(PLAIN);
    server.cache.promoted(START);
    load(&mut server, "k", 1);
    for (after, expected) in [(10_000, Status::Hit), (30_000, Status::Stale)] {
        server.now = START + after;
        vouch(&mut server, "f", &["k"], START + after);
        assert_eq!(server.peek("k").status, expected);
    }
}

#[test]
fn another_owner_takes_over_after_three_silent_seconds() {
    let mut server = bounded(PLAIN);
    try_commit(&mut server, "f", "first", &["k"], None).unwrap();
    server.now = START + 2999;
    assert!(matches!(try_commit(&mut server, "f", "second", &["k"], None), Err(Error::Coded(Code::Standby, _))));
    server.now = START + 3000;
    assert_eq!(try_commit(&mut server, "f", "second", &["k"], None), Ok(false));
    assert!(matches!(try_commit(&mut server, "f", "first", &["k"], None), Err(Error::Coded(Code::Standby, _))));
}

#[test]
fn a_failed_load_keeps_the_followers_but_no_checkpoint() {
    let mut server = bounded(PLAIN);
    let followers = &mut server.cache.followers;
    let record = |checkpoint| Record { name: b"f", checkpoint, prefixes: vec![b"k"] };
    followers.apply(DB, &record(b"old"), START).unwrap();
    followers.load_began(START);
    followers.apply(DB, &record(b"ahead of the old data"), START).unwrap();
    followers.load_ended(true, START);
    assert_eq!(followers.records().collect::<Vec<_>>(), [(DB, record(b""))]);
}

#[test]
fn followers_are_saved_as_the_stored_format_says_and_damage_is_refused() {
    const SAVED: &[u8] = b"\x03\0\0\0\x02\0\0\0\x01\0\0\0f\x02\0\0\0cp\x02\0\0\0a:\x02\0\0\0b:";
    let mut followers = Cache::default().followers;
    assert!((1..SAVED.len()).all(|length| followers.load(&SAVED[..length], START).is_err()));
    followers.load(SAVED, START).unwrap();
    let record = Record { name: b"f", checkpoint: b"cp", prefixes: vec![b"a:", b"b:"] };
    assert_eq!((followers.records().collect::<Vec<_>>(), followers.save()), (vec![(Db(3), record)], SAVED.to_vec()));
}

#[test]
fn exactly_the_keys_whose_every_follower_keeps_up_are_hits() {
    // Few letters, a NUL and long stems, so that names nest, and differ both in their first eight bytes and after.
    let name = |random: &mut Rng| {
        let stem = ["", "", "aaaaaa", "aaaaaaaa"][random.usize(..4)];
        stem.chars().chain((0..random.usize(..5)).map(|_| ['\0', 'a', 'b'][random.usize(..3)])).collect::<String>()
    };
    for seed in 0..300 {
        let (mut random, mut server) = (Rng::with_seed(seed), bounded(PLAIN));
        let keys: Vec<_> = (0..40).map(|_| name(&mut random)).collect();
        keys.iter().for_each(|key| store(&mut server, key, b"t"));
        server.now = START + 5000;
        let mut claims = Vec::new();
        for follower in 0..random.u8(1..5) {
            let prefixes: Vec<_> = (0..random.u8(1..6)).map(|_| name(&mut random)).collect();
            let keeps_up = random.u8(..4) > 0;
            let borrowed: Vec<_> = prefixes.iter().map(String::as_str).collect();
            vouch(&mut server, &follower.to_string(), &borrowed, START + if keeps_up { 4001 } else { 4000 });
            claims.extend(prefixes.into_iter().map(|prefix| (prefix, keeps_up)));
        }
        for key in &keys {
            let over = claims.iter().filter(|(prefix, _)| key.starts_with(prefix));
            let is_vouched = over.map(|(_, keeps_up)| *keeps_up).min().unwrap_or(false);
            assert_eq!(server.peek(key).status == Status::Hit, is_vouched, "{key:?} under {claims:?}");
        }
    }
}

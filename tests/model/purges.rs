//! Purges that are forgotten, outrun the sweep, or have many lengths.

use cacheaside::cache::*;

use crate::server::Server;
use crate::shorthand::*;

#[test]
fn a_purge_that_was_forgotten_while_an_entry_moved_still_kills() {
    let (mut from, mut to) = (server(1, START), server(2, START + 1));
    store(&mut from, "k", b"t");
    let before = from.dump("k").unwrap();
    to.cache.purge(&Purge { tags: vec![b"t"], ..Purge::default() }, to.now);
    to.sweep(|| false);
    to.now = to.now + 120_000;
    to.run_timer();
    assert_eq!(to.total("purges_remembered"), 0);

    to.restore("k", &before, Provenance::Imported);
    assert_eq!(status(&mut to, "k"), Status::Miss);
    from.now = to.now;
    store(&mut from, "k", b"t");
    to.restore("k", &from.dump("k").unwrap(), Provenance::Imported);
    assert_eq!(status(&mut to, "k"), Status::Hit);
}

#[test]
fn an_entry_that_the_sweep_missed_does_not_come_back() {
    let mut server = server(1, START);
    store(&mut server, "k", b"t");
    server.cache.purge(&Purge { tags: vec![b"t"], ..Purge::default() }, START);
    server.sweep(|| true);
    server.now = START + 120_000;
    server.run_timer();
    assert_eq!(server.total("purges_remembered"), 0);
    assert_eq!(status(&mut server, "k"), Status::Miss);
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
    store(&mut server, "purged", b"t");
    store(&mut server, "unrelated", b"u");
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
                keys.iter().for_each(|key| store(&mut server, key, b"t"));
            }
            server.cache.purge(&Purge { prefixes: vec![prefix.as_bytes()], ..Purge::default() }, START);
        }
        for key in &keys {
            let is_purged = prefixes[2..].iter().any(|prefix| key.starts_with(prefix));
            assert_eq!(status(&mut server, key) == Status::Miss, is_purged, "{key} under {prefixes:?}");
        }
    }
}

//! When FILTER BEGIN IFDUE starts a build.

use cacheaside::cache::cluster::topology::Topology;
use cacheaside::cache::*;

use crate::server::{DB, Server, key};
use crate::shorthand::{START, server};

fn build(server: &mut Server, took: Millis, ttl: Millis) {
    let id = server.cache.begin_filter(key("user:"), 100, 1e-9, server.now).unwrap();
    server.now = server.now + took;
    server.cache.filters.commit(DB, id, ttl, server.now).unwrap();
}

/// Lets time pass until it is, and says how long after START that was.
fn due_at(server: &mut Server) -> Millis {
    while !server.cache.is_filter_due(key("user:"), server.now).unwrap_or(false) {
        server.now = server.now + 100;
    }
    server.now.since(START)
}

fn own(server: &mut Server, slots: &str) {
    let topology = Topology::parse(&format!("id :1@2 myself,master - 0 0 1 connected {slots}"));
    server.cache.saw_topology(&topology, true, server.now);
}

#[test]
fn a_filter_is_due_in_time_for_the_next_build_to_finish() {
    for (took, due) in [(100, 80_000), (15_000, 70_000), (40_000, 50_000)] {
        let mut server = server(1, START);
        assert_eq!(due_at(&mut server), 0);
        build(&mut server, took, 100_000);
        assert_eq!(due_at(&mut server), due);
    }
}

#[test]
fn a_build_keeps_others_off_until_it_falls_silent() {
    let mut server = server(1, START);
    let id = server.cache.begin_filter(key("user:"), 100, 0.01, START).unwrap();
    server.cache.filters.add(DB, id, &[b"user:1"], START + 5000).unwrap();
    assert!(matches!(server.cache.is_filter_due(key("user:"), START), Err(Error::Coded(Code::Building, _))));
    assert_eq!(due_at(&mut server), 15_000);
}

#[test]
fn a_filter_from_the_overlap_is_rebuilt_once_and_before_it_ends() {
    let mut server = server(1, START);
    server.cache.promoted(START);
    build(&mut server, 1000, 3_600_000);
    assert_eq!(due_at(&mut server), 20_000);
    for (at, status) in [(29_000, Status::Hit), (30_000, Status::Miss)] {
        server.now = START + at;
        assert_eq!(server.peek("user:404").status, status);
    }
    build(&mut server, 1000, 100_000);
    assert_eq!(due_at(&mut server), 110_000);
}

#[test]
fn new_slots_are_due_after_a_lull_and_lost_ones_never() {
    let mut server = server(1, START);
    own(&mut server, "0-100");
    build(&mut server, 100, 100_000);
    own(&mut server, "0-50");
    server.now = START + 5000;
    assert_eq!(server.cache.is_filter_due(key("user:"), server.now), Ok(false));
    own(&mut server, "0-60");
    assert_eq!(due_at(&mut server), 6000);

    build(&mut server, 100, 100_000);
    let mut last = 60;
    while !server.cache.is_filter_due(key("user:"), server.now).unwrap() {
        (server.now, last) = (server.now + 100, last + 1);
        own(&mut server, &format!("0-{last}"));
    }
    assert_eq!(server.now.since(START), 36_000);
}

//! Backdated loads beside jumps of the clock, full tables and moving slots.

use cacheaside::cache::cluster::topology;
use cacheaside::cache::*;

use crate::server::Server;
use crate::shorthand::*;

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
        server.visit("k", &(), |visit, ()| visit.hold(1000, None).unwrap());
        server.evict("k");
        server.now = START + 1000 + later;
        (0..64).for_each(|_| drop(server.run_timer()));
        assert_eq!(load_backdated(&mut server, "k", &[], later + 5), Outcome::Fenced);
        assert_eq!(load_backdated(&mut server, "k", &[], later - 5), Outcome::Ok);
    }
}

#[test]
fn a_slot_counts_as_owned_from_the_first_look_that_saw_it() {
    let mut server = server(1, START);
    assert_eq!([b"{a}1".as_slice(), b"a", b"123456789"].map(topology::slot_of), [15495, 15495, 0x31c3]);
    let mut look_and_load = |epoch: u32, slots: &str| {
        server.now = server.now + 1000;
        let nodes = format!("id 127.0.0.1:1@2 myself,master - 0 0 {epoch} connected {slots}\n");
        server.cache.saw_topology(&topology::Topology::parse(&nodes), true, server.now);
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

//! A promoted server: the overlap, and the queue for inherited values.

use cacheaside::cache::*;

use crate::server::Server;
use crate::shorthand::*;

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
    store(&mut server, "forced", b"t");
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
    names.iter().for_each(|name| store(&mut server, name, b"t"));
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
fn later_callers_cannot_keep_a_waiter_going_between_two_queues() {
    let mut server =
        Server::start(1, Settings::default(), r#"{"": {"max-refreshes": 1}, "a:": {"max-loads": 1}}"#, START);
    ["b:0", "b:1", "a:old"].iter().for_each(|name| store(&mut server, name, b"t"));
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

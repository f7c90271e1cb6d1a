//! The sweep's pace: how much it works, and that purges cannot outrun it.

use cacheaside::cache::*;

use crate::server::{MICROS_A_KEY, Server};
use crate::shorthand::*;

const ENTRIES: usize = 10_000;
const KEYS_A_SLICE: usize = 300;

fn filled(maxmemory: Option<usize>) -> Server {
    let mut server = Server::start(1, Settings { maxmemory, ..Settings::default() }, "{}", START);
    (0..ENTRIES).for_each(|row| store(&mut server, &row.to_string(), b"t"));
    server
}

fn purge(server: &mut Server, tag: &[u8]) {
    server.purge(&Purge { tags: vec![tag], ..Purge::default() });
}

/// Lets that long go by, with a turn of the timer each millisecond, after `each`.
fn run(server: &mut Server, millis: Millis, mut each: impl FnMut(&mut Server)) {
    for _ in 0..millis {
        server.now = server.now + 1;
        each(server);
        server.sweep_if_due(KEYS_A_SLICE);
        while server.cache.step(server.now) {}
    }
}

#[test]
fn a_sweep_that_frees_nothing_takes_about_three_percent_of_the_time() {
    let mut server = filled(None);
    run(&mut server, 10_000, |server| purge(server, &server.now.0.to_le_bytes()));
    let share = (server.swept as u64 * MICROS_A_KEY) as f64 / 10e6;
    assert!((0.025..0.04).contains(&share), "{share}");
}

#[test]
fn a_sweep_that_frees_much_takes_no_rest() {
    let mut server = filled(None);
    // Uses up the work that it may do without a rest.
    run(&mut server, 1000, |server| purge(server, &server.now.0.to_le_bytes()));
    server.sweep(|| false);
    server.now = server.cache.next_sweep(server.now).unwrap_or(server.now);
    purge(&mut server, b"t");
    run(&mut server, (3 * ENTRIES / KEYS_A_SLICE) as Millis, |_| ());
    assert_eq!(server.total("entries_purged"), ENTRIES as u64);
    run(&mut server, 2000, |_| ());
    assert_eq!(server.total("sweep_pending"), 0);
}

#[test]
fn the_sweep_waits_for_a_fork() {
    let mut server = filled(None);
    server.cache.is_forked = true;
    run(&mut server, 1000, |server| purge(server, &server.now.0.to_le_bytes()));
    assert_eq!(server.swept, 0);
    server.cache.is_forked = false;
    run(&mut server, 1000, |_| ());
    assert_eq!(server.total("sweep_pending"), 0);
}

#[test]
fn with_no_timer_at_all_purges_keep_to_their_memory_and_cost_no_entry() {
    for is_forked in [false, true] {
        let mut server = filled(Some(8 << 20));
        server.cache.is_forked = is_forked;
        for tag in 0..100_000u32 {
            purge(&mut server, &tag.to_le_bytes());
        }
        assert!(server.total("purge_bytes") < 180 << 10 && server.swept < 20 * ENTRIES, "{}", server.swept);
        assert!((0..ENTRIES).all(|row| status(&mut server, &row.to_string()) == Status::Hit));
    }
}

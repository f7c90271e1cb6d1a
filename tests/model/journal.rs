//! Puts at the edges of the journal: one millisecond, and what it keeps.

use cacheaside::cache::*;

use crate::server::Server;
use crate::shorthand::*;

const MIB: u64 = 1 << 20;
const REMEMBER: Millis = 60_000;

fn started() -> Server {
    let mut server = server(1, START);
    server.now = START + 1000;
    server
}

fn mark(server: &mut Server) -> Token {
    server.cache.mark(server.now)
}

fn put(server: &mut Server, name: &str, since: Token, backdate: Option<Millis>, after: Option<Token>) -> Outcome {
    server.set(name, &Write { backdate, ..write(Authority::Put(Put { since, after, ends_hold: None }), &[]) })
}

fn flood(server: &mut Server, count: u32) {
    (0..count).for_each(|row| server.invalidate(&row.to_string(), Invalidation::default()));
}

#[test]
fn marks_order_what_happens_in_one_millisecond() {
    let changes: [fn(&mut Server); 3] = [
        |server| server.invalidate("k", Invalidation::default()),
        |server| server.purge(&Purge { prefixes: vec![b"k"], ..Purge::default() }),
        Server::flush,
    ];
    for change in changes {
        let outcome = |marks: [usize; 2], backdate| {
            let mut server = started();
            let before = mark(&mut server);
            change(&mut server);
            let all = [before, mark(&mut server), Token(7)];
            put(&mut server, "k", all[marks[0]], backdate, Some(all[marks[1]]))
        };
        let [before, after, unknown] = [0, 1, 2];
        assert_eq!(outcome([before, unknown], None), Outcome::Fenced);
        assert_eq!(outcome([after, before], None), Outcome::Ok);
        assert_eq!(outcome([after, unknown], Some(0)), Outcome::Fenced);
        assert_eq!(outcome([after, before], Some(0)), Outcome::Fenced);
        assert_eq!(outcome([after, after], Some(limits::HOUR)), Outcome::Ok);
    }
}

#[test]
fn every_mark_is_found_however_the_records_fall_into_chunks() {
    let mut server = started();
    let marks: Vec<_> = (0..3000).map(|_| mark(&mut server)).collect();
    flood(&mut server, 3000);
    for (row, since) in marks.into_iter().chain([mark(&mut server)]).enumerate() {
        assert_eq!(put(&mut server, &format!("own:{row}"), since, None, None), Outcome::Ok, "{row}");
    }
}

#[test]
fn a_first_put_can_look_back_over_some_16_000_changes() {
    for (count, outcome) in [(15_000, Outcome::Ok), (17_000, Outcome::Fenced)] {
        let mut server = started();
        flood(&mut server, count);
        let since = mark(&mut server);
        assert_eq!(put(&mut server, "k", since, Some(10), None), outcome);
    }
}

#[test]
fn a_view_is_kept_for_remember_ms_and_then_its_memory_goes() {
    let mut server = started();
    let since = mark(&mut server);
    flood(&mut server, 100_000);
    server.now = server.now + (REMEMBER - 1);
    server.run_timer();
    assert_eq!(put(&mut server, "in-time", since, None, None), Outcome::Ok);

    server.now = server.now + 1;
    mark(&mut server);
    server.run_timer();
    assert_eq!(put(&mut server, "late", since, None, None), Outcome::Fenced);
    assert!(server.total("journal_bytes") < MIB);
}

#[test]
fn a_flood_stays_within_the_cap_and_fences_the_views_that_it_pushes_out() {
    for (maxmemory, count, most_bytes) in [(None, 540_000, 18 * MIB), (Some(64 << 20), 70_000, 2 * MIB)] {
        let mut server = started();
        server.cache.settings.maxmemory = maxmemory;
        let since = mark(&mut server);
        flood(&mut server, count);
        assert!(server.total("journal_bytes") <= most_bytes);
        assert_eq!(put(&mut server, "k", since, None, None), Outcome::Fenced);

        let newer = mark(&mut server);
        assert_eq!(put(&mut server, "backdated", newer, Some(1), Some(since)), Outcome::Fenced);
        assert_eq!(put(&mut server, "k", newer, None, None), Outcome::Ok);
    }
}

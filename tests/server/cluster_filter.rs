//! In a cluster, a filter answers only for the slots that its node has had since BEGIN.

use testkit::{Cluster, Conn, eventually, slot};

use crate::cache::*;
use crate::filter::Filter;

fn is_due(c: &mut Conn) -> bool {
    let reply = c.call("FILTER", "BEGIN user: 1000 IFDUE");
    !reply.is_nil() && c.call("FILTER", format!("ABORT {}", reply.text())).int() == 1
}

fn build(c: &mut Conn, keys: &str) {
    let id = c.begin("user:");
    c.add(&id, keys);
    c.commit(&id);
}

#[test]
fn each_primary_answers_for_its_own_slots() {
    let cluster = Cluster::start(2, 0);
    let present = [0, 1].map(|node| cluster.key_on(node, "user:present"));
    for node in [0, 1] {
        let mut c = cluster.connect(node);
        assert!(is_due(&mut c));
        build(&mut c, &present.join(" "));
        assert!(!is_due(&mut c));
        let absent = cluster.key_on(node, "user:absent");
        assert!(c.hides(&absent) && !c.hides(&present[node]));
        c.mget(format!("2 {absent} {absent}"))[1].is("hit");
        c.invalidate(&absent);
        assert!(!c.hides(&absent));
    }
}

#[test]
fn a_row_inserted_while_its_slot_was_away_is_not_hidden() {
    let cluster = Cluster::start(2, 0);
    let key = cluster.key_on(0, "user:");
    let [mut home, mut away] = [0, 1].map(|node| cluster.connect(node));
    for is_atomic in [false, true].into_iter().filter(|is_atomic| !is_atomic || cluster.has_atomic_migration()) {
        let move_to = |node| match is_atomic {
            true => cluster.migrate_atomically(slot(&key)..=slot(&key), node),
            false => cluster.migrate(slot(&key), node),
        };
        build(&mut home, "user:other");
        build(&mut away, "user:other");
        assert!(home.hides(&key));
        move_to(1);
        assert!(!away.hides(&key));
        away.invalidate(&key);
        move_to(0);
        assert!(!home.hides(&key));
        assert_eq!(home.peek(&key).status, "miss");
        eventually("the node has noticed the slot", || home.listed("slots_missed").int() > 0);
        eventually("the filter is due", || is_due(&mut home));
    }
}

#[test]
fn one_of_many_keepers_is_told_to_build() {
    let (_server, mut c) = start();
    let replies = c.atomically(&["CACHEASIDE.FILTER BEGIN user: 10 IFDUE"; 2]);
    assert!(replies[1].error().starts_with("BUILDING"));
    c.commit(&replies[0].text());
    assert!(!is_due(&mut c));
    c.call("PURGE", "PREFIX user:").ok();
    assert!(is_due(&mut c));
}

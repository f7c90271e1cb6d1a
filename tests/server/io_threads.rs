//! A server's I/O threads must never enter the module.

use testkit::{Cluster, Conn, Server};

use crate::bulk::*;
use crate::cache::*;

const THREADED: &str = "io-threads 3\nappendonly yes\nappendfsync no";

/// A server asks a module for a command's keys from those threads if it may: Valkey always, and Redis if the count is wrong.
fn send_batches_beside_writes(server: &Server) {
    let mut c = server.connect();
    // Only Valkey has this setting. It stands in for a heavy load.
    c.run("CONFIG SET io-threads-always-active yes");
    c.store("k v");
    let round = [
        "CACHEASIDE.MGET 1 k",
        "CACHEASIDE.MGET 3 k k",
        "CACHEASIDE.MGET 0 k",
        "CACHEASIDE.MGET 01 k",
        "INCR count",
        "CACHEASIDE.INVALIDATE other VERSION 1",
    ];
    let send = |c: &mut Conn| {
        for replies in c.pipeline(round.repeat(100)).chunks(round.len()) {
            replies[0].reads()[0].hit("v");
            replies[1..4].iter().for_each(|reply| assert_names(reply, "numkeys"));
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..8 {
            let mut c = server.connect();
            scope.spawn(move || (0..20).for_each(|_| send(&mut c)));
        }
    });
    assert_eq!(c.run("GET count").text(), "16000");
    assert_eq!(c.metric("internal_errors"), 0);
}

#[test]
fn batches_with_any_count_are_safe_on_one_server() {
    send_batches_beside_writes(&start_with(THREADED).0);
}

#[test]
fn batches_with_any_count_are_safe_in_a_cluster() {
    send_batches_beside_writes(&Cluster::start_with(1, 0, |_, node| node.config(THREADED)).nodes[0]);
}

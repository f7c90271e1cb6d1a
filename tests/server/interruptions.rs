//! Waiters when the server or an operator steps in: each survives or gets a clear answer.

use testkit::{Reply, Server, cmd, eventually};

use crate::cache::*;

#[track_caller]
fn assert_turned_away(reply: &Reply) {
    if !reply.is_error() {
        let read = reply.read();
        assert!(read == bare("wait") || read == bare("unavailable"), "{read:?}");
    }
}

#[test]
fn client_unblock_answers_a_waiter_and_takes_it_out_of_the_queue() {
    let (server, mut c) = start();
    let token = c.lease("k");
    let [mut timed_out, mut errored, mut next] = Waiter::queue(&server, "k");
    assert_eq!(c.run(cmd!("CLIENT", "UNBLOCK", timed_out.id)).int(), 1);
    assert_eq!(timed_out.answer(), bare("wait"));
    assert_eq!(c.run(cmd!("CLIENT", "UNBLOCK", errored.id, "ERROR")).int(), 1);
    assert_names(&errored.conn.recv(), "UNBLOCKED");
    c.release("k", token);
    c.fill(next.answer().miss(), "k v");
    for mut waiter in [timed_out, errored] {
        assert_eq!(waiter.conn.run("PING").status(), "PONG");
    }
}

#[test]
fn a_waiter_that_disconnects_is_granted_nothing() {
    let (server, mut c) = start();
    let token = c.lease("k");
    let [closed, killed, mut staying, last] = Waiter::queue(&server, "k");
    closed.disconnect();
    last.disconnect();
    assert_eq!(c.run(cmd!("CLIENT", "KILL", "ID", killed.id)).int(), 1);
    c.release("k", token);
    c.release("k", staying.answer().miss());
    c.lease("k");
    assert_eq!(c.info("clients").int("blocked_clients"), 0);
}

#[test]
fn a_waiter_killed_as_it_takes_over_does_not_strand_the_rest() {
    let (server, mut c) = start();
    let token = c.lease("k");
    let [killed, mut next] = Waiter::queue(&server, "k");
    c.pipeline([cmd!("CACHEASIDE.RELEASE", "k", token), cmd!("CLIENT", "KILL", "ID", killed.id)]);
    next.answer().miss();
}

/// A write pause only shows faults on a server that propagates its writes.
fn with_aof_and_with_a_replica(test: impl Fn(&Server)) {
    test(&start_with("appendonly yes").0);
    let primary = Server::start();
    let replica = primary.start_replica();
    test(&primary);
    replica.wait_for_sync(&primary);
}

#[test]
fn a_waiter_takes_over_a_lease_that_ended_during_a_write_pause() {
    with_aof_and_with_a_replica(|server| {
        let (mut c, mut loader) = (server.connect(), server.connect());
        loader.lease("closed BOUND");
        let closed = Waiter::on(server, "closed");
        let (mut overdue, mut impatient) = (server.connect(), server.connect());
        c.lease("busy");
        c.get("overdue LEASE 100").miss();
        overdue.send(format!("CACHEASIDE.GET overdue BLOCK {LONG}"));
        impatient.send("CACHEASIDE.GET busy BLOCK 100");
        pass(10);

        c.run(format!("CLIENT PAUSE {LONG} WRITE")).ok();
        disconnect(loader, &mut c);
        pass(150);
        c.assert_uncached("overdue");
        c.run("CLIENT UNPAUSE").ok();

        assert_eq!(impatient.recv().read(), bare("wait"));
        for (key, mut reader) in [("closed", closed.conn), ("overdue", overdue)] {
            assert_eq!(c.fill(reader.recv().read().miss(), format!("{key} v")), "OK");
        }
    });
}

#[test]
fn a_waiter_survives_a_pause_that_starts_just_after_its_key_is_deleted() {
    with_aof_and_with_a_replica(|server| {
        let mut c = server.connect();
        c.lease("k");
        let mut waiter = Waiter::on(server, "k");
        c.pipeline(["DEL k", "CLIENT PAUSE 50 WRITE"]);
        assert_eq!(c.fill(waiter.answer().miss(), "k v"), "OK");
    });
}

#[test]
fn demotion_turns_waiters_away_and_ends_every_lease() {
    let (server, mut c) = start_with_policies(r#"{"": {"max-loads": 1}}"#);
    let token = c.lease("k");
    let waiters = ["k", "queued-for-a-slot"].map(|key| Waiter::on(&server, key));
    let new_primary = Server::start();
    server.replicate(&new_primary);
    for mut waiter in waiters {
        assert_turned_away(&waiter.conn.recv());
    }
    assert_eq!(c.run("DBSIZE").int(), 0);
    c.run("REPLICAOF NO ONE").ok();
    c.lease("k");
    assert_eq!(c.fill(token, "k old"), "FENCED");
}

#[test]
fn a_failover_turns_waiters_away_and_their_retry_loads() {
    let (primary, mut c) = start();
    let replica = primary.start_replica();
    let token = c.lease("k");
    let mut waiter = Waiter::on(&primary, "k");
    eventually("the failover starts", || !c.run("FAILOVER").is_error());
    assert_turned_away(&waiter.conn.recv());
    eventually("the replica is promoted", || replica.info("replication").text("role") == "master");
    let mut r = replica.connect();
    assert!(r.lease("k") > token);
    assert_eq!(r.fill(token, "k old"), "FENCED");
}

#[test]
fn after_swapdb_a_waiter_is_served_from_what_its_database_now_holds() {
    let (server, mut c) = start();
    c.pipeline(["SELECT 1", "CACHEASIDE.SET cached swapped FORCE", "SELECT 0"]);
    let token = c.lease("cold");
    c.lease("cached");
    let [mut cold, mut cached] = ["cold", "cached"].map(|key| Waiter::on(&server, key));
    c.run("SWAPDB 0 1").ok();
    assert_eq!(cached.answer().value.unwrap(), b"swapped");
    let next = cold.answer().miss();
    assert_eq!(c.fill(token, "cold old"), "FENCED");
    assert_eq!(c.fill(next, "cold new"), "OK");
}

#[test]
fn a_waiter_whose_key_becomes_another_type_gets_wrongtype() {
    let (server, mut c) = start();
    c.lease("k");
    let mut waiter = Waiter::on(&server, "k");
    c.run("SET k plain").ok();
    assert_names(&waiter.conn.recv(), "WRONGTYPE");
    assert_eq!(c.run("GET k").text(), "plain");
}

#[test]
fn a_server_with_waiters_and_bound_leases_shuts_down_cleanly() {
    let (mut server, mut c) = start_with("appendonly yes");
    c.lease("k BOUND");
    let mut waiter = Waiter::on(&server, "k");
    server.shutdown();
    assert!(waiter.conn.try_recv().is_err());
}

#[test]
fn client_unblock_in_the_same_turn_as_the_answer_does_not_lose_it() {
    let (server, mut c) = start();
    if server.version() < (7, 2) {
        // The commands page warns of this.
        return;
    }
    let token = c.lease("k");
    let mut waiter = Waiter::on(&server, "k");
    c.pipeline([format!("CACHEASIDE.SET k v TOKEN {token}"), format!("CLIENT UNBLOCK {}", waiter.id)]);
    waiter.answer().hit("v");
}

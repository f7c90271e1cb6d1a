//! A buffer that goes to disk, a replica or another node arrives whole, and is sealed there.

use testkit::{Cluster, Conn, Server, cmd, eventually, slot};

use crate::bulk::*;
use crate::cache::*;
use crate::persistence::from_each_disk;
use crate::worker::*;

/// A saved page, a page that is out, one more sealed page, and an open generation. Gives the page that is out.
fn half_drained(c: &mut Conn, key: &str) -> Batch {
    c.buf_fill(key, 2001);
    let saved = c.claim(key).unwrap();
    c.saved(key, &saved);
    c.buf_put(format!("{key} open v"));
    c.claim(key).unwrap()
}

#[track_caller]
fn assert_inherited(c: &mut Conn, key: &str, out: &Batch) {
    assert_eq!(c.saved(key, out), 0);
    c.buf_add(format!("{key} open 1"));
    let batches = c.drain(key);
    assert_eq!(&batches[0], out);
    let rest: Vec<_> = batches[1..].iter().map(|batch| batch.rows.join(", ")).collect();
    assert_eq!(rest, ["2000 add 1", "open put v", "open add 1"]);
}

#[test]
fn a_restart_brings_each_batch_back_under_its_name() {
    from_each_disk("", |disk, server, c| {
        let out = half_drained(c, "b");
        assert_inherited(&mut disk.crash_and_restart(server, 0), "b", &out);
    });
}

#[test]
fn a_replica_follows_a_generation_that_was_open_at_its_sync() {
    let (primary, mut c) = start();
    c.buf_add("early x 1");
    let replica = primary.start_replica();
    c.buf_add("early x 2");
    let out = half_drained(&mut c, "b");
    replica.wait_for_sync(&primary);
    let mut r = replica.connect();
    assert_eq!(r.digest(), c.digest());
    assert_eq!(r.call("BUFINFO", "b").map()["ids"].int(), 1002);
    r.run("CONFIG SET replica-read-only no").ok();
    for (name, args) in [("BUFADD", "b x 1"), ("BUFCLAIM", "b")] {
        assert_names(&r.call(name, args), "READONLY");
    }
    r.run("REPLICAOF NO ONE").ok();
    assert_inherited(&mut r, "b", &out);
    assert_eq!(r.drain("early"), c.drain("early"));
}

#[test]
fn a_replica_that_is_out_of_memory_still_follows() {
    let (primary, mut c) = start();
    let replica = primary.start_replica();
    replica.connect().run("CONFIG SET replica-ignore-maxmemory no maxmemory 1").ok();
    half_drained(&mut c, "b");
    assert_replica_agrees(&primary, &replica);
    c.run("CONFIG SET maxmemory 1").ok();
    assert_names(&c.call("BUFAPPLY", "new ADD 5-7 x 1"), "OOM");
}

#[test]
fn a_primary_that_was_a_replica_meanwhile_seals_its_own_generation() {
    let (_server, mut c) = start();
    c.buf_add("b x 1");
    let closed_port = testkit::Port::reserve();
    c.pipeline([format!("REPLICAOF 127.0.0.1 {}", closed_port.number()), "REPLICAOF NO ONE".into()]);
    c.buf_add("b x 2");
    assert_eq!(c.drain("b").len(), 2);
}

#[test]
fn a_dump_restores_whole_and_a_damaged_one_is_refused() {
    let (_server, mut c) = start();
    let out = half_drained(&mut c, "b");
    let dump = c.dump("b");
    c.run(cmd!("RESTORE", "b", 0, dump, "REPLACE")).ok();
    assert_inherited(&mut c, "b", &out);

    c.run("DEBUG SET-SKIP-CHECKSUM-VALIDATION 1").ok();
    c.buf_add("small x 1");
    c.buf_put("small y v");
    let dump = c.dump("small");
    let (body, footer) = dump.split_at(dump.len() - 10);
    for end in 1..body.len() - 1 {
        assert!(c.restore("cut", &[&body[..end], footer].concat()).is_error(), "{end}");
    }
    // Valkey frees the replaced buffer on another thread.
    eventually("only the small buffer is left", || c.metric("buffers") == 1);
}

#[test]
fn a_replayed_write_cannot_change_a_sealed_generation() {
    let (_server, mut c) = start();
    c.call("BUFAPPLY", "b ADD 5-7 x 1").ok();
    c.call("BUFAPPLY", "b ADD 5-7 x 1").ok();
    assert_eq!(c.claim("b"), Some(Batch { name: "5-7-0".into(), rows: vec!["x add 2".into()] }));
    assert_names(&c.call("BUFAPPLY", "b ADD 5-7 x 1"), "sealed");
    let replies = c.pipeline((0..1024).map(|n| format!("CACHEASIDE.BUFAPPLY b PUT 6-{n} x v")));
    assert!(replies[1023].error().starts_with("BUFFERFULL") && !replies[1022].is_error());
    assert_names(&c.call("BUFAPPLY", "b ADD 6-0 x 1"), "sealed");
}

fn cluster_with_a_buffer() -> (Cluster, String, Batch) {
    let cluster = Cluster::start(2, 1);
    let key = cluster.key_on(0, "b");
    let out = half_drained(&mut cluster.connect(0), &key);
    (cluster, key, out)
}

fn assert_replica_agrees(primary: &Server, replica: &Server) {
    replica.wait_for_sync(primary);
    assert_eq!(replica.connect().digest(), primary.connect().digest());
}

#[test]
fn a_buffer_moves_with_its_slot_and_its_blocked_worker_is_sent_away() {
    let (cluster, key, out) = cluster_with_a_buffer();
    let mut worker = cluster.connect(0);
    worker.send(cmd!("CACHEASIDE.BUFCLAIM", key, "BLOCK", LONG));
    cluster.migrate(slot(&key), 1);
    let reply = worker.recv();
    assert!(reply.is_nil() || reply.is_error());
    assert_replica_agrees(&cluster.nodes[1], &cluster.nodes[3]);
    assert_inherited(&mut cluster.connect(1), &key, &out);
}

#[test]
fn writes_during_an_atomic_migration_all_arrive() {
    let (cluster, key, out) = cluster_with_a_buffer();
    if !cluster.has_atomic_migration() {
        return;
    }
    let (mut c, mut taken) = (cluster.connect(0), 0);
    // So that writes come after the snapshot.
    c.run("CONFIG SET rdb-key-save-delay 300000").ok();
    cluster.begin_atomic_migration(slot(&key)..=slot(&key), 1);
    while !c.call("BUFADD", format!("{key} during 1")).is_error() {
        taken += 1;
    }
    cluster.wait_for_owner(slot(&key), 1);
    assert_replica_agrees(&cluster.nodes[1], &cluster.nodes[3]);
    let mut target = cluster.connect(1);
    target.buf_add(format!("{key} during 1"));
    let batches = target.drain(&key);
    assert_eq!((&batches[0], batches.len()), (&out, 4));
    assert_eq!(batches[2].rows, ["open put v".into(), format!("during add {taken}")]);
    eventually("the old owner has let go", || c.metric("buffers") == 0);
}

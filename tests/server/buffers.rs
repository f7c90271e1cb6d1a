//! Write-behind buffers on one server.

use testkit::{Conn, Server, cmd, eventually};

use crate::bulk::*;
use crate::cache::*;
use crate::worker::*;

#[test]
fn an_id_has_one_row_in_order_of_first_arrival() {
    in_both_protocols(|c| {
        assert_eq!(c.claim("b"), None);
        ["b x 5", "b y -9223372036854775808", "b z 1", "b x -7"].into_iter().for_each(|args| c.buf_add(args));
        ["b z first", "b w v", "b z last"].into_iter().for_each(|args| c.buf_put(args));
        assert_eq!((c.run("TYPE b").status(), c.run("TTL b").int()), ("cachebuff".into(), -1));
        assert_eq!(c.drain("b")[0].rows, ["x add -2", "y add -9223372036854775808", "z put last", "w put v"]);
    });
}

#[test]
fn a_batch_that_is_out_never_changes_and_comes_back_under_its_name() {
    let (_server, mut c) = start();
    c.buf_add("b x 1");
    let first = c.claim("b LEASE 1").unwrap();
    c.buf_add("b x 2");
    c.buf_add("b x 3");
    pass(1);
    assert_eq!(c.claim("b").as_ref(), Some(&first));
    assert_eq!((c.claim("b"), c.metric("batches_reclaimed")), (None, 1));
    assert_eq!((c.saved("b", &first), c.saved("b", &first)), (1, 0));
    let second = c.claim("b LEASE 1").unwrap();
    assert_eq!(second.rows, ["x add 5"]);
    pass(1);
    assert_eq!((c.saved("b", &first), c.saved("b", &second), c.keys()), (0, 1, 0));
}

#[test]
fn bufinfo_names_the_batch_that_goes_out_next() {
    let (_server, mut c) = start();
    c.buf_fill("b", 1500);
    for _ in 0..2 {
        let before = c.call("BUFINFO", "b").map()["first_batch"].text();
        let batch = c.claim("b").unwrap();
        assert_eq!([before, c.call("BUFINFO", "b").map()["first_batch"].text()], [&*batch.name; 2]);
        assert_eq!(c.saved("b", &batch), 1);
    }
}

#[test]
fn a_page_closes_at_a_thousand_ids_or_a_mebibyte_but_its_rows_still_grow() {
    let (_server, mut c) = start();
    c.buf_fill("many", 2500);
    c.buf_add("many 0 1");
    let first = c.claim("many").unwrap();
    let next = Batch { name: first.name.strip_suffix('0').unwrap().to_owned() + "1", rows: vec![] };
    assert_eq!((first.rows.len(), &*first.rows[0], c.saved("many", &next)), (1000, "0 add 2", 0));
    c.saved("many", &first);
    assert_eq!(c.drain("many").iter().map(|batch| batch.rows.len()).collect::<Vec<_>>(), [1000, 500]);

    let large = "v".repeat(64 << 10);
    c.buf_put("large small v");
    (0..16).for_each(|id| c.buf_put(format!("large {id} {large}")));
    c.buf_put(format!("large small {large}"));
    assert_eq!(c.drain("large").iter().map(|batch| batch.rows.len()).collect::<Vec<_>>(), [16, 1]);
}

#[test]
fn a_refused_write_names_its_reason_and_changes_nothing() {
    let (_server, mut c) = start();
    c.buf_put("b put v");
    c.buf_add(format!("b high {}", i64::MAX));
    c.store("entry v");
    let before = c.digest();
    for (line, word) in [
        ("BUFADD b put 1".into(), "BUFPUT"),
        ("BUFADD b high 1".into(), "overflow"),
        ("BUFADD new x 1.5".into(), "integer"),
        ("BUFADD new x 9223372036854775808".into(), "integer"),
        (format!("BUFADD new {} 1", "i".repeat(1025)), "1024"),
        (format!("BUFPUT new x {}", "v".repeat(65_537)), "65536"),
        ("BUFADD entry x 1".into(), "WRONGTYPE"),
        ("BUFCLAIM entry".into(), "WRONGTYPE"),
        ("BUFCLAIM b LEASE 0".into(), "LEASE"),
        ("BUFCLAIM b SOON".into(), "SOON"),
        ("BUFSAVED b nonsense".into(), "nonsense"),
        ("BUFAPPLY new PAGE junk".into(), "format"),
        ("BUFAPPLY new ADD junk x 1".into(), "junk"),
        ("GET b".into(), "WRONGTYPE"),
        ("INVALIDATE b".into(), "WRONGTYPE"),
        ("SET b v FORCE".into(), "WRONGTYPE"),
    ] {
        assert_names(&c.run(format!("CACHEASIDE.{line}")), word);
    }
    assert!(c.run("COPY b other").is_error());
    assert_eq!((c.digest(), c.metric("buffers")), (before, 1));
}

#[test]
fn no_write_makes_a_page_that_would_not_load_again() {
    let (_server, mut c) = start();
    // Generation 0-0, at the last place, with one row: x add 0.
    let page = [&[1][..], &[0; 14], &(1_u32 << 30).to_le_bytes(), &[1, 0, 1, 0, b'x'], &[0; 9]].concat();
    c.run(cmd!("CACHEASIDE.BUFAPPLY", "b", "PAGE", page)).ok();
    c.repeat(999, "BUFAPPLY b ADD 0-0 # 1");
    let reply = c.call("BUFAPPLY", "b ADD 0-0 more 1");
    let dump = c.dump("b");
    c.restore("b", &dump).ok();
    assert_names(&reply, "last page");
}

#[test]
fn a_purge_or_an_inheritance_leaves_buffers_alone() {
    let (_server, mut c) = start();
    c.buf_add("app:b x 1");
    c.store("app:k v");
    c.purge("PREFIX app:");
    c.call("INHERIT", "DROP").ok();
    c.wait_until_swept();
    assert_eq!(c.drain("app:b")[0].rows, ["x add 1"]);
}

#[test]
fn a_write_is_refused_where_it_could_be_lost_and_the_buffer_can_still_be_drained() {
    let (_server, mut c) = start_with("maxmemory 100mb\nmaxmemory-policy allkeys-lru");
    assert!(c.call("BUFADD", "b x 1").error().starts_with("EVICTABLE"));
    for (trouble, code, cure) in [
        ("CONFIG SET maxmemory-policy allkeys-random", "EVICTABLE", "CONFIG SET maxmemory 0"),
        ("EXPIRE b 600", "EVICTABLE", "PING"),
        ("CONFIG SET maxmemory 1", "OOM", "CONFIG SET maxmemory 100mb"),
    ] {
        c.run("CONFIG SET maxmemory 100mb maxmemory-policy volatile-lru").ok();
        c.buf_add("b x 1");
        c.run(trouble);
        assert!(c.call("BUFPUT", "b y v").error().starts_with(code), "{trouble}");
        assert_eq!(c.drain("b")[0].rows, ["x add 1"]);
        c.run(cure);
        c.buf_add("b x 1");
        c.drain("b");
    }
}

#[test]
fn a_transaction_is_refused_whole_and_a_script_is_stopped_when_memory_runs_out() {
    let (_server, mut c) = start_with("maxmemory 8mb");
    // The server lets a script that has written go on, whatever its commands' flags.
    assert!(fill_in_a_script(&mut c).starts_with("OOM"));
    c.run("CONFIG SET maxmemory 1").ok();
    let replies = c.pipeline(["MULTI", "CACHEASIDE.BUFADD b x 1", "EXEC"]);
    assert!(replies[1].error().starts_with("OOM") && replies[2].error().starts_with("EXECABORT"));
}

/// Puts large values into `b`, and gives the error that ends that.
fn fill_in_a_script(c: &mut Conn) -> String {
    let fill = "for n = 1, 5000 do local r = redis.pcall('CACHEASIDE.BUFPUT', 'b', n, ARGV[1]); \
        if r.err then return r.err end end";
    c.run(cmd!("EVAL", fill, 1, "b", "v".repeat(64 << 10))).text()
}

#[test]
fn a_full_buffer_refuses_new_ids_and_still_counts_for_those_that_it_has() {
    let (_server, mut c) = start();
    c.buf_add("b hot 1");
    assert!(fill_in_a_script(&mut c).starts_with("BUFFERFULL"));
    assert!((255 * MIB..=256 * MIB).contains(&c.metric("buffered_bytes")));
    assert!((255 * MIB..270 * MIB).contains(&c.run("MEMORY USAGE b").int()));
    c.buf_add("b hot 1");
    let dump = c.dump("b");
    c.restore("b", &dump).ok();
    assert_eq!(c.claim("b").unwrap().rows[0], "hot add 2");
}

fn blocked_worker(server: &Server, c: &mut Conn) -> Conn {
    let (blocked, mut worker) = (c.info("clients").int("blocked_clients"), server.connect());
    worker.send(format!("CACHEASIDE.BUFCLAIM b BLOCK {LONG} LEASE {BRIEF}"));
    eventually("the worker blocks", || c.info("clients").int("blocked_clients") > blocked);
    worker
}

#[test]
fn blocked_workers_take_turns_as_batches_come_or_leases_run_out() {
    let (server, mut c) = start();
    assert_eq!(c.claim("b BLOCK 1"), None);
    assert!(c.atomically(&["CACHEASIDE.BUFCLAIM b BLOCK 600000"])[0].is_nil());
    let [gone, mut first, mut second] = [(); 3].map(|()| blocked_worker(&server, &mut c));
    drop(gone);
    eventually("it has left", || c.info("clients").int("blocked_clients") == 2);
    c.buf_add("b x 1");
    let batch = Batch::parse(&first.recv()).unwrap();
    assert_eq!(Batch::parse(&second.recv()).as_ref(), Some(&batch));
    c.saved("b", &batch);

    let mut worker = blocked_worker(&server, &mut c);
    c.buf_add("other y 1");
    c.run("RENAME other b").ok();
    assert_eq!(Batch::parse(&worker.recv()).unwrap().rows, ["y add 1"]);

    c.run("DEL b");
    let mut worker = blocked_worker(&server, &mut c);
    c.run("SET b plain").ok();
    assert_names(&worker.recv(), "WRONGTYPE");
}

#[test]
fn a_write_aborts_watch_and_counts_towards_a_save_point() {
    let (server, mut c) = start();
    let mut watching = server.connect();
    c.buf_add("b x 1");
    watching.run("WATCH b").ok();
    let changes = c.info("persistence").int("rdb_changes_since_last_save");
    c.buf_add("b x 1");
    assert_eq!(c.info("persistence").int("rdb_changes_since_last_save"), changes + 1);
    assert!(watching.pipeline(["MULTI", "EXEC"])[1].is_nil());
}

#[test]
fn info_follows_the_oldest_write_and_all_memory_comes_back() {
    let (_server, mut c) = start();
    let empty = c.used_memory();
    for removal in ["DEL old new", "UNLINK old new", "FLUSHALL ASYNC", "drain"] {
        c.buf_add("old x 1");
        pass(50);
        c.buf_fill("new", 30_000);
        assert_eq!((c.metric("buffers"), c.metric("buffered_ids")), (2, 30_001));
        assert!(c.metric("buffered_oldest_ms") >= 50 && c.call("BUFINFO", "old").map()["oldest_ms"].int() >= 50);
        if removal == "drain" {
            c.drain("old");
            c.drain("new");
        } else {
            c.run(removal);
        }
        let fields = ["buffers", "buffered_ids", "buffered_bytes", "buffered_oldest_ms"];
        eventually("nothing is counted", || fields.map(|field| c.metric(field)) == [0; 4]);
        c.wait_for_memory(empty + MIB);
    }
}

#[test]
fn buffers_survive_active_defragmentation() {
    let (_server, mut c) = start_with("hz 100");
    // The first is large enough to be done in steps.
    let key = |n: usize| ["large".into(), format!("small{}", n % 400), "gone".into(), "gone".into()][n % 4].clone();
    c.pipeline((0..20_000).map(|n| format!("CACHEASIDE.BUFPUT {} {n} {n:0>200}", key(n))));
    c.run("DEL gone");
    let digest = c.digest();
    if !c.start_defragmenting() {
        return;
    }
    eventually("rows have moved", || c.info("stats").int("active_defrag_hits") > 3000);
    assert_eq!(c.digest(), digest);
    c.buf_put("large 0 new");
    assert_eq!(c.drain("large")[0].rows[0], "0 put new");
}

//! Things that make a server abort under a careless module. A crash fails the test as its
//! server is dropped; each test also checks that the work was done.

use testkit::{Cluster, Conn, SIGCONT, SIGSTOP, Server, cmd, eventually, slot};

use crate::bulk::*;
use crate::cache::*;

/// Propagation goes wrong only where there is somewhere to propagate to.
const PROPAGATING: &str = "appendonly yes\nhz 100";

fn pause() -> String {
    format!("CLIENT PAUSE {LONG} WRITE")
}

/// Leaves work for every timer, then runs `pause` before any of them fires.
fn leave_work_then(c: &mut Conn, pause: &str) {
    c.at_once(&[
        "CACHEASIDE.SET purged v FORCE TAG t",
        "CACHEASIDE.SET versioned v VERSION 1 TAG t",
        "CACHEASIDE.SET softened v FORCE TAG soft",
        "CACHEASIDE.SET expired v FORCE PX 20",
        "CACHEASIDE.HOLD held PX 20",
        "CACHEASIDE.GET overdue LEASE 20",
        "CACHEASIDE.PURGE TAG t",
        "CACHEASIDE.PURGE TAG soft SOFT",
        pause,
    ]);
    pass(150);
}

const KEYS: &str = "purged versioned softened expired held overdue";

#[test]
fn timers_and_read_only_commands_write_nothing_during_a_write_pause() {
    let (_server, mut c) = start_with(format!("{PROPAGATING}\ncacheaside.remember-ms 20"));
    leave_work_then(&mut c, &pause());
    assert_eq!(c.statuses(KEYS), "miss miss stale miss miss miss");
    for key in KEYS.split(' ') {
        c.at_once(&[&format!("CACHEASIDE.INSPECT {key}"), &format!("DUMP {key}")]);
    }
    c.at_once(&["CACHEASIDE.LEASES", "CACHEASIDE.STATS", "INFO cacheaside", "DEBUG DIGEST"]);
    c.run("CLIENT UNPAUSE").ok();
    c.wait_for_keys(1);
}

#[test]
fn timers_write_nothing_while_a_failover_waits_for_its_replica() {
    let (primary, mut c) = start_with("hz 100");
    let (replica, mut r) = start_with(TRUST);
    replica.replicate(&primary);
    eventually("the replica is online", || c.info("replication").text("slave0").contains("state=online"));
    replica.signal(SIGSTOP);
    leave_work_then(&mut c, "FAILOVER");
    replica.signal(SIGCONT);
    eventually("the failover ends", || c.info("replication").text("master_failover_state") == "no-failover");
    assert_eq!(r.info("replication").text("role"), "master");
    assert_eq!(r.statuses(KEYS), "miss miss stale miss miss miss");
}

#[test]
fn no_way_of_waking_a_waiter_writes_during_a_write_pause() {
    type Waking = fn(&mut Conn, Conn, &Waiter);
    let wakings: [(&str, Waking); 4] = [
        ("its loader disconnects", |c, loader, _| disconnect(loader, c)),
        ("its loader is killed", |c, mut loader, _| {
            c.run(cmd!("CLIENT", "KILL", "ID", loader.id())).int();
        }),
        ("the waiter before it is unblocked", |c, loader, first| {
            disconnect(loader, c);
            c.run(cmd!("CLIENT", "UNBLOCK", first.id)).int();
        }),
        ("the policy changes", |c, _, _| {
            c.configure("policies", r#"{"": {"bypass": true}}"#).ok();
        }),
    ];
    for (name, wake) in wakings {
        println!("{name}");
        let (server, mut c) = start_with(PROPAGATING);
        let mut loader = server.connect();
        loader.lease("k BOUND");
        let [first, mut second] = Waiter::queue(&server, "k");
        c.run(pause()).ok();
        wake(&mut c, loader, &first);
        pass(50);
        first.disconnect();
        c.run("CLIENT UNPAUSE").ok();
        assert_eq!(c.fill(second.answer().miss(), "k v"), "OK");
    }
}

#[test]
fn a_waiter_times_out_on_an_expired_key_during_a_write_pause() {
    let (server, mut c) = start_with(PROPAGATING);
    let mut reader = server.connect();
    c.lease("k");
    reader.send(format!("CACHEASIDE.GET k BLOCK {BRIEF}"));
    pass(20);
    c.at_once(&["PEXPIRE k 5", &pause()]);
    pass(BRIEF);
    c.run("CLIENT UNPAUSE").ok();
    assert_eq!(reader.recv().read().value, None);
}

#[test]
fn a_waiter_that_finds_its_key_expired_may_stay_blocked() {
    let (server, mut c) = start_with(PROPAGATING);
    c.run("DEBUG SET-ACTIVE-EXPIRE 0").ok();
    c.lease("k");
    let [mut first, mut second] = Waiter::queue(&server, "k");
    // A change of policy has every waiter looked at.
    c.atomically(&["PEXPIRE k 1", "DEBUG SLEEP 0.01", r#"CONFIG SET cacheaside.policies {"a":{}}"#]);
    let token = first.answer().miss();
    second.assert_still_waiting();
    assert_eq!(c.fill(token, "k new"), "OK");
    second.answer().hit("new");
}

#[test]
fn timers_that_end_each_other_in_one_tick_free_nothing_twice() {
    let (server, mut c) = start_with(format!("{PROPAGATING}\ncacheaside.remember-ms 1"));
    let mut readers: Vec<_> = (0..8).map(|_| server.connect()).collect();
    for round in 0..20 {
        c.run("CACHEASIDE.HOLD k PX 2").text();
        for reader in &mut readers {
            reader.send(format!("CACHEASIDE.GET k LEASE 2 BLOCK {}", 1 + round % 4));
        }
        for reader in &mut readers {
            assert_eq!(reader.recv().read().value, None);
        }
    }
    c.wait_for_keys(0);
}

#[test]
fn a_loader_killed_from_another_database_inside_a_transaction_is_replaced() {
    let (server, mut c) = start_with(PROPAGATING);
    let mut loader = server.connect();
    loader.lease("k BOUND");
    loader.run("SELECT 2").ok();
    let mut waiter = Waiter::on(&server, "k");
    let kill = format!("CLIENT KILL ID {}", loader.id());
    c.atomically(&["SELECT 3", &kill, "SET here v", "SELECT 0"]);
    assert_eq!(c.fill(waiter.answer().miss(), "k v"), "OK");
    let databases: Vec<_> = c.info("keyspace").0.into_keys().collect();
    assert_eq!(databases, ["db0", "db3"]);
}

#[test]
fn a_command_never_opens_a_key_in_another_slot() {
    let cluster = Cluster::start(1, 0);
    let (server, mut c) = (&cluster.nodes[0], cluster.connect(0));
    let assert_filed = |c: &mut Conn, key: &str| {
        let filed: Vec<String> = c.run(cmd!("CLUSTER", "GETKEYSINSLOT", slot(key), 10)).to();
        assert_eq!(filed, [key]);
    };

    // The end of one key's load frees a load slot for another key.
    c.configure("policies", r#"{"": {"max-loads": 1}}"#).ok();
    let token = c.lease("a");
    let mut queued = Waiter::on(server, "b");
    assert_eq!(c.fill(token, "a v"), "OK");
    let token = queued.answer().miss();
    assert_filed(&mut c, "b");
    assert_eq!(c.fill(token, "b v"), "OK");
    c.configure("policies", "{}").ok();

    // Keyless commands in a transaction that has a slot.
    c.lease("user:1");
    let mut waiter = Waiter::on(server, "user:1");
    let replies = c.atomically(&["CACHEASIDE.GET a", "CACHEASIDE.LEASES", "CACHEASIDE.PURGE PREFIX user: LOCAL"]);
    assert_eq!(replies[1].items().len(), 1);
    let token = waiter.answer().miss();
    assert_filed(&mut c, "user:1");

    // One key's lease pushes out another's.
    c.configure("max-leases", 1).ok();
    c.lease("c");
    assert_eq!(c.fill(token, "user:1 v"), "FENCED");
    assert_filed(&mut c, "c");

    assert_names(&c.call("MGET", "2 a b"), "CROSSSLOT");
    c.run("DEBUG RELOAD").ok();
    assert_eq!(c.statuses("a b"), "stale stale");
}

/// A server that takes any checksum, and dumps of entries with every field in use.
fn start_with_dumps() -> (Server, Conn, [Vec<u8>; 2]) {
    let (server, mut c) = start_with(format!("{TRUST}\nrdbcompression no"));
    c.run("DEBUG SET-SKIP-CHECKSUM-VALIDATION 1").ok();
    c.store("value some-bytes VERSION 7 TAG a TAG bc GRACE 1000");
    c.invalidate("held VERSION 9");
    c.hold("held");
    let dumps = [c.dump("value"), c.dump("held")];
    (server, c, dumps)
}

/// The RDB version and the checksum.
const FOOTER: usize = 10;

#[test]
fn a_truncated_restore_is_refused_and_changes_nothing() {
    let (_server, mut c, dumps) = start_with_dumps();
    for dump in dumps {
        let (body, footer) = dump.split_at(dump.len() - FOOTER);
        // The server reads on into the footer, where a zero passes for the end mark. The checksum can do without
        // one, but the RDB version ends in one, and so completes a payload that is two bytes short.
        let footer = [&footer[..2], &[0xff; 8]].concat();
        for length in (1..body.len()).filter(|length| *length != body.len() - 2) {
            let reply = c.restore("value", &[&body[..length], &footer].concat());
            assert!(reply.is_error(), "cut at {length}");
            c.peek("value").hit("some-bytes");
        }
    }
}

#[test]
fn a_corrupted_restore_is_refused_or_gives_a_working_entry() {
    let (_server, mut c, dumps) = start_with_dumps();
    let mut refused = 0;
    for dump in dumps {
        // The first byte is the server's own type.
        for at in 1..dump.len() - FOOTER {
            for byte in [0, 0x7f, 0xff, dump[at] ^ 1] {
                let mut corrupted = dump.clone();
                corrupted[at] = byte;
                if c.restore("k", &corrupted).is_error() {
                    refused += 1;
                    continue;
                }
                c.at_once(&[
                    "CACHEASIDE.INSPECT k JSON",
                    "CACHEASIDE.GET k EARLY",
                    "DUMP k",
                    "CACHEASIDE.HOLD k PX 1",
                    "DEL k",
                ]);
            }
        }
    }
    assert!(refused > 0);
    // No date from a payload has been taken for the server's own.
    c.store("after v TAG t");
    c.peek("after").hit("v");
    c.purge("TAG t");
    c.assert_uncached("after");
    assert!(c.lease("fresh") < 1 << 63);
}

#[test]
fn an_entry_restored_without_a_ttl_gets_one() {
    let (_server, mut c, dumps) = start_with_dumps();
    for dump in dumps {
        c.run(cmd!("RESTORE", "k", 0, dump, "REPLACE")).ok();
        eventually("the key has a TTL", || c.run("PTTL k").int() > 0);
    }
}

/// One entry of each kind, under `prefix`.
fn store_each_kind(c: &mut Conn, prefix: &str) {
    c.store(format!("{prefix}value v VERSION 3 TAG t"));
    c.call("SETNULL", format!("{prefix}null FORCE EX 600")).ok();
    c.hold(&format!("{prefix}held"));
    c.invalidate(format!("{prefix}announced VERSION 9"));
    c.lease(format!("{prefix}leased"));
}

#[track_caller]
fn assert_each_kind_inherited(c: &mut Conn, prefix: &str) {
    assert_eq!(c.peek(&format!("{prefix}value")).stale("v").version, Some(3));
    c.peek(&format!("{prefix}null")).is("stale");
    assert_eq!(c.set(format!("{prefix}held v FORCE")), "FENCED");
    assert_eq!(c.set(format!("{prefix}announced v VERSION 8")), "OUTDATED");
    c.lease(format!("{prefix}leased"));
    assert!(c.run(format!("PTTL {prefix}value")).int() > 0);
}

#[test]
fn every_kind_of_entry_goes_through_an_aof_rewrite_as_commands() {
    let (mut server, mut c) = start_with(format!("{PROPAGATING}\naof-use-rdb-preamble no"));
    store_each_kind(&mut c, "");
    c.at_once(&["BGREWRITEAOF"]);
    c.wait_for_fork();
    server.restart();
    assert_each_kind_inherited(&mut server.connect(), "");
}

#[test]
fn every_kind_of_entry_goes_through_slot_migration_and_waiters_follow() {
    let cluster = Cluster::start_with(2, 1, |_, server| server.config(PROPAGATING));
    let mut ways: Vec<fn(&Cluster, u16)> = vec![|cluster, slot| cluster.migrate(slot, 1)];
    if cluster.has_atomic_migration() {
        ways.push(|cluster, slot| cluster.migrate_atomically(slot..=slot, 1));
    }
    for travel in ways {
        let prefix = format!("{{{}}}", cluster.key_on(0, ""));
        let mut source = cluster.connect(0);
        store_each_kind(&mut source, &prefix);
        let busy = format!("{prefix}busy");
        let token = source.lease(&busy);
        let mut waiter = Waiter::on(&cluster.nodes[0], &busy);
        // Enough that the source frees them on another thread.
        source.flood(500, &format!("SET {prefix}# v FORCE TAG t#"));

        travel(&cluster, slot(&prefix));
        cluster.settle();
        let mut replica = cluster.connect(cluster.replicas_of(1)[0]);
        replica.run("READONLY").ok();
        replica.peek(&format!("{prefix}value")).stale("v");
        let mut target = cluster.connect(1);
        assert_each_kind_inherited(&mut target, &prefix);
        assert_eq!(target.fill(token, format!("{busy} old")), "FENCED");
        let answer = waiter.conn.recv();
        let told_to_retry = answer.is_error() || answer.read() == bare("wait");
        assert!(told_to_retry, "{answer:?}");
        source.wait_for_keys(0);
    }
}

/// Cuts the replica off for more than the backlog holds, and waits until it is loading afresh.
fn start_background_load(primary: &mut Conn, replica: &mut Conn, value: &str) {
    let overflow = "for n = 1, 500 do redis.call('SET', n, string.rep('x', 2000)) end";
    primary.pipeline([
        cmd!("MULTI"),
        cmd!("CLIENT", "KILL", "TYPE", "replica"),
        cmd!("CACHEASIDE.SET", "k", value, "FORCE", "TAG", "t"),
        cmd!("EVAL", overflow, 0),
        cmd!("EXEC"),
    ]);
    eventually("the replica loads in the background", || replica.info("persistence").int("async_loading") == 1);
}

#[test]
fn a_diskless_load_swaps_in_new_data_or_leaves_the_old_whole() {
    let (mut primary, mut c) = start_with("repl-backlog-size 16384\nrdbcompression no\nhz 100");
    let (replica, mut r) =
        start_with(format!("{TRUST}\nrepl-diskless-load swapdb\nloading-process-events-interval-bytes 1024"));
    replica.replicate(&primary);
    c.store("k first TAG t");
    replica.wait_for_sync(&primary);

    r.run("CONFIG SET key-load-delay 20000").ok();
    start_background_load(&mut c, &mut r, "second");
    r.peek("k").hit("first");
    r.run("CONFIG SET key-load-delay 0").ok();
    replica.wait_for_sync(&primary);
    r.peek("k").hit("second");

    c.store("purged v TAG gone");
    c.purge("TAG gone");
    replica.wait_for_sync(&primary);
    c.run("CONFIG SET rdb-key-save-delay 20000 shutdown-timeout 0").ok();
    start_background_load(&mut c, &mut r, "third");
    primary.shutdown();
    eventually("the load ends", || r.info("persistence").int("async_loading") == 0);
    r.run("REPLICAOF NO ONE").ok();
    r.peek("k").hit("second");
    r.assert_uncached("purged");
    r.purge("TAG t");
    r.assert_uncached("k");
}

#[test]
fn entries_are_freed_on_another_thread_while_the_module_works() {
    let (server, mut c) = start_with("lazyfree-lazy-user-del yes\nlazyfree-lazy-expire yes");
    for flush in ["FLUSHALL ASYNC", "FLUSHDB ASYNC"] {
        c.repeat(5000, "SET value# v FORCE TAG t TAG t#");
        c.repeat(1000, "GET leased#");
        c.repeat(1000, "HOLD held# EX 600");
        c.lease("k");
        let mut waiter = Waiter::on(&server, "k");
        c.at_once(&["CACHEASIDE.PURGE TAG t", flush]);
        c.repeat(1000, "SET value# new FORCE TAG t");
        assert_eq!(c.fill(waiter.answer().miss(), "k v"), "OK");
        eventually("the old entries are freed", || c.info("memory").int("lazyfree_pending_objects") == 0);
        assert_eq!(c.keys(), 1001);
        c.run("DEL k").int();
    }
    assert!(c.info("memory").int("lazyfreed_objects") > 0);
}

#[test]
fn a_key_of_any_native_type_is_wrongtype_and_survives_the_sweep() {
    let (_server, mut c) = start();
    let mut makers = vec!["SET # v", "RPUSH # v", "SADD # v", "HSET # f v", "ZADD # 1 v", "XADD # * f v"];
    // The array type of Redis 8.8.
    if !c.run("COMMAND INFO ARSET").items()[0].is_nil() {
        makers.push("ARSET # 0 v");
    }
    for (n, maker) in makers.iter().enumerate() {
        let key = format!("k{n}");
        c.at_once(&[&maker.replace('#', "made"), &format!("RENAME made {key}")]);
        for line in ["GET #", "PEEK #", "SET # v FORCE", "INVALIDATE #", "HOLD # EX 1", "INSPECT #"] {
            let error = c.run(format!("CACHEASIDE.{}", line.replace('#', &key))).error();
            assert!(error.starts_with("WRONGTYPE"), "{maker}, {line}: {error}");
        }
    }
    c.store("k-witness v");
    c.purge("PREFIX k");
    c.wait_for_keys(makers.len() as i64);
}

#[test]
fn a_nul_byte_in_any_argument_is_data_or_a_plain_error() {
    let (mut server, mut c) = start_with(PROPAGATING);
    let lines = [
        "GET k LEASE 10 MINVERSION 1",
        "MGET 2 k l NOSTALE",
        "PEEK k",
        "SET k v VERSION 1 EX 10 TAG t",
        "SETNULL k TOKEN 1",
        "EXTEND k 1 LEASE 1",
        "RELEASE k 1",
        "FAIL k 1 BACKOFF 1",
        "INVALIDATE k SOFT HOLD 1",
        "HOLD k PX 1",
        "PURGE TAG t PREFIX p",
        "FILTER BEGIN p 10 ERROR 0.1",
        "FILTER ADD 1 p",
        "FILTER COMMIT 1 EX 1",
        "FILTER ABORT 1",
        "FILTER LIST",
        "FILTER DROP p",
        "FOLLOW CLOCK f",
        "FOLLOW COMMIT f run me old new AT 1 PREFIX p",
        "FOLLOW APPLY f new PREFIX p",
        "FOLLOW LIST",
        "FOLLOW DROP f",
        "INSPECT k JSON",
        "LEASES k COUNT 1",
        "STATS k",
        "APPLY k header value",
        "INHERIT STALE",
    ];
    for line in lines {
        let words: Vec<_> = line.split(' ').collect();
        for at in 1..words.len() {
            let mut args: Vec<_> = words.iter().map(|word| word.as_bytes().to_vec()).collect();
            args[at].extend(b"\0\xff\r\n%s%n");
            let name = format!("CACHEASIDE.{}", words[0]);
            let reply = c.run(cmd!(name, args[1..]));
            let is_plain = |error: String| ["ERR ", "NOBUILD", "CHECKPOINT"].iter().any(|code| error.starts_with(code));
            assert!(!reply.is_error() || is_plain(reply.error()), "{line}: {reply:?}");
            assert_eq!(c.run("PING").status(), "PONG");
        }
    }
    assert!(c.configure("policies", "{\"a\0\": {}}").is_error());
    c.configure("policies", r#"{"a\u0000": {"ttl-ms": 1}}"#).ok();
    assert!(c.configure("policies", r#"{"a": {"\u0000": 1}}"#).is_error());
    c.at_once(&["CACHEASIDE.STATS", "CACHEASIDE.LEASES", "INFO everything"]);
    c.run(cmd!("CACHEASIDE.SET", b"k\0", b"v\0", "FORCE", "TAG", b"t\0")).ok();
    server.restart();
    server.connect().run(cmd!("CACHEASIDE.PEEK", b"k\0")).read().stale(b"v\0");
}

#[test]
fn unloading_is_refused_rather_than_leaving_entries_without_code() {
    let (_server, mut c) = start();
    c.store("k v");
    assert!(c.run("MODULE UNLOAD cacheaside").is_error());
    c.get("k").hit("v");
}

/// Valkey 9.1 does otherwise if a module subscribes to generic keyspace events.
#[test]
fn move_and_copy_leave_their_client_in_its_own_database() {
    let (_server, mut c) = start();
    c.pipeline(["SET here v", "SET moved v", "MOVE moved 1"]);
    assert!(c.exists("here"));
    c.run("COPY here copied DB 2").int();
    assert!(c.exists("here"));
}

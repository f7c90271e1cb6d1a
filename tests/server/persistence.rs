//! Restarts from an RDB file and from each kind of AOF.

use testkit::{Conn, Server, cmd, eventually};

use crate::bulk::*;
use crate::cache::*;

#[derive(Clone, Copy, Debug)]
pub enum Disk {
    Rdb,
    Aof,
    AofRewrittenWithPreamble,
    AofRewrittenAsCommands,
}

impl Disk {
    fn config(self) -> &'static str {
        match self {
            Self::Rdb => "appendonly no",
            Self::Aof | Self::AofRewrittenWithPreamble => "appendonly yes",
            Self::AofRewrittenAsCommands => "appendonly yes\naof-use-rdb-preamble no",
        }
    }

    /// Saves, kills the server, lets `downtime` pass, and starts it again.
    pub fn crash_and_restart(self, server: &mut Server, downtime: i64) -> Conn {
        let mut c = server.connect();
        match self {
            Self::Rdb => c.run("SAVE").ok(),
            Self::Aof => {}
            Self::AofRewrittenWithPreamble | Self::AofRewrittenAsCommands => {
                assert!(c.run("BGREWRITEAOF").status().contains("started"));
                eventually("the rewrite ends", || c.info("persistence").int("aof_rewrite_in_progress") == 0);
                assert_eq!(c.info("persistence").text("aof_last_bgrewrite_status"), "ok");
            }
        }
        server.kill();
        pass(downtime);
        server.restart();
        server.connect()
    }
}

pub fn from_each_disk(config: &str, test: impl Fn(Disk, &mut Server, &mut Conn)) {
    for disk in [Disk::Rdb, Disk::Aof, Disk::AofRewrittenWithPreamble, Disk::AofRewrittenAsCommands] {
        println!("from {disk:?}");
        // A write is in the file before its reply only under `always`.
        let config = format!("hz 100\nappendfsync always\n{}\n{config}", disk.config());
        let (mut server, mut c) = start_with(config);
        test(disk, &mut server, &mut c);
    }
}

#[test]
fn under_trust_entries_come_back_exactly_as_they_were() {
    from_each_disk("cacheaside.inherited trust", |disk, server, c| {
        let token = c.lease("loaded");
        c.fill(token, "loaded v VERSION 7 TAG t EX 1000 GRACE 5000");
        c.run(cmd!("CACHEASIDE.SET", b"\0\xff", b"\r\n\0", "FORCE")).ok();
        c.call("SETNULL", format!("null FORCE PX {LONG}")).ok();
        c.store_stale("expired v");
        c.store("soft v");
        c.invalidate("soft SOFT");
        c.store("dropped v");
        c.invalidate("dropped");
        c.pipeline(["SELECT 3", "CACHEASIDE.SET elsewhere v FORCE", "SELECT 0"]);
        let before = c.pipeline(["DEBUG DIGEST", "PEXPIRETIME loaded"]);

        let mut c = disk.crash_and_restart(server, 20);
        assert_eq!(c.pipeline(["DEBUG DIGEST", "PEXPIRETIME loaded"]), before);
        let loaded = c.get("loaded");
        assert_eq!(loaded.hit("v").version, Some(7));
        assert!(loaded.age >= 20, "{loaded:?}");
        c.run(cmd!("CACHEASIDE.GET", b"\0\xff")).read().hit(b"\r\n\0");
        assert_eq!(c.get("null").is("hit").value, None);
        c.get("expired").stale("v");
        c.get("soft").stale("v");
        c.get("dropped").miss();
    });
}

#[test]
fn by_default_values_from_disk_are_stale_until_refreshed() {
    from_each_disk("", |disk, server, c| {
        c.store("k old");
        let end = c.run("PEXPIRETIME k");
        let mut c = disk.crash_and_restart(server, 0);
        c.peek("k").stale("old");
        assert_eq!(c.run("PEXPIRETIME k"), end);
        let token = c.get("k").stale("old").granted();
        assert_eq!(c.fill(token, "k new"), "OK");
        c.get("k").hit("new");
        disk.crash_and_restart(server, 0).get("k").stale("new");
    });
}

#[test]
fn under_drop_values_from_disk_are_missing_but_their_versions_bind() {
    from_each_disk("cacheaside.inherited drop", |disk, server, c| {
        c.store("k old VERSION 5");
        let mut c = disk.crash_and_restart(server, 0);
        c.assert_uncached("k");
        assert_eq!(c.set("k older VERSION 4"), "OUTDATED");
        let token = c.lease("k");
        assert_eq!(c.fill(token, "k new VERSION 5"), "OK");
        c.get("k").hit("new");
    });
}

#[test]
fn holds_and_versions_survive_a_restart_and_leases_do_not() {
    from_each_disk("cacheaside.inherited trust", |disk, server, c| {
        let hold = c.hold("held");
        c.invalidate("announced VERSION 8");
        c.store("replayed v VERSION 3");
        c.invalidate("replayed");
        let token = c.lease("loading");

        let mut c = disk.crash_and_restart(server, 0);
        assert!(c.lease("loading") > token);
        assert_eq!(c.fill(token, "loading old"), "FENCED");
        assert_eq!(c.set("announced v VERSION 7"), "OUTDATED");
        let token = c.lease("announced");
        assert_eq!(c.fill(token, "announced unversioned"), "OUTDATED");
        assert_eq!(c.set("replayed v VERSION 3"), "OUTDATED");
        assert_eq!(c.set("held v FORCE"), "FENCED");
        c.invalidate(format!("held HOLD {hold}"));
        c.store("held v");
    });
}

#[test]
fn time_runs_on_while_the_server_is_down() {
    from_each_disk("cacheaside.inherited trust", |disk, server, c| {
        c.store(format!("aging v PX 100 GRACE {LONG}"));
        c.store("ending v PX 100");
        c.call("HOLD", "held PX 100");
        let mut c = disk.crash_and_restart(server, 100);
        c.get("aging").stale("v");
        c.get("ending").miss();
        c.store("held v");
    });
}

#[test]
fn a_value_invalidated_after_the_last_save_is_never_a_hit() {
    let (mut server, mut c) = start();
    c.store("k old");
    c.run("SAVE").ok();
    c.invalidate("k");
    server.kill();
    server.restart();
    server.connect().get("k").stale("old");
}

#[test]
fn reloading_in_place_fences_running_loads() {
    for reload in ["DEBUG RELOAD", "DEBUG LOADAOF"] {
        let (_server, mut c) = start_with("appendonly yes");
        c.store("k v");
        let token = c.get("k RELOAD").granted();
        c.run(reload).ok();
        assert_eq!(c.fill(token, "k old"), "FENCED", "{reload}");
        c.get("k").stale("v").granted();
    }
}

#[test]
fn an_entry_that_cannot_be_saved_spoils_no_file() {
    // Only the debug build, which is beside this test, has a key that makes it panic.
    let module =
        std::env::current_exe().unwrap().with_file_name(format!("libcacheaside{}", std::env::consts::DLL_SUFFIX));
    if !cfg!(debug_assertions) {
        return;
    }
    for (config, save) in [("", "SAVE"), ("", "BGSAVE"), ("appendonly yes\naof-use-rdb-preamble no", "BGREWRITEAOF")] {
        let config = format!("loadmodule {module:?}\n{config}");
        let mut server = Server::builder().without_module().env("RUST_BACKTRACE", "1").config(config).start();
        let mut c = server.connect();
        c.store("cacheaside:test:unsaveable v");
        c.store("k v");
        c.at_once(&[save]);
        c.wait_for_fork();
        server.kill();
        let log = server.log();
        assert!(log.contains("internal error") && log.contains("datatype.rs") && !log.contains("backtrace"), "{log}");
        // The panic is expected, and must not fail the test as a crash.
        std::fs::write(server.dir().join("server.log"), "").unwrap();
        server.restart();
        assert_eq!(server.connect().statuses("cacheaside:test:unsaveable k"), "miss stale", "{save}");
    }
}

#[test]
fn changes_count_towards_save_points_with_no_replica_or_aof() {
    let (_server, mut c) = start_with("save 3600 1000000\nhz 500");
    // The module takes up to half a second to see that nothing follows it.
    pass(600);
    let token = c.lease("k");
    c.fill(token, "k v");
    c.get("k").hit("v");
    c.invalidate("k");
    assert_eq!(c.info("persistence").int("rdb_changes_since_last_save"), 3);
}

//! Faults that must cost little: they press on the module's capped tables, or on `maxmemory`.

use std::ops::Range;

use testkit::{Conn, Reply, cmd};

use super::Injector;
use crate::history::{Edge, Trouble, now};

/// Entries that nothing invalidates, so that each one missing was lost.
const BALLAST: usize = 20_000;
const PURGES: usize = 300_000;
const PIPELINE: usize = 500;
const MB: i64 = 1 << 20;

fn ballast_key(nth: usize) -> String {
    format!("ballast:{nth}")
}

/// Sends a command for each number below `count`, in pipelines.
fn for_each(conn: &mut Conn, count: usize, command: impl Fn(usize) -> redis::Cmd) -> Vec<Reply> {
    let pipeline = |first: usize| conn.pipeline((first..count.min(first + PIPELINE)).map(&command));
    (0..count).step_by(PIPELINE).flat_map(pipeline).collect()
}

/// What `maxmemory` is compared with.
fn counted_memory(conn: &mut Conn) -> i64 {
    let memory = conn.info("memory");
    memory.int("used_memory") - memory.int("mem_not_counted_for_evict")
}

/// Sets `maxmemory` this far above what is in use, and gives it.
fn leave_room(conn: &mut Conn, policy: &str, room: i64) -> i64 {
    let limit = counted_memory(conn) + room;
    conn.run(cmd!("CONFIG", "SET", "maxmemory-policy", policy, "maxmemory", limit)).ok();
    limit
}

impl Injector<'_> {
    pub(super) fn purge_burst_and_replay(&mut self) {
        self.add_ballast(0);
        leave_room(&mut self.connect(0), "allkeys-lru", 16 * MB);
        let preamble = self.rng.choice(["yes", "no"]).expect("a setting");
        self.start_aof(preamble);
        let (from, dropped) = (now(), self.purges_dropped(0));
        self.purge_nothing(0);
        self.count_losses(0, dropped, "hit");
        self.crash_and_restart();
        self.count_losses(0, 0, "stale");
        self.remove_ballast(0);
        self.stop_aof();
        self.opened(Edge::ForgetsPurges, from);
    }

    pub(super) fn purge_burst_while_lagging(&mut self) {
        let pair = self.next_pair();
        self.add_ballast(pair.primary);
        // The backlog counts as memory in use, and has to take the whole burst.
        let dropped = [pair.primary, pair.replica].map(|node| {
            leave_room(&mut self.connect(node), "allkeys-lru", 32 * MB);
            self.purges_dropped(node)
        });
        let from = now();
        self.resync(pair, "sync_partial_ok", |this| this.purge_nothing(pair.primary));
        self.count_losses(pair.primary, dropped[0], "hit");
        self.count_losses(pair.replica, dropped[1], "hit");
        self.remove_ballast(pair.primary);
        self.opened(Edge::ForgetsPurges, from);
    }

    fn add_ballast(&self, node: usize) {
        let set = |nth| cmd!("CACHEASIDE.SET", ballast_key(nth), nth, "FORCE", "EX", 3_600, "TAG", nth % 1_000);
        for_each(&mut self.connect(node), BALLAST, set).iter().for_each(|reply| reply.ok());
    }

    /// Also lifts `maxmemory`.
    fn remove_ballast(&self, primary: usize) {
        let keys: Vec<_> = (0..BALLAST).map(ballast_key).collect();
        self.connect(primary).run(cmd!("DEL", keys)).int();
        for node in self.deployment.nodes() {
            node.connect().run("CONFIG SET maxmemory 0").ok();
        }
    }

    /// Tags and prefixes that no entry has, the prefixes of several lengths and close to real keys.
    fn purge_nothing(&self, node: usize) {
        const NAMES_A_COMMAND: usize = 10;
        let purge = |nth: usize| {
            let mut command = cmd!("CACHEASIDE.PURGE");
            for name in nth * NAMES_A_COMMAND..(nth + 1) * NAMES_A_COMMAND {
                match name % 4 {
                    0 => command.arg(("PREFIX", ballast_key(name) + ":")),
                    _ => command.arg(("TAG", format!("no{name}"))),
                };
            }
            command.arg(nth.is_multiple_of(5).then_some("SOFT"));
            command
        };
        for_each(&mut self.connect(node), PURGES / NAMES_A_COMMAND, purge).iter().for_each(|reply| reply.ok());
    }

    fn purges_dropped(&self, node: usize) -> i64 {
        self.counter(node, "cacheaside_purges_dropped")
    }

    /// `status` is what a read of the ballast should answer.
    fn count_losses(&mut self, node: usize, dropped_before: i64, status: &str) {
        let replies = for_each(&mut self.connect(node), BALLAST, |nth| cmd!("CACHEASIDE.PEEK", ballast_key(nth)));
        let lost = replies.iter().filter(|reply| reply.read().status != status).count();
        let dropped = self.purges_dropped(node) - dropped_before;
        if lost > BALLAST / 100 || dropped > 0 {
            let text =
                format!("{lost} of {BALLAST} entries no longer answer {status}, and purges_dropped rose {dropped}");
            self.complain(node, Trouble::Costly(text));
        }
    }

    /// A volatile policy cannot evict an entry that has no TTL, so writes must be refused in the end.
    pub(super) fn persist_entries(&mut self) {
        const ENTRIES: usize = 1_000;
        let (mut conn, from) = (self.connect(0), now());
        let limit = leave_room(&mut conn, "volatile-lru", 2 * MB);
        let value = "x".repeat(16_000);
        // In one step, or the server would evict the entry in between.
        let script = "redis.pcall('CACHEASIDE.SET', KEYS[1], ARGV[1], 'FORCE') return redis.call('PERSIST', KEYS[1])";
        for key in (0..ENTRIES).map(ballast_key) {
            conn.run(cmd!("EVAL", script, 1, key, value)).int();
        }
        // The clients' buffers come and go.
        let over = counted_memory(&mut conn) - limit;
        if over > 2 * MB {
            self.complain(0, Trouble::Costly(format!("PERSIST took the server {over} bytes over maxmemory")));
        }
        self.remove_ballast(0);
        self.opened(Edge::Evicts, from);
        self.opened(Edge::EndsLeases, from);
    }

    /// One prefix keeps open more refreshes than `max-refreshes`, and then more leases than `max-leases`.
    pub(super) fn hoard_leases(&mut self) {
        const REFRESHES: usize = 200;
        const MAX_LEASES: usize = 10_000;
        let (mut conn, from) = (self.connect(0), now());
        let usual = conn.run("CONFIG GET cacheaside.max-leases").items()[1].text();
        conn.run(cmd!("CONFIG", "SET", "cacheaside.max-leases", MAX_LEASES)).ok();
        let mut hoard = Vec::new();
        let mut grab = |conn: &mut Conn, keys: Range<usize>| {
            let get = |nth| cmd!("CACHEASIDE.GET", ballast_key(keys.start + nth), "RELOAD", "LEASE", 60_000);
            let replies = for_each(conn, keys.len(), get);
            hoard.extend(keys.zip(replies).filter_map(|(nth, reply)| Some((nth, reply.read().token?))));
        };

        for_each(&mut conn, REFRESHES, |nth| cmd!("CACHEASIDE.SET", ballast_key(nth), nth, "FORCE"));
        conn.run("CACHEASIDE.SET bystander:1 old FORCE").ok();
        // The workload's refreshes come and go: they keep slots from the hoard, and may fill the limit for a moment.
        let mut attempts = (0..15).map(|_| {
            self.dwell();
            grab(&mut conn, 0..REFRESHES);
            conn.run("CACHEASIDE.GET bystander:1 RELOAD LEASE 1").read().token.is_some()
        });
        attempts.by_ref().take(5).for_each(drop);
        if !attempts.any(|is_granted| is_granted) {
            self.complain(0, Trouble::Costly("one prefix's refreshes kept out another's".into()));
        }

        grab(&mut conn, REFRESHES..MAX_LEASES);
        let token = conn.run("CACHEASIDE.GET bystander:2 LEASE 0").read().miss();
        grab(&mut conn, MAX_LEASES..MAX_LEASES + 2_000);
        let outcome = conn.run(cmd!("CACHEASIDE.SET", "bystander:2", "new", "TOKEN", token)).status();
        if outcome != "OK" {
            self.complain(0, Trouble::Costly(format!("beside one prefix's leases, another's load was {outcome}")));
        }

        for_each(&mut conn, hoard.len(), |nth| cmd!("CACHEASIDE.RELEASE", ballast_key(hoard[nth].0), hoard[nth].1));
        conn.run(cmd!("CONFIG", "SET", "cacheaside.max-leases", usual)).ok();
        self.remove_ballast(0);
        self.opened(Edge::EndsLeases, from);
    }
}

//! Shorthand for the module's commands, and for the states that many tests start from.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use testkit::{Conn, Protocol, Read, Reply, Server, cmd, eventually};

/// Milliseconds that no test outlasts, so that a time-out cannot stand in for the event under test.
pub const LONG: i64 = 600_000;

/// A span that commands sent in one transaction fit in, and that a test can afford to wait out.
pub const BRIEF: i64 = 300;

pub fn start() -> (Server, Conn) {
    start_with("")
}

/// A server with these lines in its redis.conf.
pub fn start_with(config: impl AsRef<str>) -> (Server, Conn) {
    let server = Server::builder().config(config).start();
    let conn = server.connect();
    (server, conn)
}

pub fn start_with_policies(json: &str) -> (Server, Conn) {
    let (server, mut c) = start();
    c.configure("policies", json).ok();
    (server, c)
}

/// Runs `test` in RESP2 and in RESP3, each on a fresh server.
pub fn in_both_protocols(test: impl Fn(&mut Conn)) {
    for protocol in Protocol::BOTH {
        println!("in {protocol:?}");
        let server = Server::start();
        test(&mut server.connect_with(protocol));
    }
}

/// Lets more than `ms` go by. Only for rules about time itself, where longer does no harm.
pub fn pass(ms: i64) {
    std::thread::sleep(Duration::from_millis(ms as u64 + 3));
}

/// A reply with nothing but its status.
pub fn bare(status: &str) -> Read {
    Read { status: status.into(), value: None, token: None, version: None, age: -1 }
}

/// Asserts an error that mentions `word`, in any case.
#[track_caller]
pub fn assert_names(reply: &Reply, word: &str) {
    let error = reply.error();
    let named = error.to_lowercase().contains(&word.to_lowercase());
    assert!(named, "{error:?} does not name {word}");
}

/// Arguments are the rest of the command line, split at white space.
pub trait Cache {
    fn conn(&mut self) -> &mut Conn;

    #[track_caller]
    fn call(&mut self, name: &str, args: impl Display) -> Reply {
        self.conn().run(format!("CACHEASIDE.{name} {args}"))
    }

    #[track_caller]
    fn get(&mut self, args: impl Display) -> Read {
        self.call("GET", args).read()
    }

    #[track_caller]
    fn mget(&mut self, args: impl Display) -> Vec<Read> {
        self.call("MGET", args).reads()
    }

    #[track_caller]
    fn peek(&mut self, key: &str) -> Read {
        self.call("PEEK", key).read()
    }

    #[track_caller]
    fn set(&mut self, args: impl Display) -> String {
        self.call("SET", args).status()
    }

    /// A write-back. `args` are the key, the value and other options.
    #[track_caller]
    fn fill(&mut self, token: u64, args: impl Display) -> String {
        self.set(format!("{args} TOKEN {token}"))
    }

    #[track_caller]
    fn fill_null(&mut self, token: u64, args: &str) -> String {
        self.call("SETNULL", format!("{args} TOKEN {token}")).status()
    }

    #[track_caller]
    fn invalidate(&mut self, args: impl Display) -> i64 {
        self.call("INVALIDATE", args).int()
    }

    #[track_caller]
    fn release(&mut self, key: &str, token: u64) -> i64 {
        self.call("RELEASE", format!("{key} {token}")).int()
    }

    #[track_caller]
    fn release_all(&mut self, key: &str, token: u64) -> i64 {
        self.call("RELEASE", format!("{key} {token} ALL")).int()
    }

    #[track_caller]
    fn mark(&mut self, key: &str) -> u64 {
        let mark = self.call("MARK", key);
        assert!(mark.bulk().is_some());
        mark.to()
    }

    /// `args` are the key, the value and other options.
    #[track_caller]
    fn put(&mut self, mark: u64, args: impl Display) -> String {
        self.set(format!("{args} SINCE {mark}"))
    }

    #[track_caller]
    fn extend(&mut self, key: &str, token: u64) -> i64 {
        self.call("EXTEND", format!("{key} {token} LEASE {LONG}")).int()
    }

    #[track_caller]
    fn fail(&mut self, key: &str, token: u64, backoff: i64) -> i64 {
        self.call("FAIL", format!("{key} {token} BACKOFF {backoff}")).int()
    }

    /// Holds the key for the rest of the test.
    #[track_caller]
    fn hold(&mut self, key: &str) -> u64 {
        self.call("HOLD", format!("{key} PX {LONG}")).to()
    }

    /// Misses, and takes a lease for the rest of the test.
    #[track_caller]
    fn lease(&mut self, args: impl Display) -> u64 {
        self.get(format!("{args} LEASE {LONG}")).miss()
    }

    /// Misses, and lets the lease run out.
    #[track_caller]
    fn overdue_lease(&mut self, key: &str) -> u64 {
        let token = self.get(format!("{key} LEASE 1")).miss();
        pass(1);
        token
    }

    /// Stores a value by FORCE.
    #[track_caller]
    fn store(&mut self, args: impl Display) {
        assert_eq!(self.set(format!("{args} FORCE")), "OK");
    }

    /// Stores a value and lets its TTL pass, within a long grace.
    #[track_caller]
    fn store_stale(&mut self, args: impl Display) {
        self.store(format!("{args} PX 1 JITTER 0 GRACE {LONG}"));
        pass(1);
    }

    /// Asserts that no value is cached, without taking a lease.
    #[track_caller]
    fn assert_uncached(&mut self, key: &str) {
        self.peek(key).is("miss");
    }

    #[track_caller]
    fn exists(&mut self, key: &str) -> bool {
        self.conn().run(cmd!("EXISTS", key)).int() == 1
    }

    #[track_caller]
    fn configure(&mut self, name: &str, value: impl Display) -> Reply {
        let name = format!("cacheaside.{name}");
        self.conn().run(cmd!("CONFIG", "SET", name, value.to_string()))
    }

    /// Runs the commands in one transaction.
    #[track_caller]
    fn atomically(&mut self, commands: &[&str]) -> Vec<Reply> {
        let transaction = [&["MULTI"], commands, &["EXEC"]].concat();
        self.conn().pipeline(transaction).pop().unwrap().items()
    }

    /// Runs one command from Lua, whose first argument is its key.
    #[track_caller]
    fn in_script(&mut self, line: &str) -> Reply {
        let words: Vec<_> = line.split(' ').collect();
        let script = "return redis.pcall(unpack(ARGV))";
        self.conn().run(cmd!("EVAL", script, 1, words[1], words))
    }

    #[track_caller]
    fn digest(&mut self) -> String {
        self.conn().run("DEBUG DIGEST").text()
    }

    /// The server's clock, in milliseconds.
    #[track_caller]
    fn now(&mut self) -> i64 {
        let (seconds, micros): (i64, i64) = self.conn().run("TIME").to();
        seconds * 1000 + micros / 1000
    }

    /// Runs a write, and asserts how long after it the key is gone.
    #[track_caller]
    fn assert_lifetime(&mut self, write: &str, lifetime: RangeInclusive<i64>) {
        let before = self.now();
        self.conn().run(format!("CACHEASIDE.{write}")).ok();
        let after = self.now();
        let key = write.split(' ').nth(1).unwrap();
        let end = self.conn().run(cmd!("PEXPIRETIME", key)).int();
        let possible = end - after - 1..=end - before + 1;
        assert!(
            possible.start() <= lifetime.end() && lifetime.start() <= possible.end(),
            "{write} lives {possible:?} ms, not {lifetime:?}"
        );
    }

    /// Says whether it could. Only a server built with its own jemalloc can.
    #[track_caller]
    fn start_defragmenting(&mut self) -> bool {
        let enabled = self.conn().run(
            "CONFIG SET active-defrag-ignore-bytes 1 active-defrag-threshold-lower 0
             active-defrag-cycle-min 50 active-defrag-cycle-max 75 activedefrag yes",
        );
        if enabled.is_error() {
            assert_names(&enabled, "defrag");
        }
        !enabled.is_error()
    }

    /// Evicts every key. Memory is back before the module next runs, so it never sees OOM.
    #[track_caller]
    fn evict_all(&mut self, policy: &str) {
        let squeeze = format!("CONFIG SET maxmemory 1 maxmemory-policy {policy} maxmemory-eviction-tenacity 100");
        // Each command evicts by sampling, which can miss the last keys.
        let commands = [&[squeeze.as_str()][..], &["DBSIZE"; 40], &["CONFIG SET maxmemory 0"]].concat();
        assert_eq!(self.conn().pipeline(commands)[40].int(), 0, "keys survived {policy}");
    }
}

impl Cache for Conn {
    fn conn(&mut self) -> &mut Conn {
        self
    }
}

/// Something done to the key `k`, with its name.
pub type Event = (&'static str, fn(&mut Conn));

fn succeed(c: &mut Conn, command: &str) {
    let reply = c.run(command);
    assert!(!reply.is_error(), "{command}: {reply:?}");
}

/// Every way to fence the loads of `k` that leaves it without a value.
pub const FENCES: [Event; 10] = [
    ("INVALIDATE", |c| succeed(c, "CACHEASIDE.INVALIDATE k")),
    ("DEL", |c| succeed(c, "DEL k")),
    ("UNLINK", |c| succeed(c, "UNLINK k")),
    ("eviction", |c| c.evict_all("allkeys-lru")),
    ("FLUSHDB", |c| succeed(c, "FLUSHDB SYNC")),
    ("FLUSHALL ASYNC", |c| succeed(c, "FLUSHALL ASYNC")),
    ("RENAME", |c| succeed(c, "RENAME k elsewhere")),
    ("MOVE", |c| succeed(c, "MOVE k 1")),
    ("PEXPIRE", |c| {
        succeed(c, "PEXPIRE k 1");
        pass(1);
    }),
    ("DEL in a script", |c| assert_eq!(c.in_script("DEL k").int(), 1)),
];

/// Runs `test` once for each of [`FENCES`], each on a fresh server.
pub fn for_each_fence(test: impl Fn(&Server, &mut Conn, fn(&mut Conn))) {
    for (name, fence) in FENCES {
        println!("fenced by {name}");
        let (server, mut c) = start();
        test(&server, &mut c, fence);
    }
}

/// A reader that is blocked in GET.
pub struct Waiter {
    pub conn: Conn,
    pub id: i64,
    observer: Conn,
}

impl Waiter {
    /// Blocks on `args` for the rest of the test. A lease that it gets lasts as long.
    #[track_caller]
    pub fn on(server: &Server, args: &str) -> Self {
        Self::over(server, server.connect(), args)
    }

    #[track_caller]
    pub fn over(server: &Server, mut conn: Conn, args: &str) -> Self {
        let id = conn.id();
        conn.send(format!("CACHEASIDE.GET {args} BLOCK {LONG} LEASE {LONG}"));
        let mut waiter = Self { conn, id, observer: server.connect() };
        eventually("the reader blocks", || waiter.is_blocked());
        waiter
    }

    /// Several waiters, oldest first.
    #[track_caller]
    pub fn queue<const N: usize>(server: &Server, args: &str) -> [Self; N] {
        std::array::from_fn(|_| Self::on(server, args))
    }

    fn is_blocked(&mut self) -> bool {
        let line = describe_client(&mut self.observer, self.id);
        let flags = line.split(' ').find_map(|field| field.strip_prefix("flags="));
        flags.is_some_and(|flags| flags.contains('b'))
    }

    #[track_caller]
    pub fn answer(&mut self) -> Read {
        self.conn.recv().read()
    }

    /// Waiters may be served from a timer, so a wrong answer gets a moment to show.
    #[track_caller]
    pub fn assert_still_waiting(&mut self) {
        pass(10);
        assert!(self.is_blocked(), "answered with {:?}", self.conn.recv());
    }

    pub fn disconnect(mut self) {
        close(self.conn, self.id, &mut self.observer);
    }
}

fn describe_client(observer: &mut Conn, id: i64) -> String {
    observer.run(cmd!("CLIENT", "LIST", "ID", id)).text()
}

fn close(conn: Conn, id: i64, observer: &mut Conn) {
    drop(conn);
    eventually("the server sees the disconnect", || describe_client(observer, id).is_empty());
}

/// Closes a connection, and waits until the server has noticed.
pub fn disconnect(mut conn: Conn, observer: &mut Conn) {
    let id = conn.id();
    close(conn, id, observer);
}

/// Many blocked readers, cheaper than as many [`Waiter`]s, in no known order.
pub fn crowd(server: &Server, size: i64, args: &str) -> Vec<Conn> {
    let mut observer = server.connect();
    let mut blocked = || observer.info("clients").int("blocked_clients");
    let expected = blocked() + size;
    let mut readers: Vec<_> = (0..size).map(|_| server.connect()).collect();
    for reader in &mut readers {
        reader.send(format!("CACHEASIDE.GET {args} BLOCK {LONG} LEASE {LONG}"));
    }
    eventually("the crowd blocks", || blocked() == expected);
    readers
}

//! Shorthand for tests that purge, or that need many entries.

use std::fmt::Display;

use testkit::{Conn, Reply, cmd, eventually};

use crate::cache::*;

pub const MIB: i64 = 1 << 20;

/// With this, a value that is stale or missing after a move was made so by a purge.
pub const TRUST: &str = "cacheaside.inherited trust";

pub trait Bulk: Cache {
    #[track_caller]
    fn purge(&mut self, args: impl Display) {
        self.call("PURGE", args).ok();
    }

    /// Runs `CACHEASIDE.<line>` `count` times in one script, with `#` standing for 0, 1, 2...
    #[track_caller]
    fn repeat(&mut self, count: i64, line: &str) {
        let script = "
            for n = 0, ARGV[1] - 1 do
                local words = {}
                for i = 2, #ARGV do words[i - 1] = (ARGV[i]:gsub('#', n)) end
                redis.call(unpack(words))
            end";
        let line = format!("CACHEASIDE.{line}");
        let words: Vec<_> = line.split(' ').collect();
        let reply = self.conn().run(cmd!("EVAL", script, 0, count, words));
        assert!(reply.is_nil(), "{reply:?}");
    }

    /// Like [`Self::repeat`], but as separate commands, between which the server may evict.
    #[track_caller]
    fn flood(&mut self, count: i64, line: &str) -> Vec<Reply> {
        let line = format!("CACHEASIDE.{line}");
        let words: Vec<_> = line.split(' ').map(|word| word.split_once('#').ok_or(word)).collect();
        let command = |n: i64| {
            let words =
                words.iter().map(|word| word.map_or_else(String::from, |(head, tail)| format!("{head}{n}{tail}")));
            cmd!(words.collect::<Vec<_>>())
        };
        let batch = |first: i64| (first..count.min(first + 100)).map(command);
        let batches = (0..count).step_by(100).map(batch);
        batches.flat_map(|b| self.conn().pipeline(b)).collect()
    }

    /// Sends the commands in one write, so that no timer, and so no sweep, runs between them.
    #[track_caller]
    fn at_once(&mut self, commands: &[&str]) -> Vec<Reply> {
        let replies = self.conn().pipeline(commands.iter().copied());
        for (command, reply) in commands.iter().zip(&replies) {
            assert!(!reply.is_error(), "{command}: {reply:?}");
        }
        replies
    }

    /// PEEK's status for each key, joined by spaces.
    #[track_caller]
    fn statuses(&mut self, keys: &str) -> String {
        let statuses: Vec<_> = keys.split(' ').map(|key| self.peek(key).status).collect();
        statuses.join(" ")
    }

    #[track_caller]
    fn keys(&mut self) -> i64 {
        self.conn().run("DBSIZE").int()
    }

    #[track_caller]
    fn wait_for_keys(&mut self, count: i64) {
        eventually(&format!("{count} keys are left"), || self.keys() == count);
    }

    #[track_caller]
    fn used_memory(&mut self) -> i64 {
        self.conn().info("memory").int("used_memory")
    }

    #[track_caller]
    fn wait_for_memory(&mut self, most: i64) {
        eventually("the memory is back", || {
            // Lua's garbage counts too on some servers.
            self.conn().run("SCRIPT FLUSH SYNC").ok();
            self.used_memory() < most
        });
    }

    /// One number of `INFO cacheaside`.
    #[track_caller]
    fn metric(&mut self, name: &str) -> i64 {
        let info = self.conn().info("cacheaside");
        info.int(&format!("cacheaside_{name}"))
    }

    #[track_caller]
    fn wait_until_swept(&mut self) {
        eventually("the sweep ends", || self.metric("sweep_pending") == 0);
    }

    /// That takes a whole sweep, and `remember-ms`.
    #[track_caller]
    fn wait_until_purges_are_forgotten(&mut self) {
        eventually("no purge is remembered", || self.metric("purges_remembered") == 0);
    }

    #[track_caller]
    fn dump(&mut self, key: &str) -> Vec<u8> {
        let payload = self.conn().run(cmd!("DUMP", key)).bulk();
        payload.expect("a key to dump")
    }

    #[track_caller]
    fn restore(&mut self, key: &str, payload: &[u8]) -> Reply {
        let restore = cmd!("RESTORE", key, LONG, payload, "REPLACE");
        self.conn().run(restore)
    }

    /// Waits for a BGSAVE or BGREWRITEAOF to succeed.
    #[track_caller]
    fn wait_for_fork(&mut self) {
        let busy = ["rdb_bgsave_in_progress", "aof_rewrite_in_progress", "aof_rewrite_scheduled"];
        eventually("the fork ends", || {
            let info = self.conn().info("persistence");
            busy.iter().all(|field| info.int(field) == 0)
        });
        let info = self.conn().info("persistence");
        assert_eq!(info.text("rdb_last_bgsave_status"), "ok");
        assert_eq!(info.text("aof_last_bgrewrite_status"), "ok");
    }
}

impl Bulk for Conn {}

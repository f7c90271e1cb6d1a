//! cacheaside with a near cache on one server, written from docs/near-protocol.md as another client would be.
//!
//! It leaves out what no section needs: read options, a bound on the copies, and recovery. An error fails the run.

mod copies;
mod watcher;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use redis::{Cmd, Connection, Value};

use super::{
    Answer, Cache, Token, build,
    module::{Module, answer},
};
use crate::wire::pipeline;
use copies::{Copy, Lookup};
pub use watcher::Watcher;

/// Sends `writes`, and waits until no copy from before them can be used. `sync` is a SYNC or a SYNCPURGE.
/// Returns whether it had to wait. The connection is the caller's own, so it may block.
pub fn write(connection: &mut Connection, writes: impl IntoIterator<Item = Cmd>, sync: &Cmd) -> Result<bool> {
    let replies = pipeline(connection, writes.into_iter().chain([sync.clone()]))?;
    let waits = replies.last() != Some(&Value::Int(0));
    if waits {
        let left: u64 = sync.clone().arg("WAIT").query(connection)?;
        ensure!(left == 0, "a wait ended {left} ms early");
    }
    Ok(waits)
}

/// Returns whether it had to wait.
pub fn invalidate(connection: &mut Connection, keys: &[String]) -> Result<bool> {
    let writes = keys.iter().map(|key| build("CACHEASIDE.INVALIDATE", key));
    write(connection, writes, &build("CACHEASIDE.SYNC", &keys[0]))
}

/// One caller. Those of a process share its watcher, and so its copies.
pub struct Near {
    remote: Module,
    watcher: Arc<Watcher>,
}

impl Near {
    pub fn new(connection: Connection, lease: Duration, watcher: Arc<Watcher>) -> Self {
        Self { remote: Module::new(connection, lease), watcher }
    }
}

impl Cache for Near {
    fn read(&mut self, keys: &[String]) -> Result<Vec<Answer>> {
        self.remote.read(keys)
    }

    fn read_batches(&mut self, keys: &[String]) -> Result<Vec<Answer>> {
        self.remote.read_batches(keys)
    }

    fn fill(&mut self, keys: &[String], tokens: &[Token], value: &[u8]) -> Result<usize> {
        self.remote.fill(keys, tokens, value)
    }

    fn invalidate(&mut self, keys: &[String]) -> Result<()> {
        invalidate(&mut self.remote.connection, keys).map(drop)
    }

    /// The only read that uses copies.
    fn read_patiently(&mut self, key: &str, patience: Duration) -> Result<Answer> {
        let ticket = match self.watcher.copies()?.look_up(key) {
            Lookup::Found(value) => return Ok(Answer::Copy(value)),
            Lookup::Ask(ticket) => ticket,
        };
        let sent = Instant::now();
        let mut read = self.remote.patient_read(key, patience);
        let mut reply: Vec<Value> = read.arg("NEAR").arg(&self.watcher.id).query(&mut self.remote.connection)?;
        let terms = reply.split_off(reply.len().min(5));
        let answer = answer(Value::Array(reply))?;
        if let Answer::Hit(value) = &answer
            && !terms.is_empty()
        {
            let (keep, tags) = redis::from_redis_value(Value::Array(terms))?;
            let copy = Copy { value: value.clone(), until: sent + Duration::from_millis(keep), tags };
            self.watcher.copies()?.keep(key, ticket, copy);
        }
        Ok(answer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        measure::wait_until,
        peers::LEASE,
        server::{Program, Server},
        wire::command,
    };

    /// A caller that skipped news would be quick for the wrong reason.
    #[test]
    fn no_copy_outlives_a_write_that_has_returned() -> Result<()> {
        let server = Server::start(&Program::new(testkit::server_binary())?, &[])?;
        let mut reader = Near::new(server.connect()?, LEASE, Watcher::open(server.connect()?)?.into());
        let mut writer = server.driver()?;
        for (change, sync) in [
            ("CACHEASIDE.INVALIDATE key", "CACHEASIDE.SYNC key"),
            ("CACHEASIDE.PURGE TAG tag", "CACHEASIDE.SYNCPURGE"),
            ("CACHEASIDE.PURGE PREFIX ke", "CACHEASIDE.SYNCPURGE"),
            ("FLUSHALL", "CACHEASIDE.SYNCPURGE"),
        ] {
            writer.one("CACHEASIDE.SET key old FORCE TAG tag", "OK")?;
            wait_until("a copy is used", || Ok(matches!(reader.read_patiently("key", LEASE)?, Answer::Copy(_))))?;
            write(&mut writer.connection, [command(change)], &command(sync))?;
            assert!(matches!(reader.read_patiently("key", LEASE)?, Answer::Miss(_)), "{change}");
        }
        Ok(())
    }
}

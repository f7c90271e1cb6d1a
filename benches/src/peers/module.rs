//! cacheaside itself, with its default configuration.

use std::time::Duration;

use anyhow::{Result, bail};
use redis::{Cmd, Connection, Value};

use super::{Answer, BATCH, Cache, NO_ROW, TTL_SECONDS, Token, build, count_ok, flatten};
use crate::wire::pipeline;

pub struct Module {
    pub connection: Connection,
    lease_ms: u64,
}

impl Module {
    pub fn new(connection: Connection, lease: Duration) -> Self {
        Self { connection, lease_ms: lease.as_millis() as u64 }
    }

    pub fn patient_read(&self, key: &str, patience: Duration) -> Cmd {
        let block = patience.as_millis().max(1) as u64;
        build("CACHEASIDE.GET", (key, "BLOCK", block, "LEASE", self.lease_ms, "BOUND"))
    }
}

pub fn answer(reply: Value) -> Result<Answer> {
    let (status, value, token, _version, _age): (String, Option<_>, Option<Token>, Value, i64) =
        redis::from_redis_value(reply)?;
    Ok(match (status.as_str(), token) {
        ("hit", None) => Answer::Hit(value.unwrap_or_else(|| NO_ROW.to_vec())),
        ("miss", Some(token)) => Answer::Miss(token),
        ("wait", None) => Answer::Wait,
        other => bail!("unexpected status and token: {other:?}"),
    })
}

impl Cache for Module {
    fn read(&mut self, keys: &[String]) -> Result<Vec<Answer>> {
        let reads = keys.iter().map(|key| build("CACHEASIDE.GET", key));
        let replies = pipeline(&mut self.connection, reads)?;
        replies.into_iter().map(answer).collect()
    }

    fn read_batches(&mut self, keys: &[String]) -> Result<Vec<Answer>> {
        let reads = (keys.chunks(BATCH)).map(|batch| build("CACHEASIDE.MGET", (batch.len(), batch)));
        let replies = flatten(pipeline(&mut self.connection, reads)?)?;
        replies.into_iter().map(answer).collect()
    }

    fn fill(&mut self, keys: &[String], tokens: &[Token], value: &[u8]) -> Result<usize> {
        let writes = keys.iter().zip(tokens).map(|(key, token)| {
            let options = ("TOKEN", token, "EX", TTL_SECONDS);
            match value {
                NO_ROW => build("CACHEASIDE.SETNULL", (key, options)),
                _ => build("CACHEASIDE.SET", (key, value, options)),
            }
        });
        Ok(count_ok(&pipeline(&mut self.connection, writes)?))
    }

    fn invalidate(&mut self, keys: &[String]) -> Result<()> {
        let commands = keys.iter().map(|key| build("CACHEASIDE.INVALIDATE", key));
        pipeline(&mut self.connection, commands).map(drop)
    }

    fn read_patiently(&mut self, key: &str, patience: Duration) -> Result<Answer> {
        answer(self.patient_read(key, patience).query(&mut self.connection)?)
    }
}

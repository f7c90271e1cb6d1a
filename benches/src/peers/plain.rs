//! The recipes that do not fence: GET, SET and DEL, alone and with a lock around the load.

use std::time::Duration;

use anyhow::Result;
use redis::{Cmd, Connection, Value};

use super::{Answer, Cache, Script, TTL_SECONDS, Token, build, count_ok, delete, mget, new_tokens, string_answer};
use crate::wire::pipeline;

pub struct Plain(pub Connection);

fn set(key: &str, value: &[u8]) -> Cmd {
    build("SET", (key, value, "EX", TTL_SECONDS))
}

impl Cache for Plain {
    fn read(&mut self, keys: &[String]) -> Result<Vec<Answer>> {
        pipeline(&mut self.0, keys.iter().map(|key| build("GET", key)))?
            .into_iter()
            .map(|reply| string_answer(reply, Answer::Miss(Token::new())))
            .collect()
    }

    fn read_batches(&mut self, keys: &[String]) -> Result<Vec<Answer>> {
        mget(&mut self.0, keys)
    }

    fn fill(&mut self, keys: &[String], _: &[Token], value: &[u8]) -> Result<usize> {
        let writes = keys.iter().map(|key| set(key, value));
        Ok(count_ok(&pipeline(&mut self.0, writes)?))
    }

    fn invalidate(&mut self, keys: &[String]) -> Result<()> {
        delete(&mut self.0, keys)
    }
}

const UNLOCK: &str = "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end";

pub struct Mutex {
    plain: Plain,
    lease_ms: u64,
    /// For servers without DELEX.
    unlock: Option<Script>,
}

fn lock_of(key: &str) -> String {
    format!("lock:{key}")
}

impl Mutex {
    pub fn new(mut connection: Connection, lease: Duration) -> Result<Self> {
        let delex = build("DELEX", ("probe", "IFEQ", "probe")).exec(&mut connection);
        Ok(Self {
            unlock: match delex {
                Ok(()) => None,
                Err(_) => Some(Script::load(&mut connection, UNLOCK)?),
            },
            plain: Plain(connection),
            lease_ms: lease.as_millis() as u64,
        })
    }

    fn unlock(&self, key: &str, token: &[u8]) -> Cmd {
        match &self.unlock {
            Some(script) => script.on_key(&lock_of(key), token),
            None => build("DELEX", (lock_of(key), "IFEQ", token)),
        }
    }

    /// Takes each lock and looks again, since the last holder may just have filled the key.
    fn lock(&mut self, keys: &[String]) -> Result<Vec<Answer>> {
        let tokens = new_tokens(keys);
        let commands = keys.iter().zip(&tokens).flat_map(|(key, token)| {
            let lock = build("SET", (lock_of(key), token, "NX", "PX", self.lease_ms));
            [lock, build("GET", key)]
        });
        let replies = pipeline(&mut self.plain.0, commands)?;
        let (mut answers, mut needless) = (Vec::new(), Vec::new());
        for ((key, token), pair) in keys.iter().zip(tokens).zip(replies.chunks(2)) {
            let locked = pair[0] == Value::Okay;
            if locked && pair[1] != Value::Nil {
                needless.push(self.unlock(key, &token));
            }
            let if_missing = match locked {
                true => Answer::Miss(token),
                false => Answer::Wait,
            };
            answers.push(string_answer(pair[1].clone(), if_missing)?);
        }
        pipeline(&mut self.plain.0, needless)?;
        Ok(answers)
    }
}

impl Cache for Mutex {
    fn read(&mut self, keys: &[String]) -> Result<Vec<Answer>> {
        let mut answers = self.plain.read(keys)?;
        let (missing, slots): (Vec<String>, Vec<&mut Answer>) = keys
            .iter()
            .zip(&mut answers)
            .filter(|(_, answer)| matches!(answer, Answer::Miss(_)))
            .map(|(key, answer)| (key.clone(), answer))
            .unzip();
        for (slot, answer) in slots.into_iter().zip(self.lock(&missing)?) {
            *slot = answer;
        }
        Ok(answers)
    }

    fn read_batches(&mut self, keys: &[String]) -> Result<Vec<Answer>> {
        self.plain.read_batches(keys)
    }

    fn fill(&mut self, keys: &[String], tokens: &[Token], value: &[u8]) -> Result<usize> {
        let commands: Vec<Cmd> =
            (keys.iter().zip(tokens)).flat_map(|(key, token)| [set(key, value), self.unlock(key, token)]).collect();
        Ok(count_ok(&pipeline(&mut self.plain.0, commands)?))
    }

    fn invalidate(&mut self, keys: &[String]) -> Result<()> {
        self.plain.invalidate(keys)
    }
}

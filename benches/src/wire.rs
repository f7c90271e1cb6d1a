//! Commands written as lines of text, sent in pipelines, with every reply checked.

use anyhow::{Result, bail, ensure};
use redis::{Cmd, Connection, Value};

use crate::measure::cpu_each;

/// Commands in a pipeline.
pub const DEPTH: usize = 500;
/// The standard data set: this many keys, with values of this many bytes.
pub const KEYS: usize = 100_000;
pub const VALUE_BYTES: usize = 200;

pub fn key(id: usize) -> String {
    format!("user:{id:08}")
}

/// The keys of these ids, as words of a command.
pub fn keys(ids: impl IntoIterator<Item = usize>) -> String {
    ids.into_iter().map(key).collect::<Vec<_>>().join(" ")
}

pub fn value(bytes: usize) -> String {
    "v".repeat(bytes)
}

pub fn command(line: &str) -> Cmd {
    let mut command = Cmd::new();
    for word in line.split_ascii_whitespace() {
        command.arg(word);
    }
    command
}

/// The lines as the bytes to send.
pub fn packed(lines: impl IntoIterator<Item = String>) -> Vec<u8> {
    lines.into_iter().flat_map(|line| command(&line).get_packed_command()).collect()
}

pub fn call<T: redis::FromRedisValue>(connection: &mut Connection, line: &str) -> Result<T> {
    Ok(command(line).query(connection)?)
}

/// One round trip. An error reply fails it.
pub fn pipeline(connection: &mut Connection, commands: impl IntoIterator<Item = Cmd>) -> Result<Vec<Value>> {
    let mut pipeline = redis::pipe();
    for command in commands {
        pipeline.add_command(command);
    }
    if pipeline.is_empty() {
        return Ok(Vec::new());
    }
    Ok(pipeline.query(connection)?)
}

/// Whether a reply is the one expected: a status word, an integer, or `text`, `nil` or `list`.
/// A read is known by its status, with `+token` if it is not a miss and yet carries one, and `+keep` if it may be kept.
/// `token` stands for a number in either form.
pub fn is(reply: &Value, expected: &str) -> bool {
    match reply {
        Value::Okay => expected == "OK",
        Value::SimpleString(status) => status == expected,
        Value::Int(number) => expected == "token" || expected.parse() == Ok(*number),
        Value::BulkString(text) => expected == "text" || (expected == "token" && text.iter().all(u8::is_ascii_digit)),
        Value::Nil => expected == "nil",
        Value::Array(_) if expected == "list" => true,
        Value::Array(items) => match items.as_slice() {
            [Value::SimpleString(status), _, token, _, _] => {
                let refresh = status != "miss" && *token != Value::Nil;
                expected.strip_prefix(status.as_str()) == Some(if refresh { "+token" } else { "" })
            }
            [Value::SimpleString(status), _, Value::Nil, _, _, _, _] => expected.strip_suffix("+keep") == Some(status),
            _ => !items.is_empty() && items.iter().all(|item| is(item, expected)),
        },
        _ => false,
    }
}

/// The token of a read, or one that stands alone.
pub fn token(reply: Value) -> Result<String> {
    match reply {
        Value::Array(mut fields) if fields.len() == 5 => token(fields.swap_remove(2)),
        Value::Nil => bail!("the reply has no token"),
        token => Ok(redis::from_redis_value(token)?),
    }
}

/// A connection that checks each reply, and the process whose CPU it measures.
pub struct Driver {
    pub connection: Connection,
    pub pid: u32,
    pub depth: usize,
}

impl Driver {
    /// Sends the lines, and hands each checked reply to `each`.
    pub fn stream(
        &mut self,
        lines: impl IntoIterator<Item = String>,
        expected: &str,
        mut each: impl FnMut(Value) -> Result<()>,
    ) -> Result<()> {
        let mut lines = lines.into_iter().peekable();
        while let Some(first) = lines.peek().cloned() {
            let commands = lines.by_ref().take(self.depth).map(|line| command(&line));
            for reply in pipeline(&mut self.connection, commands)? {
                ensure!(
                    is(&reply, expected),
                    "`{first:.80}` and the like should answer {expected}, not {:.200}",
                    format!("{reply:?}")
                );
                each(reply)?;
            }
        }
        Ok(())
    }

    pub fn send(&mut self, lines: impl IntoIterator<Item = String>, expected: &str) -> Result<()> {
        self.stream(lines, expected, |_| Ok(()))
    }

    pub fn one(&mut self, line: &str, expected: &str) -> Result<()> {
        self.send([line.to_string()], expected)
    }

    pub fn tokens(&mut self, lines: impl IntoIterator<Item = String>, expected: &str) -> Result<Vec<String>> {
        let mut tokens = Vec::new();
        self.stream(lines, expected, |reply| {
            tokens.push(token(reply)?);
            Ok(())
        })?;
        Ok(tokens)
    }

    /// Server CPU in nanoseconds for each line.
    pub fn cost(
        &mut self,
        lines: impl IntoIterator<Item = String, IntoIter: ExactSizeIterator>,
        expected: &str,
    ) -> Result<f64> {
        let lines = lines.into_iter();
        cpu_each(self.pid, lines.len(), || self.send(lines, expected))
    }

    /// Server CPU in nanoseconds for a CACHEASIDE.GET of each id, all of which must be hits.
    pub fn hit_cost(&mut self, ids: &[usize]) -> Result<f64> {
        let reads = ids.iter().map(|&id| format!("CACHEASIDE.GET {}", key(id)));
        self.cost(reads, "hit")
    }

    /// Stores a standard entry for each id, with the options that `options` gives it.
    pub fn store(&mut self, ids: impl IntoIterator<Item = usize>, options: impl Fn(usize) -> String) -> Result<()> {
        let value = value(VALUE_BYTES);
        let write = |id| format!("CACHEASIDE.SET {} {value} FORCE {}", key(id), options(id));
        self.send(ids.into_iter().map(write), "OK")
    }

    /// The same as plain strings, which live for `ttl_ms`.
    pub fn store_strings(&mut self, ids: impl IntoIterator<Item = usize>, ttl_ms: u64) -> Result<()> {
        let value = value(VALUE_BYTES);
        let write = |id| format!("SET {} {value} PX {ttl_ms}", key(id));
        self.send(ids.into_iter().map(write), "OK")
    }

    /// Commits an existence filter of the ids below `count`.
    pub fn filter(&mut self, count: usize) -> Result<()> {
        let begin = format!("CACHEASIDE.FILTER BEGIN user: {count} ERROR 0.01");
        let build: String = call(&mut self.connection, &begin)?;
        for first in (0..count).step_by(1000) {
            let keys = keys(first..count.min(first + 1000));
            let add = format!("CACHEASIDE.FILTER ADD {build} {keys}");
            call::<()>(&mut self.connection, &add)?;
        }
        self.one(&format!("CACHEASIDE.FILTER COMMIT {build} EX 3600"), "OK")
    }

    pub fn configure(&mut self, name: &str, value: &str) -> Result<()> {
        self.one(&format!("CONFIG SET {name} {value}"), "OK")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(status: &str, token: Value) -> Value {
        let status = Value::SimpleString(status.into());
        Value::Array(vec![status, Value::Nil, token, Value::Nil, Value::Int(0)])
    }

    #[test]
    fn only_the_expected_reply_passes() {
        let token = || Value::BulkString("7".into());
        assert!(is(&read("hit", Value::Nil), "hit"));
        assert!(is(&read("hit", token()), "hit+token"));
        assert!(!is(&read("hit", token()), "hit"));
        assert!(!is(&read("miss", token()), "hit"));
        assert!(!is(&Value::SimpleString("FENCED".into()), "OK"));
        assert!(!is(&Value::Int(0), "1"));
    }

    #[test]
    fn one_miss_fails_a_batch_of_hits() {
        let mut batch = vec![read("hit", Value::Nil); 3];
        assert!(is(&Value::Array(batch.clone()), "hit"));
        batch[2] = read("miss", Value::Nil);
        assert!(!is(&Value::Array(batch), "hit"));
        assert!(!is(&Value::Array(Vec::new()), "hit"));
    }
}

//! The FILTER commands, on every primary.

use std::collections::HashMap;

use anyhow::{Context, Result};
use futures_util::future::{join_all, try_join_all};
use redis::{FromRedisValue, Pipeline, RedisError, Value};

use super::{Address, Node, Sink, code};
use crate::config::Config;
use crate::rules::{Filter, Rule, overlap};
use crate::source::Fault;

/// Few enough that the server's other clients hardly wait.
const KEYS_PER_ADD: usize = 1024;

/// Connections of their own, so that no invalidation queues behind an ADD.
pub struct Filters {
    /// In the order of their addresses.
    primaries: Vec<Node>,
}

/// What one BEGIN has started.
#[derive(Clone)]
pub struct Build {
    address: Address,
    prefix: String,
    id: String,
}

pub enum Answer {
    Begun(Build),
    NotDue,
    /// Another process is building it.
    Building,
}

/// A filter that answers.
pub struct Answering {
    pub prefix: Vec<u8>,
    pub error_rate: f64,
    pub misses_slots: bool,
}

type Listed = HashMap<String, Value>;

impl Sink<'_> {
    pub async fn filters(&self) -> Result<Filters> {
        let primaries = self.primaries.iter().map(|node| self.topology.connect(&node.address));
        Ok(Filters { primaries: try_join_all(primaries).await? })
    }

    pub async fn drop_filters(&self, config: &Config) -> Result<()> {
        for prefix in config.rules.iter().flat_map(Rule::filter_prefixes) {
            let command = filter("DROP").arg(prefix).take();
            try_join_all(self.primaries.iter().map(|node| node.ask::<()>(&command))).await?;
        }
        Ok(())
    }
}

impl Filters {
    pub fn primaries(&self) -> usize {
        self.primaries.len()
    }

    /// Those of all primaries together.
    pub async fn answering(&self) -> Result<Vec<Answering>> {
        let (command, mut answering) = (filter("LIST"), Vec::new());
        let lists = try_join_all(self.primaries.iter().map(|node| node.ask::<Vec<Listed>>(&command))).await?;
        for mut listed in lists.into_iter().flatten() {
            if take::<String>(&mut listed, "state")? == "answering" {
                answering.push(Answering {
                    prefix: take(&mut listed, "prefix")?,
                    error_rate: take(&mut listed, "error_rate")?,
                    misses_slots: take::<Option<u64>>(&mut listed, "slots_missed")?.is_some_and(|slots| slots > 0),
                });
            }
        }
        Ok(answering)
    }

    pub async fn begin(&self, primary: usize, prefix: &str, shape: (u64, f64), if_due: bool) -> Result<Answer> {
        let (node, (capacity, error_rate)) = (&self.primaries[primary], shape);
        let mut command = filter("BEGIN");
        command.arg(prefix).arg(capacity).arg("ERROR").arg(error_rate).arg(if_due.then_some("IFDUE"));
        match node.ask(&command).await {
            Ok(Some(id)) => Ok(Answer::Begun(Build { address: node.address.clone(), prefix: prefix.into(), id })),
            Ok(None) => Ok(Answer::NotDue),
            Err(error) if code(&error) == Some("BUILDING") => Ok(Answer::Building),
            Err(error) => Err(error),
        }
    }

    /// Each build gets the keys under its prefix, whatever their slots.
    pub async fn add(&self, builds: &[Build], keys: &[Vec<u8>]) -> Result<()> {
        let add = async |(node, build): (&Node, &Build)| {
            let own = Vec::from_iter(keys.iter().filter(|key| key.starts_with(build.prefix.as_bytes())));
            let mut pipeline = Pipeline::new();
            for chunk in own.chunks(KEYS_PER_ADD) {
                pipeline.add_command(filter("ADD").arg(&build.id).arg(chunk).take());
            }
            for reply in node.send(&pipeline).await? {
                if let Value::ServerError(error) = reply {
                    return Err(RedisError::from(error)).context(node.name());
                }
            }
            Ok(())
        };
        try_join_all(self.place(builds).map(add)).await.map(drop)
    }

    pub async fn commit(&self, builds: &[Build], settings: &Filter) -> Result<()> {
        let ttl = settings.ttl.as_millis() as u64;
        let commit = async |(node, build): (&Node, &Build)| {
            node.ask::<()>(filter("COMMIT").arg(&build.id).arg("PX").arg(ttl)).await
        };
        try_join_all(self.place(builds).map(commit)).await.map(drop)
    }

    /// A failure does no harm: the server stops waiting for a build that has gone quiet.
    pub async fn abort(&self, builds: &[Build]) {
        let abort = async |(node, build): (&Node, &Build)| node.ask::<()>(filter("ABORT").arg(&build.id)).await;
        join_all(self.place(builds).map(abort)).await;
    }

    pub async fn refuse_other_followers(&self, config: &Config, rule: &Rule) -> Result<()> {
        try_join_all(self.primaries.iter().map(|node| refuse_other_followers(node, config, rule))).await.map(drop)
    }

    fn place<'a>(&'a self, builds: &'a [Build]) -> impl Iterator<Item = (&'a Node, &'a Build)> {
        builds.iter().filter_map(|build| Some((self.primaries.iter().find(|it| it.address == build.address)?, build)))
    }
}

/// Another rule file's keys, such as those of another shard of the database, are in no scan of this one's table.
pub(super) async fn refuse_other_followers(node: &Node, config: &Config, rule: &Rule) -> Result<()> {
    let Some(filter) = &rule.filter else { return Ok(()) };
    for mut listed in node.ask::<Vec<Listed>>(redis::cmd("CACHEASIDE.FOLLOW").arg("LIST")).await? {
        let name = String::from_utf8_lossy(&take::<Vec<u8>>(&mut listed, "name")?).into_owned();
        let theirs: Vec<Vec<u8>> = take(&mut listed, "prefixes")?;
        let is_shared = |own: &&String| theirs.iter().any(|prefix| overlap(own, &String::from_utf8_lossy(prefix)));
        if let Some(prefix) = filter.prefixes.iter().find(is_shared).filter(|_| name != config.name) {
            let problem = format!("`filter` covers {prefix:?}, where it would hide the rows of the follower {name:?}");
            let mend = format!("leave `filter` out, or if that one is retired: CACHEASIDE.FOLLOW DROP {name}");
            return Err(Fault { line: Some(filter.line), ..Fault::new(problem).mend(mend) }.into());
        }
    }
    Ok(())
}

pub(super) fn filter(subcommand: &str) -> redis::Cmd {
    redis::cmd("CACHEASIDE.FILTER").arg(subcommand).take()
}

fn take<T: FromRedisValue>(listed: &mut Listed, field: &str) -> Result<T> {
    T::from_redis_value(listed.remove(field).unwrap_or(Value::Nil)).with_context(|| format!("LIST gives no {field}"))
}

//! Tests that Redis will take what the follower sends, and changes nothing.

use std::collections::HashMap;

use anyhow::Result;
use redis::{ErrorKind, RedisError};

use super::filters::{filter, refuse_other_followers};
use super::{Commit, Node, Sink, Topology, clock, code};
use crate::check::Findings;
use crate::config::Config;
use crate::rules::{Rule, overlap};
use crate::source::Fault;

/// An error means that Redis cannot be reached just now.
pub async fn check(config: &Config, topology: &Topology<'_>) -> Result<Findings> {
    let examined = async {
        let sink = Sink::connect(topology).await?;
        for node in &sink.primaries {
            examine(config, node).await?;
        }
        Ok(unbounded(config, &sink.primaries[0]).await)
    };
    match examined.await {
        Ok(notes) => Ok(Findings { faults: Vec::new(), notes }),
        Err(error) => Ok(Findings { faults: vec![as_fault(error, config, topology)?], notes: Vec::new() }),
    }
}

async fn examine(config: &Config, node: &Node) -> Result<()> {
    let name = node.name();
    if let Err(error) = clock(node, &config.name).await {
        if code(&error) != Some("ERR") {
            return Err(error);
        }
        let stats = node.ask::<()>(&redis::cmd("CACHEASIDE.PEEK")).await;
        let is_missing = stats.is_err_and(|error| format!("{error:#}").contains("unknown command"));
        let problem = if is_missing { "has not loaded cacheaside" } else { "has a cacheaside that is too old" };
        let mend = format!("loadmodule /path/to/libcacheaside.so, of version {} or later", env!("CARGO_PKG_VERSION"));
        return Err(Fault::new(format!("{name} {problem}")).mend(mend).into());
    }
    // Rights are tested before arguments, so a command with a bad argument tests them and does nothing.
    let prefixes = config.prefixes();
    let commit = Commit {
        name: &config.name,
        run: "-",
        owner: "-",
        previous: "",
        checkpoint: "-",
        instant: None,
        prefixes: &prefixes,
    };
    let mut probes = vec![commit.command(), redis::cmd("CACHEASIDE.PURGE").arg("PREFIX").arg("").take()];
    for prefix in &prefixes {
        probes.push(redis::cmd("CACHEASIDE.INVALIDATE").arg(format!("{prefix}\u{1}")).arg("VERSION").arg("-").take());
    }
    for prefix in config.rules.iter().flat_map(Rule::filter_prefixes) {
        probes.push(filter("BEGIN").arg(prefix).arg("-").take());
    }
    for probe in probes {
        match node.ask::<()>(&probe).await {
            Err(error) if matches!(code(&error), None | Some("NOPERM")) => return Err(error),
            _ => {}
        }
    }
    for rule in &config.rules {
        refuse_other_followers(node, config, rule).await?;
    }
    Ok(())
}

/// Gives the error back if time may mend it.
fn as_fault(error: anyhow::Error, config: &Config, topology: &Topology<'_>) -> Result<Fault> {
    let redis = topology.config;
    let error = match error.downcast() {
        Ok(fault) => return Ok(fault),
        Err(error) => error,
    };
    let text = crate::check::explain(&error);
    let mend = match (code(&error), error.downcast_ref().map(RedisError::kind)) {
        (code, _) if code == Some("NOPERM") || text.contains("no permissions") => {
            let user = redis.login.user.as_deref().unwrap_or("default");
            let patterns = Vec::from_iter(config.prefixes().into_iter().map(pattern));
            let filter = if config.rules.iter().any(|rule| rule.filter.is_some()) { " +cacheaside.filter" } else { "" };
            format!("ACL SETUSER {user} {COMMANDS}{filter} {}", patterns.join(" "))
        }
        (Some("NOAUTH" | "WRONGPASS"), _) | (_, Some(ErrorKind::AuthenticationFailed)) => match redis.sentinel {
            Some(_) => "give the primary's login in `redis`, and the Sentinels' in `sentinel-password`".into(),
            None => "redis://user:password@host. In a password, write %25 for %".into(),
        },
        (Some("READONLY"), _) if redis.sentinel.is_none() && redis.addresses.len() == 1 => "name the primary".into(),
        _ if text.contains("switch database") => "leave out the database's number, or give one that exists".into(),
        _ if text.contains("certificate") => {
            "name the roots in `redis-ca`, and the host as its certificate does".into()
        }
        _ => return Err(error),
    };
    Ok(Fault { line: Some(redis.line), ..Fault::new(text).mend(mend) })
}

const COMMANDS: &str = "+cacheaside.follow +cacheaside.invalidate +cacheaside.purge +select +asking +cluster|nodes";

/// An ACL pattern can hold no space, and `?` is the nearest to one.
fn pattern(prefix: &str) -> String {
    let escaped = prefix.chars().map(|character| match character {
        '*' | '?' | '[' | ']' | '\\' => format!("\\{character}"),
        _ if character.is_whitespace() => "?".into(),
        _ => character.into(),
    });
    format!("~{}*", String::from_iter(escaped))
}

/// A note for each prefix that no `max-lag-ms` covers.
async fn unbounded(config: &Config, node: &Node) -> Vec<String> {
    let setting = node.ask::<(String, String)>(redis::cmd("CONFIG").arg("GET").arg("cacheaside.policies")).await;
    let Ok((_, json)) = setting else {
        return vec!["the policies cannot be read, so `max-lag-ms` was not looked for. That takes +config|get".into()];
    };
    let policies: HashMap<String, serde_json::Value> = serde_json::from_str(&json).unwrap_or_default();
    let is_bounded = |prefix: &str| {
        let bounds = policies.iter().filter(|(own, _)| prefix.starts_with(*own));
        let bounds = bounds.filter_map(|(own, policy)| Some((own.len(), policy.get("max-lag-ms")?)));
        bounds.max_by_key(|(length, _)| *length).is_some_and(|(_, bound)| !bound.is_null())
    };
    let note = |prefix| {
        let has_filter = config.rules.iter().flat_map(Rule::filter_prefixes).any(|own| overlap(own, prefix));
        let hidden = if has_filter { ", and the filter hides new rows until its own" } else { "" };
        format!(
            "no `max-lag-ms` covers {prefix:?}: while the follower is down, old values there last until their TTL{hidden}"
        )
    };
    config.prefixes().into_iter().filter(|prefix| !is_bounded(prefix)).map(note).collect()
}

//! Redis's primaries, as one session sees them.
//!
//! The set of primaries is fixed for a session. A new one has missed purges and has a checkpoint of its own, so it
//! ends the session. Slots may move among the known ones.

mod check;
mod cluster;
mod filters;
mod node;
mod topology;

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::future::try_join_all;
use redis::{Pipeline, RedisError, ServerError, Value};

pub use check::check;
pub use filters::{Answer, Answering, Build, Filters};
pub use node::Address;
use node::Node;
use topology::Layout;
pub use topology::Topology;

use crate::metrics::Metrics;
use crate::rules::{self, Changes};

const NAMES_PER_PURGE: usize = 1024;
const REDIRECTIONS: u32 = 16;

pub struct Sink<'a> {
    topology: &'a Topology<'a>,
    layout: Layout,
    /// In the order of their addresses.
    primaries: Vec<Node>,
    /// For each slot, an index into `primaries`. Empty outside a cluster.
    owners: RefCell<Vec<u16>>,
}

/// A primary's answer to FOLLOW CLOCK.
pub struct Clock {
    pub run: String,
    pub now: i64,
    pub checkpoint: Option<String>,
    pub owner: Option<String>,
    pub idle_ms: i64,
}

pub struct Commit<'a> {
    pub name: &'a str,
    pub run: &'a str,
    pub owner: &'a str,
    pub previous: &'a str,
    pub checkpoint: &'a str,
    pub instant: Option<i64>,
    pub prefixes: &'a [&'a str],
}

#[derive(Clone, Copy)]
struct Invalidation<'a> {
    key: &'a [u8],
    version: Option<u64>,
    is_asking: bool,
}

impl<'a> Sink<'a> {
    pub async fn connect(topology: &'a Topology<'a>) -> Result<Self> {
        let layout = topology.find().await?;
        let primaries = try_join_all(layout.primaries().into_iter().map(|address| topology.connect(address))).await?;
        let sink = Self { topology, layout, primaries, owners: RefCell::default() };
        if let Layout::Cluster(view) = &sink.layout {
            let mut owners = vec![0; cluster::SLOTS];
            for (slots, address) in &view.slots {
                owners[slots.clone()].fill(sink.index_of(address)? as u16);
            }
            sink.owners.replace(owners);
        }
        Ok(sink)
    }

    pub fn describe(&self) -> String {
        Vec::from_iter(self.primaries.iter().map(|node| node.address.to_string())).join(", ")
    }

    /// Returns once these are no longer the primaries.
    pub async fn outdated(&self) -> anyhow::Error {
        self.topology.watch(&self.layout).await
    }

    /// One for each primary.
    pub async fn clocks(&self, name: &str) -> Result<Vec<Clock>> {
        try_join_all(self.primaries.iter().map(|node| clock(node, name))).await
    }

    pub async fn commit(&self, primary: usize, commit: Commit<'_>) -> Result<()> {
        self.primaries[primary].ask(&commit.command()).await
    }

    /// Succeeds only if every invalidation has.
    pub async fn apply(&self, changes: &Changes, metrics: &Metrics) -> Result<()> {
        let mut queues = vec![Vec::new(); self.primaries.len()];
        for (key, version) in changes.keys() {
            let owners = self.owners.borrow();
            let owner = if owners.is_empty() { 0 } else { owners[cluster::slot(key)].into() };
            queues[owner].push(Invalidation { key, version, is_asking: false });
        }
        let mut purges = purges(changes);
        for round in 0..REDIRECTIONS {
            let sent = self.primaries.iter().zip(&queues).map(|(node, queue)| send(node, &purges, queue, metrics));
            let redirected = try_join_all(sent).await?;
            if redirected.iter().all(Vec::is_empty) {
                return Ok(());
            }
            purges.clear();
            queues.iter_mut().for_each(Vec::clear);
            for (invalidation, address) in redirected.into_iter().flatten() {
                let owner = self.index_of(&address)?;
                if let Some(known) = self.owners.borrow_mut().get_mut(cluster::slot(invalidation.key))
                    && !invalidation.is_asking
                {
                    *known = owner as u16;
                }
                queues[owner].push(invalidation);
            }
            // Two nodes point at each other for a moment, as a slot changes hands.
            if round > 1 {
                tokio::time::sleep(Duration::from_millis(5) * round).await;
            }
        }
        bail!("the cluster's nodes do not agree on who has a slot")
    }

    fn index_of(&self, address: &Address) -> Result<usize> {
        let is_named = |node: &Node| match &self.layout {
            Layout::Cluster(view) => view.host_names.get(&node.address) == Some(&address.host),
            _ => false,
        };
        let is_it = |node: &Node| node.address == *address || node.address.port == address.port && is_named(node);
        self.primaries.iter().position(is_it).with_context(|| format!("Redis at {address} has become a primary"))
    }
}

impl Commit<'_> {
    fn command(&self) -> redis::Cmd {
        let mut command = redis::cmd("CACHEASIDE.FOLLOW");
        command.arg(&["COMMIT", self.name, self.run, self.owner, self.previous, self.checkpoint]);
        command.arg(self.instant.map(|instant| ("AT", instant)));
        for prefix in self.prefixes {
            command.arg("PREFIX").arg(prefix);
        }
        command
    }
}

/// The first word of the error that a server answered with.
pub fn code(error: &anyhow::Error) -> Option<&str> {
    error.downcast_ref::<RedisError>()?.code()
}

async fn clock(node: &Node, name: &str) -> Result<Clock> {
    let (run, now, checkpoint, owner, idle_ms): (_, _, Option<Vec<u8>>, _, _) =
        node.ask(redis::cmd("CACHEASIDE.FOLLOW").arg("CLOCK").arg(name)).await?;
    let checkpoint = checkpoint.map(String::from_utf8).transpose().context("the checkpoint is not a follower's")?;
    Ok(Clock { run, now, checkpoint, owner, idle_ms })
}

/// LOCAL, because a PURGE that waits for the cluster holds up its pipeline, and hangs it in Valkey 9.1.0.
fn purges(changes: &Changes) -> Vec<redis::Cmd> {
    let prefixes = rules::covering(changes.prefixes()).into_iter().map(|prefix| ("PREFIX", prefix.as_bytes()));
    let names = Vec::from_iter(prefixes.chain(changes.tags().map(|tag| ("TAG", tag))));
    let purge = |names| redis::cmd("CACHEASIDE.PURGE").arg(names).arg("LOCAL").take();
    names.chunks(NAMES_PER_PURGE).map(purge).collect()
}

/// Gives back the invalidations that belong elsewhere.
async fn send<'a>(
    node: &Node,
    purges: &[redis::Cmd],
    queue: &[Invalidation<'a>],
    metrics: &Metrics,
) -> Result<Vec<(Invalidation<'a>, Address)>> {
    let mut pipeline = Pipeline::with_capacity(purges.len() + queue.len());
    for purge in purges {
        pipeline.add_command(purge.clone());
    }
    for Invalidation { key, version, is_asking } in queue {
        if *is_asking {
            pipeline.cmd("ASKING");
        }
        let mut command = redis::Cmd::with_capacity(4, key.len() + 48);
        command.arg("CACHEASIDE.INVALIDATE").arg(key).arg(version.map(|version| ("VERSION", version)));
        pipeline.add_command(command);
    }
    let replies = node.send(&pipeline).await?;
    let mut errors =
        replies.into_iter().map(|reply| if let Value::ServerError(error) = reply { Some(error) } else { None });
    let refusal = |error: ServerError| anyhow::Error::from(RedisError::from(error)).context(node.name());
    if let Some(error) = errors.by_ref().take(purges.len()).flatten().next() {
        return Err(refusal(error));
    }
    let mut redirected = Vec::new();
    for invalidation in queue {
        if invalidation.is_asking
            && let Some(Some(error)) = errors.next()
        {
            return Err(refusal(error));
        }
        let Some(error) = errors.next().context("a reply is missing")? else { continue };
        match error.code() {
            "MOVED" | "ASK" => {
                let place =
                    error.details().and_then(|details| Address::parse(details.split_once(' ')?.1, &node.address));
                let invalidation = Invalidation { is_asking: error.code() == "ASK", ..*invalidation };
                redirected.push((invalidation, place.context("a redirection cannot be read")?));
            }
            // The key holds no entry, so nothing of the module's is out of date.
            "WRONGTYPE" => {
                if metrics.wrong_types.inc() == 0 {
                    log::warn!("{} holds another type, and is left as it is", rules::printable(invalidation.key));
                }
            }
            // There is no room to remember the version. A plain invalidation needs none.
            "OOM" if invalidation.version.is_some() => {
                metrics.versions_dropped.inc();
                redirected.push((Invalidation { version: None, ..*invalidation }, node.address.clone()));
            }
            _ => return Err(refusal(error)),
        }
    }
    Ok(redirected)
}

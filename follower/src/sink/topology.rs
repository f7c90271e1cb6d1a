//! Finds the primaries, and notices when they change.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::cluster::View;
use super::{Address, Node};
use crate::config::Redis;
use crate::source::Fault;

const WATCH_EVERY: Duration = Duration::from_millis(200);
/// How long the others may take once one server has answered, so that a frozen one holds nothing up.
const STRAGGLERS: Duration = Duration::from_millis(100);

/// It outlives sessions, so a cluster is still found when the nodes in the rule file are gone.
pub struct Topology<'a> {
    pub(super) config: &'a Redis,
    last_primaries: RefCell<BTreeSet<Address>>,
    host_names: RefCell<BTreeMap<Address, String>>,
    /// Connections for questions, which must not queue behind invalidations.
    informants: RefCell<BTreeMap<Address, Node>>,
}

pub enum Layout {
    Single(Address),
    Sentinel { primary: Address, epoch: u64 },
    Cluster(View),
}

impl Layout {
    pub fn primaries(&self) -> Vec<&Address> {
        match self {
            Self::Single(primary) | Self::Sentinel { primary, .. } => vec![primary],
            Self::Cluster(view) => view.primaries.iter().collect(),
        }
    }
}

impl<'a> Topology<'a> {
    pub fn new(config: &'a Redis) -> Self {
        Self {
            config,
            last_primaries: RefCell::default(),
            host_names: RefCell::default(),
            informants: RefCell::default(),
        }
    }

    pub async fn find(&self) -> Result<Layout> {
        self.informants.borrow_mut().clear();
        if let Some((name, _)) = &self.config.sentinel {
            let (epoch, primary) = self.ask_sentinels(name).await?;
            return Ok(Layout::Sentinel { primary, epoch });
        }
        let mut seeds = self.last_primaries.borrow().clone();
        seeds.extend(self.config.addresses.iter().cloned());
        let views = self.ask_all(&seeds, async |node| match node.hello("mode").await?.as_str() {
            "cluster" => view_of(node).await.map(Some),
            "sentinel" => bail!(self.fault("is a Sentinel", "add sentinel = \"NAME\", with the primary's name")),
            _ if self.config.addresses.len() == 1 => Ok(None),
            _ => bail!(self.fault("lists several servers that are no cluster", "name only the primary")),
        });
        let Some(mut view) = views.await?.into_iter().flatten().max_by_key(|view| view.epoch) else {
            return Ok(Layout::Single(self.config.addresses[0].clone()));
        };
        ensure!(!view.primaries.is_empty(), "the cluster has no slots");
        self.host_names.replace(view.host_names.clone());
        self.last_primaries.replace(view.primaries.clone());
        // Only the node that gives a slot away says where to.
        let own_views = try_join_all(view.primaries.iter().map(|primary| self.ask(primary, &view_of)));
        let own_views = timeout(Duration::from_secs(1), own_views).await.context("a primary does not answer")??;
        view.primaries.extend(own_views.into_iter().flat_map(|own| own.primaries));
        Ok(Layout::Cluster(view))
    }

    /// Returns once there is a primary that the layout does not have.
    pub async fn watch(&self, layout: &Layout) -> anyhow::Error {
        let mut turns = layout.primaries().into_iter().cycle();
        loop {
            sleep(WATCH_EVERY).await;
            // What cannot be asked is no news: a primary that is down fails the session's own commands.
            let new = match (layout, &self.config.sentinel) {
                (Layout::Sentinel { primary, epoch }, Some((name, _))) => {
                    let answer = self.ask_sentinels(name).await.ok();
                    answer.filter(|(newest, address)| newest >= epoch && address != primary).map(|(_, address)| address)
                }
                (Layout::Cluster(view), _) => {
                    let asked = turns.next().expect("a cluster has a primary");
                    let now = timeout(WATCH_EVERY * 3, self.ask(asked, &view_of)).await.ok().and_then(Result::ok);
                    now.and_then(|now| now.primaries.difference(&view.primaries).next().cloned())
                }
                _ => std::future::pending().await,
            };
            if let Some(address) = new {
                return anyhow!("Redis at {address} has become a primary");
            }
        }
    }

    pub async fn connect(&self, address: &Address) -> Result<Node> {
        let tls = self.config.tls.as_ref();
        let name = self.host_names.borrow().get(address).filter(|_| tls.is_some()).cloned();
        let named = Address { host: name.unwrap_or_else(|| address.host.clone()), port: address.port };
        let mut node = Node::connect(&named, &self.config.login, tls).await?;
        node.address = address.clone();
        Ok(node)
    }

    /// The primary by the newest configuration that a Sentinel has, and that configuration's epoch.
    async fn ask_sentinels(&self, name: &str) -> Result<(u64, Address)> {
        let answers = self.ask_all(&self.config.addresses, async |node| {
            // The epoch first: with an older address, it would make that look new.
            let state = node.ask::<HashMap<String, String>>(redis::cmd("SENTINEL").arg("MASTER").arg(name)).await;
            let state = match state {
                Err(error) if super::code(&error) == Some("ERR") => {
                    bail!(
                        self.fault(&format!("must list Sentinels that know {name:?}. {error:#}"), "correct `sentinel`")
                    )
                }
                state => state?,
            };
            let epoch = state.get("config-epoch").and_then(|epoch| epoch.parse().ok()).unwrap_or(0);
            let (host, port) = node.ask(redis::cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(name)).await?;
            Ok((epoch, Address { host, port }))
        });
        Ok(answers.await?.into_iter().max().expect("there is an answer"))
    }

    /// At least one answer, or else an error.
    async fn ask_all<'b, T>(
        &self,
        addresses: impl IntoIterator<Item = &'b Address>,
        question: impl AsyncFn(&Node) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut asked = FuturesUnordered::from_iter(addresses.into_iter().map(|address| self.ask(address, &question)));
        let mut answers = loop {
            match asked.next().await.context("there is no server to ask")? {
                Ok(answer) => break vec![answer],
                Err(error) if asked.is_empty() => return Err(error),
                Err(error) => log::debug!("{error:#}"),
            }
        };
        let deadline = Instant::now() + STRAGGLERS;
        while let Ok(Some(answer)) = timeout_at(deadline, asked.next()).await {
            answers.extend(answer.ok());
        }
        Ok(answers)
    }

    async fn ask<T>(&self, address: &Address, question: &impl AsyncFn(&Node) -> Result<T>) -> Result<T> {
        // It is put back only after an answer, so a broken or silent connection is not used again.
        let kept = self.informants.borrow_mut().remove(address);
        let node = match (kept, &self.config.sentinel) {
            (Some(node), _) => node,
            (None, Some((_, login))) => Node::connect(address, login, self.config.tls.as_ref()).await?,
            (None, None) => self.connect(address).await?,
        };
        let answer = question(&node).await?;
        self.informants.borrow_mut().insert(address.clone(), node);
        Ok(answer)
    }

    fn fault(&self, problem: &str, mend: &str) -> Fault {
        Fault { line: Some(self.config.line), ..Fault::new(format!("`redis` {problem}")).mend(mend) }
    }
}

async fn view_of(node: &Node) -> Result<View> {
    View::parse(&node.ask::<String>(redis::cmd("CLUSTER").arg("NODES")).await?, &node.address)
}

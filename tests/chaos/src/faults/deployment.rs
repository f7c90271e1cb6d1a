//! The servers of one stage.

use std::fs;
use std::path::Path;
use std::str::FromStr;

use testkit::{Builder, Cluster, Server, eventually};

use super::clock::Clock;
use crate::history::{MS, Node, REMEMBER};

pub const SHARDS: usize = 3;
/// What Sentinel calls the primary.
pub const SERVICE: &str = "cache";
/// Between faults, so that a busy machine causes no failover that the history does not know of.
pub const SENTINEL_PATIENCE_MS: u32 = 60_000;

/// Sentinel's own pace would make a failover take ten seconds or more.
const HASTE: &str = "SENTINEL DEBUG info-period 200 tilt-trigger 60000";

const CONFIG: &str = "
appendfsync no
repl-backlog-size 32mb
";
const POLICIES: &str =
    r#"cacheaside.policies '{"plain:3:": {"max-loads": 8}, "ballast:": {}, "bystander:": {}, "": {"backoff-ms": 20}}'"#;

const THREADED: &str = "
io-threads 3
io-threads-do-reads yes
appendonly yes
";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Topology {
    Standalone,
    Replica,
    Sentinel,
    Cluster,
    /// A standalone server with I/O threads and an AOF.
    Threaded,
    /// Sentinel, with writers that stay with the old primary.
    Handover,
}

impl Topology {
    pub const ALL: [Self; 6] =
        [Self::Standalone, Self::Replica, Self::Sentinel, Self::Cluster, Self::Threaded, Self::Handover];
}

impl FromStr for Topology {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let named = |topology: &Self| format!("{topology:?}").eq_ignore_ascii_case(name);
        let found = Self::ALL.into_iter().find(named);
        found.ok_or("expected standalone, replica, sentinel, cluster, threaded or handover")
    }
}

/// A primary and its replica, as indexes of nodes.
#[derive(Clone, Copy)]
pub struct Pair {
    pub primary: usize,
    pub replica: usize,
}

enum Servers {
    Group { nodes: Vec<Server>, primary: usize },
    Cluster(Cluster),
}

pub struct Deployment {
    servers: Servers,
    pub sentinel: Option<Server>,
    clocks: Vec<Clock>,
}

impl Deployment {
    pub fn start(topology: Topology, binary: &Path, libfaketime: Option<&Path>) -> Self {
        let count = match topology {
            Topology::Standalone | Topology::Threaded => 1,
            Topology::Replica | Topology::Sentinel | Topology::Handover => 2,
            Topology::Cluster => 2 * SHARDS,
        };
        let clocks: Vec<_> = (0..count).map(|_| Clock::new()).collect();
        let adjust = |node: usize, builder: Builder| {
            let remember = format!("cacheaside.remember-ms {}", REMEMBER / MS);
            let builder = builder.binary(binary).config(CONFIG).config(POLICIES).config(remember);
            let builder = builder.config(if topology == Topology::Threaded { THREADED } else { "" });
            match libfaketime {
                Some(library) => clocks[node].drive(builder, library),
                None => builder,
            }
        };
        let servers = if topology == Topology::Cluster {
            Servers::Cluster(Cluster::start_with(SHARDS, 1, |node, builder| {
                adjust(node, builder).config("cluster-replica-no-failover yes")
            }))
        } else {
            let start = |node| adjust(node, Server::builder()).start();
            let nodes: Vec<_> = (0..count).map(start).collect();
            nodes[1..].iter().for_each(|node| node.replicate(&nodes[0]));
            Servers::Group { nodes, primary: 0 }
        };
        let mut deployment = Self { servers, sentinel: None, clocks };
        deployment.nodes().iter().for_each(Clock::tidy);
        if matches!(topology, Topology::Sentinel | Topology::Handover) {
            deployment.sentinel = Some(start_sentinel(binary, &deployment.nodes()[0]));
        }
        deployment
    }

    pub fn nodes(&self) -> &[Server] {
        match &self.servers {
            Servers::Group { nodes, .. } | Servers::Cluster(Cluster { nodes, .. }) => nodes,
        }
    }

    fn node_mut(&mut self, node: usize) -> &mut Server {
        match &mut self.servers {
            Servers::Group { nodes, .. } | Servers::Cluster(Cluster { nodes, .. }) => &mut nodes[node],
        }
    }

    pub fn cluster(&self) -> Option<&Cluster> {
        match &self.servers {
            Servers::Group { .. } => None,
            Servers::Cluster(cluster) => Some(cluster),
        }
    }

    pub fn port(&self, node: usize) -> Node {
        self.nodes()[node].port()
    }

    /// Where a client first connects.
    pub fn seeds(&self) -> Vec<Node> {
        match &self.servers {
            Servers::Group { nodes, primary } => vec![nodes[*primary].port()],
            Servers::Cluster(cluster) => cluster.nodes.iter().map(Server::port).collect(),
        }
    }

    pub fn primaries(&self) -> Vec<usize> {
        match &self.servers {
            Servers::Group { primary, .. } => vec![*primary],
            Servers::Cluster(cluster) => cluster.primaries(),
        }
    }

    /// The `turn`th shard, counting round. A cluster's nodes `n` and `n + SHARDS` share one.
    pub fn pair(&self, turn: usize) -> Pair {
        let shards = self.nodes().len() / 2;
        let (mut primary, mut replica) = (turn % shards, turn % shards + shards);
        if !self.primaries().contains(&primary) {
            (primary, replica) = (replica, primary);
        }
        Pair { primary, replica }
    }

    pub fn note_promotion(&mut self, node: usize) {
        if let Servers::Group { primary, .. } = &mut self.servers {
            *primary = node;
        }
    }

    pub fn kill(&mut self, node: usize) {
        self.assert_no_panic(node);
        self.node_mut(node).kill();
    }

    /// The module catches its own panics, and counts them until the process ends.
    fn assert_no_panic(&self, node: usize) {
        let panics = self.nodes()[node].info("cacheaside").int("cacheaside_internal_errors");
        assert_eq!(panics, 0, "the module panicked");
    }

    pub fn restart(&mut self, node: usize) {
        // Valkey 8.1.1's CONFIG REWRITE leaves the quotes in a module's setting unescaped.
        let path = self.nodes()[node].config_path();
        let config = fs::read_to_string(&path).expect("reading the config");
        let lines = config.lines().map(|line| if line.starts_with("cacheaside.policies") { POLICIES } else { line });
        fs::write(path, lines.collect::<Vec<_>>().join("\n") + "\n").expect("writing the config");
        self.node_mut(node).restart();
        Clock::tidy(&self.nodes()[node]);
    }

    pub fn set_clock(&self, node: usize, seconds: i64) {
        self.clocks[node].set(&self.nodes()[node], seconds);
    }

    /// Stops every server cleanly, which is when a memory checker gives its verdict.
    pub fn shut_down(mut self) {
        self.sentinel.iter_mut().for_each(Server::shutdown);
        // Replicas first, or their primaries would wait for them.
        let primaries = self.primaries();
        let mut order: Vec<_> = (0..self.nodes().len()).collect();
        order.sort_by_key(|node| primaries.contains(node));
        for node in order {
            self.assert_no_panic(node);
            self.node_mut(node).shutdown();
        }
    }
}

fn start_sentinel(binary: &Path, primary: &Server) -> Server {
    let config = format!(
        "sentinel monitor {SERVICE} 127.0.0.1 {} 1
         sentinel down-after-milliseconds {SERVICE} {SENTINEL_PATIENCE_MS}
         sentinel failover-timeout {SERVICE} 10000",
        primary.port()
    );
    let builder = Server::builder().binary(binary).without_module();
    let sentinel = builder.config(config).args(["--sentinel"]).start();
    let mut conn = sentinel.connect();
    conn.run(HASTE).ok();
    eventually("Sentinel finds the replica", || {
        let replicas = conn.run(format!("SENTINEL REPLICAS {SERVICE}"));
        !replicas.items().is_empty()
    });
    sentinel
}

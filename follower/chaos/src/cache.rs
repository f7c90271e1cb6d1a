//! Redis: a primary and its replica behind one address, or a cluster.

use clap::ValueEnum;
use testkit::{Builder, Cluster, Server, cmd, eventually, slot};

use crate::proxy::Proxy;
use crate::schema::{Key, policies};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Topology {
    Replica,
    /// Of two primaries, each with a replica
    Cluster,
}

pub enum Cache {
    Replica { nodes: Vec<Server>, primary: usize, proxy: Proxy },
    Cluster(Cluster),
}

/// A primary and its replica, by their indices.
#[derive(Clone, Copy)]
pub struct Shard {
    primary: usize,
    replica: usize,
}

impl Cache {
    /// Under `inherited trust`, nothing but the follower removes what a rollback brings back.
    pub fn start(topology: Topology, trusts: bool) -> Self {
        let inherited = if trusts { "trust" } else { "stale" };
        let configure = |server: Builder| {
            server.config(format!("cacheaside.policies '{}'\ncacheaside.inherited {inherited}", policies()))
        };
        match topology {
            Topology::Replica => {
                let nodes = vec![configure(Server::builder()).start(), configure(Server::builder()).start()];
                nodes[1].replicate(&nodes[0]);
                Self::Replica { proxy: Proxy::to(nodes[0].port()), nodes, primary: 0 }
            }
            Topology::Cluster => Self::Cluster(Cluster::start_with(2, 1, |_, server| configure(server))),
        }
    }

    /// Where clients go.
    pub fn ports(&self) -> Vec<u16> {
        match self {
            Self::Replica { nodes, primary, .. } => vec![nodes[*primary].port()],
            Self::Cluster(cluster) => cluster.nodes.iter().map(Server::port).collect(),
        }
    }

    /// For the rule file.
    pub fn urls(&self) -> Vec<String> {
        match self {
            Self::Replica { proxy, .. } => vec![format!("redis://127.0.0.1:{}", proxy.port())],
            Self::Cluster(cluster) => cluster.nodes.iter().map(Server::url).collect(),
        }
    }

    pub fn shard_of(&self, key: Key) -> Shard {
        match self {
            Self::Replica { primary, .. } => Shard { primary: *primary, replica: 1 - primary },
            Self::Cluster(cluster) => {
                let primary = cluster.owner(slot(key.to_string()));
                Shard { primary, replica: cluster.replicas_of(primary)[0] }
            }
        }
    }

    fn node(&mut self, index: usize) -> &mut Server {
        let (Self::Replica { nodes, .. } | Self::Cluster(Cluster { nodes, .. })) = self;
        &mut nodes[index]
    }

    pub fn cut_connections(&mut self, shard: Shard) {
        assert!(self.node(shard.primary).connect().run("CLIENT KILL TYPE normal").int() > 0);
    }

    pub fn drop_checkpoint(&mut self, shard: Shard) {
        assert_eq!(self.node(shard.primary).connect().run("CACHEASIDE.FOLLOW DROP default").int(), 1);
    }

    pub fn save(&mut self, shard: Shard) {
        self.node(shard.primary).connect().run("SAVE").ok();
    }

    /// The primary goes back to what it last saved.
    pub fn crash_and_restart(&mut self, shard: Shard) {
        self.node(shard.primary).kill();
        self.node(shard.primary).restart();
        self.settle();
    }

    /// The two change places, and no write is lost.
    pub fn switch_over(&mut self, shard: Shard) {
        match self {
            Self::Replica { nodes, .. } => {
                nodes[shard.primary].connect().run("FAILOVER").ok();
                eventually("the roles have changed", || {
                    let info = nodes[shard.primary].info("replication");
                    info.text("role") == "slave" && info.text("master_failover_state") == "no-failover"
                });
                self.announce(shard.replica);
            }
            Self::Cluster(cluster) => cluster.failover(shard.replica),
        }
        self.settle();
    }

    /// The replica gets no more writes.
    pub fn cut_replica_off(&mut self, shard: Shard) {
        self.node(shard.replica).connect().run("CONFIG SET masteruser nobody masterauth wrong").ok();
        self.node(shard.primary).connect().run("CLIENT KILL TYPE replica").int();
    }

    /// Kills the primary, promotes the replica, and brings the old primary back as its replica.
    pub fn fail_over(&mut self, shard: Shard) {
        self.node(shard.primary).kill();
        match self {
            Self::Replica { nodes, .. } => {
                nodes[shard.replica].connect().run("REPLICAOF NO ONE").ok();
                self.announce(shard.replica);
            }
            Self::Cluster(cluster) => cluster.takeover(shard.replica),
        }
        self.node(shard.replica).connect().run(cmd!("CONFIG", "SET", "masteruser", "", "masterauth", "")).ok();
        self.node(shard.primary).restart();
        self.settle();
    }

    /// Moves the key's slot to the other primary, and calls `meanwhile` while it is on both.
    pub fn move_slot(&self, key: Key, meanwhile: impl FnOnce()) {
        let Self::Cluster(cluster) = self else { unreachable!("only a cluster has slots") };
        let from = self.shard_of(key).primary;
        let to = cluster.primaries().into_iter().find(|&node| node != from).unwrap();
        let migration = cluster.begin_migration(slot(key.to_string()), to);
        cluster.move_keys(migration, 1);
        meanwhile();
        cluster.finish_migration(migration);
    }

    fn announce(&mut self, promoted: usize) {
        if let Self::Replica { nodes, primary, proxy } = self {
            *primary = promoted;
            proxy.switch(nodes[promoted].port());
        }
    }

    fn settle(&self) {
        match self {
            Self::Replica { nodes, primary, .. } => {
                let (primary, replica) = (&nodes[*primary], &nodes[1 - primary]);
                replica.connect().run(cmd!("REPLICAOF", "127.0.0.1", primary.port())).status();
                replica.wait_for_sync(primary);
            }
            Self::Cluster(cluster) => cluster.settle(),
        }
    }
}

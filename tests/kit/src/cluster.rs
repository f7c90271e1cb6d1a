//! A real cluster on loopback. Nodes are named by their index in [`Cluster::nodes`].

use std::ops::RangeInclusive;

use crate::{Builder, Conn, Flavour, Protocol, Router, SLOTS, Server, cmd, slot};
use crate::{eventually, eventually_some};

/// A test that wants a quick automatic failover lowers `cluster-node-timeout`. This one is long
/// enough that a busy machine causes none.
const CONFIG: &str = "\
cluster-enabled yes
cluster-node-timeout 5000
cluster-require-full-coverage no
cluster-allow-replica-migration no
cluster-replica-validity-factor 0
";

pub struct Cluster {
    /// The first primaries, then their replicas. Kill and restart them as you like.
    pub nodes: Vec<Server>,
    ids: Vec<String>,
}

/// One line of CLUSTER NODES, less what differs between nodes that agree.
#[derive(Debug, PartialEq)]
struct Member {
    primary: Option<usize>,
    slots: Vec<RangeInclusive<u16>>,
}

/// A slot that is being moved key by key. See [`Cluster::begin_migration`].
#[derive(Clone, Copy, Debug)]
pub struct Migration {
    pub slot: u16,
    pub from: usize,
    pub to: usize,
}

impl Cluster {
    /// Starts `primaries` nodes that share the slots evenly, each with `replicas` replicas.
    #[track_caller]
    pub fn start(primaries: usize, replicas: usize) -> Self {
        Self::start_with(primaries, replicas, |_, builder| builder)
    }

    /// Like [`Self::start`]. `adjust` gets each node's index and may change how it starts.
    #[track_caller]
    pub fn start_with(primaries: usize, replicas: usize, adjust: impl Fn(usize, Builder) -> Builder) -> Self {
        let nodes: Vec<_> = (0..primaries * (1 + replicas))
            .map(|node| adjust(node, Server::builder().config(CONFIG)).start())
            .collect();
        let ids = nodes.iter().map(node_id).collect();
        let cluster = Self { nodes, ids };

        for node in 0..cluster.nodes.len() {
            let mut conn = cluster.connect(node);
            conn.run(cmd!("CLUSTER", "SET-CONFIG-EPOCH", node + 1)).ok();
            if node < primaries {
                let edge = |n| usize::from(SLOTS) * n / primaries;
                let add = cmd!("CLUSTER", "ADDSLOTSRANGE", edge(node), edge(node + 1) - 1);
                conn.run(add).ok();
            }
            meet(&cluster.nodes[node], &cluster.nodes[..node]);
        }
        for node in primaries..cluster.nodes.len() {
            let mut conn = cluster.connect(node);
            let follow = cmd!("CLUSTER", "REPLICATE", cluster.id(node % primaries));
            eventually("a replica knows its primary", || !conn.run(follow.clone()).is_error());
        }
        cluster.settle();
        cluster
    }

    /// Adds a primary that has no slots yet, and returns its index.
    #[track_caller]
    pub fn add_node(&mut self, builder: Builder) -> usize {
        let node = builder.config(CONFIG).start();
        self.ids.push(node_id(&node));
        meet(&node, &self.nodes);
        self.nodes.push(node);
        self.settle();
        self.nodes.len() - 1
    }

    #[track_caller]
    pub fn connect(&self, node: usize) -> Conn {
        self.nodes[node].connect()
    }

    pub fn router(&self) -> Router {
        Router::new(self.nodes.iter().map(Server::port).collect())
    }

    pub fn id(&self, node: usize) -> &str {
        &self.ids[node]
    }

    /// The nodes that accept connections.
    pub fn running(&self) -> Vec<usize> {
        let up = |&node: &usize| Conn::open(self.nodes[node].port(), Protocol::Resp2).is_ok();
        (0..self.nodes.len()).filter(up).collect()
    }

    /// The nodes that serve slots.
    #[track_caller]
    pub fn primaries(&self) -> Vec<usize> {
        self.select(|member| !member.slots.is_empty())
    }

    #[track_caller]
    pub fn replicas_of(&self, primary: usize) -> Vec<usize> {
        self.select(|member| member.primary == Some(primary))
    }

    /// The node that serves a slot.
    #[track_caller]
    pub fn owner(&self, slot: u16) -> usize {
        self.select(|member| member.slots.iter().any(|range| range.contains(&slot)))[0]
    }

    /// A key that starts with `prefix` and that `node` serves.
    #[track_caller]
    pub fn key_on(&self, node: usize, prefix: &str) -> String {
        let slots = &self.layout()[node].slots;
        (0..1_000_000)
            .map(|n| format!("{prefix}{n}"))
            .find(|key| slots.iter().any(|range| range.contains(&slot(key))))
            .expect("a node that serves slots")
    }

    #[track_caller]
    fn select(&self, wanted: impl Fn(&Member) -> bool) -> Vec<usize> {
        let layout = self.layout();
        (0..layout.len()).filter(|&n| wanted(&layout[n])).collect()
    }

    /// Waits until all running nodes see the same roles and slots.
    #[track_caller]
    fn layout(&self) -> Vec<Member> {
        eventually_some("the nodes agree on roles and slots", || {
            let mut views = self.running().into_iter().map(|node| self.view(node));
            let first = views.next()??;
            let agreed = views.all(|view| view.as_ref() == Some(&first));
            agreed.then_some(first)
        })
    }

    /// What `node` believes, once it has heard of everyone.
    fn view(&self, node: usize) -> Option<Vec<Member>> {
        let reply = self.connect(node).run("CLUSTER NODES");
        let text = (!reply.is_error()).then(|| reply.text())?;
        let member = |id: &String| {
            let line = text.lines().find(|line| line.starts_with(id))?;
            let fields: Vec<_> = line.split(' ').collect();
            Some(Member {
                primary: self.ids.iter().position(|id| id == fields[3]),
                slots: fields[8..].iter().filter_map(|f| slot_range(f)).collect(),
            })
        };
        self.ids.iter().map(member).collect()
    }

    /// Waits until the running nodes agree and serve, and every replica of one has caught up.
    #[track_caller]
    pub fn settle(&self) {
        let running = self.running();
        for &node in &running {
            let mut conn = self.connect(node);
            eventually("the cluster is up", || {
                let info = conn.run("CLUSTER INFO");
                !info.is_error() && info.text().contains("cluster_state:ok")
            });
        }
        eventually("every node is known in its own role", || {
            let layout = self.layout();
            running.iter().all(|&node| match layout[node].primary {
                Some(primary) if running.contains(&primary) => {
                    self.nodes[node].wait_for_sync(&self.nodes[primary]);
                    true
                }
                Some(_) => true,
                None => self.is_primary(node),
            })
        });
    }

    fn is_primary(&self, node: usize) -> bool {
        self.nodes[node].info("replication").text("role") == "master"
    }

    /// Promotes a replica in step with its running primary, which loses no write.
    #[track_caller]
    pub fn failover(&self, replica: usize) {
        self.promote(replica, "CLUSTER FAILOVER");
    }

    /// Promotes a replica at once, with no vote. Its primary may be down.
    #[track_caller]
    pub fn takeover(&self, replica: usize) {
        self.promote(replica, "CLUSTER FAILOVER TAKEOVER");
    }

    #[track_caller]
    fn promote(&self, replica: usize, command: &str) {
        self.connect(replica).run(command).ok();
        eventually("the replica is promoted", || self.is_primary(replica));
        self.settle();
    }

    /// Moves a slot with MIGRATE, as `redis-cli --cluster reshard` does.
    #[track_caller]
    pub fn migrate(&self, slot: u16, to: usize) {
        let migration = self.begin_migration(slot, to);
        self.finish_migration(migration);
    }

    /// Marks a slot as importing and migrating, and moves nothing yet.
    #[track_caller]
    pub fn begin_migration(&self, slot: u16, to: usize) -> Migration {
        let from = self.owner(slot);
        for (node, state, peer) in [(to, "IMPORTING", from), (from, "MIGRATING", to)] {
            let mark = cmd!("CLUSTER", "SETSLOT", slot, state, self.id(peer));
            self.connect(node).run(mark).ok();
        }
        Migration { slot, from, to }
    }

    /// Moves up to `count` keys, and says how many there were.
    #[track_caller]
    pub fn move_keys(&self, migration: Migration, count: usize) -> usize {
        let mut source = self.connect(migration.from);
        let list = cmd!("CLUSTER", "GETKEYSINSLOT", migration.slot, count);
        let keys: Vec<Vec<u8>> = source.run(list).to();
        if !keys.is_empty() {
            let port = self.nodes[migration.to].port();
            let mut migrate = cmd!("MIGRATE", "127.0.0.1", port, "", 0, 30_000);
            migrate.arg("REPLACE").arg("KEYS").arg(&keys);
            // NOKEY, if they have all expired since, is a status too.
            source.run(migrate).status();
        }
        keys.len()
    }

    /// Moves the remaining keys and hands the slot over.
    #[track_caller]
    pub fn finish_migration(&self, migration: Migration) {
        while self.move_keys(migration, 100) > 0 {}
        let Migration { slot, from, to } = migration;
        for node in [to, from] {
            let assign = cmd!("CLUSTER", "SETSLOT", slot, "NODE", self.id(to));
            self.connect(node).run(assign).ok();
        }
        self.wait_for_owner(slot, to);
    }

    /// Redis has it from 8.4, Valkey from 9.
    pub fn has_atomic_migration(&self) -> bool {
        let node = &self.nodes[self.running()[0]];
        match node.flavour() {
            Flavour::Redis => node.version() >= (8, 4),
            Flavour::Valkey => node.version() >= (9, 0),
        }
    }

    /// Moves slots of one node by the server's own atomic slot migration.
    #[track_caller]
    pub fn migrate_atomically(&self, slots: RangeInclusive<u16>, to: usize) {
        self.begin_atomic_migration(slots.clone(), to);
        self.wait_for_owner(*slots.start(), to);
    }

    /// Starts [`Self::migrate_atomically`]; [`Self::wait_for_owner`] sees its end.
    #[track_caller]
    pub fn begin_atomic_migration(&self, slots: RangeInclusive<u16>, to: usize) {
        let (first, last) = slots.into_inner();
        let (node, command) = match self.nodes[to].flavour() {
            Flavour::Redis => (to, format!("CLUSTER MIGRATION IMPORT {first} {last}")),
            Flavour::Valkey => {
                let target = self.id(to);
                let line = format!("CLUSTER MIGRATESLOTS SLOTSRANGE {first} {last} NODE {target}");
                (self.owner(first), line)
            }
        };
        let reply = self.connect(node).run(&command);
        assert!(!reply.is_error(), "{command}: {reply:?}");
    }

    #[track_caller]
    pub fn wait_for_owner(&self, slot: u16, node: usize) {
        eventually("the slot has moved", || {
            let slots = &self.layout()[node].slots;
            slots.iter().any(|range| range.contains(&slot))
        });
    }
}

fn node_id(node: &Server) -> String {
    node.connect().run("CLUSTER MYID").text()
}

/// Meeting everyone is quicker than waiting for gossip.
fn meet(node: &Server, peers: &[Server]) {
    let mut conn = node.connect();
    for peer in peers {
        conn.run(cmd!("CLUSTER", "MEET", "127.0.0.1", peer.port())).ok();
    }
}

/// `5` or `5-9`. A migration mark, such as `[5->-id]`, is no range.
fn slot_range(field: &str) -> Option<RangeInclusive<u16>> {
    let (first, last) = field.split_once('-').unwrap_or((field, field));
    Some(first.parse().ok()?..=last.parse().ok()?)
}

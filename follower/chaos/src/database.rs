//! A primary and its replica, with one face for every kind of database.

use clap::ValueEnum;
use followkit::mysql::driver::prelude::Queryable;
use followkit::mysql::{self, Flavour, MySql};
use followkit::postgres::Postgres;
use postgres::NoTls;
use testkit::eventually;

use crate::proxy::Proxy;
use crate::schema::{Row, TABLES, definition};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Kind {
    Mariadb,
    /// Without GTIDs
    Mysql,
    MysqlGtid,
    Postgres,
}

pub struct Database {
    servers: Servers,
    /// The follower's way in.
    proxy: Proxy,
}

/// The primary, then the replica. After the failover, the second is the dead primary.
enum Servers {
    MySql(Box<[MySql; 2]>),
    Postgres(Box<[Postgres; 2]>),
}

impl Database {
    pub fn start(kind: Kind) -> Self {
        let mysql = |flavour| {
            let primary = MySql::start(flavour);
            TABLES.iter().for_each(|table| primary.connect().run(&definition(table)));
            let replica = primary.start_replica();
            Servers::MySql([primary, replica].into())
        };
        let servers = match kind {
            Kind::Mariadb => mysql(Flavour::MariaDb),
            Kind::Mysql => mysql(Flavour::MySql),
            Kind::MysqlGtid => mysql(Flavour::MySqlGtid),
            Kind::Postgres => {
                let primary = Postgres::start();
                TABLES.iter().for_each(|table| primary.run(&definition(table)));
                primary.run("ALTER TABLE orders REPLICA IDENTITY FULL");
                let replica = primary.standby();
                Servers::Postgres([primary, replica].into())
            }
        };
        Self { proxy: Proxy::to(servers.address().port()), servers }
    }

    /// The primary's own address.
    pub fn address(&self) -> Address {
        self.servers.address()
    }

    /// For the rule file.
    pub fn url(&self) -> String {
        let url = match &self.servers {
            Servers::MySql(pair) => pair[0].url(),
            Servers::Postgres(pair) => pair[0].url(),
        };
        url.replace(&format!(":{}/", self.address().port()), &format!(":{}/", self.proxy.port()))
    }

    /// Cuts the follower's connections, and sends its next ones to the primary.
    pub fn reroute(&self) {
        self.proxy.switch(self.address().port());
    }

    pub fn crash_and_restart(&mut self) {
        match &mut self.servers {
            Servers::MySql(pair) => pair[0].restart(),
            Servers::Postgres(pair) => {
                pair[0].kill();
                pair[0].restart();
            }
        }
    }

    /// The replica gets no more commits.
    pub fn cut_replica_off(&self) {
        match &self.servers {
            Servers::MySql(pair) => pair[1].run("STOP REPLICA"),
            Servers::Postgres(pair) => {
                pair[1].set("primary_conninfo", "");
                eventually("the standby has left", || {
                    pair[1].value("SELECT count(*) FROM pg_stat_wal_receiver") == "0"
                });
            }
        }
    }

    /// Kills the primary and promotes the replica, which nobody is told yet.
    pub fn fail_over(&mut self) {
        match &mut self.servers {
            Servers::MySql(pair) => {
                pair.swap(0, 1);
                pair[1].kill();
                pair[0].promote();
            }
            Servers::Postgres(pair) => {
                pair.swap(0, 1);
                pair[1].kill();
                pair[0].promote();
            }
        }
    }

    /// Makes commits wait for a replica that never answers, and returns once one does: logged, but not visible.
    pub fn stall(&self) {
        match &self.servers {
            Servers::MySql(pair) => {
                pair[0].start_semi_sync();
                eventually("a commit stalls", || pair[0].is_stalled());
            }
            Servers::Postgres(pair) => {
                pair[0].set("synchronous_standby_names", "absent");
                let waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
                eventually("a commit stalls", || pair[0].value(waiting) != "0");
            }
        }
    }

    pub fn end_stall(&self) {
        match &self.servers {
            Servers::MySql(pair) => pair[0].stop_semi_sync(),
            Servers::Postgres(pair) => pair[0].set("synchronous_standby_names", ""),
        }
    }

    /// Purges the binlog, or drops the slot. No follower may be running.
    pub fn lose_log(&self) {
        match &self.servers {
            Servers::MySql(pair) => pair[0].purge_binlog(),
            Servers::Postgres(pair) => {
                let idle = "SELECT count(*) FROM pg_replication_slots WHERE NOT active";
                eventually("the slot is let go", || pair[0].value(idle) == "1");
                pair[0].value("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots");
            }
        }
    }
}

impl Servers {
    fn address(&self) -> Address {
        match self {
            Self::MySql(pair) => Address::MySql(pair[0].port()),
            Self::Postgres(pair) => Address::Postgres(pair[0].port()),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Address {
    MySql(u16),
    Postgres(u16),
}

impl Address {
    fn port(self) -> u16 {
        let (Self::MySql(port) | Self::Postgres(port)) = self;
        port
    }

    pub fn connect(self) -> Option<Session> {
        match self {
            Self::MySql(port) => mysql::connect(port, Some("shop")).ok().map(Session::MySql),
            Self::Postgres(port) => {
                let mut options = postgres::Client::configure();
                let client =
                    options.host("127.0.0.1").port(port).user("postgres").dbname("shop").connect(NoTls).ok()?;
                Some(Session::Postgres(client.into()))
            }
        }
    }
}

/// After a `None` it is of no more use, and what was sent may or may not have run.
pub enum Session {
    MySql(mysql::Session),
    Postgres(Box<postgres::Client>),
}

impl Session {
    pub fn run(&mut self, sql: &str) -> Option<()> {
        match self {
            Self::MySql(session) => session.try_run(sql).ok(),
            Self::Postgres(client) => client.batch_execute(sql).ok(),
        }
    }

    pub fn version(&mut self, row: Row) -> Option<u64> {
        let sql = format!("SELECT version FROM {} WHERE id = {}", row.table(), row.id());
        match self {
            Self::MySql(session) => session.0.query_first(sql).ok()?,
            Self::Postgres(client) => Some(client.query_typed(&sql, &[]).ok()?.first()?.get::<_, i64>(0) as u64),
        }
    }
}

//! Turns the binlog's events into changes.

use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Result, ensure};
use mysql_async::binlog::events::{Event, GtidEvent};

use super::bytes::Bytes;
use super::catalog::{Catalog, TableName};
use super::connection::Connection;
use super::payload::{LargePayload, small_transaction};
use super::position::Position;
use super::probe::{Barrier, GtidRange, Prober};
use super::rows::{Layout, Table};
use super::server::Server;
use super::statement::Statement;
use super::stream::{Stream, is_unreadable, kind};
use super::table_map::{table_id, table_name};
use super::transaction::{Stage, Target, Transaction};
use crate::config::Config;
use crate::output::Output;
use crate::source::Log;
use crate::source::moved::moved;

/// A table gets a new id each time that the server opens it.
const MAX_MAPS: usize = 1024;

const UNREADABLE: &str = "an event that could not be read";

pub struct Binlog {
    config: Rc<Config>,
    server: Server,
    is_dry_run: bool,
    /// Whether the server is set to compress transactions, or a session has done so.
    is_compressing: bool,
    stream: Stream,
    catalog: Catalog,
    maps: HashMap<u64, Map>,
    transaction: Transaction,
    /// For the few events that raise a question. It is closed when the log is idle.
    aside: Option<Connection>,
}

/// A table map. The same one comes before every statement, so it is parsed only when it differs.
struct Map {
    event: Vec<u8>,
    /// If it matters to any rule.
    table: Option<Table>,
}

impl Log<Barrier> for Binlog {
    async fn run(self, output: &Output<Barrier>) -> anyhow::Error {
        let server = self.server.clone();
        tokio::select! {
            error = self.read(output) => error,
            error = moved(async || server.is_current().await) => error,
        }
    }
}

impl Binlog {
    pub fn new(config: Rc<Config>, server: Server, stream: Stream, catalog: Catalog, is_dry_run: bool) -> Self {
        let (maps, transaction) = Default::default();
        let is_compressing = server.variable("binlog_transaction_compression") == "ON";
        Self { config, server, is_dry_run, is_compressing, stream, catalog, maps, transaction, aside: None }
    }

    async fn read(mut self, output: &Output<Barrier>) -> anyhow::Error {
        let config = self.config.clone();
        let mut vouched = 0;
        loop {
            let position = self.stream.position();
            let target = Target { output, rules: &config.rules, offset: position.offset() };
            let is_at_file_start = position.created == 0;
            if self.transaction.stage == Stage::Outside && !is_at_file_start {
                // Short of the horizon a purge may be still to come. Whoever resumes from here comes to it too.
                if target.offset >= self.catalog.horizon {
                    vouched = target.offset;
                }
                output.reached(vouched, format_args!("{position}"));
            }
            output.room().await;
            let outcome = match self.step(target).await {
                Err(error) if is_unreadable(&error) => self.skip_to_head(target, &error).await,
                outcome => outcome,
            };
            if let Err(error) = outcome {
                return error;
            }
        }
    }

    async fn step(&mut self, target: Target<'_>) -> Result<()> {
        let event = self.stream.next().await?;
        let (kind, data) = (event.header().event_type_raw(), event.data());
        if self.transaction.stage != Stage::Outside && self.is_after_transaction(kind) {
            self.transaction.abandon(target, "a transaction that has no end in the binlog");
        }
        let target = Target { offset: self.stream.position().offset(), ..target };
        match kind {
            kind::GTID | kind::TAGGED_GTID | kind::ANONYMOUS_GTID => self.on_gtid(&event, target).await?,
            kind::MARIADB_GTID => self.on_mariadb_gtid(data),
            kind::QUERY | kind::COMPRESSED_QUERY => {
                let statement = Statement::of_event(data, kind == kind::COMPRESSED_QUERY, &self.catalog.collations);
                self.on_statement(statement.unwrap_or(Statement::Unknown), target).await?;
            }
            kind::TABLE_MAP => {
                if self.on_table_map(data).is_none() {
                    self.transaction.doubt_all(target, UNREADABLE);
                }
            }
            kind::XID => self.commit(target),
            kind::XA_PREPARE if data.first() == Some(&1) => self.commit(target),
            kind::XA_PREPARE => {
                self.transaction.prepare_xa();
                self.transaction.end();
            }
            kind::PAYLOAD => (self.transaction.is_compressed, self.is_compressing) = (true, true),
            // Only the first file after a start has a time here. A crash may have lost commits that had been read.
            kind::FORMAT if data.get(52..56) != Some(&[0; 4]) => {
                self.transaction.abandon(target, "a restart of the database");
                self.refresh_catalog(target).await?;
            }
            kind::HEARTBEAT | kind::HEARTBEAT_V2 => {
                if let Some(aside) = self.aside.take() {
                    aside.close().await;
                }
            }
            kind::FORMAT | kind::ROTATE | kind::STOP | kind::PREVIOUS_GTIDS | kind::VIEW_CHANGE => {}
            kind::CHECKPOINT | kind::GTID_LIST | kind::START_ENCRYPTION => {}
            // These only go with a statement or rows that follow.
            kind::ROWS_QUERY | kind::ANNOTATE_ROWS | kind::INTVAR | kind::RAND | kind::USER_VAR => {}
            kind::BEGIN_LOAD | kind::APPEND_BLOCK => {}
            _ => match Layout::of(kind) {
                Some(layout) => self.on_rows(layout, Bytes(data), target),
                None => {
                    self.transaction.doubt_all(target, &format!("an event of type {kind}"));
                    self.end_unless_begun();
                }
            },
        }
        Ok(())
    }

    /// The driver says nothing when a compressed transaction fails to inflate: the next event just comes.
    fn is_after_transaction(&self, kind: u8) -> bool {
        match kind {
            kind::GTID | kind::TAGGED_GTID | kind::ANONYMOUS_GTID | kind::MARIADB_GTID | kind::FORMAT => true,
            kind::HEARTBEAT | kind::HEARTBEAT_V2 => self.transaction.is_compressed,
            _ => false,
        }
    }

    async fn on_gtid(&mut self, event: &Event, target: Target<'_>) -> Result<()> {
        self.announce();
        let gtid = event.read_event::<GtidEvent>().ok();
        let before = self.transaction.gtids.take();
        self.transaction.gtids =
            gtid.as_ref().filter(|gtid| gtid.gno() != 0).map(|gtid| GtidRange::up_to(gtid, before));
        if gtid.is_some_and(|gtid| gtid.tx_length() < small_transaction(self.is_compressing)) {
            return Ok(());
        }

        let start = self.stream.position().clone();
        let Some(payload) = LargePayload::at(self.aside().await?, &start).await? else { return Ok(()) };
        self.is_compressing = true;
        let why = "a large compressed transaction";
        match payload.tables {
            Some(tables) => self.transaction.doubt(target, &self.catalog.rules_near(&self.folded(&tables)), why),
            None => self.transaction.doubt_all(target, why),
        }
        self.stream = Stream::open(&self.server, Position { byte: payload.end, ..start }).await?;
        self.transaction.end();
        Ok(())
    }

    /// It stands for BEGIN or XA START too.
    fn on_mariadb_gtid(&mut self, data: &[u8]) {
        const STANDALONE: u8 = 1;
        const PREPARED_XA: u8 = 64;
        self.announce();
        match data.get(12) {
            Some(flags) if flags & PREPARED_XA != 0 => self.transaction.start_xa(),
            Some(flags) if flags & STANDALONE != 0 => {}
            _ => self.transaction.stage = Stage::Begun,
        }
    }

    fn announce(&mut self) {
        self.transaction.stage = Stage::Announced;
        if self.maps.len() > MAX_MAPS {
            self.maps.clear();
        }
    }

    async fn on_statement(&mut self, statement: Statement, target: Target<'_>) -> Result<()> {
        match statement {
            Statement::Begin => self.transaction.stage = Stage::Begun,
            Statement::CommitOrRollback => self.commit(target),
            Statement::XaStart => self.transaction.start_xa(),
            Statement::XaEnd(xid) => self.transaction.name_xa(xid),
            Statement::XaCommit(xid) => {
                self.transaction.commit_prepared(target, &xid);
                self.transaction.end();
            }
            Statement::XaRollback(xid) => {
                self.transaction.roll_back_prepared(&xid);
                self.transaction.end();
            }
            Statement::Harmless => {}
            Statement::Tables(tables) => self.on_ddl(&self.folded(&tables), target).await?,
            Statement::Databases(names) => {
                let is_named = |table: &&TableName| names.iter().any(|name| self.server.fold(name) == table.database);
                let tables: Vec<_> = self.catalog.tables.keys().filter(is_named).cloned().collect();
                self.on_ddl(&tables, target).await?;
            }
            Statement::Unknown => {
                self.transaction.doubt_all(target, "a statement that was logged without its rows");
                // It may be DDL in a form that is not known here.
                if self.transaction.stage != Stage::Begun {
                    self.refresh_catalog(target).await?;
                }
            }
        }
        self.end_unless_begun();
        Ok(())
    }

    async fn on_ddl(&mut self, tables: &[TableName], target: Target<'_>) -> Result<()> {
        let rules = self.catalog.rules_near(tables);
        if rules.is_empty() {
            return Ok(());
        }
        self.transaction.doubt(target, &rules, "a statement that changes the table");
        self.refresh_catalog(target).await
    }

    async fn refresh_catalog(&mut self, target: Target<'_>) -> Result<()> {
        if target.offset > self.catalog.covers {
            let (config, server) = (self.config.clone(), self.server.clone());
            let aside = self.aside().await?;
            let head = server.head(aside).await?.offset();
            self.catalog = Catalog::read_for_log(aside, &config, &server, head).await?;
            self.maps.clear();
        }
        Ok(())
    }

    fn on_table_map(&mut self, event: &[u8]) -> Option<()> {
        let mut data = Bytes(event);
        let id = table_id(&mut data)?;
        if self.maps.get(&id).is_none_or(|map| map.event != event) {
            let name = table_name(&mut data)?.folded(&self.server);
            let table = (self.catalog.tables.contains_key(&name))
                .then(|| Table::new(&name, data, &self.config.rules, &self.catalog, self.server.is_mariadb()));
            self.maps.insert(id, Map { event: event.into(), table });
        }
        Some(())
    }

    fn on_rows(&mut self, layout: Layout, mut data: Bytes<'_>, target: Target<'_>) {
        match table_id(&mut data).and_then(|id| self.maps.get(&id)) {
            Some(Map { table: Some(table), .. }) if table.minds(layout) => {
                self.transaction
                    .change(target, &table.rules, |changes| table.apply(layout, data, target.rules, changes));
            }
            Some(_) => {}
            None => self.transaction.doubt_all(target, UNREADABLE),
        }
    }

    fn commit(&mut self, target: Target<'_>) {
        self.transaction.commit_own(target);
        self.transaction.end();
    }

    fn end_unless_begun(&mut self) {
        if self.transaction.stage != Stage::Begun {
            self.transaction.end();
        }
    }

    /// A gap in the middle of the log, such as a damaged file. A new session would only run into it again.
    async fn skip_to_head(&mut self, target: Target<'_>, cause: &anyhow::Error) -> Result<()> {
        let head = Prober::connect(&self.config, self.is_dry_run).await?.settle().await?;
        let here = self.stream.position();
        ensure!(here.can_lead_to(&head) && here.offset() < head.offset(), "could not read the binlog: {cause}");
        let target = Target { offset: head.offset(), ..target };
        self.stream = Stream::open(&self.server, head).await?;
        self.transaction = Transaction::default();
        self.transaction.abandon(target, &format!("a part of the binlog that could not be read: {cause}"));
        self.refresh_catalog(target).await
    }

    fn folded(&self, tables: &[TableName]) -> Vec<TableName> {
        tables.iter().map(|table| table.folded(&self.server)).collect()
    }

    async fn aside(&mut self) -> Result<&mut Connection> {
        let connection = match self.aside.take() {
            Some(connection) => connection,
            None => self.server.connect().await?,
        };
        Ok(self.aside.insert(connection))
    }
}

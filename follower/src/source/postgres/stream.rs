//! Reads the log, and tells the server that the follower is alive.

use std::cell::Cell;
use std::collections::HashMap;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use pgwire_replication::Lsn;
use pgwire_replication::protocol::framing::write_copy_data;
use pgwire_replication::protocol::{
    ReplicationCopyData, encode_standby_status_update, parse_copy_data, unix_to_pg_timestamp,
};

use super::address::Address;
use super::catalog::Table;
use super::object_name;
use super::pgoutput::{Attribute, Message};
use super::replication::{Reader, Replication, ServerError, Writer};
use super::rows::Layout;
use super::shared::Shared;
use super::slot::Slot;
use super::sql::Sql;
use crate::output::Output;
use crate::source;
use crate::source::moved::moved;

/// Each status asks for an answer.
const STATUS_PERIOD: Duration = Duration::from_secs(1);
/// The server reads no status for some seconds while it decodes a large transaction.
const MOST_UNANSWERED: u32 = 60;

/// What the server fails with at the same place on every try: a change from when the publication did not exist, and
/// text that has no UTF-8 form.
const UNDECODABLE: [&str; 3] = ["42704", "22P05", "22021"];

pub struct Stream {
    pub connection: Replication,
    pub shared: Rc<Shared>,
    pub server: String,
    pub is_dry_run: bool,
}

impl source::Log<Vec<u32>> for Stream {
    async fn run(self, output: &Output<Vec<u32>>) -> anyhow::Error {
        let Self { connection: Replication { reader, writer }, shared, server, is_dry_run } = self;
        // None while it is the follower that keeps the log waiting.
        let unanswered = Cell::new(None);
        let Err(error) = tokio::select! {
            result = read(reader, &shared, output, &unanswered) => result,
            result = send_status(writer, &shared, &unanswered) => result,
            result = report_news(&shared, output) => result,
            error = moved(async || Ok(current_server(&shared).await? == server)) => Err(error),
        };
        if !is_dry_run
            && ServerError::code(&error).is_some_and(|code| UNDECODABLE.contains(&code))
            && let Err(error) = force_gap(&shared).await
        {
            log::warn!("cannot drop the slot: {error:#}");
        }
        error
    }
}

async fn read(
    mut reader: Reader,
    shared: &Shared,
    output: &Output<Vec<u32>>,
    unanswered: &Cell<Option<u32>>,
) -> Result<Infallible> {
    let mut decoder = Decoder { shared, output, relations: HashMap::new(), tables: shared.tables(), xid: None };
    loop {
        unanswered.set(Some(0));
        let message = reader.next().await?;
        unanswered.set(None);
        match message.tag {
            b'd' => match parse_copy_data(message.payload)? {
                ReplicationCopyData::XLogData { data, .. } => decoder.apply(Message::parse(&data)?)?,
                // It is how far the server has decoded, which passes over other tables and databases.
                ReplicationCopyData::KeepAlive { wal_end, .. } => shared.report(wal_end, output),
            },
            b'c' | b'C' => bail!("PostgreSQL has ended the log"),
            _ => {}
        }
        output.room().await;
    }
}

async fn send_status(mut writer: Writer, shared: &Shared, unanswered: &Cell<Option<u32>>) -> Result<Infallible> {
    loop {
        let now = unix_to_pg_timestamp(jiff::Timestamp::now().as_microsecond());
        write_copy_data(&mut writer, &encode_standby_status_update(shared.confirmed.get(), now, true)).await?;
        tokio::time::sleep(STATUS_PERIOD).await;
        unanswered.update(|count| count.map(|count| count + 1));
        ensure!(unanswered.get() < Some(MOST_UNANSWERED), "PostgreSQL's log has gone silent");
    }
}

async fn report_news(shared: &Shared, output: &Output<Vec<u32>>) -> Result<Infallible> {
    loop {
        shared.has_news.notified().await;
        shared.report(Lsn::ZERO, output);
    }
}

async fn current_server(shared: &Shared) -> Result<String> {
    let sql = Sql::connect(&Address::parse(&shared.config.source)?).await?;
    let server = sql.server().await;
    sql.close().await;
    server
}

/// Without the slot, the next session purges and starts from now.
async fn force_gap(shared: &Shared) -> Result<()> {
    let sql = Sql::connect(&Address::parse(&shared.config.source)?).await?;
    let name = object_name(&shared.config);
    Slot::take_over(&sql, &name).await?;
    Slot::remove(&sql, &name).await
}

struct Decoder<'a> {
    shared: &'a Shared,
    output: &'a Output<Vec<u32>>,
    relations: HashMap<u32, Relation>,
    /// What the relations' layouts were made from.
    tables: Rc<[Table]>,
    /// Of the transaction being read, until it has a change that a rule covers.
    xid: Option<u32>,
}

struct Relation {
    attributes: Vec<Attribute>,
    /// For each rule that covers it. They are made at its first row.
    layouts: Option<Vec<(usize, Layout)>>,
}

impl Decoder<'_> {
    fn apply(&mut self, message: Message<'_>) -> Result<()> {
        let tables = self.shared.tables();
        if !Rc::ptr_eq(&tables, &self.tables) {
            self.relations.values_mut().for_each(|relation| relation.layouts = None);
            self.tables = tables;
        }
        let Self { shared, output, relations, tables, xid } = self;
        let rules = &shared.config.rules;
        let covering = |oid| (0..rules.len()).filter(|&rule| tables[rule].contains(oid)).collect::<Vec<_>>();
        let mut wait_for_commit = || {
            if let Some(xid) = xid.take() {
                output.wait_for(|xids| xids.push(xid));
            }
        };
        match message {
            Message::Begin { xid: begun } => *xid = Some(begun),
            Message::Commit { end } => shared.report(Lsn(end), output),
            Message::Relation { oid, attributes } => {
                relations.insert(oid, Relation { attributes, layouts: None });
            }
            Message::Row { oid, images } => {
                let Relation { attributes, layouts } =
                    relations.get_mut(&oid).context("PostgreSQL sent a row before its table")?;
                let layout = |rule| (rule, Layout::new(&rules[rule], &tables[rule], attributes));
                for (rule, layout) in layouts.get_or_insert_with(|| covering(oid).into_iter().map(layout).collect()) {
                    wait_for_commit();
                    output.change(|changes| layout.add(&rules[*rule], &images, changes));
                }
            }
            Message::Truncate { oids } => {
                for rule in oids.into_iter().flat_map(covering) {
                    wait_for_commit();
                    output.change(|changes| changes.doubt(&rules[rule], "its table was truncated"));
                }
            }
            Message::Note => {}
        }
        Ok(())
    }
}

//! Starts a session: the publication, then the slot, then the log from a saved position or from now.

use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use pgwire_replication::Lsn;

use super::address::{Address, in_time};
use super::object_name;
use super::position::Position;
use super::probe::Probe;
use super::publication::Publication;
use super::replication::Replication;
use super::shared::Shared;
use super::slot::Slot;
use super::sql::Sql;
use super::stream::Stream;
use super::watch::{Catalog, Watch};
use crate::config::Config;
use crate::source::Opened;

pub async fn open(config: Rc<Config>, saved: &[String], is_dry_run: bool) -> Result<Opened<Stream, Probe>> {
    let address = Address::parse(&config.source)?;
    let sql = Sql::connect(&address).await?;
    let mut connection = Replication::connect(&address).await?;
    let server = in_time(connection.command("IDENTIFY_SYSTEM")).await?.get(..2).context("no identity")?.join(":");
    let sender: i32 = in_time(connection.command("SELECT pg_catalog.pg_backend_pid()")).await?.concat().parse()?;
    let publication = object_name(&config);
    let slot_name = if is_dry_run { format!("cacheaside_dry_run_{sender}") } else { publication.clone() };

    let was_published = Publication::read(&sql, &config).await?.exists;
    if !is_dry_run {
        Publication::keep(&sql, &config).await?;
    }
    let catalog = Catalog::read(&sql, &config).await?;
    if let Some(rule) = catalog.blind_rule() {
        let repair = Publication::read(&sql, &config).await?.repair(&catalog.tables);
        let advice = repair.map(|it| format!(". A dry run changes nothing, so first run: {}", it.statements));
        let table = &config.rules[rule].table;
        bail!("{table} is not published{}", advice.filter(|_| is_dry_run).unwrap_or_default());
    }

    let slot = if is_dry_run { None } else { Slot::take_over(&sql, &slot_name).await? };
    // A slot cannot be read through a time when there was no publication.
    let usable = slot.as_ref().filter(|slot| was_published && !slot.is_invalidated);
    let positions: Option<Vec<_>> = saved.iter().map(|text| Position::parse(text)).collect();
    let positions = positions.unwrap_or_default();
    let resumed = resume(&positions, &server, usable, flushed(&sql).await?);
    if usable.is_none() {
        if slot.is_some() {
            Slot::remove(&sql, &slot_name).await?;
        }
        create_slot(&sql, &mut connection, &slot_name, is_dry_run).await?;
    }
    let (start, changed) = match resumed {
        Ok(start) => {
            let is_same =
                |rule: usize| positions.iter().all(|it| it.fingerprint(rule) == Some(&catalog.fingerprints[rule]));
            (start, (0..config.rules.len()).filter(|&rule| !is_same(rule)).collect())
        }
        Err(_) => (flushed(&sql).await?, Vec::new()),
    };

    let options = format!("proto_version '1', publication_names '{publication}'");
    in_time(connection.command(&format!("START_REPLICATION SLOT \"{slot_name}\" LOGICAL {start} ({options})"))).await?;
    // Only now can nobody else move the slot. It also shows that both connections have reached one server.
    let slot = Slot::read(&sql, &slot_name).await?.filter(|slot| slot.sender == Some(sender));
    let confirmed = slot.context("the slot was taken by another process")?.confirmed;
    ensure!(confirmed <= start, "the slot was moved by another process");

    let shared = Rc::new(Shared::new(config, server, start, confirmed));
    let watch = Watch::start(&sql, &shared, catalog, &changed, resumed.is_err(), is_dry_run).await?;
    let server = sql.server().await?;
    Ok(Opened {
        // The new fingerprints must not be saved before the purges that they call for.
        position: match positions.iter().find(|_| !changed.is_empty()) {
            Some(old) => Position { server: old.server, lsn: start, fingerprints: "" }.to_string(),
            None => shared.with_position(|position| position.to_string()),
        },
        gap: resumed.err().map(str::to_owned),
        log: Stream { connection, shared: shared.clone(), server: server.clone(), is_dry_run },
        probe: Probe::new(sql, shared, watch),
        server,
    })
}

/// Where to resume from, or why there is a gap.
fn resume(saved: &[Position<'_>], server: &str, slot: Option<&Slot>, flushed: Lsn) -> Result<Lsn, &'static str> {
    let oldest = saved.iter().map(|position| position.lsn).min().ok_or("there is no checkpoint")?;
    if saved.iter().any(|position| position.server != server) {
        return Err("the checkpoint is of another server or timeline");
    }
    if saved.iter().any(|position| position.lsn > flushed) {
        return Err("the checkpoint is ahead of the server's log");
    }
    match slot {
        None => Err("the slot or the publication was lost"),
        Some(slot) if slot.confirmed > oldest => Err("the slot is ahead of the checkpoint"),
        Some(_) => Ok(oldest),
    }
}

async fn flushed(sql: &Sql) -> Result<Lsn> {
    Ok(sql.row("SELECT pg_current_wal_flush_lsn()::text", &[]).await?.get::<_, &str>(0).parse()?)
}

async fn create_slot(sql: &Sql, connection: &mut Replication, name: &str, is_temporary: bool) -> Result<()> {
    log::info!("creating the slot {name}, which waits for the server's open transactions to end");
    let lifetime = if is_temporary { "TEMPORARY" } else { "" };
    let command = format!("CREATE_REPLICATION_SLOT \"{name}\" {lifetime} LOGICAL pgoutput (SNAPSHOT 'nothing')");
    // That may take any time, so the other connection tells whether the server is still there.
    let server_is_lost = async {
        loop {
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            flushed(sql).await?;
        }
    };
    tokio::select! {
        created = connection.command(&command) => created.map(drop),
        lost = server_is_lost => lost,
    }
}

//! Polls the catalog, for the log shows no ALTER, RENAME, DROP or change of partitions.

use std::rc::Rc;

use anyhow::Result;

use super::catalog::{self, Table};
use super::publication::Publication;
use super::shared::Shared;
use super::snapshot::Snapshot;
use super::sql::Sql;
use crate::config::Config;

/// Stands for a fingerprint while another purge is due, so that whoever resumes from there makes it.
const UNSETTLED: &str = "-";

/// The fingerprints are read first, so a change between the reads shows at the next poll.
pub struct Catalog {
    pub fingerprints: Vec<String>,
    pub tables: Rc<[Table]>,
    sends_everything: bool,
}

impl Catalog {
    pub async fn read(sql: &Sql, config: &Config) -> Result<Self> {
        Ok(Self {
            fingerprints: catalog::fingerprints(sql, config).await?,
            tables: catalog::tables(sql, config).await?.into(),
            sends_everything: Publication::read(sql, config).await?.sends_everything,
        })
    }

    /// A rule whose table can change with no sign in the log.
    pub fn blind_rule(&self) -> Option<usize> {
        self.tables.iter().position(|table| !self.sends_everything || !table.is_in_log())
    }
}

pub struct Watch {
    pub catalog: Catalog,
    /// For each rule, the transactions that were writing at a gap, or when its table changed. The log may
    /// lack their rows.
    writers: Vec<Vec<u32>>,
    pub is_dry_run: bool,
}

impl Watch {
    /// `changed` are the rules whose tables are not as they were at the position that the log starts from.
    pub async fn start(
        sql: &Sql,
        shared: &Shared,
        catalog: Catalog,
        changed: &[usize],
        is_gap: bool,
        is_dry_run: bool,
    ) -> Result<Self> {
        let mut watch = Self { writers: vec![Vec::new(); catalog.tables.len()], catalog, is_dry_run };
        // A commit from before the log's start may not be visible yet, and so needs a purge later than the gap's.
        if is_gap && !is_dry_run {
            for (writers, table) in watch.writers.iter_mut().zip(&*watch.catalog.tables) {
                *writers = catalog::writers(sql, table).await?;
            }
        }
        watch.adopt(sql, shared, changed, Vec::new()).await?;
        Ok(watch)
    }

    pub async fn poll(&mut self, sql: &Sql, shared: &Shared, snapshot: &Snapshot) -> Result<()> {
        let config = &shared.config;
        let mut doubts = Vec::new();
        for (rule, writers) in self.writers.iter_mut().enumerate() {
            if writers.extract_if(.., |xid| snapshot.has_ended(*xid)).count() > 0 {
                doubts.push((rule, "a transaction that began before a gap or a change of its table has ended"));
            }
        }
        let mut changed = Vec::new();
        if catalog::fingerprints(sql, config).await? != self.catalog.fingerprints {
            // A failure leaves the rule blind, which is dealt with after its purge.
            if !self.is_dry_run
                && let Err(error) = Publication::keep(sql, config).await
            {
                log::warn!("{error:#}");
            }
            let old = std::mem::replace(&mut self.catalog, Catalog::read(sql, config).await?);
            changed.extend((0..config.rules.len()).filter(|&at| old.fingerprints[at] != self.catalog.fingerprints[at]));
        } else if doubts.is_empty() {
            return Ok(());
        }
        self.adopt(sql, shared, &changed, doubts).await
    }

    async fn adopt(
        &mut self,
        sql: &Sql,
        shared: &Shared,
        changed: &[usize],
        mut doubts: Vec<(usize, &'static str)>,
    ) -> Result<()> {
        // The log must know the new tables first: a row that it passed over is then visible, or its writer is found.
        shared.set_tables(self.catalog.tables.clone());
        for &rule in changed {
            self.writers[rule].extend(catalog::writers(sql, &self.catalog.tables[rule]).await?);
            doubts.push((rule, "its table or the publication was altered"));
        }
        let fingerprints = self.catalog.fingerprints.iter().zip(&self.writers);
        let fingerprints = fingerprints.map(|(it, writers)| if writers.is_empty() { it } else { UNSETTLED });
        shared.announce(fingerprints.collect::<Vec<_>>().join(","), doubts);
        Ok(())
    }
}

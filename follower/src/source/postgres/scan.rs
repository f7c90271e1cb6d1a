//! Reads a table a few blocks at a time, which needs no index.
//!
//! A row in a block that is added after the start was written after it, and so is in the log.

use anyhow::{Context, Result, ensure};
use postgres_protocol::escape::escape_identifier;

use super::address::Address;
use super::catalog::{self, Table};
use super::rows::unpad;
use super::sql::Sql;
use super::types;
use crate::config::Config;
use crate::source::{self, Fault};
use crate::value::{Kind, Value};

/// Over all partitions. One of 8 KB has at most 291 rows.
const PAGE_BLOCKS: i64 = 24;

/// A policy that would leave rows out is then an error.
const SETTINGS: &str = "SET row_security = off; SET enable_seqscan = off; SET enable_tidscan = on; \
                        SET max_parallel_workers_per_gather = 0";

pub struct Scan {
    sql: Sql,
    /// It names only the parent, as partitions have grants of their own.
    select: String,
    /// How many columns the rule has.
    width: usize,
    /// Those that are read: the index among the rule's, the kind, and whether it is padded.
    columns: Vec<(usize, Kind, bool)>,
    /// The size of each relation that holds rows.
    blocks: Vec<i64>,
    rows: u64,
    next_block: i64,
}

impl Scan {
    pub async fn open(config: &Config, rule: usize, server: &str) -> Result<Self> {
        // A table that was never analysed is taken to have 100 rows in a block.
        const SIZES: &str = "
            SELECT blocks, (blocks * CASE WHEN reltuples > 0 AND relpages > 0 THEN reltuples / relpages ELSE 100 END)::int8
            FROM pg_class, LATERAL (SELECT pg_relation_size(oid) / current_setting('block_size')::int AS blocks) AS size
            WHERE oid = ANY ($1)";
        let sql = Sql::connect(&Address::parse(&config.source)?).await?;
        ensure!(sql.server().await? == server, "the source leads to another server");
        sql.execute(&format!("{SETTINGS}; {}", types::SETTINGS)).await?;
        let rule = &config.rules[rule];
        let table = catalog::table(&sql, config, rule).await?;
        let root = &table.relations.first().context("the table has gone")?.name;
        let (mut columns, mut names) = (Vec::new(), Vec::new());
        for index in rule.scanned_columns() {
            let name = &rule.columns[index];
            let column = table.column(name).filter(|column| !column.is_generated);
            let column = column.with_context(|| format!("{root} has no plain column {name}"))?;
            if let Some(fault) = rule.check_column(index, column.kind, &column.type_name) {
                return Err(fault.into());
            }
            columns.push((index, column.kind, column.is_padded));
            names.push(escape_identifier(name));
        }
        let sizes = sql.rows(SIZES, &[&Vec::from_iter(table.leaves().map(|leaf| leaf.oid))]).await?;
        Ok(Self {
            select: format!("SELECT {} FROM {root}", names.join(", ")),
            width: rule.columns.len(),
            columns,
            blocks: sizes.iter().map(|row| row.try_get(0)).collect::<Result<_, _>>()?,
            rows: sizes.iter().map(|row| row.get::<_, i64>(1) as u64).sum(),
            next_block: 0,
            sql,
        })
    }

    /// Each query opens every partition, finished or not, so with many it must read more to be worth that.
    fn page_blocks(&self) -> i64 {
        PAGE_BLOCKS.max(self.blocks.len() as i64)
    }
}

impl source::Scan for Scan {
    async fn estimate(&mut self) -> Result<u64> {
        Ok(self.rows)
    }

    async fn page(&mut self, mut take: impl FnMut(&[Value<'_>]) -> Result<()>) -> Result<bool> {
        let first = self.next_block;
        let unfinished = self.blocks.iter().filter(|&&blocks| blocks > first).count() as i64;
        if unfinished == 0 {
            return Ok(false);
        }
        self.next_block += (self.page_blocks() / unfinished).max(1);
        let query = format!("{} WHERE ctid >= '({first},0)' AND ctid < '({},0)'", self.select, self.next_block);
        let each = |row: &tokio_postgres::SimpleQueryRow| {
            let mut values = vec![Value::Unknown; self.width];
            for (at, &(index, kind, _)) in self.columns.iter().enumerate() {
                values[index] = row.try_get(at)?.map_or(Value::Null, |text| types::decode(kind, text.as_bytes()));
            }
            take(&values)?;
            let padded = self.columns.iter().filter(|(.., is_padded)| *is_padded);
            let was_padded = padded.fold(false, |was, &(index, ..)| unpad(&mut values[index]) | was);
            if was_padded { take(&values) } else { Ok(()) }
        };
        self.sql.each_text_row(&query, each).await?;
        Ok(true)
    }

    async fn close(self) {
        self.sql.close().await;
    }
}

/// What would keep a scan from seeing every row.
pub async fn faults(sql: &Sql, table: &Table) -> Result<Vec<Fault>> {
    const QUERY: &str = "
        SELECT quote_ident(current_user), relnamespace::regnamespace::text, has_schema_privilege(relnamespace, 'USAGE'),
            has_table_privilege(oid, 'SELECT'), row_security_active(oid)
        FROM pg_class WHERE oid = $1";
    let Some(root) = table.relations.first() else { return Ok(Vec::new()) };
    let row = sql.row(QUERY, &[&root.oid]).await?;
    let (name, user, schema): (_, &str, &str) = (&root.name, row.get(0), row.get(1));
    let faults = [
        (
            !row.get::<_, bool>(2),
            "the user may not use its schema",
            format!("GRANT USAGE ON SCHEMA {schema} TO {user};"),
        ),
        (!row.get::<_, bool>(3), "the user may not read it", format!("GRANT SELECT ON {name} TO {user};")),
        (row.get(4), "row-level security would leave rows out", format!("ALTER ROLE {user} BYPASSRLS;")),
    ];
    let fault = |(_, why, mend)| Fault::new(format!("`filter` scans {name}, but {why}")).mend(mend).survivable();
    Ok(faults.into_iter().filter(|(is_found, ..)| *is_found).map(fault).collect())
}

//! What the catalog says of the rules' tables.

use anyhow::Result;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::sql::Sql;
use super::{object_name, types};
use crate::config::Config;
use crate::rules::Rule;
use crate::value::{Folding, Kind};

/// It has no relations if it does not exist.
pub struct Table {
    /// The table itself, then its partitions and other children.
    pub relations: Vec<Relation>,
    pub columns: Vec<Column>,
}

pub struct Relation {
    pub oid: u32,
    /// With its schema, and quoted for SQL.
    pub name: String,
    pub kind: RelationKind,
    pub is_logged: bool,
    pub is_owned: bool,
    pub has_primary_key: bool,
    pub has_virtual_column: bool,
    /// The columns of the replica identity: those that the log has of an old row.
    pub identity: Vec<String>,
    pub identity_has_stored_column: bool,
    pub identity_has_virtual_column: bool,
    pub is_published: bool,
    /// Whether it is published with a row filter or a column list.
    pub is_filtered: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RelationKind {
    Table,
    Partitioned,
    /// With what it is.
    Other(&'static str),
}

pub struct Column {
    pub name: String,
    pub type_oid: u32,
    pub type_name: String,
    pub kind: Kind,
    pub is_padded: bool,
    pub is_generated: bool,
}

pub fn schema_of(rule: &Rule) -> &str {
    rule.schema.as_deref().unwrap_or("public")
}

/// One for each rule. It changes whenever what `tables` gives does, and is cheap enough to poll.
pub async fn fingerprints(sql: &Sql, config: &Config) -> Result<Vec<String>> {
    let (schemas, names): (Vec<_>, Vec<_>) = config.rules.iter().map(|it| (schema_of(it), it.table.as_str())).unzip();
    let rows = sql.rows(include_str!("fingerprints.sql"), &[&schemas, &names, &object_name(config)]).await?;
    Ok(rows.iter().map(|row| row.get(0)).collect())
}

/// One for each rule.
pub async fn tables(sql: &Sql, config: &Config) -> Result<Vec<Table>> {
    let mut tables = Vec::new();
    for rule in &config.rules {
        tables.push(table(sql, config, rule).await?);
    }
    Ok(tables)
}

pub async fn table(sql: &Sql, config: &Config, rule: &Rule) -> Result<Table> {
    let rows = sql.rows(include_str!("relations.sql"), &[&schema_of(rule), &rule.table, &object_name(config)]).await?;
    let mut table = Table { relations: rows.iter().map(Relation::from).collect(), columns: Vec::new() };
    if let Some(root) = table.relations.first() {
        let rows = sql.rows(include_str!("columns.sql"), &[&root.oid]).await?;
        table.columns = rows.iter().map(Column::from).collect();
    }
    Ok(table)
}

/// The transactions that have written to this table and are not yet visible: each keeps its locks until it is.
pub async fn writers(sql: &Sql, table: &Table) -> Result<Vec<u32>> {
    const QUERY: &str = "
        WITH locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted)
        SELECT DISTINCT own.transactionid::text::oid FROM locks own JOIN locks held USING (virtualtransaction)
        WHERE own.locktype = 'transactionid' AND own.mode = 'ExclusiveLock' AND held.relation = ANY ($1)
            AND held.database = (SELECT oid FROM pg_database WHERE datname = current_database())
            AND held.mode IN ('RowExclusiveLock', 'AccessExclusiveLock')";
    let oids: Vec<u32> = table.relations.iter().map(|it| it.oid).collect();
    Ok(sql.rows(QUERY, &[&oids]).await?.iter().map(|row| row.get(0)).collect())
}

impl Table {
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn contains(&self, oid: u32) -> bool {
        self.relations.iter().any(|relation| relation.oid == oid)
    }

    /// The relations that hold rows, or would if they were tables.
    pub fn leaves(&self) -> impl Iterator<Item = &Relation> {
        self.relations.iter().filter(|relation| relation.kind != RelationKind::Partitioned)
    }

    /// Whether the log has every change to its rows.
    pub fn is_in_log(&self) -> bool {
        self.leaves().all(|it| it.kind == RelationKind::Table && it.is_logged && it.is_published && !it.is_filtered)
    }
}

impl From<&Row> for Relation {
    fn from(row: &Row) -> Self {
        let generated: &str = row.get("generated");
        Self {
            oid: row.get("oid"),
            name: row.get("name"),
            kind: match row.get("kind") {
                "r" => RelationKind::Table,
                "p" => RelationKind::Partitioned,
                "v" => RelationKind::Other("a view"),
                "m" => RelationKind::Other("a materialized view"),
                "f" => RelationKind::Other("a foreign table"),
                _ => RelationKind::Other("not a table"),
            },
            is_logged: row.get("is_logged"),
            is_owned: row.get("is_owned"),
            has_primary_key: row.get("has_primary_key"),
            has_virtual_column: row.get("has_virtual_column"),
            identity: row.get("identity"),
            identity_has_stored_column: generated.contains('s'),
            identity_has_virtual_column: generated.contains('v'),
            is_published: row.get("is_published"),
            is_filtered: row.get("is_filtered"),
        }
    }
}

impl From<&Row> for Column {
    fn from(row: &Row) -> Self {
        let base = row.get("base");
        let is_citext = row.get("is_citext");
        Self {
            name: row.get("name"),
            type_oid: row.get("type_oid"),
            type_name: row.get("type_name"),
            kind: match is_citext || row.get("is_enum") {
                true => Kind::Text(if is_citext { Folding::Case } else { Folding::None }),
                false => types::kind_of(base, row.get("is_nondeterministic")),
            },
            is_padded: base == Type::BPCHAR.oid(),
            is_generated: row.get("is_generated"),
        }
    }
}

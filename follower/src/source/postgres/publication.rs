//! The publication, which tells the server which tables to send.
//!
//! The server refuses an UPDATE or DELETE of a published table that has no replica identity, so none such is published.

use anyhow::{Context, Result};

use super::catalog::{self, Relation, RelationKind, Table};
use super::object_name;
use super::sql::Sql;
use crate::config::Config;

/// From this version, the replica identity of a published table may have only generated columns that are published.
const PUBLISHES_GENERATED_COLUMNS: i32 = 18;

pub struct Publication {
    name: String,
    version: i32,
    pub exists: bool,
    /// To alter it, or to create it.
    is_permitted: bool,
    /// Whether it sends every kind of change, under the partition's own name.
    pub sends_everything: bool,
    sends_stored_columns: bool,
    /// Whether it lists its tables, and does not take all of a schema or database.
    is_list: bool,
    listed: Vec<(u32, String)>,
}

/// Statements that bring the publication in line with the rules.
pub struct Repair {
    pub statements: String,
    pub is_permitted: bool,
    /// Otherwise it only takes out tables that no rule needs.
    pub is_needed: bool,
}

impl Publication {
    pub async fn read(sql: &Sql, config: &Config) -> Result<Self> {
        const QUERY: &str = "
            SELECT current_setting('server_version_num')::int / 10000, p.oid IS NOT NULL,
                coalesce(pg_has_role(pubowner, 'USAGE'), has_database_privilege(current_database(), 'CREATE')),
                coalesce(pubinsert AND pubupdate AND pubdelete AND pubtruncate AND NOT pubviaroot, false),
                coalesce(to_jsonb(p) ->> 'pubgencols' = 's', false),
                puballtables IS NOT TRUE AND NOT EXISTS (SELECT FROM pg_publication_namespace WHERE pnpubid = p.oid)
            FROM (SELECT) AS one LEFT JOIN pg_publication p ON pubname = $1";
        const LISTED: &str = "
            SELECT prrelid, prrelid::regclass::text
            FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid WHERE pubname = $1";
        let name = object_name(config);
        let row = sql.row(QUERY, &[&name]).await?;
        let listed = sql.rows(LISTED, &[&name]).await?.iter().map(|row| (row.get(0), row.get(1))).collect();
        Ok(Self {
            name,
            version: row.get(0),
            exists: row.get(1),
            is_permitted: row.get(2),
            sends_everything: row.get(3),
            sends_stored_columns: row.get(4),
            is_list: row.get(5),
            listed,
        })
    }

    /// Makes the repair that is due, if the user may.
    pub async fn keep(sql: &Sql, config: &Config) -> Result<()> {
        let tables = catalog::tables(sql, config).await?;
        if let Some(repair) = Self::read(sql, config).await?.repair(&tables).filter(|repair| repair.is_permitted) {
            sql.execute(&repair.statements).await.with_context(|| format!("cannot run {:?}", repair.statements))?;
            log::info!("ran {:?}", repair.statements);
        }
        Ok(())
    }

    pub fn repair(&self, tables: &[Table]) -> Option<Repair> {
        let name = &self.name;
        let mut wanted: Vec<&Relation> = tables.iter().flat_map(to_publish).collect();
        wanted.sort_by_key(|relation| relation.oid);
        wanted.dedup_by_key(|relation| relation.oid);
        let mut options = "publish = 'insert, update, delete, truncate', publish_via_partition_root = false".to_owned();
        let has_generated_option = self.version >= PUBLISHES_GENERATED_COLUMNS;
        if has_generated_option {
            options += ", publish_generated_columns = stored";
        }
        if !self.exists {
            let list = if wanted.is_empty() { String::new() } else { format!(" FOR TABLE {}", list(&wanted)) };
            return Some(Repair {
                statements: format!("CREATE PUBLICATION {name}{list} WITH ({options});"),
                is_permitted: self.is_permitted && wanted.iter().all(|relation| relation.is_owned),
                is_needed: true,
            });
        }

        let mut statements = Vec::new();
        let has_stored_column = tables.iter().flat_map(Table::leaves).any(|it| it.identity_has_stored_column);
        let lacks_option =
            !self.sends_everything || (has_generated_option && has_stored_column && !self.sends_stored_columns);
        if lacks_option {
            statements.push(format!("ALTER PUBLICATION {name} SET ({options});"));
        }
        let is_kept = |oid| match wanted.iter().find(|relation| relation.oid == oid) {
            Some(relation) => !relation.is_filtered,
            None => !self.is_list,
        };
        let dropped = self.listed.iter().filter(|(oid, _)| !is_kept(*oid));
        let dropped: Vec<_> = dropped.map(|(_, table)| format!("ONLY {table}")).collect();
        if !dropped.is_empty() {
            statements.push(format!("ALTER PUBLICATION {name} DROP TABLE {};", dropped.join(", ")));
        }
        let is_needed = lacks_option || !tables.iter().all(|table| table.leaves().all(is_in_order));
        let is_listed = |relation: &Relation| self.listed.iter().any(|(oid, _)| *oid == relation.oid);
        wanted.retain(|it| it.is_filtered || if self.is_list { !is_listed(it) } else { !it.is_published });
        if !wanted.is_empty() {
            statements.push(format!("ALTER PUBLICATION {name} ADD TABLE {};", list(&wanted)));
        }
        let is_permitted = self.is_permitted && wanted.iter().all(|relation| relation.is_owned);
        (!statements.is_empty()).then(|| Repair { statements: statements.join(" "), is_permitted, is_needed })
    }
}

/// A partitioned table takes its future partitions with it, which is safe only if they are bound to have a key.
fn to_publish(table: &Table) -> Vec<&Relation> {
    match table.relations.first() {
        Some(root) if root.kind == RelationKind::Partitioned && root.has_primary_key && table.leaves().all(is_safe) => {
            vec![root]
        }
        _ => table.leaves().filter(|leaf| is_safe(leaf)).collect(),
    }
}

fn is_safe(leaf: &Relation) -> bool {
    leaf.kind == RelationKind::Table && leaf.is_logged && !leaf.identity.is_empty() && !leaf.identity_has_virtual_column
}

fn is_in_order(leaf: &Relation) -> bool {
    !is_safe(leaf) || (leaf.is_published && !leaf.is_filtered)
}

fn list(relations: &[&Relation]) -> String {
    relations.iter().map(|relation| format!("ONLY {}", relation.name)).collect::<Vec<_>>().join(", ")
}

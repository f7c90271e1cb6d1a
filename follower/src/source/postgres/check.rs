//! What must hold of the server and the tables, each with the statement that mends it.

use std::sync::Once;

use anyhow::Result;
use postgres_protocol::escape::escape_identifier;

use super::address::{APPLICATION, Address};
use super::catalog::{self, Relation, RelationKind, Table};
use super::object_name;
use super::publication::Publication;
use super::replication::{Replication, ServerError};
use super::scan;
use super::slot::Slot;
use super::sql::Sql;
use crate::check::mistake;
use crate::config::Config;
use crate::rules::Rule;
use crate::source::Fault;

const OLDEST_VERSION: i32 = 15;

pub async fn check(config: &Config) -> Result<Vec<Fault>> {
    let address = Address::parse(&config.source).map_err(mistake)?;
    address.check_tls().map_err(mistake)?;
    let sql = Sql::connect(&address).await?;
    let version: i32 = sql.row("SELECT current_setting('server_version_num')::int / 10000", &[]).await?.get(0);
    if version < OLDEST_VERSION {
        return Ok(vec![fault(format!("the server is PostgreSQL {version}, older than {OLDEST_VERSION}"), None)]);
    }
    let mut faults = settings(&sql, config).await?;
    faults.extend(replication(&sql, &address).await?);
    let tables = catalog::tables(&sql, config).await?;
    for (rule, table) in config.rules.iter().zip(&tables) {
        let mut found = table_faults(rule, table);
        if rule.filter.is_some() {
            found.extend(scan::faults(&sql, table).await?);
        }
        faults.extend(found.into_iter().map(|it| Fault { line: it.line.or(Some(rule.line)), ..it }));
    }
    let repair = Publication::read(&sql, config).await?.repair(&tables);
    if let Some(repair) = repair.filter(|repair| repair.is_needed && !repair.is_permitted) {
        let problem = format!(
            "the publication {} does not send every change to the rules' tables, and only their owner can make it",
            object_name(config)
        );
        faults.push(fault(problem, Some(repair.statements)));
    }
    Ok(faults)
}

fn fault(problem: impl Into<String>, mend: Option<String>) -> Fault {
    Fault { mend, ..Fault::new(problem) }
}

fn with_restart(setting: &str, value: impl std::fmt::Display) -> Option<String> {
    Some(format!("ALTER SYSTEM SET {setting} = {value}; -- then restart the server"))
}

async fn settings(sql: &Sql, config: &Config) -> Result<Vec<Fault>> {
    const QUERY: &str = "
        SELECT pg_is_in_recovery(), current_setting('wal_level'), current_setting('synchronous_standby_names'),
            current_setting('max_replication_slots')::int, (SELECT count(*)::int FROM pg_replication_slots),
            current_setting('max_slot_wal_keep_size') = '-1'";
    let row = sql.row(QUERY, &[]).await?;
    let (wal_level, most_slots, slots): (&str, i32, i32) = (row.get(1), row.get(3), row.get(4));
    let mut faults = Vec::new();
    if row.get(0) {
        faults.push(fault("the server is a standby, and `source` must name the primary", None));
    }
    if row.get(5) {
        static ONCE: Once = Once::new();
        ONCE.call_once(|| {
            log::warn!(
                "while the follower is stopped, its slot keeps WAL without limit. \
                 To set one: ALTER SYSTEM SET max_slot_wal_keep_size = '10GB'; SELECT pg_reload_conf();"
            )
        });
    }
    if wal_level != "logical" {
        faults.push(fault(format!("wal_level is {wal_level}"), with_restart("wal_level", "logical")));
    }
    if takes_follower(row.get(2)) {
        let mend = "ALTER SYSTEM SET synchronous_standby_names = 'standby1, standby2'; SELECT pg_reload_conf(); \
                    -- with the names of your standbys";
        faults.push(fault(WOULD_BE_STANDBY, Some(mend.into())));
    }
    let name = object_name(config);
    match Slot::read(sql, &name).await? {
        Some(slot) if !slot.is_of_this_database => {
            let problem = format!("the slot {name} serves another database, so this follower needs another `name`");
            faults.push(fault(problem, None));
        }
        None if slots >= most_slots => {
            faults.push(fault("no replication slot is free", with_restart("max_replication_slots", most_slots + 10)));
        }
        _ => {}
    }
    Ok(faults)
}

pub const WOULD_BE_STANDBY: &str =
    "synchronous_standby_names would make the follower a synchronous standby, and commits would wait for it";

/// Whether this value of `synchronous_standby_names` matches the follower.
pub fn takes_follower(names: &str) -> bool {
    names.split([',', '(', ')', '"', ' ', '\t']).any(|name| name == "*" || name.eq_ignore_ascii_case(APPLICATION))
}

/// It tries, since hosted servers have their own ways to grant the right.
async fn replication(sql: &Sql, address: &Address) -> Result<Option<Fault>> {
    let Err(error) = Replication::connect(address).await else { return Ok(None) };
    let mend = match ServerError::code(&error) {
        Some("42501") => Some(format!("ALTER ROLE {} REPLICATION;", escape_identifier(&address.user))),
        Some("53300") => {
            let most: i32 = sql.row("SELECT current_setting('max_wal_senders')::int", &[]).await?.get(0);
            with_restart("max_wal_senders", most + 10)
        }
        Some("28000" | "28P01") => None,
        _ => return Err(error),
    };
    Ok(Some(fault(format!("the user cannot replicate: {error}"), mend)))
}

fn table_faults(rule: &Rule, table: &Table) -> Vec<Fault> {
    let Some(root) = table.relations.first() else {
        return vec![
            fault(format!("there is no table {}.{}", catalog::schema_of(rule), rule.table), None).survivable(),
        ];
    };
    let mut faults = Vec::new();
    let mut needed = Vec::new();
    for (index, name) in rule.columns.iter().enumerate() {
        match table.column(name) {
            None => {
                let names: Vec<_> = table.columns.iter().map(|column| column.name.as_str()).collect();
                faults.push(
                    fault(format!("{} has no column {name}, only {}", root.name, names.join(", ")), None).survivable(),
                );
            }
            Some(column) if column.is_generated => {
                faults.push(
                    fault(format!("{}.{name} is a generated column, which the log leaves out", root.name), None)
                        .survivable(),
                );
            }
            Some(column) => {
                faults.extend(rule.check_column(index, column.kind, &column.type_name));
                needed.push(name);
            }
        }
    }
    faults.extend(table.leaves().filter_map(|leaf| leaf_fault(leaf, &needed)));
    faults
}

fn leaf_fault(leaf: &Relation, needed: &[&String]) -> Option<Fault> {
    let name = &leaf.name;
    if let RelationKind::Other(what) = leaf.kind {
        return Some(fault(format!("{name} is {what}, so the log has no rows of it"), None));
    }
    if !leaf.is_logged {
        let problem = format!("{name} is unlogged, so the log has no rows of it");
        return Some(fault(problem, Some(format!("ALTER TABLE {name} SET LOGGED;"))));
    }
    let problem = if leaf.identity.is_empty() {
        format!("{name} has no key for a replica identity, so publishing it would make its UPDATEs fail")
    } else if leaf.identity_has_virtual_column {
        format!("the replica identity of {name} has a virtual column, so publishing it would make its UPDATEs fail")
    } else {
        let missing = needed.iter().find(|column| !leaf.identity.contains(column))?;
        format!("the replica identity of {name} lacks {missing}, so the log does not have its old value")
    };
    // FULL would take in a virtual column.
    let mend = match leaf.has_virtual_column {
        true => format!("ALTER TABLE {name} REPLICA IDENTITY USING INDEX a_unique_index_with_the_rules_columns;"),
        false => format!("ALTER TABLE {name} REPLICA IDENTITY FULL;"),
    };
    // Without a usable identity it is not published. With one that lacks a column, its changes are purges.
    let is_survivable = !leaf.identity.is_empty() && !leaf.identity_has_virtual_column;
    Some(Fault { is_survivable, ..fault(problem, Some(mend)) })
}

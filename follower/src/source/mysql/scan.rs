//! Reads a table in the order of a unique key, a page at a time.
//!
//! Text is asked for in its own character set, and so is decoded just as the log's is.

use std::borrow::Cow;

use anyhow::{Context, Result, anyhow, ensure};
use mysql_async::Row;

use super::catalog::{Catalog, Column, Table, TableName};
use super::charset::Charset;
use super::connection::{Connection, field, identifier};
use super::server::Server;
use crate::config::Config;
use crate::rules::{Rule, hex};
use crate::source::{self, Fault};
use crate::value::{Kind, Value};

const PAGE_ROWS: usize = 4096;

/// Whatever the server's defaults, it sees only what is committed, locks no row, and gives way to a migration.
const SESSION: &str = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; \
                       SET time_zone = '+00:00', character_set_results = NULL, sql_big_selects = 1, \
                       lock_wait_timeout = 5";

pub struct Scan {
    connection: Connection,
    plan: Plan,
    /// The key of the last row, as literals.
    last: Option<Vec<String>>,
}

pub struct Plan {
    table: TableName,
    /// How many columns the rule has.
    width: usize,
    /// Those that are read, each with its index among the rule's.
    columns: Vec<(usize, Column)>,
    index: String,
    key: Vec<Column>,
}

impl Plan {
    /// An error that is a `Fault` says why the table cannot be scanned.
    pub async fn make(
        connection: &mut Connection,
        rule: &Rule,
        table: &TableName,
        catalog: &Catalog,
        server: &Server,
    ) -> Result<Self> {
        let mut columns = Vec::new();
        for index in rule.scanned_columns() {
            let name = &rule.columns[index];
            let column = catalog.column(table, name).filter(|column| !column.is_generated);
            let column = column.with_context(|| format!("{table} has no plain column {}", identifier(name)))?;
            if let Some(fault) = rule.check_column(index, column.kind, &column.type_name) {
                return Err(fault.into());
            }
            ensure!(
                column.type_name != "year(2)",
                Fault::new(format!("`filter` cannot read the century of {} in {table}", identifier(name)))
                    .mend(format!("ALTER TABLE {table} MODIFY {} YEAR;", identifier(name)))
            );
            columns.push((index, column.clone()));
        }
        let indexes = connection.rows(&format!("SHOW INDEX FROM {table}")).await?;
        let (index, key) = unique_key(&indexes, table, catalog, server)?;
        Ok(Self { table: table.clone(), width: rule.columns.len(), columns, index, key })
    }

    /// The rule's columns, and then the key's.
    pub fn query(&self, after: Option<&[String]>, limit: usize) -> String {
        let Self { table, columns, index, key, .. } = self;
        let names = Vec::from_iter(key.iter().map(|column| identifier(&column.name)));
        let positions =
            key.iter().zip(&names).map(|(it, name)| if is_enum(it) { format!("{name} + 0") } else { name.clone() });
        let selected = Vec::from_iter(columns.iter().map(|(_, column)| identifier(&column.name)).chain(positions));
        // A comparison of whole rows would not use the index.
        let parts = names.iter().zip(after.unwrap_or_default()).rev();
        let condition = parts.fold(None, |rest, (name, value)| match rest {
            None => Some(format!("{name} > {value}")),
            Some(rest) => Some(format!("{name} > {value} OR {name} = {value} AND ({rest})")),
        });
        format!(
            "SELECT {} FROM {table} FORCE INDEX ({}) WHERE {} ORDER BY {} LIMIT {limit}",
            selected.join(", "),
            identifier(index),
            condition.as_deref().unwrap_or("TRUE"),
            names.join(", ")
        )
    }

    fn values<'a>(&self, row: &'a Row) -> Vec<Value<'a>> {
        let mut values = vec![Value::Unknown; self.width];
        for (at, (index, column)) in self.columns.iter().enumerate() {
            values[*index] = cell(row, at).map_or(Some(Value::Null), |it| decode(column, it)).unwrap_or(Value::Unknown);
        }
        values
    }

    fn key_of(&self, row: &Row) -> Option<Vec<String>> {
        self.key.iter().enumerate().map(|(at, column)| literal(column, cell(row, self.columns.len() + at)?)).collect()
    }
}

/// The name and columns of the first index that gives each row a place of its own. The primary key is listed first.
fn unique_key(parts: &[Row], table: &TableName, catalog: &Catalog, server: &Server) -> Result<(String, Vec<Column>)> {
    let is_versioned = matches!(catalog.tables.get(table), Some(Table::Logged { is_versioned: true, .. }));
    let mut problem = format!("`filter` reads {table} in pages, and it has no key to order them by");
    for index in parts.chunk_by(|one, next| text(one, "Key_name") == text(next, "Key_name")) {
        if field::<u8>(&index[0], "Non_unique")? != 0 {
            continue;
        }
        let name = text(&index[0], "Key_name");
        // MariaDB ends such a table's keys with this, which is the same in every current row.
        let parts = index.iter().filter(|part| !is_versioned || text(part, "Column_name") != "row_end");
        match parts.map(|part| ordering_column(part, table, catalog, server)).collect::<Result<Vec<_>, _>>() {
            Ok(key) if key.is_empty() => {}
            Ok(key) => return Ok((name, key)),
            Err(why) => problem += &format!(". The key {} {why}", identifier(&name)),
        }
    }
    Err(Fault::new(problem)
        .mend("add a unique key that pages can follow, such as that of an AUTO_INCREMENT column")
        .into())
}

/// The column of one part of an index, or why pages cannot follow it.
fn ordering_column(part: &Row, table: &TableName, catalog: &Catalog, server: &Server) -> Result<Column, String> {
    let column = catalog.column(table, &text(part, "Column_name")).ok_or("is on an expression")?;
    let (name, Column { type_name, collation, .. }) = (identifier(&column.name), column);
    let is_unpadded = collation.split('_').any(|word| ["nopad", "0900"].contains(&word));
    Err(if text(part, "Index_type") == "HASH" {
        "is a HASH".into()
    } else if text(part, "Visible") == "NO" || text(part, "Ignored") == "YES" {
        "is hidden from queries".into()
    } else if text(part, "Collation") != "A" {
        format!("is not in ascending order of {name}")
    } else if !matches!(field::<Option<u64>>(part, "Sub_part"), Ok(None)) {
        format!("has only the start of {name}")
    } else if text(part, "Null") == "YES" {
        format!("has {name}, which may be NULL")
    } else if column.kind == Kind::Other {
        format!("has {name}, of the type {type_name}")
    } else if server.is_mariadb() && type_name.starts_with("char") && is_unpadded {
        format!("has {name}, a CHAR in {collation}, which MariaDB sorts with its padding and compares without")
    } else {
        return Ok(column.clone());
    })
}

fn text(part: &Row, name: &str) -> String {
    field::<Option<String>>(part, name).ok().flatten().unwrap_or_default()
}

/// It is sorted by its labels' numbers, and so must be compared by them.
fn is_enum(column: &Column) -> bool {
    column.type_name.starts_with("enum")
}

fn cell(row: &Row, at: usize) -> Option<&[u8]> {
    match row.as_ref(at)? {
        mysql_async::Value::Bytes(bytes) => Some(bytes),
        _ => None,
    }
}

fn decode<'a>(column: &Column, bytes: &'a [u8]) -> Option<Value<'a>> {
    Some(match column.kind {
        Kind::Text(_) => Value::Text(Charset::named(column.charset()).decode(bytes)?),
        Kind::Binary => Value::Binary(Cow::Borrowed(bytes)),
        Kind::Boolean => Value::Boolean(*bytes.first()? != 0),
        kind => Value::parse(kind, str::from_utf8(bytes).ok()?)?,
    })
}

/// A value that the server has sent, such that it equals the stored one exactly.
fn literal(column: &Column, bytes: &[u8]) -> Option<String> {
    let is_plain = |text: &&str| text.bytes().all(|byte| byte.is_ascii_hexdigit() || b"-.: ".contains(&byte));
    let plain = || str::from_utf8(bytes).ok().filter(is_plain);
    Some(match column.kind {
        Kind::Text(_) if !is_enum(column) => format!("_{} X'{}'", column.charset(), hex(bytes)),
        Kind::Binary => format!("X'{}'", hex(bytes)),
        Kind::Boolean => bytes.first()?.to_string(),
        Kind::Integer | Kind::Decimal | Kind::Text(_) => plain()?.into(),
        Kind::Uuid | Kind::Date | Kind::Time | Kind::DateTime => format!("'{}'", plain()?),
        Kind::Other => return None,
    })
}

impl Scan {
    pub async fn open(config: &Config, rule: usize, identity: &str) -> Result<Self> {
        let (server, mut connection) = Server::find(&config.source).await?;
        ensure!(server.identity == identity, "the source leads to another server");
        let catalog = Catalog::read(&mut connection, config, &server).await?;
        let table = catalog.rule_tables[rule].as_ref().context("the table is in no database")?;
        let plan = Plan::make(&mut connection, &config.rules[rule], table, &catalog, &server).await?;
        connection.rows(SESSION).await?;
        Ok(Self { connection, plan, last: None })
    }
}

impl source::Scan for Scan {
    /// By EXPLAIN, since MySQL's `information_schema` may be a day old.
    async fn estimate(&mut self) -> Result<u64> {
        let row = self.connection.row(&format!("EXPLAIN FORMAT=TRADITIONAL SELECT 1 FROM {}", self.plan.table)).await?;
        Ok(field::<Option<u64>>(&row, "rows")?.unwrap_or(0))
    }

    async fn page(&mut self, mut take: impl FnMut(&[Value<'_>]) -> Result<()>) -> Result<bool> {
        let (plan, mut last, mut taken) = (&self.plan, None, Ok(()));
        let each = |row| {
            if taken.is_ok() {
                taken = take(&plan.values(&row));
            }
            last = Some(row);
        };
        self.connection.each_row(&plan.query(self.last.as_deref(), PAGE_ROWS), each).await?;
        taken?;
        // Only an empty page is the end, since a short one may have been cut short.
        let Some(last) = last else { return Ok(false) };
        let key = plan.key_of(&last).filter(|key| Some(key) != self.last.as_ref());
        self.last = Some(key.ok_or_else(|| anyhow!("the key {} does not lead on", identifier(&plan.index)))?);
        Ok(true)
    }

    async fn close(self) {
        self.connection.close().await;
    }
}

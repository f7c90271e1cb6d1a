//! The rules' tables, and every table whose foreign keys lead to them, as they are now.
//!
//! The log may be behind, and show rows from when they were otherwise. That is safe, since the statement that changed
//! them is still to come, and purges them. Until the log has passed it, the follower must vouch for nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::{Context, Result, bail};

use super::cascade::{Change, ForeignKey, reach};
use super::charset::{Collations, folding};
use super::connection::{Connection, database, error_code, field, identifier};
use super::server::Server;
use super::words::{Quoting, Word, Words};
use crate::config::Config;
use crate::source::Offset;
use crate::value::{Folding, Kind};

/// Those that keep their own rows. The others show rows that are written elsewhere.
const ENGINES: [&str; 7] = ["InnoDB", "MyISAM", "Aria", "MEMORY", "RocksDB", "ARCHIVE", "CSV"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TableName {
    pub database: String,
    pub table: String,
}

impl TableName {
    /// Takes `table` or `database.table` off the front of the words.
    pub fn take(words: &mut &[Word], database: &str) -> Option<Self> {
        let (database, table, rest) = match *words {
            [first, Word::Mark('.'), table, rest @ ..]
                if matches!(first, Word::Quoted(_)) || !is_before_table(first) =>
            {
                (first.name()?, table.name()?, rest)
            }
            [table, rest @ ..] => (database, table.name()?, rest),
            [] => return None,
        };
        *words = rest;
        Some(Self { database: database.into(), table: table.into() })
    }

    pub fn folded(&self, server: &Server) -> Self {
        Self { database: server.fold(&self.database), table: server.fold(&self.table) }
    }
}

/// `TABLE .shops` is an old way to name a table of the current database.
fn is_before_table(word: &Word) -> bool {
    ["TABLE", "TO", "TRUNCATE", "EXISTS", "RENAME", "AS"].iter().any(|keyword| word.is(keyword))
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", identifier(&self.database), identifier(&self.table))
    }
}

pub enum Table {
    Missing,
    /// The user may not see it, or learn whether it exists.
    Denied,
    /// What it is instead of a table whose changes are logged.
    Unlogged(String),
    Logged {
        columns: Vec<Column>,
        /// MariaDB's system versioning logs a delete as an update.
        is_versioned: bool,
    },
}

#[derive(Clone)]
pub struct Column {
    pub name: String,
    pub type_name: String,
    pub kind: Kind,
    /// Empty unless it holds text.
    pub collation: String,
    pub is_generated: bool,
    pub is_in_primary_key: bool,
}

impl Column {
    pub fn charset(&self) -> &str {
        self.collation.split('_').next().unwrap_or_default()
    }
}

/// Names of tables are folded as the server folds them.
pub struct Catalog {
    /// For each rule. It has none if neither it nor the URL names a database.
    pub rule_tables: Vec<Option<TableName>>,
    pub tables: BTreeMap<TableName, Table>,
    pub foreign_keys: Vec<ForeignKey>,
    pub collations: Collations,
    /// It shows every statement up to here.
    pub covers: Offset,
    /// It shows no statement after here.
    pub horizon: Offset,
}

impl Catalog {
    pub async fn read(connection: &mut Connection, config: &Config, server: &Server) -> Result<Self> {
        let default = database(&config.source);
        let rule_tables: Vec<_> = (config.rules.iter())
            .map(|rule| {
                let database = rule.schema.clone().or_else(|| default.clone())?;
                Some(TableName { database, table: rule.table.clone() }.folded(server))
            })
            .collect();
        let (mut tables, mut foreign_keys) = (BTreeMap::new(), Vec::new());
        let mut pending: Vec<_> = rule_tables.iter().flatten().cloned().collect();
        while let Some(name) = pending.pop() {
            if tables.contains_key(&name) {
                continue;
            }
            let (table, keys) = match read_table(connection, &name).await {
                Ok(found) => found,
                Err(error) => match error_code(&error) {
                    Some(1049 | 1103 | 1146) => (Table::Missing, Vec::new()),
                    Some(1044 | 1142 | 1143) => (Table::Denied, Vec::new()),
                    _ => return Err(error.context(format!("could not read the definition of {name}"))),
                },
            };
            tables.insert(name, table);
            for mut key in keys.into_iter().filter(|_| !server.logs_cascades()) {
                key.parent = key.parent.folded(server);
                pending.push(key.parent.clone());
                foreign_keys.push(key);
            }
        }
        let collations = Collations::read(connection, server).await?;
        Ok(Self { rule_tables, tables, foreign_keys, collations, covers: 0, horizon: 0 })
    }

    /// `head` was read just before. A statement before it that has yet to commit holds a lock that this waits for.
    ///
    /// It fails if a change could go unseen.
    pub async fn read_for_log(
        connection: &mut Connection,
        config: &Config,
        server: &Server,
        head: Offset,
    ) -> Result<Self> {
        let catalog = Self::read(connection, config, server).await?;
        for (name, table) in &catalog.tables {
            match table {
                Table::Denied => bail!("the user may not read the definition of {name}"),
                Table::Unlogged(what) => bail!("{name} is {what}, whose changes are not logged"),
                Table::Missing | Table::Logged { .. } => {}
            }
        }
        Ok(Self { covers: head, horizon: server.head(connection).await?.offset(), ..catalog })
    }

    /// The indexes of a table's own rules.
    pub fn rules_of(&self, table: &TableName) -> impl Iterator<Item = usize> {
        (0..self.rule_tables.len()).filter(move |&rule| self.rule_tables[rule].as_ref() == Some(table))
    }

    /// The indexes of the rules whose tables a change reaches through foreign keys.
    pub fn rules_below(&self, table: &TableName, change: Change<'_>) -> Vec<usize> {
        reach(&self.foreign_keys, table, change).into_iter().flat_map(|child| self.rules_of(child)).collect()
    }

    /// The indexes of the rules that any change to these tables may concern.
    pub fn rules_near<'a>(&self, tables: impl IntoIterator<Item = &'a TableName>) -> BTreeSet<usize> {
        tables.into_iter().flat_map(|table| self.rules_of(table).chain(self.rules_below(table, Change::Any))).collect()
    }

    pub fn column(&self, table: &TableName, name: &str) -> Option<&Column> {
        let Table::Logged { columns, .. } = self.tables.get(table)? else { return None };
        columns.iter().find(|column| column.name.to_lowercase() == name.to_lowercase())
    }
}

/// By SHOW, since `information_schema` silently leaves out what the user may not see.
async fn read_table(connection: &mut Connection, name: &TableName) -> Result<(Table, Vec<ForeignKey>)> {
    let columns = connection.rows(&format!("SHOW FULL COLUMNS FROM {name}")).await?;
    let definition = match connection.row(&format!("SHOW CREATE TABLE {name}")).await {
        Ok(row) if row.columns_ref()[0].name_str() != "View" => field::<Vec<u8>>(&row, 1)?,
        Err(error) if !error.to_string().contains("SHOW VIEW") => return Err(error),
        _ => return Ok((Table::Unlogged("a view".into()), Vec::new())),
    };
    let words: Vec<_> = Words::new(&String::from_utf8_lossy(&definition), Quoting::default()).collect();
    let engine = words.windows(3).find(|words| words[0].is("ENGINE")).and_then(|words| words[2].name());
    if let Some(engine) = engine.filter(|engine| !ENGINES.iter().any(|known| known.eq_ignore_ascii_case(engine))) {
        return Ok((Table::Unlogged(format!("a table of the {engine} engine")), Vec::new()));
    }
    let column = |row| {
        let (type_name, extra): (String, String) = (field(row, "Type")?, field(row, "Extra")?);
        let collation: Option<String> = field(row, "Collation")?;
        Ok(Column {
            name: field(row, "Field")?,
            kind: kind_of(&type_name, collation.as_deref()),
            collation: collation.unwrap_or_default(),
            type_name,
            is_generated: extra.contains("VIRTUAL GENERATED") || extra.contains("STORED GENERATED"),
            is_in_primary_key: field::<String>(row, "Key")? == "PRI",
        })
    };
    let columns = columns.iter().map(column).collect::<Result<_>>()?;
    let is_versioned = words.windows(2).any(|words| words[0].is("SYSTEM") && words[1].is("VERSIONING"));
    let keys = ForeignKey::all_of(name, &words).context("its foreign keys have an unexpected form")?;
    Ok((Table::Logged { columns, is_versioned }, keys))
}

fn kind_of(type_name: &str, collation: Option<&str>) -> Kind {
    match type_name.split(['(', ' ']).next().unwrap_or_default() {
        _ if type_name.ends_with("COMPRESSED*/") || type_name.ends_with("mariadb-5.3 */") => Kind::Other,
        "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "year" => Kind::Integer,
        "bit" if type_name == "bit(1)" => Kind::Boolean,
        "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" | "enum" => {
            Kind::Text(collation.map_or(Folding::None, folding))
        }
        "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" => Kind::Binary,
        "uuid" => Kind::Uuid,
        "decimal" => Kind::Decimal,
        "date" => Kind::Date,
        "time" => Kind::Time,
        "datetime" | "timestamp" => Kind::DateTime,
        _ => Kind::Other,
    }
}

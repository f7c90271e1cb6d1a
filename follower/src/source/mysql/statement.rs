//! What a statement in the log means for the cache.

use std::borrow::Cow;

use super::bytes::Bytes;
use super::catalog::TableName;
use super::charset::Collations;
use super::payload::inflate;
use super::words::{Quoting, Word, Words};

#[derive(Debug, PartialEq, Eq)]
pub enum Statement {
    Begin,
    /// A rollback is logged only if it could not undo everything.
    CommitOrRollback,
    XaStart,
    XaEnd(String),
    XaCommit(String),
    XaRollback(String),
    /// It changes no row and no table.
    Harmless,
    /// DDL, with everything in it that could be a table's name.
    Tables(Vec<TableName>),
    /// DDL, with everything in it that could be a database's name.
    Databases(Vec<String>),
    /// Through triggers, views and functions, it may have changed any table.
    Unknown,
}

impl Statement {
    pub fn of_event(data: &[u8], is_compressed: bool, collations: &Collations) -> Option<Self> {
        let mut data = Bytes(data);
        data.take(8)?;
        let database_length = data.byte()?;
        data.take(2)?;
        let settings_length = data.integer(2)?;
        let settings = data.take(settings_length as usize)?;
        let database = str::from_utf8(data.take(database_length.into())?).ok()?;
        data.take(1)?;
        let text = if is_compressed { Cow::Owned(inflate(data.0)?) } else { Cow::Borrowed(data.0) };
        if *text == *b"BEGIN" {
            return Some(Self::Begin);
        }
        let (quoting, collation) = session(Bytes(settings))?;
        let sql = match str::from_utf8(&text) {
            Ok(sql) if sql.is_ascii() => sql.into(),
            _ => collations.get(collation?)?.charset.decode(&text)?,
        };
        Some(Self::of(&sql, database, quoting))
    }

    pub fn of(sql: &str, database: &str, quoting: Quoting) -> Self {
        let words = || Words::new(sql, quoting);
        let start: Vec<_> = words().take(4).map(|word| word.name().unwrap_or_default().to_ascii_uppercase()).collect();
        let start: Vec<_> = start.iter().map(String::as_str).collect();
        // The server writes these statements itself: `XA COMMIT X'61',X'',1`.
        let xid = || sql.split(' ').nth(2).unwrap_or_default().to_ascii_lowercase();
        match start[..] {
            ["BEGIN"] => Self::Begin,
            ["COMMIT" | "ROLLBACK"] => Self::CommitOrRollback,
            ["XA", "START", ..] => Self::XaStart,
            ["XA", "END", ..] => Self::XaEnd(xid()),
            ["XA", "COMMIT", ..] => Self::XaCommit(xid()),
            ["XA", "ROLLBACK", ..] => Self::XaRollback(xid()),
            []
            | ["SAVEPOINT" | "RELEASE" | "GRANT" | "REVOKE" | "FLUSH" | "OPTIMIZE", ..]
            | ["ROLLBACK", "TO", ..]
            | ["ANALYZE", "TABLE" | "TABLES", ..]
            | ["SET", "PASSWORD" | "DEFAULT", ..]
            | ["CREATE" | "ALTER" | "DROP" | "RENAME", "USER" | "ROLE", ..] => Self::Harmless,
            ["DROP", "DATABASE" | "SCHEMA", ..] | ["CREATE", "OR", "REPLACE", "DATABASE" | "SCHEMA"] => {
                Self::Databases(words().filter_map(|word| word.name().map(String::from)).collect())
            }
            // In row format its query is not logged. Here it is, and may call a function that writes.
            ["CREATE", ..] if start.contains(&"TABLE") && has_query(words()) => Self::Unknown,
            ["CREATE" | "ALTER" | "DROP" | "RENAME" | "TRUNCATE" | "REPAIR", ..] => {
                Self::Tables(names(&words().collect::<Vec<_>>(), database))
            }
            _ => Self::Unknown,
        }
    }
}

fn has_query(mut words: Words<'_>) -> bool {
    words.any(|word| word.is("SELECT"))
}

fn names(words: &[Word], database: &str) -> Vec<TableName> {
    let mut names = Vec::new();
    let mut rest = words;
    while let Some(first) = rest.first() {
        // A new foreign key changes nothing in the table that it points to.
        if first.is("REFERENCES") {
            rest = &rest[1..];
            TableName::take(&mut rest, database);
        } else if let Some(name) = TableName::take(&mut rest, database) {
            names.push(name);
        } else {
            rest = &rest[1..];
        }
    }
    names
}

/// The session's quoting and collation. Its other settings have lengths that differ by server, but come later.
fn session(mut settings: Bytes<'_>) -> Option<(Quoting, Option<usize>)> {
    const FLAGS: u8 = 0;
    const SQL_MODE: u8 = 1;
    const AUTO_INCREMENT: u8 = 3;
    const CHARSET: u8 = 4;
    const CATALOG: u8 = 6;
    let mut quoting = Quoting::default();
    loop {
        match settings.byte() {
            Some(FLAGS | AUTO_INCREMENT) => _ = settings.take(4)?,
            Some(CATALOG) => _ = settings.counted()?,
            Some(SQL_MODE) => {
                let mode = settings.integer(8)?;
                quoting = Quoting { has_ansi_quotes: mode & 1 << 2 != 0, has_no_escapes: mode & 1 << 20 != 0 };
            }
            Some(CHARSET) => return Some((quoting, Some(settings.integer(2)? as usize))),
            _ => return Some((quoting, None)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names_shops(sql: &str, quoting: Quoting) -> bool {
        let Statement::Tables(names) = Statement::of(sql, "shop", quoting) else { panic!("{sql} is DDL") };
        names.contains(&TableName { database: "shop".into(), table: "shops".into() })
    }

    #[test]
    fn a_table_is_found_however_it_is_written() {
        for sql in [
            "truncate shops",
            "/* it's */ TRUNCATE/**/`shop` . `shops`",
            "-- it's\nDROP TABLE a,shops",
            "# it's\nDROP TABLE \"shops\"",
            "/*!40000 ALTER TABLE*//*!50100shops FORCE */",
            "ALTER TABLE a COMMENT 'it\\'s ''', RENAME TO shops",
            "ALTER TABLE `a``\\` ADD b INT DEFAULT (1--1), RENAME TO .shops",
        ] {
            assert!(names_shops(sql, Quoting::default()), "{sql}");
        }
        let plain = Quoting { has_no_escapes: true, has_ansi_quotes: false };
        assert!(names_shops("ALTER TABLE a COMMENT '\\', RENAME TO shops", plain));
    }

    #[test]
    fn other_mentions_do_not_name_a_table() {
        for sql in [
            "DROP TABLE other.shops",
            "DROP TABLE old_shops /* shops */",
            "CREATE TABLE a (b INT COMMENT 'shops', FOREIGN KEY (b) REFERENCES shop.shops (id))",
        ] {
            assert!(!names_shops(sql, Quoting::default()), "{sql}");
        }
    }

    #[test]
    fn a_statement_that_may_write_rows_is_unknown() {
        for sql in ["UPDATE a SET b = 1", "SELECT f()", "ANALYZE DELETE FROM a", "CREATE TABLE a AS SELECT f()"] {
            assert_eq!(Statement::of(sql, "shop", Quoting::default()), Statement::Unknown, "{sql}");
        }
    }
}

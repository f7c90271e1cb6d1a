//! What a change to a table's row invalidates.

use crate::source::Fault;
use crate::value::{Kind, Value};

pub struct Rule {
    /// MySQL's database, or PostgreSQL's schema. Without it, the URL's database, or `public`.
    pub schema: Option<String>,
    pub table: String,
    pub line: usize,
    /// Those that it needs, in the order in which a row gives them.
    pub columns: Vec<String>,
}

impl Rule {
    /// Whether the rule says how to write its column of this index, given what the database says that it is.
    pub fn check_column(&self, _index: usize, _kind: Kind, _type_name: &str) -> Option<Fault> {
        todo!()
    }
}

/// The keys, tags and prefixes to invalidate.
#[derive(Default)]
pub struct Changes {}

impl Changes {
    /// An insert has no old row, and a delete no new one.
    pub fn row(&mut self, _rule: &Rule, _old: Option<&[Value<'_>]>, _new: Option<&[Value<'_>]>) {
        todo!()
    }

    /// Any row of the table may have changed.
    pub fn doubt(&mut self, _rule: &Rule, _why: &str) {
        todo!()
    }

    pub fn append(&mut self, _other: Self) {
        todo!()
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        todo!()
    }
}

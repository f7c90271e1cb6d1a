//! Events of rows. The columns that no rule needs are stepped over, and not decoded.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::bytes::{Bitmap, Bytes};
use super::cascade::Change;
use super::catalog::{self, Catalog, TableName};
use super::column::Decoder;
use super::payload::inflate;
use super::stream::kind;
use super::table_map::{self, Column, Size};
use crate::rules::{Changes, Rule};
use crate::value::{Kind, Value};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operation {
    Insert,
    Update,
    Delete,
}

/// How an event of rows is laid out.
#[derive(Clone, Copy)]
pub struct Layout {
    operation: Operation,
    has_extra: bool,
    is_compressed: bool,
    has_partial_json: bool,
}

impl Layout {
    pub fn of(event: u8) -> Option<Self> {
        let operation = match event {
            kind::WRITE | kind::WRITE_V1 | kind::COMPRESSED_WRITE_V1 => Operation::Insert,
            kind::UPDATE | kind::UPDATE_V1 | kind::COMPRESSED_UPDATE_V1 | kind::PARTIAL_UPDATE => Operation::Update,
            kind::DELETE | kind::DELETE_V1 | kind::COMPRESSED_DELETE_V1 => Operation::Delete,
            _ => return None,
        };
        Some(Self {
            operation,
            has_extra: (kind::WRITE..=kind::PARTIAL_UPDATE).contains(&event),
            is_compressed: event >= kind::COMPRESSED_WRITE_V1,
            has_partial_json: event == kind::PARTIAL_UPDATE,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Cell<'a> {
    /// The image leaves it out.
    Missing,
    Null,
    Bytes(&'a [u8]),
}

/// A rule, with the index and decoder of each column that it needs, if that column can serve it.
struct Reader {
    rule: usize,
    columns: Vec<Option<(usize, Decoder)>>,
}

/// The rules that are purged when an update changes one of these columns, or any if they are not known.
struct UpdateCascade {
    columns: Option<Vec<usize>>,
    rules: Vec<usize>,
}

/// What to do with the rows of a table that matters.
pub struct Table {
    columns: Option<Vec<Column>>,
    readers: Vec<Reader>,
    on_delete: Vec<usize>,
    on_update: Vec<UpdateCascade>,
    /// Every rule that its rows may concern.
    pub rules: BTreeSet<usize>,
}

impl Table {
    /// `map` is the table map, after the name.
    pub fn new(name: &TableName, map: Bytes<'_>, rules: &[Rule], catalog: &Catalog, is_mariadb: bool) -> Self {
        let columns = table_map::columns(map, &catalog.collations, is_mariadb);
        let known = columns.as_deref().unwrap_or_default();
        let find = |name: &str| known.iter().position(|column| column.name == name.to_lowercase());

        let reader = |rule: usize| {
            let column = |(index, column): (usize, &String)| {
                let found = find(column)?;
                let decoder = match (&known[found].decoder, catalog.column(name, column)) {
                    (_, Some(now)) if now.is_generated || now.kind == Kind::Other => return None,
                    // MariaDB logs a UUID as BINARY(16).
                    (Decoder::Binary { .. }, Some(now)) if now.kind == Kind::Uuid => Decoder::Uuid,
                    (decoder, _) => decoder.clone(),
                };
                rules[rule].check_column(index, decoder.kind(), "").is_none().then_some((found, decoder))
            };
            Reader { rule, columns: rules[rule].columns.iter().enumerate().map(column).collect() }
        };
        let readers = catalog.rules_of(name).map(reader).collect();

        let on_delete = catalog.rules_below(name, Change::Delete);
        let mut on_update: Vec<_> = (catalog.foreign_keys.iter().filter(|key| key.parent == *name))
            .map(|key| UpdateCascade {
                columns: key.parent_columns.iter().map(|column| find(column)).collect(),
                rules: catalog.rules_below(name, Change::Update(&key.parent_columns)),
            })
            .collect();
        if let Some(catalog::Table::Logged { is_versioned: true, .. }) = catalog.tables.get(name) {
            let columns = find("row_end").map(|column| vec![column]);
            on_update.push(UpdateCascade { columns, rules: on_delete.clone() });
        }
        on_update.retain(|cascade| !cascade.rules.is_empty());
        Self { columns, readers, on_delete, on_update, rules: catalog.rules_near([name]) }
    }

    /// Whether such an event can invalidate anything.
    pub fn minds(&self, layout: Layout) -> bool {
        !self.readers.is_empty()
            || match layout.operation {
                Operation::Insert => false,
                Operation::Update => !self.on_update.is_empty(),
                Operation::Delete => !self.on_delete.is_empty(),
            }
    }

    /// `data` is the event, after the table's id.
    pub fn apply(&self, layout: Layout, data: Bytes<'_>, rules: &[Rule], changes: &mut Changes) {
        if layout.operation == Operation::Delete {
            self.on_delete.iter().for_each(|&rule| changes.doubt(&rules[rule], CASCADE));
        }
        if self.read(layout, data, rules, changes).is_none() {
            self.rules.iter().for_each(|&rule| changes.doubt(&rules[rule], "rows that could not be read"));
        }
    }

    fn read<'a>(&'a self, layout: Layout, mut data: Bytes<'a>, rules: &[Rule], changes: &mut Changes) -> Option<()> {
        let columns = self.columns.as_deref()?;
        if layout.has_extra {
            let length = data.integer(2)? as usize;
            data.take(length.checked_sub(2)?)?;
        }
        data.packed().filter(|&count| count == columns.len())?;
        let (has_old, has_new) = (layout.operation != Operation::Insert, layout.operation != Operation::Delete);
        let mut old = if has_old { Some(Image::new(&mut data, columns)?) } else { None };
        let mut new = if has_new { Some(Image::new(&mut data, columns)?) } else { None };
        let rows = if layout.is_compressed { Cow::Owned(inflate(data.0)?) } else { Cow::Borrowed(data.0) };
        let mut rows = Bytes(&rows);

        let (mut old_values, mut new_values) = (Vec::new(), Vec::new());
        let mut cascades: Vec<_> = self.on_update.iter().filter(|_| has_old && has_new).collect();
        // An insert of nothing but defaults may be a row of no bytes.
        loop {
            let left = rows.0.len();
            if let Some(old) = &mut old {
                old.read(&mut rows, None)?;
            }
            if let Some(new) = &mut new {
                if layout.has_partial_json && rows.packed()? & 1 == 1 {
                    rows.bitmap(columns.iter().filter(|column| column.is_json()).count())?;
                }
                new.read(&mut rows, old.as_ref())?;
            }
            for reader in &self.readers {
                let old = old.as_ref().map(|old| old.values(reader, &mut old_values));
                let new = new.as_ref().map(|new| new.values(reader, &mut new_values));
                changes.row(&rules[reader.rule], old, new);
            }
            if let (Some(old), Some(new)) = (&old, &new) {
                let is_changed = |&column: &usize| old.cells[column] != new.cells[column];
                let fires =
                    |cascade: &mut &UpdateCascade| cascade.columns.as_ref().is_none_or(|c| c.iter().any(is_changed));
                for cascade in cascades.extract_if(.., fires) {
                    cascade.rules.iter().for_each(|&rule| changes.doubt(&rules[rule], CASCADE));
                }
            }
            if rows.is_empty() || rows.0.len() == left {
                return rows.is_empty().then_some(());
            }
        }
    }
}

const CASCADE: &str = "a foreign key's cascade";

/// One side of a row: before or after.
struct Image<'a> {
    columns: &'a [Column],
    present: Bitmap<'a>,
    present_count: usize,
    cells: Vec<Cell<'a>>,
}

impl<'a> Image<'a> {
    fn new<'d: 'a>(data: &mut Bytes<'d>, columns: &'a [Column]) -> Option<Self> {
        let present = data.bitmap(columns.len())?;
        let present_count = (0..columns.len()).filter(|&column| present.has(column)).count();
        Some(Self { columns, present, present_count, cells: vec![Cell::Missing; columns.len()] })
    }

    /// What an update leaves out of the new row is as it was in the old.
    fn read(&mut self, rows: &mut Bytes<'a>, old: Option<&Self>) -> Option<()> {
        let nulls = rows.bitmap(self.present_count)?;
        let mut seen = 0;
        for (index, (column, cell)) in self.columns.iter().zip(&mut self.cells).enumerate() {
            if !self.present.has(index) {
                *cell = old.map_or(Cell::Missing, |old| old.cells[index]);
                continue;
            }
            *cell = match column.size {
                _ if nulls.has(seen) => Cell::Null,
                Size::Fixed(length) => Cell::Bytes(rows.take(length)?),
                Size::Prefixed(width) => {
                    let length = rows.integer(width)?;
                    Cell::Bytes(rows.take(length as usize)?)
                }
            };
            seen += 1;
        }
        Some(())
    }

    fn values<'v>(&self, reader: &'a Reader, values: &'v mut Vec<Value<'a>>) -> &'v [Value<'a>] {
        let value = |column: &'a Option<(usize, Decoder)>| {
            let (index, decoder) = column.as_ref()?;
            match self.cells[*index] {
                Cell::Missing => None,
                Cell::Null => Some(Value::Null),
                Cell::Bytes(bytes) => decoder.decode(bytes),
            }
        };
        values.clear();
        values.extend(reader.columns.iter().map(|column| value(column).unwrap_or(Value::Unknown)));
        values
    }
}

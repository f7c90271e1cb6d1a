//! Picks the values that a rule needs out of a change's rows.

use std::borrow::Cow;

use super::catalog::{Column, Table};
use super::pgoutput::{Attribute, Cell, Images, Tuple};
use super::types;
use crate::rules::{Changes, Rule};
use crate::value::{Kind, Value};

/// Where a rule's columns are in the rows of one relation.
pub struct Layout {
    /// None for a column that these rows lack or have with another type, as before an ALTER, or that does not fit the rule.
    places: Vec<Option<Place>>,
}

struct Place {
    index: usize,
    kind: Kind,
    is_identity: bool,
    is_padded: bool,
}

impl Layout {
    pub fn new(rule: &Rule, table: &Table, attributes: &[Attribute]) -> Self {
        let place = |(at, name): (usize, &String)| {
            let &Column { type_oid, kind, is_padded, .. } =
                table.column(name).filter(|it| rule.check_column(at, it.kind, "").is_none())?;
            let index = attributes.iter().position(|it| it.name == name.as_bytes() && it.type_oid == type_oid)?;
            Some(Place { index, kind, is_identity: attributes[index].is_identity, is_padded })
        };
        Self { places: rule.columns.iter().enumerate().map(place).collect() }
    }

    pub fn add(&self, rule: &Rule, images: &Images<'_>, changes: &mut Changes) {
        let count = self.places.len();
        let mut few = [const { Value::Unknown }; 8];
        let mut many = Vec::new();
        let values = few.get_mut(..2 * count).unwrap_or_else(|| {
            many.resize(2 * count, Value::Unknown);
            &mut many
        });
        for (at, place) in self.places.iter().enumerate() {
            if let Some(place) = place {
                (values[at], values[count + at]) = place.read(images);
            }
        }
        let mut add = |values: &[Value<'_>]| {
            let (old, new) = values.split_at(count);
            changes.row(rule, (!images.is_insert).then_some(old), images.new.map(|_| new));
        };
        add(values);
        let mut was_padded = false;
        for (value, place) in values.iter_mut().zip(self.places.iter().cycle()) {
            was_padded |= place.as_ref().is_some_and(|place| place.is_padded) && unpad(value);
        }
        if was_padded {
            add(values);
        }
    }
}

/// A `char(n)` is found with or without its padding, so a client may have either in a key. It says if there was any.
pub fn unpad(value: &mut Value<'_>) -> bool {
    let Value::Text(Cow::Borrowed(text)) = value else { return false };
    let was_padded = text.ends_with(' ');
    *text = text.trim_end_matches(' ');
    was_padded
}

impl Place {
    /// The old value and the new, each filled in from the other row where the log leaves it out as unchanged.
    fn read<'a>(&self, images: &Images<'a>) -> (Value<'a>, Value<'a>) {
        let cell = |tuple: Option<Tuple<'a>>| tuple?.cell(self.index);
        let new = cell(images.new);
        let old = if self.is_identity && !images.is_insert { cell(images.old).or(new) } else { None };
        let new = if matches!(new, Some(Cell::Unchanged)) { old } else { new };
        (self.decode(old), self.decode(new))
    }

    fn decode<'a>(&self, cell: Option<Cell<'a>>) -> Value<'a> {
        match cell {
            Some(Cell::Text(text)) => types::decode(self.kind, text),
            Some(Cell::Null) => Value::Null,
            Some(Cell::Unchanged) | None => Value::Unknown,
        }
    }
}

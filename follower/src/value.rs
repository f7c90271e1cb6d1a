//! Columns and their values, as every database's are put into keys.

use std::borrow::Cow;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Integer,
    Boolean,
    /// Enums too.
    Text(Folding),
    Binary,
    /// A type of the database's own, and not a binary column that holds one.
    Uuid,
    Decimal,
    Date,
    Time,
    DateTime,
    /// Floats, JSON, arrays and all else that has no one way to be written.
    Other,
}

/// The differences in spelling that the database overlooks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Folding {
    None,
    Case,
    /// And perhaps case.
    Accents,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    Null,
    Integer(i128),
    Boolean(bool),
    Text(Cow<'a, str>),
    /// With the trailing zero bytes of a fixed length.
    Binary(Cow<'a, [u8]>),
    Uuid([u8; 16]),
    /// As SQL writes it, with the column's scale.
    Decimal(Cow<'a, str>),
    Date(jiff::civil::Date),
    Time(jiff::civil::Time),
    /// In UTC, if the column has a zone.
    DateTime(jiff::civil::DateTime),
    /// The log leaves it out, or it cannot be read. Whatever needs it is purged.
    Unknown,
}

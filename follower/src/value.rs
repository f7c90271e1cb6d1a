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

impl<'a> Value<'a> {
    /// Reads the text that every database writes alike. It gives none for what no key can hold, such as `infinity`,
    /// `NaN`, a zero date or a year BC, nor for booleans and binaries, which each writes in its own way.
    pub fn parse(kind: Kind, text: &'a str) -> Option<Self> {
        Some(match kind {
            Kind::Integer => Self::Integer(text.parse().ok()?),
            Kind::Text(_) => Self::Text(Cow::Borrowed(text)),
            Kind::Uuid => Self::Uuid(uuid::Uuid::try_parse(text).ok()?.into_bytes()),
            Kind::Decimal if text.ends_with(|last: char| last.is_ascii_digit()) => {
                // MySQL's ZEROFILL pads it.
                let zeros = text.as_bytes().windows(2).take_while(|pair| pair[0] == b'0' && pair[1] != b'.').count();
                Self::Decimal(Cow::Borrowed(&text[zeros..]))
            }
            Kind::Date => Self::Date(text.parse().ok()?),
            Kind::Time => Self::Time(text.parse().ok()?),
            Kind::DateTime => Self::DateTime(text.strip_suffix("+00").unwrap_or(text).parse().ok()?),
            Kind::Boolean | Kind::Binary | Kind::Decimal | Kind::Other => return None,
        })
    }
}

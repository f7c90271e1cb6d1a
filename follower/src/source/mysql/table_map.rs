//! The event that comes before a statement's rows, and describes their table as it was then.

use super::bytes::Bytes;
use super::catalog::TableName;
use super::charset::{Charset, Collation, Collations};
use super::column::{Decoder, decimal_length};

const TINY: u8 = 1;
const SHORT: u8 = 2;
const LONG: u8 = 3;
const FLOAT: u8 = 4;
const DOUBLE: u8 = 5;
const LONGLONG: u8 = 8;
const INT24: u8 = 9;
const DATE: u8 = 10;
const YEAR: u8 = 13;
const VARCHAR: u8 = 15;
const BIT: u8 = 16;
const TIMESTAMP: u8 = 17;
const DATETIME: u8 = 18;
const TIME: u8 = 19;
const COMPRESSED_BLOB: u8 = 140;
const COMPRESSED_VARCHAR: u8 = 141;
const VECTOR: u8 = 242;
const JSON: u8 = 245;
const DECIMAL: u8 = 246;
const ENUM: u8 = 247;
const SET: u8 = 248;
const BLOB: u8 = 252;
const STRING: u8 = 254;
const GEOMETRY: u8 = 255;

/// How many bytes a value takes.
#[derive(Clone, Copy)]
pub enum Size {
    Fixed(usize),
    /// Its length comes first, in this many bytes.
    Prefixed(usize),
}

pub struct Column {
    /// In lower case. It is empty unless `binlog_row_metadata` was FULL.
    pub name: String,
    pub size: Size,
    pub decoder: Decoder,
    code: u8,
    /// Of a CHAR or BINARY.
    fixed_length: usize,
}

impl Column {
    pub fn is_json(&self) -> bool {
        self.code == JSON
    }
}

/// The number by which a table map or an event of rows names its table.
pub fn table_id(data: &mut Bytes<'_>) -> Option<u64> {
    let id = data.integer(6)?;
    data.take(2)?;
    Some(id)
}

pub fn table_name(data: &mut Bytes<'_>) -> Option<TableName> {
    let mut name = || {
        let name = String::from_utf8_lossy(data.counted()?).into();
        data.take(1).map(|_| name)
    };
    Some(TableName { database: name()?, table: name()? })
}

/// It gives none if a column has a type whose size is not known.
pub fn columns(mut data: Bytes<'_>, collations: &Collations, is_mariadb: bool) -> Option<Vec<Column>> {
    let codes = data.counted()?;
    let mut details = Bytes(data.counted()?);
    let mut columns: Vec<_> = codes.iter().map(|&code| column(code, &mut details)).collect::<Option<_>>()?;
    data.bitmap(columns.len())?;

    const SIGNS: u8 = 1;
    const USUAL_COLLATION: u8 = 2;
    const COLLATIONS: u8 = 3;
    const NAMES: u8 = 4;
    const ENUM_LABELS: u8 = 6;
    const USUAL_ENUM_COLLATION: u8 = 10;
    const ENUM_COLLATIONS: u8 = 11;
    let mut labels = None;
    let mut enum_collations = Vec::new();
    while let Some(field) = data.byte() {
        let mut value = Bytes(data.counted()?);
        match field {
            SIGNS => set_signs(&mut columns, value.0)?,
            USUAL_COLLATION | COLLATIONS => {
                let has_collation = |code| match code {
                    VARCHAR | STRING | BLOB | COMPRESSED_BLOB | COMPRESSED_VARCHAR | VECTOR => true,
                    code => code == GEOMETRY && is_mariadb,
                };
                let texts: Vec<_> = columns.iter_mut().filter(|column| has_collation(column.code)).collect();
                let ids = collation_ids(value, field == USUAL_COLLATION, texts.len())?;
                texts.into_iter().zip(ids).for_each(|(column, id)| set_collation(column, collations.get(id)));
            }
            NAMES => {
                for column in &mut columns {
                    column.name = String::from_utf8_lossy(value.counted()?).to_lowercase();
                }
            }
            ENUM_LABELS => labels = Some(value),
            USUAL_ENUM_COLLATION | ENUM_COLLATIONS => {
                let count = columns.iter().filter(|column| matches!(column.code, ENUM | SET)).count();
                enum_collations = collation_ids(value, field == USUAL_ENUM_COLLATION, count)?;
            }
            _ => {}
        }
    }
    let enums = columns.iter_mut().filter(|column| matches!(column.code, ENUM | SET)).zip(enum_collations);
    for (column, id) in enums.filter(|(column, _)| column.code == ENUM) {
        let labels = labels.as_mut()?;
        let raw: Vec<_> = (0..labels.packed()?).map(|_| labels.counted()).collect::<Option<_>>()?;
        column.decoder = enum_decoder(&raw, collations.get(id)).unwrap_or(Decoder::None);
    }
    Some(columns)
}

fn column(mut code: u8, details: &mut Bytes<'_>) -> Option<Column> {
    let mut detail = || details.byte().map(usize::from);
    let prefixed = |max_length: usize| Size::Prefixed(if max_length > 255 { 2 } else { 1 });
    let mut with_fraction =
        |whole: usize| Some(Size::Fixed(whole + detail().filter(|&digits| digits <= 6)?.div_ceil(2)));
    let mut fixed_length = 0;
    // Integers and texts get their decoders with their signs and collations.
    let (size, decoder) = match code {
        TINY => (Size::Fixed(1), Decoder::None),
        SHORT => (Size::Fixed(2), Decoder::None),
        INT24 => (Size::Fixed(3), Decoder::None),
        LONG => (Size::Fixed(4), Decoder::None),
        LONGLONG => (Size::Fixed(8), Decoder::None),
        YEAR => (Size::Fixed(1), Decoder::Year),
        DATE => (Size::Fixed(3), Decoder::Date),
        TIME => (with_fraction(3)?, Decoder::Time),
        TIMESTAMP => (with_fraction(4)?, Decoder::Timestamp),
        DATETIME => (with_fraction(5)?, Decoder::DateTime),
        FLOAT | DOUBLE => (Size::Fixed(detail()?), Decoder::None),
        BLOB | COMPRESSED_BLOB | JSON | GEOMETRY | VECTOR => (Size::Prefixed(detail()?), Decoder::None),
        VARCHAR | COMPRESSED_VARCHAR => (prefixed(detail()? | detail()? << 8), Decoder::None),
        BIT => {
            let bits = detail()? + 8 * detail()?;
            (Size::Fixed(bits.div_ceil(8)), if bits == 1 { Decoder::Bit } else { Decoder::None })
        }
        DECIMAL => {
            let (precision, scale) = (detail()?, detail()?);
            let whole = precision.checked_sub(scale)?;
            (Size::Fixed(decimal_length(whole) + decimal_length(scale)), Decoder::Decimal { whole, scale })
        }
        STRING => {
            // The real type, but for two bits that hold the top of the length, inverted.
            let (real, length) = (detail()?, detail()?);
            code = real as u8 | 0x30;
            fixed_length = length | (!real & 0x30) << 4;
            (if code == STRING { prefixed(fixed_length) } else { Size::Fixed(length) }, Decoder::None)
        }
        _ => return None,
    };
    Some(Column { name: String::new(), size, decoder, code, fixed_length })
}

fn set_signs(columns: &mut [Column], bits: &[u8]) -> Option<()> {
    let is_integer = |code| matches!(code, TINY | SHORT | INT24 | LONG | LONGLONG);
    let is_number = |code| is_integer(code) || matches!(code, YEAR | FLOAT | DOUBLE | DECIMAL);
    for (index, column) in columns.iter_mut().filter(|column| is_number(column.code)).enumerate() {
        if is_integer(column.code) {
            let is_unsigned = bits.get(index / 8)? << (index % 8) & 0x80 != 0;
            column.decoder = if is_unsigned { Decoder::Unsigned } else { Decoder::Signed };
        }
    }
    Some(())
}

/// Either one for each column, or the usual one and then the exceptions.
fn collation_ids(mut value: Bytes<'_>, has_usual: bool, count: usize) -> Option<Vec<usize>> {
    if !has_usual {
        return (0..count).map(|_| value.packed()).collect::<Option<_>>().filter(|_| value.is_empty());
    }
    let mut ids = vec![value.packed()?; count];
    while !value.is_empty() {
        let index = value.packed()?;
        *ids.get_mut(index)? = value.packed()?;
    }
    Some(ids)
}

fn set_collation(column: &mut Column, collation: Option<Collation>) {
    column.decoder = match (column.code, collation) {
        (VARCHAR | STRING | BLOB, Some(collation)) if collation.charset == Charset::Binary => {
            Decoder::Binary { fixed_length: column.fixed_length }
        }
        (VARCHAR | STRING | BLOB, Some(collation)) => Decoder::Text(collation),
        _ => Decoder::None,
    };
}

fn enum_decoder(labels: &[&[u8]], collation: Option<Collation>) -> Option<Decoder> {
    let Collation { charset, folding } = collation?;
    let labels = labels.iter().map(|label| charset.decode(label).map(String::from)).collect::<Option<_>>()?;
    Some(Decoder::Enum { labels, folding })
}

//! A column's value, from its bytes in a row.

use std::borrow::Cow;
use std::fmt::Write;

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;

use super::bytes::{Bytes, big_endian, little_endian};
use super::charset::Collation;
use crate::value::{Folding, Kind, Value};

#[derive(Clone)]
pub enum Decoder {
    Signed,
    Unsigned,
    Year,
    Bit,
    Text(Collation),
    Enum {
        labels: Vec<String>,
        folding: Folding,
    },
    /// The log leaves out the zero bytes at the end of a fixed length.
    Binary {
        fixed_length: usize,
    },
    Uuid,
    Decimal {
        whole: usize,
        scale: usize,
    },
    Date,
    Time,
    DateTime,
    Timestamp,
    None,
}

impl Decoder {
    pub fn kind(&self) -> Kind {
        match *self {
            Self::Signed | Self::Unsigned | Self::Year => Kind::Integer,
            Self::Bit => Kind::Boolean,
            Self::Text(Collation { folding, .. }) | Self::Enum { folding, .. } => Kind::Text(folding),
            Self::Binary { .. } => Kind::Binary,
            Self::Uuid => Kind::Uuid,
            Self::Decimal { .. } => Kind::Decimal,
            Self::Date => Kind::Date,
            Self::Time => Kind::Time,
            Self::DateTime | Self::Timestamp => Kind::DateTime,
            Self::None => Kind::Other,
        }
    }

    /// It has none for what no key can be made of, such as a zero date or a negative time.
    pub fn decode<'a>(&'a self, bytes: &'a [u8]) -> Option<Value<'a>> {
        Some(match self {
            Self::Signed => {
                let unused = 64 - 8 * bytes.len();
                Value::Integer(((little_endian(bytes) << unused) as i64 >> unused).into())
            }
            Self::Unsigned => Value::Integer(little_endian(bytes).into()),
            Self::Year => Value::Integer(if bytes[0] == 0 { 0 } else { 1900 + i128::from(bytes[0]) }),
            Self::Bit => Value::Boolean(bytes[0] != 0),
            Self::Text(collation) => Value::Text(collation.charset.decode(bytes)?),
            Self::Enum { labels, .. } => Value::Text(match little_endian(bytes) as usize {
                0 => "".into(),
                number => labels.get(number - 1)?.into(),
            }),
            Self::Binary { fixed_length } => Value::Binary(pad(bytes, *fixed_length)),
            Self::Uuid => {
                let mut uuid = [0; 16];
                uuid.get_mut(..bytes.len())?.copy_from_slice(bytes);
                Value::Uuid(uuid)
            }
            Self::Decimal { whole, scale } => Value::Decimal(decimal(bytes, *whole, *scale)?.into()),
            Self::Date => {
                let bits = little_endian(bytes);
                Value::Date(Date::new((bits >> 9) as i16, (bits >> 5 & 15) as i8, (bits & 31) as i8).ok()?)
            }
            Self::Time => {
                let bits = big_endian(&bytes[..3]).checked_sub(1 << 23)?;
                Value::Time(time(bits, &bytes[3..])?)
            }
            Self::DateTime => {
                let bits = big_endian(&bytes[..5]).checked_sub(1 << 39)?;
                let months = bits >> 22;
                let date = Date::new((months / 13) as i16, (months % 13) as i8, (bits >> 17 & 31) as i8).ok()?;
                Value::DateTime(DateTime::from_parts(date, time(bits & 0x1_ffff, &bytes[5..])?))
            }
            Self::Timestamp => {
                let seconds = Some(big_endian(&bytes[..4])).filter(|&seconds| seconds != 0)?;
                let instant = jiff::Timestamp::new(seconds as i64, nanoseconds(&bytes[4..])?).ok()?;
                Value::DateTime(TimeZone::UTC.to_datetime(instant))
            }
            Self::None => return None,
        })
    }
}

fn pad(bytes: &[u8], length: usize) -> Cow<'_, [u8]> {
    let mut bytes = Cow::Borrowed(bytes);
    if bytes.len() < length {
        bytes.to_mut().resize(length, 0);
    }
    bytes
}

fn time(bits: u64, fraction: &[u8]) -> Option<Time> {
    Time::new((bits >> 12).try_into().ok()?, (bits >> 6 & 63) as i8, (bits & 63) as i8, nanoseconds(fraction)?).ok()
}

/// Each byte of a fraction adds two digits.
fn nanoseconds(fraction: &[u8]) -> Option<i32> {
    (big_endian(fraction) * 10_u64.pow(9 - 2 * fraction.len() as u32)).try_into().ok()
}

/// The bytes that this many digits of a decimal take: four for each nine, and fewer for the rest.
pub fn decimal_length(digits: usize) -> usize {
    digits / 9 * 4 + (digits % 9).div_ceil(2)
}

/// The first bit is set unless it is negative, and then all the others are inverted.
fn decimal(bytes: &[u8], whole: usize, scale: usize) -> Option<String> {
    let is_negative = bytes.first()? & 0x80 == 0;
    let mut plain: Vec<u8> = bytes.iter().map(|&byte| if is_negative { !byte } else { byte }).collect();
    plain[0] &= 0x7f;
    let mut plain = Bytes(&plain);
    let mut digits = String::new();
    let groups = [whole % 9].into_iter().chain(std::iter::repeat_n(9, whole / 9 + scale / 9)).chain([scale % 9]);
    for width in groups.filter(|&width| width > 0) {
        write!(digits, "{:0width$}", big_endian(plain.take(decimal_length(width))?)).ok()?;
    }
    let (whole, fraction) = digits.split_at_checked(whole)?;
    let whole = Some(whole.trim_start_matches('0')).filter(|whole| !whole.is_empty()).unwrap_or("0");
    let (sign, point) = (if is_negative { "-" } else { "" }, if scale > 0 { "." } else { "" });
    Some(format!("{sign}{whole}{point}{fraction}"))
}

//! PostgreSQL's types, and how their values read as text.

use tokio_postgres::types::Type;

use crate::value::{Folding, Kind, Value};

/// Values are then written as `decode` expects, whatever the defaults.
pub const SETTINGS: &str = "SET TimeZone = 'UTC'; SET DateStyle = 'ISO'; SET bytea_output = 'hex'";

/// The kind of a type that is not a domain, an enum or `citext`.
pub fn kind_of(oid: u32, is_nondeterministic: bool) -> Kind {
    match Type::from_oid(oid) {
        Some(Type::INT2 | Type::INT4 | Type::INT8 | Type::OID) => Kind::Integer,
        Some(Type::BOOL) => Kind::Boolean,
        Some(Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME) => {
            Kind::Text(if is_nondeterministic { Folding::Accents } else { Folding::None })
        }
        Some(Type::BYTEA) => Kind::Binary,
        Some(Type::UUID) => Kind::Uuid,
        Some(Type::NUMERIC) => Kind::Decimal,
        Some(Type::DATE) => Kind::Date,
        Some(Type::TIME) => Kind::Time,
        Some(Type::TIMESTAMP | Type::TIMESTAMPTZ) => Kind::DateTime,
        _ => Kind::Other,
    }
}

/// What no key can hold, such as `infinity`, `NaN` or a year BC, is unknown.
pub fn decode(kind: Kind, text: &[u8]) -> Value<'_> {
    str::from_utf8(text).ok().and_then(|text| parse(kind, text)).unwrap_or(Value::Unknown)
}

fn parse(kind: Kind, text: &str) -> Option<Value<'_>> {
    match kind {
        Kind::Boolean => Some(Value::Boolean(text == "t")),
        Kind::Binary => Some(Value::Binary(hex(text.strip_prefix("\\x")?).collect::<Option<_>>()?)),
        kind => Value::parse(kind, text),
    }
}

fn hex(digits: &str) -> impl Iterator<Item = Option<u8>> {
    (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok())
}

//! How one column is written: what follows the colon in `{id:uuid}`.

use std::borrow::Cow;

use anyhow::{Context, Result, bail, ensure};
use jiff::civil::{self, DateTime};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::Offset;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;
use uuid::Uuid;

use super::{hex, python};
use crate::value::{Folding, Kind, Value};

#[derive(Default)]
pub struct Format {
    spelling: Option<Spelling>,
    case: Option<Case>,
    is_exact: bool,
    is_unaccented: bool,
    is_python: bool,
    null: Option<String>,
    pub skips_null: bool,
}

enum Spelling {
    Uuid,
    /// As MySQL's `UUID_TO_BIN(uuid, 1)` stores it.
    SwappedUuid,
    Hex,
    Raw,
    Bool,
    Int,
    Padded(usize),
    Decimal,
    Trimmed,
    Iso,
    /// The `toString` of `java.time`.
    Java,
    Epoch,
    EpochMs,
    Pattern(String),
}

#[derive(Clone, Copy)]
enum Case {
    Lower,
    Upper,
}

const NAMES: &str = "uuid, uuid-swapped, hex, raw, bool, int, 08d, decimal, trimmed, iso, java, epoch, epoch-ms, \
                     a pattern such as %Y-%m-%d, lower, upper, unaccented, exact, python, null=TEXT and skip-null";

impl Format {
    /// Names with colons between them. A time pattern may have colons itself, so it comes last.
    pub fn parse(text: &str) -> Result<Self> {
        let mut format = Self::default();
        let mut rest = text;
        while !rest.is_empty() {
            let (word, after) = rest.split_once(':').filter(|_| !rest.starts_with('%')).unwrap_or((rest, ""));
            format.add(word.trim())?;
            rest = after.trim_start();
        }
        Ok(format)
    }

    fn add(&mut self, word: &str) -> Result<()> {
        let is_repeated = match word.to_ascii_lowercase().replace('_', "-").as_str() {
            "lower" => self.case.replace(Case::Lower).is_some(),
            "upper" => self.case.replace(Case::Upper).is_some(),
            "exact" => std::mem::replace(&mut self.is_exact, true),
            "unaccented" => std::mem::replace(&mut self.is_unaccented, true),
            "python" => std::mem::replace(&mut self.is_python, true),
            "skip-null" => std::mem::replace(&mut self.skips_null, true) || self.null.is_some(),
            name if name.starts_with("null=") => self.null.replace(word[5..].to_owned()).is_some() || self.skips_null,
            name => self.spelling.replace(Spelling::parse(name, word)?).is_some(),
        };
        ensure!(!is_repeated, "has the format `{word}` after another of its kind");
        Ok(())
    }

    /// Why it will not do for such a column, and what would.
    pub fn misfit(&self, column: &str, kind: Kind) -> Option<(&'static str, String)> {
        use Spelling::*;
        let (fits, choices): (_, &[_]) = match (kind, &self.spelling) {
            (Kind::Other, _) => {
                return Some((
                    "has no one way to be written in a key",
                    "use another column, or a fixed tag with `under`".into(),
                ));
            }
            (Kind::Text(Folding::Accents), None) if !(self.is_exact || self.is_unaccented && self.case.is_some()) => {
                return Some((
                    "is case-insensitive and ignores accents, so one row can be cached under many keys",
                    format!(
                        "write {{{column}:lower:unaccented}} if the application folds both, {{{column}:lower:exact}} \
                         if it folds the case and never looks a row up by other accents than it has, or \
                         {{{column}:exact}} if it always spells it as stored"
                    ),
                ));
            }
            (Kind::Text(Folding::Case), None) if self.case.is_none() && !self.is_exact => {
                return Some((
                    "is case-insensitive, so one row can be cached under many keys",
                    format!(
                        "write {{{column}:lower}} or {{{column}:upper}}, as the application folds it, or \
                         {{{column}:exact}} if it always spells it as stored"
                    ),
                ));
            }
            (Kind::Text(_), spelling) => (matches!(spelling, None | Some(Uuid)), &["", ":uuid"]),
            (Kind::Integer, spelling) => (matches!(spelling, None | Some(Int | Bool | Padded(_))), &["", ":bool"]),
            (Kind::Boolean, spelling) => (matches!(spelling, None | Some(Int | Bool)), &["", ":int"]),
            (Kind::Uuid, spelling) => (matches!(spelling, None | Some(Uuid | Hex | Raw)), &["", ":hex"]),
            (_, None) if self.is_python => return None,
            (Kind::Binary, spelling) => {
                (matches!(spelling, Some(Uuid | SwappedUuid | Hex | Raw)), &[":uuid", ":uuid-swapped", ":hex", ":raw"])
            }
            (Kind::Decimal, spelling) => (matches!(spelling, Some(Decimal | Trimmed)), &[":decimal", ":trimmed"]),
            (Kind::Date, spelling) => {
                (self.writes_time(spelling, Value::Date(civil::Date::ZERO)), &[":iso", ":%Y%m%d"])
            }
            (Kind::Time, spelling) => (self.writes_time(spelling, Value::Time(civil::Time::MIN)), &[":iso", ":%H:%M"]),
            (Kind::DateTime, spelling) => {
                (self.writes_time(spelling, Value::DateTime(DateTime::ZERO)), &[":iso", ":epoch", ":%Y-%m-%d %H:%M"])
            }
        };
        let problem = if self.spelling.is_some() { "cannot be written in that format" } else { "needs a format" };
        let choices = Vec::from_iter(choices.iter().map(|choice| format!("{{{column}{choice}}}")));
        (!fits).then(|| (problem, format!("write {}", choices.join(" or "))))
    }

    fn writes_time(&self, spelling: &Option<Spelling>, sample: Value<'_>) -> bool {
        spelling.as_ref().is_some_and(|spelling| spelling.spell(&sample).is_some())
    }

    /// `after` is the template's text that follows. Gives `None` if the value does not fit.
    pub fn write(&self, value: &Value<'_>, after: &str, out: &mut Vec<u8>) -> Option<()> {
        let mut digits = itoa::Buffer::new();
        let mut text: Cow<'_, str> = match (value, &self.spelling) {
            (Value::Null, _) if self.null.is_some() || !self.is_python => {
                out.extend(self.null.as_deref().unwrap_or("null").as_bytes());
                return Some(());
            }
            (Value::Integer(number), None) => digits.format(*number).into(),
            (Value::Text(text), None) => text.as_ref().into(),
            (Value::Uuid(_), None) => Spelling::Uuid.spell(value)?.into(),
            (Value::Null, _) | (_, None) if self.is_python => return python::write_literal(value, after, out),
            (Value::Integer(number), Some(Spelling::Bool)) if self.is_python => {
                return python::write_literal(&Value::Boolean(*number != 0), after, out);
            }
            (Value::Boolean(_), Some(Spelling::Bool)) if self.is_python => {
                return python::write_literal(value, after, out);
            }
            (Value::Boolean(_), None) => Spelling::Bool.spell(value)?.into(),
            (_, Some(Spelling::Raw)) => match str::from_utf8(bytes_of(value)?) {
                Ok(text) => text.into(),
                Err(_) => {
                    out.extend(bytes_of(value)?);
                    return Some(());
                }
            },
            (_, spelling) => spelling.as_ref()?.spell(value)?.into(),
        };
        match self.case {
            Some(Case::Lower) => text = text.to_lowercase().into(),
            Some(Case::Upper) => text = text.to_uppercase().into(),
            None => {}
        }
        if self.is_unaccented {
            text = text.nfd().filter(|letter| !is_combining_mark(*letter)).nfc().collect();
        }
        if self.is_python {
            python::write_escaped(&text, after, out);
        } else {
            out.extend(text.as_bytes());
        }
        Some(())
    }
}

impl Spelling {
    fn parse(name: &str, as_typed: &str) -> Result<Self> {
        let width = name.strip_prefix('0').and_then(|width| width.strip_suffix('d')?.parse::<u8>().ok());
        Ok(match name {
            "uuid" => Self::Uuid,
            "uuid-swapped" => Self::SwappedUuid,
            "hex" => Self::Hex,
            "raw" => Self::Raw,
            "bool" => Self::Bool,
            "int" | "d" => Self::Int,
            "decimal" => Self::Decimal,
            "trimmed" => Self::Trimmed,
            "iso" => Self::Iso,
            "java" => Self::Java,
            "epoch" => Self::Epoch,
            "epoch-ms" => Self::EpochMs,
            _ if name.starts_with('%') => {
                let sample = BrokenDownTime::from(DateTime::ZERO).to_string(as_typed);
                sample.with_context(|| format!("has the time pattern `{as_typed}`, which cannot be used"))?;
                Self::Pattern(as_typed.to_owned())
            }
            _ => match width {
                Some(width) => Self::Padded(width.into()),
                None => bail!("has the unknown format `{as_typed}`. The formats are {NAMES}"),
            },
        })
    }

    fn spell(&self, value: &Value<'_>) -> Option<String> {
        Some(match (self, value) {
            (Self::Uuid, Value::Text(text)) => Uuid::try_parse(text).ok()?.to_string(),
            (Self::Uuid, _) => Uuid::from_slice(bytes_of(value)?).ok()?.to_string(),
            (Self::SwappedUuid, Value::Binary(bytes)) if bytes.len() == 16 => {
                Uuid::from_slice(&[&bytes[4..8], &bytes[2..4], &bytes[..2], &bytes[8..]].concat()).ok()?.to_string()
            }
            (Self::Hex, _) => hex(bytes_of(value)?),
            (Self::Bool, Value::Boolean(truth)) => truth.to_string(),
            (Self::Bool, Value::Integer(number)) => (*number != 0).to_string(),
            (Self::Int, Value::Boolean(truth)) => u8::from(*truth).to_string(),
            (Self::Int, Value::Integer(number)) => number.to_string(),
            (Self::Padded(width), Value::Integer(number)) => format!("{number:0width$}"),
            (Self::Decimal, Value::Decimal(text)) => text.to_string(),
            (Self::Trimmed, Value::Decimal(text)) if !text.contains('.') => text.to_string(),
            (Self::Trimmed, Value::Decimal(text)) => text.trim_end_matches('0').trim_end_matches('.').to_owned(),
            (Self::Iso | Self::Java, Value::Date(date)) => date.to_string(),
            (Self::Iso, Value::Time(time)) => time.to_string(),
            (Self::Iso, Value::DateTime(moment)) => moment.to_string(),
            (Self::Java, Value::Time(time)) => java_time(*time),
            (Self::Java, Value::DateTime(moment)) => format!("{}T{}", moment.date(), java_time(moment.time())),
            (Self::Epoch, _) => epoch_nanoseconds(value)?.div_euclid(1_000_000_000).to_string(),
            (Self::EpochMs, _) => epoch_nanoseconds(value)?.div_euclid(1_000_000).to_string(),
            (Self::Pattern(pattern), Value::Date(date)) => BrokenDownTime::from(*date).to_string(pattern).ok()?,
            (Self::Pattern(pattern), Value::Time(time)) => BrokenDownTime::from(*time).to_string(pattern).ok()?,
            (Self::Pattern(pattern), Value::DateTime(moment)) => {
                BrokenDownTime::from(*moment).to_string(pattern).ok()?
            }
            _ => return None,
        })
    }
}

fn java_time(time: civil::Time) -> String {
    match (time.second(), time.subsec_nanosecond()) {
        (0, 0) => time.strftime("%H:%M").to_string(),
        (_, 0) => time.to_string(),
        (_, nanoseconds) if nanoseconds % 1_000_000 == 0 => format!("{time:.3}"),
        _ => format!("{time:.6}"),
    }
}

fn bytes_of<'a>(value: &'a Value<'_>) -> Option<&'a [u8]> {
    match value {
        Value::Binary(bytes) => Some(bytes),
        Value::Uuid(bytes) => Some(bytes),
        _ => None,
    }
}

fn epoch_nanoseconds(value: &Value<'_>) -> Option<i128> {
    let moment = match value {
        Value::Date(date) => DateTime::from(*date),
        Value::DateTime(moment) => *moment,
        _ => return None,
    };
    Some(Offset::UTC.to_timestamp(moment).ok()?.as_nanosecond())
}

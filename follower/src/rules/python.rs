//! Values as the Python client's key templates write them.

use jiff::civil::Time;
use percent_encoding::percent_encode_byte;

use super::hex;
use crate::value::Value;

/// `%`, `:` and the character that follows the field are percent-encoded, so that no value can pass for a separator.
pub fn write_escaped(text: &str, after: &str, out: &mut Vec<u8>) {
    let separator = after.chars().next();
    for character in text.chars() {
        let mut buffer = [0; 4];
        let bytes = character.encode_utf8(&mut buffer).as_bytes();
        if matches!(character, '%' | ':') || Some(character) == separator {
            out.extend(bytes.iter().flat_map(|byte| percent_encode_byte(*byte).bytes()));
        } else {
            out.extend(bytes);
        }
    }
}

/// What is not a `str`, `int` or `UUID` is marked, and names its type.
pub fn write_literal(value: &Value<'_>, after: &str, out: &mut Vec<u8>) -> Option<()> {
    let literal = match value {
        Value::Null => "None".into(),
        Value::Boolean(true) => "True".into(),
        Value::Boolean(false) => "False".into(),
        Value::Binary(bytes) => format!("bytes({})", hex(bytes)),
        Value::Decimal(text) => format!("Decimal({})", normalized(text)?),
        Value::Date(date) => format!("date({date})"),
        Value::Time(time) => format!("time({})", isoformat(*time)),
        Value::DateTime(moment) => format!("datetime({}T{})", moment.date(), isoformat(moment.time())),
        _ => return None,
    };
    out.extend(b"%~");
    write_escaped(&literal, after, out);
    Some(())
}

fn isoformat(time: Time) -> String {
    if time.subsec_nanosecond() == 0 { time.to_string() } else { format!("{time:.6}") }
}

/// `str(Decimal(text).normalize())`.
fn normalized(text: &str) -> Option<String> {
    let (sign, size) = text.strip_prefix('-').map_or(("", text), |size| ("-", size));
    let (whole, fraction) = size.split_once('.').unwrap_or((size, ""));
    let all = format!("{whole}{fraction}");
    if !all.bytes().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let digits = all.trim_matches('0');
    if digits.is_empty() {
        return Some("0".into());
    }
    let leading_zeros = all.len() - all.trim_start_matches('0').len();
    let before_point = whole.len() as isize - leading_zeros as isize;
    if (-5..=digits.len() as isize).contains(&before_point) {
        let fraction = fraction.trim_end_matches('0');
        return Some(format!("{sign}{whole}{}{fraction}", if fraction.is_empty() { "" } else { "." }));
    }
    let (first, rest) = digits.split_at(1);
    Some(format!("{sign}{first}{}{rest}E{:+}", if rest.is_empty() { "" } else { "." }, before_point - 1))
}

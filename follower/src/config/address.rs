//! URLs as people type them, with any character in the password.

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use url::Url;

use super::document::Field;
use crate::source::Fault;

/// The scheme comes out as `mysql` or `postgres`.
pub fn source(field: &Field<'_>) -> Result<Url, Fault> {
    let schemes = [("mysql", "mysql"), ("mariadb", "mysql"), ("postgres", "postgres"), ("postgresql", "postgres")];
    parse(field, &schemes)
}

/// `schemes` pairs each that may be typed with the one that it means.
pub fn parse(field: &Field<'_>, schemes: &[(&str, &str)]) -> Result<Url, Fault> {
    let typed = field.text()?.trim();
    let whole = field.whole_variable(typed)?;
    let text = whole.as_deref().unwrap_or(typed);
    let (scheme, rest) = text.split_once("://").unwrap_or_default();
    // JDBC puts a word before the scheme, and SQLAlchemy a driver after it.
    let scheme = scheme.trim_start_matches("jdbc:").split('+').next().filter(|_| !scheme.contains("sentinel"));
    let known = schemes.iter().find(|(name, _)| scheme.is_some_and(|scheme| scheme.eq_ignore_ascii_case(name)));
    let Some((_, scheme)) = known else {
        let names = Vec::from_iter(schemes.iter().map(|(name, _)| format!("{name}://")));
        return Err(field.fault(format!("must start with one of {}", names.join(", "))));
    };

    let (login, place) = rest.rsplit_once('@').unwrap_or(("", rest));
    if login.contains("password=") || place.contains("password=") {
        return Err(field.fault("has its password after the `?`").mend(format!("{scheme}://user:password@host")));
    }
    // Without an @, what looks like the host may be a password, so no error may show it.
    let place = if whole.is_some() { place.to_owned() } else { field.expand(place)? };
    let mut url =
        Url::parse(&format!("{scheme}://{place}")).map_err(|error| field.fault(format!("is no URL: {error}")))?;
    if url.host_str().is_none_or(str::is_empty) {
        return Err(field.fault("names no host"));
    }
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let encoded = |part: &str| {
        let bytes = field.whole_variable(part)?.map_or_else(|| percent_decode_str(part).collect(), String::into_bytes);
        // A % that was not meant as an escape can spell bytes that are no text.
        let bytes = if str::from_utf8(&bytes).is_ok() { &bytes } else { part.as_bytes() };
        Ok::<_, Fault>(percent_encode(bytes, NON_ALPHANUMERIC).to_string().replace("%5F", "_"))
    };
    url.set_username(&encoded(user)?).expect("it has a host");
    url.set_password(Some(encoded(password)?).filter(|password| !password.is_empty()).as_deref())
        .expect("it has a host");
    Ok(url)
}

pub fn decoded(part: &str) -> String {
    percent_decode_str(part).decode_utf8_lossy().into_owned()
}

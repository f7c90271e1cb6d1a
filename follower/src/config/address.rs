//! URLs as people type them, with any character in the password.

use std::path::Path;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use url::Url;

use super::document::Field;
use crate::source::Fault;

/// The scheme comes out as `mysql` or `postgres`.
pub fn source(field: &Field<'_>) -> Result<Url, Fault> {
    let schemes = [("mysql", "mysql"), ("mariadb", "mysql"), ("postgres", "postgres"), ("postgresql", "postgres")];
    parse(field, &schemes)
}

/// Writes `source-ca` into the URL, as the options that the database's own clients have for it.
pub fn trust(source: &mut Url, roots: &Field<'_>, directory: &Path) -> Result<(), Fault> {
    let (roots_option, mode_option, mode) = match source.scheme() {
        "mysql" => ("ssl-ca", "ssl-mode", "verify_identity"),
        _ => ("sslrootcert", "sslmode", "verify-full"),
    };
    let has = |option| source.query_pairs().any(|(name, _)| name == option);
    if has(roots_option) {
        return Err(roots.fault(format!("and the {roots_option} of `source` are both given")));
    }
    let (path, _) = roots.pem_file(directory)?;
    let mut options = Vec::from_iter(source.query().filter(|query| !query.is_empty()).map(str::to_owned));
    options.push(format!("{roots_option}={}", percent_encode(path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC)));
    options.extend((!has(mode_option)).then(|| format!("{mode_option}={mode}")));
    source.set_query(Some(&options.join("&")));
    Ok(())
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

    let in_parts = format!("{scheme}://${{USER}}:${{PASSWORD}}@${{HOST}}, or one variable for the whole URL");
    let (login, place) = rest.rsplit_once('@').unwrap_or(("", rest));
    if has_option(login) {
        let mend = "write %40 for an @ in an option, or %3F for a ? in a password";
        return Err(field.fault("has an @ after the `?` of its options").mend(mend));
    }
    // Without an @, what looks like the host may be a password, so no error may show it.
    let place = if whole.is_some() { place.to_owned() } else { field.expand(place)? };
    if place.split('?').next().is_some_and(|place| place.contains('@')) {
        return Err(field.fault("has a variable that holds both a login and a host").mend(in_parts));
    }
    let mut url =
        Url::parse(&format!("{scheme}://{place}")).map_err(|error| field.fault(format!("is no URL: {error}")))?;
    if url.host_str().is_some_and(|host| host.contains(['&', '=', ';'])) {
        return Err(field.fault("has options where its host should be").mend("options come last, after a ?"));
    }
    if url.host_str().is_none_or(str::is_empty) {
        // PostgreSQL's socket is named by an option.
        if !url.query_pairs().any(|(name, _)| name == "host") {
            return Err(field.fault("names no host"));
        }
        url.set_host(Some("localhost")).expect("it is a host");
    }
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let encoded = |part: &str| {
        let bytes = field.whole_variable(part)?.map_or_else(|| percent_decode_str(part).collect(), String::into_bytes);
        // A % that was not meant as an escape can spell bytes that are no text.
        let bytes = if str::from_utf8(&bytes).is_ok() { &bytes } else { part.as_bytes() };
        Ok::<_, Fault>(percent_encode(bytes, NON_ALPHANUMERIC).to_string())
    };
    url.set_username(&encoded(user)?).expect("it has a host");
    url.set_password(Some(encoded(password)?).filter(|password| !password.is_empty()).as_deref())
        .expect("it has a host");
    // Servers repeat the user's name in their errors.
    if url.password().is_none() && decoded(url.username()).contains(':') {
        return Err(field.fault("has a user with a `:` in it, and no password").mend(in_parts));
    }
    Ok(url)
}

/// Whether the text has `?name=`. The last @ may then be an option's, with a password where the host should be.
fn has_option(text: &str) -> bool {
    text.contains("&password=")
        || text.split('?').skip(1).any(|rest| rest.split_once('=').is_some_and(|it| is_name(it.0)))
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|it| it.is_ascii_alphabetic() || "_-".contains(it))
}

/// It is named unless it may be the rest of a password with a `?` or `&` in it.
pub fn unknown_option(url: &Url, name: &str, known: &str) -> anyhow::Error {
    let mut earlier = url.query_pairs().take_while(|(other, _)| other != name);
    let is_safe = is_name(name) && !url.username().is_empty() && earlier.all(|(other, _)| other != "password");
    let name = if is_safe { format!(" `{name}`") } else { String::new() };
    anyhow::anyhow!("the source has an unknown option{name}: use {known}")
}

pub fn decoded(part: &str) -> String {
    percent_decode_str(part).decode_utf8_lossy().into_owned()
}

//! The grammar of the commands that have options. Nothing here touches the server.

use super::args::{A_DECADE, AN_HOUR, Args, once};
use crate::cache::{
    Authority, Invalidation, Millis, Purge, ReadOptions, Result, Strength, Tags, Write, limits, quoted, refuse,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    One,
    Batch,
}

/// `[BLOCK ms] [LEASE ms] [BOUND] [NOSTALE] [MAXAGE ms] [MINVERSION v] [EARLY] [RELOAD]`
#[inline]
pub fn read_options(mut args: Args<'_, impl AsRef<[u8]>>, reading: Reading) -> Result<ReadOptions> {
    let mut options = ReadOptions::default();
    while let Some(word) = args.word() {
        match word.name() {
            b"BLOCK" | b"MINVERSION" if reading == Reading::Batch => {
                refuse!("syntax error: MGET takes no BLOCK or MINVERSION; use GET for that key")
            }
            b"BLOCK" => once(&mut options.block, "BLOCK", args.millis("BLOCK", 1, AN_HOUR))?,
            b"LEASE" => once(&mut options.lease, "LEASE", args.millis("LEASE", 0, AN_HOUR))?,
            b"MAXAGE" => once(&mut options.max_age, "MAXAGE", args.number("MAXAGE", 0, limits::NUMBER))?,
            b"MINVERSION" => once(&mut options.min_version, "MINVERSION", args.version("MINVERSION"))?,
            b"BOUND" => options.bound = true,
            b"NOSTALE" => options.no_stale = true,
            b"EARLY" => options.early = true,
            b"RELOAD" => options.reload = true,
            _ => return word.unknown("BLOCK, LEASE, BOUND, NOSTALE, MAXAGE, MINVERSION, EARLY and RELOAD"),
        }
    }
    Ok(options)
}

/// `[TOKEN t [BACKDATE ms]] [VERSION v] [IFVERSION v] [FORCE] [NX] [EX s | PX ms] [MAXTTL ms] [GRACE ms] [JITTER percent] [TAG tag]...`
///
/// The tags are packed into `tags`.
pub fn write<'a>(
    mut args: Args<'_, impl AsRef<[u8]>>,
    bytes: Option<&'a [u8]>,
    tags: &'a mut Vec<u8>,
) -> Result<Write<'a>> {
    if bytes.is_some_and(|bytes| bytes.len() > limits::VALUE_BYTES) {
        refuse!("value is longer than the limit of 512 MiB");
    }
    let (mut token, mut version, mut if_version, mut ttl, mut grace, mut jitter_percent) =
        (None, None, None, None, None, None);
    let (mut is_forced, mut tag_count, mut backdate) = (false, 0, None);
    let (mut if_absent, mut max_ttl) = (false, None);
    while let Some(word) = args.word() {
        match word.name() {
            b"TOKEN" => once(&mut token, "TOKEN", args.token("TOKEN"))?,
            b"VERSION" => once(&mut version, "VERSION", args.version("VERSION"))?,
            b"BACKDATE" => once(&mut backdate, "BACKDATE", args.number("BACKDATE", 0, limits::NUMBER))?,
            b"IFVERSION" => once(&mut if_version, "IFVERSION", args.version("IFVERSION"))?,
            b"FORCE" => is_forced = true,
            b"EX" | b"PX" => once(&mut ttl, "EX or PX", args.expiry(&word, A_DECADE))?,
            b"NX" => if_absent = true,
            b"MAXTTL" => once(&mut max_ttl, "MAXTTL", args.millis("MAXTTL", 1, A_DECADE))?,
            b"GRACE" => once(&mut grace, "GRACE", args.millis("GRACE", 0, A_DECADE))?,
            b"JITTER" => once(&mut jitter_percent, "JITTER", args.number("JITTER", 0, 100))?,
            b"TAG" => {
                let tag = args.bytes("TAG")?;
                tag_count += 1;
                check_count("TAG", tag_count)?;
                Tags::check(tag)?;
                Tags::pack(tags, tag);
            }
            _ => {
                return word
                    .unknown("TOKEN, BACKDATE, VERSION, IFVERSION, FORCE, NX, EX, PX, MAXTTL, GRACE, JITTER and TAG");
            }
        }
    }
    let authority = match (token, is_forced) {
        (Some(_), true) => refuse!("syntax error: FORCE cannot go with TOKEN"),
        (Some(token), false) => Authority::Token(token),
        (None, _) if backdate.is_some() => refuse!("syntax error: BACKDATE needs TOKEN"),
        (None, true) => Authority::Force,
        (None, false) if version.is_some() => Authority::VersionAlone,
        (None, false) => {
            refuse!("a write needs TOKEN (from CACHEASIDE.GET), VERSION or FORCE, or it could store an old value")
        }
    };
    Ok(Write {
        bytes,
        authority,
        backdate,
        version,
        if_version,
        if_absent,
        ttl,
        max_ttl,
        grace,
        jitter_percent,
        tags: Tags(tags),
    })
}

fn check_count(name: &str, count: usize) -> Result<()> {
    if count > limits::TAGS {
        refuse!("more {name} options than the limit of {}", limits::TAGS);
    }
    Ok(())
}

/// `[LEASE ms] [WITHLEASE]`
pub fn extension(mut args: Args<'_, impl AsRef<[u8]>>) -> Result<(Option<Millis>, bool)> {
    let (mut length, mut with_lease) = (None, false);
    while let Some(word) = args.word() {
        match word.name() {
            b"LEASE" => once(&mut length, "LEASE", args.millis("LEASE", 0, AN_HOUR))?,
            b"WITHLEASE" => with_lease = true,
            _ => return word.unknown("LEASE and WITHLEASE"),
        }
    }
    Ok((length, with_lease))
}

/// `[SOFT] [VERSION v] [HOLD token]`
pub fn invalidation(mut args: Args<'_, impl AsRef<[u8]>>) -> Result<Invalidation> {
    let mut invalidation = Invalidation::default();
    while let Some(word) = args.word() {
        match word.name() {
            b"SOFT" => invalidation.strength = Strength::Soft,
            b"VERSION" => once(&mut invalidation.version, "VERSION", args.version("VERSION"))?,
            b"HOLD" => once(&mut invalidation.ends_hold, "HOLD", args.token("HOLD"))?,
            _ => return word.unknown("SOFT, VERSION and HOLD"),
        }
    }
    Ok(invalidation)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Local,
    Everywhere,
}

/// `[TAG tag]... [PREFIX prefix]... [SOFT] [LOCAL]`
pub fn purge<'a>(mut args: Args<'a, impl AsRef<[u8]>>) -> Result<(Purge<'a>, Reach)> {
    let (mut purge, mut reach) = (Purge::default(), Reach::Everywhere);
    while let Some(word) = args.word() {
        match word.name() {
            b"TAG" => purge.tags.push(args.bytes("TAG")?),
            b"PREFIX" => purge.prefixes.push(args.bytes("PREFIX")?),
            b"SOFT" => purge.strength = Strength::Soft,
            b"LOCAL" => reach = Reach::Local,
            _ => return word.unknown("TAG, PREFIX, SOFT and LOCAL"),
        }
        check_count("TAG", purge.tags.len())?;
        check_count("PREFIX", purge.prefixes.len())?;
    }
    purge.check().map(|()| (purge, reach))
}

/// `capacity [ERROR rate]`
pub fn filter_size(mut args: Args<'_, impl AsRef<[u8]>>) -> Result<(u64, f64)> {
    let capacity = args.number("capacity", 1, limits::NUMBER)?;
    let rate = args.last_option("ERROR", |args| {
        let text = args.bytes("ERROR")?;
        match str::from_utf8(text).ok().and_then(|text| text.parse().ok()) {
            Some(rate) if (1e-12..1.0).contains(&rate) => Ok(rate),
            _ => refuse!("ERROR must be a rate from 1e-12 to below 1, such as 0.01, not {}", quoted(text)),
        }
    })?;
    Ok((capacity, rate.unwrap_or(0.01)))
}

//! The grammar of the commands that have options. Nothing here touches the server.

use super::args::{A_DECADE, AN_HOUR, Args, once};
use crate::cache::cluster::topology::SLOTS;
use crate::cache::{
    Authority, CLAIM_LEASE, Commit, Error, Instant, Invalidation, Millis, Purge, Put, ReadOptions, Record, Result,
    Strength, Tags, Token, Write, Writer, limits, quoted, refuse,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    One,
    Batch,
}

/// `[BLOCK ms] [LEASE ms] [BOUND] [NOSTALE] [MAXAGE ms] [MINVERSION v] [EARLY] [RELOAD] [NEAR id]`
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
            b"NEAR" => once(&mut options.near, "NEAR", args.watcher("NEAR"))?,
            b"BOUND" => options.bound = true,
            b"NOSTALE" => options.no_stale = true,
            b"EARLY" => options.early = true,
            b"RELOAD" => options.reload = true,
            _ => return word.unknown("BLOCK, LEASE, BOUND, NOSTALE, MAXAGE, MINVERSION, EARLY, RELOAD and NEAR"),
        }
    }
    Ok(options)
}

const WRITE_OPTIONS: &str =
    "TOKEN, SINCE, AFTER, HOLD, FORCE, BACKDATE, BY, VERSION, IFVERSION, NX, EX, PX, MAXTTL, GRACE, JITTER and TAG";

/// The options that say what orders a write among others.
#[derive(Default)]
struct Credentials {
    token: Option<Token>,
    since: Option<Token>,
    after: Option<Token>,
    hold: Option<Token>,
    is_forced: bool,
}

impl Credentials {
    fn authority(self, write: &Write<'_>) -> Result<Authority> {
        let Self { token, since, after, hold, is_forced } = self;
        if let Some(since) = since {
            if token.is_some() || is_forced || write.if_absent || write.if_version.is_some() {
                refuse!("syntax error: SINCE cannot go with TOKEN, FORCE, NX or IFVERSION");
            }
            return Ok(Authority::Put(Put { since, after, ends_hold: hold }));
        }
        match (token, is_forced) {
            _ if after.is_some() || hold.is_some() => refuse!("syntax error: AFTER and HOLD need SINCE"),
            (Some(_), true) => refuse!("syntax error: FORCE cannot go with TOKEN"),
            (Some(token), false) => Ok(Authority::Token(token)),
            (None, _) if write.backdate.is_some() => refuse!("syntax error: BACKDATE needs TOKEN or SINCE"),
            (None, true) => Ok(Authority::Force),
            (None, false) if write.version.is_some() => Ok(Authority::VersionAlone),
            (None, false) => {
                refuse!(
                    "a write needs TOKEN (from CACHEASIDE.GET), SINCE, VERSION or FORCE, or it could store an old value"
                )
            }
        }
    }
}

/// `[TOKEN t | SINCE mark [AFTER mark] [HOLD token] | FORCE] [BACKDATE ms] [BY n] [VERSION v] [IFVERSION v] [NX]
/// [EX s | PX ms] [MAXTTL ms] [GRACE ms] [JITTER percent] [TAG tag]...`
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
    let (mut write, mut given, mut tag_count) = (Write::new(bytes, Authority::Force), Credentials::default(), 0);
    while let Some(word) = args.word() {
        match word.name() {
            b"TOKEN" => once(&mut given.token, "TOKEN", args.token("TOKEN"))?,
            b"SINCE" => once(&mut given.since, "SINCE", args.token("SINCE"))?,
            b"AFTER" => once(&mut given.after, "AFTER", args.token("AFTER"))?,
            b"HOLD" => once(&mut given.hold, "HOLD", args.token("HOLD"))?,
            b"FORCE" => given.is_forced = true,
            b"BACKDATE" => once(&mut write.backdate, "BACKDATE", args.number("BACKDATE", 0, limits::NUMBER))?,
            b"BY" => once(&mut write.by, "BY", args.writer())?,
            b"VERSION" => once(&mut write.version, "VERSION", args.version("VERSION"))?,
            b"IFVERSION" => once(&mut write.if_version, "IFVERSION", args.version("IFVERSION"))?,
            b"NX" => write.if_absent = true,
            b"EX" | b"PX" => once(&mut write.ttl, "EX or PX", args.expiry(&word, A_DECADE))?,
            b"MAXTTL" => once(&mut write.max_ttl, "MAXTTL", args.millis("MAXTTL", 1, A_DECADE))?,
            b"GRACE" => once(&mut write.grace, "GRACE", args.millis("GRACE", 0, A_DECADE))?,
            b"JITTER" => once(&mut write.jitter_percent, "JITTER", args.number("JITTER", 0, 100))?,
            b"TAG" => pack_tag(args.bytes("TAG")?, &mut tag_count, tags)?,
            _ => return word.unknown(WRITE_OPTIONS),
        }
    }
    Ok(Write { authority: given.authority(&write)?, tags: Tags(tags), ..write })
}

/// `[TAG tag]...`, packed into `tags`.
pub fn tags<'a>(mut args: Args<'_, impl AsRef<[u8]>>, tags: &'a mut Vec<u8>) -> Result<Tags<'a>> {
    let mut count = 0;
    while let Some(word) = args.word() {
        match word.name() {
            b"TAG" => pack_tag(args.bytes("TAG")?, &mut count, tags)?,
            _ => return word.unknown("TAG"),
        }
    }
    Ok(Tags(tags))
}

fn pack_tag(tag: &[u8], count: &mut usize, tags: &mut Vec<u8>) -> Result<()> {
    *count += 1;
    check_count("TAG", *count)?;
    Tags::check(tag)?;
    Tags::pack(tags, tag);
    Ok(())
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

/// `[SOFT] [VERSION v] [HOLD token] [BY n]`
pub fn invalidation(mut args: Args<'_, impl AsRef<[u8]>>) -> Result<Invalidation> {
    let mut invalidation = Invalidation::default();
    while let Some(word) = args.word() {
        match word.name() {
            b"SOFT" => invalidation.strength = Strength::Soft,
            b"VERSION" => once(&mut invalidation.version, "VERSION", args.version("VERSION"))?,
            b"HOLD" => once(&mut invalidation.ends_hold, "HOLD", args.token("HOLD"))?,
            b"BY" => once(&mut invalidation.by, "BY", args.writer())?,
            _ => return word.unknown("SOFT, VERSION, HOLD and BY"),
        }
    }
    Ok(invalidation)
}

/// `(EX s | PX ms) [BY n]`
pub fn hold(mut args: Args<'_, impl AsRef<[u8]>>) -> Result<(Millis, Option<Writer>)> {
    let (mut length, mut by) = (None, None);
    while let Some(word) = args.word() {
        match word.name() {
            b"EX" | b"PX" => once(&mut length, "EX or PX", args.expiry(&word, AN_HOUR))?,
            b"BY" => once(&mut by, "BY", args.writer())?,
            _ => return word.unknown("EX, PX and BY"),
        }
    }
    let Some(length) = length else { refuse!("syntax error: EX or PX is needed") };
    Ok((length, by))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Local,
    Everywhere,
}

/// `[TAG tag]... [PREFIX prefix]... [SOFT] [LOCAL] [BY n]`
pub fn purge<'a>(mut args: Args<'a, impl AsRef<[u8]>>) -> Result<(Purge<'a>, Reach)> {
    let (mut purge, mut reach) = (Purge::default(), Reach::Everywhere);
    while let Some(word) = args.word() {
        match word.name() {
            b"TAG" => purge.tags.push(args.bytes("TAG")?),
            b"PREFIX" => purge.prefixes.push(args.bytes("PREFIX")?),
            b"SOFT" => purge.strength = Strength::Soft,
            b"LOCAL" => reach = Reach::Local,
            b"BY" => once(&mut purge.by, "BY", args.writer())?,
            _ => return word.unknown("TAG, PREFIX, SOFT, LOCAL and BY"),
        }
        check_count("TAG", purge.tags.len())?;
        check_count("PREFIX", purge.prefixes.len())?;
    }
    purge.check().map(|()| (purge, reach))
}

#[inline]
pub fn increment(text: &[u8]) -> Result<i64> {
    atoi_simd::parse::<i64, false, false>(text)
        .map_err(|_| Error::Refused(format!("n must be a 64-bit integer, not {}", quoted(text))))
}

/// `[LEASE ms] [BLOCK ms]`
pub fn claim(mut args: Args<'_, impl AsRef<[u8]>>) -> Result<(Millis, Option<Millis>)> {
    let (mut lease, mut block) = (None, None);
    while let Some(word) = args.word() {
        match word.name() {
            b"LEASE" => once(&mut lease, "LEASE", args.millis("LEASE", 1, AN_HOUR))?,
            b"BLOCK" => once(&mut block, "BLOCK", args.millis("BLOCK", 1, AN_HOUR))?,
            _ => return word.unknown("LEASE and BLOCK"),
        }
    }
    Ok((lease.unwrap_or(CLAIM_LEASE), block))
}

/// `[PRIMARIES n] [WAIT]`
pub fn purge_sync(mut args: Args<'_, impl AsRef<[u8]>>) -> Result<(Option<usize>, bool)> {
    let (mut primaries, mut waits) = (None, false);
    while let Some(word) = args.word() {
        match word.name() {
            b"PRIMARIES" => once(&mut primaries, "PRIMARIES", args.count("PRIMARIES", SLOTS))?,
            b"WAIT" => waits = true,
            _ => return word.unknown("PRIMARIES and WAIT"),
        }
    }
    Ok((primaries, waits))
}

pub struct Build {
    pub capacity: u64,
    pub error_rate: f64,
    pub if_due: bool,
}

/// `capacity [ERROR rate] [IFDUE]`
pub fn filter_build(mut args: Args<'_, impl AsRef<[u8]>>) -> Result<Build> {
    let (capacity, mut rate, mut if_due) = (args.number("capacity", 1, limits::NUMBER)?, None, false);
    while let Some(word) = args.word() {
        match word.name() {
            b"ERROR" => once(&mut rate, "ERROR", error_rate(args.bytes("ERROR")?))?,
            b"IFDUE" => if_due = true,
            _ => return word.unknown("ERROR and IFDUE"),
        }
    }
    Ok(Build { capacity, error_rate: rate.unwrap_or(0.01), if_due })
}

fn error_rate(text: &[u8]) -> Result<f64> {
    match str::from_utf8(text).ok().and_then(|text| text.parse().ok()) {
        Some(rate) if (1e-12..1.0).contains(&rate) => Ok(rate),
        _ => refuse!("ERROR must be a rate from 1e-12 to below 1, such as 0.01, not {}", quoted(text)),
    }
}

/// `name run owner previous checkpoint [AT instant] PREFIX prefix [PREFIX prefix]...`
pub fn follower_commit<'a>(mut args: Args<'a, impl AsRef<[u8]>>) -> Result<Commit<'a>> {
    let (name, run, owner) = (args.bytes("name")?, args.bytes("run")?, args.bytes("owner")?);
    let (previous, checkpoint) = (args.bytes("previous")?, args.bytes("checkpoint")?);
    Record::check_name("owner", owner)?;
    let (mut at, mut prefixes) = (None, Vec::new());
    while let Some(word) = args.word() {
        match word.name() {
            b"AT" => once(&mut at, "AT", args.number("AT", 0, limits::NUMBER).map(Instant))?,
            b"PREFIX" => prefixes.push(args.bytes("PREFIX")?),
            _ => return word.unknown("AT and PREFIX"),
        }
    }
    Ok(Commit { record: Record { name, checkpoint, prefixes }.checked()?, run, owner, previous, at })
}

/// `name checkpoint PREFIX prefix [PREFIX prefix]...`
pub fn follower_record<'a>(mut args: Args<'a, impl AsRef<[u8]>>) -> Result<Record<'a>> {
    let mut record = Record { name: args.bytes("name")?, checkpoint: args.bytes("checkpoint")?, prefixes: Vec::new() };
    while let Some(word) = args.word() {
        match word.name() {
            b"PREFIX" => record.prefixes.push(args.bytes("PREFIX")?),
            _ => return word.unknown("PREFIX"),
        }
    }
    record.checked()
}

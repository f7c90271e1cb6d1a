//! The commands that read, write and invalidate entries.

use super::args::{AN_HOUR, Args};
use super::parse::{self, Reach, Reading};
use crate::cache::{
    Authority, Batch, EntryBytes, Instant, Key, ReadOptions, Reader, Result, Strength, Visit, WatcherId, refuse,
};
use crate::host::{self, Access, Allowed, Arg, Caller, Ctx, Keyspace, OpenKey, with_cache};

pub type Request<'r, 'a> = Args<'r, Arg<'a>>;

/// `CACHEASIDE.GET key [options]`
#[inline]
pub fn get(ctx: Ctx, keys: &mut Keyspace, mut args: Request<'_, '_>) -> Result<()> {
    let key = *args.key()?;
    let options = read_options(ctx, args, Reading::One)?;
    let mut open = keys.open(key, Access::Read)?;
    let now = host::recent();
    if reply_hit(ctx, open.contents(), &options, now) {
        Ok(())
    } else {
        read_with_lease(ctx, open, options, &mut Batch::default(), now)
    }
}

/// `CACHEASIDE.MGET numkeys key [key ...] [options]`
pub fn mget(ctx: Ctx, keys: &mut Keyspace, mut args: Request<'_, '_>) -> Result<()> {
    let names = args.counted_keys()?;
    let options = read_options(ctx, args, Reading::Batch)?;
    keys.check_batch(names)?;
    let (mut batch, now) = (Batch::default(), host::now());
    ctx.reply_array(names.len());
    keys.read_each(
        names,
        |contents| reply_hit(ctx, contents, &options, now),
        |open| {
            if let Err(error) = open.and_then(|open| read_with_lease(ctx, open, options, &mut batch, now)) {
                ctx.reply_error(&error);
            }
        },
    );
    Ok(())
}

#[inline(always)]
fn read_options(ctx: Ctx, args: Request<'_, '_>, reading: Reading) -> Result<ReadOptions> {
    if args.0.is_empty() {
        return Ok(ReadOptions::default());
    }
    let options = parse::read_options(args, reading)?;
    if options.bound && ctx.flags().in_script() {
        refuse!("BOUND is refused in scripts, which have no connection of their own");
    }
    Ok(options)
}

#[inline(always)]
fn reply_hit(
    ctx: Ctx,
    (key, stored): (Key<'_>, Option<EntryBytes<&mut [u8]>>),
    options: &ReadOptions,
    now: Instant,
) -> bool {
    prepare_for_filter(ctx, stored.is_some());
    if let Some(watcher) = options.near {
        return reply_near_hit(ctx, (key, stored), options, watcher, now);
    }
    with_cache(|cache| cache.hit(key, stored, options, now).map(|answer| ctx.reply_answer(&answer))).is_some()
}

#[inline(always)]
fn prepare_for_filter(ctx: Ctx, has_entry: bool) {
    if has_entry || !with_cache(|cache| cache.has_filters()) {
        return;
    }
    let is_paused = ctx.writes_are_paused();
    with_cache(|cache| cache.is_paused = is_paused);
    if with_cache(|cache| cache.has_filters_in_cluster()) {
        host::check_slots(ctx);
    }
}

#[inline(never)]
fn reply_near_hit(
    ctx: Ctx,
    (key, stored): (Key<'_>, Option<EntryBytes<&mut [u8]>>),
    options: &ReadOptions,
    watcher: WatcherId,
    now: Instant,
) -> bool {
    let hit = with_cache(|cache| cache.near_hit(key, stored, options, watcher, now));
    hit.map(|(answer, copy)| ctx.reply_near_answer(&answer, copy)).is_some()
}

#[inline(never)]
fn read_with_lease(
    ctx: Ctx,
    open: OpenKey<'_>,
    mut options: ReadOptions,
    batch: &mut Batch,
    now: Instant,
) -> Result<()> {
    options.block.take_if(|_| !ctx.flags().may_block());
    let mut reader = Reader { options: &options, client: ctx.client(), batch };
    let answered = open.visit(now, &(), None, |visit, ()| {
        visit.read(&mut reader).map(|answer| answer.map(|answer| ctx.reply_answer(&answer)))
    })??;
    if answered.is_none() {
        host::wait_for_answer(ctx);
    }
    Ok(())
}

/// `CACHEASIDE.PEEK key`
pub fn peek(ctx: Ctx, keys: &mut Keyspace, mut args: Request<'_, '_>) -> Result<()> {
    let mut open = keys.open(*args.key()?, Access::Read)?;
    let (key, stored) = open.contents();
    prepare_for_filter(ctx, stored.is_some());
    ctx.reply_answer(&with_cache(|cache| cache.peek(key, stored, host::now())));
    Ok(())
}

/// `CACHEASIDE.SET key value [options]`
pub fn set(ctx: Ctx, keys: &mut Keyspace, mut args: Request<'_, '_>) -> Result<()> {
    let (key, value) = (*args.key()?, *args.arg("value")?);
    write(ctx, keys, key, Some(value), args)
}

/// `CACHEASIDE.SETNULL key [options]`
pub fn set_null(ctx: Ctx, keys: &mut Keyspace, mut args: Request<'_, '_>) -> Result<()> {
    write(ctx, keys, *args.key()?, None, args)
}

fn write(ctx: Ctx, keys: &mut Keyspace, key: Arg<'_>, value: Option<Arg<'_>>, args: Request<'_, '_>) -> Result<()> {
    let mut tags = Vec::new();
    let write = parse::write(args, value.map(Arg::bytes), &mut tags)?;
    let is_put = matches!(write.authority, Authority::Put(_));
    if is_put || write.backdate.is_some() {
        host::check_slots(ctx);
    }
    let open = keys.open(key, Access::Write)?;
    let now = if is_put { host::recent_or_later() } else { host::recent() };
    ctx.reply_outcome(open.visit(now, &write, value, |visit, write| visit.write(write))??);
    Ok(())
}

/// `CACHEASIDE.MARK key`
pub fn mark(ctx: Ctx, _: &mut Keyspace, mut args: Request<'_, '_>) -> Result<()> {
    args.key()?;
    ctx.flags().check_primary()?;
    ctx.reply_number(Some(with_cache(|cache| cache.mark(host::recent())).0));
    Ok(())
}

fn visit<T>(
    keys: &mut Keyspace,
    key: Arg<'_>,
    access: Access,
    work: impl FnOnce(&mut Visit<'_, '_>) -> T,
) -> Result<T> {
    keys.open(key, access)?.visit(host::now(), &(), None, |visit, ()| work(visit))
}

/// `CACHEASIDE.EXTEND key token [LEASE ms] [WITHLEASE]`
pub fn extend(ctx: Ctx, keys: &mut Keyspace, mut args: Request<'_, '_>) -> Result<()> {
    let (key, token) = (*args.key()?, args.token("token")?);
    let (length, with_lease) = parse::extension(args)?;
    let extended = visit(keys, key, Access::WriteNoTouch, |visit| visit.extend(token, length))?;
    ctx.reply_int(extended.map_or(0, |length| if with_lease { length.max(1) as i64 } else { 1 }));
    Ok(())
}

/// `CACHEASIDE.CHECK key token [TAG tag]...`
pub fn check(ctx: Ctx, keys: &mut Keyspace, mut args: Request<'_, '_>) -> Result<()> {
    let (key, token, mut packed) = (*args.key()?, args.token("token")?, Vec::new());
    let tags = parse::tags(args, &mut packed)?;
    ctx.reply_int(visit(keys, key, Access::WriteNoTouch, |visit| visit.check(token, tags))?.into());
    Ok(())
}

/// `CACHEASIDE.RELEASE key token [ALL]`
pub fn release(ctx: Ctx, keys: &mut Keyspace, mut args: Request<'_, '_>) -> Result<()> {
    let (key, token) = (*args.key()?, args.token("token")?);
    let is_for_all = args.last_option("ALL", |_| Ok(()))?.is_some();
    let release = |visit: &mut Visit<'_, '_>| if is_for_all { visit.release_all(token) } else { visit.release(token) };
    ctx.reply_int(visit(keys, key, Access::WriteNoTouch, release)?.into());
    Ok(())
}

/// `CACHEASIDE.FAIL key token [BACKOFF ms]`
pub fn fail(ctx: Ctx, keys: &mut Keyspace, mut args: Request<'_, '_>) -> Result<()> {
    let (key, token) = (*args.key()?, args.token("token")?);
    let backoff = args.last_option("BACKOFF", |args| args.millis("BACKOFF", 0, AN_HOUR))?;
    ctx.reply_int(visit(keys, key, Access::WriteNoTouch, |visit| visit.fail(token, backoff))?.into());
    Ok(())
}

/// `CACHEASIDE.INVALIDATE key [SOFT] [VERSION v] [HOLD token] [BY n]`
pub fn invalidate(ctx: Ctx, keys: &mut Keyspace, mut args: Request<'_, '_>) -> Result<()> {
    let key = *args.key()?;
    let invalidation = parse::invalidation(args)?;
    let access = if invalidation.version.is_some() { Access::Write } else { Access::WriteNoTouch };
    let was_hit =
        keys.open(key, access)?.visit(host::recent_or_later(), &(), None, |visit, ()| visit.invalidate(&invalidation));
    ctx.reply_int(was_hit??.into());
    Ok(())
}

/// `CACHEASIDE.HOLD key (EX s | PX ms) [BY n]`
pub fn hold(ctx: Ctx, keys: &mut Keyspace, mut args: Request<'_, '_>) -> Result<()> {
    let key = *args.key()?;
    let (length, by) = parse::hold(args)?;
    ctx.reply_number(Some(visit(keys, key, Access::Write, |visit| visit.hold(length, by))??.0));
    Ok(())
}

/// `CACHEASIDE.PURGE [TAG tag]... [PREFIX prefix]... [SOFT] [LOCAL] [BY n]`
pub fn purge(ctx: Ctx, keys: &mut Keyspace, args: Request<'_, '_>) -> Result<()> {
    let caller = Caller(ctx, args.0);
    let (purge, reach) = parse::purge(args)?;
    let flags = ctx.flags();
    flags.check_primary()?;
    if !purge.prefixes.is_empty() {
        Allowed::check_writes_under(caller, &purge.prefixes)?;
    }
    if reach == Reach::Everywhere && flags.in_cluster() && !flags.is_replicated() {
        if !flags.may_block() {
            refuse!(
                "in a cluster, PURGE inside MULTI or a script cannot wait for the other primaries: add LOCAL, and send it to each"
            );
        }
        return host::purge_everywhere(keys, purge);
    }
    host::purge_here(keys, &purge);
    ctx.reply_word(c"OK");
    Ok(())
}

/// `CACHEASIDE.APPLY key header [value]`
pub fn apply(ctx: Ctx, keys: &mut Keyspace, mut args: Request<'_, '_>) -> Result<()> {
    // RENAME can give an entry a longer name than the other commands take, and its AOF must still load.
    let (key, header, value) = (*args.arg("key")?, args.bytes("header")?, args.arg("value").ok().copied());
    args.end()?;
    let open = keys.open(key, Access::Write)?;
    if ctx.flags().is_from_stream() {
        open.replay(header, value, host::now())
    } else {
        open.adopt(header, value, host::now())
    }?;
    ctx.reply_word(c"OK");
    Ok(())
}

/// `CACHEASIDE.INHERIT (STALE | DROP)`
pub fn inherit(ctx: Ctx, _: &mut Keyspace, mut args: Request<'_, '_>) -> Result<()> {
    let caller = Caller(ctx, args.0);
    let strength = match args.word() {
        Some(word) if word.name() == b"STALE" => Strength::Soft,
        Some(word) if word.name() == b"DROP" => Strength::Hard,
        _ => refuse!("syntax error: INHERIT takes STALE or DROP"),
    };
    ctx.flags().check_primary()?;
    Allowed::check_writes_under(caller, &[b""])?;
    host::inherit(Some(strength), Some(ctx));
    ctx.reply_word(c"OK");
    Ok(())
}

//! The commands of write-behind buffers.

use super::handlers::Request;
use super::parse;
use crate::cache::{BatchName, Change, Claimer, GenerationName, Report, Result, Row, refuse};
use crate::host::{self, Arg, BufferChange, Ctx, Keyspace, with_cache};

/// `CACHEASIDE.BUFADD key id n`
pub fn add(ctx: Ctx, keys: &mut Keyspace, mut args: Request<'_, '_>) -> Result<()> {
    write(ctx, keys, *args.key()?, None, true, args)
}

/// `CACHEASIDE.BUFPUT key id value`
pub fn put(ctx: Ctx, keys: &mut Keyspace, mut args: Request<'_, '_>) -> Result<()> {
    write(ctx, keys, *args.key()?, None, false, args)
}

/// `id (n | value)`. A write that is being replayed names its generation.
#[inline]
fn write(
    ctx: Ctx,
    keys: &mut Keyspace,
    key: Arg<'_>,
    replayed: Option<GenerationName>,
    adds: bool,
    mut args: Request<'_, '_>,
) -> Result<()> {
    let (id, value) = (*args.arg("id")?, *args.arg("value")?);
    args.end()?;
    let row = Row::new(
        id.bytes(),
        if adds { Change::Add(parse::increment(value.bytes())?) } else { Change::Put(value.bytes()) },
    )?;
    let (open, flags) = (keys.open_buffer(key)?, ctx.flags());
    open.check_safe(flags)?;
    open.change(flags, |cache, buffer| {
        let generation = match replayed {
            Some(generation) => buffer.replay(generation, row).map(|()| generation),
            None => cache.buffer_write(buffer, row, host::now),
        }?;
        Ok(Some(BufferChange::Write { generation, adds, id, value }))
    })?;
    ctx.reply_word(c"OK");
    Ok(())
}

/// `CACHEASIDE.BUFCLAIM key [LEASE ms] [BLOCK ms]`
pub fn claim(ctx: Ctx, keys: &mut Keyspace, mut args: Request<'_, '_>) -> Result<()> {
    let key = *args.key()?;
    let (lease, block) = parse::claim(args)?;
    let (flags, now) = (ctx.flags(), host::now());
    flags.check_primary()?;
    let mut open = keys.open_buffer(key)?;
    let key = open.key();
    let claimed = open.contents().and_then(|buffer| with_cache(|cache| cache.claim(buffer, lease, now)));
    match block.filter(|_| claimed.is_none() && flags.may_block()) {
        Some(block) => host::wait_for_batch(ctx, key, Claimer { client: ctx.client(), lease, deadline: now + block }),
        None => ctx.reply_batch(claimed),
    }
    Ok(())
}

/// `CACHEASIDE.BUFSAVED key batch`
pub fn saved(ctx: Ctx, keys: &mut Keyspace, mut args: Request<'_, '_>) -> Result<()> {
    let (key, batch) = (*args.key()?, BatchName::parse(args.bytes("batch")?)?);
    let was_out = keys.open_buffer(key)?.change(ctx.flags(), |cache, buffer| {
        Ok(cache.confirm_saved(buffer, batch).then_some(BufferChange::Saved(batch)))
    });
    ctx.reply_int(was_out?.into());
    Ok(())
}

/// `CACHEASIDE.BUFINFO key`
pub fn info(ctx: Ctx, keys: &mut Keyspace, mut args: Request<'_, '_>) -> Result<()> {
    let mut open = keys.open_buffer(*args.key()?)?;
    let report = open.contents().map(|buffer| with_cache(|cache| cache.describe_buffer(buffer, host::now())));
    ctx.reply_report(&report.unwrap_or(Report::Nil));
    Ok(())
}

/// `CACHEASIDE.BUFAPPLY key (ADD generation id n | PUT generation id value | PAGE page | SAVED batch)`
pub fn apply(ctx: Ctx, keys: &mut Keyspace, mut args: Request<'_, '_>) -> Result<()> {
    // RENAME can give a buffer a longer name than the other commands take, and its AOF must still load.
    let (key, word, flags) = (*args.arg("key")?, args.word(), ctx.flags());
    match word.as_ref().map(|word| word.name()) {
        Some(name @ (b"ADD" | b"PUT")) => {
            let generation = GenerationName::parse(args.bytes("generation")?)?;
            return write(ctx, keys, key, Some(generation), name == b"ADD", args);
        }
        Some(b"PAGE") => {
            let page = *args.arg("PAGE")?;
            args.end()?;
            let open = keys.open_buffer(key)?;
            open.check_safe(flags)?;
            open.change(flags, |_, buffer| buffer.append(page.bytes()).map(|()| Some(BufferChange::Page(page))))?
        }
        Some(b"SAVED") => {
            let batch = BatchName::parse(args.bytes("SAVED")?)?;
            args.end()?;
            let open = keys.open_buffer(key)?;
            open.change(flags, |_, buffer| Ok(buffer.discard(batch).then_some(BufferChange::Saved(batch))))?
        }
        _ => refuse!("syntax error: BUFAPPLY takes ADD, PUT, PAGE or SAVED"),
    };
    ctx.reply_word(c"OK");
    Ok(())
}

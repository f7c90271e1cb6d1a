//! `CACHEASIDE.NEAR` and its subcommands, whose requests start with the subcommand's name, and SYNC and SYNCPURGE.

use super::args::Args;
use super::handlers::Request;
use super::parse;
use crate::cache::{Key, Result, Written, limits, refuse};
use crate::host::{self, Allowed, Caller, Ctx, Keyspace, Permission, Subject, with_cache};

/// `OPEN [NAME name]`
pub fn open(ctx: Ctx, _: &mut Keyspace, args: Request<'_, '_>) -> Result<()> {
    let name = Args(&args.0[1..]).last_option("NAME", |args| args.bytes("NAME"))?.unwrap_or_default();
    if name.len() > limits::WATCHER_NAME_BYTES {
        refuse!("NAME is longer than the limit of {} bytes", limits::WATCHER_NAME_BYTES);
    }
    let sees_all = Allowed::to(Permission::Read, Subject::Prefixes, Caller(ctx, args.0)).covers_everything();
    host::open_watcher(ctx, sees_all, name)
}

/// `POLL id n`
pub fn poll(ctx: Ctx, _: &mut Keyspace, args: Request<'_, '_>) -> Result<()> {
    let mut args = Args(&args.0[1..]);
    host::poll(ctx, args.watcher("id")?, args.number("n", 0, limits::NUMBER)?)
}

/// `CLOSE id`
pub fn close(ctx: Ctx, _: &mut Keyspace, args: Request<'_, '_>) -> Result<()> {
    ctx.reply_int(host::close_watcher(Args(&args.0[1..]).watcher("id")?).into());
    Ok(())
}

/// `LIST`
pub fn list(ctx: Ctx, _: &mut Keyspace, _: Request<'_, '_>) -> Result<()> {
    with_cache(|cache| ctx.reply_report(&cache.list_watchers(ctx.db(), host::now())));
    Ok(())
}

/// `HELP`, which the server's own errors point to.
pub fn help(ctx: Ctx, _: &mut Keyspace, _: Request<'_, '_>) -> Result<()> {
    ctx.reply_words(&[c"OPEN [NAME name]", c"POLL id n", c"CLOSE id", c"LIST"]);
    Ok(())
}

/// `CACHEASIDE.SYNC key [WAIT]`
pub fn sync(ctx: Ctx, _: &mut Keyspace, mut args: Request<'_, '_>) -> Result<()> {
    let key = Key { db: ctx.db(), name: args.key()?.bytes() };
    let waits = args.last_option("WAIT", |_| Ok(()))?.is_some();
    host::sync(ctx, Written::Key(key), waits)
}

/// `CACHEASIDE.SYNCPURGE [PRIMARIES n] [WAIT]`
pub fn sync_purge(ctx: Ctx, _: &mut Keyspace, args: Request<'_, '_>) -> Result<()> {
    let (primaries, waits) = parse::purge_sync(args)?;
    host::sync(ctx, Written::Purge { primaries }, waits)
}

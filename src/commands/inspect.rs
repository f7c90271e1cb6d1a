//! The commands that show what is going on, and change nothing.

use super::handlers::Request;
use crate::cache::{Key, Result, check_prefix, limits};
use crate::host::{self, Access, Allowed, Caller, Ctx, Keyspace, Permission, Subject, with_cache};

const LISTED_BY_DEFAULT: usize = 100;

/// `CACHEASIDE.INSPECT key [JSON]`
pub fn inspect(ctx: Ctx, keys: &mut Keyspace, mut args: Request<'_, '_>) -> Result<()> {
    let (key, as_json) = (*args.key()?, args.last_option("JSON", |_| Ok(()))?);
    let mut open = keys.open(key, Access::ReadNoTouch)?;
    let (key, stored) = open.contents();
    with_cache(|cache| match (cache.inspect(key, stored, host::now()), as_json) {
        (None, _) => ctx.reply_bytes(None),
        (Some(report), None) => ctx.reply_report(&report),
        (Some(report), Some(())) => ctx.reply_bytes(Some(report.to_json().to_string().as_bytes())),
    });
    Ok(())
}

fn prefix<'r>(args: &mut Request<'r, '_>) -> Result<&'r [u8]> {
    let prefix = args.bytes("prefix").unwrap_or_default();
    check_prefix(prefix).map(|()| prefix)
}

/// `CACHEASIDE.LEASES [prefix] [COUNT n]`
pub fn leases(ctx: Ctx, _: &mut Keyspace, mut args: Request<'_, '_>) -> Result<()> {
    let caller = Caller(ctx, args.0);
    let name = if args.0.len() % 2 == 1 { prefix(&mut args)? } else { &[] };
    let count =
        args.last_option("COUNT", |args| args.count("COUNT", limits::LISTED_LEASES))?.unwrap_or(LISTED_BY_DEFAULT);
    let (prefix, allowed) = (Key { db: ctx.db(), name }, Allowed::to(Permission::Read, Subject::Keys, caller));
    with_cache(|cache| ctx.reply_report(&cache.list_leases(prefix, count, |key| allowed.covers(key), host::now())));
    Ok(())
}

/// `CACHEASIDE.STATS [prefix]`
pub fn stats(ctx: Ctx, _: &mut Keyspace, mut args: Request<'_, '_>) -> Result<()> {
    let prefix = prefix(&mut args)?;
    args.end()?;
    with_cache(|cache| ctx.reply_report(&cache.stats(prefix, host::now())));
    Ok(())
}

//! `CACHEASIDE.FILTER` and its subcommands. Each request starts with the subcommand's name.

use super::args::{A_DECADE, Args};
use super::handlers::Request;
use super::parse;
use crate::cache::{Key, Result, Token, check_prefix, refuse};
use crate::host::{self, Allowed, Caller, Ctx, Keyspace, Permission, Subject, with_cache};

fn admit<'r, 'a>(ctx: Ctx, args: Request<'r, 'a>) -> Result<(Caller<'r>, Request<'r, 'a>)> {
    ctx.flags().check_primary().map(|()| (Caller(ctx, args.0), Args(&args.0[1..])))
}

fn prefix<'r>(caller: Caller<'_>, args: &mut Request<'r, '_>) -> Result<Key<'r>> {
    let name = args.bytes("prefix")?;
    check_prefix(name)?;
    Allowed::check_writes_under(caller, &[name])?;
    Ok(Key { db: caller.0.db(), name })
}

/// A build's id. The caller needs the same rights as for its BEGIN.
fn build(caller: Caller<'_>, args: &mut Request<'_, '_>) -> Result<Token> {
    let id = args.token("id")?;
    if let Some(prefix) = with_cache(|cache| cache.filters.all.get(&id).map(|filter| filter.prefix.clone())) {
        // Without the prefix in it, which is another user's.
        if Allowed::check_writes_under(caller, &[&prefix]).is_err() {
            refuse!(NoPermission: "this user's key patterns do not cover every key under the build's prefix");
        }
    }
    Ok(id)
}

/// `BEGIN prefix capacity [ERROR rate] [IFDUE]`
pub fn begin(ctx: Ctx, _: &mut Keyspace, args: Request<'_, '_>) -> Result<()> {
    let (caller, mut args) = admit(ctx, args)?;
    let prefix = prefix(caller, &mut args)?;
    let parse::Build { capacity, error_rate, if_due } = parse::filter_build(args)?;
    host::check_slots(ctx);
    let now = host::now();
    let id = with_cache(|cache| {
        let is_wanted = !if_due || cache.is_filter_due(prefix, now)?;
        is_wanted.then(|| cache.begin_filter(prefix, capacity, error_rate, now)).transpose()
    });
    ctx.reply_number(id?.map(|id| id.0));
    Ok(())
}

/// `ADD id key [key ...]`
pub fn add(ctx: Ctx, _: &mut Keyspace, args: Request<'_, '_>) -> Result<()> {
    let (caller, mut args) = admit(ctx, args)?;
    let id = build(caller, &mut args)?;
    let keys: Vec<&[u8]> = args.keys(args.0.len())?.iter().map(|key| key.bytes()).collect();
    with_cache(|cache| cache.filters.add(ctx.db(), id, &keys, host::now()))?;
    ctx.reply_word(c"OK");
    Ok(())
}

/// `COMMIT id (EX s | PX ms)`
pub fn commit(ctx: Ctx, _: &mut Keyspace, args: Request<'_, '_>) -> Result<()> {
    let (caller, mut args) = admit(ctx, args)?;
    let (id, ttl) = (build(caller, &mut args)?, args.last_expiry(A_DECADE)?);
    with_cache(|cache| cache.filters.commit(ctx.db(), id, ttl, host::now()))?;
    ctx.reply_word(c"OK");
    Ok(())
}

/// `ABORT id`
pub fn abort(ctx: Ctx, _: &mut Keyspace, args: Request<'_, '_>) -> Result<()> {
    let (caller, mut args) = admit(ctx, args)?;
    let id = build(caller, &mut args)?;
    ctx.reply_int(with_cache(|cache| cache.filters.abort(ctx.db(), id)).into());
    Ok(())
}

/// `DROP prefix`
pub fn drop(ctx: Ctx, _: &mut Keyspace, args: Request<'_, '_>) -> Result<()> {
    let (caller, mut args) = admit(ctx, args)?;
    let prefix = prefix(caller, &mut args)?;
    ctx.reply_int(with_cache(|cache| cache.filters.drop_prefix(prefix)).into());
    Ok(())
}

/// `LIST`
pub fn list(ctx: Ctx, _: &mut Keyspace, args: Request<'_, '_>) -> Result<()> {
    let allowed = Allowed::to(Permission::Read, Subject::Prefixes, Caller(ctx, args.0));
    with_cache(|cache| ctx.reply_report(&cache.list_filters(ctx.db(), |prefix| allowed.covers(prefix), host::now())));
    Ok(())
}

/// `HELP`, which the server's own errors point to.
pub fn help(ctx: Ctx, _: &mut Keyspace, _: Request<'_, '_>) -> Result<()> {
    ctx.reply_words(&[
        c"BEGIN prefix capacity [ERROR rate] [IFDUE]",
        c"ADD id key [key ...]",
        c"COMMIT id (EX seconds | PX ms)",
        c"ABORT id",
        c"DROP prefix",
        c"LIST",
    ]);
    Ok(())
}

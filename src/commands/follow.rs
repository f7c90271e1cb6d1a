//! `CACHEASIDE.FOLLOW` and its subcommands. Each request starts with the subcommand's name.

use super::args::Args;
use super::handlers::Request;
use super::parse;
use crate::cache::{Key, Record, Result, refuse};
use crate::host::{self, Allowed, Caller, Ctx, Keyspace, Permission, Subject, with_cache};

fn admit<'r, 'a>(ctx: Ctx, args: Request<'r, 'a>) -> Result<(Caller<'r>, Request<'r, 'a>)> {
    ctx.flags().check_primary().map(|()| (Caller(ctx, args.0), Args(&args.0[1..])))
}

/// The caller must be allowed to write under the prefixes that it gives, and under those that the follower has.
fn authorize<'n>(caller: Caller<'_>, name: &'n [u8], prefixes: &[&[u8]]) -> Result<Key<'n>> {
    Record::check_name("name", name)?;
    let name = Key { db: caller.0.db(), name };
    let allowed = Allowed::to(Permission::Write, Subject::Prefixes, caller);
    allowed.check_under(prefixes)?;
    let is_covered = |prefix: &[u8]| allowed.covers(prefix);
    if !with_cache(|cache| cache.followers.get(name).is_none_or(|follower| follower.prefixes().all(is_covered))) {
        // Without the prefix in it, which is another user's.
        refuse!(NoPermission: "this user's key patterns do not cover every key under the follower's prefixes");
    }
    Ok(name)
}

/// `CLOCK name`
pub fn clock(ctx: Ctx, _: &mut Keyspace, args: Request<'_, '_>) -> Result<()> {
    let (caller, mut args) = admit(ctx, args)?;
    let (name, now) = (authorize(caller, args.bytes("name")?, &[])?, host::now());
    with_cache(|cache| {
        let follower = cache.followers.get(name);
        let owner = follower.and_then(|follower| follower.owner());
        ctx.reply_array(5);
        ctx.reply_bytes(Some(cache.followers.run().as_bytes()));
        ctx.reply_int(now.0 as i64);
        ctx.reply_bytes(follower.and_then(|follower| follower.checkpoint()));
        ctx.reply_bytes(owner.map(|(owner, _)| owner));
        ctx.reply_int(owner.map_or(-1, |(_, at)| now.since(at) as i64));
    });
    Ok(())
}

/// `COMMIT name run owner previous checkpoint [AT instant] PREFIX prefix [PREFIX prefix]...`
pub fn commit(ctx: Ctx, _: &mut Keyspace, args: Request<'_, '_>) -> Result<()> {
    let (caller, args) = admit(ctx, args)?;
    let commit = parse::follower_commit(args)?;
    let name = authorize(caller, commit.record.name, &commit.record.prefixes)?;
    if with_cache(|cache| cache.followers.commit(name.db, &commit, host::now()))? {
        host::replicate_follower(ctx, &commit.record);
    }
    ctx.reply_word(c"OK");
    Ok(())
}

/// `APPLY name checkpoint PREFIX prefix [PREFIX prefix]...`
pub fn apply(ctx: Ctx, _: &mut Keyspace, args: Request<'_, '_>) -> Result<()> {
    let (caller, args) = admit(ctx, args)?;
    let mut record = parse::follower_record(args)?;
    let name = authorize(caller, record.name, &record.prefixes)?;
    if !ctx.flags().is_replicated() {
        // A tool is copying another server's, which says nothing of what was invalidated here.
        record.checkpoint = &[];
    }
    with_cache(|cache| cache.followers.apply(name.db, &record, host::now()))?;
    host::replicate_follower(ctx, &record);
    ctx.reply_word(c"OK");
    Ok(())
}

/// `DROP name`
pub fn drop(ctx: Ctx, _: &mut Keyspace, args: Request<'_, '_>) -> Result<()> {
    let (caller, mut args) = admit(ctx, args)?;
    let name = authorize(caller, args.bytes("name")?, &[])?;
    let was_known = with_cache(|cache| cache.followers.remove(name));
    if was_known {
        host::replicate_follower_drop(ctx, name.name);
    }
    ctx.reply_int(was_known.into());
    Ok(())
}

/// `LIST`
pub fn list(ctx: Ctx, _: &mut Keyspace, args: Request<'_, '_>) -> Result<()> {
    let allowed = Allowed::to(Permission::Read, Subject::Prefixes, Caller(ctx, args.0));
    with_cache(|cache| ctx.reply_report(&cache.list_followers(ctx.db(), |prefix| allowed.covers(prefix), host::now())));
    Ok(())
}

/// `HELP`, which the server's own errors point to.
pub fn help(ctx: Ctx, _: &mut Keyspace, _: Request<'_, '_>) -> Result<()> {
    ctx.reply_words(&[
        c"CLOCK name",
        c"COMMIT name run owner previous checkpoint [AT instant] PREFIX prefix [PREFIX prefix ...]",
        c"APPLY name checkpoint PREFIX prefix [PREFIX prefix ...]",
        c"DROP name",
        c"LIST",
    ]);
    Ok(())
}

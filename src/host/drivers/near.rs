//! The commands of near caches that block, or that rest on the node's slots.

use super::blocking::{self, Reason};
use super::topology;
use crate::cache::{Owner, Result, WatcherId, Written, limits};
use crate::host::api::clock;
use crate::host::api::context::Ctx;
use crate::host::api::state::warn;
use crate::host::data::cache::{follow_up_soon, random_number, with_cache};

pub fn open(ctx: Ctx, sees_all: bool, name: &[u8]) -> Result<()> {
    ctx.flags().check_primary()?;
    // From the server's generator, as whoever guesses an id can close its watcher.
    let id = WatcherId(random_number() & limits::NUMBER);
    let is_first = !with_cache(|cache| cache.near.has_watchers());
    let owner = Owner { sees_all, address: ctx.client_address(), name: name.into() };
    with_cache(|cache| cache.near.open(id, ctx.db(), owner, ctx.client(), clock::now()))?;
    if is_first && ctx.flags().in_cluster() {
        topology::read(ctx);
    }
    ctx.reply_number(Some(id.0));
    Ok(())
}

pub fn poll(ctx: Ctx, id: WatcherId, applied: u64) -> Result<()> {
    let flags = ctx.flags();
    flags.check_primary()?;
    topology::read_for_near(ctx, flags);
    let now = clock::now();
    follow_up_soon(now);
    match with_cache(|cache| cache.poll(id, applied, ctx.client(), flags.may_block(), now))? {
        Some(polled) => ctx.reply_polled(&polled),
        None => blocking::block(ctx, Reason::Poll(id)),
    }
    Ok(())
}

pub fn close(id: WatcherId) -> bool {
    let now = clock::now();
    follow_up_soon(now);
    with_cache(|cache| cache.near.close(id, now))
}

/// By the time that anybody looks, the process may be gone.
pub fn log_waited_out() {
    let describe = |owner: &Owner| format!("'{}' at {}", owner.name.escape_ascii(), owner.address);
    if let Some(who) = with_cache(|cache| cache.near.take_waited_out().map(describe)) {
        warn(&format!("writers had to wait out the near cache of {who}, which had stopped polling"));
    }
}

pub fn sync(ctx: Ctx, written: Written<'_>, waits: bool) -> Result<()> {
    let flags = ctx.flags();
    flags.check_primary()?;
    topology::read_for_near(ctx, flags);
    let now = clock::recent();
    let ticket = (waits && flags.may_block()).then(|| with_cache(|cache| cache.tokens.next(now)));
    let left = with_cache(|cache| cache.sync(written, ticket.map(|ticket| (ctx.client(), ticket)), now))?;
    follow_up_soon(now);
    match ticket.filter(|_| left > 0) {
        Some(ticket) => blocking::block(ctx, Reason::Sync(ticket)),
        None => ctx.reply_int(left as i64),
    }
    Ok(())
}

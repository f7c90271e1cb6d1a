//! What replicas and the AOF are sent: effects, with absolute times, never the command that caused them.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::buffer_type::BUFAPPLY;
use super::cache::{follow_up_soon, with_cache};
use super::datatype::{self, APPLY};
use crate::cache::{BatchName, GenerationName, Purge, Record, Strength};
use crate::host::api::context::{Ctx, Flags};
use crate::host::api::state::Global;
use crate::host::api::strings::{Arg, OwnedArg};
use crate::host::api::{clock, timer};

/// Inheritance happens in an event, where nothing may be replicated. It goes out before whatever does next.
static UNSENT_INHERITANCE: Global<Option<Strength>> = Global::new();

/// A snapshot has been taken that may lack the followers.
static HAS_UNSENT_FOLLOWERS: AtomicBool = AtomicBool::new(false);

/// False only while the server has no replica and no backlog that one could resume from.
static MAY_HAVE_REPLICA: AtomicBool = AtomicBool::new(true);

/// Whether anything takes the stream of changes. The server skips it for its own commands if not, but a module pays a
/// quarter of a write to build it regardless.
pub fn is_followed(flags: Flags) -> bool {
    MAY_HAVE_REPLICA.load(Relaxed) || flags.has_aof()
}

/// Counts a change towards the save points while nothing `is_followed`, and says whether it could. That takes a command.
pub fn count_change(ctx: Ctx) -> bool {
    // SAFETY: the first call only reads the context, and gives null outside a command. With no AOF and no backlog the
    // second sends nothing. A first replica's backlog exists a little before its snapshot, which makes it skip this.
    unsafe {
        !api!(RedisModule_GetCurrentCommandName(ctx.0)).is_null() && api!(RedisModule_ReplicateVerbatim(ctx.0)) == 0
    }
}

/// A replica starts from a snapshot, or from history that this server loaded or was sent. An event comes before each.
pub fn expect_replica() {
    MAY_HAVE_REPLICA.store(true, Relaxed);
}

pub fn check_for_replicas(ctx: Ctx) {
    let flags = ctx.flags();
    // Slot migration takes the stream without a backlog.
    if MAY_HAVE_REPLICA.load(Relaxed)
        && flags.is_primary()
        && !(flags.in_cluster() || flags.has_child() || flags.is_loading())
    {
        MAY_HAVE_REPLICA.store(ctx.info(c"replication", c"repl_backlog_active") != Some(0), Relaxed);
    }
}

macro_rules! replicate {
    ($ctx:expr, $command:expr, $format:literal $(, $argument:expr)*) => {
        // SAFETY: the arguments match the format, and the server copies or retains them. Callers are write commands,
        // or have checked that writes are not paused.
        unsafe { api!(RedisModule_Replicate($ctx.0, $command.as_ptr(), $format.as_ptr() $(, $argument)*)) }
    };
}

pub fn send_inheritance(ctx: Ctx) {
    if let Some(strength) = UNSENT_INHERITANCE.with(Option::take) {
        let word = if strength == Strength::Soft { c"STALE" } else { c"DROP" };
        replicate!(ctx, c"CACHEASIDE.INHERIT", c"c", word.as_ptr());
    }
}

pub fn cancel_inheritance() {
    UNSENT_INHERITANCE.with(|unsent| *unsent = None);
}

/// Doubts every value here now, and on replicas through `sender` or as soon as they can be told.
pub fn inherit(strength: Option<Strength>, sender: Option<Ctx>) {
    let now = clock::now();
    with_cache(|cache| cache.inherit(strength, now));
    if datatype::entries() > 0 {
        UNSENT_INHERITANCE.with(|unsent| *unsent = strength.max(*unsent));
    }
    sender.into_iter().for_each(send_inheritance);
    follow_up_soon(now);
}

/// A value that did not change is not sent again.
pub fn entry(ctx: Ctx, key: Arg<'_>, header: &[u8], new_value: Option<&[u8]>, as_argument: Option<Arg<'_>>) {
    send_inheritance(ctx);
    match (new_value, as_argument) {
        (None, _) => replicate!(ctx, APPLY, c"sb", key.0, header.as_ptr(), header.len()),
        (Some(value), Some(argument)) if value.len() == argument.bytes().len() => {
            replicate!(ctx, APPLY, c"sbs", key.0, header.as_ptr(), header.len(), argument.0)
        }
        (Some(value), _) => {
            replicate!(ctx, APPLY, c"sbb", key.0, header.as_ptr(), header.len(), value.as_ptr(), value.len())
        }
    };
}

pub fn removal(ctx: Ctx, key: Arg<'_>) {
    replicate!(ctx, c"DEL", c"s", key.0);
}

pub fn purge(ctx: Ctx, purge: &Purge<'_>) {
    let tags = purge.tags.iter().flat_map(|tag| [b"TAG".as_slice(), tag]);
    let prefixes = purge.prefixes.iter().flat_map(|prefix| [b"PREFIX".as_slice(), prefix]);
    let soft = (purge.strength == Strength::Soft).then_some(b"SOFT".as_slice());
    let words: Vec<OwnedArg> = tags.chain(prefixes).chain(soft).map(OwnedArg::new).collect();
    let words: Vec<Arg<'_>> = words.iter().map(OwnedArg::arg).collect();
    replicate!(ctx, c"CACHEASIDE.PURGE", c"vc", words.as_ptr(), words.len(), c"LOCAL".as_ptr());
}

/// What has been done to a buffer. A claim is none of this: a server that takes over seals the buffer for itself.
#[derive(Clone, Copy)]
pub enum BufferChange<'a> {
    Write { generation: GenerationName, adds: bool, id: Arg<'a>, value: Arg<'a> },
    Page(Arg<'a>),
    Saved(BatchName),
}

/// Kept, so that replicating a write formats and allocates none of its arguments.
static BUFFER_WORDS: Global<[OwnedArg; 2]> =
    Global::made_by(|| [b"PUT", b"ADD"].map(|word| OwnedArg::new(word)).into());
static LAST_GENERATION: Global<Option<(GenerationName, OwnedArg)>> = Global::new();

pub fn buffer(ctx: Ctx, key: Arg<'_>, change: BufferChange<'_>) {
    match change {
        BufferChange::Write { generation, adds, id, value } => {
            let word = BUFFER_WORDS.with(|words| words[usize::from(adds)].arg().0);
            let name = LAST_GENERATION.with(|last| {
                last.take_if(|(last, _)| *last != generation);
                last.get_or_insert_with(|| (generation, OwnedArg::new(generation.to_string().as_bytes()))).1.arg().0
            });
            replicate!(ctx, BUFAPPLY, c"sssss", key.0, word, name, id.0, value.0)
        }
        BufferChange::Page(page) => replicate!(ctx, BUFAPPLY, c"scs", key.0, c"PAGE".as_ptr(), page.0),
        BufferChange::Saved(batch) => {
            let name = batch.to_string();
            replicate!(ctx, BUFAPPLY, c"scb", key.0, c"SAVED".as_ptr(), name.as_ptr(), name.len())
        }
    };
}

fn follower_words(Record { name, checkpoint, prefixes }: &Record<'_>) -> Vec<OwnedArg> {
    let prefixes = prefixes.iter().flat_map(|prefix| [b"PREFIX".as_slice(), prefix]);
    [b"APPLY".as_slice(), name, checkpoint].into_iter().chain(prefixes).map(OwnedArg::new).collect()
}

fn follow(ctx: Ctx, words: &[OwnedArg]) {
    let words: Vec<Arg<'_>> = words.iter().map(OwnedArg::arg).collect();
    replicate!(ctx, c"CACHEASIDE.FOLLOW", c"v", words.as_ptr(), words.len());
}

pub fn follower(ctx: Ctx, record: &Record<'_>) {
    follow(ctx, &follower_words(record));
}

pub fn follower_drop(ctx: Ctx, name: &[u8]) {
    follow(ctx, &[b"DROP", name].map(OwnedArg::new));
}

/// An AOF without its preamble has no place for the followers, nor has any snapshot of Redis 7.0. So they are sent again
/// behind it.
pub fn resend_followers_soon() {
    HAS_UNSENT_FOLLOWERS.store(true, Relaxed);
    timer::arm(clock::now(), clock::now());
}

/// For the timer, as it selects other databases.
pub fn resend_followers(ctx: Ctx) {
    if !HAS_UNSENT_FOLLOWERS.swap(false, Relaxed) || !ctx.flags().is_primary() {
        return;
    }
    let all: Vec<_> =
        with_cache(|cache| cache.followers.records().map(|(db, record)| (db, follower_words(&record))).collect());
    for (db, words) in all {
        if ctx.select(db) {
            follow(ctx, &words);
        }
    }
}

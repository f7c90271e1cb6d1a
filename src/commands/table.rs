//! The one table that drives registration, COMMAND DOCS, key specs and ACL categories.
//!
//! No command is `deny-oom` if it must fence first. None is `readonly`, because the server would then track it for
//! client-side caching, and could not tell a client when a purge or the end of freshness overtook its copy.

use std::ffi::{CStr, c_int};

use super::args::Args;
use super::{buffer, filter, follow, handlers, inspect, near};
use crate::host::{self, Call, Command, Count, Ctx, Keys, Kind, Param, Rights};

/// The server passes a command no data of ours, so each needs a function of its own.
macro_rules! handler {
    ($handler:path) => {{
        extern "C" fn enter(ctx: Ctx, call: Call, count: Count) -> c_int {
            host::run(ctx, call, count, |keys, args| $handler(ctx, keys, Args(args)))
        }
        Some(enter)
    }};
}

const fn plain(name: &'static CStr, kind: Kind) -> Param {
    Param { name, word: None, kind, is_optional: false, is_repeated: false }
}

const fn worded(word: &'static CStr, name: &'static CStr, kind: Kind) -> Param {
    Param { word: Some(word), ..plain(name, kind) }
}

const fn optional(param: Param) -> Param {
    Param { is_optional: true, ..param }
}

const fn repeated(param: Param) -> Param {
    Param { is_repeated: true, ..param }
}

const fn option(word: &'static CStr, name: &'static CStr, kind: Kind) -> Param {
    optional(worded(word, name, kind))
}

const fn number(word: &'static CStr, name: &'static CStr) -> Param {
    option(word, name, Kind::Integer)
}

const fn flag(word: &'static CStr, name: &'static CStr) -> Param {
    option(word, name, Kind::Flag)
}

const KEY: Param = plain(c"key", Kind::Key);
const TOKEN: Param = plain(c"token", Kind::Integer);
const BUILD: Param = plain(c"id", Kind::Integer);
const WATCHER: Param = plain(c"id", Kind::Integer);
const ID: Param = plain(c"id", Kind::Text);
const PREFIX: Param = plain(c"prefix", Kind::Text);
const NAME: Param = plain(c"name", Kind::Text);
const CHECKPOINT: Param = plain(c"checkpoint", Kind::Text);
const FOLLOWED: Param = repeated(worded(c"PREFIX", c"prefix", Kind::Text));
const LEASE: Param = number(c"LEASE", c"ms");
const VERSION: Param = number(c"VERSION", c"version");
const HOLD: Param = number(c"HOLD", c"token");
const BY: Param = number(c"BY", c"writer");
const SOFT: Param = flag(c"SOFT", c"soft");
const WAIT: Param = flag(c"WAIT", c"wait");
const TAGS: Param = repeated(option(c"TAG", c"tag", Kind::Text));
const UNITS: &[Param] = &[worded(c"EX", c"seconds", Kind::Integer), worded(c"PX", c"ms", Kind::Integer)];
const EXPIRY: Param = plain(c"expiry", Kind::OneOf(UNITS));
const EFFECTS: &[Param] = &[worded(c"STALE", c"stale", Kind::Flag), worded(c"DROP", c"drop", Kind::Flag)];

const ONE_KEY_OPTIONS: &[Param] = &[number(c"BLOCK", c"ms"), number(c"MINVERSION", c"version")];
const READ_OPTIONS: &[Param] = &[
    LEASE,
    flag(c"BOUND", c"bound"),
    flag(c"NOSTALE", c"nostale"),
    number(c"MAXAGE", c"ms"),
    flag(c"EARLY", c"early"),
    flag(c"RELOAD", c"reload"),
    number(c"NEAR", c"id"),
];
const WRITE_OPTIONS: &[Param] = &[
    number(c"TOKEN", c"token"),
    number(c"SINCE", c"mark"),
    number(c"BACKDATE", c"ms"),
    number(c"AFTER", c"mark"),
    HOLD,
    BY,
    VERSION,
    number(c"IFVERSION", c"version"),
    flag(c"FORCE", c"force"),
    flag(c"NX", c"nx"),
    optional(EXPIRY),
    number(c"MAXTTL", c"ms"),
    number(c"GRACE", c"ms"),
    number(c"JITTER", c"percent"),
    TAGS,
];

pub const COMMANDS: &[Command] = &[
    Command {
        name: c"cacheaside.get",
        handler: handler!(handlers::get),
        summary: c"Returns a key's value, or a lease to load it.",
        complexity: c"O(1)",
        flags: c"write fast",
        acl: c"write fast",
        arity: -2,
        keys: Keys::First(Rights::ReadAndUpdate),
        params: &[&[KEY], ONE_KEY_OPTIONS, READ_OPTIONS],
    },
    Command {
        name: c"cacheaside.mget",
        handler: handler!(handlers::mget),
        summary: c"Returns the values of several keys, or leases to load them.",
        complexity: c"O(N) in the number of keys",
        flags: c"write",
        acl: c"write",
        arity: -3,
        keys: Keys::Counted(Rights::ReadAndUpdate),
        params: &[&[plain(c"numkeys", Kind::Integer), repeated(KEY)], READ_OPTIONS],
    },
    Command {
        name: c"cacheaside.peek",
        handler: handler!(handlers::peek),
        summary: c"Returns a key's value, and never a lease.",
        complexity: c"O(1)",
        flags: c"fast",
        acl: c"read fast",
        arity: 2,
        keys: Keys::First(Rights::Read),
        params: &[&[KEY]],
    },
    Command {
        name: c"cacheaside.set",
        handler: handler!(handlers::set),
        summary: c"Stores a loaded value, unless it may be out of date.",
        complexity: c"O(1), plus the waiters that it wakes",
        flags: c"write",
        acl: c"write",
        arity: -3,
        keys: Keys::First(Rights::Update),
        params: &[&[KEY, plain(c"value", Kind::Text)], WRITE_OPTIONS],
    },
    Command {
        name: c"cacheaside.setnull",
        handler: handler!(handlers::set_null),
        summary: c"Stores that the source has no such row.",
        complexity: c"O(1), plus the waiters that it wakes",
        flags: c"write",
        acl: c"write",
        arity: -2,
        keys: Keys::First(Rights::Update),
        params: &[&[KEY], WRITE_OPTIONS],
    },
    Command {
        name: c"cacheaside.mark",
        handler: handler!(handlers::mark),
        summary: c"Returns a name for this moment, for a later SET with SINCE.",
        complexity: c"O(1)",
        flags: c"write fast",
        acl: c"write fast",
        arity: 2,
        keys: Keys::First(Rights::Update),
        params: &[&[KEY]],
    },
    Command {
        name: c"cacheaside.extend",
        handler: handler!(handlers::extend),
        summary: c"Keeps a live lease for longer.",
        complexity: c"O(1)",
        flags: c"write fast",
        acl: c"write fast",
        arity: -3,
        keys: Keys::First(Rights::Update),
        params: &[&[KEY, TOKEN, LEASE, flag(c"WITHLEASE", c"withlease")]],
    },
    Command {
        name: c"cacheaside.check",
        handler: handler!(handlers::check),
        summary: c"Says whether a key is unchanged since a token was granted.",
        complexity: c"O(1)",
        flags: c"write fast",
        acl: c"write fast",
        arity: -3,
        keys: Keys::First(Rights::Update),
        params: &[&[KEY, TOKEN, TAGS]],
    },
    Command {
        name: c"cacheaside.release",
        handler: handler!(handlers::release),
        summary: c"Ends a lease without a value.",
        complexity: c"O(1), plus the waiters that it wakes",
        flags: c"write fast",
        acl: c"write fast",
        arity: -3,
        keys: Keys::First(Rights::Update),
        params: &[&[KEY, TOKEN, flag(c"ALL", c"all")]],
    },
    Command {
        name: c"cacheaside.fail",
        handler: handler!(handlers::fail),
        summary: c"Ends a lease whose load failed, and starts a back-off.",
        complexity: c"O(1), plus the waiters that it wakes",
        flags: c"write",
        acl: c"write",
        arity: -3,
        keys: Keys::First(Rights::Update),
        params: &[&[KEY, TOKEN, number(c"BACKOFF", c"ms")]],
    },
    Command {
        name: c"cacheaside.invalidate",
        handler: handler!(handlers::invalidate),
        summary: c"Drops a key's value and fences its running loads.",
        complexity: c"O(1)",
        flags: c"write fast",
        acl: c"write fast",
        arity: -2,
        keys: Keys::First(Rights::Delete),
        params: &[&[KEY, SOFT, VERSION, HOLD, BY]],
    },
    Command {
        name: c"cacheaside.hold",
        handler: handler!(handlers::hold),
        summary: c"Invalidates a key, and stores nothing in it until the hold ends.",
        complexity: c"O(1)",
        flags: c"write fast",
        acl: c"write fast",
        arity: -2,
        keys: Keys::First(Rights::Delete),
        params: &[&[KEY, EXPIRY, BY]],
    },
    Command {
        name: c"cacheaside.purge",
        handler: handler!(handlers::purge),
        summary: c"Invalidates every entry with one of the tags or prefixes.",
        complexity: c"O(N) in the tags and prefixes given",
        flags: c"write",
        acl: c"write dangerous",
        arity: -1,
        keys: Keys::None,
        params: &[&[TAGS, repeated(option(c"PREFIX", c"prefix", Kind::Text)), SOFT, flag(c"LOCAL", c"local"), BY]],
    },
    Command {
        name: c"cacheaside.sync",
        handler: handler!(near::sync),
        summary: c"Says how long near caches may still use a copy from before a write, or waits for them.",
        complexity: c"O(1), plus the polls that it wakes",
        flags: c"write fast",
        acl: c"write fast",
        arity: -2,
        keys: Keys::First(Rights::Delete),
        params: &[&[KEY, WAIT]],
    },
    Command {
        name: c"cacheaside.syncpurge",
        handler: handler!(near::sync_purge),
        summary: c"Says how long near caches may still use a copy from before a purge, or waits for them.",
        complexity: c"O(1), plus the polls that it wakes",
        flags: c"write fast",
        acl: c"write fast",
        arity: -1,
        keys: Keys::None,
        params: &[&[number(c"PRIMARIES", c"count"), WAIT]],
    },
    Command {
        name: c"cacheaside.near",
        handler: None,
        summary: c"A container for the commands of near caches.",
        complexity: c"Depends on the subcommand",
        flags: c"",
        acl: c"slow",
        arity: -2,
        keys: Keys::None,
        params: &[],
    },
    Command {
        name: c"cacheaside.near|open",
        handler: handler!(near::open),
        summary: c"Makes a watcher, which hears of changes to the values that it reads.",
        complexity: c"O(1)",
        flags: c"write",
        acl: c"write",
        arity: -2,
        keys: Keys::None,
        params: &[&[option(c"NAME", c"name", Kind::Text)]],
    },
    Command {
        name: c"cacheaside.near|poll",
        handler: handler!(near::poll),
        summary: c"Confirms a watcher's news, waits for more, and renews its lease.",
        complexity: c"O(N) in the news",
        flags: c"write",
        acl: c"write",
        arity: 4,
        keys: Keys::None,
        params: &[&[WATCHER, plain(c"answers", Kind::Integer)]],
    },
    Command {
        name: c"cacheaside.near|close",
        handler: handler!(near::close),
        summary: c"Ends a watcher that has stopped using its copies.",
        complexity: c"O(1)",
        flags: c"write",
        acl: c"write",
        arity: 3,
        keys: Keys::None,
        params: &[&[WATCHER]],
    },
    Command {
        name: c"cacheaside.near|list",
        handler: handler!(near::list),
        summary: c"Lists the watchers.",
        complexity: c"O(N) in the number of watchers",
        flags: c"",
        acl: c"read dangerous",
        arity: 2,
        keys: Keys::None,
        params: &[],
    },
    Command {
        name: c"cacheaside.near|help",
        handler: handler!(near::help),
        summary: c"Lists the subcommands.",
        complexity: c"O(1)",
        flags: c"",
        acl: c"slow",
        arity: 2,
        keys: Keys::None,
        params: &[],
    },
    Command {
        name: c"cacheaside.bufadd",
        handler: handler!(buffer::add),
        summary: c"Adds to an id's unsaved sum in a write-behind buffer.",
        complexity: c"O(1)",
        flags: c"write fast deny-oom",
        acl: c"write fast",
        arity: 4,
        keys: Keys::First(Rights::Update),
        params: &[&[KEY, ID, plain(c"n", Kind::Integer)]],
    },
    Command {
        name: c"cacheaside.bufput",
        handler: handler!(buffer::put),
        summary: c"Replaces what is unsaved for an id in a write-behind buffer.",
        complexity: c"O(1)",
        flags: c"write fast deny-oom",
        acl: c"write fast",
        arity: 4,
        keys: Keys::First(Rights::Update),
        params: &[&[KEY, ID, plain(c"value", Kind::Text)]],
    },
    Command {
        name: c"cacheaside.bufclaim",
        handler: handler!(buffer::claim),
        summary: c"Hands out a buffer's next batch, for saving.",
        complexity: c"O(N) in the batch's rows",
        flags: c"write",
        acl: c"write",
        arity: -2,
        keys: Keys::First(Rights::ReadAndUpdate),
        params: &[&[KEY, LEASE, number(c"BLOCK", c"ms")]],
    },
    Command {
        name: c"cacheaside.bufsaved",
        handler: handler!(buffer::saved),
        summary: c"Drops a batch that has been saved from its buffer.",
        complexity: c"O(N) in the batch's rows",
        flags: c"write",
        acl: c"write",
        arity: 3,
        keys: Keys::First(Rights::Delete),
        params: &[&[KEY, plain(c"batch", Kind::Text)]],
    },
    Command {
        name: c"cacheaside.bufinfo",
        handler: handler!(buffer::info),
        summary: c"Shows how much a buffer holds, and since when.",
        complexity: c"O(1)",
        flags: c"fast",
        acl: c"read fast",
        arity: 2,
        keys: Keys::First(Rights::Read),
        params: &[&[KEY]],
    },
    Command {
        name: c"cacheaside.bufapply",
        handler: handler!(buffer::apply),
        summary: c"Repeats a change to a buffer. Replication and the AOF use it.",
        complexity: c"O(N) in the rows",
        // A replica that is out of memory must still follow its primary.
        flags: c"write",
        acl: c"write dangerous",
        arity: -4,
        keys: Keys::First(Rights::Update),
        params: &[&[KEY, plain(c"change", Kind::Text), repeated(plain(c"argument", Kind::Text))]],
    },
    Command {
        name: c"cacheaside.filter",
        handler: None,
        summary: c"A container for the existence filter's commands.",
        complexity: c"Depends on the subcommand",
        flags: c"",
        acl: c"dangerous",
        arity: -2,
        keys: Keys::None,
        params: &[],
    },
    Command {
        name: c"cacheaside.filter|begin",
        handler: handler!(filter::begin),
        summary: c"Starts to build a filter of the keys that exist under a prefix.",
        complexity: c"O(1)",
        flags: c"write deny-oom",
        acl: c"write dangerous",
        arity: -4,
        keys: Keys::None,
        params: &[&[
            PREFIX,
            plain(c"capacity", Kind::Integer),
            option(c"ERROR", c"rate", Kind::Real),
            flag(c"IFDUE", c"ifdue"),
        ]],
    },
    Command {
        name: c"cacheaside.filter|add",
        handler: handler!(filter::add),
        summary: c"Adds keys to a build.",
        complexity: c"O(N) in the number of keys",
        flags: c"write",
        acl: c"write dangerous",
        arity: -4,
        keys: Keys::None,
        params: &[&[BUILD, repeated(plain(c"key", Kind::Text))]],
    },
    Command {
        name: c"cacheaside.filter|commit",
        handler: handler!(filter::commit),
        summary: c"Makes a build its prefix's filter.",
        complexity: c"O(1)",
        flags: c"write",
        acl: c"write dangerous",
        arity: -3,
        keys: Keys::None,
        params: &[&[BUILD, EXPIRY]],
    },
    Command {
        name: c"cacheaside.filter|abort",
        handler: handler!(filter::abort),
        summary: c"Discards a build.",
        complexity: c"O(1)",
        flags: c"write",
        acl: c"write dangerous",
        arity: 3,
        keys: Keys::None,
        params: &[&[BUILD]],
    },
    Command {
        name: c"cacheaside.filter|drop",
        handler: handler!(filter::drop),
        summary: c"Drops a prefix's filter and builds.",
        complexity: c"O(1)",
        flags: c"write",
        acl: c"write dangerous",
        arity: 3,
        keys: Keys::None,
        params: &[&[PREFIX]],
    },
    Command {
        name: c"cacheaside.filter|list",
        handler: handler!(filter::list),
        summary: c"Lists the filters and builds.",
        complexity: c"O(N) in the number of filters",
        flags: c"",
        acl: c"read dangerous",
        arity: 2,
        keys: Keys::None,
        params: &[],
    },
    Command {
        name: c"cacheaside.filter|help",
        handler: handler!(filter::help),
        summary: c"Lists the subcommands.",
        complexity: c"O(1)",
        flags: c"",
        acl: c"dangerous",
        arity: 2,
        keys: Keys::None,
        params: &[],
    },
    Command {
        name: c"cacheaside.follow",
        handler: None,
        summary: c"A container for the commands of a program that follows a database's change log.",
        complexity: c"Depends on the subcommand",
        flags: c"",
        acl: c"dangerous",
        arity: -2,
        keys: Keys::None,
        params: &[],
    },
    Command {
        name: c"cacheaside.follow|clock",
        handler: handler!(follow::clock),
        summary: c"Returns this server's run and time, and a follower's checkpoint and owner.",
        complexity: c"O(N) in the follower's prefixes",
        flags: c"",
        acl: c"read dangerous",
        arity: 3,
        keys: Keys::None,
        params: &[&[NAME]],
    },
    Command {
        name: c"cacheaside.follow|commit",
        handler: handler!(follow::commit),
        summary: c"Saves a follower's checkpoint, and the instant up to which it has invalidated.",
        complexity: c"O(N) in the follower's prefixes",
        flags: c"write",
        acl: c"write dangerous",
        arity: -9,
        keys: Keys::None,
        params: &[
            &[NAME, plain(c"run", Kind::Text), plain(c"owner", Kind::Text), plain(c"previous", Kind::Text)],
            &[CHECKPOINT, number(c"AT", c"instant"), FOLLOWED],
        ],
    },
    Command {
        name: c"cacheaside.follow|apply",
        handler: handler!(follow::apply),
        summary: c"Stores a follower's checkpoint and prefixes. Replication and the AOF use it.",
        complexity: c"O(N) in the follower's prefixes",
        flags: c"write",
        acl: c"write dangerous",
        arity: -6,
        keys: Keys::None,
        params: &[&[NAME, CHECKPOINT, FOLLOWED]],
    },
    Command {
        name: c"cacheaside.follow|drop",
        handler: handler!(follow::drop),
        summary: c"Forgets a follower.",
        complexity: c"O(N) in all followers' prefixes",
        flags: c"write",
        acl: c"write dangerous",
        arity: 3,
        keys: Keys::None,
        params: &[&[NAME]],
    },
    Command {
        name: c"cacheaside.follow|list",
        handler: handler!(follow::list),
        summary: c"Lists the followers.",
        complexity: c"O(N) in all followers' prefixes",
        flags: c"",
        acl: c"read dangerous",
        arity: 2,
        keys: Keys::None,
        params: &[],
    },
    Command {
        name: c"cacheaside.follow|help",
        handler: handler!(follow::help),
        summary: c"Lists the subcommands.",
        complexity: c"O(1)",
        flags: c"",
        acl: c"dangerous",
        arity: 2,
        keys: Keys::None,
        params: &[],
    },
    Command {
        name: c"cacheaside.inspect",
        handler: handler!(inspect::inspect),
        summary: c"Shows everything about a key, and changes nothing.",
        complexity: c"O(1)",
        flags: c"",
        acl: c"read",
        arity: -2,
        keys: Keys::First(Rights::Read),
        params: &[&[KEY, flag(c"JSON", c"json")]],
    },
    Command {
        name: c"cacheaside.leases",
        handler: handler!(inspect::leases),
        summary: c"Lists running loads, oldest first.",
        complexity: c"O(N) in the number of leases",
        flags: c"",
        acl: c"read dangerous",
        arity: -1,
        keys: Keys::None,
        params: &[&[optional(PREFIX), number(c"COUNT", c"count")]],
    },
    Command {
        name: c"cacheaside.stats",
        handler: handler!(inspect::stats),
        summary: c"Shows each policy's counters.",
        complexity: c"O(N) in the number of policies",
        flags: c"",
        acl: c"read",
        arity: -1,
        keys: Keys::None,
        params: &[&[optional(PREFIX)]],
    },
    Command {
        name: c"cacheaside.apply",
        handler: handler!(handlers::apply),
        summary: c"Stores an entry in its saved form. Replication and the AOF use it.",
        complexity: c"O(1)",
        flags: c"write deny-oom",
        acl: c"write dangerous",
        arity: -3,
        keys: Keys::First(Rights::Update),
        params: &[&[KEY, plain(c"header", Kind::Text), optional(plain(c"value", Kind::Text))]],
    },
    Command {
        name: c"cacheaside.inherit",
        handler: handler!(handlers::inherit),
        summary: c"Makes every value stale, or drops it. A new primary sends it to its replicas.",
        complexity: c"O(1)",
        flags: c"write",
        acl: c"write dangerous",
        arity: 2,
        keys: Keys::None,
        params: &[&[plain(c"effect", Kind::OneOf(EFFECTS))]],
    },
];

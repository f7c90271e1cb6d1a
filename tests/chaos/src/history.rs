//! What the clients saw and what was done to the servers, on the run's own monotonic clock.
//!
//! A client knows only that a command ran at some instant between sending it and reading its
//! reply. So every event is a span, and the checker convicts only if no such instants fit.

use std::sync::LazyLock;
use std::time::Instant;

use crate::source::{Key, Row};
use crate::table::Id;

/// Nanoseconds since the run began.
pub type Time = i64;
/// A server, named by its port.
pub type Node = u16;

pub const MS: Time = 1_000_000;
pub const FOREVER: Time = Time::MAX / 2;
/// The servers' `cacheaside.remember-ms`: short, so that the run outlasts it often.
pub const REMEMBER: Time = 2_000 * MS;
/// A load that begins this soon after a promotion may miss what the old primary still confirms.
pub const OVERLAP: Time = 20_000 * MS;
/// By this long after the promotion, no such load is fresh.
pub const OVERLAP_STALE_BY: Time = 30_000 * MS;
/// How long RELEASE ALL opens a key for, as the servers' `backoff-ms` is shorter.
pub const OPEN: Time = 1_000 * MS;
/// How often a server runs its background work.
pub const TICK: Time = 100 * MS;

pub fn now() -> Time {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as Time
}

#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub from: Time,
    pub to: Time,
}

impl Span {
    pub fn new(from: Time, to: Time) -> Self {
        Self { from, to }
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.from <= other.to && other.from <= self.to
    }
}

/// One command's trip to a server.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Call {
    pub node: Node,
    pub sent: Time,
    pub done: Time,
}

impl Call {
    pub fn span(self) -> Span {
        Span::new(self.sent, self.done)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Status {
    Hit,
    Stale,
    Miss,
    Wait,
    Unavailable,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Via {
    Get,
    Peek,
    /// PEEK on a replica that had applied all that its primary did before `call.sent`.
    CaughtUpReplica,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Content {
    Nil,
    /// The bytes that this load wrote.
    Load(u64),
    /// Bytes that no client would write.
    Garbage,
}

/// The options of a read that narrow what it accepts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wants {
    pub no_stale: bool,
    pub max_age: Option<Time>,
    pub min_version: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Blocking {
    pub patience: Time,
    /// The server had run the command by then.
    pub arrived: Time,
}

#[derive(Clone, Copy, Debug)]
pub struct Read {
    pub key: Key,
    pub call: Call,
    pub via: Via,
    pub wants: Wants,
    pub blocking: Option<Blocking>,
    pub status: Status,
    pub content: Content,
    pub token: Option<u64>,
    pub version: Option<u64>,
}

impl Read {
    pub fn has_value(&self) -> bool {
        matches!(self.status, Status::Hit | Status::Stale)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Grant {
    pub call: Call,
    pub token: u64,
    /// The lease cannot have run out before this.
    pub runs_out: Time,
    /// Its holder had done nothing to end it before this.
    pub kept_until: Time,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Stored,
    Fenced,
    /// OUTDATED or CONFLICT.
    Rejected,
    /// The reply was lost, or was an error.
    Unknown,
    /// Not a write to the key: an existence filter that left it out was committed.
    Filtered,
}

#[derive(Clone, Copy, Debug)]
pub struct Write {
    pub call: Call,
    pub ttl: Time,
    pub version: Option<u64>,
    pub tagged: bool,
    pub outcome: Outcome,
}

/// One look at the source, and what became of it.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub id: u64,
    pub key: Key,
    /// The load had begun by then. Without a token or a mark, a value counts from its write.
    pub began: Time,
    pub row: Row,
    /// It read a database replica that was behind.
    pub lagging: bool,
    /// It read a snapshot that it took at `began`, before it asked for its token. Or it is a put, whose mark came then.
    pub backdated: bool,
    pub grant: Option<Grant>,
    pub write: Option<Write>,
}

impl Load {
    pub fn is_put(&self) -> bool {
        self.backdated && self.grant.is_none()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    Key(Key),
    Tag(u16),
    Prefix(u16),
    Everything,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Force {
    Soft,
    Hard,
    /// DEL, UNLINK or a flush, which take holds and remembered versions with them.
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ack {
    Confirmed,
    /// It has fenced, but may remember nothing.
    OutOfMemory,
    /// A DEL that found no key, so the module never heard of it.
    NoEntry,
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub struct Invalidation {
    pub scope: Scope,
    pub call: Call,
    pub force: Force,
    pub version: Option<u64>,
    pub ack: Ack,
}

/// A hold. Its start and its explicit end are also recorded as invalidations.
#[derive(Clone, Copy, Debug)]
pub struct Hold {
    pub start: Invalidation,
    pub ttl: Time,
    pub end: Option<Invalidation>,
}

impl Hold {
    pub fn scope(&self) -> Scope {
        self.start.scope
    }
}

/// A row of the table, and a confirmed command that told the cache of it.
#[derive(Clone, Copy, Debug)]
pub struct Insert {
    pub id: Id,
    pub call: Call,
    pub told: Told,
}

#[derive(Clone, Copy, Debug)]
pub enum Told {
    /// By an INVALIDATE or a SET that was sent after the commit.
    Afterwards,
    /// By a HOLD before it, which cannot have run out before `held_until`.
    ByHold { committed: Time, held_until: Time },
}

/// A filter's "no such row".
#[derive(Clone, Copy, Debug)]
pub struct Denial {
    pub id: Id,
    pub call: Call,
    /// The time since the filter's BEGIN.
    pub age: Time,
}

/// What happened to the table and its filter.
#[derive(Debug, Default)]
pub struct FilterHistory {
    pub inserts: Vec<Insert>,
    pub denials: Vec<Denial>,
    /// Those that were committed, from the start of their scan.
    pub builds: Vec<Span>,
}

/// What a fault excuses while it lasts. Each is an edge that the promises state.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Edge {
    /// Entries may vanish with their leases, holds and remembered versions.
    ForgetsEntries,
    /// Entries may vanish with their leases. Of their holds and announced versions the module keeps notes.
    Evicts,
    /// The notes of what was evicted before this time may not have come along.
    LosesNotes { before: Time },
    /// Purges come too fast to be remembered, so a load that names its tags only at the end may be fenced.
    ForgetsPurges,
    /// This node became a primary.
    Promoted(Node),
    /// Leases may end, and tokens become unknown.
    EndsLeases,
    /// Commands may be put off after they have arrived.
    Pauses,
    /// What this node confirmed after `since` may be lost.
    Loses { node: Node, since: Time },
    /// This node acts as a primary, but may have been replaced.
    CutOff(Node),
    /// This node may have become a replica, where PEEK still answers.
    Demoted(Node),
    /// Data is served under another clock than the one that it was written under.
    ClocksDiffer,
    /// A migration of the light slot is abandoned, so the holds that went to the other node are lost.
    StrandsEntries,
    /// The same within a tick, so the slot's owner may not notice that this node took its commands.
    ImportsUnnoticed(Node),
}

#[derive(Clone, Debug)]
pub struct Fault {
    pub name: String,
    pub span: Span,
    pub edges: Vec<(Edge, Span)>,
}

#[derive(Clone, Debug)]
pub enum Trouble {
    /// An error that a fault explains, if one was under way.
    Transient(String),
    /// An error or a reply that nothing explains.
    Unexpected(String),
    /// No reply came.
    Stuck(String),
    /// A user saw or changed something outside its key patterns.
    Trespass(String),
    /// A fault cost more entries, memory or loads than it may.
    Costly(String),
}

#[derive(Debug, Default)]
pub struct History {
    /// Whether several primaries served at once.
    pub sharded: bool,
    pub reads: Vec<Read>,
    pub loads: Vec<Load>,
    pub invalidations: Vec<Invalidation>,
    pub holds: Vec<Hold>,
    /// Each RELEASE ALL.
    pub openings: Vec<(Key, Call)>,
    pub filter: FilterHistory,
    pub faults: Vec<Fault>,
    pub troubles: Vec<(Call, Trouble)>,
}

impl History {
    pub fn merge(&mut self, other: Self) {
        self.reads.extend(other.reads);
        self.loads.extend(other.loads);
        self.invalidations.extend(other.invalidations);
        self.holds.extend(other.holds);
        self.openings.extend(other.openings);
        self.filter.inserts.extend(other.filter.inserts);
        self.filter.denials.extend(other.filter.denials);
        self.filter.builds.extend(other.filter.builds);
        self.faults.extend(other.faults);
        self.troubles.extend(other.troubles);
    }
}

//! Refusals, in the words that the client sees.

use std::fmt;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    WrongType,
    OutOfMemory,
    ReadOnly,
    CrossSlot,
    TryAgain,
    /// The caller's mistake.
    Refused(String),
    /// A refusal that a client acts on.
    Coded(Code, String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    NoPermission,
    Unconfirmed,
    MaxHolds,
    NoBuild,
    FilterFull,
    Standby,
    Checkpoint,
    NoWatcher,
    MaxWatchers,
    BufferFull,
    Evictable,
    Building,
    Internal,
}

impl Code {
    fn word(self) -> &'static str {
        match self {
            Self::NoPermission => "NOPERM",
            Self::Unconfirmed => "UNCONFIRMED",
            Self::MaxHolds => "MAXHOLDS",
            Self::NoBuild => "NOBUILD",
            Self::FilterFull => "FILTERFULL",
            Self::Standby => "STANDBY",
            Self::Checkpoint => "CHECKPOINT",
            Self::NoWatcher => "NOWATCHER",
            Self::MaxWatchers => "MAXWATCHERS",
            Self::BufferFull => "BUFFERFULL",
            Self::Evictable => "EVICTABLE",
            Self::Building => "BUILDING",
            Self::Internal => "INTERNAL",
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::WrongType => f.write_str("WRONGTYPE Operation against a key holding the wrong kind of value"),
            Self::OutOfMemory => f.write_str("OOM command not allowed when used memory > 'maxmemory'."),
            Self::ReadOnly => {
                f.write_str("READONLY cacheaside loads and writes only on a primary; use CACHEASIDE.PEEK here")
            }
            Self::CrossSlot => f.write_str("CROSSSLOT Keys in request don't hash to the same slot"),
            Self::TryAgain => f.write_str("TRYAGAIN Multiple keys request during rehashing of slot"),
            Self::Refused(reason) => write!(f, "ERR {reason}"),
            Self::Coded(code, reason) => write!(f, "{} {reason}", code.word()),
        }
    }
}

macro_rules! refuse {
    ($code:ident: $($reason:tt)*) => {
        return Err($crate::cache::Error::Coded($crate::cache::Code::$code, format!($($reason)*)))
    };
    ($($reason:tt)*) => {
        return Err($crate::cache::Error::Refused(format!($($reason)*)))
    };
}
pub(crate) use refuse;

/// A user's bytes, made short and safe to put in a one-line message.
pub fn quoted(bytes: &[u8]) -> String {
    const SHOWN: usize = 48;
    let shown = String::from_utf8_lossy(&bytes[..bytes.len().min(SHOWN)]);
    format!("'{}{}'", shown.escape_debug(), if bytes.len() > SHOWN { "..." } else { "" })
}

/// Refuses a prefix that looks like a glob, which would silently match nothing.
pub fn check_prefix(prefix: &[u8]) -> Result<()> {
    if prefix.len() > crate::cache::limits::KEY_BYTES {
        refuse!("prefix is longer than the limit of {} bytes", crate::cache::limits::KEY_BYTES);
    }
    if prefix.ends_with(b"*") {
        refuse!("prefix {} ends in '*', but a prefix is not a pattern: leave the '*' out", quoted(prefix));
    }
    Ok(())
}

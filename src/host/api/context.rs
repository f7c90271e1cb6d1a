//! A callback's context and arguments, and replies through them. Raw calls, because these allocate nothing.

use std::ffi::{CStr, CString};
use std::marker::PhantomData;
use std::{ptr, slice};

use redis_module::raw;

use crate::cache::{Answer, ClientId, Db, Error, Outcome, Report, Status};

/// A string of the server's, valid for `'a`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Arg<'a>(pub(in crate::host) *mut raw::RedisModuleString, PhantomData<&'a [u8]>);

impl<'a> Arg<'a> {
    /// # Safety
    /// The string must stay alive and unchanged for `'a`.
    pub(in crate::host) unsafe fn new(string: *const raw::RedisModuleString) -> Self {
        Self(string.cast_mut(), PhantomData)
    }

    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        let mut length = 0;
        // SAFETY: the string is alive for 'a. For a null string the server gives a static text.
        unsafe { slice::from_raw_parts(api!(RedisModule_StringPtrLen(self.0, &raw mut length)).cast(), length) }
    }
}

impl AsRef<[u8]> for Arg<'_> {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}

pub struct OwnedArg(*mut raw::RedisModuleString);

impl OwnedArg {
    pub fn new(bytes: &[u8]) -> Self {
        // SAFETY: the server copies the bytes, and takes a null context for a string that the module frees.
        Self(unsafe { api!(RedisModule_CreateString(ptr::null_mut(), bytes.as_ptr().cast(), bytes.len())) })
    }

    /// # Safety
    /// The string must be ours to free, or null.
    pub(in crate::host) unsafe fn from_server(string: *mut raw::RedisModuleString) -> Option<Self> {
        (!string.is_null()).then(|| Self(string))
    }

    pub fn arg(&self) -> Arg<'_> {
        Arg(self.0, PhantomData)
    }

    pub fn give_to_server(self) -> *mut raw::RedisModuleString {
        std::mem::ManuallyDrop::new(self).0
    }
}

impl Drop for OwnedArg {
    fn drop(&mut self) {
        // SAFETY: this is our one reference; the server counts any that it took.
        unsafe { api!(RedisModule_FreeString(ptr::null_mut(), self.0)) }
    }
}

#[derive(Clone, Copy)]
pub struct Flags(u32);

impl Flags {
    fn has(self, any: u32) -> bool {
        self.0 & any != 0
    }

    pub fn in_script(self) -> bool {
        self.has(raw::REDISMODULE_CTX_FLAGS_LUA)
    }

    pub fn may_block(self) -> bool {
        !self.has(
            raw::REDISMODULE_CTX_FLAGS_LUA
                | raw::REDISMODULE_CTX_FLAGS_MULTI
                | raw::REDISMODULE_CTX_FLAGS_DENY_BLOCKING,
        )
    }

    pub fn in_cluster(self) -> bool {
        self.has(raw::REDISMODULE_CTX_FLAGS_CLUSTER)
    }

    pub fn is_primary(self) -> bool {
        self.has(raw::REDISMODULE_CTX_FLAGS_MASTER)
    }

    pub fn is_loading(self) -> bool {
        self.has(raw::REDISMODULE_CTX_FLAGS_LOADING | raw::REDISMODULE_CTX_FLAGS_ASYNC_LOADING)
    }

    pub fn persists(self) -> bool {
        self.has(raw::REDISMODULE_CTX_FLAGS_AOF | raw::REDISMODULE_CTX_FLAGS_RDB)
    }

    pub fn has_child(self) -> bool {
        self.has(raw::REDISMODULE_CTX_FLAGS_ACTIVE_CHILD)
    }

    /// The command comes from an AOF or from another server, which has checked it.
    pub fn is_from_stream(self) -> bool {
        self.has(raw::REDISMODULE_CTX_FLAGS_LOADING | raw::REDISMODULE_CTX_FLAGS_REPLICATED)
    }

    /// The command comes from this server's AOF or its primary. Slot migration is flagged as replication too, but
    /// arrives at a primary.
    pub fn is_replicated(self) -> bool {
        self.has(raw::REDISMODULE_CTX_FLAGS_LOADING)
            || (self.has(raw::REDISMODULE_CTX_FLAGS_REPLICATED) && !self.is_primary())
    }

    pub(in crate::host) fn is_over_maxmemory(self) -> bool {
        self.has(raw::REDISMODULE_CTX_FLAGS_OOM)
    }

    pub(in crate::host) fn evicts(self) -> bool {
        self.has(raw::REDISMODULE_CTX_FLAGS_EVICT)
    }

    /// A writable replica would take commands that its primary never sees.
    pub fn check_primary(self) -> Result<(), Error> {
        if self.is_primary() || self.is_replicated() { Ok(()) } else { Err(Error::ReadOnly) }
    }
}

/// The context that the server gave a callback. It is only ever passed down, so it is alive wherever it is seen.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Ctx(pub(in crate::host) *mut raw::RedisModuleCtx);

/// Calls an API function whose other arguments are plain numbers, or memory that it reads before it returns.
macro_rules! ask {
    ($ctx:expr, $name:ident($($argument:expr),*)) => {
        // SAFETY: the context is alive, and the server keeps no pointer that it is given.
        unsafe { api!($name($ctx.0 $(, $argument)*)) }
    };
}

impl Ctx {
    /// Good only for the flags that are about the server.
    pub(in crate::host) const NONE: Self = Self(ptr::null_mut());

    pub fn flags(self) -> Flags {
        Flags(ask!(self, RedisModule_GetContextFlags()) as u32)
    }

    #[inline]
    pub fn db(self) -> Db {
        Db(ask!(self, RedisModule_GetSelectedDb()))
    }

    pub(in crate::host) fn select(self, db: Db) -> bool {
        ask!(self, RedisModule_SelectDb(db.0)) == 0
    }

    pub fn client(self) -> ClientId {
        ClientId(ask!(self, RedisModule_GetClientId()))
    }

    /// The server would abort if anything were replicated now.
    pub(in crate::host) fn writes_are_paused(self) -> bool {
        // SAFETY: it only reads the server's state.
        unsafe { api!(RedisModule_AvoidReplicaTraffic()) != 0 }
    }

    pub(in crate::host) fn info(self, section: &CStr, field: &CStr) -> Option<u64> {
        let mut failed = 0;
        // SAFETY: the data is ours until it is freed.
        unsafe {
            let info = api!(RedisModule_GetServerInfo(self.0, section.as_ptr()));
            let number = api!(RedisModule_ServerInfoGetFieldUnsigned(info, field.as_ptr(), &raw mut failed));
            api!(RedisModule_FreeServerInfo(self.0, info));
            (failed == 0).then_some(number)
        }
    }

    /// Runs a command with one argument. `None` if the server refuses it, as it does for a key that is served elsewhere.
    pub(in crate::host) fn call(self, command: &CStr, argument: &[u8]) -> Option<Vec<u8>> {
        let reply = ask!(self, RedisModule_Call(command.as_ptr(), c"b".as_ptr(), argument.as_ptr(), argument.len()));
        // SAFETY: the reply is ours.
        (!reply.is_null()).then(|| unsafe { take_reply(reply) })?
    }

    #[inline]
    pub fn reply_word(self, word: &CStr) {
        ask!(self, RedisModule_ReplyWithSimpleString(word.as_ptr()));
    }

    #[inline]
    pub fn reply_int(self, number: i64) {
        ask!(self, RedisModule_ReplyWithLongLong(number));
    }

    #[inline]
    pub fn reply_array(self, length: usize) {
        ask!(self, RedisModule_ReplyWithArray(length as _));
    }

    #[inline]
    pub fn reply_bytes(self, bytes: Option<&[u8]>) {
        match bytes {
            Some(bytes) => ask!(self, RedisModule_ReplyWithStringBuffer(bytes.as_ptr().cast(), bytes.len())),
            None => ask!(self, RedisModule_ReplyWithNull()),
        };
    }

    /// Tokens and versions go as text, because JavaScript and Lua round big integers.
    #[inline]
    pub fn reply_number(self, number: Option<u64>) {
        let mut digits = itoa::Buffer::new();
        self.reply_bytes(number.map(|number| digits.format(number).as_bytes()));
    }

    pub fn reply_error(self, error: &Error) {
        let text = CString::new(error.to_string()).unwrap_or_else(|_| c"ERR".into());
        ask!(self, RedisModule_ReplyWithError(text.as_ptr()));
    }

    #[inline(always)]
    pub fn reply_answer(self, answer: &Answer<impl AsRef<[u8]>>) {
        self.reply_array(5);
        self.reply_word(match answer.status {
            Status::Hit => c"hit",
            Status::Stale => c"stale",
            Status::Miss => c"miss",
            Status::Wait => c"wait",
            Status::Unavailable => c"unavailable",
        });
        self.reply_bytes(answer.value.as_ref().map(AsRef::as_ref));
        self.reply_number(answer.token.map(|token| token.0));
        self.reply_number(answer.version.map(|version| version.0));
        self.reply_int(answer.age.map_or(-1, |age| age as i64));
    }

    pub fn reply_outcome(self, outcome: Outcome) {
        self.reply_word(match outcome {
            Outcome::Fenced => c"FENCED",
            Outcome::Outdated => c"OUTDATED",
            Outcome::Conflict => c"CONFLICT",
            Outcome::Ok => c"OK",
        });
    }

    pub fn reply_report(self, report: &Report<'_>) {
        match report {
            Report::Nil => self.reply_bytes(None),
            Report::Int(number) => self.reply_int(*number as i64),
            Report::Real(number) => _ = ask!(self, RedisModule_ReplyWithDouble(*number)),
            Report::Number(number) => self.reply_number(Some(*number)),
            Report::Bytes(bytes) => self.reply_bytes(Some(bytes)),
            Report::List(items) => {
                self.reply_array(items.len());
                items.iter().for_each(|item| self.reply_report(item));
            }
            Report::Map(fields) => {
                ask!(self, RedisModule_ReplyWithMap(fields.len() as _));
                for (name, report) in fields {
                    self.reply_bytes(Some(name));
                    self.reply_report(report);
                }
            }
        }
    }
}

/// Whether `RedisModule_Call` takes "D". That came with Redis 7.2, as did this function.
pub(in crate::host) fn has_dry_runs() -> bool {
    // SAFETY: the pointer is only copied.
    unsafe { raw::RedisModule_GetModuleOptionsAll }.is_some()
}

/// Frees a call's reply, and gives its text unless it is an error.
///
/// # Safety
/// The reply must be ours to free.
pub(in crate::host) unsafe fn take_reply(reply: *mut raw::RedisModuleCallReply) -> Option<Vec<u8>> {
    let mut length = 0;
    // SAFETY: the text is copied before the reply is freed.
    unsafe {
        let kind = api!(RedisModule_CallReplyType(reply)) as isize;
        let text = (kind == raw::REDISMODULE_REPLY_STRING)
            .then(|| api!(RedisModule_CallReplyStringPtr(reply, &raw mut length)));
        let text = text.map(|text| slice::from_raw_parts(text.cast(), length).to_vec()).unwrap_or_default();
        api!(RedisModule_FreeCallReply(reply));
        (kind != raw::REDISMODULE_REPLY_ERROR).then_some(text)
    }
}

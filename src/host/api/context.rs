//! A callback's context: its flags, its database and client, and calls to the server's own commands.

use std::ffi::CStr;
use std::{ptr, slice};

use redis_module::raw;

use crate::cache::{ClientId, Db, Error};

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

    pub fn has_aof(self) -> bool {
        self.has(raw::REDISMODULE_CTX_FLAGS_AOF)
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

    /// Empty for a client that may have no connection, such as a script's. Asking about one crashes Valkey 9.1.
    pub(in crate::host) fn client_address(self) -> String {
        if !self.flags().may_block() {
            return String::new();
        }
        // SAFETY: all zeroes is a blank of that version, which the server fills. It ends the address with a NUL.
        unsafe {
            let mut info = raw::RedisModuleClientInfoV1 { version: 1, ..std::mem::zeroed() };
            if api!(RedisModule_GetClientInfoById((&raw mut info).cast(), self.client().0)) != 0 {
                return String::new();
            }
            format!("{}:{}", CStr::from_ptr(info.addr.as_ptr()).to_string_lossy(), info.port)
        }
    }

    /// The server would abort if anything were replicated now.
    pub fn writes_are_paused(self) -> bool {
        // SAFETY: it only reads the server's state.
        unsafe { api!(RedisModule_AvoidReplicaTraffic()) != 0 }
    }

    pub(in crate::host) fn info(self, section: &CStr, field: &CStr) -> Option<u64> {
        self.info_text(section, field)?.parse().ok()
    }

    pub(in crate::host) fn info_text(self, section: &CStr, field: &CStr) -> Option<String> {
        // SAFETY: the data is ours until it is freed, and the text is copied before that.
        unsafe {
            let info = api!(RedisModule_GetServerInfo(self.0, section.as_ptr()));
            let text = api!(RedisModule_ServerInfoGetFieldC(info, field.as_ptr()));
            let text = (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned());
            api!(RedisModule_FreeServerInfo(self.0, info));
            text
        }
    }

    /// Runs a command with one argument. `None` if the server refuses it, as it does for a key that is served elsewhere.
    ///
    /// # Safety
    /// No key that the command looks up may be open.
    pub(in crate::host) unsafe fn call(self, command: &CStr, argument: &[u8]) -> Option<Vec<u8>> {
        let reply = ask!(self, RedisModule_Call(command.as_ptr(), c"b".as_ptr(), argument.as_ptr(), argument.len()));
        // SAFETY: the reply is ours.
        (!reply.is_null()).then(|| unsafe { take_reply(reply) })?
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

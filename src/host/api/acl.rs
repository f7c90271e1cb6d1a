//! The caller's key patterns, for the commands that reach keys without naming them.

use std::ffi::{CString, c_int};

use redis_module::raw;

use super::context::{self, Ctx};
use super::state::Global;
use super::strings::OwnedArg;
use crate::cache::{Code, Error, Result, quoted};

#[derive(Clone, Copy)]
pub enum Permission {
    Read,
    Write,
}

impl Permission {
    /// Its letter in an ACL rule, and its flag in the API.
    fn names(self) -> (u8, c_int) {
        match self {
            Self::Read => (b'R', raw::REDISMODULE_CMD_KEY_ACCESS as c_int),
            Self::Write => (b'W', raw::REDISMODULE_CMD_KEY_UPDATE as c_int),
        }
    }
}

struct User(*mut raw::RedisModuleUser);

impl User {
    /// `None` for a caller that ACLs do not bind: a primary, the AOF, or another module.
    fn of(ctx: Ctx) -> Option<Self> {
        // SAFETY: the context is a command's. Each string and reply that the server gives is ours to free.
        unsafe {
            let mut name = api!(RedisModule_GetClientUserNameById(ctx.0, ctx.client().0));
            if name.is_null() && ctx.flags().in_script() {
                // A script's client has no id to look up. Asking it directly crashes the server if it has no user,
                // and in just that case a call as its user ("C") fails. Every user may say HELLO.
                let reply = api!(RedisModule_Call(ctx.0, c"HELLO".as_ptr(), c"C".as_ptr()));
                (!reply.is_null()).then(|| context::take_reply(reply))?;
                name = api!(RedisModule_GetCurrentUserName(ctx.0));
            }
            let name = OwnedArg::from_server(name)?;
            Some(Self(api!(RedisModule_GetModuleUserFromUserName(name.arg().0))))
        }
    }

    /// A user that another module made is null here, and may do nothing.
    fn may(&self, permission: Permission, key: &[u8]) -> bool {
        let key = OwnedArg::new(key);
        // SAFETY: the user and the key are alive.
        !self.0.is_null()
            && unsafe { api!(RedisModule_ACLCheckKeyPermissions(self.0, key.arg().0, permission.names().1)) } == 0
    }

    /// Its patterns that give the permission and end in a wildcard. One that matches a prefix matches all under it.
    fn open_patterns(&self, permission: Permission) -> Vec<Vec<u8>> {
        if self.0.is_null() {
            return Vec::new();
        }
        // SAFETY: the user is alive, and the string is ours to free.
        let rules = unsafe { raw::RedisModule_GetModuleUserACLString.and_then(|of| OwnedArg::from_server(of(self.0))) };
        let Some(rules) = rules else {
            // Redis cannot list them before 7.0.6, but there only `~*` matches the empty key.
            return self.may(permission, b"").then(|| b"*".to_vec()).into_iter().collect();
        };
        let pattern = |rule: &[u8]| {
            let rule = rule.strip_prefix(b"(").unwrap_or(rule);
            let (limit, pattern) = rule.split_at(rule.iter().position(|byte| *byte == b'~')?);
            let is_given = limit.is_empty() || (limit[0] == b'%' && limit.contains(&permission.names().0));
            let escapes = pattern.strip_suffix(b"*")?.iter().rev().take_while(|byte| **byte == b'\\').count();
            (is_given && escapes.is_multiple_of(2)).then(|| pattern[1..].to_vec())
        };
        rules.arg().bytes().split(|byte| *byte == b' ').filter_map(pattern).collect()
    }
}

impl Drop for User {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: the handle is ours. Freeing it leaves a user of the server's alone.
            unsafe { api!(RedisModule_FreeModuleUser(self.0)) };
        }
    }
}

/// Has the server do the matching. It is kept, because freeing a user walks every client.
static MATCHER: Global<Option<User>> = Global::new();

/// The keys that the running command's caller has one permission for.
pub struct Allowed {
    permission: Permission,
    /// `None` if that is all of them.
    user: Option<User>,
}

impl Allowed {
    pub fn to(permission: Permission, ctx: Ctx) -> Self {
        let user = if ctx.flags().is_from_stream() { None } else { User::of(ctx) };
        let patterns = user.as_ref().map(|user| user.open_patterns(permission));
        let Some(patterns) = patterns.filter(|patterns| !patterns.iter().any(|pattern| pattern == b"*")) else {
            return Self { permission, user: None };
        };
        let rules = patterns.into_iter().filter_map(|pattern| CString::new([b"~", &pattern[..]].concat()).ok());
        // SAFETY: the matcher is never freed, and the server copies each rule.
        MATCHER.with(|matcher| unsafe {
            let matcher =
                matcher.get_or_insert_with(|| User(api!(RedisModule_CreateModuleUser(c"cacheaside".as_ptr()))));
            for rule in [c"resetkeys".into()].into_iter().chain(rules) {
                api!(RedisModule_SetModuleUserACL(matcher.0, rule.as_ptr()));
            }
        });
        Self { permission, user }
    }

    pub fn key(&self, key: &[u8]) -> bool {
        self.user.as_ref().is_none_or(|user| user.may(self.permission, key))
    }

    /// Whether every key that starts with this is allowed.
    pub fn prefix(&self, prefix: &[u8]) -> bool {
        self.user.is_none() || MATCHER.with(|matcher| matcher.as_ref().is_some_and(|m| m.may(self.permission, prefix)))
    }

    pub fn check_prefix(&self, prefix: &[u8]) -> Result<()> {
        if self.prefix(prefix) {
            return Ok(());
        }
        let keys = if prefix.is_empty() { "every key".into() } else { format!("every key under {}", quoted(prefix)) };
        Err(Error::Coded(Code::NoPermission, format!("this user's key patterns do not cover {keys}")))
    }
}

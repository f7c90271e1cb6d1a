//! The caller's key patterns, for the commands that reach keys without naming them.

use std::ffi::{CStr, CString, c_int};
use std::io;

use redis_module::raw;

use super::context::{self, Ctx};
use super::state::Global;
use super::strings::{Arg, OwnedArg};
use crate::cache::{Result, quoted, refuse};

#[derive(Clone, Copy)]
pub enum Permission {
    Read = b'R' as isize,
    Write = b'W' as isize,
}

/// The running command, with all its arguments after its name.
#[derive(Clone, Copy)]
pub struct Caller<'a>(pub Ctx, pub &'a [Arg<'a>]);

/// What is asked about.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    Keys,
    /// Every key that starts with some bytes.
    Prefixes,
}

/// The caller's rules, as ACL LIST shows them. `None` if ACLs do not bind it: a primary, the AOF, or another module.
fn rules_of(ctx: Ctx, permission: Permission) -> Option<Vec<u8>> {
    if ctx.flags().is_from_stream() {
        return None;
    }
    // SAFETY: the context is a command's. Each string, reply and user handle that the server gives is ours to free.
    unsafe {
        let mut name = api!(RedisModule_GetClientUserNameById(ctx.0, ctx.client().0));
        if name.is_null() && ctx.flags().in_script() {
            // A script's client has no id to look up, and asking it directly crashes the server if it has no user. In just
            // that case a call as its user ("C") is not supported. Every user may say HELLO, unless it was renamed.
            let reply = api!(RedisModule_Call(ctx.0, c"HELLO".as_ptr(), c"C".as_ptr()));
            if reply.is_null() {
                return (io::Error::last_os_error().raw_os_error() != Some(libc::ENOTSUP)).then(Vec::new);
            }
            context::take_reply(reply);
            name = api!(RedisModule_GetCurrentUserName(ctx.0));
        }
        let user = api!(RedisModule_GetModuleUserFromUserName(OwnedArg::from_server(name)?.arg().0));
        if user.is_null() {
            // Another module made it, and its rules cannot be read.
            return Some(Vec::new());
        }
        let rules = match raw::RedisModule_GetModuleUserACLString.and_then(|of| OwnedArg::from_server(of(user))) {
            Some(rules) => rules.arg().bytes().to_vec(),
            // Redis cannot list them before 7.0.6, but there only `~*` matches the empty key.
            None if Matcher(user).matches(b"", permission) => b"~*".to_vec(),
            None => Vec::new(),
        };
        api!(RedisModule_FreeModuleUser(user));
        Some(rules)
    }
}

/// A user of our own, by which the server does the matching. It is kept, because freeing one walks every client.
#[derive(Clone, Copy)]
struct Matcher(*mut raw::RedisModuleUser);

static MATCHER: Global<Option<Matcher>> = Global::new();

impl Matcher {
    /// Has it forget all its earlier rules.
    fn with<'r>(rules: impl IntoIterator<Item = &'r [u8]>) -> Self {
        // SAFETY: the user is never freed, and the server copies each rule.
        unsafe {
            let create = || Self(api!(RedisModule_CreateModuleUser(c"cacheaside".as_ptr())));
            let matcher = MATCHER.with(|matcher| *matcher.get_or_insert_with(create));
            for rule in [b"reset".as_slice()].into_iter().chain(rules).filter_map(|rule| CString::new(rule).ok()) {
                api!(RedisModule_SetModuleUserACL(matcher.0, rule.as_ptr()));
            }
            matcher
        }
    }

    fn matches(self, key: &[u8], permission: Permission) -> bool {
        let access = match permission {
            Permission::Read => raw::REDISMODULE_CMD_KEY_ACCESS,
            Permission::Write => raw::REDISMODULE_CMD_KEY_UPDATE,
        };
        let (key, access) = (OwnedArg::new(key), access as c_int);
        // SAFETY: the user and the key are alive.
        unsafe { api!(RedisModule_ACLCheckKeyPermissions(self.0, key.arg().0, access)) == 0 }
    }

    fn allows(self, Caller(ctx, arguments): Caller<'_>) -> bool {
        // SAFETY: the context is a command's, so it has a name. The words are alive during the call.
        unsafe {
            let name = CStr::from_ptr(api!(RedisModule_GetCurrentCommandName(ctx.0))).to_bytes();
            let name = OwnedArg::new(name.split(|byte| *byte == b'|').next().unwrap_or_default());
            let mut words: Vec<_> = [name.arg().0].into_iter().chain(arguments.iter().map(|word| word.0)).collect();
            api!(RedisModule_ACLCheckCommandPermissions(self.0, words.as_mut_ptr(), words.len() as c_int)) == 0
        }
    }
}

/// The rules before any parenthesis, and then those in each pair.
fn selectors(rules: &[u8]) -> Vec<Vec<&[u8]>> {
    let mut selectors = vec![Vec::new()];
    for rule in rules.split(|byte| *byte == b' ') {
        match rule.strip_prefix(b"(") {
            Some(first) => selectors.push(vec![first]),
            None => selectors.last_mut().expect("there is a first").push(rule),
        }
    }
    selectors
}

/// One that could concern our commands. The server logs a warning each time that some others are set.
fn command_rule(rule: &[u8]) -> Option<&[u8]> {
    let [b'+' | b'-', name @ ..] = rule else { return None };
    (name.starts_with(b"@") || name.starts_with(b"cacheaside.")).then(|| rule.strip_suffix(b")").unwrap_or(rule))
}

/// From its `~` on, if it gives the permission. One that matches a prefix and ends in a wildcard matches all under it.
fn key_pattern(rule: &[u8], permission: Permission, subject: Subject) -> Option<&[u8]> {
    let (limit, pattern) = rule.split_at(rule.iter().position(|byte| *byte == b'~')?);
    let is_given = limit.is_empty() || (limit[0] == b'%' && limit.contains(&(permission as u8)));
    let escapes = |head: &[u8]| head.iter().rev().take_while(|byte| **byte == b'\\').count();
    let is_open = pattern.strip_suffix(b"*").is_some_and(|head| escapes(head).is_multiple_of(2));
    (is_given && (is_open || subject == Subject::Keys)).then_some(pattern)
}

/// What the caller has one permission for in the running command. Only the latest one that was made may be used.
pub struct Allowed(
    /// `None` if that is everything.
    Option<Matcher>,
);

impl Allowed {
    pub fn to(permission: Permission, subject: Subject, caller: Caller<'_>) -> Self {
        let Some(rules) = rules_of(caller.0, permission) else { return Self(None) };
        let mut selectors = selectors(&rules);
        if selectors.len() > 1 {
            // Patterns count only beside a rule that allows this command.
            selectors.retain(|rules| Matcher::with(rules.iter().copied().filter_map(command_rule)).allows(caller));
        }
        let patterns = selectors.iter().flatten().filter_map(|rule| key_pattern(rule, permission, subject));
        Self(patterns.clone().all(|pattern| pattern != b"~*").then(|| Matcher::with(patterns)))
    }

    pub fn covers_everything(&self) -> bool {
        self.0.is_none()
    }

    pub fn covers(&self, name: &[u8]) -> bool {
        self.0.is_none_or(|matcher| matcher.matches(name, Permission::Read))
    }

    /// Refuses prefixes unless the caller may write to every key under them.
    pub fn check_writes_under(caller: Caller<'_>, prefixes: &[&[u8]]) -> Result<()> {
        Self::to(Permission::Write, Subject::Prefixes, caller).check_under(prefixes)
    }

    pub fn check_under(&self, prefixes: &[&[u8]]) -> Result<()> {
        match prefixes.iter().find(|prefix| !self.covers(prefix)) {
            None => Ok(()),
            Some([]) => refuse!(NoPermission: "this user's key patterns do not cover every key"),
            Some(prefix) => {
                refuse!(NoPermission: "this user's key patterns do not cover every key under {}", quoted(prefix))
            }
        }
    }
}

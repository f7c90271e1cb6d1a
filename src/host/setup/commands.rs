//! Describes the commands to the server.

use std::ffi::{CStr, CString, c_int};
use std::{mem, ptr};

use redis_module::raw;

use crate::cache::{Result, refuse};
use crate::host::api::context::Ctx;
use crate::host::drivers::command::{Call, Count};

const SINCE: &CStr = c"0.1.0";

pub struct Command {
    /// A subcommand is named `PARENT|CHILD`, and comes after its parent.
    pub name: &'static CStr,
    /// `None` for a parent.
    pub handler: Option<extern "C" fn(Ctx, Call, Count) -> c_int>,
    pub summary: &'static CStr,
    pub complexity: &'static CStr,
    pub flags: &'static CStr,
    pub acl: &'static CStr,
    pub arity: c_int,
    pub keys: Keys,
    pub params: &'static [&'static [Param]],
}

#[derive(Clone, Copy)]
pub enum Keys {
    None,
    First(Rights),
    /// After their number.
    Counted(Rights),
}

#[derive(Clone, Copy)]
pub enum Rights {
    Read,
    ReadAndUpdate,
    Update,
    Delete,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Key,
    Text,
    Integer,
    Real,
    Flag,
    OneOf(&'static [Param]),
}

#[derive(Clone, Copy)]
pub struct Param {
    pub name: &'static CStr,
    pub word: Option<&'static CStr>,
    pub kind: Kind,
    pub is_optional: bool,
    pub is_repeated: bool,
}

pub fn register(ctx: Ctx, command: &Command) -> Result<()> {
    let mut lists = Vec::new();
    let mut specs = key_specs(command.keys);
    let version = raw::RedisModuleCommandInfoVersion {
        version: 1,
        sizeof_historyentry: size_of::<raw::RedisModuleCommandHistoryEntry>(),
        sizeof_keyspec: size_of::<raw::RedisModuleCommandKeySpec>(),
        sizeof_arg: size_of::<raw::RedisModuleCommandArg>(),
    };
    let info = raw::RedisModuleCommandInfo {
        version: &raw const version,
        summary: command.summary.as_ptr(),
        complexity: command.complexity.as_ptr(),
        since: SINCE.as_ptr(),
        history: ptr::null_mut(),
        tips: ptr::null(),
        arity: command.arity,
        key_specs: if matches!(command.keys, Keys::None) { ptr::null_mut() } else { specs.as_mut_ptr() },
        args: describe(&command.params.concat(), &mut lists),
    };
    let first = c_int::from(matches!(command.keys, Keys::First(_)));
    let flags = command.flags;
    let name = command.name.to_string_lossy();
    let parts: Vec<_> = name.split('|').map(|part| CString::new(part).unwrap_or_default()).collect();

    // SAFETY: called while loading, and the server copies all that it is given. `Ctx`, `Call` and `Count` are
    // transparent wrappers of what a command function takes.
    let failed = unsafe {
        let handler = mem::transmute::<Option<extern "C" fn(Ctx, Call, Count) -> c_int>, raw::RedisModuleCmdFunc>(
            command.handler,
        );
        let created = match parts.as_slice() {
            [parent, child] => api!(RedisModule_CreateSubcommand(
                api!(RedisModule_GetCommand(ctx.0, parent.as_ptr())),
                child.as_ptr(),
                handler,
                flags.as_ptr(),
                0,
                0,
                0
            )),
            _ => api!(RedisModule_CreateCommand(
                ctx.0,
                command.name.as_ptr(),
                handler,
                flags.as_ptr(),
                first,
                first,
                first
            )),
        };
        let handle = api!(RedisModule_GetCommand(ctx.0, command.name.as_ptr()));
        // Redis 7.0 has no ACL categories for modules.
        created != 0
            || api!(RedisModule_SetCommandInfo(handle, &raw const info)) != 0
            || raw::RedisModule_SetCommandACLCategories.is_some_and(|set| set(handle, command.acl.as_ptr()) != 0)
    };
    if failed {
        refuse!("the server refused the command {name}");
    }
    Ok(())
}

/// The specs, then a blank that ends the list.
fn key_specs(keys: Keys) -> [raw::RedisModuleCommandKeySpec; 3] {
    // SAFETY: all zeroes is that blank.
    let mut specs: [raw::RedisModuleCommandKeySpec; 3] = unsafe { mem::zeroed() };
    match keys {
        Keys::None => {}
        Keys::First(rights) => one_key(&mut specs[0], 1, rights),
        Keys::Counted(rights) => {
            one_key(&mut specs[0], 1, rights);
            specs[0].find_keys_type = raw::RedisModuleKeySpecFindKeysType_REDISMODULE_KSPEC_FK_KEYNUM;
            specs[0].fk.keynum.firstkey = 1;
            specs[0].fk.keynum.keystep = 1;
            // The first key again, only to route by: servers, and clients such as go-redis, look for a fixed position.
            one_key(&mut specs[1], 2, rights);
            specs[1].flags |= u64::from(raw::REDISMODULE_CMD_KEY_NOT_KEY);
        }
    }
    specs
}

fn one_key(spec: &mut raw::RedisModuleCommandKeySpec, position: c_int, rights: Rights) {
    spec.begin_search_type = raw::RedisModuleKeySpecBeginSearchType_REDISMODULE_KSPEC_BS_INDEX;
    spec.bs.index.pos = position;
    spec.find_keys_type = raw::RedisModuleKeySpecFindKeysType_REDISMODULE_KSPEC_FK_RANGE;
    spec.fk.range.keystep = 1;
    spec.flags = u64::from(match rights {
        Rights::Read => raw::REDISMODULE_CMD_KEY_RO | raw::REDISMODULE_CMD_KEY_ACCESS,
        Rights::ReadAndUpdate => {
            raw::REDISMODULE_CMD_KEY_RW | raw::REDISMODULE_CMD_KEY_ACCESS | raw::REDISMODULE_CMD_KEY_UPDATE
        }
        Rights::Update => raw::REDISMODULE_CMD_KEY_RW | raw::REDISMODULE_CMD_KEY_UPDATE,
        Rights::Delete => raw::REDISMODULE_CMD_KEY_RW | raw::REDISMODULE_CMD_KEY_DELETE,
    });
}

/// The server's form of a list of parameters, kept alive in `lists`.
fn describe(params: &[Param], lists: &mut Vec<Vec<raw::RedisModuleCommandArg>>) -> *mut raw::RedisModuleCommandArg {
    if params.is_empty() {
        return ptr::null_mut();
    }
    // SAFETY: all zeroes is the blank that ends the list.
    let blank: raw::RedisModuleCommandArg = unsafe { mem::zeroed() };
    let mut list = Vec::new();
    for param in params {
        let (type_, subargs) = match param.kind {
            Kind::Key => (raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_KEY, &[][..]),
            Kind::Text => (raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_STRING, &[][..]),
            Kind::Integer => (raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_INTEGER, &[][..]),
            Kind::Real => (raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_DOUBLE, &[][..]),
            Kind::Flag => (raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_PURE_TOKEN, &[][..]),
            Kind::OneOf(choices) => (raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_ONEOF, choices),
        };
        let flags = [
            (param.is_optional, raw::REDISMODULE_CMD_ARG_OPTIONAL),
            (param.is_repeated, raw::REDISMODULE_CMD_ARG_MULTIPLE),
            (param.is_repeated && param.word.is_some(), raw::REDISMODULE_CMD_ARG_MULTIPLE_TOKEN),
        ];
        list.push(raw::RedisModuleCommandArg {
            name: param.name.as_ptr(),
            type_,
            key_spec_index: if matches!(param.kind, Kind::Key) { 0 } else { -1 },
            token: param.word.map_or(ptr::null(), CStr::as_ptr),
            flags: flags.iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| *flag as c_int).sum(),
            subargs: describe(subargs, lists),
            ..blank
        });
    }
    list.push(blank);
    let start = list.as_mut_ptr();
    lists.push(list);
    start
}

//! Cache-aside as a Redis module.
//!
//! Imports run one way:
//! - `commands` parses a request, asks `cache`, and replies.
//! - `host` is the server: keys, blocking, replication, events. All `unsafe` is there.
//! - `cache` is the rules. It does no I/O and is handed the time.

#![warn(clippy::undocumented_unsafe_blocks)]

#[forbid(unsafe_code)]
pub mod cache;
#[forbid(unsafe_code)]
pub mod commands;
mod host;

/// The server's entry point. Valkey looks for it too.
#[unsafe(export_name = "RedisModule_OnLoad")]
extern "C" fn on_load(ctx: host::Ctx, _: host::Call, argument_count: std::ffi::c_int) -> std::ffi::c_int {
    host::load(ctx, argument_count, commands::COMMANDS)
}

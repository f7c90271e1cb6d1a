//! Runs a command.

use std::ffi::c_int;
use std::slice;

use super::blocking;
use crate::cache::{Code, Error, Result};
use crate::host::api::context::Ctx;
use crate::host::api::state::guard;
use crate::host::api::strings::Arg;
use crate::host::data::cache::take_follow_up;
use crate::host::data::keyspace::Keyspace;

/// What the server passes to a command, and to the module when it loads.
#[repr(transparent)]
pub struct Call(*const Arg<'static>);

/// How many strings are in a `Call`.
#[repr(transparent)]
pub struct Count(c_int);

/// Gives the handler its arguments, the name left out.
#[inline(always)]
pub fn run(
    ctx: Ctx,
    call: Call,
    Count(count): Count,
    handler: impl FnOnce(&mut Keyspace, &[Arg<'_>]) -> Result<()>,
) -> c_int {
    // SAFETY: only the server makes a `Call`: that many strings, alive while the command runs. It makes one for each
    // command, and this uses it up. We hold no key while anything runs that could call a command that opens one.
    let (arguments, mut keys) = unsafe { (slice::from_raw_parts(call.0, count as usize), Keyspace::new(ctx)) };
    let finished = guard(|| {
        if let Err(error) = handler(&mut keys, &arguments[1..]) {
            ctx.reply_error(&error);
        }
        if let Some(now) = take_follow_up() {
            blocking::follow_up(now);
        }
    });
    if finished.is_none() {
        ctx.reply_error(&Error::Coded(Code::Internal, "internal error in cacheaside; see the server's log".into()));
    }
    0
}

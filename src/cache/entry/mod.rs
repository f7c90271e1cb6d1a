//! What a key holds: `decoded` for the rules, its `layout` in memory, and the `codec` that saves and sends it.

pub mod codec;
mod decoded;
pub mod layout;

pub use decoded::*;

//! Reading from an RDB file or a RESTORE payload.

use std::slice;

use redis_module::raw;

use crate::cache::{Error, Result};

/// A string that the server read for us.
pub struct Loaded(*mut u8, usize);

impl Loaded {
    /// # Safety
    /// The stream must be live.
    pub unsafe fn read(io: *mut raw::RedisModuleIO) -> Result<Self> {
        let mut length = 0;
        // SAFETY: with HANDLE_IO_ERRORS set, a short read gives null rather than an abort.
        let bytes = unsafe { api!(RedisModule_LoadStringBuffer(io, &raw mut length)) };
        if bytes.is_null() {
            Err(Error::Refused("payload is cut short".into()))
        } else {
            Ok(Self(bytes.cast(), length))
        }
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the server allocated this many for us.
        unsafe { slice::from_raw_parts(self.0, self.1) }
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: the buffer is ours, from the server's allocator.
        unsafe { api!(RedisModule_Free(self.0.cast())) }
    }
}

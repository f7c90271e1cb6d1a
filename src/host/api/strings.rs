//! The server's strings, borrowed and owned.

use std::marker::PhantomData;
use std::{ptr, slice};

use redis_module::raw;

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

//! Allocates through the server, so that `used_memory` and `maxmemory` count the module.

use std::alloc::{GlobalAlloc, Layout, System};

use redis_module::raw;

/// Tests and fuzzers link this crate without a server. In a server the API is there before the first allocation.
struct ServerAllocator;

#[global_allocator]
static ALLOCATOR: ServerAllocator = ServerAllocator;

/// The server's allocator aligns a block to 16 bytes only if it is that large.
fn padded(size: usize, layout: Layout) -> usize {
    size.next_multiple_of(layout.align())
}

// SAFETY: the four API pointers are set together, once, before any allocation, so a block is always freed by the
// allocator that made it. The server's is thread-safe, and no type here needs more than 16-byte alignment.
unsafe impl GlobalAlloc for ServerAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        unsafe {
            raw::RedisModule_Alloc
                .map_or_else(|| System.alloc(layout), |alloc| alloc(padded(layout.size(), layout)).cast())
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        unsafe {
            raw::RedisModule_Calloc
                .map_or_else(|| System.alloc_zeroed(layout), |calloc| calloc(1, padded(layout.size(), layout)).cast())
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        unsafe {
            raw::RedisModule_Realloc.map_or_else(
                || System.realloc(block, layout, size),
                |realloc| realloc(block.cast(), padded(size, layout)).cast(),
            )
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { raw::RedisModule_Free.map_or_else(|| System.dealloc(block, layout), |free| free(block.cast())) }
    }
}

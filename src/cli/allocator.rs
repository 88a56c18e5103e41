//! The allocator, and how soon it gives freed memory back to the system.

use mimalloc::{MiMalloc, option_set, sys};

#[global_allocator]
static ALLOCATOR: MiMalloc = MiMalloc;

/// The first touch of fresh memory can cost more than the work done in it.
pub fn keep_freed_memory() {
    option_set(sys::mi_option_purge_delay, 5000);
}

/// For a daemon that was told how much it may use.
pub fn return_freed_memory() {
    option_set(sys::mi_option_purge_delay, 25);
    option_set(sys::mi_option_arena_purge_min_size, 64);
}

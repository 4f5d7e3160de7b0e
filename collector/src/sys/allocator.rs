//! Tunes the system's allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use procfs_core::process::StatM;
use rustix::mm::{Advice, madvise};

use super::proc_file;

/// In a smaller block, the unused end of the last huge page would be a large part.
const LEAST_HUGE_PAGES: usize = 8;

static HUGE_BLOCK: AtomicUsize = AtomicUsize::new(usize::MAX);

/// The system's, with [`use_huge_pages`].
pub struct Allocator;

/// The tables of a large recording are probed at random, and much of that time goes to the TLB.
/// Not during a capture, which must not wait for the kernel to compact memory.
pub fn use_huge_pages() {
    // A huge page takes the place of one page of the page table.
    let huge_page = rustix::param::page_size().pow(2) / size_of::<usize>();
    HUGE_BLOCK.store(LEAST_HUGE_PAGES * huge_page, Relaxed);
}

fn advised(block: *mut u8, size: usize) -> *mut u8 {
    if size >= HUGE_BLOCK.load(Relaxed) && !block.is_null() {
        // All of its mapping, since one that is split cannot grow in place.
        let header = block.addr() % rustix::param::page_size();
        // SAFETY: the advice changes no content, and the kernel may refuse it.
        let _ = unsafe {
            madvise(block.wrapping_sub(header).cast(), header + size, Advice::LinuxHugepage)
        };
    }
    block
}

// SAFETY: each call goes to the system's allocator as it is.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are the same.
        advised(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the same.
        advised(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the same.
        advised(unsafe { System.realloc(block, layout, size) }, size)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the same.
        unsafe { System.dealloc(block, layout) }
    }
}

/// Left alone, glibc raises its thresholds to the largest block ever freed, and keeps that much.
pub fn keep_memory_returnable() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only tunes the allocator, and may be called at any time.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
    }
}

/// Only once we have grown since the last time: pages that are given back have to be faulted in again.
pub fn return_free_memory() {
    const SLACK: u64 = 2 << 20;
    static AFTER_LAST: AtomicU64 = AtomicU64::new(0);
    let private_bytes = || {
        let pages: StatM = proc_file::read("/proc/self/statm")?;
        Some(pages.resident.saturating_sub(pages.shared) * rustix::param::page_size() as u64)
    };
    if let Some(now) = private_bytes()
        && now < AFTER_LAST.fetch_min(now, Relaxed) + SLACK
    {
        return;
    }
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
    AFTER_LAST.store(private_bytes().unwrap_or(0), Relaxed);
}

//! Read-only mappings of files that their owners may change or shorten.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::ops::Deref;
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{io, mem, ptr};

use memmap2::{Mmap, MmapOptions, UncheckedAdvice};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

pub(crate) struct FileMap(Mmap);

impl FileMap {
    /// From `start` to the file's end.
    pub fn new(file: &File, start: u64) -> io::Result<Self> {
        survive_truncation();
        // SAFETY: the mapping is read-only and every read of it is bounds-checked, so bytes that
        // change under us give wrong answers, not wrong accesses.
        unsafe { MmapOptions::new().offset(start).map(file) }.map(Self)
    }

    /// The whole of a file that the kernel lets nobody map as shared.
    pub fn private(file: &File) -> io::Result<Self> {
        survive_truncation();
        // SAFETY: as in `new`.
        unsafe { MmapOptions::new().map_copy_read_only(file) }.map(Self)
    }

    pub fn release_pages(&self) {
        // SAFETY: a read-only file mapping holds nothing that the file does not.
        let _ = unsafe { self.0.unchecked_advise(UncheckedAdvice::DontNeed) };
    }
}

impl Deref for FileMap {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl AsRef<[u8]> for FileMap {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

static PAGE_SIZE: AtomicUsize = AtomicUsize::new(0);

/// Whoever owns a mapped file can shorten it, and reading past its new end raises SIGBUS. From
/// here on such a page reads as zeros, in blazesym's mappings too.
pub(super) fn survive_truncation() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        PAGE_SIZE.store(rustix::param::page_size(), Ordering::Relaxed);
        // SAFETY: all zeros is a valid `sigaction`, and the handler only makes system calls.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            action.sa_sigaction = replace_lost_page as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
            libc::sigaction(libc::SIGBUS, &action, ptr::null_mut());
        }
    });
}

extern "C" fn replace_lost_page(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    let size = PAGE_SIZE.load(Ordering::Relaxed);
    // SAFETY: the kernel passes a valid `info`. BUS_ADRERR means that the page has no file behind
    // it any more, so replacing it destroys nothing.
    unsafe {
        let page = (*info).si_addr().map_addr(|address| address & !(size - 1));
        let replaced = (*info).si_code == libc::BUS_ADRERR
            && mmap_anonymous(page, size, ProtFlags::READ, MapFlags::PRIVATE | MapFlags::FIXED)
                .is_ok();
        if !replaced {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_truncated_file_reads_as_zeros() {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&[7; 1 << 17]).unwrap();
        let map = FileMap::new(&file, 0).unwrap();
        file.set_len(1).unwrap();
        assert_eq!((map[0], map[100_000]), (7, 0));
    }
}

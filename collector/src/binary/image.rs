//! The bytes of a binary.

use std::fs::{self, File};
use std::io;
use std::ops::Deref;
use std::os::unix::fs::FileExt;

use memmap2::Mmap;

pub(super) enum Image {
    Mapped(Mmap),
    Owned(Vec<u8>),
}

impl Image {
    pub fn map(file: &File) -> io::Result<Self> {
        // SAFETY: the mapping is read-only and every read of it is bounds-checked, so bytes that
        // change under us give wrong answers, not wrong accesses.
        unsafe { Mmap::map(file) }.map(Self::Mapped)
    }

    /// The kernel gives every 64-bit process the same vDSO, so ours stands for theirs.
    pub fn own_vdso() -> io::Result<Self> {
        let maps = fs::read("/proc/self/maps")?;
        let (start, end) = String::from_utf8_lossy(&maps)
            .lines()
            .find(|line| line.ends_with(" [vdso]"))
            .and_then(|line| {
                let (start, end) = line.split(' ').next()?.split_once('-')?;
                u64::from_str_radix(start, 16).ok().zip(u64::from_str_radix(end, 16).ok())
            })
            .ok_or(io::ErrorKind::NotFound)?;
        let mut bytes = vec![0; (end - start) as usize];
        File::open("/proc/self/mem")?.read_exact_at(&mut bytes, start)?;
        Ok(Self::Owned(bytes))
    }
}

impl Deref for Image {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Mapped(map) => map,
            Self::Owned(bytes) => bytes,
        }
    }
}

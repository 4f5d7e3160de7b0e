//! The bytes of one version of an ELF file. The mapping keeps the file, and its inode number, alive.

use std::fs::{File, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use super::descriptors::Permit;
use super::{Missing, lock};
use crate::elf::{Binary, BinaryError};
use crate::sys::user::InvokingUser;

/// A file written this recently is being worked on, and may well be overwritten again.
const FRESH: Duration = Duration::from_secs(10 * 60);
const MAX_COPY: u64 = 8 << 20;
const MAX_ALL_COPIES: u64 = 16 << 20;
/// Holds the headers and the build id at one end of a file, and the section table at the other.
const FINGERPRINTED: usize = 4096;
const RECHECK: Duration = Duration::from_millis(100);
/// From this size on, a descriptor spares us a large copy of the file's DWARF.
pub const LARGE_FILE: u64 = 8 << 20;

static COPIED: AtomicU64 = AtomicU64::new(0);

pub struct Contents {
    mapped: Arc<Binary>,
    copy: Option<Arc<Binary>>,
    file: Option<(File, Permit)>,
    metadata: Option<Metadata>,
    fingerprint: u64,
    checked: Mutex<Instant>,
    overwritten: AtomicBool,
    /// Only root or the person who runs us can change the file.
    trusted: bool,
    /// Where it starts in a file that holds more.
    start: u64,
}

fn fingerprint(bytes: &[u8]) -> u64 {
    let length = bytes.len().min(FINGERPRINTED);
    let mut hasher = DefaultHasher::new();
    (bytes.len(), &bytes[..length], &bytes[bytes.len() - length..]).hash(&mut hasher);
    hasher.finish()
}

/// Both times must say so: one can be set at will, and the other changes on a rename.
pub(super) fn was_written_within(metadata: &Metadata, period: Option<Duration>) -> bool {
    let changed = Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
    let times = [metadata.modified().ok(), SystemTime::UNIX_EPOCH.checked_add(changed)];
    times.iter().all(|time| {
        time.and_then(|time| time.elapsed().ok())
            .zip(period)
            .is_some_and(|(age, period)| age < period)
    })
}

/// overlayfs may put the number of a layer in the high bits.
pub(super) fn same_inode(metadata: &Metadata, inode: u64) -> bool {
    metadata.ino() << 16 == inode << 16
}

/// Root, ourselves, or the person behind `sudo`.
pub(super) fn is_trusted_user(uid: u32) -> bool {
    uid == 0
        || uid == rustix::process::geteuid().as_raw()
        || InvokingUser::from_sudo().is_some_and(|user| user.uid == uid)
}

impl From<BinaryError> for Missing {
    fn from(error: BinaryError) -> Self {
        match error {
            BinaryError::NotElf => Self::NotElf,
            _ => Self::Unreadable(error.to_string()),
        }
    }
}

pub(super) fn is_elf(file: &File, start: u64) -> bool {
    let mut magic = [0; 4];
    // The length comes first: reading from one of /proc's empty files can have effects.
    file.metadata().is_ok_and(|metadata| metadata.len() >= 4)
        && file.read_exact_at(&mut magic, start).is_ok()
        && magic == object::elf::ELFMAG
}

pub(super) fn map_elf(file: &File, start: u64) -> Result<Binary, Missing> {
    if is_elf(file, start) { Ok(Binary::map_from(file, start)?) } else { Err(Missing::NotElf) }
}

impl Contents {
    /// `in_our_root` is false for a container's file, whose root user is not ours.
    pub(super) fn of_file(file: File, in_our_root: bool) -> Result<Self, Missing> {
        Self::of_part(file, 0, in_our_root)
    }

    /// The ELF file that starts at `start` in `file`.
    pub(super) fn of_part(file: File, start: u64, in_our_root: bool) -> Result<Self, Missing> {
        let metadata = file.metadata()?;
        let mut contents = Self::of_binary(map_elf(&file, start)?);
        contents.start = start;
        let permit =
            if metadata.len() < LARGE_FILE { Permit::optional() } else { Permit::important() };
        contents.file = permit.map(|permit| (file, permit));
        contents.trusted =
            in_our_root && is_trusted_user(metadata.uid()) && metadata.mode() & 0o002 == 0;
        contents.metadata = Some(metadata);
        Ok(contents)
    }

    pub(super) fn of_binary(binary: Binary) -> Self {
        let fingerprint = fingerprint(binary.bytes());
        binary.release_pages();
        Self {
            mapped: Arc::new(binary),
            copy: None,
            file: None,
            metadata: None,
            fingerprint,
            checked: Mutex::new(Instant::now()),
            overwritten: AtomicBool::new(false),
            trusted: false,
            start: 0,
        }
    }

    /// The copy of a remote file, which shares nothing with one of another owner, nor, with no build
    /// id, with another `version`.
    pub(super) fn of_copy(binary: Binary, owner: u32, version: impl Hash) -> Self {
        let mut contents = Self::of_binary(binary);
        let mut hasher = DefaultHasher::new();
        let version = contents.mapped.build_id().is_none().then_some(version);
        (contents.fingerprint, owner, version).hash(&mut hasher);
        contents.fingerprint = hasher.finish();
        contents
    }

    /// Copies a small, fresh file, so that its names outlive being overwritten in place.
    pub(super) fn copied_if_fresh(mut self) -> Self {
        let length = self.mapped.bytes().len() as u64;
        let age =
            self.metadata.as_ref().and_then(|metadata| metadata.modified().ok()?.elapsed().ok());
        let reserve = |copied| Some(copied + length).filter(|total| *total <= MAX_ALL_COPIES);
        if age.is_some_and(|age| age < FRESH)
            && length <= MAX_COPY
            && COPIED.try_update(Ordering::Relaxed, Ordering::Relaxed, reserve).is_ok()
        {
            let copy = Binary::from_bytes(self.mapped.bytes().to_vec());
            self.copy = copy.ok().filter(|_| self.is_on_disk()).map(Arc::new);
            if self.copy.is_none() {
                COPIED.fetch_sub(length, Ordering::Relaxed);
            }
            self.mapped.release_pages();
        }
        self
    }

    pub fn binary(&self) -> &Arc<Binary> {
        self.copy.as_ref().unwrap_or(&self.mapped)
    }

    pub fn is_trusted(&self) -> bool {
        self.trusted
    }

    /// The file itself, if nobody whom we distrust can change it between a check and a read.
    pub fn trusted_file(&self) -> Option<&File> {
        Some(
            &self
                .file
                .as_ref()
                .filter(|_| self.trusted && self.copy.is_none() && self.start == 0)?
                .0,
        )
    }

    pub(super) fn modified(&self) -> Option<SystemTime> {
        self.metadata.as_ref()?.modified().ok()
    }

    pub(super) fn has_inode(&self, inode: u64) -> bool {
        self.metadata.as_ref().is_some_and(|metadata| same_inode(metadata, inode))
    }

    /// Equal for copies of one build. The owner is part of it, since anyone can forge a build id.
    pub fn identity(&self) -> Option<u64> {
        let mut hasher = DefaultHasher::new();
        let owner = self.metadata.as_ref().map(Metadata::uid);
        (self.mapped.build_id()?, self.fingerprint, owner).hash(&mut hasher);
        Some(hasher.finish())
    }

    /// The key for what is cached about its names: the build, else device, inode and change time.
    /// A container's root has our root's user id, and must not speak for the host's files.
    pub fn cache_key(&self) -> u64 {
        let build = self.identity();
        let file = self.metadata.as_ref().filter(|_| build.is_none());
        let file = file.map(|it| (it.dev(), it.ino(), it.ctime(), it.ctime_nsec(), self.start));
        let mut hasher = DefaultHasher::new();
        (build, file, self.fingerprint, self.trusted).hash(&mut hasher);
        hasher.finish()
    }

    /// The same for what is read from the file itself later on, which speaks for no other copy.
    pub fn key_in_place(&self) -> u64 {
        let file = self.metadata.as_ref().filter(|it| it.len() >= LARGE_FILE && self.trusted);
        let mut hasher = DefaultHasher::new();
        (self.cache_key(), file.map(|it| (it.dev(), it.ino(), it.ctime(), it.ctime_nsec())))
            .hash(&mut hasher);
        hasher.finish()
    }

    /// Whether the file still holds the bytes that it held when we opened it.
    pub(super) fn is_on_disk(&self) -> bool {
        let Some(then) = &self.metadata else {
            return true;
        };
        if self.overwritten.load(Ordering::Relaxed) {
            return false;
        }
        let same_ends = || {
            let same = fingerprint(self.mapped.bytes()) == self.fingerprint;
            self.mapped.release_pages();
            same
        };
        let written = |metadata: &Metadata| (metadata.mtime(), metadata.mtime_nsec());
        let changed = |metadata: &Metadata| (metadata.ctime(), metadata.ctime_nsec());
        let same = match self.file.as_ref().and_then(|(file, _)| file.metadata().ok()) {
            Some(now) if now.len() != then.len() => false,
            Some(now) if changed(&now) == changed(then) => true,
            Some(now) if written(&now) != written(then) && self.mapped.build_id().is_none() => {
                false
            }
            _ => same_ends(),
        };
        self.overwritten.fetch_or(!same, Ordering::Relaxed);
        same
    }

    /// Whether [`Self::binary`] still gives the original bytes.
    pub fn is_intact(&self) -> bool {
        self.copy.is_some() || self.is_on_disk()
    }

    /// [`Self::is_intact`] for inner loops: the answer may be a moment old.
    pub(super) fn was_intact_lately(&self) -> bool {
        let mut checked = lock(&self.checked);
        if checked.elapsed() < RECHECK {
            return self.copy.is_some() || !self.overwritten.load(Ordering::Relaxed);
        }
        *checked = Instant::now();
        self.is_intact()
    }
}

impl Drop for Contents {
    fn drop(&mut self) {
        if let Some(copy) = &self.copy {
            COPIED.fetch_sub(copy.bytes().len() as u64, Ordering::Relaxed);
        }
    }
}

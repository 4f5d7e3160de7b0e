//! What a server keeps of the DWARF that it was asked about lately: the inflated copies here, and
//! the tables in a worker that stays.

use std::sync::Arc;
use std::time::Instant;

use lru::LruCache;

use super::prepared::DwarfFile;
use crate::symbolize::KEEP_IDLE;
use crate::symbolize::worker::Worker;

const MAX_COPIED_BYTES: u64 = 24 << 20;
const MAX_FILES: usize = 32;

struct Kept {
    copy: Arc<DwarfFile>,
    used: Instant,
    /// Its tables alone were too much for the worker.
    is_large: bool,
}

pub(super) struct Keeper {
    pub worker: Worker,
    files: LruCache<u64, Kept>,
}

impl Keeper {
    pub fn new() -> Self {
        Self { worker: Worker::default(), files: LruCache::unbounded() }
    }

    pub fn copy(&mut self, key: u64) -> Option<Arc<DwarfFile>> {
        let kept = self.files.get_mut(&key)?;
        kept.used = Instant::now();
        Some(Arc::clone(&kept.copy))
    }

    pub fn keep(&mut self, key: u64, copy: &Arc<DwarfFile>) {
        if copy.size < MAX_COPIED_BYTES {
            self.files
                .put(key, Kept { copy: Arc::clone(copy), used: Instant::now(), is_large: false });
        }
        let bytes =
            |files: &LruCache<_, Kept>| files.iter().map(|(_, it)| it.copy.size).sum::<u64>();
        while self.files.len() > MAX_FILES || bytes(&self.files) > MAX_COPIED_BYTES {
            self.files.pop_lru();
        }
    }

    /// The files whose tables the worker may keep, `key` first. Empty if that is not one of them.
    pub fn keys_from(&self, key: u64) -> Vec<u64> {
        let keys = self.files.iter().filter(|(_, it)| !it.is_large).map(|(key, _)| *key);
        Some(Vec::from_iter(keys)).filter(|keys| keys.first() == Some(&key)).unwrap_or_default()
    }

    pub fn note_large(&mut self, key: u64) {
        self.files.peek_mut(&key).into_iter().for_each(|kept| kept.is_large = true);
    }

    pub fn forget(&mut self, key: u64) {
        self.files.pop(&key);
        // It would hold the file until it is next asked, and its heap does not shrink.
        self.worker.stop();
    }

    pub fn forget_idle(&mut self) {
        while let Some((&key, _)) =
            self.files.peek_lru().filter(|(_, it)| it.used.elapsed() > KEEP_IDLE)
        {
            self.forget(key);
        }
    }
}

//! Keeps the symbol tables that a server has needed lately. Nearly every slice has an address that
//! is new, and reading a table takes a thousand times as long as searching it.

use std::sync::Arc;
use std::time::Instant;

use lru::LruCache;

use super::KEEP_IDLE;
use crate::files::Names;

/// Some 350,000 symbols.
const MAX_BYTES: usize = 8 << 20;
/// Each may hold a debug file open.
const MAX_FILES: usize = 64;

struct Kept {
    names: Arc<Names>,
    bytes: usize,
    used: Instant,
}

/// By module id.
pub(super) struct KeptNames(LruCache<u32, Kept>);

impl KeptNames {
    pub fn new() -> Self {
        Self(LruCache::unbounded())
    }

    pub fn keep(&mut self, module: u32, names: Arc<Names>) {
        let bytes = names.size();
        self.0.pop(&module);
        if bytes <= MAX_BYTES {
            self.0.put(module, Kept { names, bytes, used: Instant::now() });
        }
        while self.0.len() > MAX_FILES
            || self.0.iter().map(|(_, it)| it.bytes).sum::<usize>() > MAX_BYTES
        {
            self.0.pop_lru();
        }
    }

    /// Also those whose module is gone, since they would keep a deleted file on its disk.
    pub fn forget_idle(&mut self) {
        let is_idle = |it: &Kept| it.used.elapsed() > KEEP_IDLE || Arc::weak_count(&it.names) == 0;
        let idle: Vec<u32> = self.0.iter().filter(|it| is_idle(it.1)).map(|it| *it.0).collect();
        idle.iter().for_each(|module| drop(self.0.pop(module)));
    }
}

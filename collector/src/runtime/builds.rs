//! Remembers which build of a runtime each file holds.

use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;

use super::Notices;
use crate::files::Module;

const MAX_MODULES: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

/// By the content of a module.
pub(super) struct Builds<T>(LruCache<u64, Option<Arc<T>>>);

impl<T> Builds<T> {
    pub fn new() -> Self {
        Self(LruCache::sparse(MAX_MODULES))
    }

    /// `recognise` gives a notice for a build that we cannot read.
    pub fn get(
        &mut self,
        module: &Module,
        notices: &mut Notices,
        recognise: impl FnOnce() -> Option<Result<T, String>>,
    ) -> Option<Arc<T>> {
        let recognise = || recognise()?.map_err(|notice| notices.add(notice)).ok().map(Arc::new);
        self.0.get_or_insert(module.content_id(), recognise).clone()
    }
}

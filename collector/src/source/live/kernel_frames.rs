//! What an arm64 kernel's walk of its own stack gets wrong, since it goes by frame records alone.

use std::ops::Range;

use collector_common::IS_ARM64;
use collector_common::counts::CountKey;

use crate::HashMap;
use crate::files::Module;

/// Keeps what the kernel's symbols have said of each address.
#[derive(Default)]
pub(super) struct KernelFrames {
    /// The function that each link register points into.
    linked: HashMap<u64, Option<Range<u64>>>,
    is_entry: HashMap<u64, bool>,
}

impl KernelFrames {
    /// The caller of a function that has no frame record yet. Its link register points outside it,
    /// and is not the first of the `walked` callers.
    pub fn skipped_caller(
        &mut self,
        kernel: &Module,
        key: &CountKey,
        walked: &[u64],
    ) -> Option<u64> {
        let link = *key.kernel_link.first().filter(|it| **it != 0 && walked.first() != Some(it))?;
        let caller =
            self.linked.entry(link).or_insert_with(|| kernel.function_at(link - 1)).as_ref()?;
        (caller.contains(&link) && !caller.contains(&key.top)).then_some(link)
    }

    /// Whether the frame after this one is the instruction that was interrupted, and no return address.
    pub fn is_exception_entry(&mut self, kernel: &Module, address: u64) -> bool {
        let is_named = |name: String| name.starts_with("el1h_64_") && !name.ends_with("_handler");
        let look_up = || kernel.raw_symbol_name(address).is_some_and(is_named);
        IS_ARM64 && *self.is_entry.entry(address).or_insert_with(look_up)
    }
}

//! What an arm64 kernel's walk of its own stack gets wrong, since it goes by frame records alone.

use collector_common::IS_ARM64;
use collector_common::counts::CountKey;

use crate::HashMap;
use crate::files::Module;

/// The caller of a function that has no frame record yet. Its link register points outside it, and
/// is not the first of the `walked` callers.
pub(super) fn skipped_caller<'a>(
    kernel: &Module,
    key: &CountKey,
    walked: impl FnOnce() -> &'a [u64],
) -> Option<u64> {
    let link = *key.kernel_link.first().filter(|it| **it != 0 && walked().first() != Some(it))?;
    let caller = kernel.function_at(link - 1)?;
    (caller.contains(&link) && !caller.contains(&key.top)).then_some(link)
}

#[derive(Default)]
pub(super) struct Exceptions(HashMap<u64, bool>);

impl Exceptions {
    /// Whether the frame after this one is the instruction that was interrupted, and no return address.
    pub fn is_entry(&mut self, kernel: &Module, address: u64) -> bool {
        let is_named = |name: String| name.starts_with("el1h_64_") && !name.ends_with("_handler");
        let look_up = || kernel.raw_symbol_name(address).is_some_and(is_named);
        IS_ARM64 && *self.0.entry(address).or_insert_with(look_up)
    }
}

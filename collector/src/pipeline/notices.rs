//! What the reader of a profile should know about the code in it.

use crate::arch;
use crate::model::ModuleKind;
use crate::process::Recording;

/// Names one such program, or else a library.
pub(super) fn about_32_bit_code(recording: &Recording) -> Option<String> {
    let modules = recording.mappings().map(|(_, mapping)| &mapping.module);
    let narrow = modules
        .filter(|module| {
            arch::of(recording.architecture).is_some() && module.kind == ModuleKind::File
        })
        .filter(|module| module.binary().is_some_and(|binary| !binary.is_64_bit()));
    let example = narrow.min_by_key(|module| module.path.contains(".so"))?;
    Some(format!(
        "{} runs in a 32-bit process, whose stacks are walked by frame pointers alone and are not \
         checked: build it with -fno-omit-frame-pointer, or for 64 bits.",
        example.path
    ))
}

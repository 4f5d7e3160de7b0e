//! Any bytes as a mapped ELF file: unwind rows, symbols, PLT stubs and Go's function table.
#![no_main]

use std::io::Write;

use collector::module::{Module, ModuleKind};
use collector::symbolize::Symbolizer;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    let module = Module::new("/absent/fuzzed".into(), ModuleKind::File, None, Some(file));
    let Some(binary) = module.binary() else { return };
    let length = bytes.len() as u64;
    binary.rows_by_offset(0..length);
    let offsets: Vec<u64> = (0..length).step_by(bytes.len() / 64 + 1).collect();
    for &offset in &offsets {
        assert!(module.function_at(offset).is_none_or(|bounds| bounds.contains(&offset)));
        binary.address_of(offset).map(|address| binary.rule_at(address));
    }
    assert_eq!(Symbolizer::default().symbolize(&module, &offsets).len(), offsets.len());
});

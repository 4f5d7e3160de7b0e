//! Any bytes as a copy of `/proc/kallsyms`, and as a JIT compiler's perf map.
#![no_main]

use std::fs;

use collector::module::{RecordedFile, RecordedKernel, RecordedModules, SearchPaths};
use collector::symbolize::Symbolizer;

const ADDRESSES: [u64; 5] = [0, 0x1010, 0xffff_ffff_8100_0010, 0xffff_ffff_c000_0010, u64::MAX];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let root = tempfile::tempdir().unwrap();
    let list = root.path().join("tmp/perf-1.map");
    fs::create_dir(root.path().join("tmp")).unwrap();
    fs::write(&list, bytes).unwrap();
    let file = |path: &str, pid| RecordedFile { path: path.into(), pid, ..RecordedFile::default() };
    for kallsyms in [None, Some(list)] {
        let is_kernel = kallsyms.is_some();
        let search =
            SearchPaths { symfs: Some(root.path().into()), kallsyms, ..SearchPaths::default() };
        let Ok(mut modules) = RecordedModules::new(search, RecordedKernel::default()) else {
            continue;
        };
        let module = match is_kernel {
            true => modules.kernel(&file("[kernel.kallsyms]", None)),
            false => modules.user(&file("//anon", Some(1))),
        };
        assert_eq!(Symbolizer::default().symbolize(&module, &ADDRESSES).len(), ADDRESSES.len());
    }
});

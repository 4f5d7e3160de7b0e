//! Any bytes as folded stacks or a pprof profile, through to the report.
#![no_main]

use collector::output::{Options, report, stored};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(profile) = stored::read(bytes) {
        report::render(&profile, &Options::default(), &report::Limits::default(), Some(80));
    }
});

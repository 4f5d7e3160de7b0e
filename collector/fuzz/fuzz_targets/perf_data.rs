//! Any bytes as a `perf.data`, through both readings, the verdicts and the report.
#![no_main]

use std::io::{Seek, Write};

use collector::import::{Args, Import};
use collector::module::SearchPaths;
use collector::output::{Options, report};
use collector::profile::Profile;
use collector::symbolize::Symbolizer;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    file.rewind().unwrap();
    // An empty root, so that the paths in the input lead to none of this machine's files.
    let root = tempfile::tempdir().unwrap();
    let search = SearchPaths { symfs: Some(root.path().into()), ..SearchPaths::default() };
    let Ok(mut import) = Import::from_file(file, &Args::default(), &search) else {
        return;
    };
    let profile = Profile::build(&import.recording, &mut Symbolizer::default());
    report::render(&profile, &Options::default(), &report::Limits::default(), Some(80));
    let mut listed = 0;
    let replayed = import.for_each_sample(|_, _| {
        listed += 1;
        Ok(())
    });
    assert_eq!(replayed.ok().map(|()| listed), Some(profile.samples()));
});

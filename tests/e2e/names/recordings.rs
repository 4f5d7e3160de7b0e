//! Finding the binaries of a `perf.data` or a saved profile afterwards.

use collector_tests::{has_program, require};

use super::{Bench, assert_spins_in, hottest, reason};

#[test]
fn a_recordings_binary_is_found_by_build_id_and_never_guessed() {
    require!(root);
    require!(has_program("perf"), "needs perf");
    let bench = Bench::new();
    bench.build("app", "recorded_work", &[]);
    bench.run("perf record -e cpu-clock -g -o perf.data ./app spin 100; mkdir elsewhere; mv app elsewhere");
    bench.build("app", "rebuilt_work", &[]);
    let report = |flags: &str| {
        bench.profile(&format!("$COLLECTOR report perf.data -o p.json {flags}")).profile
    };

    assert_spins_in(&report(""), "app", "recorded_work");
    bench.run("rm -r .debug");
    assert!(reason(hottest(&report(""), "app")).contains("another build id"));
    assert_spins_in(&report("--symfs elsewhere"), "app", "recorded_work");
    bench.run("install -D elsewhere/app tree/$PWD/app");
    assert_spins_in(&report("--symfs tree"), "app", "recorded_work");
}

#[test]
fn a_saved_profile_is_named_later_from_a_binary_or_a_debug_file() {
    require!(root);
    let bench = Bench::new();
    bench.build("app", "later_work", &["-g"]);
    bench.run(
        "id=$(readelf -n app | sed -n 's/.*Build ID: \\(..\\)/\\1\\//p')
        objcopy --only-keep-debug app symbols
        install -D symbols debug/usr/lib/debug/.build-id/$id.debug
        install -D app whole/$PWD/app
        strip app
        $COLLECTOR run -o saved.pb.gz -- ./app spin 100",
    );
    let report = |flags: &str| {
        bench.profile(&format!("$COLLECTOR report saved.pb.gz -o p.json {flags}")).profile
    };
    assert!(reason(hottest(&report(""), "app")).contains("stripped"));
    assert_spins_in(&report("--symfs debug"), "app", "later_work");
    bench.run("rm app");
    assert_spins_in(&report("--symfs whole"), "app", "later_work");
}

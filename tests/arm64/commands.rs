//! What the commands show and say on arm64.

use std::fs;

use collector_tests::workload_source;

use super::*;

#[test]
fn doctor_list_top_and_annotate_work_and_no_sample_is_called_precise() {
    for guest in guests() {
        build(&guest, "split.c", "split", &["-g"]);
        guest.run(
            "collector doctor >doctor.txt; collector list >list.txt
            collector run -e cycles:pp -F 199 -o cycles.json --annotate spin -- ./split 2 >annotate.txt
            ./split 600 &
            (for _ in {1..60}; do grep -qs tokenize top.txt || sleep 1; done; echo q) |
                TERM=xterm script -qefc \"stty cols 100 rows 30; collector top -e cpu-clock -p $!\" top.txt",
        );
        let doctor = guest.read("doctor.txt");
        assert!(doctor.contains("ignores it") && doctor.contains("SPE is not used"), "{doctor}");
        let list = guest.read("list.txt");
        assert!(list.contains("cpu-clock") && list.contains("cycles"), "{list}");
        assert!(guest.read("top.txt").contains("tokenize"));
        let listing = guest.read("annotate.txt");
        assert!(listing.contains("madd ") && listing.contains("b.ne "), "{listing}");

        let cycles = guest.profile("cycles.json");
        assert!(
            !cycles.events[0].precise && cycles.other["notices"].to_string().contains("ignores")
        );
        assert_share("unchecked", &cycles, |_| true, |it| it.verdict == "unchecked", 100.0);
    }
}

#[test]
fn the_jvm_and_node_have_native_frames_and_a_notice() {
    for guest in guests() {
        fs::copy(workload_source("spin.js"), guest.path("spin.js")).unwrap();
        guest.run("collector run -F 99 -o java.json -- java -version; collector run -F 99 -o node.json -- node spin.js");
        for (name, native) in [("java", "JavaMain"), ("node", "node::Start")] {
            let profile = guest.profile(&format!("{name}.json"));
            let notices = profile.other["notices"].to_string();
            assert!(notices.contains("on x86-64"), "{name}: {notices}");
            assert!(
                profile.samples(|it| it.functions().iter().any(|it| it.starts_with(native))) > 0,
                "{name}"
            );
        }
    }
}

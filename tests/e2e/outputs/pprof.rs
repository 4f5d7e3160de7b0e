use collector_tests::{Profile, build_c, has_program, require, workload_source};

use super::{Folder, assert_has};

#[test]
fn a_saved_profile_gives_the_report_and_files_of_its_run() {
    require!(root);
    let folder = Folder::new();
    build_c("word_index.c", &folder.path("app"), &["-g"]);
    let outputs = |name: &str| format!("-o {name}.json -o {name}.folded -o {name}.svg");
    let live = folder
        .run(&format!("run -e cpu-clock -e page-faults -o a.pb.gz {} -- ./app 0.3", outputs("a")));
    assert_has(
        &live,
        &["Event cpu-clock", "Event page-faults", "skid does not apply", "mix (inlined)"],
    );
    std::fs::remove_file(folder.path("app")).unwrap();
    assert_eq!(folder.run(&format!("report a.pb.gz {}", outputs("b"))), live);
    for extension in ["json", "folded", "svg"] {
        assert_eq!(folder.read(&format!("a.{extension}")), folder.read(&format!("b.{extension}")));
    }
    let one = folder.run("report a.pb.gz -e page-faults");
    assert!(one.contains("Event page-faults") && !one.contains("Event cpu-clock"), "{one}");
    assert_has(&folder.fail("report a.pb.gz -e cycles"), &["no event cycles", "page-faults"]);
}

#[test]
fn go_reads_our_profile() {
    require!(root);
    require!(has_program("go"), "needs Go");
    let folder = Folder::new();
    build_c("word_index.c", &folder.path("app"), &["-g", "-Wl,--build-id=0x0123456789abcdef"]);
    folder.run("run -e cpu-clock -F 1000 -o a.pb.gz -o a.json -- ./app 0.5");
    let raw = folder.shell("go tool pprof -raw a.pb.gz 2>&1");
    let labels = ["comm:[app]", "verdict:[unchecked]", "pid:["];
    assert_has(
        &raw,
        &["PeriodType: cpu nanoseconds Period: 1000000", "samples/count cpu/nanoseconds"],
    );
    assert_has(
        &raw,
        &[&labels[..], &["/app 0123456789abcdef [FN][FL][LN][IN]", "word_index.c:"]].concat(),
    );
    let top = folder.shell("go tool pprof -top -sample_index=samples a.pb.gz 2>&1");
    assert_has(&top, &["File: app", "mix (inline)"]);
    let row = top.lines().find(|line| line.ends_with(" index_text")).unwrap();
    let ours = Profile::read(&folder.path("a.json")).samples(|stack| stack.has("index_text"));
    assert_eq!(row.split_whitespace().nth(3), Some(&*ours.to_string()));
    let tags = folder.shell(&format!("go tool pprof -tags {}", super::fixture().display()));
    assert_has(&tags, &["skid:", "callee", "verdict:", "repaired", "torn", "memory_level:"]);
}

#[test]
fn we_read_gos_profiles() {
    require!(has_program("go"), "needs Go");
    let folder = Folder::new();
    std::fs::copy(workload_source("own_profiles.go"), folder.path("main.go")).unwrap();
    let top = folder.shell(
        "go run main.go; zcat cpu.pprof >plain; go tool pprof -top -sample_index=samples cpu.pprof",
    );
    let theirs =
        top.lines().find(|line| line.ends_with(" main.spin")).unwrap().split_whitespace().nth(3);
    for file in ["cpu.pprof", "plain"] {
        assert_has(
            &folder.run(&format!("report {file} -o a.json")),
            &["Event cpu, every 10 ms", "main.main"],
        );
        let ours = Profile::read(&folder.path("a.json")).samples(|stack| stack.has("main.spin"));
        assert_eq!(theirs, Some(&*ours.to_string()));
    }
    assert_has(
        &folder.run("report heap.pprof -e inuse_space"),
        &["Event inuse_space/bytes", "main.hoard"],
    );
}

#[test]
fn symfs_names_frames_later_and_only_from_the_same_build() {
    require!(root);
    require!(has_program("strip"), "needs binutils");
    let folder = Folder::new();
    build_c("word_index.c", &folder.path("same"), &["-g", "-Wl,--build-id"]);
    build_c("word_index.c", &folder.path("other"), &["-g", "-Wl,--build-id", "-O1"]);
    folder.shell(r#"strip -o app same; for b in same other; do mkdir -p "$b.fs$PWD"; mv $b "$b.fs$PWD/app"; done"#);
    assert_has(&folder.run("run -o a.pb.gz -- ./app 0.3"), &["app+0x", "Frames with no name"]);
    std::fs::remove_file(folder.path("app")).unwrap();
    let share_named = |symfs: &str| {
        folder.run(&format!("report a.pb.gz --symfs {symfs} -o a.json"));
        Profile::read(&folder.path("a.json"))
            .percent(|stack| stack.has_path(&["main", "index_text"]))
    };
    assert!(share_named("same.fs") > 10.0);
    assert_eq!(share_named("other.fs"), 0.0);
}

//! The places where unwinding is hard, live and in a `perf.data`.

use collector_tests::{collector, succeed};

use super::*;

#[test]
fn awkward_frames_keep_their_callers() {
    let recursion = [&["main"][..], &["recurse"; 300], &["spin"]].concat();
    let cases: [(&str, &str, &[&str]); 8] = [
        ("prologues", "tiny", &["main", "prologues", "tiny"]),
        ("stubs", "abs@plt", &["main", "stubs", "abs@plt"]),
        ("clocks", "clock_gettime", &["main", "clocks", "clock_gettime"]),
        ("signals", "handler", &["main", "signals", "raise"]),
        ("realigned", "spin", &["main", "realigned", "spin"]),
        ("bare", "spin", &["main", "bare", "spin"]),
        ("recurse 300", "spin", &recursion),
        ("altstack 8", "handler", &["main", "signals", "raise"]),
    ];
    for guest in guests() {
        build(&guest, "awkward_frames.c", "awkward", &["-fno-builtin", "-fomit-frame-pointer"]);
        let modes = cases.map(|(mode, ..)| format!("'{mode}'")).join(" ");
        guest.run(&format!(r#"for mode in {modes}; do collector run -F 999 -o "$mode.json" -- ./awkward $mode; done"#));
        for (mode, inner, path) in cases {
            let right = |it: &Stack| {
                is_whole(it) && it.has_path(path) && it.functions().last() == Some(&"_start")
            };
            // A copy holds one stack only, so samples on another are cut until the rows are loaded.
            let least = if mode == "altstack 8" { 50.0 } else { 100.0 };
            assert_share(
                mode,
                &guest.profile(&format!("{mode}.json")),
                |it| it.has(inner),
                right,
                least,
            );
        }
        let in_vdso = |it: &Stack| it.stack[0].module.as_deref() == Some("[vdso]");
        assert!(guest.profile("clocks.json").samples(in_vdso) > 20);
    }
}

#[test]
fn veneers_and_fibers_are_crossed() {
    for guest in guests() {
        build(&guest, "far_calls.c", "far", &["-Wl,--section-start=.far=0x20000000"]);
        guest.run("collector run -F 999 -o far.json -- ./far");
        let profile = guest.profile("far.json");
        let in_veneer = |it: &Stack| it.stack[0].function.contains("veneer");
        let is_called =
            |it: &Stack| is_whole(it) && it.functions()[1..].starts_with(&["call_far", "main"]);
        assert_share("veneer", &profile, in_veneer, is_called, 100.0);
        assert_share("fiber", &profile, |it| it.has("fiber"), is_whole, 100.0);
    }
}

/// `spin` is a leaf, and has no frame record.
#[test]
fn the_caller_that_frame_pointers_skip_is_restored() {
    for guest in guests() {
        build(&guest, "split.c", "split", &[]);
        guest.run(
            "collector run --unwind fp -F 499 -o live.json -- ./split 3
            record() { perf record -qN -e cpu-clock:u -F 499 -o $1.data \"${@:2}\" -- ./split 3; }
            record walk -g; record dump --call-graph dwarf
            for name in walk dump; do collector report -o $name.json $name.data; done",
        );
        let has_caller = |it: &Stack| {
            ["tokenize", "render", "flush"].iter().any(|caller| it.has_path(&[caller, "spin"]))
        };
        let in_spin = |it: &Stack| it.stack[0].function == "spin";
        for name in ["walk", "dump"] {
            assert_share(name, &guest.profile(&format!("{name}.json")), in_spin, has_caller, 100.0);
            let files = guest.path("files/run/out");
            std::fs::create_dir_all(&files).unwrap();
            std::fs::copy(guest.path("split"), files.join("split")).unwrap();
            let arguments = format!("report --symfs files -o here.json {name}.data");
            succeed(collector().current_dir(guest.path("")).args(arguments.split(' ')));
            assert_share(
                "  on this machine",
                &guest.profile("here.json"),
                in_spin,
                has_caller,
                100.0,
            );
        }
        assert_share("live", &guest.profile("live.json"), in_spin, has_caller, 100.0);
    }
}

#[test]
fn a_leaf_in_the_kernel_has_its_caller() {
    for guest in guests() {
        guest.run(
            "collector run -F 999 -o zero.json -- dd if=/dev/zero of=/dev/null bs=1M count=2000",
        );
        let is_leaf = |it: &Stack| it.stack[0].function == "__arch_clear_user";
        let has_caller = |it: &Stack| it.has_path(&["vfs_read", "read_zero", "__arch_clear_user"]);
        assert_share("__arch_clear_user", &guest.profile("zero.json"), is_leaf, has_caller, 100.0);
    }
}

#[test]
fn the_lazy_resolver_and_code_that_never_returns_keep_their_callers() {
    for guest in guests() {
        let flags = ["-fno-builtin", "-fomit-frame-pointer", "-Wl,-z,lazy"];
        build(&guest, "awkward_frames.c", "lazy", &flags);
        let no_rows = ["-fno-asynchronous-unwind-tables", "-fno-unwind-tables", flags[1]];
        build(&guest, "awkward_frames.c", "bare", &no_rows);
        guest.run(
            "collector run -F 499 -o lazy.json -- timeout 3 env LD_BIND_NOT=1 ./lazy stubs || true
            collector run -F 999 -o bare.json -- ./bare endless",
        );
        let resolves = |it: &Stack| {
            let is_linker = it.stack[0].module.as_deref().is_some_and(|it| it.contains("ld-linux"));
            is_linker && it.has("stubs")
        };
        let has_callers = |it: &Stack| is_whole(it) && it.has_path(&["main", "stubs"]);
        assert_share("resolver", &guest.profile("lazy.json"), resolves, has_callers, 98.0);
        let has_callers = |it: &Stack| is_whole(it) && it.has_path(&["main", "endless", "spin"]);
        assert_share(
            "endless",
            &guest.profile("bare.json"),
            |it| it.has("spin"),
            has_callers,
            100.0,
        );
    }
}

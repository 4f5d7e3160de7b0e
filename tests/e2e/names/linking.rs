//! The many ways to link a program, and what it says of itself.

use collector_tests::{has_program, require};

use super::{Bench, assert_spins_in, hottest, inlined, is_in, leaf, line_of};

#[test]
fn names_and_stubs_are_right_with_every_linker() {
    require!(root);
    require!(has_program("ld.lld") && has_program("mold"), "needs lld and mold");
    let bench = Bench::new();
    let builds: [(&str, &[&str]); 5] = [
        ("pie", &[]),
        ("fixed", &["-no-pie", "-fno-pie"]),
        ("ibt", &["-fcf-protection", "-Wl,-z,ibtplt"]),
        ("lld", &["-fuse-ld=lld"]),
        ("mold", &["-fuse-ld=mold"]),
    ];
    for (file, flags) in builds {
        bench.build(file, &format!("{file}_work"), flags);
    }
    let spinning = bench.record("for p in pie fixed ibt lld mold; do ./$p spin 60; done").profile;
    let calling = bench.record("for p in pie fixed ibt lld mold; do ./$p calls 800; done").profile;
    for (file, _) in builds {
        assert_spins_in(&spinning, file, &format!("{file}_work"));
        let in_stub =
            calling.samples(|stack| is_in(leaf(stack), file) && stack.has("__errno_location@plt"));
        assert!(in_stub > 0, "no stub in {file}");
    }
    assert!(
        calling.samples(|stack| stack.has_path(&["clock_gettime", "__vdso_clock_gettime"])) > 0
    );
}

#[test]
fn static_musl_is_named() {
    require!(root);
    require!(has_program("musl-gcc"), "needs musl-gcc");
    let bench = Bench::new();
    bench.run("musl-gcc -O2 -static -DNAME=musl_work -o app $WORKLOADS/scripted.c");
    assert_spins_in(&bench.record("./app spin 100").profile, "app", "musl_work");
}

#[test]
fn dwarf_gives_inlined_frames_and_lines() {
    require!(root);
    require!(has_program("dwz"), "needs dwz");
    let bench = Bench::new();
    bench.build("plain", "work", &["-g"]);
    bench.build("compressed", "work", &["-gdwarf-4", "-gz"]);
    bench.run(
        "cp plain large; truncate -s 20M large
        echo 'int main(int inlined_step) { return inlined_step; }' | cc -g -x c -o twin -
        cp plain shared; dwz -m $PWD/common.debug shared twin",
    );
    let profile =
        bench.record("for p in plain compressed large shared; do ./$p spin 60; done").profile;
    for file in ["plain", "compressed", "large", "shared"] {
        let frames = profile.stacks.iter().map(leaf).filter(|frame| is_in(frame, file));
        let frame = frames.max_by_key(|frame| inlined(frame).contains(&"inlined_step")).unwrap();
        assert_eq!(
            (hottest(&profile, file).function.as_str(), inlined(frame)),
            ("work", vec!["inlined_step"]),
            "{file}"
        );
        assert!(frame.other["file"].as_str().unwrap().ends_with("workloads/scripted.c"));
        assert_eq!(frame.other["line"], line_of("scripted.c", "void NAME("));
        assert_eq!(frame.other["inlined"][0]["line"], line_of("scripted.c", "sink += i"));
    }
}

//! Damaged, huge and booby-trapped files cost their own module its names, and nothing else.

use std::fs;

use collector_tests::{Run, has_program, require};

use super::{Bench, assert_spins_in, hottest, leaf, reason};

/// Profiles `script` and then a healthy program, with a heap of 200 MB at most.
fn record_beside_healthy(bench: &Bench, script: &str) -> Run {
    bench.build("healthy", "healthy_work", &[]);
    fs::write(bench.path("script"), format!("{script}\n./healthy spin 60")).unwrap();
    let run = bench
        .profile("ulimit -d 200000; timeout 120 $COLLECTOR run -F 2000 -o p.json -- sh -eu script");
    assert_spins_in(&run.profile, "healthy", "healthy_work");
    assert!(!run.stderr.contains("panicked"), "{}", run.stderr);
    run
}

#[test]
fn damaged_symbols_sections_and_dwarf_are_survived() {
    require!(root);
    const VARIANTS: usize = 150;
    let bench = Bench::new();
    let original = fs::read(bench.build("app", "work", &["-g"])).unwrap();
    // What follows the compiler's note is not loaded, so the program still runs.
    let unloaded = original.windows(4).position(|bytes| bytes == b"GCC:").unwrap();
    let mut state = 1u64;
    let mut random = |below: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % below
    };
    for variant in 0..VARIANTS {
        let mut bytes = original.clone();
        // Every other variant has its damage in the section table.
        let from = if variant % 2 == 0 { unloaded } else { bytes.len() - 2500 };
        for _ in 0..=variant / 2 {
            let at = from + random(bytes.len() - 8 - from);
            bytes[at..=at + random(8)].fill([0, 0xff, random(256) as u8][random(3)]);
        }
        if variant % 25 == 24 {
            bytes.truncate(unloaded + random(bytes.len() - unloaded));
        }
        fs::write(bench.path(&format!("damaged{variant}")), bytes).unwrap();
    }
    let run =
        record_beside_healthy(&bench, "chmod +x damaged*; for p in damaged*; do ./$p spin 5; done");
    let modules = run.profile.stacks.iter().filter_map(|stack| leaf(stack).module.as_ref());
    let seen: std::collections::HashSet<_> =
        modules.filter(|path| path.contains("damaged")).collect();
    assert!(seen.len() > VARIANTS * 9 / 10, "only {} were sampled", seen.len());
}

#[test]
fn huge_files_bombs_and_fifos_cost_no_memory_or_time() {
    require!(root);
    require!(has_program("xz"), "needs xz");
    let bench = Bench::new();
    bench.build("app", "work", &["-g"]);
    // One unit of DWARF 4 whose function, which covers all addresses, has calls inlined a million deep.
    let abbreviations = [
        1, 0x11, 1, 0x11, 1, 0x12, 7, 0, 0, 2, 0x2e, 1, 0x11, 1, 0x12, 7, 0, 0, 3, 0x1d, 1, 0, 0, 0,
    ];
    let everywhere = [1u64.to_le_bytes(), (1u64 << 30).to_le_bytes()].concat();
    let unit = [
        &[4, 0, 0, 0, 0, 0, 8, 1],
        &everywhere[..],
        &[2],
        &everywhere,
        &vec![3; 1 << 20],
        &vec![0; 2 << 20],
    ]
    .concat();
    fs::write(bench.path("abbreviations"), abbreviations).unwrap();
    fs::write(bench.path("unit"), [&(unit.len() as u32).to_le_bytes()[..], &unit].concat())
        .unwrap();
    bench.run(
        "cp app huge; truncate -s 100G huge
        truncate -s 64M zeros
        objcopy --update-section .debug_info=zeros app bomb; objcopy --compress-debug-sections bomb
        head -c 300M /dev/zero | xz -0 >zeros.xz
        objcopy --strip-all --add-section .gnu_debugdata=zeros.xz app xz_bomb
        objcopy --update-section .debug_info=unit --update-section .debug_abbrev=abbreviations \
            --remove-section .debug_aranges app nested
        touch trap.dbg; objcopy --strip-all --add-gnu-debuglink=trap.dbg app trapped
        rm trap.dbg; mkfifo trap.dbg trapped.dwp; ln -s /dev/zero trapped.debug",
    );
    let script = "for p in huge bomb xz_bomb nested trapped; do ./$p spin 60; done";
    let profile = record_beside_healthy(&bench, script).profile;
    for file in ["huge", "bomb", "nested"] {
        assert_spins_in(&profile, file, "work");
    }
    for file in ["xz_bomb", "trapped"] {
        assert!(reason(hottest(&profile, file)).contains("stripped"));
    }
}

#[test]
fn only_a_plain_perf_map_of_the_right_owner_is_read() {
    require!(root);
    require!(has_program("unshare"), "needs unshare");
    let bench = Bench::new();
    bench.build("app", "work", &[]);
    fs::write(bench.path("map"), "10000000 10 compiled\n").unwrap();
    let cases = [
        ("plain", "cp map $map", "compiled"),
        ("huge", "truncate -s 100G $map; echo >>$map; cat map >>$map", "compiled"),
        (
            "crowded",
            "seq -f %.0f0_8_x 20000000 21000000 | tr _ \" \" | cat - map >$map",
            "compiled",
        ),
        ("garbage", "cp app $map", "does not list"),
        ("fifo", "mkfifo $map", "not a regular file"),
        ("link", "ln -s $PWD/map $map", "not a regular file"),
        ("foreign", "cp map $map; chown 12345 $map", "another user"),
        ("stale", "cp map $map; touch -d yesterday $map", "older than"),
    ];
    let lines = cases.map(|(name, make, _)| {
        format!("cp app {name}; unshare --mount sh -ec 'mount -t tmpfs tmp /tmp; map=/tmp/perf-$$.map; {make}; exec ./{name} jit 200'")
    });
    let profile = record_beside_healthy(&bench, &lines.join("\n")).profile;
    for (name, _, expected) in cases {
        let mut leaves = profile.stacks.iter().filter(|stack| stack.comm == name).map(leaf);
        let frame = leaves.find(|frame| frame.address() >> 12 == 0x10000).expect(name);
        assert!(
            frame.function == expected || reason(frame).contains(expected),
            "{name}: {frame:?}"
        );
    }
}

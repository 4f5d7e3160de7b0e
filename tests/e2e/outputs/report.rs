use collector_tests::{Profile, build_c, has_program, require};

use super::{Folder, assert_has};

#[test]
fn the_profile_saved_by_the_first_version_opens() {
    let folder = Folder::with_fixture();
    let report = folder.run("report fixture.pb.gz -o a.json");
    let facts = [
        "Profile of ./word_index 6, 10.11 s",
        "286, standing for 572,000,000 events (99.7% of the event's own count)",
        "9.1% of samples are outside the top frame: 24 repaired, 2 torn",
        "machine code 11, profile 9, registers 4",
        "100.0% of user stacks are whole",
        "13.6% 38.1% 39 1.7% word_index index_text",
        "36.7% 38.1% +1.4 word_index index_text",
        "100.0% 286 100.0% 123 L3",
        "64-127 286",
        "mix (inlined)",
        "19.0% 15 15 text",
        "0x55c03f7f4000 table+0xfa0 main",
    ];
    assert_has(&report, &facts);
    let profile = Profile::read(&folder.path("a.json"));
    let events = profile.events.iter().map(|it| (it.precise, it.samples, it.outside_top_frame));
    assert_eq!(events.collect::<Vec<_>>(), [(true, 286, Some(26)), (false, 79, None)]);
    let late = |view: &str| {
        folder.run(&format!("report fixture.pb.gz --stacks {view} -o a.json"));
        Profile::read(&folder.path("a.json"))
            .samples(|it| it.has("asm_sysvec_apic_timer_interrupt"))
    };
    assert_eq!(["repaired", "interrupt", "spliced"].map(late), [0, 11, 11]);
}

#[test]
fn filters_and_groups_agree_with_the_whole() {
    let folder = Folder::with_fixture();
    let profile = |arguments: &str| {
        folder.run(&format!("report fixture.pb.gz -o a.json {arguments}"));
        Profile::read(&folder.path("a.json"))
    };
    let whole = profile("--stacks repaired");
    let pid = whole.stacks[0].pid;
    let part =
        profile(&format!("-p {pid} --comm word* --symbol count_word --verdict repaired,torn"));
    let expected = whole.samples(|stack| stack.has("count_word") && stack.skid.is_some());
    assert!(expected > 0);
    assert_eq!(part.samples(|_| true), expected);
    assert_eq!(profile(&format!("--pid {}", pid + 1)).stacks.len(), 0);
    let torn = whole.events[0].verdicts["torn"];
    let grouped =
        folder.run("report fixture.pb.gz -e cycles --group-by verdict,thread --percent-limit 0");
    assert_has(&grouped, &["By verdict, thread", &format!(" {torn} torn word_index")]);
}

#[test]
fn input_is_known_by_its_content_and_may_be_piped() {
    let folder = Folder::with_fixture();
    let report = folder.run("report fixture.pb.gz");
    for script in [
        "cp fixture.pb.gz perf.data; rm fix*; $0 report",
        "cat perf.data | $0 report -",
        "$0 report <(zcat <perf.data)",
    ] {
        assert_eq!(folder.shell(script), report, "{script}");
    }
    assert_has(
        &folder.shell("echo 'main;work 3' | gzip | $0 report -"),
        &["standard input", "100.0% 3 work"],
    );
}

#[test]
fn what_is_no_profile_gets_one_clear_error() {
    let folder = Folder::with_fixture();
    folder.shell(
        "touch empty; echo 'Dear reader' >letter; head -c 9999 $0 >program; head -c 900 fixture.pb.gz >cut
        $0 report fixture.pb.gz -o a.json; head -c 50M /dev/zero | gzip >zeros",
    );
    let refusals = [
        ("empty", "is empty"),
        ("letter", "line 1"),
        ("program", "not a perf.data"),
        ("zeros", "not a perf.data"),
        ("cut", "cut short"),
        ("a.json", "FILE.pb.gz"),
        ("missing", "No such file"),
        ("fixture.pb.gz --time 10%", "needs a perf.data"),
    ];
    for (input, cause) in refusals {
        assert_has(&folder.fail(&format!("report {input} -o out.svg")), &["cannot read", cause]);
    }
    assert!(!folder.path("out.svg").exists());
}

#[test]
fn colour_and_width_are_for_terminals() {
    require!(has_program("script"), "needs script");
    let folder = Folder::with_fixture();
    let on_terminal = |variables: &str| {
        folder.shell(&format!(r#"script -qec "stty cols 80; env -u CI TERM=xterm {variables} $0 report fixture.pb.gz" /dev/null"#))
    };
    assert!(on_terminal("").contains("\x1b["));
    let plain = on_terminal("NO_COLOR=1");
    assert!(
        !plain.contains('\x1b') && plain.lines().all(|line| line.chars().count() <= 80),
        "{plain}"
    );
    assert!(!folder.run("report fixture.pb.gz").contains('\x1b'));
}

#[test]
fn a_closed_pipe_is_no_error() {
    let folder = Folder::with_fixture();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    collector_tests::succeed(folder.command("report fixture.pb.gz -o a.folded").stdout(writer));
    assert_has(&folder.read("a.folded"), &["main;index_text"]);
}

#[test]
fn diff_shows_what_changed_beyond_noise() {
    let folder = Folder::new();
    folder.write("a", "main;parse.isra.0 6000\nmain;emit 3000\nmain;log 1000\n");
    folder.write("b", "main;parse 1500\nmain;emit 1520\nmain;check 1980\n");
    let table = folder.run("diff a b -o d.svg -o d.json -o d.folded");
    let rows = [
        "Grew",
        "0.0% 39.6% +39.6 check",
        "Shrank",
        "60.0% 30.0% -30.0 parse",
        "10.0% 0.0% -10.0 log",
    ];
    assert_has(&table, &rows);
    assert!(!table.contains("emit"), "{table}");
    let titles = [
        "check (0.0% in A, 39.6% in B, +39.6 points)",
        "log (10.0% in A",
        "30.4% in B, within noise",
    ];
    assert_has(&folder.read("d.svg"), &titles);
    assert_has(&folder.read("d.folded"), &["main;log 1000 0 main;parse 6000 1500"]);
    let json: serde_json::Value = serde_json::from_str(&folder.read("d.json")).unwrap();
    let first = &json["events"][0]["functions"][0];
    assert_eq!(
        (&first["function"], &first["self"]["significant"]),
        (&"check".into(), &true.into())
    );
    assert_has(&folder.run("diff a a"), &["No share changed"]);
    assert_has(&folder.fail("diff a b -o d.pb.gz"), &[".svg, .json or .folded"]);
}

#[test]
fn diff_does_not_compare_offsets_across_builds() {
    require!(root);
    let folder = Folder::new();
    for (name, padding) in [("a", "-falign-functions=16"), ("b", "-falign-functions=512")] {
        build_c("word_index.c", &folder.path("app"), &["-s", "-Wl,--build-id", padding]);
        folder.run(&format!("run -o {name}.pb.gz -- ./app 0.2"));
    }
    let compared = |profiles: &str| {
        folder.run(&format!("diff {profiles} -o d.json"));
        ["app+0x", "app+?"].map(|name| folder.read("d.json").contains(name))
    };
    assert_eq!(
        ["a.pb.gz a.pb.gz", "a.pb.gz b.pb.gz"].map(compared),
        [[true, false], [false, true]]
    );
}

#[test]
fn bash_completes_and_man_renders() {
    require!(has_program("groff"), "needs groff");
    let folder = Folder::new();
    let completed = folder.shell(
        r#"source <($0 completions bash); COMP_WORDS=(collector report --stacks sp); COMP_CWORD=3
        _collector collector sp --stacks; echo "${COMPREPLY[@]}""#,
    );
    assert_eq!(completed, "spliced\n");
    assert_has(&folder.run("completions zsh"), &["#compdef collector"]);
    assert_has(&folder.run("completions fish"), &["-l max-depth"]);
    let page = folder.shell("$0 man | groff -man -Tascii -ww -P-cbou 2>warnings");
    assert_has(&page, &["COLLECTOR RUN", "COLLECTOR DIFF", "--percent-limit", "EXIT STATUS"]);
    assert_eq!(folder.read("warnings"), "");
}

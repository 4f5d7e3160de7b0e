use collector_tests::{Profile, build_c, has_program, require};

use super::{Folder, assert_has};

#[test]
fn repaired_and_torn_samples_have_the_fills_of_the_legend() {
    let folder = Folder::with_fixture();
    let fills_drawn = |verdict: &str| {
        folder.run(&format!("report fixture.pb.gz --verdict {verdict} -o a.svg"));
        let svg = folder.read("a.svg");
        let (frames, legend) = svg.split_once(r#"id="legend""#).unwrap();
        ["repaired", "torn"].map(|label| {
            let key = legend.lines().find(|line| line.contains(&format!(">{label}<"))).unwrap();
            let fill = key.split("fill=").nth(1).unwrap().split('/').next().unwrap();
            frames.contains(fill)
        })
    };
    assert_eq!(
        ["consistent", "repaired", "torn"].map(fills_drawn),
        [[false, false], [true, false], [false, true]]
    );
}

#[test]
fn hostile_names_stay_text_in_every_output() {
    require!(root);
    require!(has_program("go") && has_program("objcopy"), "needs Go");
    let folder = Folder::new();
    build_c("hostile_names.c", &folder.path("plain"), &[]);
    folder.shell(
        r#"objcopy --redefine-sym $'renamed=]]></text><script>alert(1)</script>";\n\e[2J\xff 7' plain $'a<i>\e[2J'
        "$0" run -o a.json -o a.folded -o a.svg -o a.pb.gz -o a.html -o a.speedscope.json \
            -o a.firefox.json -- ./a* >report.txt 2>notices.txt
        go tool pprof -symbolize=none -raw a.pb.gz >pprof.txt
        echo 'other 1000' >other.folded
        "$0" diff other.folded a.pb.gz -o diff.svg >diff.txt"#,
    );
    let function = r#"]]></text><script>alert(1)</script>";\n\x1b[2J� 7"#;
    let thread = r#"<b>"';\n\x1b[2J�& 7"#;
    for name in [
        "report.txt",
        "notices.txt",
        "pprof.txt",
        "diff.txt",
        "a.json",
        "a.folded",
        "a.svg",
        "a.html",
        "a.speedscope.json",
        "a.firefox.json",
        "diff.svg",
    ] {
        assert!(!folder.read(name).replace('\n', "").contains(char::is_control), "{name}");
    }
    assert_has(&folder.read("pprof.txt"), &[function, thread]);
    assert_has(&folder.read("report.txt"), &[function]);
    assert_has(&folder.read("diff.txt"), &[function]);
    let profile = Profile::read(&folder.path("a.json"));
    let hottest = &profile.stacks[0];
    assert_eq!(hottest.comm, "<b>\"';\n\x1b[2J�& 7");
    assert_eq!(hottest.stack[0].function, "]]></text><script>alert(1)</script>\";\n\x1b[2J� 7");
    folder.run("report a.folded -o again.json");
    let again = Profile::read(&folder.path("again.json"));
    assert_eq!(again.samples(|_| true), profile.samples(|_| true));
    assert_eq!(again.stacks[0].stack[1].function, "main");
    for (name, scripts) in [("a.svg", 1), ("diff.svg", 1), ("a.html", 2)] {
        let page = folder.read(name);
        assert_eq!(page.matches("</script>").count(), scripts, "{name}");
        assert!(!page.contains("<b>") && !page.contains("<i>"), "{name}");
    }
}

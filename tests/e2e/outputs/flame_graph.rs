use std::path::Path;
use std::process::Command;

use collector_tests::{Profile, build_c, has_program, require, succeed};
use serde_json::{Value, json};

use super::{Folder, assert_has};

/// What `flame_graph.mjs` saw. Whatever the names, nothing ran or loaded but the graph itself.
fn browse(folder: &Folder, file: &str, frame: &str, query: &str) -> Value {
    let mut node = Command::new("node");
    node.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("browser/flame_graph.mjs"));
    let (seen, _) = succeed(node.arg(folder.path(file)).args([frame, query]).arg(folder.path("")));
    let seen: Value = serde_json::from_str(&seen).unwrap();
    assert_eq!((&seen["errors"], &seen["dialogs"]), (&json!([]), &json!(["prompt"])));
    assert_eq!(seen["requests"].as_array().unwrap().len(), 1, "{}", seen["requests"]);
    let elements = ["defs", "g", "pattern", "rect", "script", "style", "svg", "text", "title"];
    assert_eq!(
        (&seen["zoomed"]["elements"], &seen["zoomed"]["scripts"]),
        (&json!(elements), &json!(1))
    );
    seen
}

#[test]
fn chromium_zooms_and_searches() {
    require!(has_program("chromium") && has_program("node"), "needs chromium and node");
    let folder = Folder::new();
    folder.write(
        "a.folded",
        "main;parse;next 30\nmain;parse;skip 10\nmain;emit;next;next 20\nmain 40\n",
    );
    folder.run("report a.folded -o a.svg");
    let seen = browse(&folder, "a.svg", "parse", "^ne.t");
    let width = |step: &str, frame: &str| seen[step]["widths"][frame].as_f64().map(f64::round);
    let widths = |step| ["main", "parse", "skip", "emit"].map(|frame| width(step, frame));
    assert_eq!(widths("opened"), [100.0, 40.0, 10.0, 20.0].map(Some));
    assert_eq!(widths("zoomed"), [Some(100.0), Some(100.0), Some(25.0), None]);
    assert_has(seen["zoomed"]["details"].as_str().unwrap(), &["parse (40 samples, 40.0%)"]);
    assert_eq!(widths("searched"), widths("opened"));
    assert_eq!(seen["searched"]["matches"], json!(["next", "next", "next"]));
    assert_has(seen["searched"]["matched"].as_str().unwrap(), &["50.0%"]);
    assert_eq!(seen["cleared"]["matches"], json!([]));
}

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
    require!(
        ["chromium", "node", "go", "objcopy"].into_iter().all(has_program),
        "needs a browser and Go"
    );
    let folder = Folder::new();
    build_c("hostile_names.c", &folder.path("plain"), &[]);
    folder.shell(
        r#"objcopy --redefine-sym $'renamed=]]></text><script>alert(1)</script>";\n\e[2J\xff 7' plain $'a<i>\e[2J'
        "$0" run -o a.json -o a.folded -o a.svg -o a.pb.gz -- ./a* >report.txt 2>notices.txt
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
    let seen = browse(&folder, "a.svg", function, "<b>");
    assert_eq!(seen["searched"]["matches"], json!([thread]));
}

//! Samples against the stacks that V8 itself reports.

use collector_tests::{Guest, Place, Truth};

use super::*;

const TIERS: [&str; 7] = [
    "",
    "--jitless",
    "--interpreted-frames-native-stack --no-opt --no-maglev --no-sparkplug",
    "--always-sparkplug --no-opt --no-maglev",
    "--maglev --no-opt",
    "--no-turbo-inlining --no-maglev",
    // Each collection moves code and functions.
    "--expose-gc --stress-compaction",
];

/// `Error.stack` has other names for some of Node's own functions, and none for the module's.
fn comparable((name, file, line): Place) -> Place {
    let is_nodes = file.starts_with("node:");
    (if is_nodes { file.clone() } else { name.replace("(anonymous):1", "") }, file, line)
}

/// What `known.js` can do.
fn truth(node: &Node) -> Truth {
    let chain = |line: &str| {
        let places: Vec<(Option<String>, String, u64)> = serde_json::from_str(line).unwrap();
        let place = |(name, file, line): (Option<_>, _, _)| {
            comparable((name.unwrap_or_default(), file, Some(line)))
        };
        places.into_iter().map(place).collect()
    };
    Truth::new(succeed(&mut node.command("", "known.js 0")).0.lines().skip(1).map(chain))
}

/// Where Maglev has compiled a running loop, its tables put the first statement on the loop's line.
fn in_loop_body((name, file, line): Place) -> Place {
    let is_head = matches!((&*name, line), ("methods", Some(62)) | ("main", Some(139)));
    (name, file, line.map(|line| line + u64::from(is_head)))
}

fn chain(stack: &Stack) -> Vec<Place> {
    let frames = script_frames(stack).into_iter().skip_while(|it| it.0 == "[skid]");
    frames.map(comparable).map(in_loop_body).collect()
}

#[test]
fn samples_have_the_chain_that_v8_reports() {
    require!(root);
    for node in nodes() {
        let truth = truth(&node);
        for flags in TIERS {
            // Code that moves before it has been read is unknown. Such samples come in bursts,
            // which a longer run evens out.
            let is_stressed = flags.contains("compaction");
            let profile = node.record(flags, if is_stressed { "known.js 6" } else { "known.js 2" });
            // Under stress, most samples are the collector's own.
            let counts = |it: &Stack| is_at_work(it) && !it.has("v8::internal::Heap::MarkCompact");
            let is_right =
                |it: &Stack| it.unwind.as_deref() == Some("whole") && truth.holds(&chain(it));
            let right = profile.percent_of(counts, is_right);
            let wrong =
                profile.percent_of(is_at_work, |it| truth.denies_a_call(&chain(it), "[unknown]"));
            let (samples, program) = (profile.samples(counts), node.program.display());
            println!("{program} {flags}: of {samples}, {right:.2}% true, {wrong:.3}% false calls");
            let untrue = profile.stacks.iter().filter(|it| counts(it) && !is_right(it));
            let untrue: Vec<_> = untrue.map(|it| (it.functions(), chain(it))).take(3).collect();
            let mut least = if is_stressed { 90.0 } else { 99.0 };
            let is_maglev = flags.starts_with("--maglev");
            if is_maglev && node.is(r"22\.[0-8]") {
                println!("MISSED: this Maglev notes no place for a call from an inlined builtin");
                least = 80.0;
            }
            assert!(right >= least && wrong < 0.1, "{untrue:?} {:?}", profile.events);

            if !flags.contains("--no-maglev") && flags != "--jitless" && node.is(r"24|22\.[0-8]") {
                let why = "its Maglev notes no places but calls";
                collector_tests::report_skip(&format!("the innermost functions: {why}"));
                continue;
            }
            // A true chain may lack its innermost functions, so those are checked too.
            let ends_in = |name| move |it: &Stack| script_frames(it)[0].0 == name;
            let in_spin = profile.percent_of(|it| runs(it, "inlined"), ends_in("spin"));
            let [in_head, in_body] = [47, 48].map(|line| {
                let is_there = |it: &Stack| script_frames(it)[0].2 == Some(line);
                profile.percent_of(has_line_in_spin, is_there)
            });
            // Maglev puts all of the loop on its head's line, and under stress it is long the top tier.
            let is_in_loop =
                in_head + in_body > 90.0 && (in_body > 20.0 || is_maglev || is_stressed);
            assert!(in_spin > 90.0 && is_in_loop, "{in_spin} {in_head} {in_body}");
            for name in ["area", "recurse", "compare", "visit", "counter", "größe", "calledBack"]
            {
                assert!(profile.samples(|it| runs(it, name)) > 0, "{name}");
            }
            let from_script = profile.percent_of(|it| it.has("work_in_c"), |it| runs(it, "inC"));
            assert!(from_script > 95.0, "{from_script:.1}% of the add-on's work has its caller");
            assert!(
                profile.percent_of(|it| runs(it, "calledBack"), |it| it.has("call_back")) > 99.0
            );
        }
    }
}

#[test]
fn skid_gives_no_false_call() {
    require!(Guest::is_available(), "needs Debian's packages and gcc-12");
    let Some(node) = nodes().next() else { return };
    let guest = Guest::new("6.12").param("skid_ns", 20_000);
    fs::copy(node.path().join("addon.node"), guest.path("addon.node")).unwrap();
    let line = node.line("", "known.js 8");
    guest.run(&format!("collector run -q -o skid.json -- {}", line.split_once("exec ").unwrap().1));
    let (truth, profile) = (truth(&node), guest.profile("skid.json"));
    let is_false = |stack: &Stack| truth.denies_a_call(&chain(stack), "[unknown]");
    let wrong = profile.percent_of(is_at_work, is_false);
    let [all, skidded, in_spin] =
        ["once", "[skid]", "spin"].map(|name| profile.samples(|it| runs(it, name)));
    println!("of {all}, {skidded} end in [skid], {in_spin} in spin, {wrong:.3}% false calls");
    let examples = profile.stacks.iter().filter(|it| is_at_work(it) && is_false(it)).map(chain);
    assert!(skidded > 0 && in_spin > 0 && wrong < 0.1, "{:?}", Vec::from_iter(examples.take(5)));
}

//! What each output shows of Python and of its interpreter.

use std::fs;

use collector_tests::{Server, Terminal};
use rustix::process::Signal;

use super::*;

const LOOP: &str = "_PyEval_EvalFrameDefault";

fn running() -> Option<Background> {
    pythons().first().map(|python| start(python, "known_stack"))
}

#[test]
fn people_see_python_and_files_hold_both() {
    require!(root);
    let (Some(process), folder) = (running(), tempfile::tempdir().unwrap()) else { return };
    let output = |line: &str| succeed(collector().current_dir(&folder).args(line.split(' '))).0;
    let read = |name: &str| fs::read_to_string(folder.path().join(name)).unwrap();
    let pid = process.pid();
    let report = output(&format!("run -p {pid} -d 2s -o a.pb.gz -o a.json -o a.folded"));
    assert_eq!(output("report a.pb.gz -o again.json"), report);
    assert_eq!(read("again.json"), read("a.json"));
    // Where the interpreter has DWARF, the loop's inlined C functions come between the two.
    let runs_module =
        |line: &str| line.split(LOOP).nth(1).is_some_and(|it| it.contains(";<module>;"));
    assert!(read("a.folded").lines().any(runs_module));

    // The first few samples come before the interpreter is known.
    let shown = output("report a.pb.gz --symbol work --no-inline -o a.svg");
    let whole = output("report a.pb.gz --symbol work --interpreter-frames -o whole.svg");
    for (text, has_loop) in
        [(shown, false), (read("a.svg"), false), (whole, true), (read("whole.svg"), true)]
    {
        assert!(text.contains("spin") && text.contains(LOOP) == has_loop, "{text}");
    }
    let listing = output(&format!("report a.pb.gz -q --annotate {LOOP}"));
    assert!(listing.contains("mov"), "{listing}");
}

#[test]
fn diff_names_the_python_function_that_grew() {
    require!(root);
    let (Some(python), folder) = (pythons().into_iter().next(), tempfile::tempdir().unwrap())
    else {
        return;
    };
    for (name, rounds) in [("a", 5), ("b", 20)] {
        let program = format!(
            "def steady(): sum(range(20000000))\ndef grown(): sum(range({rounds}000000))\nsteady(), grown()"
        );
        let line = format!("run -q -o {name}.pb.gz -- {} -c", python.display());
        succeed(collector().current_dir(&folder).args(line.split(' ')).arg(program));
    }
    let (text, _) = succeed(collector().current_dir(&folder).args(["diff", "a.pb.gz", "b.pb.gz"]));
    assert!(text.contains("grown") && !text.contains("PyLong"), "{text}");
}

#[test]
fn serve_has_python_frames() {
    require!(root);
    let Some(process) = running() else { return };
    let line = format!("serve -p {} -F 499", process.pid());
    let server = Server::start(collector().args(line.split(' ')));
    for _ in 0..2 {
        let profile = server.client.profile("seconds=1");
        assert!(profile.percent(|stack| runs(stack, "repeat")) > 90.0);
    }
    server.stop(Signal::TERM);
}

#[test]
fn top_lists_python_functions() {
    require!(root);
    let Some(process) = running() else { return };
    let line = format!("top -p {}", process.pid());
    let mut terminal = Terminal::start(collector().args(line.split(' ')), 120, 30);
    terminal.wait_for(&["spin", "known_stack.py"]);
    terminal.press("q");
    assert!(terminal.finish().success());
}

#[test]
fn a_perf_map_still_names_its_stubs_and_the_report_has_each_function_once() {
    require!(root);
    let program = "import os\ndef mapped(): sum(range(30000000))\nmapped()\nprint(os.getpid())";
    for python in pythons() {
        let probe = [
            "-c",
            "import sys; sys.activate_stack_trampoline('perf'); import os; os.remove(f'/tmp/perf-{os.getpid()}.map')",
        ];
        if !Command::new(&python).args(probe).output().unwrap().status.success() {
            continue;
        }
        let run = record(["--", python.to_str().unwrap(), "-X", "perf", "-c", program]);
        fs::remove_file(format!("/tmp/perf-{}.map", run.stdout.lines().next().unwrap())).unwrap();
        let has_both = |stack: &Stack| runs(stack, "mapped") && stack.has("py::mapped:<string>");
        assert!(run.profile.percent(has_both) > 70.0, "{python:?}");
        assert!(!run.stdout.contains("py::mapped"), "{}", run.stdout);
    }
}

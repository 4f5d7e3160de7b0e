//! `collector top`, in a pseudo-terminal.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::process::Command;

use collector_tests::{
    Background, Terminal, build_c, collector, collector_path, fail, require, succeed,
};
use rustix::process::Signal;
use tempfile::{TempDir, tempdir};

const NOBODY: u32 = 65534;

/// A busy program, and a folder for `top` to work in.
struct Scene {
    workload: Background,
    folder: TempDir,
}

impl Scene {
    fn new() -> Self {
        Self::named("split")
    }

    fn named(name: &str) -> Self {
        let folder = tempdir().unwrap();
        let program = build_c("split.c", &folder.path().join(name), &["-pthread"]);
        Self { workload: Background::start(Command::new(program).arg("300")), folder }
    }

    fn command(&self) -> Command {
        let mut command = collector();
        command.args(["top", "-e", "cpu-clock", "-p", &self.workload.pid().to_string()]);
        command.current_dir(self.folder.path());
        command
    }
}

fn watch(command: &mut Command) -> Terminal {
    let mut terminal = Terminal::start(command, 80, 24);
    terminal.wait_for(&["Callers of spin", "q quit"]);
    terminal
}

/// The number that comes last before `phrase`, on a line that has one there.
fn number_before(screen: &str, phrase: &str) -> Option<f64> {
    screen.lines().find_map(|line| {
        line.split_once(phrase)?.0.split_whitespace().last()?.replace(',', "").parse().ok()
    })
}

#[test]
fn it_shows_the_hottest_functions_with_their_calls_and_quits() {
    require!(root);
    let scene = Scene::new();
    let mut terminal = watch(&mut scene.command());
    let screen = terminal.wait_until(|screen| {
        let is_near = |name, share: f64| {
            number_before(screen, name).is_some_and(|found| (found - share).abs() < 6.0)
        };
        is_near("% tokenize", 60.0) && is_near("% render", 30.0) && is_near("% flush", 10.0)
    });
    assert!(screen.contains(&format!("In split ({})", scene.workload.pid())), "{screen}");
    assert!((0.01..1.2).contains(&number_before(&screen, " CPUs busy").unwrap()), "{screen}");
    assert!(!terminal.is_restored());
    terminal.press("\t\r");
    terminal.wait_for(&["Callers of tokenize", "% parse"]);
    terminal.press("/flu\r");
    terminal.wait_until(|screen| screen.contains("Callers of flush") && !screen.contains("render"));
    terminal.press("?");
    terminal.wait_for(&["Search functions and modules"]);
    terminal.press("qq");
    assert!(terminal.finish().success() && terminal.is_restored());
    assert_eq!(fs::read_dir(scene.folder.path()).unwrap().count(), 1, "it left a file");
}

#[test]
fn it_saves_what_is_shown_for_the_caller_and_replaces_nothing() {
    require!(root);
    let scene = Scene::new();
    let path = |name: &str| scene.folder.path().join(name);
    ["top-1.pb.gz", "kept.svg"].iter().for_each(|name| fs::write(path(name), "kept").unwrap());
    chown(&scene.folder, Some(NOBODY), None).unwrap();
    // Root's user and root's group may both write here.
    fs::create_dir(path("roots")).unwrap();
    fs::set_permissions(path("roots"), fs::Permissions::from_mode(0o775)).unwrap();
    let user = NOBODY.to_string();
    let mut terminal = watch(scene.command().env("SUDO_UID", &user).env("SUDO_GID", &user));
    terminal.press("ps\r");
    let screen = terminal.wait_for(&["PAUSED", "saved top-2.pb.gz"]);
    let (report, _) = succeed(collector().arg("report").arg(path("top-2.pb.gz")));
    let samples = number_before(&screen, " samples").unwrap();
    assert_eq!(number_before(&report, ", standing for"), Some(samples), "{report}");
    assert_eq!(fs::metadata(path("top-2.pb.gz")).unwrap().uid(), NOBODY);
    terminal.press("skept.svg\r");
    terminal.wait_for(&["kept.svg exists; choose another name"]);
    terminal.press("x\r");
    terminal.wait_for(&["cannot tell the format"]);
    terminal.press(".folded\r");
    terminal.wait_for(&["saved kept.svgx.folded"]);
    assert!(fs::read_to_string(path("kept.svgx.folded")).unwrap().contains("tokenize;spin"));
    terminal.press("sroots/a.svg\r");
    terminal.wait_for(&["cannot write roots/a.svg: Permission denied"]);
    assert_eq!(fs::read_dir(path("roots")).unwrap().count(), 0);
    terminal.press("\x03");
    assert!(terminal.finish().success() && terminal.is_restored());
    assert!(terminal.text().contains("collector: saved top-2.pb.gz"), "{}", terminal.text());
    for name in ["top-1.pb.gz", "kept.svg"] {
        assert_eq!(fs::read_to_string(path(name)).unwrap(), "kept");
    }
    assert_eq!(fs::read_dir(scene.folder.path()).unwrap().count(), 6);
}

#[test]
fn signals_and_a_hangup_end_it_cleanly() {
    require!(root);
    let scene = Scene::new();
    for signal in [Signal::TERM, Signal::USR1] {
        let mut terminal = watch(&mut scene.command());
        terminal.signal(signal);
        assert_eq!(terminal.finish().code(), Some(128 + signal.as_raw()));
        assert!(terminal.is_restored());
    }
    let status = watch(&mut scene.command()).hang_up();
    assert_eq!(status.code(), Some(128 + Signal::HUP.as_raw()));
}

#[test]
fn ctrl_z_gives_the_terminal_to_the_shell_until_fg_or_kill() {
    require!(root);
    let scene = Scene::new();
    let script = r#""$0" top -e cpu-clock -p "$1"; echo "stopped $?"; read -r; fg
        top=$(jobs -p); kill %1; while kill -0 "$top"; do sleep 0.1; done; echo killed"#;
    let mut shell = Command::new("bash");
    shell.args(["-mc", script]).arg(collector_path()).arg(scene.workload.pid().to_string());
    let mut terminal = watch(&mut shell);
    terminal.press("\x1a");
    terminal.wait_for(&["stopped 148"]);
    assert!(terminal.is_restored());
    terminal.press("\r");
    terminal.wait_for(&["Callers of spin"]);
    terminal.press("\x1a");
    terminal.wait_for(&["killed"]);
    assert!(terminal.finish().success() && terminal.is_restored());
}

#[test]
fn sigtstp_gives_the_terminal_back_each_time() {
    require!(root);
    let scene = Scene::new();
    let script = r#"sh -c 'echo $$ >pid; exec "$@"' - "$0" top -e cpu-clock -p "$1"
        echo "first $?"; read -r; fg; echo "second $?"; read -r; fg"#;
    let mut shell = Command::new("bash");
    shell.args(["-mc", script]).arg(collector_path()).arg(scene.workload.pid().to_string());
    let mut terminal = watch(shell.current_dir(&scene.folder));
    let pid = fs::read_to_string(scene.folder.path().join("pid")).unwrap();
    let pid = rustix::process::Pid::from_raw(pid.trim().parse().unwrap()).unwrap();
    for stopped in ["first 148", "second 148"] {
        rustix::process::kill_process(pid, Signal::TSTP).unwrap();
        terminal.wait_for(&[stopped]);
        assert!(terminal.is_restored());
        terminal.press("\r");
        terminal.wait_for(&["Callers of spin"]);
    }
    terminal.press("q");
    assert!(terminal.finish().success() && terminal.is_restored());
}

#[test]
fn it_follows_the_size_of_the_terminal_and_keeps_names_as_text() {
    require!(root);
    let scene = Scene::named("a\x1b[2J\nb");
    let mut terminal = watch(&mut scene.command());
    terminal.wait_for(&[r"In a\x1b[2J\nb ("]);
    for (columns, rows) in [(30, 6), (140, 50)] {
        terminal.resize(columns, rows);
        terminal.wait_until(|screen| {
            screen.lines().last().unwrap().starts_with("q quit")
                && screen.contains("% spin")
                && screen.contains("Callees of") == (rows > 6)
        });
    }
}

#[test]
fn samples_leave_with_the_window_or_a_reset() {
    require!(root);
    let scene = Scene::new();
    let mut short = watch(scene.command().args(["--window", "1s"]));
    let mut long = watch(scene.command().args(["--window", "10m", "-e", "page-faults"]));
    let pid = rustix::process::Pid::from_child(&scene.workload.0);
    rustix::process::kill_process(pid, Signal::STOP).unwrap();
    short.wait_for(&["No samples in this window"]);
    long.press("e");
    long.wait_for(&["page-faults (2/2)"]);
    long.press("e");
    long.wait_for(&["cpu-clock (1/2)", "% spin"]);
    long.press("r");
    long.wait_for(&["No samples in this window"]);
    rustix::process::kill_process(pid, Signal::CONT).unwrap();
    long.wait_for(&["% spin"]);
}

#[test]
fn waits_are_shown_by_the_call_that_waits_and_wall_time_is_saved_as_such() {
    require!(root);
    let folder = tempdir().unwrap();
    let program = build_c("waits.c", &folder.path().join("waits"), &["-pthread"]);
    let workload = Background::start(Command::new(program).args(["mixed", "300"]));
    // The first screen can cover less than a round, and so lack `compute`.
    for (flag, first, keys) in [("--off-cpu", "", ""), ("--wall", "compute", "e")] {
        let mut command = collector();
        command.args(["top", flag, "-p", &workload.pid().to_string()]).current_dir(&folder);
        let mut terminal = Terminal::start(&mut command, 120, 50);
        terminal.wait_for(&["Callers of", first]);
        terminal.press(keys);
        terminal.wait_for(&["threads waiting", "% read_pipe", "% take_lock", "% nap"]);
        let screen = terminal.wait_for(&["Callers of pthread_cond_wait", "wait_for_work [idle]"]);
        assert!(!screen.contains("[k]"), "{screen}");
        terminal.press("u");
        terminal.wait_for(&["schedule [k]"]);
        terminal.press(&format!("s{flag}.pb.gz\rs{flag}.folded\rq"));
        assert!(terminal.finish().success());
    }
    let (report, _) = succeed(collector().arg("report").arg(folder.path().join("--wall.pb.gz")));
    assert!(report.contains("by their share of CPU time"), "{report}");
    let stacks = fs::read_to_string(folder.path().join("--wall.folded")).unwrap();
    let is_on_cpu = |line: &str| line.contains(";compute") && !line.contains("[runnable]");
    assert!(stacks.contains("[asleep]") && stacks.lines().any(is_on_cpu), "{stacks}");
}

#[test]
fn the_last_samples_stay_when_the_target_ends() {
    require!(root);
    let scene = Scene::new();
    let mut terminal = watch(&mut scene.command());
    drop(scene.workload);
    terminal.wait_for(&["TARGET ENDED", "% spin"]);
    terminal.press("rs\r");
    terminal.wait_for(&["saved top-1.pb.gz", "% spin"]);
}

#[test]
fn what_it_cannot_do_is_refused_with_the_remedy() {
    assert!(fail(collector().arg("top")).contains("needs a terminal"));
    assert!(fail(collector().arg("top")).contains("collector run"));
    assert!(fail(collector().args(["top", "--", "ls"])).contains("collector run -- COMMAND"));
    assert!(fail(collector().args(["top", "-w", "1h"])).contains("from 1s to 10m"));
    for (arguments, remedy) in [(&["-v"][..], "2>top.log"), (&["-p", "4194305"], "4194305")] {
        let mut terminal = Terminal::start(collector().arg("top").args(arguments), 200, 24);
        assert_eq!(terminal.finish().code(), Some(1));
        assert!(terminal.is_restored() && terminal.text().contains(remedy), "{}", terminal.text());
    }
}

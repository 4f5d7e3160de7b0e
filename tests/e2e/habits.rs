//! What people type out of habit, and what they expect of a terminal.

use std::fs;
use std::process::Command;

use collector_tests::{
    Background, Server, Terminal, collector, collector_path, fail, has_program, record, require,
    succeed,
};
use rustix::process::Signal;
use tempfile::{TempDir, tempdir};

/// `collector report` on a profile whose report has some forty lines.
fn report_in(folder: &TempDir) -> Command {
    let stacks: String = (1..=20).map(|number| format!("main;f{number} {number}\n")).collect();
    fs::write(folder.path().join("in.folded"), stacks).unwrap();
    let mut command = collector();
    command.args(["report", "in.folded"]).current_dir(folder.path());
    command.env_remove("PAGER").env_remove("LESS");
    command
}

/// The screen after a command that must succeed.
fn final_screen(command: &mut Command, rows: u16) -> String {
    let mut terminal = Terminal::start(command, 120, rows);
    assert!(terminal.finish().success(), "{}", terminal.text());
    terminal.text()
}

#[test]
fn less_shows_a_long_report_from_its_start_after_the_files_are_written() {
    require!(has_program("less"), "needs less");
    let folder = tempdir().unwrap();
    let mut terminal = Terminal::start(report_in(&folder).args(["-o", "out.svg"]), 80, 12);
    let screen = terminal.wait_for(&["Profile of in.folded", "\n:"]);
    assert!(!screen.contains("ESC"), "{screen}");
    assert!(folder.path().join("out.svg").exists());
    terminal.press("q");
    assert!(terminal.finish().success() && terminal.is_restored());
}

#[test]
fn only_a_long_report_on_a_terminal_is_paged() {
    let folder = tempdir().unwrap();
    let paged = || {
        let mut command = report_in(&folder);
        command.env("PAGER", "sed 's/^/paged /'");
        command
    };
    assert!(final_screen(&mut paged(), 12).contains("paged "));
    for screen in [
        final_screen(&mut paged(), 200),
        final_screen(paged().arg("--no-pager"), 12),
        final_screen(paged().env("PAGER", ""), 12),
        succeed(&mut paged()).0,
    ] {
        assert!(screen.contains("f12") && !screen.contains("paged "), "{screen}");
    }
}

#[test]
fn a_pager_that_is_missing_or_fails_costs_no_report() {
    let folder = tempdir().unwrap();
    let plain = final_screen(report_in(&folder).arg("--no-pager"), 12);
    assert_eq!(final_screen(report_in(&folder).env("PATH", folder.path()), 12), plain);
    for pager in ["no-such-pager", "no-such-pager -R", "false", "cat >/dev/null; kill -SEGV $$"] {
        assert_eq!(final_screen(report_in(&folder).env("PAGER", pager), 12), plain, "{pager}");
    }
}

#[test]
fn where_nobody_may_be_watching_only_the_users_own_pager_starts() {
    let folder = tempdir().unwrap();
    report_in(&folder);
    let less = folder.path().join("less");
    std::os::unix::fs::symlink("/bin/echo", less).unwrap();
    let is_paged = |line: &str, pager: Option<&str>| {
        let mut shell = Command::new("bash");
        shell.args(["-c", &format!("PATH=$PWD; {line}")]).arg(collector_path());
        shell.current_dir(&folder).env_remove("PAGER").envs(pager.map(|it| ("PAGER", it)));
        let screen = final_screen(&mut shell, 12);
        assert_ne!(screen.contains("-R\n"), screen.contains("f12"), "{line}\n{screen}");
        screen.contains("-R\n")
    };
    assert!(is_paged("$0 report in.folded", None));
    for line in [
        "CI=1 $0 report in.folded",
        "$0 report in.folded </dev/null",
        "$0 report in.folded <&-",
        "set -m; $0 report in.folded & wait",
    ] {
        assert!(!is_paged(line, None) && is_paged(line, Some("less")), "{line}");
    }
}

#[test]
fn no_pager_follows_a_signal_from_another_program() {
    require!(root);
    let folder = tempdir().unwrap();
    for is_typed in [true, false] {
        let mut command = collector();
        command.args(["run", "--", "sleep", "300"]).current_dir(&folder);
        let mut terminal = Terminal::start(command.env("PAGER", "echo paged"), 200, 4);
        terminal.wait_for(&["recording"]);
        if is_typed {
            terminal.press("\x03")
        } else {
            terminal.signal(Signal::INT)
        }
        assert_eq!(terminal.finish().code(), Some(130));
        assert_eq!(terminal.has_shown("paged"), is_typed, "{}", terminal.text());
    }
}

#[test]
fn quitting_less_with_ctrl_c_does_not_print_the_report_again() {
    require!(has_program("less"), "needs less");
    let folder = tempdir().unwrap();
    let mut terminal = Terminal::start(report_in(&folder).env("LESS", "KX"), 80, 12);
    terminal.wait_for(&["Profile of in.folded", "\n:"]);
    // less misses a Ctrl-C that comes between its prompt and its wait for a key.
    terminal.wait_for_child_to_sleep();
    terminal.press("\x03");
    assert!(terminal.finish().success());
    assert!(terminal.text().contains("Profile of in.folded"), "{}", terminal.text());
}

#[test]
fn the_pager_runs_as_the_caller_of_sudo() {
    require!(root);
    let folder = tempdir().unwrap();
    let mut command = report_in(&folder);
    command.envs([("SUDO_UID", "65534"), ("SUDO_GID", "65533"), ("PAGER", "id -u; id -G")]);
    assert_eq!(final_screen(&mut command, 12).trim_end(), "65534\n65533");
}

#[test]
fn notices_follow_the_pager_even_after_ctrl_c() {
    require!(root);
    let folder = tempdir().unwrap();
    let mut command = collector();
    command.args(["run", "--", "true"]).current_dir(folder.path());
    // `run` lets Ctrl-C end it from a second after the recording.
    command.env("PAGER", "trap '' INT; sleep 1.5; echo paging; read -r _ </dev/tty; clear; true");
    let mut terminal = Terminal::start(&mut command, 200, 4);
    terminal.wait_for(&["paging"]);
    terminal.press("\x03");
    terminal.wait_for(&["^C"]);
    terminal.press("\r");
    assert!(terminal.finish().success());
    assert!(terminal.text().contains("saved collector.pb.gz"), "{}", terminal.text());
}

#[test]
fn quiet_prints_no_report_and_still_writes_files() {
    let folder = tempdir().unwrap();
    assert_eq!(succeed(report_in(&folder).args(["--quiet", "-o", "out.folded"])).0, "");
    assert!(fs::read_to_string(folder.path().join("out.folded")).unwrap().contains("main;f20 20"));
    require!(root);
    assert_eq!(record(["-q", "--", "echo", "its own"]).stdout, "its own\n");
}

#[test]
fn perfs_subcommands_point_to_ours() {
    for (typed, remedy) in [
        ("stat -e cycles ls", "collector run -e EVENT"),
        ("annotate --stdio", "collector report --annotate"),
        ("mem record", "collector run --mem"),
        ("sched latency", "collector run --off-cpu"),
        ("reprot", "report"),
    ] {
        let message = fail(collector().args(typed.split(' ')));
        assert!(message.contains(remedy), "{message}");
    }
}

#[test]
fn a_variable_yields_to_a_flag_that_excludes_it() {
    require!(root);
    let busy = Background::start(Command::new("sh").args(["-c", "while :; do :; done"]));
    let pid = busy.pid().to_string();
    let period = |flags: &[&str], variables: [(&str, &str); 2]| {
        let mut command = collector();
        command.args(["serve", "-e", "cpu-clock"]).args(flags).envs(variables);
        let profile = Server::start(&mut command).client.profile("seconds=1");
        assert_eq!(profile.other["target"], format!("pid {pid}"));
        profile.events[0].period / profile.events[0].samples
    };
    let variables = [("COLLECTOR_FREQ", "100"), ("COLLECTOR_ALL_CPUS", "true")];
    assert_eq!(period(&["-c", "2000000", "-p", &pid], variables), 2_000_000);
    let variables = [("COLLECTOR_COUNT", "1000000"), ("COLLECTOR_PID", &pid)];
    assert_eq!(period(&["-F", "200"], variables), 5_000_000);
    assert!(
        fail(collector().args(["serve", "-F", "9", "-c", "9"])).contains("cannot be used with")
    );
}

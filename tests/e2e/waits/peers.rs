//! Against `offcputime`, and on a real PostgreSQL.

use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use collector_tests::{has_program, require};

use super::*;

const POSTGRESQL: &str = "/usr/lib/postgresql/15/bin";
const NOBODY: u32 = 65_534;

#[test]
fn offcputime_sees_the_same_waits() {
    require!(root);
    require!(has_program("offcputime"), "needs libbpf-tools");
    let workload = Workload::new(&[]);
    // Both tools watch all of one run, which starts when a line comes.
    let mut command = Command::new("sh");
    command.args(["-c", "read line; exec ./waits mixed 3"]).current_dir(&workload.0);
    let mut process = Background::start(command.stdin(Stdio::piped()).stdout(Stdio::null()));
    let pid = process.pid().to_string();
    let mut peer = Command::new("offcputime");
    // It drops a stack whose bucket is taken, which in its default 1,024 is common.
    peer.args(["--stack-storage-size=131072", "--perf-max-stack-depth=48"]);
    let peer = peer.args(["-t", &pid, "8"]).stdout(Stdio::piped()).spawn().unwrap();
    let profile = std::thread::scope(|scope| {
        let ours = scope.spawn(|| workload.json(&format!("run --wall -p {pid}")).0);
        std::thread::sleep(Duration::from_secs(3));
        drop(process.0.stdin.take());
        ours.join().unwrap()
    });
    let text = String::from_utf8(peer.wait_with_output().unwrap().stdout).unwrap();
    let microseconds = |block: &str| block.trim().lines().last()?.trim().parse::<f64>().ok();
    let blocks = text.split("\n\n").filter(|block| block.contains("waits ("));
    for (function, in_kernel) in
        [("nap", "nanosleep"), ("take_lock", "futex"), ("read_pipe", "pipe_read")]
    {
        // The shell's own wait for its line ends before it has our name.
        let theirs = blocks.clone().filter(|block| block.contains(in_kernel));
        let theirs: f64 = theirs.filter_map(microseconds).sum();
        assert_near(function, time(&profile, |stack| stack.has(function)), theirs * 1000.0, 10.0);
    }
}

#[test]
fn one_command_shows_what_postgresql_waits_for() {
    require!(root);
    let installed = Path::new(POSTGRESQL).join("pgbench");
    require!(has_program(installed.to_str().unwrap()), "needs PostgreSQL 15");
    let workload = Workload::new(&[]);
    chown(&workload.0, Some(NOBODY), None).unwrap();
    let socket = workload.0.path().display().to_string();
    let program = |line: &str| {
        let (name, arguments) = line.split_once(' ').unwrap();
        let mut command = Command::new(Path::new(POSTGRESQL).join(name));
        command.args(arguments.split(' ')).current_dir(&workload.0).uid(NOBODY).gid(NOBODY);
        command.env("PGHOST", &socket).env("PGUSER", "bench").env("PGDATABASE", "postgres");
        command
    };
    succeed(&mut program("initdb -N -U bench -A trust data"));
    let mut server = program(&format!("postgres -D data -k {socket} -c listen_addresses="));
    let mut server = Background::start(server.stderr(Stdio::null()));
    let is_ready = |_| {
        std::thread::sleep(Duration::from_millis(200));
        program("pg_isready -q").status().unwrap().success()
    };
    assert!((0..300).any(is_ready));
    succeed(&mut program("pgbench -i -q"));
    // With one branch, all clients update the same row.
    let mut clients = program("pgbench -c 8 -T 60");
    let clients = Background::start(clients.stdout(Stdio::null()).stderr(Stdio::null()));
    std::thread::sleep(Duration::from_secs(1));
    let (profile, report) =
        workload.json(&format!("run --wall -d 4 -p {} --with-children", server.pid()));
    drop(clients);
    succeed(Command::new("kill").args(["-QUIT", &server.pid().to_string()]));
    server.0.wait().unwrap();

    let held_up = section(&report, "Held up");
    assert!(held_up.contains("waited for a lock") && held_up.contains("ProcSleep"), "{held_up}");
    assert!(held_up.contains("released by postgres"), "{held_up}");
    assert!(section(&report, "Idle").contains("Main"), "{report}");
    let is_whole = |stack: &Stack| stack.unwind.as_deref() == Some("whole");
    assert!(time(&profile, is_whole) > 0.95 * time(&profile, |_| true), "{report}");
}

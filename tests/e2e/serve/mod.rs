//! `collector serve`, its image and its manifests.

mod clients;
mod containers;
mod files;
mod kubernetes;
mod limits;
mod profiles;
mod push;

use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use collector_tests::{Background, Server, build_c, collector};
use tempfile::TempDir;

/// A busy process, and a folder.
struct Scene {
    workload: Background,
    folder: TempDir,
}

impl Scene {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let program = build_c("split.c", &folder.path().join("split"), &["-pthread"]);
        Self { workload: Background::start(Command::new(program).arg("100")), folder }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A server for the workload alone, in the folder.
    fn command(&self, flags: &str) -> Command {
        let mut command = collector();
        command.args(["serve", "-e", "cpu-clock", "-p", &self.workload.pid().to_string()]);
        command.args(flags.split_whitespace()).current_dir(&self.folder);
        command
    }

    fn serve(&self, flags: &str) -> Server {
        Server::start(&mut self.command(flags))
    }
}

fn deploy(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy").join(name)
}

fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}

#[track_caller]
fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(90), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

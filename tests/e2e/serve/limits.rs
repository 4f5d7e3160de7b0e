use std::fs;
use std::io::Read;
use std::net::TcpStream;
use std::process::Command;

use collector_tests::{Background, Response, Server, build_c, collector, require};
use rustix::process::{Pid, Signal, kill_process};

use super::{Scene, eventually};

#[test]
fn the_token_guards_all_but_the_probes_and_can_be_rotated() {
    require!(root);
    let scene = Scene::new();
    fs::write(scene.path("token"), "first\n").unwrap();
    let server = scene.serve("--token-file token");
    let status = |path, token: &str| {
        let asked = server.client.ask(path, &[&format!("Authorization: Bearer {token}")]);
        Response::read(asked.unwrap()).unwrap().status
    };
    for path in ["/", "/viewer-data", "/metrics", "/debug/pprof/profile?last=1m"] {
        assert_eq!(server.client.get(path).status, 401, "{path}");
        assert_eq!(["firs", "first1", "first"].map(|it| status(path, it)), [401, 401, 200]);
    }
    assert_eq!(["/healthz", "/readyz"].map(|path| server.client.get(path).status), [200, 200]);
    fs::write(scene.path("token"), "second").unwrap();
    eventually("the new token counts", || status("/metrics", "second") == 200);
    assert_eq!(status("/metrics", "first"), 401);
}

#[test]
fn requests_are_limited_in_size_duration_and_number() {
    require!(root);
    let scene = Scene::new();
    let server = scene.serve("--max-readers 2 --max-duration 100s");
    let (client, mut silent) = (server.client, TcpStream::connect(server.client.0).unwrap());
    let status = |header: &str| Response::read(client.ask("/", &[header]).unwrap()).unwrap().status;
    assert_eq!(status(&format!("Cookie: {}", "a".repeat(40_000))), 431);
    assert_eq!(status("Host: rebound.example"), 403);
    for query in ["seconds=101", "seconds=-1", "seconds=1&last=1", "format=%1b%0d%0aA:%20b"] {
        let refused = client.get(&format!("/debug/pprof/profile?{query}"));
        assert_eq!((refused.status, refused.text().lines().count()), (400, 1), "{query}");
    }
    let waiting = [(); 2].map(|()| client.ask("/debug/pprof/profile?seconds=100", &[]).unwrap());
    eventually("both wait", || client.metric("collector_http_readers") == 2.0);
    assert_eq!(["/", "/healthz"].map(|path| client.get(path).status), [429, 200]);
    drop(waiting);
    eventually("their places are free", || client.get("/").status == 200);
    assert_eq!(silent.read(&mut [0]).unwrap(), 0);
    let dropped = r#"collector_http_dropped_connections_total{reason="slow_request"}"#;
    eventually("it is counted", || client.metric(dropped) == 1.0);
}

#[test]
fn idle_connections_keep_out_no_probe() {
    require!(root);
    let scene = Scene::new();
    let server = scene.serve("");
    let idle: Vec<_> = (0..600).map(|_| TcpStream::connect(server.client.0).unwrap()).collect();
    assert_eq!(["/healthz", "/readyz"].map(|path| server.client.get(path).status), [200, 200]);
    assert!(
        server.client.metric(r#"collector_http_dropped_connections_total{reason="too_many"}"#)
            > 0.0
    );
    drop(idle);
}

#[test]
fn large_answers_to_slow_readers_take_little_memory() {
    require!(root);
    let folder = tempfile::tempdir().unwrap();
    let program = build_c("many_stacks.c", &folder.path().join("many"), &["-g"]);
    let workload = Background::start(Command::new(program).args(["100", "1", "100"]));
    let pid = workload.pid().to_string();
    let server =
        Server::start(collector().args(["serve", "-e", "cpu-clock", "-F", "4999", "-p", &pid]));
    let (client, path) = (server.client, "/debug/pprof/profile?format=json&last=10m");
    eventually("there are many stacks", || client.metric("collector_samples_total") > 20_000.0);
    kill_process(Pid::from_child(&workload.0), Signal::STOP).unwrap();
    let slow: Vec<_> = (0..8).map(|_| client.ask(path, &[]).unwrap()).collect();
    let answer = client.get(path);
    assert!(
        answer.body.len() > 200 << 20 && answer.body.ends_with(b"]}\n"),
        "{}",
        answer.body.len()
    );
    let status = fs::read_to_string(format!("/proc/{}/status", server.process.pid())).unwrap();
    let peak = status.lines().find_map(|it| it.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
    assert!(peak.unwrap().parse::<u32>().unwrap() < 200_000, "{peak:?}");
    drop(slow);
}

#[test]
fn a_bad_start_names_its_cause() {
    require!(root);
    let scene = Scene::new();
    fs::write(scene.path("empty"), "\n").unwrap();
    let server = scene.serve("");
    for (flags, cause) in [
        (&*format!("--listen {}", server.client.0), "--listen"),
        ("--listen 127.0.0.1:0 --token-file empty", "it is empty"),
        ("--listen 127.0.0.1:0 --token-file absent", "--token-file absent"),
        ("--listen 127.0.0.1:0 --output-dir empty/below", "--output-dir"),
    ] {
        let output = scene.command(flags).output().unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), error.lines().count()), (Some(1), 1), "{error}");
        assert!(error.contains(cause), "{error}");
    }
}

//! Real clients: Go's pprof, Prometheus and Chromium.

use std::fs::{self, File};
use std::process::{Command, Stdio};

use collector_tests::{
    Background, Client, Response, Server, build_c, collector, has_program, require, succeed,
};
use rustix::process::Signal;

use super::{Scene, deploy, eventually, free_address};

#[test]
fn go_fetches_the_future_and_the_past_with_a_token() {
    require!(root);
    require!(has_program("go"), "needs Go");
    let scene = Scene::new();
    fs::write(scene.path("token"), "secret").unwrap();
    let server = scene.serve("-F 199 --token-file token");
    for query in ["seconds=1", "last=1m"] {
        let url = format!("http://me:secret@{}/debug/pprof/profile?{query}", server.client.0);
        let mut go = Command::new("go");
        go.args(["tool", "pprof", "-top", &url]).env("PPROF_TMPDIR", scene.folder.path());
        let (top, _) = succeed(&mut go);
        assert!(["Type: cpu", " spin", " tokenize"].iter().all(|it| top.contains(it)), "{top}");
    }
}

#[test]
fn prometheus_scrapes_and_promtool_finds_no_fault() {
    require!(root);
    require!(has_program("prometheus") && has_program("promtool"), "needs Prometheus");
    let (scene, address) = (Scene::new(), free_address());
    fs::write(scene.path("token"), "secret").unwrap();
    let server = scene.serve("--output-dir out --token-file token");
    let shipped = fs::read_to_string(deploy("scrape/prometheus.yaml")).unwrap();
    let job = shipped.split_once("kubernetes_sd_configs").unwrap().0;
    let job = job.replace("30s", "3s").replace("/etc/collector/", "");
    let config = format!("{job}static_configs: [{{targets: ['{}']}}]", server.client.0);
    fs::write(scene.path("prometheus.yml"), config).unwrap();
    let mut command = Command::new("prometheus");
    command.arg(format!("--web.listen-address={address}"));
    command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
    let _prometheus = Background::start(command.current_dir(&scene.folder).stderr(Stdio::null()));
    eventually("Prometheus has samples", || {
        let answer = Client(address).try_get("/api/v1/query?query=collector_samples_total%3E0");
        answer.is_ok_and(|answer| answer.text().contains(r#""event":"cpu-clock""#))
    });

    let asked = server.client.ask("/metrics", &["Authorization: Bearer secret"]).unwrap();
    fs::write(scene.path("metrics"), Response::read(asked).unwrap().body).unwrap();
    let metrics = File::open(scene.path("metrics")).unwrap();
    succeed(Command::new("promtool").args(["check", "metrics"]).stdin(metrics));
    let manual = fs::read_to_string(deploy("../docs/serve.md")).unwrap();
    for line in fs::read_to_string(scene.path("metrics")).unwrap().lines() {
        let name = line.strip_prefix("# TYPE ").and_then(|rest| rest.split(' ').next());
        assert!(name.is_none_or(|name| manual.contains(name)), "undocumented: {line}");
    }
}

#[test]
fn hostile_names_reach_no_markup_metric_or_log() {
    require!(root);
    require!(has_program("objcopy"), "needs objcopy");
    let folder = tempfile::tempdir().unwrap();
    let program = build_c("hostile_names.c", &folder.path().join("a<i>\x1b[2J"), &[]);
    let function = "]]></text></svg><script>alert(1)</script><img src=x>\"";
    let rename = format!("--redefine-sym=renamed={function}");
    succeed(Command::new("objcopy").arg(rename).arg(&program));
    let flags = ["serve", "-e", "cpu-clock", "-F", "199", "--log-level", "debug"];
    let server = Server::start(collector().args(flags));
    succeed(&mut Command::new(program));
    server.client.profile("seconds=0.1");

    let page = server.client.get("/?container=%22%3E%3Cb%3E&comm=%22%3E%3Cb%3E%0d%0aA:b").text();
    assert!(page.contains("container &quot;&gt;&lt;b&gt;") && !page.contains("<b>"));
    let metrics = server.client.get("/metrics").text();
    for text in [metrics, server.stop(Signal::TERM).1] {
        assert!(!text.contains(['<', '\x1b']), "{text}");
    }
}

use std::process::Command;
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use collector_tests::{Profile, Response, Server, build_c, collector, require, succeed};
use rustix::process::Signal;

use super::{Scene, eventually};

fn seconds(profile: &Profile) -> f64 {
    profile.other["duration"].as_f64().unwrap()
}

#[test]
fn overlapping_readers_each_get_their_whole_window() {
    require!(root);
    let scene = Scene::new();
    // The past is too small to hold a window.
    let server = scene.serve("-F 499 --retain-size 1");
    let client = server.client;
    let read = |delay| {
        thread::sleep(Duration::from_millis(delay));
        client.profile("seconds=2")
    };
    let profiles = thread::scope(|scope| {
        [0, 0, 130, 400, 700].map(|delay| scope.spawn(move || read(delay))).map(|it| it.join())
    });
    for profile in profiles.map(Result::unwrap) {
        assert!((1.95..2.6).contains(&seconds(&profile)), "{}", seconds(&profile));
        let event = &profile.events[0];
        let coverage = event.period as f64 / event.other["count"].as_f64().unwrap();
        assert!((0.85..1.15).contains(&coverage), "{event:?}");
        assert!(profile.percent(|it| it.has_path(&["main", "work"])) > 80.0);
    }
}

#[test]
fn seconds_is_the_future_and_last_is_the_past() {
    require!(root);
    let server = Server::start(collector().args(["serve", "-e", "cpu-clock", "-F", "199"]));
    let (client, scene) = (server.client, Scene::new());
    let pid = i64::from(scene.workload.pid());
    let past = format!("last=1m&pid={pid}");
    eventually("it is sampled", || client.profile(&past).samples(|it| it.has("spin")) > 20);
    drop(scene);
    let future = client.profile("seconds=1");
    assert_eq!(future.samples(|it| it.pid == pid || it.pid == 0), 0);
    let past = client.profile(&past);
    assert!(past.samples(|it| it.has("spin")) > 20);
    assert_eq!(past.percent(|it| it.pid == pid), 100.0);
}

#[test]
fn from_and_to_cut_the_past_to_the_second_and_lose_nothing() {
    require!(root);
    let server = Server::start(collector().args(["serve", "-e", "cpu-clock", "-F", "199"]));
    let (client, folder) = (server.client, tempfile::tempdir().unwrap());
    let program = build_c("phases.c", &folder.path().join("phases"), &["-pthread"]);
    let began = UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    succeed(Command::new(program).args("calm 1 spike 1 calm 1".split(' ')));
    let between = |from: f64, to: f64| {
        client.profile(&format!("comm=phases&from={:.3}&to={:.3}", began + from, began + to))
    };
    let [before, spike, after] = [(0.0, 1.0), (1.0, 2.0), (2.0, 3.0)].map(|it| between(it.0, it.1));
    assert!(
        spike.percent(|it| it.has("spike")) > 85.0 && after.percent(|it| it.has("calm")) > 85.0
    );
    assert!((seconds(&spike) - 1.0).abs() < 0.01, "{}", seconds(&spike));
    let parts: u64 = [&before, &spike, &after].iter().map(|it| it.samples(|_| true)).sum();
    assert_eq!(parts, between(0.0, 3.0).samples(|_| true));

    let last = client.profile("last=1500ms&idle=1");
    assert!((seconds(&last) - 1.5).abs() < 0.01 && last.events[0].other["count"].is_u64());
    for (query, status, reason) in [
        ("from=2001-01-01T00:00:00Z&to=2001-01-02T00:00:00+01:00", 404, "only from 20"),
        ("from=9&to=8", 400, "after from"),
        ("from=9&last=1m", 400, "not both"),
        ("to=yesterday", 400, "RFC 3339"),
    ] {
        let answer = client.get(&format!("/debug/pprof/profile?{query}"));
        assert!(answer.status == status && answer.text().contains(reason), "{}", answer.text());
    }
    assert!(client.profile("from=9").other["notices"].to_string().contains("start is missing"));
}

#[test]
fn the_default_rate_is_19_hz_and_variables_stand_for_flags() {
    require!(root);
    let scene = Scene::new();
    let period = |command: &mut Command| {
        command.env("COLLECTOR_PORT", "tcp://10.0.0.1:7470").env("COLLECTOR_ALL_CPUS", "false");
        let server = Server::start(command.env("COLLECTOR_TOKEN_FILE", ""));
        eventually("it has samples", || server.client.metric("collector_samples_total") > 0.0);
        let event = server.client.profile("last=1m").events.remove(0);
        event.period / event.samples
    };
    assert_eq!(period(&mut scene.command("")), 1_000_000_000 / 19);
    assert_eq!(period(scene.command("").env("COLLECTOR_FREQ", "100")), 10_000_000);
    assert_eq!(period(scene.command("-F 200").env("COLLECTOR_FREQ", "100")), 5_000_000);
}

#[test]
fn sigterm_answers_the_readers_that_wait() {
    require!(root);
    let scene = Scene::new();
    let server = scene.serve("-F 499");
    let waiting = server.client.ask("/debug/pprof/profile?seconds=200&format=json", &[]).unwrap();
    eventually("it waits", || server.client.metric("collector_http_readers") == 1.0);
    server.client.profile("seconds=1");
    let (status, log) = server.stop(Signal::TERM);
    assert!(status.success(), "{log}");
    assert!(Response::read(waiting).unwrap().profile().samples(|it| it.has("spin")) > 0);
    for line in log.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()) {
        assert!(["timestamp", "level", "message"].iter().all(|field| line[field].is_string()));
    }
}

use std::thread;
use std::time::Duration;

use collector_tests::{Profile, Response, Server, collector, require};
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
fn the_default_rate_is_19_hz_and_variables_stand_for_flags() {
    require!(root);
    let scene = Scene::new();
    let period = |command: &mut std::process::Command| {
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

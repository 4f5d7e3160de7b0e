use std::fs;
use std::process::Command;

use collector_tests::{Profile, Server, collector, require, succeed};
use rustix::process::Signal;

use super::{Scene, eventually};

fn saved_samples(scene: &Scene) -> Vec<u64> {
    let samples = |entry: std::io::Result<fs::DirEntry>| {
        let json = scene.path("saved.json");
        succeed(collector().arg("report").arg(entry.unwrap().path()).arg("-o").arg(&json));
        Profile::read(&json).samples(|_| true)
    };
    fs::read_dir(scene.path("out")).unwrap().map(samples).collect()
}

#[test]
fn the_files_hold_each_sample_once() {
    require!(root);
    let scene = Scene::new();
    let server = scene.serve("-F 499 --output-dir out --output-interval 1s");
    let client = server.client;
    eventually("two are written", || client.metric("collector_output_profiles_total") >= 2.0);
    succeed(Command::new("kill").args(["-STOP", &scene.workload.pid().to_string()]));
    client.profile("seconds=1");
    let sampled = client.metric("collector_samples_total") as u64;
    assert!(server.stop(Signal::TERM).0.success());
    assert!(sampled > 0);
    assert_eq!(saved_samples(&scene).iter().sum::<u64>(), sampled);
}

#[test]
fn sigterm_and_the_end_of_the_target_flush_the_open_interval() {
    require!(root);
    for ends_by_itself in [false, true] {
        let mut scene = Scene::new();
        let mut server = scene.serve("-F 499 --output-dir out --output-interval 1h");
        eventually("it has samples", || server.client.metric("collector_samples_total") > 0.0);
        let status = match ends_by_itself {
            true => scene.workload.0.kill().and_then(|()| server.process.0.wait()).unwrap(),
            false => server.stop(Signal::TERM).0,
        };
        assert!(status.success());
        assert!(matches!(saved_samples(&scene)[..], [samples] if samples > 0));
    }
}

#[test]
fn a_full_disk_is_counted_and_sampling_goes_on() {
    require!(root);
    let scene = Scene::new();
    let serve = scene.command("-F 499 --output-dir out --output-interval 1s");
    let script =
        r#"mkdir out; mount -t tmpfs -o size=64k none out; fallocate -l 64k out/all; exec "$@""#;
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-ec", script, "sh"]).arg(serve.get_program());
    let server = Server::start(command.args(serve.get_args()).current_dir(&scene.folder));
    let (client, out) = (server.client, format!("/proc/{}/cwd/out", server.process.pid()));
    eventually("one is dropped", || client.metric("collector_output_dropped_profiles") > 0.0);
    assert!(client.profile("seconds=1").samples(|it| it.has("spin")) > 0);
    assert_eq!(client.metric("collector_output_profiles_total"), 0.0);
    fs::remove_file(format!("{out}/all")).unwrap();
    eventually("writing resumes", || client.metric("collector_output_profiles_total") > 0.0);
    assert!(server.stop(Signal::TERM).1.contains("No space left"));
}

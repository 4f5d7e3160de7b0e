//! Pushing, to a backend that holds each request to the rules of the real ones.

mod content;
mod credentials;
mod troubles;

use std::collections::HashSet;
use std::process::Command;

use collector_tests::{BACKEND_PYTHON, Backend, Client, Server, has_program, succeed};
use rustix::process::Signal;
use serde_json::Value;

use super::{Scene, eventually};

/// Two servers watch one workload: the first pushes by `http` and `pyroscope`, the second by `grpc`.
struct Fleet {
    scene: Scene,
    servers: Vec<Server>,
}

/// Each protocol, its server, and its name in that server's metrics.
const ROUTES: [(&str, usize, &str); 3] =
    [("http", 0, "otlp"), ("pyroscope", 0, "pyroscope"), ("grpc", 1, "otlp")];

fn can_run() -> bool {
    collector_tests::is_root() && has_program(BACKEND_PYTHON)
}

const NEEDS: &str = "needs root and the Python that `cargo xtask test` sets up";

impl Fleet {
    fn new() -> Self {
        Self { scene: Scene::new(), servers: Vec::new() }
    }

    fn backend(&self, ports: [u16; 2]) -> Backend {
        Backend::start(BACKEND_PYTHON, self.scene.folder.path(), ports)
    }

    /// `origin` is such as `http://127.0.0.1`.
    fn push(
        &mut self,
        origin: &str,
        [http, grpc]: [u16; 2],
        flags: &str,
        variables: &[(&str, &str)],
    ) {
        let interval = if flags.contains("--push-interval") { "" } else { "--push-interval 1s" };
        let rate = if flags.contains("-c ") { "" } else { "-F 199" };
        for urls in [
            format!("--push-otlp {origin}:{http} --push-pyroscope {origin}:{http}/"),
            format!("--push-otlp {origin}:{grpc} --push-otlp-protocol grpc"),
        ] {
            let mut command =
                self.scene.command(&format!("{rate} --log-level debug {urls} {interval} {flags}"));
            self.servers.push(Server::start(command.envs(variables.iter().copied())));
        }
    }

    fn start(flags: &str) -> (Self, Backend) {
        let mut fleet = Self::new();
        let backend = fleet.backend([0; 2]);
        fleet.push("http://127.0.0.1", backend.ports, flags, &[]);
        (fleet, backend)
    }

    fn clients(&self) -> [(Client, &'static str); 3] {
        ROUTES.map(|(_, server, name)| (self.servers[server].client, name))
    }

    /// Until a counter of every route is above `least`. `label` is such as `result="taken"`.
    fn wait_for(&self, metric: &str, label: &str, least: u64) {
        for (client, name) in self.clients() {
            let series = format!(
                "collector_push_{metric}_total{{backend=\"{name}\"{}{label}}} ",
                if label.is_empty() { "" } else { "," }
            );
            eventually(&series, || {
                let text = client.get("/metrics").text();
                text.lines().any(|it| {
                    it.strip_prefix(&series).is_some_and(|it| it.parse::<u64>().unwrap() > least)
                })
            });
        }
    }

    /// Stops the servers. Each sample must be in the backend once, or counted as dropped. Returns
    /// the samples that each route dropped, and the logs.
    fn finish(self, backend: &Backend) -> ([u64; 3], String) {
        succeed(Command::new("kill").args(["-STOP", &self.scene.workload.pid().to_string()]));
        let sampled = self.clients().map(|(client, _)| {
            client.profile("seconds=0.2");
            client.metric("collector_samples_total") as u64
        });
        let stop = |server: Server| std::thread::spawn(move || server.stop(Signal::TERM));
        let stopping: Vec<_> = self.servers.into_iter().map(stop).collect();
        let (statuses, logs): (Vec<_>, Vec<_>) =
            stopping.into_iter().map(|it| it.join().unwrap()).unzip();
        assert!(statuses.iter().all(|it| it.success()), "{logs:?}");
        let dropped = std::array::from_fn(|route| {
            let (protocol, server, name) = ROUTES[route];
            let mut lines =
                logs[server].lines().map(|it| serde_json::from_str::<Value>(it).unwrap());
            let end = lines
                .find(|it| it["message"] == "pushing has ended" && it["backend"] == name)
                .unwrap();
            let [delivered, dropped] = ["delivered", "dropped"].map(|it| end[it].as_u64().unwrap());
            assert!(
                sampled[route] > 0 && delivered + dropped == sampled[route],
                "{end} of {sampled:?}"
            );
            eventually(&format!("{protocol} has just {delivered} samples"), || {
                // Pyroscope shows one profile of those with equal labels and milliseconds.
                let mut seen = HashSet::new();
                let profiles = backend.profiles(protocol).into_iter();
                let distinct =
                    profiles.filter(|it| seen.insert((it.labels.clone(), it.time / 1_000_000)));
                distinct.map(|it| it.samples).sum::<u64>() == delivered
            });
            dropped
        });
        (dropped, logs.concat())
    }
}

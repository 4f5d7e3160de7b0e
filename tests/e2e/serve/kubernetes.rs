//! The manifests against a real API server. It has no node, so nothing runs.

use std::fs;
use std::process::{Command, Stdio};

use collector_tests::{Background, has_program, require, succeed};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{deploy, eventually, free_address};

struct Cluster {
    _processes: [Background; 2],
    url: String,
    folder: TempDir,
}

impl Cluster {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let command = |line: &str| {
            let mut words = line.split_whitespace();
            let mut command = Command::new(words.next().unwrap());
            command.args(words).current_dir(&folder).stderr(Stdio::null());
            command
        };
        succeed(&mut command("openssl genrsa -out key 2048"));
        fs::write(folder.path().join("tokens"), "secret,admin,1,system:masters\n").unwrap();
        let [store, peer, api] = [(); 3].map(|()| free_address());
        let lines = [
            format!(
                "etcd --unsafe-no-fsync --listen-client-urls http://{store}
                 --advertise-client-urls http://{store} --listen-peer-urls http://{peer}"
            ),
            format!(
                "kube-apiserver --etcd-servers http://{store} --bind-address 127.0.0.1
                 --advertise-address 127.0.0.1 --endpoint-reconciler-type none --secure-port {}
                 --cert-dir . --token-auth-file tokens --service-account-issuer test
                 --service-account-key-file key --service-account-signing-key-file key
                 --disable-admission-plugins ServiceAccount",
                api.port()
            ),
        ];
        let _processes = lines.map(|line| Background::start(&mut command(&line)));
        let cluster = Self { _processes, url: format!("https://{api}"), folder };
        eventually("the API server is ready", || {
            cluster.kubectl("get namespace default").output().unwrap().status.success()
        });
        cluster
    }

    fn kubectl(&self, line: &str) -> Command {
        let mut command = Command::new("kubectl");
        command.args(["--kubeconfig=/dev/null", "--token=secret", "--server", &self.url]);
        command.arg("--certificate-authority").arg(self.folder.path().join("apiserver.crt"));
        command.arg("--cache-dir").arg(self.folder.path());
        command.args(line.split(' ')).current_dir(deploy(""));
        command
    }

    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&succeed(self.kubectl(line).arg("--output=json")).0).unwrap()
    }
}

#[test]
fn the_api_server_accepts_the_manifests_and_the_debug_recipe() {
    let programs = ["etcd", "kube-apiserver", "kubectl", "openssl"];
    require!(programs.into_iter().all(has_program), "needs etcd and Kubernetes");
    let cluster = Cluster::start();
    let apply = "apply --validate=strict --warnings-as-errors -f sidecar.yaml -f daemonset.yaml";
    succeed(&mut cluster.kubectl(apply));
    succeed(&mut cluster.kubectl("run app --image=registry.example/app"));
    let debug = "debug app --target=app --image=registry.example/collector --profile=general";
    succeed(cluster.kubectl(debug).arg("--custom=debug.yaml"));

    for patch in ["push-otlp.yaml", "push-pyroscope.yaml"] {
        succeed(
            cluster
                .kubectl("-n collector patch daemonset collector --warnings-as-errors --patch-file")
                .arg(patch),
        );
    }

    let sidecar = &cluster.json("get deployment example")["spec"]["template"]["spec"];
    let node = &cluster.json("-n collector get daemonset collector")["spec"]["template"]["spec"];
    assert_eq!((&sidecar["shareProcessNamespace"], &node["hostPID"]), (&json!(true), &json!(true)));
    let help = succeed(collector_tests::collector().args(["serve", "--help"])).0;
    for container in [&sidecar["containers"][1], &node["containers"][0]] {
        let variables = container["env"].as_array().unwrap();
        let names = Vec::from_iter(variables.iter().map(|it| it["name"].as_str().unwrap()));
        assert!(
            names.contains(&"COLLECTOR_PUSH_OTLP") && names.contains(&"COLLECTOR_PUSH_PYROSCOPE")
        );
        for (place, variable) in variables.iter().enumerate() {
            assert!(
                !names[place].starts_with("COLLECTOR_") || help.contains(names[place]),
                "{variable}"
            );
            // The kubelet expands only those that come earlier.
            let mut used = variable["value"].as_str().unwrap_or_default().split("$(").skip(1);
            assert!(
                used.all(|it| names[..place].contains(&it.split(')').next().unwrap())),
                "{names:?}"
            );
        }
    }
    let debugger = &cluster.json("get pod app")["spec"]["ephemeralContainers"][0];
    for container in [&sidecar["containers"][1], &node["containers"][0], debugger] {
        let tried = json!({"drop": ["ALL"], "add": super::containers::CAPABILITIES});
        assert_eq!(container["securityContext"]["capabilities"], tried);
        assert_eq!(container["securityContext"]["privileged"], false);
    }
}

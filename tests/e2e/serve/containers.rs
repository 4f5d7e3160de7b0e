//! collector in a podman pod, as the manifests run it.

use std::process::Command;
use std::{env, fs};

use collector_tests::{Profile, build_c, collector_path, has_program, record, require, succeed};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Scene, eventually};

pub const CAPABILITIES: [&str; 5] = ["BPF", "PERFMON", "SYS_PTRACE", "DAC_READ_SEARCH", "SYSLOG"];
const PROFILE: &str = "http://127.0.0.1:7470/debug/pprof/profile?seconds=2";

/// crun refuses hybrid cgroups, and there may be no systemd.
fn podman(line: &str) -> Command {
    let mut command = Command::new("podman");
    command.args(["--runtime=runc", "--cgroup-manager=cgroupfs", "--events-backend=none"]);
    command.args(line.split_whitespace());
    command
}

/// Containers whose names start with `name`. They share a network that has only loopback.
struct Pod {
    name: String,
    folder: TempDir,
}

impl Pod {
    /// Starts a workload with its own root, as a user who alone can read its program.
    fn with_workload() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let pod = Self { name: format!("collector-test-{}", std::process::id()), folder };
        let (root, name) = (pod.folder.path().join("app"), &pod.name);
        fs::create_dir(&root).unwrap();
        let program = build_c("split.c", &root.join("inside"), &["-static", "-pthread"]);
        succeed(Command::new("chown").arg("1234").arg(&program));
        succeed(Command::new("chmod").arg("700").arg(&program));
        // The infra container takes no --ulimit, and podman's default may be above our own limit.
        let config = pod.folder.path().join("containers.conf");
        let limits = r#"["nofile=4096:4096", "nproc=4096:4096"]"#;
        fs::write(&config, format!("[containers]\ndefault_ulimits = {limits}\n")).unwrap();
        pod.podman(&format!("pod create --name {name} --network none --share pid,net"));
        pod.podman(&format!(
            "run -d --pod {name} --name {name}-app --user 1234 --cap-drop all --rootfs {} /inside 200",
            root.display()
        ));
        pod
    }

    fn podman(&self, line: &str) -> String {
        let config = self.folder.path().join("containers.conf");
        succeed(podman(line).env("CONTAINERS_CONF", config)).0.trim().into()
    }

    fn inspect(&self, container: &str, field: &str) -> String {
        self.podman(&format!("inspect {}-{container} --format {{{{{field}}}}}", self.name))
    }

    /// `TEST_IMAGE`; or else, to spare a static build, the binary under test with its libraries.
    fn image(&self) -> String {
        if let Ok(image) = env::var("TEST_IMAGE") {
            return image;
        }
        let root = self.folder.path().join("image");
        fs::create_dir(&root).unwrap();
        fs::copy(collector_path(), root.join("collector")).unwrap();
        let libraries = Command::new("ldd").arg(collector_path()).output().unwrap().stdout;
        for word in String::from_utf8(libraries).unwrap().split_whitespace() {
            if word.starts_with('/') {
                succeed(Command::new("cp").args(["--parents", "--dereference", word]).arg(&root));
            }
        }
        format!("--entrypoint /collector --rootfs {}", root.display())
    }

    /// Returns the PID of a collector that is ready.
    fn start_collector(&self, flags: &str) -> String {
        let seccomp = self.folder.path().join("seccomp.json");
        fs::write(&seccomp, seccomp_profile().to_string()).unwrap();
        self.podman(&format!(
            "run -d --name {}-collector {flags} --read-only --cap-drop all --cap-add {}
             --security-opt no-new-privileges --security-opt seccomp={} {} serve -F 199",
            self.name,
            CAPABILITIES.join(","),
            seccomp.display(),
            self.image(),
        ));
        eventually("it listens", || {
            let log = succeed(&mut podman(&format!("logs {}-collector", self.name))).1;
            assert!(!log.contains("collector: "), "{log}");
            log.contains("listening")
        });
        self.inspect("collector", ".State.Pid")
    }

    /// What `go tool pprof` fetches, as its raw listing and as we read it.
    fn fetch(&self, collector: &str) -> (String, Profile) {
        let [saved, json] = ["saved.pb.gz", "saved.json"].map(|it| self.folder.path().join(it));
        let mut go = Command::new("nsenter");
        go.args(["--net", "--target", collector, "go", "tool", "pprof", "-raw", PROFILE]);
        let (raw, notices) = succeed(go.env("PPROF_TMPDIR", self.folder.path()));
        let fetched = notices.lines().find_map(|line| line.strip_prefix("Saved profile in "));
        fs::rename(fetched.unwrap(), &saved).unwrap();
        succeed(collector_tests::collector().arg("report").arg(saved).arg("-o").arg(&json));
        (raw, Profile::read(&json))
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        for line in ["rm -f -t 0 NAME-collector", "pod rm -f -t 0 NAME"] {
            // It may never have been made.
            let _ = podman(&line.replace("NAME", &self.name)).output();
        }
    }
}

/// podman's own, with the two calls that it keeps for `CAP_SYS_ADMIN`, as the manual makes it.
fn seccomp_profile() -> Value {
    let default = fs::read("/usr/share/containers/seccomp.json").unwrap();
    let mut profile: Value = serde_json::from_slice(&default).unwrap();
    let needed = [json!("bpf"), json!("perf_event_open")];
    let rules = profile["syscalls"].as_array_mut().unwrap();
    for rule in rules.iter_mut() {
        rule["names"].as_array_mut().unwrap().retain(|name| !needed.contains(name));
    }
    rules.push(json!({"names": needed, "action": "SCMP_ACT_ALLOW"}));
    profile
}

fn has_tools() -> bool {
    ["podman", "runc", "catatonit", "nsenter", "go"].into_iter().all(has_program)
}

#[test]
fn a_sidecar_names_its_pod_and_sees_nothing_else() {
    require!(root);
    require!(has_tools(), "needs podman and Go");
    let (pod, _outside) = (Pod::with_workload(), Scene::new());
    let (raw, profile) = pod.fetch(&pod.start_collector(&format!("--pod {}", pod.name)));
    let id = format!("container_id:[{}]", pod.inspect("app", ".Id"));
    assert!(raw.contains(" tokenize ") && raw.contains(&id), "{raw}");
    let inside = |stack: &collector_tests::Stack| stack.comm == "inside";
    assert!(profile.percent_of(inside, |it| it.has_path(&["main", "work"])) > 90.0);
    // Each process of the pod has a small ID, and the busy one outside has another name.
    assert_eq!(profile.samples(|it| it.comm == "split" || !(1..100).contains(&it.pid)), 0);
}

#[test]
fn a_node_agent_and_run_label_containers_by_name() {
    require!(root);
    require!(has_tools(), "needs podman and Go");
    let (pod, _outside) = (Pod::with_workload(), Scene::new());
    let (id, logs) = (pod.inspect("app", ".Id"), pod.folder.path().join("logs"));
    fs::create_dir(&logs).unwrap();
    fs::write(logs.join(format!("web-0_shop_app-{id}.log")), "").unwrap();
    let flags = format!("--pid host --network none -v {}:/var/log/containers:ro", logs.display());
    let (raw, profile) = pod.fetch(&pod.start_collector(&flags));
    for label in ["container:[app]", "namespace:[shop]", "pod:[web-0]"] {
        let labelled: Vec<_> = raw.lines().filter(|line| line.contains(label)).collect();
        assert!(!labelled.is_empty() && labelled.iter().all(|it| !it.contains("comm:[split]")));
    }
    for comm in ["inside", "split"] {
        assert!(profile.percent_of(|it| it.comm == comm, |it| it.has("spin")) > 80.0, "{comm}");
    }

    let on_host = record(["-p", &pod.inspect("app", ".State.Pid"), "-d", "1s"]).profile;
    let name = json!(format!("{}-app", pod.name));
    assert_eq!(on_host.percent(|it| it.other["container"]["name"] == name), 100.0);
}

use std::process::Command;

use collector_tests::{Background, PushedProfile, Server, build_c, collector, require};
use rustix::process::Signal;

use super::{Fleet, NEEDS, ROUTES, can_run, eventually};

/// Of the stacks that hold `text`.
fn amount(profiles: &[PushedProfile], text: &str) -> u64 {
    let stacks = profiles.iter().flat_map(|it| &it.stacks);
    stacks.filter(|(stack, _)| stack.contains(text)).map(|(_, amount)| amount).sum()
}

#[test]
fn every_sample_arrives_once_with_its_names_and_no_gap() {
    require!(can_run(), NEEDS);
    let mut fleet = Fleet::new();
    let backend = fleet.backend([0; 2]);
    let resource = ("OTEL_RESOURCE_ATTRIBUTES", "k8s.pod.name=web-7,host.name=node%201");
    fleet.push("http://127.0.0.1", backend.ports, "--push-label deployment.zone=b", &[resource]);
    fleet.wait_for("requests", r#"result="taken""#, 2);
    assert_eq!(fleet.finish(&backend).0, [0; 3]);
    let otlp = "deployment.zone=b host.name=node 1 k8s.pod.name=web-7 service.name=split";
    let pyroscope = "__delta__=false __name__=process_cpu deployment_zone=b hostname=node 1 pod=web-7 service_name=split";
    for (protocol, ..) in ROUTES {
        let (labels, kind) = match protocol {
            "pyroscope" => (pyroscope, "process_cpu:cpu:nanoseconds:cpu:nanoseconds"),
            _ => (otlp, "samples:count:cpu:nanoseconds"),
        };
        let profiles = backend.profiles(protocol);
        for profile in &profiles {
            let found =
                Vec::from_iter(profile.labels.iter().map(|(key, it)| format!("{key}={it}")));
            assert_eq!((&*found.join(" "), &*profile.kind), (labels, kind));
        }
        for pair in profiles.windows(2) {
            assert!(
                (pair[0].time + pair[0].duration).abs_diff(pair[1].time) < 1_000_000,
                "{pair:?}"
            );
        }
        let (all, samples) =
            (amount(&profiles, ""), profiles.iter().map(|it| it.samples).sum::<u64>());
        assert_eq!(all, samples * (1_000_000_000 / 199));
        assert!(
            amount(&profiles, ";spin") > all * 9 / 10 && amount(&profiles, ";main") > all * 8 / 10
        );
        assert_eq!(amount(&profiles, ";verdict=unchecked"), all);
    }
    assert_eq!(backend.requests("http")[0].headers["content-encoding"], "gzip");
}

#[test]
fn a_machine_is_pushed_by_workload_with_scripts_waits_and_other_events() {
    require!(can_run(), NEEDS);
    let fleet = Fleet::new();
    let backend = fleet.backend([0; 2]);
    let url = format!("http://127.0.0.1:{}", backend.ports[0]);
    let script = "import time\ndef toil():\n  while 1: [bytearray(1 << 20) for _ in range(99)]; time.sleep(0.02)\ntoil()";
    let _pythons =
        [(); 2].map(|()| Background::start(Command::new("/usr/bin/python3").args(["-c", script])));
    let mut command = collector();
    command
        .args(
            "serve -e cpu-clock,page-faults,minor-faults:u,minor-faults:k --off-cpu --push-interval 2s --push-pyroscope"
                .split(' '),
        )
        .arg(&url);
    let server = Server::start(
        command.env("OTEL_EXPORTER_OTLP_PROFILES_ENDPOINT", url + "/v1development/profiles"),
    );
    eventually("two intervals are pushed", || backend.requests("http").len() >= 2);
    let (status, log) = server.stop(Signal::TERM);
    assert!(status.success() && !log.contains("not pushed"), "{log}");
    for (protocol, service, kinds) in [
        (
            "http",
            "service.name",
            ["samples:count:cpu:", "off_cpu:nanoseconds:", "page_faults:count:"],
        ),
        (
            "pyroscope",
            "service_name",
            ["process_cpu:", "off_cpu:off_cpu:nanoseconds:", "page_faults:page_faults:count:"],
        ),
    ] {
        let all = backend.profiles(protocol);
        let [cpu, waits, faults] = kinds.map(|kind| {
            let is_it =
                |it: &&PushedProfile| it.kind.starts_with(kind) && it.labels[service] == "python3";
            Vec::from_iter(all.iter().filter(is_it).cloned())
        });
        assert!(all.iter().any(|it| it.kind.starts_with("minor_faults_u:")), "{protocol}");
        let toil = if protocol == "http" { ";toil <cpython>" } else { ";toil" };
        assert!([&cpu, &waits, &faults].iter().all(|it| amount(it, toil) > 0), "{protocol}");
        assert!(amount(&waits, ";state=asleep") > 0);
        assert!(cpu.windows(2).all(|it| it[0].time < it[1].time), "two processes are one series");
        assert!(all.iter().any(|it| it.labels[service] == "split"));
        assert!(all.iter().all(|it| !it.labels[service].starts_with("swapper")
            && !it.labels[service].starts_with("kworker")));
    }
}

#[test]
fn what_is_too_large_is_split_and_never_cut() {
    require!(can_run(), NEEDS);
    // Our own limits hold first, and then the backend's, which we are not told.
    for (flags, answer, most) in
        [("-c 50000 --push-interval 30m", "ok", 1 << 20), ("-c 500000", "limit:12000", 12_000)]
    {
        let mut fleet = Fleet::new();
        let program = build_c("many_stacks.c", &fleet.scene.path("many_stacks"), &["-pthread"]);
        fleet.scene.workload = Background::start(Command::new(program).args(["100", "1", "27"]));
        let backend = fleet.backend([0; 2]);
        backend.answer(answer);
        fleet.push("http://127.0.0.1", backend.ports, flags, &[]);
        let enough = if answer == "ok" { 34_000.0 } else { 4000.0 };
        eventually("there are samples", || {
            fleet.clients().iter().all(|it| it.0.metric("collector_samples_total") > enough)
        });
        assert_eq!(fleet.finish(&backend).0, [0; 3]);
        for (protocol, ..) in ROUTES {
            let taken = Vec::from_iter(
                backend.requests(protocol).into_iter().filter(|it| it.status == 200),
            );
            assert!(taken.len() > 1 && taken.iter().all(|it| it.size <= most), "{protocol}");
        }
    }
}

use std::fs;
use std::process::Command;

use collector_tests::{collector, fail, require, succeed};
use rustix::process::Signal;

use super::{Fleet, NEEDS, ROUTES, can_run, eventually};

/// `ca.pem` signs `server.pem` and `client.pem`, which hold their keys. `other.pem` is another CA.
const CERTIFICATES: &str = r#"
    new() { name=$1; shift; openssl req -x509 -newkey rsa:2048 -nodes -subj "/CN=$name" -keyout $name.key -out $name.pem "$@"; }
    new ca; new other
    for name in server client; do
        new $name -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false
        cat $name.key >>$name.pem
    done"#;

fn with_certificates() -> Fleet {
    let fleet = Fleet::new();
    succeed(Command::new("sh").args(["-ec", CERTIFICATES]).current_dir(&fleet.scene.folder));
    fleet
}

#[test]
fn a_bad_certificate_gets_nothing_until_its_ca_is_trusted() {
    require!(can_run(), NEEDS);
    let mut fleet = with_certificates();
    let backend = fleet.backend([0; 2]);
    fs::copy(fleet.scene.path("other.pem"), fleet.scene.path("trusted.pem")).unwrap();
    fleet.push("https://127.0.0.1", backend.ports, "--push-ca-file trusted.pem", &[]);
    fleet.wait_for("requests", r#"result="failed""#, 0);
    assert!(backend.take().is_empty());
    fs::rename(fleet.scene.path("ca.pem"), fleet.scene.path("trusted.pem")).unwrap();
    fleet.wait_for("samples", "", 0);
    let (dropped, log) = fleet.finish(&backend);
    assert!(dropped == [0; 3] && log.contains("check --push-ca-file"), "{log}");
}

#[test]
fn a_wrong_port_or_scheme_is_named() {
    require!(can_run(), NEEDS);
    let mut fleet = Fleet::new();
    let backend = fleet.backend([0; 2]);
    let [http, grpc] = backend.ports;
    for (origin, ports, remedy) in [
        ("http://127.0.0.1", [grpc, http], "the port may want https://"),
        ("https://127.0.0.1", [http, http], "try http://"),
    ] {
        fleet.push(origin, ports, "", &[]);
        fleet.wait_for("requests", r#"result="failed""#, 1);
        for server in fleet.servers.drain(..) {
            let (_, log) = server.stop(Signal::KILL);
            assert!(log.contains(remedy), "{log}");
        }
    }
}

#[test]
fn otlp_takes_a_client_s_certificate_from_the_variables() {
    require!(can_run(), NEEDS);
    let mut fleet = with_certificates();
    fs::copy(fleet.scene.path("ca.pem"), fleet.scene.path("clients.pem")).unwrap();
    let backend = fleet.backend([0; 2]);
    let variables = [
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", "ca.pem"),
        ("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", "client.pem"),
        ("OTEL_EXPORTER_OTLP_PROFILES_CLIENT_KEY", "client.key"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "none"),
    ];
    fleet.push("https://127.0.0.1", backend.ports, "", &variables);
    eventually("OTLP arrives", || {
        ["http", "grpc"].iter().all(|it| !backend.profiles(it).is_empty())
    });
    assert!(!backend.requests("http")[0].headers.contains_key("content-encoding"));
    assert!(backend.requests("pyroscope").is_empty());
}

#[test]
fn secrets_are_sent_and_rotated_and_never_logged() {
    require!(can_run(), NEEDS);
    // `printf me:first-secret | base64`
    for (origin, first) in [
        ("http://127.0.0.1", "Bearer first-secret"),
        ("http://me@127.0.0.1", "Basic bWU6Zmlyc3Qtc2VjcmV0"),
    ] {
        let mut fleet = Fleet::new();
        let (backend, token) = (fleet.backend([0; 2]), fleet.scene.path("token"));
        backend.answer("401");
        fs::write(&token, "\u{feff}first-secret\r\n").unwrap();
        let headers = ("OTEL_EXPORTER_OTLP_HEADERS", "X-Key=header%20secret-key");
        fleet.push(
            origin,
            backend.ports,
            "--push-token-file token --push-tenant team-a",
            &[headers],
        );
        fleet.wait_for("requests", r#"result="refused""#, 0);
        fs::write(&token, "second-secret").unwrap();
        backend.answer("ok");
        fleet.wait_for("requests", r#"result="taken""#, 1);
        let (_, log) = fleet.finish(&backend);
        assert!(
            log.contains("[hidden]") && !log.contains("secret") && !log.contains("bWU6"),
            "{log}"
        );
        for (protocol, ..) in ROUTES {
            let requests = backend.requests(protocol);
            let headers = &requests[0].headers;
            assert_eq!([&*headers["authorization"], &*headers["x-scope-orgid"]], [first, "team-a"]);
            assert_eq!(
                headers.get("x-key").map(String::as_str),
                (protocol != "pyroscope").then_some("header secret-key")
            );
            assert_ne!(requests.last().unwrap().headers["authorization"], first);
        }
    }
}

#[test]
fn the_log_tells_of_settings_that_do_nothing_and_not_of_the_bpf_loader() {
    require!(root);
    let fleet = Fleet::new();
    let server = fleet.scene.serve("--push-tenant a --log-level debug");
    server.client.get("/readyz");
    let log = server.stop(Signal::TERM).1;
    assert!(log.contains("nothing is pushed") && log.contains("answered"), "{log}");
    assert!(!log.contains("aya"), "{log}");
}

#[test]
fn a_bad_setting_ends_the_start_with_its_remedy() {
    for (flags, remedy) in [
        ("--push-pyroscope me:secret@127.0.0.1:9", "starts with http://"),
        ("--push-otlp http://127.0.0.1:9 --push-token-file /absent", "--push-token-file /absent"),
        ("--push-otlp https://127.0.0.1:9 --push-ca-file /dev/null", "give a PEM file"),
        ("--push-otlp http://127.0.0.1:9 --push-label team", "KEY=VALUE"),
    ] {
        let message =
            fail(collector().args(["serve", "--listen", "127.0.0.1:0"]).args(flags.split(' ')));
        assert!(message.contains(remedy) && !message.contains("secret"), "{message}");
    }
}

use std::thread::sleep;
use std::time::Duration;

use collector_tests::require;
use rustix::process::Signal;

use super::{Fleet, NEEDS, ROUTES, can_run};
use crate::serve::{eventually, free_address};

const FAILED: &str = r#"result="failed""#;

#[test]
fn an_outage_loses_nothing_that_the_queue_holds_and_counts_the_rest() {
    require!(can_run(), NEEDS);
    for is_roomy in [true, false] {
        let (mut fleet, ports) = (Fleet::new(), [(); 2].map(|()| free_address().port()));
        fleet.push(
            "http://127.0.0.1",
            ports,
            if is_roomy { "" } else { "--push-queue-size 1" },
            &[],
        );
        match is_roomy {
            true => fleet.wait_for("requests", FAILED, 2),
            false => fleet.wait_for("dropped_samples", r#"reason="queue_full""#, 0),
        }
        assert!(fleet.servers[0].client.metric("collector_push_queue_bytes") > 0.0);
        let backend = fleet.backend(ports);
        fleet.wait_for("samples", "", 0);
        let (dropped, log) = fleet.finish(&backend);
        assert!(log.contains("has now been taken"), "{log}");
        assert!(
            dropped.iter().all(|it| (*it == 0) == is_roomy) && log.contains("refused"),
            "{log}"
        );
    }
}

#[test]
fn a_busy_backend_is_left_alone_for_as_long_as_it_asks() {
    require!(can_run(), NEEDS);
    for (answer, least_seconds) in [("429:3", 3.0), ("503:3", 3.0), ("503", 0.2)] {
        let (fleet, backend) = Fleet::start("--push-interval 2s");
        backend.answer(answer);
        fleet.wait_for("requests", FAILED, 0);
        backend.answer("ok");
        fleet.wait_for("samples", "", 0);
        assert_eq!(fleet.finish(&backend).0, [0; 3]);
        for (protocol, ..) in ROUTES {
            let requests = backend.requests(protocol);
            let mut waits = requests
                .windows(2)
                .filter(|it| it[0].status != 200)
                .map(|it| it[1].at - it[0].at)
                .peekable();
            assert!(waits.peek().is_some() && waits.all(|it| it >= least_seconds), "{requests:?}");
        }
    }
}

#[test]
fn a_slow_backend_holds_up_no_sampling() {
    require!(can_run(), NEEDS);
    let mut fleet = Fleet::new();
    let backend = fleet.backend([0; 2]);
    backend.answer("slow:600");
    fleet.push("http://127.0.0.1", backend.ports, "", &[("OTEL_EXPORTER_OTLP_TIMEOUT", "4000")]);
    // Pyroscope's request ends last, after the default of 10 s.
    fleet.wait_for("requests", FAILED, 0);
    for (client, _) in fleet.clients() {
        eventually("sampling goes on", || client.metric("collector_samples_total") > 600.0);
        let event = client.profile("last=1m").events.remove(0);
        assert!(event.lost.values().all(|it| *it == 0) && event.samples > 500, "{event:?}");
    }
    backend.answer("ok");
    fleet.wait_for("samples", "", 0);
    let (dropped, log) = fleet.finish(&backend);
    assert!(dropped == [0; 3] && log.contains("no answer within 4s"), "{log}");
}

#[test]
fn what_is_refused_is_counted_and_not_sent_again() {
    require!(can_run(), NEEDS);
    let (fleet, backend) = Fleet::start("");
    backend.answer("400");
    fleet.wait_for("dropped_samples", r#"reason="rejected""#, 0);
    backend.answer("ok");
    fleet.wait_for("samples", "", 0);
    let (dropped, log) = fleet.finish(&backend);
    assert!(
        !dropped.contains(&0) && log.contains("no, to") && !log.contains("tried again"),
        "{log}"
    );

    let (fleet, backend) = Fleet::start("");
    backend.answer("partial");
    eventually("each has pushed", || ROUTES.iter().all(|it| !backend.requests(it.0).is_empty()));
    let (dropped, log) = fleet.finish(&backend);
    assert!(matches!(dropped, [(1..), 0, (1..)]) && log.contains("one too many"), "{log}");
}

#[test]
fn a_shutdown_flushes_or_counts_what_it_cannot() {
    require!(can_run(), NEEDS);
    for (answer, is_delivered) in
        [("ok", true), ("503", false), ("429:600", false), ("slow:600", false)]
    {
        let (fleet, backend) = Fleet::start("--push-interval 30m");
        backend.answer(answer);
        fleet.servers[1].client.profile("seconds=0.3");
        let (dropped, log) = fleet.finish(&backend);
        assert!(dropped.iter().all(|it| (*it == 0) == is_delivered), "{log}");
        assert_eq!(log.contains(r#""reason":"shutdown""#), !is_delivered, "{log}");
    }
}

#[test]
fn only_a_second_signal_that_is_no_echo_cuts_a_flush_short() {
    require!(can_run(), NEEDS);
    // The milliseconds between two signals. With none, the target ends and one signal follows.
    for (pause, is_flushed) in [(Some(200), true), (None, true), (Some(2000), false)] {
        let (mut fleet, backend) = Fleet::start("--push-interval 30m");
        backend.answer("503");
        let server = fleet.servers.remove(0);
        eventually("it has samples", || server.client.metric("collector_samples_total") > 0.0);
        match pause {
            Some(_) => server.signal(Signal::TERM),
            None => fleet.scene.workload.0.kill().unwrap(),
        }
        sleep(Duration::from_millis(pause.unwrap_or(2000)));
        server.signal(Signal::TERM);
        sleep(Duration::from_secs(1));
        backend.answer("ok");
        let (status, log) = server.wait();
        assert_eq!(status.success(), is_flushed, "{log}");
        assert_eq!(log.matches(r#""dropped":0"#).count(), if is_flushed { 2 } else { 0 }, "{log}");
        assert_eq!(log.contains("sampling ended"), pause.is_none(), "{log}");
        assert_eq!(log.contains("a second signal"), !is_flushed, "{log}");
    }
}

#[test]
fn a_shutdown_sends_nothing_to_a_backend_that_asked_for_a_pause() {
    require!(can_run(), NEEDS);
    let mut fleet = Fleet::new();
    let backend = fleet.backend([0; 2]);
    backend.answer("429:600");
    fleet.push("http://127.0.0.1", backend.ports, "", &[]);
    fleet.wait_for("requests", FAILED, 0);
    fleet.servers[1].client.profile("seconds=2");
    assert!(!fleet.finish(&backend).0.contains(&0));
    assert_eq!(ROUTES.map(|it| backend.requests(it.0).len()), [1; 3]);
}

//! `cargo xtask soak`: does `collector serve` level off, and leave nothing behind when killed?

mod bpf;
mod load;
mod trend;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Result, ensure};
use collector_tests::{Backend, Client, Server};
use rustix::process::Signal;

use self::trend::Reading;
use crate::{packages, shell};

const READINGS: u32 = 240;
const READINGS_A_LINE: u32 = 12;
const OUTPUT_BYTES: u64 = 4 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// How long to run
    #[arg(long, default_value = "1h", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// The collector to test [default: a release build]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

pub fn run(Args { duration, binary }: Args) -> Result<()> {
    ensure!(duration.as_secs() >= 60, "a trend needs a --duration of at least 1m");
    let binary = binary.map_or_else(shell::build_release, Ok)?;
    packages::install()?;
    if !rustix::process::geteuid().is_root() {
        let mut again = shell::as_root(env::current_exe()?, &["PATH", "CARGO_TARGET_DIR"])?;
        again.args(["soak", &format!("--duration={}s", duration.as_secs()), "--binary"]);
        return shell::run(again.arg(binary));
    }
    let scratch = tempfile::tempdir()?;
    let backend = Backend::start(packages::backend_python(), scratch.path(), [0; 2]);
    let server = start(&binary, duration, &scratch.path().join("profiles"), backend.ports);
    let (pid, client, began) = (server.process.pid(), server.client, Instant::now());
    let end = began + duration;
    let (readings, processes, requests, runtimes, pushed) = thread::scope(|scope| {
        let processes = scope.spawn(|| load::start_processes(scratch.path(), end));
        let runtimes = scope.spawn(|| load::start_runtimes(scratch.path(), end));
        let pushed = scope.spawn(|| load::trouble_backend(&backend, end));
        let readers = load::READERS.map(|reader| scope.spawn(move || reader.run(client, end)));
        let readings = watch(pid, began, duration);
        let requests: Result<u64> = readers.into_iter().map(|it| it.join().unwrap()).sum();
        (
            readings,
            processes.join().unwrap(),
            requests,
            runtimes.join().unwrap(),
            pushed.join().unwrap(),
        )
    });
    let (readings, processes, requests) = (readings?, processes?, requests?);
    println!("\n{} runs of Python and of Java, and {} pushes.", runtimes?, pushed?);
    println!("{processes} native processes ran, and ten readers made {requests} requests.");
    let mut checks = trend::judge(&readings);
    checks.extend(judge_metrics(client, duration));

    let objects = bpf::held_by(pid)?;
    let before = bpf::remaining(&objects, Duration::ZERO)?;
    server.stop(Signal::KILL);
    let after = bpf::remaining(&objects, Duration::from_secs(10))?;
    let text = format!("BPF programs and maps: {before} before SIGKILL, {after} after");
    checks.push((before > 0 && after == 0, text));
    for (passed, text) in &checks {
        println!("{} {text}", if *passed { "ok    " } else { "FAILED" });
    }
    ensure!(checks.iter().all(|(passed, _)| *passed), "the soak failed");
    Ok(())
}

/// The past fills early in the run, and five times the usual rate catches more of the processes.
fn start(binary: &Path, duration: Duration, output: &Path, [http, grpc]: [u16; 2]) -> Server {
    let mut command = Command::new(binary);
    command.args(["serve", "--freq=99", "--output-interval=20s", "--output-dir"]).arg(output);
    command.arg(format!("--output-size={OUTPUT_BYTES}"));
    command.arg(format!("--push-pyroscope=http://127.0.0.1:{http}"));
    command.arg(format!("--push-otlp=http://127.0.0.1:{grpc}")).arg("--push-otlp-protocol=grpc");
    Server::start(command.arg(format!("--retain={}s", duration.as_secs() / 10)))
}

fn watch(pid: u32, began: Instant, duration: Duration) -> Result<Vec<Reading>> {
    println!("{:>8} {:>12} {:>12} {:>12}", "seconds", "memory KB", "descriptors", "mappings");
    let read = |index: u32| {
        thread::sleep((duration * index / READINGS).saturating_sub(began.elapsed()));
        let reading = Reading::of(pid)?;
        if index.is_multiple_of(READINGS_A_LINE) {
            let Reading { memory_kb, descriptors, mappings } = reading;
            let seconds = began.elapsed().as_secs();
            println!("{seconds:>8} {memory_kb:>12} {descriptors:>12} {mappings:>12}");
        }
        Ok(reading)
    };
    (1..=READINGS).map(read).collect()
}

fn judge_metrics(client: Client, duration: Duration) -> [(bool, String); 3] {
    let metric = |name: &str| client.metric(name);
    let (samples, lost) = (metric("collector_samples_total"), metric("collector_lost_samples"));
    let cpu = 100.0 * metric("process_cpu_seconds_total") / duration.as_secs_f64();
    let (written, dropped) =
        (metric("collector_output_profiles_total"), metric("collector_output_dropped"));
    let bytes = metric("collector_output_bytes");
    let (pushed, unpushed) = (metric("collector_push_samples"), metric("collector_push_dropped"));
    [
        (
            pushed > 0.0 && unpushed == 0.0,
            format!("{pushed} samples pushed to two backends, {unpushed} dropped"),
        ),
        (samples > 0.0, format!("{samples} samples, {lost} lost, for {cpu:.1}% of one CPU")),
        (
            written > 0.0 && dropped == 0.0 && bytes <= OUTPUT_BYTES as f64,
            format!("{written} files written, {dropped} dropped, {bytes} bytes kept"),
        ),
    ]
}

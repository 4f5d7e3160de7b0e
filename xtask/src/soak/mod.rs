//! `cargo xtask soak`: does `collector serve` level off, and leave nothing behind when killed?

mod bpf;
mod load;
mod pushes;
mod term;
mod trend;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Result, ensure};
use collector_tests::{Backend, Client, Server};
use rustix::process::Signal;

use self::term::Term;
use self::trend::Reading;
use crate::{packages, shell};

const READINGS: u32 = 240;
const READINGS_A_LINE: u32 = 12;
const OUTPUT_BYTES: u64 = 4 << 20;
const MOST_LOST: f64 = 0.01;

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
    let pid = server.process.pid();
    let mut checks = match load_and_judge(&server, &backend, scratch.path(), duration) {
        Ok(checks) => checks,
        Err(error) => {
            eprintln!("The server's log:\n{}", server.stop(Signal::KILL).1);
            return Err(error);
        }
    };
    let objects = bpf::held_by(pid)?;
    let before = bpf::remaining(&objects, Duration::ZERO)?;
    let (_, log) = server.stop(Signal::KILL);
    let after = bpf::remaining(&objects, Duration::from_secs(10))?;
    let text = format!("BPF programs and maps: {before} before SIGKILL, {after} after");
    checks.push((before > 0 && after == 0, text));
    for (passed, text) in &checks {
        println!("{} {text}", if *passed { "ok    " } else { "FAILED" });
    }
    ensure!(checks.iter().all(|(passed, _)| *passed), "the soak failed. The server's log:\n{log}");
    Ok(())
}

fn load_and_judge(
    server: &Server,
    backend: &Backend,
    scratch: &Path,
    duration: Duration,
) -> Result<Vec<(bool, String)>> {
    let (client, began) = (server.client, Instant::now());
    let term = &Term::until(began + duration);
    thread::scope(|scope| {
        let processes = scope.spawn(|| term.run(|term| load::start_processes(scratch, term)));
        let runtimes = scope.spawn(|| term.run(|term| load::start_runtimes(scratch, term)));
        let pushes = scope.spawn(|| term.run(|term| pushes::watch(backend, client, term)));
        let readers =
            load::READERS.map(|it| scope.spawn(move || term.run(|term| it.run(client, term))));
        let readings = term.run(|term| watch(server.process.pid(), began, duration, term))?;
        let requests: u64 = readers.into_iter().map(|it| it.join().unwrap()).sum::<Result<_>>()?;
        let (processes, runtimes) = (processes.join().unwrap()?, runtimes.join().unwrap()?);
        let pushes = pushes.join().unwrap()?;
        println!("\n{processes} native processes ran, and {runtimes} each of Python and Java.");
        println!("Ten readers made {requests} requests.");
        Ok([trend::judge(&readings), pushes, judge_metrics(client, duration).into()].concat())
    })
}

/// The past fills early in the run, and five times the usual rate catches more of the processes.
fn start(binary: &Path, duration: Duration, output: &Path, [http, grpc]: [u16; 2]) -> Server {
    let mut command = Command::new(binary);
    // The native load is told by its file's name, which shows only in frames that have no symbol.
    command.env_remove("DEBUGINFOD_URLS");
    command.args(["serve", "--freq=99", "--output-interval=20s", "--output-dir"]).arg(output);
    command.arg(format!("--output-size={OUTPUT_BYTES}"));
    command.arg(format!("--push-pyroscope=http://127.0.0.1:{http}"));
    command.arg(format!("--push-otlp=http://127.0.0.1:{grpc}")).arg("--push-otlp-protocol=grpc");
    Server::start(command.arg(format!("--retain={}s", duration.as_secs() / 10)))
}

fn watch(pid: u32, began: Instant, duration: Duration, term: &Term) -> Result<Vec<Reading>> {
    println!(" seconds    memory KB      heap KB   workers KB  descriptors     mappings");
    let read = |index: u32| {
        thread::sleep((duration * index / READINGS).saturating_sub(began.elapsed()));
        let reading = Reading::of(pid)?;
        if index.is_multiple_of(READINGS_A_LINE) {
            let Reading { memory_kb, heap_kb, workers_kb, descriptors, mappings } = reading;
            let columns = [memory_kb, heap_kb, workers_kb, descriptors, mappings];
            let columns = columns.map(|value| format!("{value:>13}")).concat();
            println!("{:>8}{columns}", began.elapsed().as_secs());
        }
        Ok(reading)
    };
    (1..=READINGS).take_while(|_| !term.has_failed()).map(read).collect()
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
        (
            lost < MOST_LOST * samples,
            format!("{samples} samples, {lost} lost, for {cpu:.1}% of one CPU"),
        ),
        (
            written > 0.0 && dropped == 0.0 && bytes <= OUTPUT_BYTES as f64,
            format!("{written} files written, {dropped} dropped, {bytes} bytes kept"),
        ),
    ]
}

//! `collector serve` on the whole machine, during a build and then idle.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, ensure};

use super::{Bench, meter};

const WATCHED: Duration = Duration::from_secs(60);
const FILES: usize = 100;

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        // It may have ended by itself.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn get(address: &str, path: &str) -> Result<()> {
    let mut stream = TcpStream::connect(address)?;
    write!(stream, "GET {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n")?;
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer)?;
    ensure!(answer.starts_with(b"HTTP/1.1 200"), "{path} was refused");
    Ok(())
}

pub fn run(bench: &mut Bench) -> Result<()> {
    for number in 0..FILES {
        let source = format!(
            "#include <stdio.h>\nvoid show{number}(int n) {{ while (n--) printf(\"%d\", n * {number}); }}\n"
        );
        fs::write(bench.file(&format!("part{number}.c")), source)?;
    }
    fs::write(
        bench.file("Makefile"),
        "CFLAGS = -O2\nall: $(patsubst %.c,%.o,$(wildcard part*.c))\n",
    )?;
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
    let server = Server(
        bench
            .command(&format!("collector serve --listen {address}"))
            .stderr(Stdio::null())
            .spawn()?,
    );
    let pid = server.0.id();
    thread::sleep(Duration::from_secs(1));
    get(&address, "/readyz")?;
    let build = format!("make -B -j{}", thread::available_parallelism()?);
    // The first minute also reads symbol tables and debug files.
    for minute in ["first", "second"] {
        let (share, memory) = watch(&address, pid, || bench.cost(&[&build]).map(drop))?;
        bench.target(&format!("serve, {minute} minute: percent of the machine's CPU"), share, 0.3);
        bench.target(&format!("serve, {minute} minute: memory, MB"), memory, 60.0);
    }
    let rest = || {
        thread::sleep(Duration::from_secs(1));
        Ok(())
    };
    let (share, _) = watch(&address, pid, rest)?;
    bench.target("serve, idle and scraped: percent of the machine's CPU", share, 0.02);
    let (started, cpu_before) = (Instant::now(), meter::cpu_now(pid));
    thread::sleep(WATCHED);
    let share = share_since(pid, started, cpu_before)?;
    bench.target("serve, idle: percent of the machine's CPU", share, 0.02);
    Ok(())
}

/// Returns the server's share of the machine's CPU, and its peak memory.
fn watch(address: &str, pid: u32, load: impl Fn() -> Result<()>) -> Result<(f64, f64)> {
    let (started, cpu_before, mut memory) = (Instant::now(), meter::cpu_now(pid), 0.0_f64);
    let is_running = || started.elapsed() < WATCHED;
    thread::scope(|scope| -> Result<()> {
        let scraper = scope.spawn(|| -> Result<()> {
            while is_running() {
                get(address, "/debug/pprof/profile?seconds=10")?;
                get(address, "/metrics")?;
            }
            Ok(())
        });
        while !scraper.is_finished() {
            load()?;
            memory = memory.max(meter::memory_now(pid));
        }
        scraper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })?;
    Ok((share_since(pid, started, cpu_before)?, memory))
}

fn share_since(pid: u32, started: Instant, cpu_before: f64) -> Result<f64> {
    let available = started.elapsed().as_secs_f64() * thread::available_parallelism()?.get() as f64;
    Ok(100.0 * (meter::cpu_now(pid) - cpu_before) / available)
}

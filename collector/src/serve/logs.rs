//! One JSON object a line on standard error. A reader that stalls costs lines, never time.

use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::text::is_unsafe;

const QUEUE: usize = 256;
const LONGEST_FLUSH: Duration = Duration::from_secs(1);

static WAITING: AtomicU64 = AtomicU64::new(0);
static DROPPED: AtomicU64 = AtomicU64::new(0);

/// Each write is one whole line.
struct Queue(SyncSender<String>);

impl Write for Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        WAITING.fetch_add(1, Ordering::Relaxed);
        if self.0.try_send(harmless(&String::from_utf8_lossy(line))).is_err() {
            WAITING.fetch_sub(1, Ordering::Relaxed);
            DROPPED.fetch_add(1, Ordering::Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// JSON itself escapes only some of what can steer a terminal.
fn harmless(line: &str) -> String {
    let mut safe = String::with_capacity(line.len());
    for character in line.trim_end().chars() {
        match is_unsafe(character) {
            true => safe += &format!("\\u{:04x}", u32::from(character)),
            false => safe.push(character),
        }
    }
    safe + "\n"
}

pub fn start(level: LevelFilter) -> Result<()> {
    let (sender, lines) = mpsc::sync_channel::<String>(QUEUE);
    std::thread::Builder::new().name("logs".into()).spawn(move || {
        for line in lines {
            let failed = io::stderr().write_all(line.as_bytes()).is_err();
            DROPPED.fetch_add(failed.into(), Ordering::Relaxed);
            WAITING.fetch_sub(1, Ordering::Relaxed);
        }
    })?;
    let format = tracing_subscriber::fmt().json().flatten_event(true).with_target(false);
    let subscriber = format.with_max_level(level).with_writer(move || Queue(sender.clone()));
    // What the HTTP client's libraries say is of no use, and may hold a header.
    let quiet = ["h2", "hyper", "hyper_util", "rustls"].map(|name| (name, LevelFilter::OFF));
    // The BPF loader has a debug line for each relocation, which would overflow the queue.
    let libraries = Targets::new().with_default(level.min(LevelFilter::INFO)).with_targets(quiet);
    subscriber
        .finish()
        .with(libraries.with_target(env!("CARGO_CRATE_NAME"), level))
        .try_init()
        .map_err(|error| anyhow!("cannot start logging: {error}"))
}

pub fn dropped_lines() -> u64 {
    DROPPED.load(Ordering::Relaxed)
}

pub fn flush() {
    let began = Instant::now();
    while WAITING.load(Ordering::Relaxed) > 0 && began.elapsed() < LONGEST_FLUSH {
        std::thread::sleep(Duration::from_millis(2));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_means_the_same_and_steers_nothing() {
        let text = "a\x1b[2J\n\u{9b}\u{202e}\x7f\"é";
        let line = harmless(&serde_json::to_string(text).unwrap());
        assert!(!line.trim_end().contains(is_unsafe));
        assert_eq!(serde_json::from_str::<String>(&line).unwrap(), text);
    }
}

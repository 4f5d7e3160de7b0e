//! The signals that stop the server.

use std::time::Instant;

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::sys::signal::REPEAT_WINDOW;

pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
    first: Option<Instant>,
}

impl Signals {
    pub fn catch() -> std::io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            first: None,
        })
    }

    pub async fn next(&mut self) -> &'static str {
        let name = tokio::select! {
            _ = self.terminate.recv() => "SIGTERM",
            _ = self.interrupt.recv() => "SIGINT",
        };
        self.first.get_or_insert_with(Instant::now);
        name
    }

    /// The first may be still to come: a pod's target often ends just before its sidecar is stopped.
    pub async fn second(&mut self) -> &'static str {
        loop {
            let name = self.next().await;
            if self.first.is_some_and(|first| first.elapsed() > REPEAT_WINDOW) {
                return name;
            }
        }
    }
}

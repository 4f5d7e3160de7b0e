//! Runs a parser on untrusted input in a worker process, one request at a time.
//!
//! DWARF can nest until the stack overflows, or share its tables until memory and time run out,
//! and no thread survives that. A request is its open files and a line of JSON, and the answer is
//! a line of JSON.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::files::proc_self;
use crate::sys::message::{receive, send};
use crate::sys::worker::{Parent, Process, Program, limit_this_process};

/// On a busy machine a worker may wait this many times longer than it runs.
const WALL_TIME_FACTOR: u64 = 6;
/// A worker that has grown by more is replaced, which is quicker than freeing that much.
const MAX_GROWTH: u64 = 16 << 20;

/// What one request may use.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Allowance {
    pub memory: u64,
    pub cpu_seconds: u64,
}

#[derive(Serialize, Deserialize)]
struct Reply<A> {
    answer: A,
    has_grown: bool,
}

/// Has no process until the first request.
#[derive(Default)]
pub(super) struct Worker(Option<Process>);

impl Worker {
    /// Fails if the worker crashed or exceeded its allowance. The next request gets a new one.
    pub fn ask<A: DeserializeOwned>(
        &mut self,
        program: &Program,
        allowance: Allowance,
        files: &[BorrowedFd<'_>],
        question: &impl Serialize,
    ) -> io::Result<A> {
        // Sending fails if the worker was killed while it was idle.
        let process = match self.0.take().filter(|idle| idle.send_files(files).is_ok()) {
            Some(process) => process,
            None => {
                let process = program.start(proc_self())?;
                process.send_files(files)?;
                process
            }
        };
        let wall_time = Some(Duration::from_secs(allowance.cpu_seconds * WALL_TIME_FACTOR));
        process.socket.set_write_timeout(wall_time)?;
        process.socket.set_read_timeout(wall_time)?;
        send(&process.socket, &(allowance, question))?;
        let reply: Reply<A> = receive(&process.socket)?;
        self.0 = (!reply.has_grown).then_some(process);
        Ok(reply.answer)
    }

    pub fn stop(&mut self) {
        self.0 = None;
    }

    pub fn is_running(&self) -> bool {
        self.0.is_some()
    }

    pub fn cpu_time(&self) -> Duration {
        self.0.as_ref().map_or(Duration::ZERO, Process::cpu_time)
    }
}

/// The worker's main loop. `work` also returns its tables, which are freed only once the answer
/// is on its way.
pub(super) fn answer_requests<Q: DeserializeOwned, A: Serialize, Tables>(
    parent: Parent,
    mut work: impl FnMut(Q) -> (A, Tables),
) -> io::Result<()> {
    let memory_at_start = parent.worker_memory()?;
    loop {
        let _files = parent.receive_files()?;
        let (allowance, question): (Allowance, Q) = receive(&parent.socket)?;
        limit_this_process(parent.worker_memory()? + allowance.memory, allowance.cpu_seconds)?;
        let (answer, tables) = work(question);
        let has_grown = parent.worker_memory()? > memory_at_start + MAX_GROWTH;
        send(&parent.socket, &Reply { answer, has_grown })?;
        if has_grown {
            std::mem::forget(tables);
            return Ok(());
        }
    }
}

#[cfg(test)]
mod tests;

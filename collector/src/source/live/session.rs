//! One recording, from its start to what ends it: a deadline, a signal, or the target's exit.

use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::Child;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::Signal;
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::low_level::siginfo::Cause;

use super::target::Target;
use crate::process::Recording;
use crate::source::live::{Capture, Pause};
use crate::sys::launch;
use crate::sys::signal::{REPEAT_WINDOW, is_ignored};
use crate::text::{counted, thousands};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);
/// How long a command gets to end after a signal, before the next and stronger one.
const GRACE: Duration = Duration::from_secs(2);
/// One that outlives SIGKILL by this is stuck in the kernel, as on a file system that has stalled.
const TIME_TO_DIE: Duration = Duration::from_millis(300);

/// The signals that end a recording. Made before the capture, so that an early one is not fatal.
pub struct Signals(SignalDelivery<UnixStream, WithOrigin>);

enum Ending {
    /// The deadline, or the end of a target other than the command.
    Planned,
    CommandExited,
    /// With the signal, if the command did not get it from the terminal too.
    Interrupted(Option<Signal>),
}

pub struct Outcome {
    pub recording: Recording,
    pub exit_code: u8,
    /// A signal that did not come from the terminal ended it.
    pub was_signalled: bool,
}

impl Signals {
    pub fn catch() -> Result<Self> {
        let (read, write) = UnixStream::pair()?;
        let mut signals = vec![SIGINT, SIGTERM, SIGCHLD];
        signals.extend((!is_ignored(SIGHUP)).then_some(SIGHUP));
        Ok(Self(
            SignalDelivery::with_pipe(read, write, WithOrigin::default(), signals)
                .context("cannot catch signals")?,
        ))
    }

    fn interruption(&mut self) -> Option<Ending> {
        let origin = self.0.pending().find(|origin| origin.signal != SIGCHLD)?;
        let from_terminal = origin.cause == Cause::Kernel;
        Some(Ending::Interrupted(Signal::from_named_raw(origin.signal).filter(|_| !from_terminal)))
    }
}

impl Drop for Signals {
    /// Lets another Ctrl-C cut a slow report short.
    fn drop(&mut self) {
        let armed = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            // If this fails the report just runs to its end.
            let _ = signal_hook::flag::register_conditional_default(signal, Arc::clone(&armed));
        }
        let _ = std::thread::Builder::new().spawn(move || {
            std::thread::sleep(REPEAT_WINDOW);
            armed.store(true, Ordering::SeqCst);
        });
    }
}

/// Records until something ends it. A command that is still running then is ended too.
pub fn record(
    mut capture: Capture,
    mut command: Option<Child>,
    duration: Option<Duration>,
    mut signals: Signals,
) -> Result<Outcome> {
    let ending = watch(&mut capture, command.as_mut(), duration, &mut signals);
    let ran_to_end = matches!(
        (&ending, &capture.counters.target),
        (Ok(Ending::CommandExited), Target::Children)
    );
    let mut recording = capture.finish();
    recording.iter_mut().for_each(|recording| recording.origin.ran_to_end = ran_to_end);
    let exit_code = match &mut command {
        Some(child) => end_command(child, ending.as_ref().unwrap_or(&Ending::Planned))?,
        None => 0,
    };
    let was_signalled = matches!(ending?, Ending::Interrupted(Some(_)));
    Ok(Outcome { recording: recording?, exit_code, was_signalled })
}

fn watch(
    capture: &mut Capture,
    mut command: Option<&mut Child>,
    duration: Option<Duration>,
    signals: &mut Signals,
) -> Result<Ending> {
    let started = Instant::now();
    let deadline = duration.and_then(|duration| started.checked_add(duration));
    let progress = Progress::on_terminal(command.is_some());
    loop {
        let next = Instant::now() + PROGRESS_INTERVAL;
        let pause = capture.work(
            deadline.map_or(next, |deadline| deadline.min(next)),
            signals.0.get_read().as_fd(),
        )?;
        if pause == Pause::Woken {
            if let Some(ending) = signals.interruption() {
                return Ok(ending);
            }
            if command.as_mut().map(|child| child.try_wait()).transpose()?.flatten().is_some() {
                return Ok(Ending::CommandExited);
            }
        }
        if pause == Pause::TargetEnded
            || deadline.is_some_and(|deadline| Instant::now() >= deadline)
        {
            return Ok(Ending::Planned);
        }
        if let Some(progress) = &progress {
            progress.show(started.elapsed(), duration, capture.progress());
        }
    }
}

/// Returns our exit code: the command's own, unless we ended it because the time was up.
fn end_command(child: &mut Child, ending: &Ending) -> Result<u8> {
    let first = match ending {
        Ending::Planned => Some(Signal::TERM),
        Ending::CommandExited => None,
        Ending::Interrupted(signal) => *signal,
    };
    if let Some(status) = child.try_wait()? {
        return Ok(launch::exit_code(status));
    }
    let ended_by_us = matches!(ending, Ending::Planned);
    let steps = [(first, GRACE), (Some(Signal::TERM), GRACE), (Some(Signal::KILL), TIME_TO_DIE)];
    for (signal, time) in steps {
        signal.inspect(|signal| launch::signal(child, *signal));
        let patience = Instant::now() + time;
        while Instant::now() < patience {
            if let Some(status) = child.try_wait()? {
                return Ok(if ended_by_us { 0 } else { launch::exit_code(status) });
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    }
    Ok(u8::from(!ended_by_us))
}

/// A line on standard error that is redrawn in place.
struct Progress {
    /// A command may be writing to the same terminal, so the line keeps to the right margin and
    /// leaves the cursor where it was.
    beside_command: bool,
}

impl Progress {
    fn on_terminal(beside_command: bool) -> Option<Self> {
        let is_capable = std::env::var_os("TERM").is_none_or(|name| name != "dumb");
        (io::stderr().is_terminal() && is_capable).then(|| Self { beside_command })
    }

    fn show(&self, elapsed: Duration, duration: Option<Duration>, (samples, lost): (u64, u64)) {
        let of = duration
            .map(|duration| format!(" of {}", humantime::format_duration(duration)))
            .unwrap_or_default();
        let line = format!(
            "recording {:.1}s{of}: {}, {} lost",
            elapsed.as_secs_f64(),
            counted(samples, "sample"),
            thousands(lost)
        );
        self.draw(&if self.beside_command {
            format!("[{line}]")
        } else {
            format!("{line} (Ctrl-C stops)")
        });
    }

    fn draw(&self, line: &str) {
        const WIDTH: usize = 52;
        let columns =
            rustix::termios::tcgetwinsize(io::stderr()).map_or(0, |size| usize::from(size.ws_col));
        let columns = if columns == 0 { 80 } else { columns };
        let line = &line[..line.len().min(columns - 1)];
        let text = if self.beside_command {
            format!(
                "\x1b7\x1b[{}G{line:>WIDTH$}\x1b8",
                columns.saturating_sub(line.len().max(WIDTH)).max(1)
            )
        } else {
            format!("\r{line}\x1b[K")
        };
        // A terminal that has gone away is no reason to lose the recording.
        let _ = io::stderr().write_all(text.as_bytes());
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.draw("");
    }
}

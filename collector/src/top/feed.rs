//! The two threads behind the view. One runs the capture and cuts it into slices, and waits for
//! nothing but the kernel. The other names the slices and adds up the window.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::Message;
use super::window::Window;
use crate::process::Recording;
use crate::serve::{Backlog, Namer};
use crate::source::live::{Capture, Pause};

const SLICE: Duration = Duration::from_secs(1);
/// Short, so that the screen fills soon after the start and after a reset.
const FIRST_SLICE: Duration = Duration::from_millis(300);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// The sampler ends when this is dropped. Nobody waits for the threads, so quitting is prompt
/// even while a large program's symbols are being read.
pub struct Feed {
    /// A byte for each reset.
    resets: PipeWriter,
}

impl Feed {
    pub fn start(capture: Capture, span: Duration, to: &SyncSender<Message>) -> io::Result<Self> {
        let (requests, resets) = io::pipe()?;
        let backlog = Arc::new(Backlog::default());
        let (slices, sender) = (Arc::clone(&backlog), to.clone());
        thread::Builder::new().name("sampler".into()).spawn(move || {
            if let Err(error) = sample(capture, requests, &slices) {
                // It fails only once the view has closed.
                let _ = sender.send(Message::Failed(error));
            }
            slices.close();
        })?;
        let sender = to.clone();
        thread::Builder::new().name("namer".into()).spawn(move || name(&backlog, span, &sender))?;
        Ok(Self { resets })
    }

    /// Later snapshots hold only what is sampled from now on.
    pub fn reset(&mut self) {
        // It fails only once the sampler has ended.
        let _ = self.resets.write_all(&[0]);
    }
}

/// The view has no use for them.
fn without_times(mut recording: Recording) -> Recording {
    recording.timeline = Default::default();
    recording
}

/// Each slice goes into the backlog under the number of resets that came before it.
fn sample(mut capture: Capture, mut requests: PipeReader, backlog: &Backlog) -> Result<()> {
    let (mut resets, mut length) = (0, FIRST_SLICE);
    loop {
        match capture.work(Instant::now() + length, requests.as_fd())? {
            Pause::Deadline => {
                backlog.push(resets, without_times(capture.take()?));
                backlog.hurry();
                length = SLICE;
            }
            Pause::Woken => match requests.read(&mut [0; 64])? {
                0 => return Ok(()),
                count => {
                    capture.take()?;
                    (resets, length) = (resets + count as u64, FIRST_SLICE);
                }
            },
            Pause::TargetEnded => {
                backlog.push(resets, without_times(capture.finish()?));
                return Ok(());
            }
        }
    }
}

fn name(backlog: &Backlog, span: Duration, sender: &SyncSender<Message>) {
    let (mut namer, mut window) = (Namer::new(), Window::new(span));
    let mut is_first = true;
    while let Some(batch) = backlog.take() {
        let began = Instant::now();
        namer.name(batch).for_each(|(resets, slice)| window.add(resets, slice));
        if sender.send(Message::Snapshot(window.snapshot().into())).is_err() {
            return;
        }
        namer.rest();
        // The first picture is rough, and should not stay for long.
        if !std::mem::take(&mut is_first) {
            pause(began.elapsed(), backlog);
        }
    }
    // It fails only once the view has closed.
    let _ = sender.send(Message::TargetEnded);
}

/// A large program's symbols are read for each batch, which without this could keep a CPU busy.
/// The pause ends early rather than let samples be dropped.
fn pause(worked: Duration, backlog: &Backlog) {
    let end = Instant::now() + (2 * worked).min(LONGEST_PAUSE);
    while Instant::now() < end && backlog.fill() < 0.125 {
        thread::sleep(Duration::from_millis(50));
    }
}

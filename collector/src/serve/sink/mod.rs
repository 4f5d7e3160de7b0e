//! `--output-dir`: one profile for each interval, with no gap between them.

mod directory;

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use tokio::sync::mpsc;

pub(super) use self::directory::Directory;
use super::Shared;
use super::history::Slice;
use super::metrics::{OUTPUT_BYTES, OUTPUT_DROPPED, OUTPUT_WRITTEN};
use crate::format::pprof;
use crate::model::{Filter, View};

/// The intervals that may wait for a stalled disk.
const QUEUE: usize = 4;
const STALLED: &str = "disk_stalled";
const FAILED: &str = "write_failed";

/// Returns when the last interval is on disk.
pub async fn run(shared: Arc<Shared>, directory: Directory, interval: Duration) {
    shared.metrics.add(&OUTPUT_WRITTEN, &[], 0);
    [STALLED, FAILED].iter().for_each(|reason| shared.metrics.add(&OUTPUT_DROPPED, &[reason], 0));
    let (sender, mut receiver) = mpsc::channel::<Vec<Slice>>(QUEUE);
    let for_writer = Arc::clone(&shared);
    let writer = tokio::task::spawn_blocking(move || {
        while let Some(slices) = receiver.blocking_recv() {
            save(&slices, &directory, &for_writer);
        }
    });
    let (mut first, mut due, mut hold) = (0, Instant::now(), shared.history.hold());
    loop {
        due = Instant::now().max(due + interval);
        let last = shared.cut_at(due).await;
        shared.name_up_to(last).await;
        let slices = shared.history.between(first, last.number);
        if !slices.is_empty() && sender.try_send(slices).is_err() {
            tracing::warn!("a profile was not saved: the disk is still busy with earlier ones");
            shared.metrics.add(&OUTPUT_DROPPED, &[STALLED], 1);
        }
        if last.is_last {
            break;
        }
        first = last.number;
        hold.advance(first);
    }
    drop(sender);
    // A panic has been reported where it happened.
    let _ = writer.await;
}

fn save(slices: &[Slice], directory: &Directory, shared: &Shared) {
    let write = || -> Result<u64> {
        let (profile, mut content) = (Slice::merge(slices, &Filter::default())?, vec![]);
        pprof::write(&profile, View::Repaired, &mut content)?;
        directory.add(profile.origin.started.unwrap_or_else(SystemTime::now), &content)
    };
    match write() {
        Ok(total) => {
            shared.metrics.add(&OUTPUT_WRITTEN, &[], 1);
            shared.metrics.set(&OUTPUT_BYTES, &[], total as f64);
        }
        Err(error) => {
            tracing::warn!(error = format!("{error:#}"), "a profile was not saved");
            shared.metrics.add(&OUTPUT_DROPPED, &[FAILED], 1);
        }
    }
}

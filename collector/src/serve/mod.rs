//! Continuous profiling, served over HTTP.
//!
//! The sampler cuts the capture into slices, every ten seconds and wherever a reader's window
//! begins or ends. They pass through the backlog to the namer, and into the history. Each response,
//! file and push is a run of those slices, merged.

mod args;
mod backlog;
mod history;
mod http;
mod logs;
mod metrics;
mod namer;
mod sampler;
mod signals;
mod sink;
mod token;
mod usage;
mod window;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
pub(crate) use args::PushArgs;
pub use args::ServerArgs;
use tokio::task::{JoinSet, spawn_blocking};

use self::history::{Extent, History};
use self::metrics::Metrics;
use self::sampler::Sampler;
use self::signals::Signals;
use self::sink::Directory;
use self::sink::push::Pusher;
pub(crate) use self::{backlog::Backlog, namer::Namer};
use crate::process::Procfs;
pub use crate::released::in_serve::*;
use crate::source::live::{Capture, CaptureArgs};
use crate::sys::sync::lock;

/// A prime, so that sampling does not keep step with periodic work.
const DEFAULT_FREQUENCY: u64 = 19;
/// Kubernetes waits 30 seconds before it kills.
const LONGEST_FLUSH: Duration = Duration::from_secs(20);

struct Shared {
    sampler: Sampler,
    backlog: Backlog,
    history: History,
    metrics: Metrics,
}

/// Serves until a signal comes or the target ends.
pub fn run(args: &ServerArgs, capture: &CaptureArgs) -> Result<()> {
    run_pushing(args, None, capture)
}

pub(crate) fn run_pushing(
    args: &ServerArgs,
    push: Option<&PushArgs>,
    capture: &CaptureArgs,
) -> Result<()> {
    logs::start(args.log_level)?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .thread_name("collector")
        .enable_all()
        .build()
        .context("cannot start the server")?;
    let result = runtime.block_on(serve(args, push, capture));
    // A thread may be stuck on a disk.
    runtime.shutdown_background();
    logs::flush();
    result
}

async fn serve(args: &ServerArgs, push: Option<&PushArgs>, capture: &CaptureArgs) -> Result<()> {
    let mut signals = Signals::catch().context("cannot catch signals")?;
    let server = http::Server::bind(args).await?;
    let open = |path| Directory::open(path, args.output_size);
    let directory = args.output_dir.as_deref().map(open).transpose()?;
    let procfs = || Procfs::open(capture.target.proc_root.as_deref());
    let pushers = push.map(|push| Pusher::all(push, procfs).map(|all| (all, push.push_interval)));
    let (pushers, push_interval) = pushers.transpose()?.unwrap_or_default();
    let capture = Capture::start(capture, DEFAULT_FREQUENCY, false)?;
    let shared = Arc::new(Shared {
        sampler: Sampler::new()?,
        backlog: Backlog::default(),
        history: History::new(Extent { bytes: args.retain_size, duration: args.retain }),
        metrics: Metrics::default(),
    });
    shared.metrics.note_start();
    server.announce()?;
    capture.notices.iter().for_each(|notice| tracing::warn!("{notice}"));

    let [for_sampler, for_namer] = [&shared; 2].map(Arc::clone);
    let sampler = spawn_blocking(move || sampler::run(capture, &for_sampler));
    let namer = spawn_blocking(move || namer::run(&for_namer));
    let mut sinks = JoinSet::new();
    if let Some(directory) = directory {
        sinks.spawn(sink::run(Arc::clone(&shared), directory, args.output_interval));
    }
    for pusher in pushers {
        sinks.spawn(sink::run(Arc::clone(&shared), pusher, push_interval));
    }
    let server = tokio::spawn(server.run(Arc::clone(&shared)));

    let cause = tokio::select! {
        name = signals.next() => name,
        _ = shared.sampler.ended() => "sampling ended",
    };
    tracing::info!(cause, "stopping");
    shared.sampler.stop();
    let flush = async {
        let (sampled, named) = (sampler.await, namer.await);
        while sinks.join_next().await.transpose()?.is_some() {}
        server.await?;
        sampled?.and(named?)
    };
    tokio::select! {
        result = tokio::time::timeout(LONGEST_FLUSH, flush) => {
            result.map_err(|_| anyhow!("gave up on the last profile after {LONGEST_FLUSH:?}"))?
        }
        name = signals.second() => bail!("a second signal, {name}, cut the last profile short"),
    }
}

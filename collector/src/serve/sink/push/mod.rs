//! Pushes each interval to a backend. Each sample is counted as delivered or as dropped, once.

mod answer;
mod client;
mod secrets;
mod settings;
mod size_limit;
mod variables;
mod workloads;

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until};

use self::answer::Answer;
use self::client::Client;
use self::settings::{Protocol, Settings};
use self::size_limit::SizeLimit;
use self::workloads::Workloads;
use super::{Sink, Waiting};
use crate::format::push::{Batch, Request, otlp, pyroscope};
use crate::model::Filter;
use crate::process::Procfs;
use crate::serve::history::Slice;
use crate::serve::metrics::{PUSH_DROPPED, PUSH_QUEUE, PUSH_REQUESTS, PUSHED};
use crate::serve::{PushArgs, Shared, lock};

const FIRST_DELAY: Duration = Duration::from_millis(500);
const LONGEST_DELAY: Duration = Duration::from_secs(30);
/// For one request, as in the OpenTelemetry Collector. One that can never pass must not hold up the rest.
const LONGEST_RETRYING: Duration = Duration::from_secs(300);
const LONGEST_FLUSH: Duration = Duration::from_secs(10);
/// After the last sample, however long naming took. The server gives up at 20 s.
const LATEST_FLUSH_END: Duration = Duration::from_secs(18);

const QUEUE_FULL: &str = "queue_full";
const REJECTED: &str = "rejected";
const UNDELIVERABLE: &str = "undeliverable";
const SHUTDOWN: &str = "shutdown";
const REASONS: [&str; 4] = [QUEUE_FULL, REJECTED, UNDELIVERABLE, SHUTDOWN];

pub(in crate::serve) struct Pusher {
    /// `otlp` or `pyroscope`.
    backend: &'static str,
    client: Client,
    workloads: Mutex<Workloads>,
    queue_size: usize,
    size_limit: Mutex<SizeLimit>,
    /// When flushing ends, once sampling has.
    deadline: OnceCell<Instant>,
    /// The backend wants no request before this.
    not_before: Mutex<Instant>,
}

/// What became of a request.
enum Fate {
    Taken { rejected_profiles: usize },
    TooLarge,
    Dropped(&'static str),
}

impl Pusher {
    /// One for each backend that the flags or the variables name. It checks all that it can offline.
    pub fn all(args: &PushArgs, open_procfs: impl Fn() -> Result<Procfs>) -> Result<Vec<Self>> {
        let variable = |name: &str| std::env::var(name).ok();
        let new = |settings: Settings| {
            let backend =
                if settings.protocol == Protocol::Pyroscope { "pyroscope" } else { "otlp" };
            let given = variables::attributes(&args.push_label, &variable)?;
            let has_ids = settings.protocol != Protocol::Pyroscope;
            Ok(Self {
                backend,
                client: Client::new(settings)?,
                workloads: Workloads::new(given, has_ids, open_procfs()?).into(),
                queue_size: args.push_queue_size.try_into()?,
                size_limit: SizeLimit::new(args.push_request_size.try_into()?).into(),
                deadline: OnceCell::new(),
                not_before: Mutex::new(Instant::now()),
            })
        };
        Settings::all(args, &variable)?.into_iter().map(new).collect()
    }

    fn count_dropped(&self, samples: u64, reason: &str, shared: &Shared) {
        shared.metrics.add(&PUSH_DROPPED, &[self.backend, reason], samples);
        if samples > 0 {
            tracing::warn!(backend = self.backend, samples, reason, "samples were not pushed");
        }
    }

    async fn flush_deadline(&self, shared: &Shared) -> Instant {
        let latest = Instant::from_std(shared.sampler.ended().await.time) + LATEST_FLUSH_END;
        *self.deadline.get_or_init(async || latest.min(Instant::now() + LONGEST_FLUSH)).await
    }

    /// Takes from `left` each sample that it counts, so that it may be given up at any `await`.
    async fn push(
        self: &Arc<Self>,
        slices: Vec<Slice>,
        left: &mut u64,
        shared: &Shared,
    ) -> Result<()> {
        let this = Arc::clone(self);
        let sort = move || {
            Slice::merge(&slices, &Filter::default()).map(|it| lock(&this.workloads).sort(it))
        };
        let batch = Arc::new(spawn_blocking(sort).await??);
        let (mut parts, mut number) = (Vec::new(), 0);
        parts.push(0..batch.items.len());
        while let Some(part) = parts.pop().filter(|part| !part.is_empty()) {
            let request = self.encode(&batch, part.clone(), number).await?;
            let limit = lock(&self.size_limit).at(Instant::now().into_std());
            let fate = match request {
                Some(request) if part.len() == 1 || request.size <= limit => {
                    let may_shrink = part.len() > 1 && request.size > size_limit::SMALLEST;
                    Some((self.send(&request, may_shrink, shared).await, request))
                }
                _ => None,
            };
            let samples = batch.samples(part.clone());
            let (dropped, reason) = match fate {
                None | Some((Fate::TooLarge, _)) => {
                    let middle = part.start.midpoint(part.end);
                    parts.extend([middle..part.end, part.start..middle]);
                    continue;
                }
                Some((Fate::Dropped(reason), _)) => (samples, reason),
                Some((Fate::Taken { rejected_profiles }, mut request)) => {
                    // It does not say which, so the largest count as lost.
                    request.samples.sort_unstable();
                    (request.samples.iter().rev().take(rejected_profiles).sum(), REJECTED)
                }
            };
            shared.metrics.add(&PUSHED, &[self.backend], samples - dropped);
            self.count_dropped(dropped, reason, shared);
            (*left, number) = (left.saturating_sub(samples), number + 1);
        }
        Ok(())
    }

    /// `None` if it has too many items.
    async fn encode(
        &self,
        batch: &Arc<Batch>,
        part: Range<usize>,
        number: u32,
    ) -> Result<Option<Request>> {
        let encode = match self.client.settings.protocol {
            Protocol::Pyroscope if part.len() > pyroscope::MAX_ITEMS => return Ok(None),
            Protocol::Pyroscope => pyroscope::encode,
            Protocol::OtlpHttp | Protocol::OtlpGrpc => otlp::encode,
        };
        let (batch, frame) = (Arc::clone(batch), self.client.framing());
        let work = move || {
            let request = encode(&batch, part, number);
            Request { body: frame(request.body), ..request }
        };
        Ok(Some(spawn_blocking(work).await?))
    }

    async fn send(&self, request: &Request, may_shrink: bool, shared: &Shared) -> Fate {
        let (backend, began, mut delay) = (self.backend, Instant::now(), FIRST_DELAY);
        let count = |result| shared.metrics.add(&PUSH_REQUESTS, &[backend, result], 1);
        // An earlier request was given up while the backend's delay still ran.
        let not_before = *lock(&self.not_before);
        if self.deadline.get().is_some_and(|deadline| not_before > *deadline) {
            return Fate::Dropped(SHUTDOWN);
        }
        loop {
            let (answer, message) = self.client.send(&request.body).await;
            let not_before = match answer {
                Answer::Taken { rejected_profiles } => {
                    count(if rejected_profiles == 0 { "taken" } else { "partly_taken" });
                    if delay > FIRST_DELAY {
                        tracing::info!(backend, "the request has now been taken");
                    }
                    if !message.is_empty() {
                        tracing::warn!(
                            backend,
                            rejected_profiles,
                            answer = message,
                            "the backend has a remark"
                        );
                    }
                    return Fate::Taken { rejected_profiles };
                }
                Answer::TooLarge if may_shrink => {
                    count("too_large");
                    lock(&self.size_limit).note_refusal(request.size, Instant::now().into_std());
                    tracing::warn!(
                        backend,
                        bytes = request.size,
                        "a request was too large, and is split"
                    );
                    return Fate::TooLarge;
                }
                Answer::TooLarge | Answer::Refused => {
                    count("refused");
                    tracing::warn!(backend, error = message, "a request was refused");
                    return Fate::Dropped(REJECTED);
                }
                Answer::Later(after) => Instant::now() + after.min(2 * LONGEST_RETRYING),
            };
            *lock(&self.not_before) = not_before;
            count("failed");
            tracing::warn!(backend, error = message, "a request failed, and is tried again");
            // With jitter, so that a fleet does not come back all at once.
            let jitter = 0.5 + (RandomState::new().hash_one(()) % 1000) as f64 / 1000.0;
            let again = not_before.max(Instant::now() + delay.mul_f64(jitter));
            tokio::select! {
                () = sleep_until(again) => {}
                // A shutdown cuts our own delay short, but never the backend's.
                deadline = self.flush_deadline(shared) => {
                    if not_before > deadline {
                        return Fate::Dropped(SHUTDOWN);
                    }
                    sleep_until(not_before.max(again.min(Instant::now() + 2 * FIRST_DELAY))).await;
                }
            }
            if began.elapsed() > LONGEST_RETRYING {
                return Fate::Dropped(UNDELIVERABLE);
            }
            delay = (delay * 2).min(LONGEST_DELAY);
        }
    }
}

impl Sink for Pusher {
    fn begin(&self, Shared { metrics, .. }: &Shared) {
        let (to, protocol) = (self.client.settings.origin(), self.client.settings.protocol.name());
        tracing::info!(backend = self.backend, to, protocol, "pushing");
        metrics.add(&PUSHED, &[self.backend], 0);
        metrics.set(&PUSH_QUEUE, &[self.backend], 0.0);
        REASONS.iter().for_each(|reason| metrics.add(&PUSH_DROPPED, &[self.backend, reason], 0));
    }

    fn has_room(&self, waiting: Waiting, shared: &Shared) -> bool {
        shared.metrics.set(&PUSH_QUEUE, &[self.backend], waiting.bytes as f64);
        waiting.bytes <= self.queue_size
    }

    async fn deliver(self: &Arc<Self>, slices: Vec<Slice>, shared: &Arc<Shared>) {
        let mut left = slices.iter().map(|slice| slice.busy_samples).sum();
        let too_late = async { sleep_until(self.flush_deadline(shared).await).await };
        let reason = tokio::select! {
            biased;
            () = too_late => SHUTDOWN,
            result = self.push(slices, &mut left, shared) => {
                if let Err(error) = result {
                    tracing::error!(backend = self.backend, error = format!("{error:#}"), "cannot encode a profile");
                }
                UNDELIVERABLE
            }
        };
        self.count_dropped(left, reason, shared);
    }

    fn discard(&self, slices: &[Slice], shared: &Shared) {
        self.count_dropped(slices.iter().map(|slice| slice.busy_samples).sum(), QUEUE_FULL, shared);
    }

    /// Nobody can fetch the metrics any more.
    fn end(&self, Shared { metrics, .. }: &Shared) {
        let delivered = metrics.get(&PUSHED, &[self.backend]);
        let dropped: u64 =
            REASONS.iter().map(|it| metrics.get(&PUSH_DROPPED, &[self.backend, it])).sum();
        tracing::info!(backend = self.backend, delivered, dropped, "pushing has ended");
    }
}

//! Hands one profile for each interval to a sink, with no gap between them. Each sink has its own
//! bounded queue, so that none holds up sampling or another sink.

mod directory;
pub(super) mod push;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

pub(super) use self::directory::Directory;
use super::history::Slice;
use super::{Shared, lock};

/// What waits for a sink, beside the interval that it is busy with.
#[derive(Clone, Copy)]
pub(super) struct Waiting {
    pub intervals: usize,
    pub bytes: usize,
}

pub(super) trait Sink: Send + Sync + 'static {
    /// Its metrics exist from the start.
    fn begin(&self, shared: &Shared);

    /// It is told of each change.
    fn has_room(&self, waiting: Waiting, shared: &Shared) -> bool;

    /// Counts what it fails to deliver.
    fn deliver(
        self: &Arc<Self>,
        slices: Vec<Slice>,
        shared: &Arc<Shared>,
    ) -> impl Future<Output = ()> + Send;

    /// Counts an interval that had to make room.
    fn discard(&self, slices: &[Slice], shared: &Shared);

    /// All has been delivered or counted.
    fn end(&self, _: &Shared) {}
}

struct Queue<S> {
    sink: Arc<S>,
    shared: Arc<Shared>,
    /// `None` follows the last.
    intervals: Mutex<VecDeque<Option<Vec<Slice>>>>,
    added: Notify,
}

/// Returns when the last interval has been dealt with.
pub(super) async fn run(shared: Arc<Shared>, sink: impl Sink, interval: Duration) {
    sink.begin(&shared);
    let queue =
        Queue { sink: Arc::new(sink), shared, intervals: Mutex::default(), added: Notify::new() };
    tokio::join!(queue.fill(interval), queue.empty());
    queue.sink.end(&queue.shared);
}

impl<S: Sink> Queue<S> {
    async fn fill(&self, interval: Duration) {
        let shared = &self.shared;
        let (mut first, mut due, mut hold) = (0, Instant::now(), shared.history.hold());
        loop {
            due = Instant::now().max(due + interval);
            let last = shared.cut_at(due).await;
            shared.name_up_to(last).await;
            let slices = shared.history.between(first, last.number);
            let intervals = &mut lock(&self.intervals);
            intervals.extend((!slices.is_empty()).then_some(Some(slices)));
            // The newest stays, however large.
            while !self.has_room(intervals) && intervals.len() > 1 {
                self.sink.discard(&intervals.pop_front().flatten().unwrap_or_default(), shared);
            }
            self.added.notify_one();
            if last.is_last {
                return intervals.push_back(None);
            }
            first = last.number;
            hold.advance(first);
        }
    }

    fn has_room(&self, intervals: &VecDeque<Option<Vec<Slice>>>) -> bool {
        let bytes = intervals.iter().flatten().flatten().map(Slice::size).sum();
        self.sink.has_room(Waiting { intervals: intervals.len(), bytes }, &self.shared)
    }

    fn take(&self) -> Option<Option<Vec<Slice>>> {
        let intervals = &mut lock(&self.intervals);
        intervals.pop_front().inspect(|_| _ = self.has_room(intervals))
    }

    async fn empty(&self) {
        loop {
            match self.take() {
                Some(Some(slices)) => self.sink.deliver(slices, &self.shared).await,
                Some(None) => return,
                None => self.added.notified().await,
            }
        }
    }
}

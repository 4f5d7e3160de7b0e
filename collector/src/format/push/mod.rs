//! What backends are sent: samples by workload, as OTLP or as Pyroscope's push request.

mod dictionary;
mod message;
pub(crate) mod otlp;
pub(crate) mod pyroscope;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use crate::model::{Entry, Event, Profile, Sampling, Weight};

/// The attributes of a workload, under OpenTelemetry's names.
pub(crate) type Workload = BTreeMap<String, String>;

pub(crate) const SERVICE: &str = "service.name";
pub(crate) const HOST: &str = "host.name";
pub(crate) const NAMESPACE: &str = "k8s.namespace.name";
pub(crate) const POD: &str = "k8s.pod.name";
pub(crate) const POD_CONTAINER: &str = "k8s.container.name";
pub(crate) const CONTAINER: &str = "container.name";
pub(crate) const CONTAINER_ID: &str = "container.id";

/// One interval, in a form that can be split anywhere.
pub(crate) struct Batch {
    pub profile: Profile,
    pub workloads: Vec<Workload>,
    /// A workload and an entry of the profile, by their indexes. Those of one workload and event,
    /// a series, lie together.
    pub items: Vec<(usize, usize)>,
}

/// One encoded part of a batch.
pub(crate) struct Request {
    pub body: Vec<u8>,
    /// As the backend counts it, with nothing compressed.
    pub size: usize,
    /// The samples in each of its profiles.
    pub samples: Vec<u64>,
}

struct Series<'a> {
    workload: usize,
    event: &'a Event,
    /// Another event differs from it only in its modifiers, as `cycles:u` does from `cycles:k`.
    has_twin: bool,
    entries: Vec<(&'a Entry, Weight)>,
    /// In nanoseconds since 1970.
    span: Range<u64>,
}

impl Batch {
    fn entry(&self, item: (usize, usize)) -> (&Entry, Weight) {
        let (entry, weight) =
            self.profile.entries.get_index(item.1).expect("items are of this profile");
        (entry, *weight)
    }

    pub fn samples(&self, part: Range<usize>) -> u64 {
        self.items[part].iter().map(|item| self.entry(*item).1.samples).sum()
    }

    /// Pyroscope takes two profiles of one series and one millisecond for copies, and shows one. So
    /// each request of a batch, by its `number`, starts a millisecond later.
    fn series(&self, part: Range<usize>, number: u32) -> Vec<Series<'_>> {
        let key = |item: &(usize, usize)| (item.0, self.entry(*item).0.event);
        let whole = self.profile.origin.span();
        let start = whole.start + Duration::from_millis(number.into()).as_nanos() as u64;
        let series = self.items[part].chunk_by(|left, right| key(left) == key(right));
        series
            .map(|items| {
                let events = &self.profile.events;
                let event = &events[usize::from(key(&items[0]).1)];
                Series {
                    workload: items[0].0,
                    event,
                    has_twin: events.iter().filter(|it| kind(it) == kind(event)).count() > 1,
                    entries: items.iter().map(|item| self.entry(*item)).collect(),
                    span: start..whole.end.max(start + 1),
                }
            })
            .collect()
    }
}

impl Series<'_> {
    fn total(&self) -> Weight {
        let mut total = Weight::default();
        self.entries.iter().for_each(|(_, weight)| total += *weight);
        total
    }

    /// What its periods are of, and their unit, as backends know them.
    fn period_type(&self) -> (String, &'static str) {
        let name = identifier(if self.has_twin { &self.event.name } else { kind(self.event) });
        (name, self.event.unit.name())
    }

    fn period(&self) -> i64 {
        let total = self.total();
        value(match self.event.sampling {
            _ if self.event.is_off_cpu() => 1,
            Some(Sampling::Period(period)) => period,
            _ => (total.period / total.samples.max(1)).max(1),
        })
    }
}

fn kind(event: &Event) -> &str {
    if event.is_clock() { "cpu" } else { event.name.split(':').next().unwrap_or_default() }
}

/// Letters, digits and `_`, with no digit first: what Prometheus takes for a name.
fn identifier(text: &str) -> String {
    let name = text.replace(|it: char| !it.is_ascii_alphanumeric(), "_");
    if name.starts_with(|it: char| !it.is_ascii_digit()) { name } else { format!("_{name}") }
}

fn value(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

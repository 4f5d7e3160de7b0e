//! What `/metrics` shows, in the text format of Prometheus.
//!
//! No label comes from a profiled process, so the number of series is fixed.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use super::{Shared, lock, logs, usage};
use crate::model::{Profile, SkidKind, UnwindEnd};
use crate::process::Recording;
use crate::source::live::Fill;

/// A counter if its name ends in `_total`, and otherwise a gauge.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Family {
    name: &'static str,
    labels: &'static [&'static str],
    help: &'static str,
}

macro_rules! families {
    ($($constant:ident: $name:literal [$($label:ident),*] $help:literal;)*) => {
        $(pub const $constant: Family =
            Family { name: $name, labels: &[$(stringify!($label)),*], help: $help };)*
    };
}

families! {
    SAMPLES: "collector_samples_total" [event] "Samples collected, those of idle CPUs included.";
    IDLE: "collector_idle_samples_total" [event] "Samples of idle CPUs, which are not pushed.";
    LOST: "collector_lost_samples_total" [event, reason] "Samples that are in no profile.";
    VERDICTS: "collector_verdicts_total" [event, verdict] "Samples by verdict.";
    SKID: "collector_skid_total" [event, kind] "Samples outside the top frame, by kind of skid.";
    UNWINDS: "collector_unwinds_total" [event, outcome] "User stacks, by how their walk ended.";
    INCIDENTS: "collector_incidents_total" [event, kind] "Slow paths and mishaps that cost no sample.";
    MAP_FILL: "collector_map_fill_ratio" [map] "The share of a BPF map that is in use.";
    MAP_BYTES: "collector_map_bytes" [] "Kernel memory of the BPF maps.";
    BACKLOG_FILL: "collector_backlog_fill_ratio" [] "The share in use of the queue of unnamed samples.";
    RETAINED_BYTES: "collector_retained_bytes" [] "Memory that the past takes.";
    RETAINED_SECONDS: "collector_retained_seconds" [] "Time that the past covers.";
    OUTPUT_WRITTEN: "collector_output_profiles_total" [] "Profiles written to the output directory.";
    OUTPUT_DROPPED: "collector_output_dropped_profiles_total" [reason] "Profiles that were not written.";
    OUTPUT_BYTES: "collector_output_bytes" [] "Size of the profiles in the output directory.";
    PUSHED: "collector_push_samples_total" [backend] "Samples that the backend has taken.";
    PUSH_DROPPED: "collector_push_dropped_samples_total" [backend, reason] "Samples that the backend will not get.";
    PUSH_REQUESTS: "collector_push_requests_total" [backend, result] "Requests sent to the backend.";
    PUSH_QUEUE: "collector_push_queue_bytes" [backend] "Memory of the intervals that wait for the backend.";
    READERS: "collector_http_readers" [] "Profiles and pages in progress.";
    REQUESTS: "collector_http_requests_total" [route, code] "Requests answered.";
    CONNECTIONS_DROPPED: "collector_http_dropped_connections_total" [reason] "Connections that the server gave up on.";
    LOG_DROPPED: "collector_dropped_log_lines_total" [] "Log lines that standard error did not take.";
    BUILD: "collector_build_info" [version] "Always 1.";
    CPU: "process_cpu_seconds_total" [] "User and system CPU time of the server.";
    RESIDENT: "process_resident_memory_bytes" [] "Resident memory of the server.";
    DESCRIPTORS: "process_open_fds" [] "Open file descriptors.";
    STARTED: "process_start_time_seconds" [] "When the server started, since the Unix epoch.";
}

#[derive(Default)]
pub struct Metrics {
    series: Mutex<BTreeMap<&'static Family, BTreeMap<Vec<String>, f64>>>,
    workers_cpu_time: Mutex<Duration>,
}

impl Metrics {
    pub fn add(&self, family: &'static Family, labels: &[&str], count: u64) {
        self.change(family, labels, |value| *value += count as f64);
    }

    pub fn set(&self, family: &'static Family, labels: &[&str], new: f64) {
        self.change(family, labels, |value| *value = new);
    }

    pub fn get(&self, family: &'static Family, labels: &[&str]) -> u64 {
        let mut count = 0;
        self.change(family, labels, |value| count = *value as u64);
        count
    }

    fn change(&self, family: &'static Family, labels: &[&str], change: impl FnOnce(&mut f64)) {
        debug_assert_eq!(family.labels.len(), labels.len());
        let labels = labels.iter().map(ToString::to_string).collect();
        change(lock(&self.series).entry(family).or_default().entry(labels).or_default());
    }

    pub fn note_start(&self) {
        self.set(&BUILD, &[env!("CARGO_PKG_VERSION")], 1.0);
        self.set(&STARTED, &[], SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64());
        if let Some(bytes) = usage::map_bytes() {
            self.set(&MAP_BYTES, &[], bytes as f64);
        }
    }

    pub fn note_fill(&self, Fill { counts, processes, unwind_rows }: Fill) {
        for (map, fill) in
            [("counts", counts), ("processes", processes), ("unwind_rows", unwind_rows)]
        {
            self.set(&MAP_FILL, &[map], fill);
        }
    }

    /// Losses are counted before naming, which may be what is stuck.
    pub fn note_recording(&self, recording: &Recording) {
        for event in &recording.events {
            for (family, counts) in [(&LOST, &event.lost), (&INCIDENTS, &event.counters)] {
                counts.iter().for_each(|(name, n)| self.add(family, &[&event.name, name], *n));
            }
        }
    }

    pub fn note_profile(&self, profile: &Profile) {
        for ((_, totals), event) in profile.all_totals().zip(&profile.events) {
            let event = &*event.name;
            self.add(&SAMPLES, &[event], totals.weight.samples);
            self.add(&IDLE, &[event], totals.idle.samples);
            for (verdict, count) in totals.verdicts() {
                self.add(&VERDICTS, &[event, verdict], count);
            }
            for kind in SkidKind::ALL {
                self.add(&SKID, &[event, kind.name()], *totals.skid.get(kind).unwrap_or(&0));
            }
            for end in &UnwindEnd::ALL {
                self.add(&UNWINDS, &[event, end.name()], *totals.unwind.get(end).unwrap_or(&0));
            }
        }
    }

    /// Called by the thread that ends workers, so that none counts both as running and as ended.
    pub fn note_workers(&self, running: Duration) {
        let mut total = lock(&self.workers_cpu_time);
        // The time of one that has ended is rounded down.
        *total = (running + usage::children_cpu_time()).max(*total);
    }

    /// Reads the values that nothing reports as they change.
    pub fn note_present(&self, shared: &Shared) {
        let retained = shared.history.extent();
        let values = [
            (&RETAINED_BYTES, Some(retained.bytes as f64)),
            (&RETAINED_SECONDS, Some(retained.duration.as_secs_f64())),
            (&BACKLOG_FILL, Some(shared.backlog.fill())),
            (&LOG_DROPPED, Some(logs::dropped_lines() as f64)),
            (&CPU, Some((usage::own_cpu_time() + *lock(&self.workers_cpu_time)).as_secs_f64())),
            (&RESIDENT, usage::resident_bytes().map(|bytes| bytes as f64)),
            (&DESCRIPTORS, usage::open_descriptors().map(|count| count as f64)),
        ];
        for (family, value) in values {
            value.into_iter().for_each(|value| self.set(family, &[], value));
        }
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        for (Family { name, labels, help }, series) in lock(&self.series).iter() {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            let _ = writeln!(text, "# HELP {name} {help}\n# TYPE {name} {kind}");
            for (values, number) in series {
                let pair = |(label, value): (_, &String)| format!("{label}=\"{}\"", escape(value));
                let pairs = labels.iter().zip(values).map(pair).collect::<Vec<_>>().join(",");
                let _ = match pairs.is_empty() {
                    true => writeln!(text, "{name} {number}"),
                    false => writeln!(text, "{name}{{{pairs}}} {number}"),
                };
            }
        }
        text
    }
}

fn escape(value: &str) -> String {
    crate::text::printable(value).replace('\\', r"\\").replace('"', "\\\"")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_cannot_end_its_quotes_or_its_line() {
        let metrics = Metrics::default();
        [2, 3].into_iter().for_each(|count| metrics.add(&SAMPLES, &["a\"} 1\nb"], count));
        let text = metrics.text();
        let lines: Vec<_> = text.lines().skip(1).collect();
        let series = r#"collector_samples_total{event="a\"} 1\\nb"} 5"#;
        assert_eq!(lines, ["# TYPE collector_samples_total counter", series]);
    }
}

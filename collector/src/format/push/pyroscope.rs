//! Pyroscope's `push.v1.PushRequest`: for each series its labels, and a gzipped pprof profile.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use super::dictionary::Dictionary;
use super::{
    Batch, CONTAINER, CONTAINER_ID, HOST, NAMESPACE, POD, POD_CONTAINER, Request, SERVICE, Series,
    Workload, identifier, value,
};
use crate::format::pprof::message as pprof;
use crate::model::Tables;

/// Its default limit on a profile is 16,000 samples.
pub(crate) const MAX_ITEMS: usize = 16_000;
/// What Grafana's own agents call these.
pub(crate) const LABELS: [(&str, &str); 6] = [
    (SERVICE, "service_name"),
    (HOST, "hostname"),
    (NAMESPACE, "namespace"),
    (POD, "pod"),
    (POD_CONTAINER, "container"),
    (CONTAINER, "container"),
];

#[derive(Message)]
struct PushRequest {
    #[prost(message, repeated, tag = "1")]
    series: Vec<RawSeries>,
}

#[derive(Message)]
struct RawSeries {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<Label>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<RawSample>,
}

#[derive(Message)]
struct Label {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct RawSample {
    #[prost(bytes = "vec", tag = "1")]
    profile: Vec<u8>,
}

pub(crate) fn encode(batch: &Batch, part: Range<usize>, number: u32) -> Request {
    let (all, mut size) = (batch.series(part, number), 0);
    let raw = |series: &Series| {
        let labels = labels(series, &batch.workloads[series.workload]);
        let profile = profile(series, &batch.profile.tables);
        size += profile.len() + labels.iter().map(Message::encoded_len).sum::<usize>();
        RawSeries { labels, samples: vec![RawSample { profile: gzip(&profile) }] }
    };
    let body = PushRequest { series: all.iter().map(raw).collect() }.encode_to_vec();
    Request { body, size, samples: all.iter().map(|it| it.total().samples).collect() }
}

pub(crate) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut out = GzEncoder::new(Vec::new(), Compression::new(2));
    out.write_all(bytes).and_then(|()| out.finish()).expect("a vector takes all that is written")
}

/// The name of the label for an attribute.
pub(crate) fn label_name(attribute: &str) -> String {
    let known = LABELS.iter().find(|(name, _)| *name == attribute);
    known.map_or_else(|| identifier(attribute), |(_, label)| (*label).into())
}

fn labels(series: &Series, workload: &Workload) -> Vec<Label> {
    let named = workload.iter().filter(|(name, _)| *name != CONTAINER_ID);
    let mut labels: BTreeMap<_, _> =
        named.map(|(name, it)| (label_name(name), it.clone())).collect();
    let name = if series.event.is_clock() { "process_cpu".into() } else { series.period_type().0 };
    labels.insert("__name__".into(), name);
    // Each profile holds its own interval, and is no running sum.
    labels.insert("__delta__".into(), "false".into());
    labels.into_iter().map(|(name, value)| Label { name, value }).collect()
}

/// A dictionary's indexes serve as pprof's IDs, since in both 0 is "none".
fn profile(series: &Series, tables: &Tables) -> Vec<u8> {
    let mut dictionary = Dictionary::default();
    let samples = dictionary.samples(series, tables);
    let texts = dictionary.attributes.0.iter().map(|it| it.value.clone().unwrap_or_default().text);
    let texts: Vec<String> = texts.collect();
    let texts: Vec<i64> = texts.iter().map(|text| dictionary.string(text).into()).collect();
    let mut value_type = |name: &str, unit| pprof::ValueType {
        name: dictionary.string(name).into(),
        unit: dictionary.string(unit).into(),
    };
    let (name, unit) = series.period_type();
    let (counts, periods) = (value_type("samples", "count"), value_type(&name, unit));
    let dictionary = dictionary.finish();

    let mut bytes = Vec::new();
    for ((stack, attributes), weight) in samples {
        let label = |index: i32| pprof::Label {
            key: dictionary.attributes[index as usize].key.into(),
            text: texts[index as usize],
            number: 0,
        };
        let sample = pprof::Sample {
            locations: dictionary.stacks[stack as usize]
                .locations
                .iter()
                .map(|it| *it as u64)
                .collect(),
            values: vec![value(weight.samples), value(weight.period)],
            labels: attributes.into_iter().map(label).collect(),
            extension: None,
        };
        prost::encoding::message::encode(pprof::SAMPLE_FIELD, &sample, &mut bytes);
    }
    let mappings = dictionary.mappings.iter().zip(0..).skip(1).map(|(it, id)| pprof::Mapping {
        id,
        file: it.file.into(),
        build_id: it.attributes.first().map_or(0, |index| texts[*index as usize]),
        has_functions: true,
        ..Default::default()
    });
    let locations = dictionary.locations.iter().zip(0..).skip(1).map(|(it, id)| {
        let lines =
            it.lines.iter().map(|it| pprof::Line { function: it.function as u64, line: it.line });
        pprof::Location {
            id,
            mapping: it.mapping as u64,
            lines: lines.collect(),
            ..Default::default()
        }
    });
    let functions = dictionary.functions.iter().zip(0..).skip(1).map(|(it, id)| pprof::Function {
        id,
        name: it.name.into(),
        system_name: 0,
        file: it.file.into(),
        start_line: it.start_line,
    });
    let rest = pprof::Profile {
        sample_types: vec![counts, periods],
        mappings: mappings.collect(),
        locations: locations.collect(),
        functions: functions.collect(),
        strings: dictionary.strings.into_iter().map(String::into_bytes).collect(),
        time_nanos: value(series.span.start),
        duration_nanos: value(series.span.end - series.span.start),
        period_type: Some(periods),
        period: series.period(),
        ..Default::default()
    };
    [bytes, rest.encode_to_vec()].concat()
}

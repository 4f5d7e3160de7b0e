//! OTLP's request: a resource for each workload, with a profile for each event.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use prost::Message;

use super::dictionary::Dictionary;
pub(crate) use super::message::Response;
use super::message::{
    self, KeyValue, Resource, ResourceProfiles, Sample, Scope, ScopeProfiles, Text, ValueType,
};
use super::{Batch, Request, Series, value};
use crate::model::Tables;

pub(crate) fn encode(batch: &Batch, part: Range<usize>, number: u32) -> Request {
    let (series, mut dictionary) = (batch.series(part, number), Dictionary::default());
    let resource = |series: &[Series]| {
        let attribute = |(key, text): (&String, &String)| KeyValue {
            key: key.clone(),
            value: Some(Text { text: text.clone() }),
        };
        let attributes = batch.workloads[series[0].workload].iter().map(attribute).collect();
        let scope = Scope { name: "collector".into(), version: env!("CARGO_PKG_VERSION").into() };
        let profiles = series.iter().map(|it| profile(it, &batch.profile.tables, &mut dictionary));
        ResourceProfiles {
            resource: Some(Resource { attributes }),
            scopes: vec![ScopeProfiles { scope: Some(scope), profiles: profiles.collect() }],
        }
    };
    let resources = series.chunk_by(|a, b| a.workload == b.workload).map(resource).collect();
    let body =
        message::Request { resources, dictionary: Some(dictionary.finish()) }.encode_to_vec();
    Request {
        size: body.len(),
        body,
        samples: series.iter().map(|it| it.total().samples).collect(),
    }
}

/// A profile has one value. For a clock that is the count, as in OpenTelemetry's own profiler.
fn profile(series: &Series, tables: &Tables, dictionary: &mut Dictionary) -> message::Profile {
    let is_clock = series.event.is_clock();
    let mut value_type = |name, unit| {
        Some(ValueType { name: dictionary.string(name), unit: dictionary.string(unit) })
    };
    let (name, unit) = series.period_type();
    let period_type = value_type(&name, unit);
    let sample_type = if is_clock { value_type("samples", "count") } else { period_type.clone() };
    let samples = dictionary.samples(series, tables).into_iter();
    let samples = samples.map(|((stack, attributes), weight)| {
        let values = vec![value(if is_clock { weight.samples } else { weight.period })];
        Sample { stack, attributes, values }
    });
    message::Profile {
        sample_type,
        samples: samples.collect(),
        time: series.span.start,
        duration: series.span.end - series.span.start,
        period_type,
        period: series.period(),
        id: [0, 1].map(|_| RandomState::new().hash_one(series.span.start).to_le_bytes()).concat(),
    }
}

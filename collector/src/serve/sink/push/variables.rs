//! OpenTelemetry's environment variables. No message quotes a value, which may be a secret.

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;

use crate::format::push::{HOST, SERVICE, Workload, pyroscope};
use crate::text::printable;

/// Pyroscope takes 30 labels, and we add up to 10.
const MAX_ATTRIBUTES: usize = 20;
/// Its limits on a label.
const MAX_NAME_BYTES: usize = 1000;
const MAX_VALUE_BYTES: usize = 2048;

/// The value of a variable.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// An empty one counts as unset.
pub fn get(environment: Environment, name: &str) -> Option<String> {
    environment(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// The name and the value of an exporter's setting: the one for profiles, or else the general one.
pub fn exporter(environment: Environment, setting: &str) -> Option<(String, String)> {
    let names = ["PROFILES_", ""].map(|signal| format!("OTEL_EXPORTER_OTLP_{signal}{setting}"));
    names.into_iter().find_map(|name| get(environment, &name).map(|value| (name, value)))
}

/// By the specification, any other word is false too, with a warning.
pub fn is_true((name, value): (String, String)) -> bool {
    value.to_ascii_lowercase().parse().unwrap_or_else(|_| {
        tracing::warn!("{name} is neither true nor false, and counts as false");
        false
    })
}

/// `a=1,b=2%2C3`.
pub fn pairs(name: &str, text: &str) -> Result<Vec<(String, String)>> {
    let decode =
        |text: &str| Some(percent_decode_str(text.trim()).decode_utf8().ok()?.into_owned());
    let pair = |item: &str| {
        let (key, value) = item.split_once('=').filter(|(key, _)| !key.trim().is_empty())?;
        decode(key).zip(decode(value))
    };
    let pairs: Option<_> = text.split(',').filter(|it| !it.trim().is_empty()).map(pair).collect();
    pairs.with_context(|| {
        format!("{name} must be KEY=VALUE,KEY=VALUE, with %2C for a comma in a value")
    })
}

/// Those that every workload gets. A label may have Pyroscope's name for an attribute.
pub fn attributes(labels: &[String], environment: Environment) -> Result<Workload> {
    const RESOURCE: &str = "OTEL_RESOURCE_ATTRIBUTES";
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let mut all = vec![(HOST.to_owned(), host)];
    all.extend(pairs(RESOURCE, &get(environment, RESOURCE).unwrap_or_default())?);
    all.extend(get(environment, "OTEL_SERVICE_NAME").map(|name| (SERVICE.into(), name)));
    for (name, value) in pairs("--push-label", &labels.join(","))? {
        let known = pyroscope::LABELS.iter().find(|(_, label)| *label == name);
        all.push((known.map_or(name, |(attribute, _)| (*attribute).into()), value));
    }
    let all = all.into_iter().filter(|(_, value)| !value.is_empty());
    let all: Workload =
        all.map(|(name, value)| (printable(&name).into(), printable(&value).into())).collect();
    ensure!(
        all.len() <= MAX_ATTRIBUTES,
        "give at most {MAX_ATTRIBUTES} attributes in --push-label and {RESOURCE}"
    );
    for (name, value) in &all {
        ensure!(name.len() <= MAX_NAME_BYTES, "an attribute's name is over {MAX_NAME_BYTES} bytes");
        ensure!(
            value.len() <= MAX_VALUE_BYTES,
            "the attribute {name} is over {MAX_VALUE_BYTES} bytes"
        );
    }
    Ok(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_win_over_the_service_s_name_and_that_over_the_resource() {
        let environment = |name: &str| match name {
            "OTEL_RESOURCE_ATTRIBUTES" => {
                Some(" service.name=a, k8s.pod.name = p%2Cq ,team=x=y,none=,".into())
            }
            "OTEL_SERVICE_NAME" => Some("b".into()),
            _ => None,
        };
        let found = attributes(&[], &environment).unwrap();
        assert_eq!([SERVICE, "k8s.pod.name", "team"].map(|it| &*found[it]), ["b", "p,q", "x=y"]);
        assert!(found.contains_key(HOST) && !found.contains_key("none"));
        assert_eq!(attributes(&["service_name=c".into()], &environment).unwrap()[SERVICE], "c");
        assert!(attributes(&["bare".into()], &environment).is_err());
    }
}

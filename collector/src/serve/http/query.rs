//! The parameters that the page and the profile endpoint share.

use std::time::Duration;

use super::period::{Times, parse_time};
use super::refusal::Refusal;
use crate::format::Options;
use crate::model::{Filter, Group, Verdict, View};
use crate::text::parse_duration;
use crate::view::Format;

/// Each costs a pass over the symbols or tasks of every slice.
const MAX_PARAMETERS: usize = 32;

#[derive(Debug, Default)]
pub struct Query {
    pub times: Times,
    pub format: Option<Format>,
    pub filter: Filter,
    pub options: Options,
}

impl Query {
    /// As in Go, the first of a repeated parameter counts, and unknown ones are ignored. Filters
    /// add up. An empty value, which a form sends for no choice, is none.
    pub fn parse(pairs: Vec<(String, String)>) -> Result<Self, Refusal> {
        if pairs.len() > MAX_PARAMETERS {
            return Err(Refusal::bad_request(format!("give at most {MAX_PARAMETERS} parameters")));
        }
        let mut query = Self::default();
        for (name, value) in pairs.into_iter().rev().filter(|(_, value)| !value.is_empty()) {
            let is_list = ["group_by", "pid", "tid", "verdict"].contains(&&*name);
            for value in value.rsplitn(if is_list { MAX_PARAMETERS } else { 1 }, ',') {
                query
                    .set(&name, value.into())
                    .map_err(|it| Refusal::bad_request(format!("{name}: {it}")))?;
            }
        }
        query.filter.view = query.options.view;
        Ok(query)
    }

    fn set(&mut self, name: &str, value: String) -> Result<(), String> {
        match name {
            "seconds" => self.times.seconds = seconds(&value)?,
            "last" => self.times.last = Some(parse_duration(&value)?),
            "from" => self.times.from = Some(parse_time(&value)?),
            "to" => self.times.to = Some(parse_time(&value)?),
            "format" => self.format = Some(format(&value)?),
            "stacks" => self.options.view = view(&value)?,
            "group_by" => self.options.group_by.insert(0, group(&value)?),
            "idle" => self.options.idle = switch(&value)?,
            "interpreter_frames" => self.options.interpreter_frames = switch(&value)?,
            "for_pyroscope" => self.options.for_pyroscope = switch(&value)?,
            "pid" => self.filter.pids.push(value.parse().map_err(|_| "give a process ID")?),
            "tid" => self.filter.tids.push(value.parse().map_err(|_| "give a thread ID")?),
            "exclude" => self.filter.excluded.push(value),
            "comm" => self.filter.comms.push(value),
            "container" => self.filter.containers.push(value),
            "symbol" => self.filter.symbols.push(value),
            "verdict" if Verdict::NAMES.contains(&&*value) => self.filter.verdicts.push(value),
            "verdict" => return Err(one_of(Verdict::NAMES)),
            _ => {}
        }
        Ok(())
    }
}

/// To Go, 0 means the default.
fn seconds(text: &str) -> Result<Option<Duration>, &'static str> {
    let time = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    Ok(Some(time.ok_or("give a number of seconds, such as 30")?).filter(|time| !time.is_zero()))
}

fn format(text: &str) -> Result<Format, String> {
    let formats = [
        ("pprof", Format::Pprof),
        ("svg", Format::Svg),
        ("json", Format::Json),
        ("folded", Format::Folded),
        ("html", Format::Html),
        ("speedscope", Format::Speedscope),
        ("firefox", Format::Firefox),
    ];
    let found = formats.iter().find(|(name, _)| *name == text);
    found.map(|(_, format)| *format).ok_or_else(|| one_of(formats.map(|(name, _)| name)))
}

fn switch(text: &str) -> Result<bool, String> {
    match text {
        "1" | "true" => Ok(true),
        "0" | "false" => Ok(false),
        _ => Err(one_of(["1", "0"])),
    }
}

fn view(text: &str) -> Result<View, String> {
    let found = View::ALL.into_iter().find(|view| view.name() == text);
    found.ok_or_else(|| one_of(View::ALL.map(View::name)))
}

fn group(text: &str) -> Result<Group, String> {
    let found = Group::ALL.into_iter().find(|it| it.name() == text || it.alias() == Some(text));
    found.ok_or_else(|| one_of(Group::ALL.map(Group::name)))
}

fn one_of<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    format!("give one of {}", Vec::from_iter(names).join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Query, Refusal> {
        let pairs = text.split('&').filter_map(|pair| pair.split_once('='));
        Query::parse(pairs.map(|(name, value)| (name.into(), value.into())).collect())
    }

    #[test]
    fn parameters_are_read_as_go_reads_them() {
        let query = parse("seconds=14&seconds=9&debug=1&pid=&comm=a&comm=b").unwrap();
        assert_eq!(query.times.seconds, Some(Duration::from_secs(14)));
        assert_eq!((query.filter.pids.len(), query.filter.comms.len()), (0, 2));
        assert_eq!(parse("pid=1,2&pid=3").unwrap().filter.pids.len(), 3);
        let filter = parse("tid=1,2&exclude=pause").unwrap().filter;
        assert_eq!((filter.tids.len(), filter.excluded), (2, vec!["pause".into()]));
        assert_eq!(parse("seconds=0").unwrap().times.seconds, None);
    }

    #[test]
    fn a_bad_value_is_refused_by_name() {
        for text in ["seconds=-1", "seconds=NaN", "seconds=1e99", "last=x", "pid=-1", "stacks=x"] {
            let Refusal(_, reason) = parse(text).unwrap_err();
            assert!(reason.starts_with(text.split('=').next().unwrap()), "{text}: {reason}");
        }
    }
}

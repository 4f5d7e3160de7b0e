//! Profiles for people: the text report, annotation, flame graphs and the viewer.
//! It picks the writer for `-o`.

pub mod annotate;
pub mod diff;
pub mod file;
pub mod flame_graph;
mod gzipped;
mod pager;
pub mod report;
pub mod script;
mod terminal;
#[cfg(test)]
mod tests;
pub(crate) mod viewer;

use std::io::{self, Write};
use std::path::Path;

use anyhow::bail;

pub(crate) use self::pager::page;
pub use self::terminal::{last_error, notice, print, terminal_width};
use crate::format::{Options, firefox, folded, json, pprof, speedscope};
use crate::model::Profile;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    Folded,
    Pprof,
    Svg,
    Html,
    Speedscope,
    Firefox,
}

impl Format {
    pub fn of(path: &Path) -> anyhow::Result<Self> {
        let name = format!("/{}", path.display()).to_ascii_lowercase();
        let known = [
            (".speedscope.json", Self::Speedscope),
            ("/speedscope.json", Self::Speedscope),
            (".firefox.json", Self::Firefox),
            ("/firefox.json", Self::Firefox),
            (".json", Self::Json),
            (".html", Self::Html),
            (".htm", Self::Html),
            (".folded", Self::Folded),
            (".svg", Self::Svg),
            (".pb.gz", Self::Pprof),
        ];
        match known.into_iter().find(|(extension, _)| name.ends_with(extension)) {
            Some((_, format)) => Ok(format),
            None => bail!(
                "cannot tell the format of {}: end its name in .html, .svg, .pb.gz, .json, \
                 .folded, .speedscope.json or .firefox.json",
                path.display()
            ),
        }
    }

    /// `out` should be buffered.
    pub fn write(
        self,
        profile: &Profile,
        options: &Options,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        match self {
            Self::Json => json::write(profile, options.view, out),
            Self::Pprof if options.for_pyroscope => {
                pprof::write_as(profile, options.view, pprof::Dialect::Pyroscope, out)
            }
            Self::Pprof => pprof::write(profile, options.view, out),
            Self::Svg => flame_graph::write(profile, options, out),
            Self::Html => viewer::write(profile, options, out),
            Self::Speedscope => speedscope::write(profile, options, out),
            Self::Firefox => firefox::write(profile, options, out),
            Self::Folded => folded::write(profile, options, out),
        }
    }
}

/// What was profiled, and for how long.
pub fn title(profile: &Profile) -> String {
    let origin = &profile.origin;
    match origin.duration.is_zero() {
        true => origin.target.trim().into(),
        false => format!("{}, {}", origin.target.trim(), crate::text::duration(origin.duration)),
    }
}

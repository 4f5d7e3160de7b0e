//! Profiles as files and as a report: one module a format.

pub mod diff;
pub mod file;
pub mod folded;
pub mod json;
pub mod pprof;
pub mod report;
pub mod script;
pub mod stored;
pub mod svg;
#[cfg(test)]
mod tests;

use std::io::{self, Write};
use std::path::Path;

use anyhow::bail;

use crate::profile::{Group, Profile, Selection, View};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    Folded,
    Pprof,
    Svg,
}

/// How stacks are shown, in every output that shows them.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Options {
    /// Which stack to show for each sample
    #[arg(long = "stacks", value_enum, value_name = "VIEW", default_value_t)]
    pub view: View,
    /// Sum samples by these keys, and put stacks under them
    #[arg(long, value_enum, value_name = "KEY", value_delimiter = ',')]
    pub group_by: Vec<Group>,
    /// Leave inlined functions out of the call tree, flame graph and folded stacks
    #[arg(long)]
    pub no_inline: bool,
    /// Count idle CPUs in the report and the flame graph
    #[arg(long)]
    pub idle: bool,
}

impl Options {
    pub fn selection(&self, event: u16) -> Selection<'static> {
        let (view, idle, inlined) = (self.view, self.idle, !self.no_inline);
        Selection { event, view, idle, inlined, roots: &[], leaf_first: false }
    }

    /// What stacks are put under: thread names, unless other groups were asked for.
    fn roots(&self) -> Vec<Group> {
        let mut roots = self.group_by.clone();
        roots.retain(|group| !matches!(group, Group::Symbol | Group::Module));
        if roots.is_empty() { vec![Group::Thread] } else { roots }
    }
}

impl Format {
    pub fn of(path: &Path) -> anyhow::Result<Self> {
        let name = path.as_os_str().to_string_lossy().to_ascii_lowercase();
        let known = [
            (".json", Self::Json),
            (".folded", Self::Folded),
            (".svg", Self::Svg),
            (".pb.gz", Self::Pprof),
        ];
        match known.into_iter().find(|(extension, _)| name.ends_with(extension)) {
            Some((_, format)) => Ok(format),
            None => bail!(
                "cannot tell the format of {}: end its name in .json, .folded, .svg or .pb.gz",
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
            Self::Pprof => pprof::write(profile, options.view, out),
            Self::Svg => svg::write(profile, options, out),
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

/// The columns to fit a report to: `None` unless standard output is a terminal or `COLUMNS` is set.
pub fn terminal_width() -> Option<usize> {
    const NARROWEST: usize = 40;
    let asked = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    let found = || Some(rustix::termios::tcgetwinsize(io::stdout()).ok()?.ws_col.into());
    asked.or_else(found).filter(|width| *width > 0).map(|width: usize| width.clamp(NARROWEST, 1000))
}

/// Writes to standard output, with colour only where it is wanted. A reader that has left is no error.
pub fn print(text: &str) -> anyhow::Result<()> {
    let mut out = anstream::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            bail!("cannot write to standard output: {error}")
        }
        _ => Ok(()),
    }
}

/// One line on standard error.
pub fn notice(text: &str) {
    // There is nowhere left to report a failure.
    let _ = writeln!(io::stderr(), "collector: {}", crate::text::printable(text));
}

/// The last of the failures, after a notice for each of the others.
pub fn last_error(results: Vec<anyhow::Result<()>>) -> anyhow::Result<()> {
    let mut errors: Vec<_> = results.into_iter().filter_map(Result::err).collect();
    let last = errors.pop();
    errors.iter().for_each(|error| notice(&format!("{error:#}")));
    last.map_or(Ok(()), Err)
}

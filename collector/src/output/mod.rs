//! Profiles as files and as a report: one module a format.

pub mod file;
pub mod folded;
pub mod json;
pub mod report;
pub mod script;

use std::io::{self, Write};
use std::path::Path;

use anyhow::bail;

use crate::profile::{Group, Profile, View};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    Folded,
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
        let known = [(".json", Self::Json), (".folded", Self::Folded)];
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
            Self::Folded => folded::write(profile, options, out),
        }
    }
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

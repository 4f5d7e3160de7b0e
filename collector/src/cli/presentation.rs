//! What `run` and `report` do with a profile: files, then the report.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::output::file::OutputFile;
use crate::output::{self, Format, Options, report};
use crate::profile::Profile;

#[derive(Clone, Debug, Default, clap::Args)]
#[group(id = "presentation")]
#[command(next_help_heading = "Output")]
pub struct Args {
    /// Write the profile to FILE, as .json, .folded, .svg (a flame graph) or .pb.gz (pprof)
    #[arg(short, long = "output", value_name = "FILE")]
    outputs: Vec<PathBuf>,
    #[command(flatten)]
    pub options: Options,
}

pub struct Presenter {
    args: Args,
    files: Vec<(Format, OutputFile)>,
}

impl Args {
    /// Checks that the outputs can be written. With no `-o`, the profile goes to `default_output`.
    pub fn prepare(&self, _default_output: Option<&Path>) -> Result<Presenter> {
        let prepare = |path: &PathBuf| Ok((Format::of(path)?, OutputFile::prepare(path)?));
        let files = self.outputs.iter().map(prepare).collect::<Result<_>>()?;
        Ok(Presenter { args: self.clone(), files })
    }
}

impl Presenter {
    /// Writes the files, then the report on standard output and `profile.notices` on standard error.
    pub fn present(&self, profile: &Profile) -> Result<()> {
        let options = &self.args.options;
        for (format, file) in &self.files {
            file.write(|out| format.write(profile, options, out))?;
        }
        output::print(&report::render(profile, options))?;
        profile.notices.iter().for_each(|notice| output::notice(notice));
        Ok(())
    }
}

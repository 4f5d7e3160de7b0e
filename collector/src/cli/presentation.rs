//! What `run` and `report` do with a profile: files, then the report.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::format::Options;
use crate::model::{Profile, View};
use crate::pipeline::Input;
use crate::process::Recording;
use crate::view;
use crate::view::annotate::Binaries;
use crate::view::file::OutputFile;
use crate::view::report::Limits;
use crate::view::{Format, annotate, report};

/// What `run` saves when it has no `-o`, and `report` opens when it has no file.
pub const DEFAULT_PROFILE: &str = "collector.pb.gz";

#[derive(Clone, Debug, Default, clap::Args)]
#[group(id = "presentation")]
#[command(next_help_heading = "Output")]
pub struct Args {
    /// Write the profile to FILE, as .html (a viewer), .svg (a flame graph), .pb.gz (pprof), .json,
    /// .folded, .speedscope.json or .firefox.json
    #[arg(short, long = "output", value_name = "FILE")]
    outputs: Vec<PathBuf>,
    /// Print no report; files, notices and --annotate are as without it
    #[arg(short, long)]
    quiet: bool,
    /// Print a long report straight to the terminal, not through PAGER or less
    #[arg(long)]
    no_pager: bool,
    #[command(flatten)]
    pub options: Options,
    #[command(flatten)]
    limits: Limits,
    /// List this function's instructions and source lines with their shares; `*` stands for any text
    #[arg(long, value_name = "FUNCTION", help_heading = "Report")]
    annotate: Vec<String>,
}

pub struct Presenter {
    args: Args,
    files: Vec<(Format, OutputFile)>,
    /// No one asked for it, so a failure to write it is only a notice.
    default: Option<OutputFile>,
    announced: Vec<String>,
    /// Where `--annotate` finds code.
    pub binaries: Binaries,
}

impl Args {
    /// Checks that the outputs can be written. With no `-o`, the profile goes to `default_output`.
    pub fn prepare(&self, default_output: Option<&Path>) -> Result<Presenter> {
        let prepare = |path: &PathBuf| Ok((Format::of(path)?, OutputFile::prepare(path)?));
        let files: Vec<_> = self.outputs.iter().map(prepare).collect::<Result<_>>()?;
        let default = default_output.filter(|_| files.is_empty()).map(OutputFile::prepare);
        let default = default.and_then(|file| file.inspect_err(note_unsaved).ok());
        let default = default.map(OutputFile::keeping_old);
        Ok(Presenter {
            args: self.clone(),
            files,
            default,
            announced: Vec::new(),
            binaries: Binaries::default(),
        })
    }
}

impl Presenter {
    /// Keeps the recording's modules open, if `--annotate` will need them.
    pub fn keep_code_of(&mut self, recording: &Recording) {
        if !self.args.annotate.is_empty() {
            self.binaries = Binaries::of(recording);
        }
    }

    pub fn forgo_pager(&mut self) {
        self.args.no_pager = true;
    }

    /// Prints one of the profile's notices now, and not again with the report.
    pub fn announce(&mut self, notice: &str) {
        view::notice(notice);
        self.announced.push(notice.into());
    }

    /// Writes the files, the report on standard output, and `profile.notices` on standard error.
    /// The notices come last, where no pager hides them. One output that fails does not cost
    /// the others.
    pub fn present(&self, profile: &Profile) -> Result<()> {
        let Args { options, limits, quiet, no_pager, .. } = &self.args;
        let write = |format: Format, file: &OutputFile| {
            file.write(|out| format.write(profile, options, out))
        };
        let mut results: Vec<_> =
            self.files.iter().map(|(format, file)| write(*format, file)).collect();
        let default = self.default.as_ref().map(|file| write(Format::Pprof, file).map(|()| file));
        let width = view::terminal_width();
        let mut text =
            if *quiet { String::new() } else { report::render(profile, options, limits, width) };
        for function in &self.args.annotate {
            let listing = annotate::render(profile, function, &self.binaries, width);
            results.push(listing.map(|listing| text += &listing));
        }
        results.push(if *no_pager { view::print(&text) } else { view::page(&text) });
        let unannounced = profile.notices.iter().filter(|notice| !self.announced.contains(notice));
        unannounced.for_each(|notice| view::notice(notice));
        match default {
            Some(Ok(file)) => view::notice(&format!(
                "saved {}; `collector report -o profile.html` makes a page to explore it in",
                file.path().display()
            )),
            Some(Err(error)) => note_unsaved(&error),
            None => {}
        }
        view::last_error(results)
    }
}

/// Opens a file for `report` or `diff`, and says at once if the filters leave nothing of it.
pub(super) fn open(input: &Input, path: &Path, view: View) -> Result<Profile> {
    let profile = input.open(path, view)?;
    if profile.samples() == 0 && profile.events.iter().any(|it| it.left_out_by_filter() > 0) {
        view::notice(match input.filter.is_empty() && input.import.time.is_some() {
            true => "no sample falls in that span of time",
            false => {
                "no sample passes the filters; names must match whole, and `*` stands for any text"
            }
        });
    }
    Ok(profile)
}

fn note_unsaved(error: &anyhow::Error) {
    view::notice(&format!("the profile is not saved: {error:#}"));
}

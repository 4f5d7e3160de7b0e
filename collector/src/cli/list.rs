//! `collector list`: this machine's events.

use std::process::ExitCode;

use rustix::io::Errno;

use crate::source::events::{Availability, Catalog, Entry, Kind, Machine};
use crate::view;

#[derive(clap::Args)]
pub struct Args {
    /// Show only events whose name or kind holds this text
    #[arg(value_name = "TEXT")]
    filter: Option<String>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let machine = Machine::this();
    let mut entries = Catalog::new(&machine).entries();
    if let Some(filter) = &args.filter {
        let holds = |text: &str| text.to_lowercase().contains(&filter.to_lowercase());
        entries.retain(|entry| holds(&spellings(entry)) || holds(entry.kind.name()));
        anyhow::ensure!(
            !entries.is_empty(),
            "no event matches {filter:?}; `collector list` shows them all"
        );
    }
    let footer = if machine.core_pmus().is_empty() { NO_PMU } else { MORE_EVENTS };
    view::print(&format!("{}\n{footer}\n", table(&entries)))?;
    Ok(ExitCode::SUCCESS)
}

const NO_PMU: &str =
    "This machine has no hardware PMU, so no event is precise; see `collector doctor`.";
const MORE_EVENTS: &str = if cfg!(target_arch = "aarch64") {
    "Also: raw events (r11), and the vendor's names that `perf list` shows."
} else {
    "Also: raw events (r20d1, cpu/event=0xd1,umask=0x20/), and the vendor's names \
    that `perf list` shows.\nAdd :p, :pp or :ppp for that precise level, or :P for the highest."
};

fn spellings(entry: &Entry) -> String {
    [&[&*entry.name], &*entry.aliases].concat().join(", ")
}

fn table(entries: &[Entry]) -> String {
    let width =
        entries.iter().map(|entry| spellings(entry).len()).max().unwrap_or(0).max("EVENT".len());
    let mut text = format!("{:width$}  {:8}  PRECISE\n", "EVENT", "KIND");
    for entry in entries {
        let precise = match entry.availability {
            Availability::Opens(level @ 1..) => format!("up to :{}", "p".repeat(level.into())),
            Availability::Unknown(_) if entry.kind == Kind::Software => "no".into(),
            Availability::Unknown(Errno::BUSY) => "not probed: the PMU is busy".into(),
            Availability::Unknown(_) => "not probed: needs privilege".into(),
            Availability::Opens(0) | Availability::Absent => "no".into(),
        };
        text += &format!("{:width$}  {:8}  {precise}\n", spellings(entry), entry.kind.name());
    }
    text
}

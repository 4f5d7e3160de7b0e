//! The flags that choose events.

/// What `-F max` parses to.
pub(super) const HIGHEST_FREQUENCY: u64 = u64::MAX;

/// What to sample, and how often.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Events")]
pub struct EventArgs {
    /// Event to sample, in perf's syntax; repeat it, or separate with commas
    /// [default: the most precise cycles, else cpu-clock]
    #[arg(short = 'e', long = "event", value_name = "EVENT")]
    pub events: Vec<String>,
    /// Samples a second, or `max` for the kernel's limit
    #[arg(short = 'F', long = "freq", value_name = "HZ", conflicts_with = "period")]
    #[arg(value_parser = parse_frequency, allow_negative_numbers = true)]
    pub frequency: Option<u64>,
    /// Take a sample every PERIOD events (nanoseconds, for a clock)
    #[arg(short = 'c', long = "count", value_name = "PERIOD")]
    #[arg(value_parser = parse_period, allow_negative_numbers = true)]
    pub period: Option<u64>,
    /// Sample loads with their address, latency and source; with -e, ask that event for them
    #[arg(long = "mem")]
    pub memory: bool,
    /// Sample only loads that take more than CYCLES [default: 30 on Intel]
    #[arg(long = "ldlat", value_name = "CYCLES", requires = "memory")]
    pub load_latency: Option<u16>,
    /// Read the CPU's branch records (LBR) as evidence for repairs
    #[arg(long = "branch-stack", value_name = "MODE", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "history")]
    pub branches: Option<BranchKind>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum BranchKind {
    /// The latest calls and returns
    History,
    /// The user calls that have not returned yet
    CallStack,
}

fn parse_frequency(text: &str) -> Result<u64, &'static str> {
    let (digits, scale) = text.strip_suffix(['k', 'K']).map_or((text, 1), |digits| (digits, 1000));
    match digits.parse().map(|number: u64| number.saturating_mul(scale)) {
        _ if text.eq_ignore_ascii_case("max") => Ok(HIGHEST_FREQUENCY),
        Ok(hertz @ 1..) => Ok(hertz),
        _ => Err("give a whole number of samples a second, 1 or more, or `max`"),
    }
}

fn parse_period(text: &str) -> Result<u64, &'static str> {
    check_period(text.parse().unwrap_or(0))
}

/// The kernel keeps a period in a signed word, and takes 0 to mean "do not sample".
pub(super) fn check_period(period: u64) -> Result<u64, &'static str> {
    match i64::try_from(period) {
        Ok(1..) => Ok(period),
        _ => Err("a period is a whole number of events, from 1 to 2^63 - 1"),
    }
}

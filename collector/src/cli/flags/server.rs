//! The flags of the server, and the variables that stand for them.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction};
use tracing::level_filters::LevelFilter;

use crate::serve::ServerArgs;
use crate::text::parse_duration;

/// A window is held in memory until its end, whatever `--retain-size` says.
const LONGEST_WINDOW: Duration = Duration::from_secs(3600);
const LONGEST_PAST: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(clap::Args)]
#[command(next_help_heading = "Server")]
struct ServerFlags {
    /// The address to serve on; `:PORT` means every IPv4 address
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7470", value_parser = address)]
    listen: SocketAddr,
    /// Require the bearer token in this file, except for /healthz and /readyz
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// How much of the past to keep in memory
    #[arg(long, value_name = "TIME", default_value = "15m", value_parser = time(LONGEST_PAST))]
    retain: Duration,
    /// The most memory that the past may take
    #[arg(long, value_name = "SIZE", default_value = "16M", value_parser = size)]
    retain_size: u64,
    /// The longest profile that `?seconds=` may ask for
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = time(LONGEST_WINDOW))]
    max_duration: Duration,
    /// How many profiles and pages may be in progress at once
    #[arg(long, value_name = "COUNT", default_value_t = 32)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1024))]
    max_readers: u16,
    /// Write one pprof file for each interval into this directory
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    /// The time that each of those files covers
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = time(LONGEST_WINDOW))]
    output_interval: Duration,
    /// The most space that they may take; the oldest are deleted first
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = size)]
    output_size: u64,
    /// The least severe messages to log: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
}

settings!(ServerFlags => ServerArgs { listen, token_file, retain, retain_size, max_duration, max_readers, output_dir, output_interval, output_size, log_level });

/// Lets `--some-flag` come from `COLLECTOR_SOME_FLAG`.
///
/// No flag may be named `--port` or `--service-*`: Kubernetes sets those variables in every pod
/// beside a Service named `collector`.
pub fn from_environment(arg: Arg) -> Arg {
    let Some(long) = arg.get_long() else { return arg };
    let name = format!("COLLECTOR_{}", long.replace('-', "_").to_uppercase());
    let is_switch = matches!(arg.get_action(), ArgAction::SetTrue);
    // Templates leave variables empty or false, which must not count as giving the flag.
    let is_off = |value: String| {
        value.is_empty()
            || is_switch && ["0", "false", "no", "off"].contains(&&*value.to_lowercase())
    };
    if std::env::var(&name).is_ok_and(is_off) {
        return arg;
    }
    let arg = arg.env(&*name.leak()).hide_env_values(true);
    if is_switch { arg.value_parser(BoolishValueParser::new()) } else { arg }
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let literal = match text.rsplit_once(':') {
        Some(("", port)) => format!("0.0.0.0:{port}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        _ => text.into(),
    };
    literal.parse().map_err(|_| "give an IP address and a port: 127.0.0.1:7470, [::1]:7470, :7470")
}

pub(super) fn time(longest: Duration) -> impl Fn(&str) -> Result<Duration, String> + Clone {
    move |text| match parse_duration(text)? {
        time if (Duration::from_secs(1)..=longest).contains(&time) => Ok(time),
        _ => Err(format!("give a time from 1s to {}", humantime::format_duration(longest))),
    }
}

/// Units are powers of 1024, however they are spelt.
pub(super) fn size(text: &str) -> Result<u64, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let (digits, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.strip_suffix('b').unwrap_or(unit);
    let unit = unit.strip_suffix('i').unwrap_or(unit);
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == unit);
    let number = digits.trim().parse::<u64>().ok().filter(|number| *number > 0);
    let bytes = number.zip(power).and_then(|(number, power)| number.checked_mul(1 << (10 * power)));
    bytes.ok_or("give a whole size above zero, such as 500K, 64M or 2G")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_with_any_usual_unit() {
        for (text, bytes) in [("5", 5), ("2k", 2048), ("64Mi", 64 << 20), ("1 GiB", 1 << 30)] {
            assert_eq!(size(text), Ok(bytes), "{text}");
        }
        for text in ["", "0", "-1", "1.5G", "M", "5x", "99999999999T"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn an_address_needs_no_resolver() {
        assert_eq!(address(":80").unwrap().to_string(), "0.0.0.0:80");
        assert_eq!(address("localhost:80").unwrap().to_string(), "127.0.0.1:80");
        assert_eq!(address("[::1]:80").unwrap().to_string(), "[::1]:80");
        assert!(address("80").is_err() && address("example.com:80").is_err());
    }
}

//! The time that a request asks for.

use std::ops::Range;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

#[derive(Debug, PartialEq, Eq)]
pub enum Period {
    Next(Duration),
    Last(Duration),
    /// In nanoseconds since 1970. An open end is 0 or `u64::MAX`.
    Between(Range<u64>),
}

/// The parameters, as they were given.
#[derive(Debug, Default)]
pub struct Times {
    pub seconds: Option<Duration>,
    pub last: Option<Duration>,
    pub from: Option<u64>,
    pub to: Option<u64>,
}

impl Times {
    pub fn period(&self) -> Result<Option<Period>, &'static str> {
        let nanos = |time: Duration| u64::try_from(time.as_nanos()).unwrap_or(u64::MAX);
        Ok(Some(match (self.seconds, self.last, self.from, self.to) {
            (None, None, None, None) => return Ok(None),
            (Some(seconds), None, None, None) => Period::Next(seconds),
            (Some(_), Some(_), ..) => return Err("give seconds or last, not both"),
            (Some(_), ..) => return Err("seconds is the future: give it without from and to"),
            (None, Some(last), None, None) => Period::Last(last),
            (None, Some(last), None, Some(to)) => {
                Period::Between(to.saturating_sub(nanos(last))..to)
            }
            (None, Some(_), Some(_), _) => return Err("give from or last, not both"),
            (None, None, Some(from), Some(to)) if to <= from => {
                return Err("to: give a time after from");
            }
            (None, None, from, to) => Period::Between(from.unwrap_or(0)..to.unwrap_or(u64::MAX)),
        }))
    }
}

/// Unix seconds, or RFC 3339.
pub fn parse_time(text: &str) -> Result<u64, &'static str> {
    let text = text.trim();
    let since_1970 = if text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        format!("{text}s").parse::<SignedDuration>().ok()
    } else {
        // In a URL, the `+` of an offset reads as a space.
        let with_plus = || {
            text.rsplit_once(' ').and_then(|(time, offset)| format!("{time}+{offset}").parse().ok())
        };
        text.parse().ok().or_else(with_plus).map(Timestamp::as_duration)
    };
    since_1970.and_then(|time| time.as_nanos().try_into().ok()).ok_or(
        "give Unix seconds, such as 1769860800, or RFC 3339 with its offset, such as 2026-01-31T12:00:00Z",
    )
}

/// `2026-01-31T12:00:00.000Z`.
pub fn time_text(nanos: u64) -> String {
    humantime::format_rfc3339_millis(std::time::UNIX_EPOCH + Duration::from_nanos(nanos))
        .to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_read_to_the_nanosecond_however_it_is_typed() {
        for text in [
            "1769860800",
            " 1769860800.0",
            "2026-01-31T12:00:00Z",
            "2026-01-31t12:00:00z",
            "2026-01-31 12:00:00Z",
            "2026-01-31T13:00:00+01:00",
            "2026-01-31T13:00:00 01:00",
            "2026-01-31 07:00:00.000-05:00",
        ] {
            assert_eq!(parse_time(text), Ok(1_769_860_800_000_000_000), "{text}");
        }
        assert_eq!(parse_time("1769860800.123456789"), Ok(1_769_860_800_123_456_789));
        // The last two are milliseconds, and a time without a zone.
        for text in ["", "-1", "1e9", "now", "1.2.3", "1769860800000", "2026-01-31T12:00:00"] {
            assert!(parse_time(text).is_err(), "{text}");
        }
    }
}

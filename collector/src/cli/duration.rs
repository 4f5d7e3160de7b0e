use std::time::Duration;

/// `10s`, `500ms`, `1m30s`, or a bare number of seconds.
pub fn parse(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds
        .or_else(|| humantime::parse_duration(text).ok())
        .filter(|duration| !duration.is_zero())
        .ok_or_else(|| "give a time above zero, such as 10s, 500ms or 2m".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_with_or_without_a_unit() {
        for (text, milliseconds) in
            [("5", 5000), ("0.25", 250), ("1.5s", 1500), ("1m30s", 90_000), (" 2 s", 2000)]
        {
            assert_eq!(parse(text), Ok(Duration::from_millis(milliseconds)), "{text}");
        }
        for text in ["", "0", "0s", "-1", "soon", "NaN", "1e400", "1,5"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}

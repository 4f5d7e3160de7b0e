//! What a backend's answer means, by OTLP's specification and by Pyroscope's own clients.

use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use hyper::{HeaderMap, StatusCode, header};
use percent_encoding::percent_decode_str;
use prost::Message;

use super::settings::Protocol;
use crate::format::push::otlp::Response;

const CHECK_CREDENTIALS: &str = "; check the token, password or headers, and --push-tenant";
const CHECK_URL: &str = "; check the URL, and that the backend takes profiles";

#[derive(Debug, PartialEq, Eq)]
pub enum Answer {
    Taken {
        rejected_profiles: usize,
    },
    /// It may be sent again, after this long at least.
    Later(Duration),
    TooLarge,
    Refused,
}

/// `google.rpc.Status`.
#[derive(Message)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
    #[prost(message, repeated, tag = "3")]
    details: Vec<Detail>,
}

#[derive(Message)]
struct Detail {
    #[prost(string, tag = "1")]
    type_url: String,
    #[prost(bytes = "vec", tag = "2")]
    value: Vec<u8>,
}

#[derive(Message)]
struct RetryInfo {
    #[prost(message, optional, tag = "1")]
    delay: Option<Delay>,
}

#[derive(Message)]
struct Delay {
    #[prost(int64, tag = "1")]
    seconds: i64,
    #[prost(int32, tag = "2")]
    nanos: i32,
}

/// Also returns the backend's words. `headers` holds the trailers too.
pub fn read(
    protocol: Protocol,
    status: StatusCode,
    headers: &HeaderMap,
    body: &[u8],
) -> (Answer, String) {
    let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    match (protocol, status.as_u16()) {
        (Protocol::OtlpGrpc, _) if let Some(code) = text("grpc-status") => {
            let message =
                percent_decode_str(text("grpc-message").unwrap_or_default()).decode_utf8_lossy();
            // After a flag for compression, which we do not offer, and the length.
            let body = body.get(5..).unwrap_or_default();
            of_grpc(code, &message, text("grpc-status-details-bin").and_then(retry_delay), body)
        }
        (Protocol::OtlpGrpc, 200) => (Answer::Refused, "the answer is not gRPC's".into()),
        // A login page or a user interface answers anything.
        (_, 200..300) if text("content-type").is_some_and(|it| it.starts_with("text/html")) => {
            (Answer::Refused, "the answer is a web page; check the URL".into())
        }
        (Protocol::Pyroscope, 200..300) => (Answer::Taken { rejected_profiles: 0 }, String::new()),
        (_, 200..300) => of_success(body),
        (_, code) => {
            let is_protobuf = text("content-type") == Some("application/x-protobuf");
            let words = match Status::decode(body) {
                Ok(status) if is_protobuf => status.message,
                _ => String::from_utf8_lossy(body).into(),
            };
            let answer = match (protocol, code) {
                (_, 413) => Answer::TooLarge,
                // It has stored the other series, and waiting makes no room for this one.
                (Protocol::Pyroscope, 429) if words.contains("active series limit") => {
                    Answer::Refused
                }
                (_, 429 | 502..=504) | (Protocol::Pyroscope, 408 | 500) => {
                    Answer::Later(retry_after(headers))
                }
                _ => Answer::Refused,
            };
            let remedy = match code {
                300..=399 => "; redirects are not followed, so give the final URL",
                401 | 403 => CHECK_CREDENTIALS,
                404 => CHECK_URL,
                _ => "",
            };
            (answer, format!("{status}{remedy}: {}", words.trim()))
        }
    }
}

fn of_success(body: &[u8]) -> (Answer, String) {
    let partial = Response::decode(body).ok().and_then(|it| it.partial_success).unwrap_or_default();
    let rejected_profiles = partial.rejected_profiles.try_into().unwrap_or(0);
    (Answer::Taken { rejected_profiles }, partial.error_message)
}

fn of_grpc(code: &str, message: &str, delay: Option<Duration>, body: &[u8]) -> (Answer, String) {
    let answer = match (code, delay) {
        ("0", _) => return of_success(body),
        // Cancelled, deadline exceeded, aborted, out of range, unavailable, data loss.
        ("1" | "4" | "10" | "11" | "14" | "15", _) => Answer::Later(delay.unwrap_or_default()),
        // Resource exhausted.
        ("8", Some(delay)) => Answer::Later(delay),
        ("8", None) if message.contains("larger than max") || message.contains("too large") => {
            Answer::TooLarge
        }
        _ => Answer::Refused,
    };
    let (name, remedy) = match code {
        "3" => (" (invalid argument)", ""),
        "4" => (" (deadline exceeded)", ""),
        "7" => (" (permission denied)", CHECK_CREDENTIALS),
        "8" => (" (resource exhausted)", ""),
        "12" => (" (unimplemented)", CHECK_URL),
        "14" => (" (unavailable)", ""),
        "16" => (" (unauthenticated)", CHECK_CREDENTIALS),
        _ => ("", ""),
    };
    (answer, format!("gRPC status {code}{name}{remedy}: {message}"))
}

fn retry_delay(details: &str) -> Option<Duration> {
    let status = BASE64_STANDARD_NO_PAD.decode(details.trim_end_matches('=')).ok()?;
    let details = Status::decode(&*status).ok()?.details;
    let info = details.iter().find(|it| it.type_url.ends_with("/google.rpc.RetryInfo"))?;
    let Delay { seconds, nanos } = RetryInfo::decode(&*info.value).ok()?.delay.unwrap_or_default();
    Duration::try_from_secs_f64(seconds as f64 + f64::from(nanos) / 1e9).ok()
}

fn retry_after(headers: &HeaderMap) -> Duration {
    let text = headers.get(header::RETRY_AFTER).and_then(|it| it.to_str().ok()).unwrap_or_default();
    let until_date =
        || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.trim().parse().map(Duration::from_secs).ok().or_else(until_date).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(protocol: Protocol, status: u16, headers: &[(&'static str, &str)]) -> Answer {
        let headers = headers.iter().map(|(name, it)| (name.parse().unwrap(), it.parse().unwrap()));
        read(protocol, status.try_into().unwrap(), &headers.collect(), b"").0
    }

    #[test]
    fn only_the_answers_that_otlp_lists_are_retried() {
        let is_later = |answer| matches!(answer, Answer::Later(_));
        let http = (300..600).filter(|status| is_later(answer(Protocol::OtlpHttp, *status, &[])));
        assert_eq!(Vec::from_iter(http), [429, 502, 503, 504]);
        let grpc =
            |code: &i32| answer(Protocol::OtlpGrpc, 200, &[("grpc-status", &code.to_string())]);
        assert_eq!(Vec::from_iter((0..17).filter(|it| is_later(grpc(it)))), [1, 4, 10, 11, 14, 15]);
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let delay = |text: &str| match answer(Protocol::Pyroscope, 429, &[("retry-after", text)]) {
            Answer::Later(delay) => delay.as_secs(),
            other => panic!("{other:?}"),
        };
        let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3600));
        assert!((3500..=3600).contains(&delay(&date)));
        assert_eq!(["7", "-1", "soon", "Sun, 06 Nov 1994 08:49:37 GMT"].map(delay), [7, 0, 0, 0]);
    }

    #[test]
    fn too_many_series_are_not_sent_again() {
        let body = br#"{"code":"resource_exhausted","message":"Maximum active series limit exceeded (5/5)"}"#;
        let answer =
            read(Protocol::Pyroscope, StatusCode::TOO_MANY_REQUESTS, &HeaderMap::new(), body);
        assert_eq!(answer.0, Answer::Refused);
    }

    #[test]
    fn a_web_page_is_no_success() {
        for protocol in [Protocol::OtlpHttp, Protocol::OtlpGrpc, Protocol::Pyroscope] {
            assert_eq!(answer(protocol, 200, &[("content-type", "text/html")]), Answer::Refused);
        }
    }
}

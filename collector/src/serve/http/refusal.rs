//! An error response: one line of text, which `go tool pprof` shows to its user.

use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};

use crate::text::printable;

#[derive(Debug)]
pub struct Refusal(pub StatusCode, pub String);

impl Refusal {
    pub fn new(status: StatusCode, reason: impl Into<String>) -> Self {
        Self(status, reason.into())
    }

    pub fn bad_request(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, reason)
    }

    pub fn internal(error: impl Into<anyhow::Error>) -> Self {
        let error = format!("{:#}", error.into());
        tracing::error!(error, "cannot answer a request");
        Self(StatusCode::INTERNAL_SERVER_ERROR, error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self(status, reason) = self;
        let mut response = (status, format!("{}\n", printable(&reason))).into_response();
        let mut add = |name, value| {
            response.headers_mut().append(name, HeaderValue::from_static(value));
        };
        add(HeaderName::from_static("x-go-pprof"), "1");
        match status {
            StatusCode::UNAUTHORIZED => {
                add(header::WWW_AUTHENTICATE, r#"Bearer realm="collector""#)
            }
            StatusCode::TOO_MANY_REQUESTS => add(header::RETRY_AFTER, "5"),
            _ => {}
        }
        response
    }
}

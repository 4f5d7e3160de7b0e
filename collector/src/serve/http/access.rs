//! Who may read profiles.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use base64::prelude::{BASE64_STANDARD, Engine};
use subtle::ConstantTimeEq;

use super::refusal::Refusal;
use crate::serve::{ServerArgs, lock, token};

/// A mounted secret is replaced when it is rotated.
const REREAD: Duration = Duration::from_secs(1);

pub enum Access {
    Token(PathBuf, Mutex<(String, Instant)>),
    /// Loopback is all that protects us, so a web site must not get in by pointing its name there.
    LocalNames,
    Open,
}

impl Access {
    pub fn new(args: &ServerArgs) -> Result<Self> {
        Ok(match &args.token_file {
            Some(path) => {
                let token = token::read(path)
                    .with_context(|| format!("cannot use --token-file {}", path.display()))?;
                Self::Token(path.clone(), Mutex::new((token, Instant::now())))
            }
            None if args.listen.ip().is_loopback() => Self::LocalNames,
            None => Self::Open,
        })
    }

    pub fn check(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
        match self {
            Self::Token(path, current) => {
                let (token, read) = &mut *lock(current);
                // A pipe can be read only once, and opening it again would block.
                if read.elapsed() >= REREAD && path.is_file() {
                    *read = Instant::now();
                    match token::read(path) {
                        Ok(new) => *token = new,
                        Err(error) => tracing::warn!(%error, "the old token stays in force"),
                    }
                }
                match text(header::AUTHORIZATION).and_then(offered_token) {
                    Some(offered) if offered.ct_eq(token.as_bytes()).into() => Ok(()),
                    Some(_) => Err(Refusal::new(
                        StatusCode::UNAUTHORIZED,
                        "that token is wrong: send the one in the server's --token-file",
                    )),
                    None => Err(Refusal::new(
                        StatusCode::UNAUTHORIZED,
                        "send the token as `Authorization: Bearer TOKEN`, or as any user's password",
                    )),
                }
            }
            Self::LocalNames if !text(header::HOST).is_none_or(is_local_name) => Err(Refusal::new(
                StatusCode::FORBIDDEN,
                "ask for localhost or an IP address; to serve other host names, set --token-file",
            )),
            Self::LocalNames | Self::Open => Ok(()),
        }
    }
}

/// Browsers and `go tool pprof` can send a password, but no bearer token.
fn offered_token(authorization: &str) -> Option<Vec<u8>> {
    let (scheme, value) = authorization.split_once(' ')?;
    match &*scheme.to_ascii_lowercase() {
        "bearer" => Some(value.trim().into()),
        "basic" => {
            let pair = BASE64_STANDARD.decode(value.trim()).ok()?;
            pair.splitn(2, |byte| *byte == b':').nth(1).map(Vec::from)
        }
        _ => None,
    }
}

/// Whether no stranger's DNS server can answer for it.
fn is_local_name(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        let name = name.strip_suffix('.').unwrap_or(name);
        name.parse::<IpAddr>().is_ok() || !name.contains('.') || name.ends_with(".localhost")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_comes_as_bearer_or_password() {
        for header in ["Bearer a:b", "bearer  a:b", "Basic bWU6YTpi"] {
            assert_eq!(offered_token(header).unwrap(), b"a:b", "{header}");
        }
        for header in ["", "a:b", "Basic !", "Basic bWU=", "Digest a:b"] {
            assert_eq!(offered_token(header), None, "{header}");
        }
    }

    #[test]
    fn a_public_name_is_not_local() {
        for host in ["localhost:7470", "127.0.0.1", "[::1]:7470", "myhost", "a.localhost"] {
            assert!(is_local_name(host), "{host}");
        }
        for host in ["example.com", "localhost.example.com:7470", "127.0.0.1.example.com", "a b"] {
            assert!(!is_local_name(host), "{host}");
        }
    }
}

//! Sends one request, over HTTP or as a unary gRPC call.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::{HeaderMap, Request};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

use super::answer::{self, Answer};
use super::secrets::Secrets;
use super::settings::{Protocol, Settings};
use crate::format::push::pyroscope::gzip;
use crate::serve::lock;

const MAX_ANSWER_BYTES: usize = 4 << 20;
/// Under the minute after which load balancers close a quiet connection.
const LONGEST_IDLE: Duration = Duration::from_secs(50);
/// The libraries' words for the usual mistakes of a setup. The first that matches counts.
const REMEDIES: [(&str, &str); 6] = [
    (
        "CaUsedAsEndEntity",
        "the server's certificate is a CA's, so issue one with basicConstraints=CA:FALSE",
    ),
    ("certificate", "check --push-ca-file"),
    ("InvalidContentType", "the port has no TLS, so try http://"),
    ("invalid HTTP version", "the port may want https://, or --push-otlp-protocol grpc"),
    (
        "http2 error",
        "if this lasts, the port may want https://, or --push-otlp-protocol http/protobuf",
    ),
    ("SendRequest", "if this lasts, the port may want https://, or another protocol"),
];

type Connections = legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

pub struct Client {
    pub settings: Settings,
    secrets: Secrets,
    connections: Mutex<Connections>,
}

impl Client {
    pub fn new(settings: Settings) -> Result<Self> {
        let (secrets, connections) = (Secrets::new(&settings), connections(&settings)?.into());
        Ok(Self { settings, secrets, connections })
    }

    /// What makes a body of a message. Pyroscope's profiles are compressed already.
    pub fn framing(&self) -> fn(Vec<u8>) -> Vec<u8> {
        fn for_grpc(is_compressed: bool, message: &[u8]) -> Vec<u8> {
            [&[is_compressed.into()], &(message.len() as u32).to_be_bytes()[..], message].concat()
        }
        match (self.settings.protocol, self.settings.compresses) {
            (Protocol::OtlpGrpc, true) => |message| for_grpc(true, &gzip(&message)),
            (Protocol::OtlpGrpc, false) => |message| for_grpc(false, &message),
            (Protocol::OtlpHttp, true) => |message| gzip(&message),
            (Protocol::OtlpHttp, false) | (Protocol::Pyroscope, _) => |message| message,
        }
    }

    /// Also returns what to log of it, which holds no secret.
    pub async fn send(&self, body: &[u8]) -> (Answer, String) {
        self.secrets.refresh(&self.settings);
        let headers = self.secrets.headers(&self.settings).unwrap_or_default();
        let timeout = self.settings.timeout;
        let exchanged = tokio::time::timeout(timeout, self.exchange(body, headers.clone())).await;
        let result = exchanged.map_err(|_| anyhow!("no answer within {timeout:?}")).flatten();
        let (answer, message) = result.unwrap_or_else(|error| {
            // The connection may be dead, and the certificates rotated.
            if let Ok(new) = connections(&self.settings) {
                *lock(&self.connections) = new;
            }
            let error = format!("{error:#}");
            let remedy = REMEDIES.iter().find(|(words, _)| error.contains(words));
            let remedy = remedy.map(|(_, it)| format!("; {it}")).unwrap_or_default();
            (Answer::Later(Duration::ZERO), error + &remedy)
        });
        (answer, self.secrets.hide(&message, &self.settings, &headers))
    }

    async fn exchange(&self, body: &[u8], headers: HeaderMap) -> Result<(Answer, String)> {
        let Settings { protocol, compresses, url, timeout, .. } = &self.settings;
        let mut request = Request::post(url)
            .header("user-agent", concat!("collector/", env!("CARGO_PKG_VERSION")));
        let (own, encoding) = match protocol {
            Protocol::OtlpHttp => {
                (&[("content-type", "application/x-protobuf")][..], Some("content-encoding"))
            }
            Protocol::OtlpGrpc => {
                request = request.header("grpc-timeout", format!("{}m", timeout.as_millis()));
                (
                    &[("content-type", "application/grpc"), ("te", "trailers")][..],
                    Some("grpc-encoding"),
                )
            }
            Protocol::Pyroscope => (
                &[("content-type", "application/proto"), ("connect-protocol-version", "1")][..],
                None,
            ),
        };
        for (name, value) in
            own.iter().copied().chain(encoding.filter(|_| *compresses).zip(Some("gzip")))
        {
            request = request.header(name, value);
        }
        let mut request = request.body(Full::new(Bytes::copy_from_slice(body)))?;
        request.headers_mut().extend(headers);
        let pending = lock(&self.connections).request(request);
        let (mut head, body) = pending.await?.into_parts();
        let body =
            Limited::new(body, MAX_ANSWER_BYTES).collect().await.map_err(|it| anyhow!(it))?;
        head.headers.extend(body.trailers().cloned().unwrap_or_default());
        Ok(answer::read(*protocol, head.status, &head.headers, &body.to_bytes()))
    }
}

fn connections(settings: &Settings) -> Result<Connections> {
    let is_grpc = settings.protocol == Protocol::OtlpGrpc;
    let builder = HttpsConnectorBuilder::new().with_tls_config(tls(settings)?).https_or_http();
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    // HTTP/2 writes a request in pieces, and the last would wait 40 ms for an acknowledgement.
    tcp.set_nodelay(true);
    let connector = match is_grpc {
        true => builder.enable_http2().wrap_connector(tcp),
        false => builder.enable_http1().wrap_connector(tcp),
    };
    let mut client = legacy::Client::builder(TokioExecutor::new());
    Ok(client
        .http2_only(is_grpc)
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(LONGEST_IDLE)
        .build(connector))
}

fn tls(settings: &Settings) -> Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    match &settings.ca_file {
        Some(path) => {
            let (taken, _) = roots.add_parsable_certificates(certificates(path)?);
            ensure!(taken > 0, "{} holds no certificate that can be a CA's", path.display());
        }
        None => roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned()),
    }
    #[allow(deprecated, reason = "it lacks post-quantum key exchange, but builds without CMake")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let config = config.with_root_certificates(roots);
    let Some([chain, key]) = &settings.identity else { return Ok(config.with_no_client_auth()) };
    // The parser's own error may quote a line of the key.
    let parsed = PrivateKeyDer::from_pem_slice(pem(key)?.as_bytes()).ok();
    let parsed = parsed
        .with_context(|| format!("{} holds no unencrypted private key in PEM", key.display()))?;
    config
        .with_client_auth_cert(certificates(chain)?, parsed)
        .context("cannot use the client's certificate and key")
}

/// Bundles are joined with `cat`, and pasted from YAML.
fn pem(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let text = encoding_rs::UTF_8.decode(&bytes).0.replace('\u{feff}', "");
    let parted = text.replace("-----BEGIN", "\n-----BEGIN");
    Ok(parted.lines().flat_map(|line| [line.trim(), "\n"]).collect())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem(path)?.as_bytes()).collect();
    let all = all.ok().with_context(|| format!("{} is damaged; copy it again", path.display()))?;
    ensure!(!all.is_empty(), "{} holds no certificate; give a PEM file", path.display());
    Ok(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE: &str = "-----BEGIN CERTIFICATE-----\nAAEC\n-----END CERTIFICATE-----\n";

    fn count(text: &str) -> Result<usize> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, text)?;
        Ok(certificates(file.path())?.len())
    }

    #[test]
    fn a_bundle_keeps_every_certificate_however_it_was_joined() {
        let indented = format!("  {}", ONE.replace('\n', "\r\n  "));
        for part in [ONE, &format!("\u{feff}{ONE}"), ONE.trim_end(), &indented] {
            assert_eq!(count(&part.repeat(2)).unwrap(), 2, "{part:?}");
        }
        let cut = count(&format!("{ONE}{}", &ONE[..31])).unwrap_err();
        assert!(cut.to_string().contains("is damaged"), "{cut}");
    }
}

//! Where and how to push, from the flags and OpenTelemetry's variables. A flag wins.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hyper::header::{HeaderName, HeaderValue};
use hyper::{HeaderMap, Uri};
use percent_encoding::percent_decode_str;

use super::variables::{self, Environment};
use crate::serve::{PushArgs, token};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// OTLP's 0, which is "no limit". A request that never ends would end pushing.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(300);
const PROFILES_ENDPOINT: &str = "OTEL_EXPORTER_OTLP_PROFILES_ENDPOINT";
const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
const SCHEMES: &str = "give a URL that starts with http:// or https://";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    OtlpHttp,
    OtlpGrpc,
    Pyroscope,
}

pub struct Settings {
    pub protocol: Protocol,
    /// Without `user` and `password`.
    pub url: Uri,
    pub user: Option<String>,
    pub password: Option<String>,
    pub token_file: Option<PathBuf>,
    /// What that file held at the start.
    pub first_token: Option<String>,
    pub headers: HeaderMap,
    pub ca_file: Option<PathBuf>,
    /// The files of a client's certificate and its key.
    pub identity: Option<[PathBuf; 2]>,
    pub compresses: bool,
    pub timeout: Duration,
}

impl Protocol {
    pub const fn name(self) -> &'static str {
        match self {
            Self::OtlpHttp => "http/protobuf",
            Self::OtlpGrpc => "grpc",
            Self::Pyroscope => "connect",
        }
    }

    const fn path(self) -> &'static str {
        match self {
            Self::OtlpHttp => "/v1development/profiles",
            Self::OtlpGrpc => {
                "/opentelemetry.proto.collector.profiles.v1development.ProfilesService/Export"
            }
            Self::Pyroscope => "/push.v1.PusherService/Push",
        }
    }
}

impl Settings {
    /// The general endpoint alone turns nothing on: a cluster sets it in pods for their traces.
    pub fn all(args: &PushArgs, environment: Environment) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        let is_wanted = match &args.push_otlp {
            Some(text) => switch(text).unwrap_or(true),
            None => variables::get(environment, PROFILES_ENDPOINT).is_some(),
        };
        if is_wanted {
            all.push(Self::otlp(args, environment)?);
        } else if variables::get(environment, ENDPOINT).is_some() {
            tracing::info!("{ENDPOINT} is set, and is pushed to only with --push-otlp");
        }
        if let Some(url) = &args.push_pyroscope {
            all.push(
                Self::new(Protocol::Pyroscope, url, false, args, environment)
                    .context("--push-pyroscope")?,
            );
        }
        if all.is_empty() && args.push_otlp.is_none() && args.describes_a_backend() {
            tracing::warn!("nothing is pushed without --push-otlp or --push-pyroscope");
        }
        // Of two backends on different hosts, only Pyroscope gets the token. OTLP has its headers.
        if let Some((path, origin)) =
            args.push_token_file.as_ref().zip(all.last().map(Self::origin))
        {
            let token = token::read(path)
                .with_context(|| format!("cannot use --push-token-file {}", path.display()))?;
            for settings in all.iter_mut().filter(|it| it.origin() == origin) {
                (settings.token_file, settings.first_token) =
                    (Some(path.clone()), Some(token.clone()));
            }
        }
        Ok(all)
    }

    /// The parts of the URL that the user gave, and that can hold a secret.
    pub fn private_parts(&self) -> impl Iterator<Item = &str> {
        let path = self.url.path();
        let path = path.strip_suffix(self.protocol.path()).unwrap_or(path);
        let query = self.url.query().unwrap_or_default().split('&');
        path.split('/').chain(query.map(|pair| pair.split_once('=').map_or(pair, |it| it.1)))
    }

    /// No part of a URL that can hold a secret.
    pub fn origin(&self) -> String {
        format!(
            "{}://{}",
            self.url.scheme_str().unwrap_or_default(),
            self.url.authority().map_or("", |it| it.as_str())
        )
    }

    /// Unless `is_whole`, the protocol's path is added to a URL that lacks it.
    fn new(
        protocol: Protocol,
        url: &str,
        is_whole: bool,
        args: &PushArgs,
        environment: Environment,
    ) -> Result<Self> {
        const FORM: &str = "the URL is not valid; check its host and port, and in a password write / @ ? # as %2F %40 %3F %23";
        let scheme = url.trim().split_once("://").map(|it| it.0.to_ascii_lowercase());
        let scheme = scheme.filter(|it| ["http", "https"].contains(&&**it)).context(SCHEMES)?;
        let given = url.trim().parse::<Uri>().ok().context(FORM)?;
        let authority = given.authority().context(FORM)?.as_str();
        let (credentials, host) =
            authority.rsplit_once('@').map_or((None, authority), |it| (Some(it.0), it.1));
        let port = host.rsplit_once(']').map_or(host, |it| it.1).split_once(':').map(|it| it.1);
        ensure!(
            given.host().is_some_and(|it| !it.is_empty())
                && port.is_none_or(|it| it.parse::<u16>().is_ok()),
            FORM
        );
        let base = given.path().trim_end_matches('/');
        let path = match is_whole {
            true => given.path().into(),
            false => {
                format!("{}{}", base.strip_suffix(protocol.path()).unwrap_or(base), protocol.path())
            }
        };
        let query = given.query().map(|query| format!("?{query}")).unwrap_or_default();
        let mut parts = credentials.into_iter().flat_map(|it| it.splitn(2, ':'));
        let mut next =
            || parts.next().map(|it| percent_decode_str(it).decode_utf8_lossy().into_owned());
        let mut headers = HeaderMap::new();
        if let Some(tenant) = &args.push_tenant {
            headers.insert(
                "x-scope-orgid",
                tenant.trim().try_into().context("--push-tenant is no header's value")?,
            );
        }
        Ok(Self {
            protocol,
            url: format!("{scheme}://{host}{path}{query}").parse().ok().context(FORM)?,
            user: next(),
            password: next(),
            token_file: None,
            first_token: None,
            headers,
            ca_file: args
                .push_ca_file
                .clone()
                .or_else(|| variables::get(environment, "SSL_CERT_FILE").map(Into::into)),
            identity: None,
            compresses: true,
            timeout: DEFAULT_TIMEOUT,
        })
    }

    fn otlp(args: &PushArgs, environment: Environment) -> Result<Self> {
        let setting = |name| variables::exporter(environment, name);
        let flag =
            |name: &str, value: &Option<String>| value.clone().map(|it| (name.to_owned(), it));
        let protocol = match flag("--push-otlp-protocol", &args.push_otlp_protocol)
            .or_else(|| setting("PROTOCOL"))
        {
            None => Protocol::OtlpHttp,
            Some((name, value)) => match &*value.to_ascii_lowercase() {
                "http" | "http/protobuf" => Protocol::OtlpHttp,
                "grpc" => Protocol::OtlpGrpc,
                _ => bail!("{name}: give grpc or http/protobuf"),
            },
        };
        let is_grpc = protocol == Protocol::OtlpGrpc;
        let given = flag("--push-otlp", &args.push_otlp).filter(|(_, url)| switch(url).is_none());
        let default = || {
            (
                "--push-otlp".into(),
                format!("http://localhost:{}", if is_grpc { 4317 } else { 4318 }),
            )
        };
        let (name, mut url) = given.or_else(|| setting("ENDPOINT")).unwrap_or_else(default);
        if is_grpc && !url.contains("://") {
            let is_insecure = setting("INSECURE").is_some_and(variables::is_true);
            url.insert_str(0, if is_insecure { "http://" } else { "https://" });
        }
        ensure!(
            !url.starts_with("grpc:"),
            "{name}: give an http:// or https:// URL, and --push-otlp-protocol grpc"
        );
        ensure!(
            url.contains("://") || name != "--push-otlp",
            "{name}: {SCHEMES}; COLLECTOR_PUSH_OTLP may also be true or false"
        );
        let is_whole = name == PROFILES_ENDPOINT && !is_grpc;
        let mut settings = Self::new(protocol, &url, is_whole, args, environment).context(name)?;
        if settings.url.path() == "/" {
            tracing::warn!(
                "{PROFILES_ENDPOINT} is used as it is; most backends want {} added",
                protocol.path()
            );
        }

        if let Some((name, list)) = setting("HEADERS") {
            for (key, value) in variables::pairs(&name, &list)? {
                let header = HeaderName::try_from(key).ok().zip(HeaderValue::try_from(value).ok());
                let (key, value) =
                    header.with_context(|| format!("{name} has a pair that is no header"))?;
                settings.headers.entry(key).or_insert(value);
            }
        }
        let file = |name| setting(name).map(|(_, path)| PathBuf::from(path));
        settings.ca_file =
            args.push_ca_file.clone().or_else(|| file("CERTIFICATE")).or(settings.ca_file);
        settings.identity = match (file("CLIENT_CERTIFICATE"), file("CLIENT_KEY")) {
            (Some(certificate), Some(key)) => Some([certificate, key]),
            (None, None) => None,
            _ => bail!(
                "set both OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY"
            ),
        };
        if let Some((name, value)) = setting("COMPRESSION") {
            settings.compresses = value.eq_ignore_ascii_case("gzip");
            ensure!(
                settings.compresses || value.eq_ignore_ascii_case("none"),
                "{name}: give gzip or none"
            );
        }
        if let Some((name, value)) = setting("TIMEOUT") {
            let given = value
                .parse()
                .ok()
                .map(Duration::from_millis)
                .with_context(|| format!("{name}: give whole milliseconds"))?;
            settings.timeout =
                if given.is_zero() { LONGEST_TIMEOUT } else { given.min(LONGEST_TIMEOUT) };
        }
        Ok(settings)
    }
}

/// `COLLECTOR_PUSH_OTLP` may hold a yes or a no in place of a URL.
fn switch(text: &str) -> Option<bool> {
    match &*text.trim().to_ascii_lowercase() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `variables` lack their `OTEL_EXPORTER_OTLP_`.
    fn otlp(flag: Option<&str>, variables: &str) -> Result<Vec<Settings>> {
        let environment = |name: &str| {
            let prefix = format!("{}=", name.strip_prefix("OTEL_EXPORTER_OTLP_")?);
            variables.split(' ').find_map(|it| it.strip_prefix(&prefix)).map(String::from)
        };
        Settings::all(
            &PushArgs { push_otlp: flag.map(Into::into), ..PushArgs::default() },
            &environment,
        )
    }

    #[test]
    fn the_url_is_made_as_the_specification_says() {
        let (bare, export) = (Some(PushArgs::FROM_VARIABLES), Protocol::OtlpGrpc.path());
        for (flag, variables, url) in [
            (Some("http://a:1"), "ENDPOINT=http://b", "http://a:1/v1development/profiles"),
            (Some("https://a/otlp/"), "", "https://a/otlp/v1development/profiles"),
            (
                Some("http://[::1]:2/v1development/profiles"),
                "",
                "http://[::1]:2/v1development/profiles",
            ),
            (bare, "", "http://localhost:4318/v1development/profiles"),
            (bare, "ENDPOINT=http://b/x PROFILES_ENDPOINT=", "http://b/x/v1development/profiles"),
            (None, "ENDPOINT=http://b PROFILES_ENDPOINT=http://c", "http://c/"),
            (bare, "PROTOCOL=grpc", &format!("http://localhost:4317{export}")),
            (
                None,
                "PROTOCOL=http/json PROFILES_PROTOCOL=grpc PROFILES_ENDPOINT=c:7",
                &format!("https://c:7{export}"),
            ),
            (Some("c:7"), "PROTOCOL=grpc INSECURE=True", &format!("http://c:7{export}")),
        ] {
            assert_eq!(otlp(flag, variables).unwrap()[0].url.to_string(), url);
        }
        assert!(otlp(None, "ENDPOINT=http://b").unwrap().is_empty());
        assert!(otlp(Some("False"), "PROFILES_ENDPOINT=http://b").unwrap().is_empty());
        assert_eq!(otlp(Some("1"), "ENDPOINT=http://b").unwrap()[0].origin(), "http://b");
    }

    #[test]
    fn the_token_goes_to_one_origin() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "a-long-enough-token").unwrap();
        for (pyroscope, expected) in [
            (None, &[true][..]),
            (Some("http://a/x"), &[true, true]),
            (Some("https://b"), &[false, true]),
        ] {
            let args = PushArgs {
                push_otlp: Some("http://a".into()),
                push_pyroscope: pyroscope.map(Into::into),
                push_token_file: Some(file.path().into()),
                ..PushArgs::default()
            };
            let all = Settings::all(&args, &|_| None).unwrap();
            assert_eq!(Vec::from_iter(all.iter().map(|it| it.first_token.is_some())), expected);
        }
    }

    #[test]
    fn a_bad_setting_is_named_and_never_quoted() {
        for (url, variables, named) in [
            ("me:secret@a:1", "", "--push-otlp"),
            ("http://me:secret/x@a", "", "%2F"),
            ("ture", "", "true or false"),
            ("ftp://secret", "", "starts with http://"),
            ("http://me:secret@a:99999", "", "host and port"),
            ("http://a:4x18", "", "host and port"),
            ("grpc://secret", "", "--push-otlp-protocol"),
            ("http://a", "HEADERS=secret", "_HEADERS"),
            ("http://a", "HEADERS=a=secret%0A", "_HEADERS"),
            ("http://a", "PROTOCOL=http/json", "_PROTOCOL"),
            ("http://a", "TIMEOUT=5s", "milliseconds"),
            ("http://a", "COMPRESSION=zstd", "gzip"),
            ("http://a", "CLIENT_KEY=k", "both"),
        ] {
            let message = format!("{:#}", otlp(Some(url), variables).err().unwrap());
            assert!(message.contains(named) && !message.contains("secret"), "{message}");
        }
        let settings =
            otlp(Some("https://me:se%2Fcret@a:1/secret?key=secret"), "").unwrap().remove(0);
        assert_eq!(
            (&*settings.origin(), settings.password.as_deref()),
            ("https://a:1", Some("se/cret"))
        );
    }
}

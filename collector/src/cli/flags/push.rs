//! The flags for pushing to a backend. URLs stay text here, since clap would quote a bad one.

use std::path::PathBuf;
use std::time::Duration;

use super::server::{size, time};
use crate::serve::PushArgs;

/// Pyroscope refuses a profile that began over an hour ago.
const LONGEST_INTERVAL: Duration = Duration::from_secs(30 * 60);

#[derive(clap::Args)]
#[command(next_help_heading = "Pushing")]
struct PushFlags {
    /// Push OTLP profiles to this URL; with none, to where the OTEL_EXPORTER_OTLP_* variables say
    #[arg(long, value_name = "URL", num_args = 0..=1, default_missing_value = PushArgs::FROM_VARIABLES)]
    push_otlp: Option<String>,
    /// http/protobuf or grpc [default: http/protobuf]
    #[arg(long, value_name = "PROTOCOL")]
    push_otlp_protocol: Option<String>,
    /// Push to the Pyroscope at this URL
    #[arg(long, value_name = "URL")]
    push_pyroscope: Option<String>,
    /// The time that each push covers
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = time(LONGEST_INTERVAL))]
    push_interval: Duration,
    /// Send the token in this file: as a bearer token, or as the password of the URL's user
    #[arg(long, value_name = "FILE")]
    push_token_file: Option<PathBuf>,
    /// Send this tenant, as X-Scope-OrgID
    #[arg(long, value_name = "ID")]
    push_tenant: Option<String>,
    /// Trust the certificates in this PEM file, and no others
    #[arg(long, value_name = "FILE")]
    push_ca_file: Option<PathBuf>,
    /// Give every workload this label or attribute; repeat it, or list several with commas
    #[arg(long, value_name = "NAME=VALUE")]
    push_label: Vec<String>,
    /// The most memory for what waits for each backend; the oldest is dropped first
    #[arg(long, value_name = "SIZE", default_value = "8M", value_parser = size)]
    push_queue_size: u64,
    /// Split a request that is larger than this, before compression
    #[arg(long, value_name = "SIZE", default_value = "1M", value_parser = size)]
    push_request_size: u64,
}

settings!(PushFlags => PushArgs { push_otlp, push_otlp_protocol, push_pyroscope, push_interval, push_token_file, push_tenant, push_ca_file, push_label, push_queue_size, push_request_size });

//! The server's settings.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use tracing::level_filters::LevelFilter;

#[derive(Clone, Debug)]
pub struct ServerArgs {
    pub listen: SocketAddr,
    pub token_file: Option<PathBuf>,
    pub retain: Duration,
    pub retain_size: u64,
    pub max_duration: Duration,
    pub max_readers: u16,
    pub output_dir: Option<PathBuf>,
    pub output_interval: Duration,
    pub output_size: u64,
    pub log_level: LevelFilter,
}

/// Not `Debug`, since a URL may hold a password.
#[derive(Clone, Default)]
pub(crate) struct PushArgs {
    pub push_otlp: Option<String>,
    pub push_otlp_protocol: Option<String>,
    pub push_pyroscope: Option<String>,
    pub push_interval: Duration,
    pub push_token_file: Option<PathBuf>,
    pub push_tenant: Option<String>,
    pub push_ca_file: Option<PathBuf>,
    pub push_label: Vec<String>,
    pub push_queue_size: u64,
    pub push_request_size: u64,
}

impl PushArgs {
    /// In place of a URL for OTLP.
    pub const FROM_VARIABLES: &str = "true";

    pub fn describes_a_backend(&self) -> bool {
        self.push_otlp_protocol.is_some()
            || self.push_token_file.is_some()
            || self.push_tenant.is_some()
            || self.push_ca_file.is_some()
            || !self.push_label.is_empty()
    }
}

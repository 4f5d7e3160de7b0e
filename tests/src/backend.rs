//! A running `tests/backends/receiver.py`, and what it has received.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use serde::Deserialize;

use crate::Background;

/// Python with the packages in `tests/backends/requirements.txt`.
pub const BACKEND_PYTHON: &str = "backend-python";

pub struct Backend {
    _process: Background,
    reader: JoinHandle<()>,
    folder: PathBuf,
    /// For HTTP, and for gRPC.
    pub ports: [u16; 2],
    requests: Arc<Mutex<Vec<Pushed>>>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Pushed {
    /// `http`, `grpc` or `pyroscope`.
    pub protocol: String,
    pub at: f64,
    pub headers: BTreeMap<String, String>,
    pub status: u16,
    pub size: usize,
    /// The rule that it broke.
    pub fault: Option<String>,
    pub profiles: Vec<PushedProfile>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct PushedProfile {
    pub labels: BTreeMap<String, String>,
    #[serde(rename = "type")]
    pub kind: String,
    pub time: u64,
    pub duration: u64,
    /// 0 where the protocol does not say.
    pub samples: u64,
    /// Folded, with the sample's labels last, and the sum of their periods.
    pub stacks: BTreeMap<String, u64>,
}

impl Backend {
    /// `python` is [`BACKEND_PYTHON`], or its path. A port of 0 is any.
    pub fn start(python: impl AsRef<Path>, folder: &Path, ports: [u16; 2]) -> Self {
        let mut command = Command::new(python.as_ref());
        command.arg("-B").arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("backends/receiver.py"));
        command.args(ports.map(|port| port.to_string())).current_dir(folder).stdout(Stdio::piped());
        let mut process = Background::start(command.env("GRPC_VERBOSITY", "NONE"));
        let mut lines =
            BufReader::new(process.0.stdout.take().unwrap()).lines().map_while(Result::ok);
        let ports = serde_json::from_str(&lines.next().expect("the receiver ended")).unwrap();
        let requests = Arc::<Mutex<Vec<Pushed>>>::default();
        let found = Arc::clone(&requests);
        let reader = thread::spawn(move || {
            lines
                .filter_map(|it| serde_json::from_str(&it).ok())
                .for_each(|it| found.lock().unwrap().push(it));
        });
        Self { _process: process, reader, folder: folder.into(), ports, requests }
    }

    pub fn is_running(&self) -> bool {
        !self.reader.is_finished()
    }

    /// See `receiver.py`.
    pub fn answer(&self, how: &str) {
        fs::write(self.folder.join("answer.new"), how).unwrap();
        fs::rename(self.folder.join("answer.new"), self.folder.join("answer")).unwrap();
    }

    /// None of them has broken a rule.
    pub fn requests(&self, protocol: &str) -> Vec<Pushed> {
        let all = self.requests.lock().unwrap();
        assert_eq!(all.iter().find_map(|it| it.fault.as_ref()), None);
        all.iter().filter(|it| it.protocol == protocol).cloned().collect()
    }

    pub fn profiles(&self, protocol: &str) -> Vec<PushedProfile> {
        self.requests(protocol).into_iter().flat_map(|it| it.profiles).collect()
    }

    /// Those since the last call, which are then forgotten.
    pub fn take(&self) -> Vec<Pushed> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

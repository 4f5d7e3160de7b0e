//! A running `collector serve`, and a client small enough to misbehave with.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Command, ExitStatus, Stdio};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::{Background, Profile};

const PATIENCE: Duration = Duration::from_secs(120);

pub struct Server {
    pub process: Background,
    pub client: Client,
    log: JoinHandle<String>,
}

#[derive(Clone, Copy)]
pub struct Client(pub SocketAddr);

pub struct Response {
    pub status: u16,
    pub head: String,
    pub body: Vec<u8>,
}

impl Server {
    /// `command` is a `collector serve` with no `--listen`: it gets a free port on loopback.
    pub fn start(command: &mut Command) -> Self {
        command.env("COLLECTOR_LISTEN", "127.0.0.1:0").stderr(Stdio::piped());
        let mut process = Background::start(command);
        let mut stderr = BufReader::new(process.0.stderr.take().unwrap());
        let mut log = String::new();
        let address = loop {
            assert!(stderr.read_line(&mut log).unwrap() > 0, "the server ended:\n{log}");
            let line: Value = serde_json::from_str(log.lines().last().unwrap()).unwrap_or_default();
            if let Some(address) = line["address"].as_str() {
                break address.parse().unwrap();
            }
        };
        let log = thread::spawn(move || log + &io::read_to_string(stderr).unwrap());
        Self { process, client: Client(address), log }
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process.0), signal).unwrap();
    }

    pub fn stop(self, signal: Signal) -> (ExitStatus, String) {
        self.signal(signal);
        self.wait()
    }

    /// Returns how it ended, and its log.
    pub fn wait(mut self) -> (ExitStatus, String) {
        (self.process.0.wait().unwrap(), self.log.join().unwrap())
    }
}

impl Client {
    pub fn url(self, path: &str) -> String {
        format!("http://{}{path}", self.0)
    }

    /// Asks, and reads nothing. Each of `headers` is a whole line.
    pub fn ask(self, path: &str, headers: &[&str]) -> io::Result<TcpStream> {
        let mut stream = TcpStream::connect(self.0)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        let host = format!("Host: {}", self.0);
        let headers = [headers, &[&host]].concat().join("\r\n");
        stream.write_all(format!("GET {path} HTTP/1.1\r\n{headers}\r\n\r\n").as_bytes())?;
        Ok(stream)
    }

    pub fn try_get(self, path: &str) -> io::Result<Response> {
        Response::read(self.ask(path, &[])?)
    }

    pub fn get(self, path: &str) -> Response {
        self.try_get(path).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    pub fn profile(self, query: &str) -> Profile {
        self.get(&format!("/debug/pprof/profile?format=json&{query}")).profile()
    }

    pub fn metric(self, prefix: &str) -> f64 {
        self.get("/metrics").metric(prefix)
    }
}

impl Response {
    pub fn read(stream: TcpStream) -> io::Result<Self> {
        let (mut reader, mut head) = (BufReader::new(stream), String::new());
        while reader.read_line(&mut head)? > "\r\n".len() {}
        let status = head.split(' ').nth(1).and_then(|status| status.parse().ok());
        let length = head.lines().find_map(|it| it.strip_prefix("Content-Length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        reader.read_exact(&mut body)?;
        while head.contains("Transfer-Encoding: chunked") {
            let mut line = String::new();
            reader.read_line(&mut line)?;
            let size = usize::from_str_radix(line.trim(), 16).map_err(io::Error::other)?;
            let mut chunk = vec![0; size + "\r\n".len()];
            reader.read_exact(&mut chunk)?;
            body.extend(&chunk[..size]);
            if size == 0 {
                break;
            }
        }
        Ok(Self { status: status.ok_or(io::ErrorKind::UnexpectedEof)?, head, body })
    }

    pub fn text(&self) -> String {
        String::from_utf8(self.body.clone()).unwrap()
    }

    /// The sum of the series that start with `prefix`, of which there must be one.
    pub fn metric(&self, prefix: &str) -> f64 {
        let text = self.text();
        let series = text.lines().filter(|line| line.starts_with(prefix));
        let values = series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
        values.reduce(|sum, value| sum + value).unwrap_or_else(|| panic!("no {prefix} in {text}"))
    }

    pub fn profile(&self) -> Profile {
        assert_eq!(self.status, 200, "{}", self.text());
        serde_json::from_slice(&self.body).unwrap()
    }
}

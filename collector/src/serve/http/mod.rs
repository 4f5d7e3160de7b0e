//! Connections, and the limits on them. Each carries one request.

mod access;
mod period;
mod query;
mod refusal;
mod routes;
mod selected;
mod stream;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use self::access::Access;
use super::metrics::CONNECTIONS_DROPPED;
use super::{ServerArgs, Shared};

const MAX_REQUEST_BYTES: usize = 16 << 10;
/// Beyond the readers: for probes, metrics, and telling further readers to come back later.
const SPARE_CONNECTIONS: usize = 256;
const TIME_TO_ASK: Duration = Duration::from_secs(5);
const TIME_TO_READ: Duration = Duration::from_secs(30);
/// For the responses that are under way when the last slice has been named.
const TIME_TO_FINISH: Duration = Duration::from_secs(3);
const ACCEPT_PAUSE: Duration = Duration::from_millis(200);

const TOO_MANY: &str = "too_many";
const SLOW_REQUEST: &str = "slow_request";
const BAD_REQUEST: &str = "bad_request";
const SLOW_READER: &str = "slow_reader";

pub struct Server {
    listener: TcpListener,
    access: Access,
    args: ServerArgs,
}

impl Server {
    pub async fn bind(args: &ServerArgs) -> Result<Self> {
        let access = Access::new(args)?;
        let listener = TcpListener::bind(args.listen).await.with_context(|| {
            format!("cannot listen on {} (choose another address with --listen)", args.listen)
        })?;
        Ok(Self { listener, access, args: args.clone() })
    }

    pub fn announce(&self) -> Result<()> {
        let address = self.listener.local_addr()?;
        tracing::info!(url = format!("http://{address}/"), %address, "listening");
        if !address.ip().is_loopback() && self.args.token_file.is_none() {
            tracing::warn!("whoever reaches this address can read profiles; set --token-file");
        }
        Ok(())
    }

    /// Returns soon after the history is complete.
    pub async fn run(self, shared: Arc<Shared>) {
        let limit = usize::from(self.args.max_readers) + SPARE_CONNECTIONS;
        let router = routes::router(Arc::clone(&shared), self.access, &self.args);
        let count = |reason, count| shared.metrics.add(&CONNECTIONS_DROPPED, &[reason], count);
        [TOO_MANY, SLOW_REQUEST, BAD_REQUEST, SLOW_READER].into_iter().for_each(|it| count(it, 0));
        let (mut connections, mut silent) = (JoinSet::new(), Silent::default());
        loop {
            tokio::select! {
                biased;
                () = shared.history.reach(u64::MAX) => break,
                Some(ended) = connections.join_next() => {
                    ended.ok().flatten().into_iter().for_each(|reason| count(reason, 1));
                }
                accepted = self.listener.accept() => match accepted {
                    Ok((stream, _)) => {
                        let is_full = connections.len() >= limit;
                        count(TOO_MANY, is_full.into());
                        if !is_full || silent.close_oldest() {
                            let has_asked = Arc::default();
                            let conversation = converse(stream, router.clone(), Arc::clone(&has_asked));
                            silent.add(connections.spawn(conversation), has_asked);
                            // A request that came with the connection is read before more are let in.
                            tokio::task::yield_now().await;
                        }
                    }
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a connection");
                        sleep(ACCEPT_PAUSE).await;
                    }
                },
            }
        }
        drop(self.listener);
        let finish = async { while connections.join_next().await.is_some() {} };
        if timeout(TIME_TO_FINISH, finish).await.is_err() {
            tracing::info!(connections = connections.len(), "closing unfinished connections");
        }
    }
}

/// The connections that may not have sent a request yet, oldest first. They must not keep out a probe.
#[derive(Default)]
struct Silent(VecDeque<(AbortHandle, Arc<AtomicBool>)>);

impl Silent {
    fn forget_others(&mut self) {
        self.0
            .retain(|(task, has_asked)| !task.is_finished() && !has_asked.load(Ordering::Relaxed));
    }

    fn add(&mut self, task: AbortHandle, has_asked: Arc<AtomicBool>) {
        self.forget_others();
        self.0.push_back((task, has_asked));
    }

    fn close_oldest(&mut self) -> bool {
        self.forget_others();
        self.0.pop_front().inspect(|(task, _)| task.abort()).is_some()
    }
}

/// Returns the reason, if we gave up on the client.
async fn converse(
    stream: TcpStream,
    router: Router,
    has_asked: Arc<AtomicBool>,
) -> Option<&'static str> {
    let (router, answered) = (TowerToHyperService::new(router), Notify::new());
    let service = service_fn(|request| async {
        has_asked.store(true, Ordering::Relaxed);
        let response = router.call(request).await;
        answered.notify_one();
        response
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .title_case_headers(true)
        .max_buf_size(MAX_REQUEST_BYTES)
        .timer(TokioTimer::new())
        .header_read_timeout(TIME_TO_ASK)
        .serve_connection(TokioIo::new(stream), service);
    let patience = async {
        answered.notified().await;
        sleep(TIME_TO_READ).await;
    };
    tokio::select! {
        ended = connection => match ended {
            Err(error) if error.is_timeout() => Some(SLOW_REQUEST),
            Err(error) if error.is_parse() => Some(BAD_REQUEST),
            // Its renderer has broken the answer off.
            Err(error) if error.is_user() => Some(SLOW_READER),
            _ => None,
        },
        () = patience => Some(SLOW_READER),
    }
}

//! What each path answers.

use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Body;
use axum::extract::{self, MatchedPath, Request, State};
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::access::Access;
use super::period::Period;
use super::query::Query;
use super::refusal::Refusal;
use super::selected::Selected;
use super::stream;
use crate::serve::metrics::{READERS, REQUESTS};
use crate::serve::{ServerArgs, Shared};
use crate::view::Format;
use crate::view::viewer::{self, Data, Page};

const DEFAULT_SECONDS: Duration = Duration::from_secs(30);
/// Well within the default `--retain`, so that it can still be downloaded or shared later.
const DEFAULT_PAGE: Duration = Duration::from_secs(5 * 60);
/// How long a request waits for the latest samples to be named.
const PROFILE_PATIENCE: Duration = Duration::from_secs(60);
const METRICS_PATIENCE: Duration = Duration::from_secs(2);
const LONGEST_SILENCE: Duration = Duration::from_secs(30);
/// By then the maps are full, and samples are being lost.
const LONGEST_SILENCE_WHILE_READY: Duration = Duration::from_secs(5);
/// Merging takes memory, so few are done at once. With two, a long one holds up no scraper.
const RENDERERS: usize = 2;
/// Slices of more bytes than this are merged by one renderer at a time.
const LARGE: usize = 2 << 20;

type Parameters = extract::Query<Vec<(String, String)>>;
type Answer = Result<Response, Refusal>;

struct App {
    shared: Arc<Shared>,
    access: Access,
    args: ServerArgs,
    readers: Arc<Semaphore>,
    renderers: Arc<Semaphore>,
    large_renderer: Arc<Semaphore>,
    room: Arc<Semaphore>,
}

pub fn router(shared: Arc<Shared>, access: Access, args: &ServerArgs) -> Router {
    let app = Arc::new(App {
        shared,
        access,
        args: args.clone(),
        readers: Semaphore::new(args.max_readers.into()).into(),
        renderers: Semaphore::new(RENDERERS).into(),
        large_renderer: Semaphore::new(1).into(),
        room: Semaphore::new(stream::ROOM).into(),
    });
    Router::new()
        .route("/", get(page))
        .route("/viewer-data", get(viewer_data))
        .route("/debug/pprof/profile", get(profile))
        .route("/metrics", get(metrics))
        .route_layer(middleware::from_fn_with_state(Arc::clone(&app), guard))
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        .fallback(async || {
            let paths = "there are /, /debug/pprof/profile, /metrics, /healthz and /readyz";
            Refusal::new(StatusCode::NOT_FOUND, paths)
        })
        .layer(middleware::from_fn_with_state(Arc::clone(&app), observe))
        .with_state(app)
}

async fn guard(State(app): State<Arc<App>>, request: Request, next: Next) -> Answer {
    let mut response = match app.access.check(request.headers()) {
        Ok(()) => return Ok(next.run(request).await),
        Err(refusal @ Refusal(StatusCode::UNAUTHORIZED, _)) => refusal.into_response(),
        Err(refusal) => return Err(refusal),
    };
    // Offered `Basic` after a wrong token, a browser would ask again without a word.
    let was_wrong = request.headers().contains_key(header::AUTHORIZATION);
    if !was_wrong {
        let basic = HeaderValue::from_static(r#"Basic realm="collector""#);
        response.headers_mut().append(header::WWW_AUTHENTICATE, basic);
    }
    let accepted = request.headers().get(header::ACCEPT).and_then(|value| value.to_str().ok());
    if request.uri().path() == "/" && accepted.is_some_and(|it| it.contains("text/html")) {
        let mut html = Vec::new();
        Page::Locked { was_wrong }.write(&mut html).map_err(Refusal::internal)?;
        response.headers_mut().remove(header::CONTENT_TYPE);
        return Ok((response.into_parts().0, page_headers(), html).into_response());
    }
    Ok(response)
}

fn page_headers() -> [(HeaderName, String); 2] {
    [
        (header::CONTENT_TYPE, "text/html; charset=utf-8".into()),
        (header::CONTENT_SECURITY_POLICY, viewer::security_policy(true)),
    ]
}

/// Nothing that a client sent goes into a label or the log.
async fn observe(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let (began, matched) = (Instant::now(), request.extensions().get::<MatchedPath>().cloned());
    let route = matched.as_ref().map_or("other", MatchedPath::as_str);
    let mut response = next.run(request).await;
    let (status, headers) = (response.status(), response.headers_mut());
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    app.shared.metrics.add(&REQUESTS, &[route, status.as_str()], 1);
    let seconds = began.elapsed().as_secs_f64();
    tracing::debug!(route, status = status.as_u16(), seconds, "answered");
    response
}

fn unavailable(reason: &str) -> Refusal {
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, reason)
}

impl App {
    fn admit(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        Arc::clone(&self.readers).try_acquire_owned().map_err(|_| {
            let reason = "too many readers at once; try again, or raise --max-readers";
            Refusal::new(StatusCode::TOO_MANY_REQUESTS, reason)
        })
    }

    async fn select(&self, period: Period) -> Result<Selected, Refusal> {
        match period {
            Period::Next(duration) => self.next(duration).await,
            Period::Last(duration) => Ok(Selected::last(&self.shared, duration).await),
            Period::Between(span) => Ok(Selected::between(&self.shared, span).await),
        }
    }

    async fn next(&self, duration: Duration) -> Result<Selected, Refusal> {
        let longest = self.args.max_duration;
        if duration > longest {
            let seconds = longest.as_secs();
            let reason = format!("seconds: give at most {seconds}, or raise --max-duration");
            return Err(Refusal::bad_request(reason));
        }
        let slices = timeout(duration + PROFILE_PATIENCE, self.shared.next(duration)).await;
        slices.map(Selected::of).map_err(|_| unavailable("naming the samples takes too long"))
    }

    async fn render(
        &self,
        place: OwnedSemaphorePermit,
        selected: Selected,
        work: impl FnOnce(Selected, &mut dyn Write) -> anyhow::Result<()> + Send + 'static,
    ) -> Result<Body, Refusal> {
        let is_large = selected.size() > LARGE;
        let large = Arc::clone(&self.large_renderer).acquire_many_owned(is_large.into()).await;
        let turns = (large, Arc::clone(&self.renderers).acquire_owned().await);
        let (mut writer, start, mut reader) = stream::channel(&self.room, place);
        // The work goes on for a while if the client leaves, so it holds the permits.
        tokio::task::spawn_blocking(move || {
            let result = work(selected, &mut writer);
            crate::sys::allocator::return_free_memory();
            writer.finish(result);
            drop(turns);
        });
        reader.length = start.await.map_err(Refusal::internal)?.map_err(Refusal::internal)?;
        Ok(Body::new(reader))
    }
}

async fn profile(State(app): State<Arc<App>>, parameters: Parameters) -> Answer {
    let Query { times, format, filter, options } = Query::parse(parameters.0)?;
    let period = times.period().map_err(Refusal::bad_request)?;
    let period = period.unwrap_or(Period::Next(DEFAULT_SECONDS.min(app.args.max_duration)));
    let (format, place) = (format.unwrap_or(Format::Pprof), app.admit()?);
    let is_dated = matches!(period, Period::Between(_));
    let selected = app.select(period).await?;
    if selected.slices.is_empty() {
        return Err(match is_dated && !selected.notices.is_empty() {
            true => Refusal::new(StatusCode::NOT_FOUND, selected.notices.join(" ")),
            false => unavailable("no samples are ready: the server is starting or stopping"),
        });
    }
    let work = move |selected: Selected, out: &mut dyn Write| {
        let mut profile = selected.profile(&filter, is_dated)?;
        // A store would show an idle CPU as one that burns its time.
        if !options.idle && profile.entries.keys().any(|entry| profile.is_idle(entry)) {
            profile.retain_entries(|_, task| task.pid != 0);
            profile.events.iter_mut().for_each(|event| event.count = None);
        }
        Ok(format.write(&profile, &options, out)?)
    };
    let (kind, disposition) = match format {
        Format::Pprof => ("application/octet-stream", r#"attachment; filename="profile.pb.gz""#),
        Format::Svg => ("image/svg+xml", "inline"),
        Format::Json => ("application/json", "inline"),
        Format::Folded => ("text/plain; charset=utf-8", "inline"),
        Format::Html => ("text/html; charset=utf-8", r#"attachment; filename="profile.html""#),
        Format::Speedscope => {
            ("application/json", r#"attachment; filename="profile.speedscope.json""#)
        }
        Format::Firefox => ("application/json", r#"attachment; filename="profile.firefox.json""#),
    };
    let headers = [(header::CONTENT_TYPE, kind), (header::CONTENT_DISPOSITION, disposition)];
    Ok((headers, app.render(place, selected, work).await?).into_response())
}

async fn page(State(app): State<Arc<App>>, parameters: Parameters) -> Answer {
    let body = for_viewer(&app, parameters, |data, out| Page::Served(data).write(out)).await?;
    Ok((page_headers(), body).into_response())
}

/// What the page fetches when its time or its filters change.
async fn viewer_data(State(app): State<Arc<App>>, parameters: Parameters) -> Answer {
    let body = for_viewer(&app, parameters, Data::write_gzipped).await?;
    Ok(([(header::CONTENT_TYPE, "application/gzip")], body).into_response())
}

async fn for_viewer(
    app: &App,
    parameters: Parameters,
    write: fn(&Data, &mut dyn Write) -> std::io::Result<()>,
) -> Result<Body, Refusal> {
    let Query { mut times, filter, options, .. } = Query::parse(parameters.0)?;
    times.seconds = None;
    let period = times.period().map_err(Refusal::bad_request)?;
    let place = app.admit()?;
    let selected = app.select(period.unwrap_or(Period::Last(DEFAULT_PAGE))).await?;
    let work = move |selected: Selected, out: &mut dyn Write| {
        Ok(write(&Data::of_profile(&selected.profile(&filter, false)?, &options), out)?)
    };
    app.render(place, selected, work).await
}

async fn metrics(State(app): State<Arc<App>>) -> Response {
    // The metrics matter most when naming is stuck.
    let _ = timeout(METRICS_PATIENCE, app.shared.catch_up()).await;
    let metrics = &app.shared.metrics;
    let readers = usize::from(app.args.max_readers) - app.readers.available_permits();
    metrics.set(&READERS, &[], readers as f64);
    metrics.note_present(&app.shared);
    let kind = "text/plain; version=0.0.4; charset=utf-8";
    ([(header::CONTENT_TYPE, kind)], metrics.text()).into_response()
}

async fn health(State(app): State<Arc<App>>) -> Result<&'static str, Refusal> {
    if app.shared.sampler.silence() > LONGEST_SILENCE {
        return Err(unavailable("sampling is stuck"));
    }
    Ok("ok\n")
}

async fn readiness(State(app): State<Arc<App>>) -> Result<&'static str, Refusal> {
    if app.shared.sampler.is_stopping() {
        return Err(unavailable("the server is stopping"));
    }
    if app.shared.backlog.fill() >= 1.0 {
        return Err(unavailable("samples come faster than they are named"));
    }
    if app.shared.sampler.silence() > LONGEST_SILENCE_WHILE_READY {
        return Err(unavailable("sampling is stuck"));
    }
    Ok("ok\n")
}

//! A backend that comes and goes, and whether all of each kind of load reaches it.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use collector_tests::{Backend, Client, Pushed};

use super::load::FRAMES;
use super::term::Term;

const PROTOCOLS: [&str; 2] = ["grpc", "pyroscope"];
const TURN: Duration = Duration::from_secs(30);
/// An outage, the longest wait before a retry, and a turn to see the result, with room to spare.
const LONGEST_SILENCE: Duration = Duration::from_secs(180);

/// What has come by one protocol, by the backend's own count.
struct Received {
    protocol: &'static str,
    samples: u64,
    /// When each of [`FRAMES`] last came, since the start.
    frames: [Option<Duration>; FRAMES.len()],
}

impl Received {
    fn new(protocol: &'static str) -> Self {
        Self { protocol, samples: 0, frames: [None; _] }
    }

    fn add(&mut self, request: &Pushed, now: Duration) {
        if request.protocol != self.protocol || request.status != 200 {
            return;
        }
        for profile in &request.profiles {
            self.samples += profile.samples;
            for (frame, last) in FRAMES.iter().zip(&mut self.frames) {
                if profile.stacks.keys().any(|stack| stack.contains(frame)) {
                    *last = Some(now);
                }
            }
        }
    }

    fn overdue(&self, now: Duration) -> Option<&'static str> {
        let mut frames = FRAMES.into_iter().zip(self.frames);
        Some(frames.find(|(_, last)| now - last.unwrap_or_default() > LONGEST_SILENCE)?.0)
    }

    /// `due` samples had been taken when the load ended, and `taken` have been by now.
    fn judge(&self, due: u64, taken: u64) -> (bool, String) {
        let Self { protocol, samples, frames } = self;
        let kinds = frames.iter().flatten().count();
        let text = format!("{samples} samples of {due} to {taken} came by {protocol}");
        (
            (due..=taken).contains(samples) && kinds == FRAMES.len(),
            format!("{text}, with {kinds} of {} kinds of frames", FRAMES.len()),
        )
    }
}

/// Makes the backend unavailable for one turn in ten, and judges what it takes in the others.
pub fn watch(backend: &Backend, server: Client, term: &Term) -> Result<Vec<(bool, String)>> {
    let (began, mut all) = (Instant::now(), PROTOCOLS.map(Received::new));
    for turn in (0..).take_while(|_| term.goes_on()) {
        backend.answer(if turn % 10 == 2 { "503" } else { "ok" });
        term.sleep(TURN);
        receive(backend, &mut all, began.elapsed())?;
        for received in &all {
            let (frame, protocol) = (received.overdue(began.elapsed()), received.protocol);
            ensure!(frame.is_none(), "stacks with {frame:?} have stopped coming by {protocol}");
        }
    }
    backend.answer("ok");
    let (due, ended) = (busy_samples(server), Instant::now());
    while all.iter().any(|received| received.samples < due)
        && ended.elapsed() < LONGEST_SILENCE
        && !term.has_failed()
    {
        thread::sleep(Duration::from_secs(1));
        receive(backend, &mut all, began.elapsed())?;
    }
    let taken = busy_samples(server);
    Ok(all.iter().map(|received| received.judge(due, taken)).collect())
}

fn receive(backend: &Backend, all: &mut [Received], now: Duration) -> Result<()> {
    ensure!(backend.is_running(), "the soak's own backend has ended");
    for request in backend.take() {
        ensure!(request.fault.is_none(), "a push broke a rule: {:?}", request.fault);
        all.iter_mut().for_each(|received| received.add(&request, now));
    }
    Ok(())
}

/// Both counts come from one answer, so that they are of one moment.
fn busy_samples(server: Client) -> u64 {
    let metrics = server.get("/metrics");
    let count = |name| metrics.metric(name) as u64;
    count("collector_samples_total") - count("collector_idle_samples_total")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn push(protocol: &str, status: u16, stack: &str) -> Pushed {
        let profile = serde_json::json!({
            "labels": {}, "type": "", "time": 0, "duration": 0, "samples": 10, "stacks": {stack: 1},
        });
        let request = serde_json::json!({
            "protocol": protocol, "at": 0, "headers": {}, "status": status, "size": 0,
            "profiles": [profile],
        });
        serde_json::from_value(request).unwrap()
    }

    #[test]
    fn each_kind_of_frame_must_keep_coming() {
        let (mut received, minutes) = (Received::new("grpc"), Duration::from_mins);
        assert_eq!(received.overdue(minutes(4)), Some(FRAMES[0]));
        received.add(&push("grpc", 200, &FRAMES.join(";")), minutes(2));
        assert_eq!(received.overdue(minutes(4)), None);
        received.add(&push("grpc", 200, FRAMES[0]), minutes(5));
        received.add(&push("grpc", 503, FRAMES[1]), minutes(5));
        received.add(&push("pyroscope", 200, FRAMES[1]), minutes(5));
        assert_eq!(received.overdue(minutes(6)), Some(FRAMES[1]));
    }

    #[test]
    fn samples_must_be_neither_missing_nor_repeated() {
        let mut received = Received::new("grpc");
        received.add(&push("grpc", 200, FRAMES[0]), Duration::ZERO);
        assert!(!received.judge(10, 10).0);
        received.add(&push("grpc", 200, &FRAMES.join(";")), Duration::ZERO);
        let passes = |(due, taken)| received.judge(due, taken).0;
        assert_eq!([(18, 25), (21, 25), (15, 19)].map(passes), [true, false, false]);
    }
}

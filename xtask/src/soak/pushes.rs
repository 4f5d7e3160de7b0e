//! A backend that comes and goes, and whether each kind of load keeps reaching it.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use collector_tests::{Backend, Pushed};

use super::load::FRAMES;
use super::term::Term;

const PROTOCOLS: [&str; 2] = ["grpc", "pyroscope"];
const TURN: Duration = Duration::from_secs(30);
/// An outage, the longest wait before a retry, and a turn to see the result, with room to spare.
const LONGEST_SILENCE: Duration = Duration::from_secs(180);

/// The times, since the start, at which stacks with `frame` had come by `protocol`.
struct Arrivals {
    protocol: &'static str,
    frame: &'static str,
    times: Vec<Duration>,
}

impl Arrivals {
    fn is_in(&self, request: &Pushed) -> bool {
        let mut stacks = request.profiles.iter().flat_map(|profile| profile.stacks.keys());
        request.protocol == self.protocol
            && request.status == 200
            && stacks.any(|stack| stack.contains(self.frame))
    }

    fn judge(&self, duration: Duration) -> (bool, String) {
        let Self { protocol, frame, times } = self;
        let bounds = [&[Duration::ZERO][..], times, &[duration]].concat();
        let silence = bounds.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or_default();
        let (count, seconds) = (times.len(), silence.as_secs());
        let text = format!("{frame} in {count} pushes by {protocol}, at most {seconds} s apart");
        (count > 0 && silence <= LONGEST_SILENCE, text)
    }
}

/// Makes the backend unavailable for one turn in ten, and judges what it takes in the others.
pub fn watch(backend: &Backend, term: &Term) -> Result<Vec<(bool, String)>> {
    let began = Instant::now();
    let of = |protocol| FRAMES.map(|frame| Arrivals { protocol, frame, times: Vec::new() });
    let mut all = Vec::from_iter(PROTOCOLS.into_iter().flat_map(of));
    for turn in (0..).take_while(|_| term.goes_on()) {
        backend.answer(if turn % 10 == 2 { "503" } else { "ok" });
        term.sleep(TURN);
        for request in backend.take() {
            ensure!(request.fault.is_none(), "a push broke a rule: {:?}", request.fault);
            for arrivals in all.iter_mut().filter(|arrivals| arrivals.is_in(&request)) {
                arrivals.times.push(began.elapsed());
            }
        }
    }
    Ok(all.iter().map(|arrivals| arrivals.judge(began.elapsed())).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pushes_must_start_early_and_go_on_to_the_end() {
        let passes = |minutes: &[u64], of| {
            let times = minutes.iter().copied().map(Duration::from_mins).collect();
            Arrivals { protocol: "grpc", frame: "main", times }.judge(Duration::from_mins(of)).0
        };
        assert!(passes(&[1, 3, 5, 7, 9], 10));
        for minutes in [&[1, 3, 5][..], &[5, 7, 9], &[1, 3, 9]] {
            assert!(!passes(minutes, 10), "{minutes:?}");
        }
        assert!(!passes(&[], 1));
    }
}

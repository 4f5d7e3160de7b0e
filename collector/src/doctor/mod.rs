//! What this machine can do, and how to fix what it cannot.

mod checks;
mod facts;

use std::fmt;

use anstyle::{AnsiColor, Style};
pub use checks::{Check, Status};
pub use facts::Facts;

use crate::perf::Machine;

#[derive(serde::Serialize)]
pub struct Diagnosis {
    /// No check found a problem.
    pub can_profile: bool,
    #[serde(flatten)]
    pub facts: Facts,
    pub checks: Vec<Check>,
}

impl Diagnosis {
    pub fn of_this_machine() -> Self {
        Self::from(Facts::gather(&Machine::this()))
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const INDENT: &str = "                         ";
        for Check { name, status, summary, fix } in &self.checks {
            let (word, colour) = match status {
                Status::Ok => ("ok", AnsiColor::Green),
                Status::Limited => ("limited", AnsiColor::Yellow),
                Status::Problem => ("problem", AnsiColor::Red),
            };
            let style = Style::new().fg_color(Some(colour.into()));
            let (name, summary) =
                (name.replace('_', " "), summary.replace('\n', &format!("\n{INDENT}")));
            writeln!(out, "{style}{word:8}{style:#} {name:15} {summary}")?;
            if let Some(fix) = fix {
                writeln!(out, "{INDENT}fix: {fix}")?;
            }
        }
        match (self.can_profile, &self.facts.default_event) {
            (true, Some(event)) => {
                writeln!(out, "\n`collector run` works here, and samples {event}.")
            }
            _ => writeln!(
                out,
                "\n`collector run` needs the problems fixed; `collector report` works as it is."
            ),
        }
    }
}

impl From<Facts> for Diagnosis {
    fn from(facts: Facts) -> Self {
        let checks = checks::all(&facts);
        let can_profile = checks.iter().all(|check| check.status != Status::Problem);
        Self { can_profile, facts, checks }
    }
}

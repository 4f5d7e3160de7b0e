//! The slices that a request asks for, and their profile.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use tokio::time::timeout;

use super::period::time_text;
use crate::model::{Filter, Profile};
use crate::serve::Shared;
use crate::serve::history::Slice;

/// How long a request for the past waits for the latest samples to be named.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Selected {
    pub slices: Vec<Slice>,
    pub notices: Vec<String>,
}

impl Selected {
    pub fn of(slices: Vec<Slice>) -> Self {
        Self { slices, ..Self::default() }
    }

    /// What is there is better than nothing, so it may come with a notice that it is not all.
    async fn catch_up(&mut self, shared: &Shared) {
        if timeout(PATIENCE, shared.catch_up()).await.is_err() {
            self.notices.push("The latest samples are missing: they are still being named.".into());
        }
    }

    pub async fn last(shared: &Shared, duration: Duration) -> Self {
        let mut selected = Self::default();
        selected.catch_up(shared).await;
        Self { slices: shared.history.last(duration), ..selected }
    }

    pub async fn between(shared: &Shared, span: Range<u64>) -> Self {
        let mut selected = Self::default();
        if shared.history.span().is_none_or(|retained| retained.end < span.end) {
            selected.catch_up(shared).await;
        }
        selected.slices = shared.history.during(&span);
        if let Some(retained) = shared.history.span() {
            let [from, to] = [retained.start, retained.end].map(time_text);
            if selected.slices.is_empty() {
                let text = format!("Nothing is retained of that time, only from {from} to {to}.");
                selected.notices.push(text);
            } else if (1..retained.start).contains(&span.start) {
                let text = format!("The start is missing: nothing is retained from before {from}.");
                selected.notices.push(text);
            }
        }
        selected
    }

    pub fn size(&self) -> usize {
        self.slices.iter().map(Slice::size).sum()
    }

    /// Its title names the filters, and with `is_dated` the start.
    pub fn profile(self, filter: &Filter, is_dated: bool) -> Result<Profile> {
        let mut profile = Slice::merge(&self.slices, filter)?;
        profile.notices.extend(self.notices);
        if is_dated {
            profile.origin.target += &format!(" from {}", time_text(profile.origin.span().start));
        }
        if !filter.is_empty() {
            profile.origin.target += &format!(" (only {})", filter.describe());
        }
        Ok(profile)
    }
}

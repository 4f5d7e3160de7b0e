//! A directory of profiles, within a size limit. Files that we did not name are left alone.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};

use super::{Sink, Waiting};
use crate::format::pprof;
use crate::model::{Filter, View};
use crate::serve::Shared;
use crate::serve::history::Slice;
use crate::serve::metrics::{OUTPUT_BYTES, OUTPUT_DROPPED, OUTPUT_WRITTEN};
use crate::view::file::OutputFile;

/// The intervals that may wait for a stalled disk.
const QUEUE: usize = 4;
const STALLED: &str = "disk_stalled";
const FAILED: &str = "write_failed";

const PREFIX: &str = "collector-";
const SUFFIX: &str = ".pb.gz";
/// The time in a name, with 0 for any digit. Names sort as their times do.
const STAMP: &str = "00000000T000000.000Z";
/// A temporary file that is this old was left by a server that was killed.
const ABANDONED: Duration = Duration::from_secs(600);

pub struct Directory {
    path: PathBuf,
    limit: u64,
}

impl Directory {
    /// Creates it if need be, and proves that it can be written.
    pub fn open(path: &Path, limit: u64) -> Result<Self> {
        let is_new = !path.exists();
        fs::create_dir_all(path)
            .with_context(|| format!("cannot create --output-dir {}", path.display()))?;
        if let Some(user) = crate::sys::user::InvokingUser::from_sudo().filter(|_| is_new) {
            // If it stays root's, the files in it are still the user's to read.
            let _ = std::os::unix::fs::lchown(path, Some(user.uid), Some(user.gid));
        }
        let directory = Self { path: path.into(), limit };
        OutputFile::prepare(&path.join(name(SystemTime::now()))).map_err(with_our_flag)?;
        Ok(directory)
    }

    /// Deletes the oldest profiles to make room. Returns the size of all that are there then.
    pub fn add(&self, started: SystemTime, content: &[u8]) -> Result<u64> {
        let size = content.len() as u64;
        ensure!(size <= self.limit, "it takes {size} bytes; raise --output-size");
        let others = self
            .shrink_to(self.limit - size)
            .with_context(|| format!("cannot make room in {}", self.path.display()))?;
        OutputFile::prepare(&self.path.join(name(started)))
            .and_then(|file| file.write(|out| out.write_all(content)))
            .map_err(with_our_flag)?;
        Ok(others + size)
    }

    fn shrink_to(&self, limit: u64) -> Result<u64> {
        fs::create_dir_all(&self.path)?;
        let mut profiles = Vec::new();
        for entry in fs::read_dir(&self.path)?.flatten() {
            let (Ok(name), Ok(status)) = (entry.file_name().into_string(), entry.metadata()) else {
                continue;
            };
            let age = status.modified()?.elapsed().unwrap_or_default();
            if status.is_file() && is_ours(&name) {
                profiles.push((name, status.len()));
            } else if name.starts_with(".collector-") && name.ends_with(".tmp") && age > ABANDONED {
                // It may be another user's.
                let _ = fs::remove_file(entry.path());
            }
        }
        profiles.sort_unstable();
        let mut total: u64 = profiles.iter().fold(0, |sum, (_, size)| sum.saturating_add(*size));
        for (name, size) in profiles {
            if total <= limit {
                break;
            }
            match fs::remove_file(self.path.join(name)) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
                _ => total = total.saturating_sub(size),
            }
        }
        Ok(total)
    }
}

impl Sink for Directory {
    fn begin(&self, Shared { metrics, .. }: &Shared) {
        metrics.add(&OUTPUT_WRITTEN, &[], 0);
        [STALLED, FAILED].iter().for_each(|reason| metrics.add(&OUTPUT_DROPPED, &[reason], 0));
    }

    fn has_room(&self, waiting: Waiting, _: &Shared) -> bool {
        waiting.intervals <= QUEUE
    }

    async fn deliver(self: &Arc<Self>, slices: Vec<Slice>, shared: &Arc<Shared>) {
        let directory = Arc::clone(self);
        let write = move || -> Result<u64> {
            let (profile, mut content) = (Slice::merge(&slices, &Filter::default())?, Vec::new());
            pprof::write(&profile, View::Repaired, &mut content)?;
            directory.add(profile.origin.started.unwrap_or_else(SystemTime::now), &content)
        };
        match tokio::task::spawn_blocking(write).await.map_err(Into::into).flatten() {
            Ok(total) => {
                shared.metrics.add(&OUTPUT_WRITTEN, &[], 1);
                shared.metrics.set(&OUTPUT_BYTES, &[], total as f64);
            }
            Err(error) => {
                tracing::warn!(error = format!("{error:#}"), "a profile was not saved");
                shared.metrics.add(&OUTPUT_DROPPED, &[FAILED], 1);
            }
        }
    }

    fn discard(&self, _: &[Slice], shared: &Shared) {
        tracing::warn!("a profile was not saved: the disk is still busy with earlier ones");
        shared.metrics.add(&OUTPUT_DROPPED, &[STALLED], 1);
    }
}

fn with_our_flag(error: anyhow::Error) -> anyhow::Error {
    anyhow!(format!("{error:#}").replace("with -o", "with --output-dir"))
}

fn name(started: SystemTime) -> String {
    let stamp = humantime::format_rfc3339_millis(started).to_string().replace(['-', ':'], "");
    format!("{PREFIX}{stamp}{SUFFIX}")
}

fn is_ours(name: &str) -> bool {
    let stamp = name.strip_prefix(PREFIX).and_then(|rest| rest.strip_suffix(SUFFIX));
    stamp.is_some_and(|stamp| stamp.replace(|c: char| c.is_ascii_digit(), "0") == STAMP)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_oldest_files_make_room() {
        let folder = tempfile::tempdir().unwrap();
        let directory = Directory::open(folder.path(), 250).unwrap();
        fs::write(folder.path().join("collector-mine.pb.gz"), [0; 999]).unwrap();
        let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        let sizes = [1, 2, 3].map(|second| directory.add(at(second), &[0; 100]).unwrap());
        assert_eq!(sizes, [100, 200, 200]);
        assert!(directory.add(at(4), &[0; 251]).is_err());
        let mut names: Vec<_> =
            fs::read_dir(folder.path()).unwrap().map(|it| it.unwrap().file_name()).collect();
        names.sort();
        let kept = ["19700101T000002.000Z", "19700101T000003.000Z", "mine"];
        assert_eq!(names, kept.map(|it| std::ffi::OsString::from(format!("collector-{it}.pb.gz"))));
    }
}

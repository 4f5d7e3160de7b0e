//! Runs a piece of code so that it can open no file.

use procfs_core::process::Stat;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::proc_file;

/// It is no guard. The limit is the whole process's, so beside other threads `work` runs without it.
pub(crate) fn without_files<T>(work: fn() -> T) -> rustix::io::Result<T> {
    if proc_file::read::<Stat>("/proc/self/stat").is_none_or(|stat| stat.num_threads != 1) {
        return Ok(work());
    }
    let limit = getrlimit(Resource::Nofile);
    if setrlimit(Resource::Nofile, Rlimit { current: Some(0), ..limit }).is_err() {
        return Ok(work());
    }
    let result = work();
    setrlimit(Resource::Nofile, limit).map(|()| result)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_threads_keep_their_limit() {
        let can_open = || without_files(|| std::fs::File::open("/dev/null").is_ok());
        assert_eq!(std::thread::spawn(can_open).join().unwrap(), Ok(true));
    }
}

//! The BPF programs and maps of a process, and whether the kernel still has them.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use anyhow::{Context, Result};

const PROGRAM_GET_NEXT_ID: libc::c_long = 11;
const MAP_GET_NEXT_ID: libc::c_long = 12;

/// The command that lists its kind, and its ID.
type Object = (libc::c_long, u32);

pub fn held_by(pid: u32) -> Result<BTreeSet<Object>> {
    let mut objects = BTreeSet::new();
    for entry in fs::read_dir(format!("/proc/{pid}/fdinfo"))? {
        // It may have been closed since.
        let text = fs::read_to_string(entry?.path()).unwrap_or_default();
        for (field, command) in [("prog_id:", PROGRAM_GET_NEXT_ID), ("map_id:", MAP_GET_NEXT_ID)] {
            let ids = text.lines().filter_map(|it| it.strip_prefix(field)?.trim().parse().ok());
            objects.extend(ids.map(|id: u32| (command, id)));
        }
    }
    Ok(objects)
}

/// How many exist after waiting up to `patience`: the kernel frees them in its own time.
pub fn remaining(objects: &BTreeSet<Object>, patience: Duration) -> Result<usize> {
    let began = Instant::now();
    loop {
        let count = objects.iter().map(|it| exists(*it).map(usize::from)).sum::<Result<_>>()?;
        if count == 0 || began.elapsed() >= patience {
            return Ok(count);
        }
        thread::sleep(Duration::from_millis(100));
    }
}

/// Asks in a way that takes no reference, which would keep the object alive.
fn exists((command, id): Object) -> Result<bool> {
    let mut start_and_next = [id.saturating_sub(1), 0];
    // SAFETY: these commands read the first word and write the second, and are told the size.
    let result = unsafe {
        libc::syscall(libc::SYS_bpf, command, &raw mut start_and_next, size_of::<[u32; 2]>())
    };
    match io::Error::last_os_error() {
        _ if result == 0 => Ok(start_and_next[1] == id),
        error if error.kind() == io::ErrorKind::NotFound => Ok(false),
        error => Err(error).context("cannot list BPF objects"),
    }
}

//! What `/proc` says about running processes.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use procfs_core::LoadAverage;
use procfs_core::process::{Stat, Status};
use rustix::io::Errno;
use rustix::process::{Pid, getpriority_process};

use crate::files::MappedFile;
use crate::sys::proc_file;

/// The inode that the kernel gives its initial PID namespace.
const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;
/// Far above the kernel's usual limit of 65,530 mappings.
const MAX_MAPS_BYTES: u64 = 64 << 20;

#[derive(Clone, Debug)]
pub struct Procfs {
    root: PathBuf,
    /// `None` for the initial namespace.
    pub pid_namespace: Option<u32>,
    /// Whether its PIDs are the ones that our system calls take and the kernel's events give.
    pub is_ours: bool,
}

/// A mapping, and the file offset of its start.
pub struct MapsLine {
    pub file: MappedFile,
    pub offset: u64,
}

/// A running process.
pub struct Listed {
    pub pid: u32,
    pub parent: u32,
    comm: String,
}

impl Procfs {
    pub fn open(chosen: Option<&Path>) -> Result<Self> {
        let root = chosen.unwrap_or(Path::new("/proc")).to_owned();
        ensure!(
            root.join("sys/kernel").is_dir() || root.join("self").is_symlink(),
            "{} is not a proc file system: mount one there, or name one with --proc-root",
            root.display()
        );
        // It lists our PID in its own namespace and in each one nested in that.
        let own_pids = proc_file::read(root.join("self/status")).and_then(|own: Status| own.nspid);
        let is_ours = own_pids.is_some_and(|pids| pids.len() == 1)
            || !root.join("self/ns/pid").exists() && root.join("self/status").exists();
        ensure!(
            is_ours || chosen.is_some(),
            "/proc belongs to another PID namespace: mount this namespace's own (unshare --mount-proc), \
             or pass `--proc-root /proc` to use the PIDs that it shows"
        );
        let namespace = root.join(if is_ours { "self/ns/pid" } else { "1/ns/pid" });
        let inode = fs::metadata(namespace).map_or(INITIAL_PID_NAMESPACE, |link| link.ino());
        Ok(Self {
            root,
            is_ours,
            pid_namespace: (inode != INITIAL_PID_NAMESPACE).then_some(inode as u32),
        })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The ID that it shows for the calling thread.
    pub fn own_thread(&self) -> Option<u32> {
        fs::read_link(self.root.join("thread-self")).ok()?.file_name()?.to_str()?.parse().ok()
    }

    fn directory(&self, id: u32) -> PathBuf {
        self.root.join(id.to_string())
    }

    fn status(&self, id: u32) -> Option<Status> {
        proc_file::read(self.directory(id).join("status"))
    }

    pub fn exists(&self, id: u32) -> bool {
        match i32::try_from(id).ok().and_then(Pid::from_raw).filter(|_| self.is_ours) {
            // A tenth of the cost of a path. No security module checks this call, as one would a signal.
            Some(pid) => getpriority_process(Some(pid)) != Err(Errno::SRCH),
            None => self.directory(id).exists(),
        }
    }

    /// Unlike [`Self::exists`], false for a zombie with no thread left.
    pub fn is_running(&self, id: u32) -> bool {
        self.status(id)
            .is_some_and(|status| !status.state.starts_with(['Z', 'X']) || status.threads > 1)
    }

    pub fn process_of(&self, tid: u32) -> Result<u32> {
        let pid = self.status(tid).map(|status| status.tgid as u32);
        pid.filter(|_| self.is_running(tid)).with_context(|| {
            format!(
                "no running process or thread has the ID {tid}: look it up with `ps -eL` or `pgrep`"
            )
        })
    }

    /// All but our own.
    pub fn other_processes(&self) -> Vec<Listed> {
        let entries = fs::read_dir(&self.root).into_iter().flatten().flatten();
        let listed = |entry: fs::DirEntry| {
            let pid = entry.file_name().to_str()?.parse().ok()?;
            let stat: Stat = proc_file::read(entry.path().join("stat"))?;
            let is_running = !matches!(stat.state, 'Z' | 'X') || stat.num_threads > 1;
            is_running.then_some(Listed { pid, parent: stat.ppid as u32, comm: stat.comm })
        };
        let own = self.own_thread().and_then(|tid| self.process_of(tid).ok());
        entries.filter_map(listed).filter(|process| Some(process.pid) != own).collect()
    }

    /// Its main thread's name, which the kernel cuts to 15 bytes, and that of its program's file.
    pub fn names(&self, process: &Listed) -> Vec<String> {
        let program = fs::read_link(self.directory(process.pid).join("exe")).unwrap_or_default();
        let program = program.file_name().map(|name| name.to_string_lossy());
        let program = program.map(|name| name.trim_end_matches(" (deleted)").to_owned());
        [process.comm.clone()].into_iter().chain(program).collect()
    }

    /// That of its main thread.
    pub fn name(&self, pid: u32) -> Option<String> {
        proc_file::read(self.directory(pid).join("stat")).map(|stat: Stat| stat.comm)
    }

    /// On the whole machine.
    pub fn thread_count(&self) -> u32 {
        proc_file::read(self.root.join("loadavg")).map_or(0, |load: LoadAverage| load.max)
    }

    pub fn threads(&self, pid: u32) -> Vec<u32> {
        let entries =
            fs::read_dir(self.directory(pid).join("task")).into_iter().flatten().flatten();
        let mut threads: Vec<u32> =
            entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        threads.sort_unstable();
        threads
    }

    /// Once the main thread has exited its map is empty, and another thread's serves.
    pub fn mappings(&self, pid: u32) -> io::Result<Vec<MapsLine>> {
        let mut lines = self.mappings_through(pid, pid)?;
        if lines.is_empty() {
            let mut others = self
                .threads(pid)
                .into_iter()
                .filter_map(|tid| self.mappings_through(pid, tid).ok());
            lines = others.find(|lines| !lines.is_empty()).unwrap_or_default();
        }
        Ok(lines)
    }

    fn mappings_through(&self, pid: u32, tid: u32) -> io::Result<Vec<MapsLine>> {
        let maps =
            BufReader::new(File::open(self.directory(tid).join("maps"))?.take(MAX_MAPS_BYTES));
        maps.split(b'\n')
            .filter_map(|line| line.map(|line| parse_maps_line(&line, pid, tid)).transpose())
            .collect()
    }
}

/// `procfs_core` refuses the whole map if one path is not UTF-8, and panics on the path `/SYSV1`.
fn parse_maps_line(line: &[u8], pid: u32, tid: u32) -> Option<MapsLine> {
    let mut fields = line.splitn(6, |byte| *byte == b' ');
    let mut next = || str::from_utf8(fields.next()?).ok();
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let (start, end) = next()?.split_once('-')?;
    let executable = next()?.contains('x');
    let offset = hex(next()?)?;
    let (major, minor) = next()?.split_once(':')?;
    let device = rustix::fs::makedev(hex(major)? as u32, hex(minor)? as u32);
    let inode = next()?.parse().ok()?;
    let path = fields.next().unwrap_or_default().trim_ascii_start().to_vec();
    Some(MapsLine {
        file: MappedFile {
            pid,
            tid,
            start: hex(start)?,
            end: hex(end)?,
            device,
            inode,
            executable,
            path,
            age: None,
        },
        offset,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_spaces_and_bytes() {
        let line = b"55d0c000-55d0e000 r-xp 00002000 fe:01 77      /tmp/a b\xff (deleted)";
        let parsed = parse_maps_line(line, 1, 2).unwrap();
        assert_eq!(
            (parsed.file.start, parsed.file.end, parsed.offset),
            (0x55d0c000, 0x55d0e000, 0x2000)
        );
        assert_eq!(parsed.file.path, b"/tmp/a b\xff (deleted)");
        assert!(parsed.file.executable);
        assert!(
            parse_maps_line(b"1000-2000 rw-p 00000000 00:00 0 ", 1, 1)
                .unwrap()
                .file
                .path
                .is_empty()
        );
    }
}

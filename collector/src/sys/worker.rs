//! Starts our own executable again as a worker process, which ends with us.
//!
//! A worker begins in a constructor (`.init_array`) and never reaches `main`. So it works the same
//! in tests, fuzz targets and any other program that links this library.

use std::ffi::c_int;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::{self, MaybeUninit};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;
use std::{env, fs, ptr};

use procfs_core::process::{Stat, StatM};
use rustix::io::{fcntl_dupfd_cloexec, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use rustix::process::{DumpableBehavior, Pid, Resource, Rlimit, Signal, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::{file_map, proc_file};

/// A DWARF file, its supplement and its split parts.
const MAX_FILES: usize = 3;
/// The usual `ulimit -s`. The limit on memory does not cover the stack.
const MAX_STACK: u64 = 8 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Capabilities {
    None,
    /// Those of whoever started it, and never any that the executable itself confers.
    Inherited,
}

/// One kind of worker. [`program!`] makes it.
pub(crate) struct Program {
    /// The environment variable that turns a new process into this worker.
    pub marker: &'static str,
    pub constructor: &'static extern "C" fn(),
}

/// A [`Program`] that runs `$main`, a `fn(Parent) -> io::Result<()>`.
macro_rules! program {
    ($marker:literal, $capabilities:expr, $main:expr) => {{
        extern "C" fn constructor() {
            $crate::sys::worker::take_over_if_marked($marker, $capabilities, $main);
        }
        // SAFETY: the section holds pointers to C functions, which may ignore their arguments.
        // This one needs only libc, which is ready by then.
        #[allow(unsafe_code)]
        #[unsafe(link_section = ".init_array")]
        #[used]
        static CONSTRUCTOR: extern "C" fn() = constructor;
        $crate::sys::worker::Program { marker: $marker, constructor: &CONSTRUCTOR }
    }};
}
pub(crate) use program;

impl Program {
    /// `proc_self` is `/proc/self`, wherever that is mounted.
    ///
    /// Fails with `Unsupported` if the executable lacks the constructor and would run its `main`:
    /// we are then in a shared library, or were started as `ld.so collector`.
    pub fn start(&self, proc_self: &Path) -> io::Result<Process> {
        let stat: Stat = proc_file::read(proc_self.join("stat")).ok_or(io::ErrorKind::NotFound)?;
        if !(stat.startcode..stat.endcode).contains(&(*self.constructor as usize as u64)) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let (socket, theirs) = UnixStream::pair()?;
        // The link leads to the running file even after it has been replaced or deleted.
        let mut child = Command::new(proc_self.join("exe"))
            .arg0("collector-worker")
            .env(self.marker, proc_self)
            .env("RUST_BACKTRACE", "0")
            // The terminal sends Ctrl-C to our group only.
            .process_group(0)
            // What it says as it dies is of no use to anyone.
            .stderr(nowhere())
            .stdout(nowhere())
            .stdin(OwnedFd::from(theirs))
            .spawn()?;
        (child.stdout, child.stderr) = (None, None);
        Ok(Process { child, socket })
    }
}

/// A bare root may lack `/dev/null`. A pipe whose other end is closed serves there.
fn nowhere() -> Stdio {
    fs::File::options().write(true).open("/dev/null").map_or(Stdio::piped(), Stdio::from)
}

/// A worker, as its parent sees it. Dropping it kills the worker.
pub(crate) struct Process {
    child: Child,
    pub socket: UnixStream,
}

impl Process {
    pub fn cpu_time(&self) -> Duration {
        let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
        // SAFETY: each call writes only what it is pointed to.
        unsafe {
            if libc::clock_getcpuclockid(self.child.id() as libc::pid_t, &mut clock) == 0 {
                libc::clock_gettime(clock, &mut time);
            }
        }
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }

    /// The worker gets them under the same numbers, so a path in `/proc/self/fd` holds there too.
    pub fn send_files(&self, files: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FILES))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if files.len() > MAX_FILES || !control.push(SendAncillaryMessage::ScmRights(files)) {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let mut numbers: [RawFd; MAX_FILES] = [0; MAX_FILES];
        numbers.iter_mut().zip(files).for_each(|(number, file)| *number = file.as_raw_fd());
        let data = [IoSlice::new(bytemuck::bytes_of(&numbers))];
        retry_on_intr(|| {
            rustix::net::sendmsg(&self.socket, &data, &mut control, SendFlags::NOSIGNAL)
        })?;
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if it is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The parent, as a worker sees it.
pub(crate) struct Parent {
    pub socket: UnixStream,
    proc_self: PathBuf,
}

/// Returns only in a process that was not started as this worker.
pub(crate) fn take_over_if_marked(
    marker: &str,
    capabilities: Capabilities,
    main: fn(Parent) -> io::Result<()>,
) {
    if let Some(proc_self) = env::var_os(marker) {
        let result = become_worker(proc_self.into(), capabilities).and_then(main);
        // SAFETY: it ends the process without the destructors of a program that never began.
        unsafe { libc::_exit(result.is_err().into()) }
    }
}

/// Whether the executable has capabilities or a set-user-ID bit that we owe privileges to.
pub(crate) fn has_gained_privileges() -> bool {
    // SAFETY: it only reads the auxiliary vector.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

fn become_worker(proc_self: PathBuf, capabilities: Capabilities) -> io::Result<Parent> {
    if capabilities == Capabilities::None || has_gained_privileges() {
        drop_privileges()?;
    }
    // SAFETY: nothing else in this process uses standard input.
    let socket = unsafe { UnixStream::from_raw_fd(libc::STDIN_FILENO) };
    let peer = rustix::net::sockopt::socket_peercred(&socket)?;
    // Anyone can set the marker, also for a set-user-ID program.
    if peer.uid != rustix::process::geteuid() {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    set_up_signals();
    end_with(peer.pid)?;
    close_inherited_files(&proc_self)?;
    set_soft_limit(Resource::Stack, MAX_STACK)?;
    // It would be `exe`.
    rustix::thread::set_name(c"collector")?;
    Ok(Parent { socket, proc_self })
}

/// Root, file capabilities and ambient capabilities all survive an exec.
fn drop_privileges() -> io::Result<()> {
    if !rustix::thread::capabilities(None)?.permitted.is_empty() {
        let none = CapabilitySet::empty();
        let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
        rustix::thread::set_capabilities(None, sets)?;
    }
    rustix::thread::set_no_new_privs(true)?;
    // Crashes are expected, and must leave no core files.
    Ok(rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

static PARENT: AtomicI32 = AtomicI32::new(0);

fn set_up_signals() {
    // SAFETY: the handler only makes system calls, and all zeros is the empty set of signals.
    unsafe {
        // A service manager signals all our processes, and the last profile still needs names.
        libc::signal(libc::SIGINT, libc::SIG_IGN);
        libc::signal(libc::SIGTERM, libc::SIG_IGN);
        libc::signal(libc::SIGHUP, exit_if_orphaned as *const () as usize);
        // Ignored and blocked signals are inherited.
        libc::signal(libc::SIGPROF, libc::SIG_DFL);
        libc::sigprocmask(libc::SIG_SETMASK, &mem::zeroed(), ptr::null_mut());
    }
    file_map::survive_truncation();
}

/// The kernel also sends the parent-death signal when only the thread that started us ends. So
/// the signal is one that can be caught, and its handler checks.
fn end_with(parent: Pid) -> io::Result<()> {
    PARENT.store(parent.as_raw_pid(), Ordering::Relaxed);
    rustix::process::set_parent_process_death_signal(Some(Signal::HUP))?;
    // It may have died before we asked.
    exit_if_orphaned(libc::SIGHUP);
    Ok(())
}

extern "C" fn exit_if_orphaned(_signal: c_int) {
    if Pid::as_raw(rustix::process::getppid()) != PARENT.load(Ordering::Relaxed) {
        // SAFETY: it may be called in a signal handler.
        unsafe { libc::_exit(0) }
    }
}

/// Ours close on exec, but those that we were started with do not.
fn close_inherited_files(proc_self: &Path) -> io::Result<()> {
    let number = |entry: fs::DirEntry| entry.file_name().to_str()?.parse().ok();
    let open: Vec<RawFd> =
        fs::read_dir(proc_self.join("fd"))?.flatten().filter_map(number).collect();
    for descriptor in open.into_iter().filter(|number| *number > libc::STDERR_FILENO) {
        // SAFETY: no code that could own it runs again. The listing's own is closed already, and
        // gives EBADF.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}

fn set_soft_limit(resource: Resource, value: u64) -> io::Result<()> {
    let maximum = getrlimit(resource).maximum;
    let current = Some(value.min(maximum.unwrap_or(u64::MAX)));
    Ok(setrlimit(resource, Rlimit { current, maximum })?)
}

impl Parent {
    /// Waits for [`Process::send_files`].
    pub fn receive_files(&self) -> io::Result<Vec<OwnedFd>> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FILES))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut numbers: [RawFd; MAX_FILES] = [0; MAX_FILES];
        let mut data = [IoSliceMut::new(bytemuck::bytes_of_mut(&mut numbers))];
        let received = retry_on_intr(|| {
            rustix::net::recvmsg(&self.socket, &mut data, &mut control, RecvFlags::WAITALL)
        })?;
        if received.bytes != size_of_val(&numbers) {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let files = match control.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(files)) => files.collect(),
            _ => Vec::new(),
        };
        // In two steps, since one may have arrived under the number that the other needs.
        let above_all = numbers.into_iter().max().unwrap_or(0).saturating_add(1);
        let files = renumber(renumber(files, [above_all; MAX_FILES])?, numbers)?;
        // Otherwise a path would open a file that an earlier request has left open.
        let are_in_place = files.iter().zip(numbers).all(|(file, it)| file.as_raw_fd() == it);
        are_in_place.then_some(files).ok_or(io::ErrorKind::AddrInUse.into())
    }

    /// The bytes of heap and stack that the worker itself has.
    pub fn worker_memory(&self) -> io::Result<u64> {
        let pages: StatM =
            proc_file::read(self.proc_self.join("statm")).ok_or(io::ErrorKind::NotFound)?;
        Ok(pages.data * rustix::param::page_size() as u64)
    }
}

/// Moves each file to the first free descriptor from its number on.
fn renumber(files: Vec<OwnedFd>, numbers: [RawFd; MAX_FILES]) -> io::Result<Vec<OwnedFd>> {
    let moved = files.into_iter().zip(numbers);
    moved.map(|(file, number)| Ok(fcntl_dupfd_cloexec(file.as_fd(), number)?)).collect()
}

/// From now on this process dies if its heap exceeds `memory`, or after `cpu_seconds` more.
pub(crate) fn limit_this_process(memory: u64, cpu_seconds: u64) -> io::Result<()> {
    set_soft_limit(Resource::Data, memory)?;
    // `RLIMIT_CPU` would count earlier requests too. This timer raises SIGPROF.
    let time = |seconds: u64| libc::timeval { tv_sec: seconds as _, tv_usec: 0 };
    let timer = libc::itimerval { it_interval: time(0), it_value: time(cpu_seconds) };
    // SAFETY: `timer` is valid, and the old value is not asked for.
    match unsafe { libc::setitimer(libc::ITIMER_PROF, &timer, ptr::null_mut()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

//! An open perf event.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use perf_event_open_sys::{bindings as sys, ioctls};
use rustix::io::Errno;

use super::{OpenError, Scope};

pub struct Counter {
    fd: OwnedFd,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    pub count: u64,
    pub enabled_ns: u64,
    pub running_ns: u64,
    pub id: u64,
}

fn check(status: i32) -> io::Result<()> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

impl Counter {
    /// Opens it disabled. All our events use the clock of the BPF program, which also lets them
    /// share a ring.
    pub fn open(
        mut attr: sys::perf_event_attr,
        scope: Scope<'_>,
        cpu: u32,
    ) -> Result<Self, OpenError> {
        attr.size = size_of::<sys::perf_event_attr>() as u32;
        attr.set_disabled(1);
        attr.set_use_clockid(1);
        attr.clockid = libc::CLOCK_MONOTONIC;
        attr.read_format = u64::from(
            sys::PERF_FORMAT_TOTAL_TIME_ENABLED
                | sys::PERF_FORMAT_TOTAL_TIME_RUNNING
                | sys::PERF_FORMAT_ID,
        );
        let mut flags = sys::PERF_FLAG_FD_CLOEXEC;
        let pid = match scope {
            Scope::Cpu => -1,
            Scope::Cgroup(directory) => {
                flags |= sys::PERF_FLAG_PID_CGROUP;
                directory.as_raw_fd()
            }
            Scope::Task { tid, inherit, enable_on_exec } => {
                attr.set_inherit(inherit.into());
                attr.set_enable_on_exec(enable_on_exec.into());
                tid as i32
            }
        };
        // SAFETY: `attr` is valid, and its `size` is its own.
        let fd = unsafe {
            perf_event_open_sys::perf_event_open(&mut attr, pid, cpu as i32, -1, flags.into())
        };
        if let Err(error) = check(fd) {
            let errno = Errno::from_io_error(&error).unwrap_or(Errno::IO);
            return Err(OpenError { errno, message: format!("perf_event_open: {error}") }); // SKELETON
        }
        // SAFETY: the kernel has just given us this descriptor.
        Ok(Self { fd: unsafe { OwnedFd::from_raw_fd(fd) } })
    }

    pub fn attach_program(&self, program: BorrowedFd<'_>) -> io::Result<()> {
        // SAFETY: both descriptors are open, and the call takes no pointer.
        check(unsafe { ioctls::SET_BPF(self.fd.as_raw_fd(), program.as_raw_fd() as u32) })
    }

    /// Sends this event's records to the ring of another on the same CPU.
    pub fn redirect_to(&self, other: &Self) -> io::Result<()> {
        // SAFETY: both descriptors are open, and the call takes no pointer.
        check(unsafe { ioctls::SET_OUTPUT(self.fd.as_raw_fd(), other.fd.as_raw_fd()) })
    }

    pub fn enable(&self) -> io::Result<()> {
        // SAFETY: the descriptor is open, and the call takes no pointer.
        check(unsafe { ioctls::ENABLE(self.fd.as_raw_fd(), 0) })
    }

    pub fn disable(&self) -> io::Result<()> {
        // SAFETY: the descriptor is open, and the call takes no pointer.
        check(unsafe { ioctls::DISABLE(self.fd.as_raw_fd(), 0) })
    }

    pub fn read(&self) -> io::Result<Reading> {
        let mut words = [0_u64; 4];
        rustix::io::read(&self.fd, bytemuck::bytes_of_mut(&mut words))?;
        let [count, enabled_ns, running_ns, id] = words;
        Ok(Reading { count, enabled_ns, running_ns, id })
    }
}

impl AsFd for Counter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

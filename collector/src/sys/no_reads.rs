//! Runs a piece of code so that it can read no file.

use std::mem::offset_of;
use std::thread;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter, sock_fprog};

/// Calls `work` on a thread of its own, whose `read` calls fail. It is no guard: where seccomp or
/// threads are refused, `work` runs all the same.
pub(crate) fn without_reads<T: Send>(work: fn() -> T) -> T {
    thread::scope(|scope| {
        let started = thread::Builder::new().spawn_scoped(scope, || {
            refuse_reads_of_this_thread();
            work()
        });
        started.ok().and_then(|thread| thread.join().ok()).unwrap_or_else(work)
    })
}

fn refuse_reads_of_this_thread() {
    let step = |code: u32, k: u32, jf: u8| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, offset_of!(libc::seccomp_data, nr) as u32, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_read as u32, 1),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let filter = sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    if rustix::thread::set_no_new_privs(true).is_ok() {
        let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
        // SAFETY: the kernel only copies the filter, which outlives the call.
        unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const filter) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_that_code_cannot_read_and_we_keep_our_rights() {
        let can_read = || std::fs::read("/proc/self/stat").is_ok();
        let may_gain_none = rustix::thread::no_new_privs();
        assert!(!without_reads(can_read));
        assert!(can_read());
        assert_eq!(rustix::thread::no_new_privs(), may_gain_none);
    }
}

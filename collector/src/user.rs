//! The person behind `sudo`, who runs the profiled command and owns the output files.

use std::env;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InvokingUser {
    pub uid: u32,
    pub gid: u32,
}

impl InvokingUser {
    /// `None` unless we are root by way of another user's `sudo`.
    pub fn from_sudo() -> Option<Self> {
        let number = |name: &str| env::var(name).ok()?.parse::<u32>().ok();
        let user = Self { uid: number("SUDO_UID")?, gid: number("SUDO_GID")? };
        (rustix::process::getuid().is_root() && user.uid != 0).then_some(user)
    }
}

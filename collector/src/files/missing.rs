/// Why a module's bytes are absent. Each reads as a phrase about the module, with its remedy.
#[derive(
    Clone, Debug, PartialEq, Eq, Hash, thiserror::Error, serde::Serialize, serde::Deserialize,
)]
pub enum Missing {
    #[error("the file was not found; pass --symfs DIR with a copy of it")]
    NotFound,
    #[error("the file here has another build id; pass --symfs DIR with the recorded one")]
    OtherBuildId,
    #[error("the file here is not the recorded one; pass --symfs DIR with a copy of that")]
    OtherFile,
    #[error("the file was gone before it could be opened")]
    Vanished,
    #[error("the file was overwritten after it was mapped; pass --symfs DIR with the old one")]
    Overwritten,
    #[error(
        "the file may not be read; run as root, or with CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH"
    )]
    Denied,
    #[error("its file system did not answer; pass --symfs DIR with a copy of the file")]
    Stalled,
    #[error("not a regular file")]
    NotRegular,
    #[error("not an ELF file")]
    NotElf,
    #[error("the file cannot be read: {0}")]
    Unreadable(String),
    #[error("another kernel's vDSO; copy the recording machine's ~/.debug here")]
    OtherVdso,
    #[error("not the running kernel; pass --kallsyms FILE or --vmlinux FILE")]
    OtherKernel,
    #[error("the kernel's address was not recorded; pass --kallsyms FILE from the same boot")]
    KernelPosition,
    #[error("a guest's kernel or a hypervisor, whose symbols are not read")]
    GuestKernel,
    #[error(
        "kernel addresses are hidden; run as root, with `sysctl kernel.kptr_restrict=1`, and give a container CAP_SYSLOG"
    )]
    KernelHidden,
}

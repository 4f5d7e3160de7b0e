//! The BPF programs: filter, read, store, count. `cargo xtask build-ebpf` builds them.
#![cfg_attr(target_arch = "bpf", no_std, no_main, feature(asm_experimental_arch))]

#[cfg(target_arch = "bpf")]
mod program;

#[cfg(not(target_arch = "bpf"))]
fn main() -> std::process::ExitCode {
    eprintln!("this crate runs in the kernel: build it with `cargo xtask build-ebpf`");
    std::process::ExitCode::FAILURE
}

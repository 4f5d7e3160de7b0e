//! `perf_event` and `waits` are triggers: they decide when a sample is taken. `sampler` takes and
//! counts the stacks for any trigger. `targets` keeps track of which tasks are profiled.

mod kernel;
mod maps;
mod names;
mod perf_event;
mod sampler;
#[cfg_attr(bpf_target_arch = "x86_64", path = "saved_registers/x86_64.rs")]
#[cfg_attr(bpf_target_arch = "aarch64", path = "saved_registers/arm64.rs")]
mod saved_registers;
mod targets;
mod waits;

/// The stack helpers are open to GPL-compatible programs only.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    // The verifier refuses a program that can get here.
    loop {}
}

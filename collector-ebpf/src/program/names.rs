//! Has the kernel name one of its own addresses. Userspace runs this program itself.

use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::Array;
use aya_ebpf::programs::RawTracePointContext;
use collector_common::request::KernelName;

use super::kernel;

#[map]
static KERNEL_NAME: Array<KernelName> = Array::with_max_entries(1, 0);

#[raw_tracepoint]
fn name_address(context: RawTracePointContext) {
    if let Some(name) = kernel::own_element(&KERNEL_NAME, 0) {
        name[0] = 0;
        kernel::print_symbol(name, context.arg(0));
    }
}

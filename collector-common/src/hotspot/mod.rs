//! Steps through the code that HotSpot generates, which has no unwind information and need keep no
//! frame pointer. BPF runs this for the sampled thread, and userspace for a stack's copy and for a
//! thread that sleeps. The memory is untrusted, and may be changing.

mod compiled;
mod interpreted;
mod stub;
mod vm;
mod walk;

pub use vm::{CodeHeap, Layout, Vm};
pub use walk::Walk;

//! The kernel's helpers, behind safe functions.
//! The verifier checks every access that these make.

use core::arch::asm;
use core::ffi::c_void;
use core::ptr;

use aya_ebpf::bindings::{BPF_F_CURRENT_CPU, seq_file, task_struct};
use aya_ebpf::helpers::generated as helper;
use aya_ebpf::maps::{Array, HashMap, PerfEventArray, StackTrace};
use collector_common::script::Memory;

use super::maps::REQUESTS;
pub use super::saved_registers::SavedRegisters;

/// What the kernel passed to the program, of whatever type that is.
pub type Context = *mut c_void;

#[inline(always)]
pub fn is_kernel(address: u64) -> bool {
    (address as i64) < 0
}

/// A read that the compiler neither folds nor repeats.
#[inline(always)]
pub fn read_volatile<T: Copy>(place: &T) -> T {
    // SAFETY: it is a reference.
    unsafe { ptr::read_volatile(place) }
}

/// A write that stays where it is written.
#[inline(always)]
pub fn write_volatile<T: Copy>(place: &mut T, value: T) {
    // SAFETY: it is a reference.
    unsafe { ptr::write_volatile(place, value) }
}

/// Makes the compiler forget what it knows of a value, so that a bounds check which follows is
/// kept, and is made on the very register that is then used.
#[inline(always)]
pub fn opaque(mut value: u64) -> u64 {
    // SAFETY: it changes nothing. (With no instruction at all, the line table would be invalid.)
    unsafe { asm!("{0} = {0}", inout(reg) value, options(nomem, nostack)) };
    value
}

/// Adds one, with a full memory barrier.
#[inline(always)]
pub fn increment_with_barrier(place: &mut u64) {
    // SAFETY: each writes only the word that the reference points to.
    unsafe {
        #[cfg(bpf_target_arch = "x86_64")]
        asm!("lock *(u64 *)({0} + 0) += {1}", in(reg) place, in(reg) 1_u64, options(nostack));
        // Here only the form that fetches is a barrier. It needs Linux 5.18.
        #[cfg(bpf_target_arch = "aarch64")]
        asm!("{1} = atomic_fetch_add((u64 *)({0} + 0), {1})", in(reg) place, inout(reg) 1_u64 => _, options(nostack));
    }
}

/// Adds to an element that other CPUs write too.
#[inline(always)]
pub fn add_to_element(array: &'static Array<u64>, index: u32, amount: u64) {
    if let Some(place) = array.get_ptr_mut(index) {
        // SAFETY: it writes only that element, atomically.
        unsafe {
            asm!("lock *(u64 *)({0} + 0) += {1}", in(reg) place, in(reg) amount, options(nostack))
        };
    }
}

/// An element of an array map. Each belongs to one CPU and one trigger, which never nests.
#[expect(clippy::mut_from_ref, reason = "a map is only a handle to the kernel's memory")]
#[inline(always)]
pub fn own_element<T>(array: &'static Array<T>, index: u32) -> Option<&'static mut T> {
    // SAFETY: array elements live as long as the program, and nothing else uses this one meanwhile.
    array.get_ptr_mut(index).map(|element| unsafe { &mut *element })
}

/// An element that all CPUs and userspace write, where a lost write does no harm.
#[expect(clippy::mut_from_ref, reason = "a map is only a handle to the kernel's memory")]
#[inline(always)]
pub fn shared_element<T>(array: &'static Array<T>, index: u32) -> Option<&'static mut T> {
    // SAFETY: array elements live as long as the program, and any bits are a valid value.
    array.get_ptr_mut(index).map(|element| unsafe { &mut *element })
}

/// A value whose key holds this CPU's number.
#[expect(clippy::mut_from_ref, reason = "a map is only a handle to the kernel's memory")]
#[inline(always)]
pub fn own_value<K, V>(map: &'static HashMap<K, V>, key: &K) -> Option<&'static mut V> {
    // SAFETY: no other CPU has this key, no other trigger has this map, and userspace keeps off
    // the half in use.
    map.get_ptr_mut(key).map(|value| unsafe { &mut *value })
}

/// A value whose key is a task. The scheduler's locks order the CPUs that switch and wake it.
#[expect(clippy::mut_from_ref, reason = "a map is only a handle to the kernel's memory")]
#[inline(always)]
pub fn task_value<V>(map: &'static HashMap<u64, V>, task: u64) -> Option<&'static mut V> {
    // SAFETY: the map is preallocated, so the memory stays valid, and any bits are a valid value.
    map.get_ptr_mut(task).map(|value| unsafe { &mut *value })
}

/// A value that userspace wrote.
#[inline(always)]
pub fn lookup<K, V>(map: &'static HashMap<K, V>, key: &K) -> Option<&'static V> {
    // SAFETY: the memory stays valid while the program runs, and any bits are a valid value.
    unsafe { map.get(key) }
}

/// Zero where the kernel's memory cannot be read.
#[inline(always)]
pub fn read<T: Default>(base: u64, offset: u32) -> T {
    let mut value = T::default();
    read_into(&mut value, base.wrapping_add(offset.into()));
    value
}

#[inline(always)]
pub fn read_into<T>(value: &mut T, address: u64) {
    // SAFETY: the helper writes `value` alone, which is plain data, and checks the source.
    unsafe {
        helper::bpf_probe_read_kernel(
            untyped(value),
            size_of::<T>() as u32,
            address as *const c_void,
        )
    };
}

/// A read that fails leaves zeros, in one call where a loop would be verified byte by byte.
#[inline(always)]
pub fn clear<T>(value: &mut T) {
    read_into(value, 0);
}

/// Fills the first `bytes` of `buffer`, with zeros if it fails.
#[inline(always)]
pub fn read_user<T>(buffer: &mut T, bytes: u64, address: u64) -> bool {
    let bytes = opaque(bytes);
    // SAFETY: the helper writes at most `buffer`, which is plain data, and checks the source.
    bytes <= size_of::<T>() as u64
        && unsafe {
            helper::bpf_probe_read_user(untyped(buffer), bytes as u32, address as *const c_void)
        } == 0
}

/// That of the running task.
pub struct UserMemory;

impl Memory for UserMemory {
    #[inline(always)]
    fn read<const N: usize>(&mut self, into: &mut [u64; N], bytes: u64, address: u64) -> bool {
        read_user(into, bytes, address)
    }
}

#[inline(always)]
pub fn untyped<T>(place: &mut T) -> *mut c_void {
    ptr::from_mut(place).cast()
}

/// Sends the first `bytes` of `record` to userspace.
#[inline(always)]
pub fn send_request<T>(record: &mut T, bytes: u64) -> bool {
    let bytes = opaque(bytes);
    let ring = ptr::from_ref(&REQUESTS).cast_mut().cast();
    // SAFETY: the helper reads at most `record`.
    bytes <= size_of::<T>() as u64
        && unsafe { helper::bpf_ringbuf_output(ring, untyped(record), bytes, 0) } == 0
}

/// Defines functions for helpers that take no pointer.
macro_rules! plain_helpers {
    ($($name:ident($($argument:ident: $type:ty)?) -> $result:ty = $call:expr;)*) => {$(
        #[inline(always)]
        pub fn $name($($argument: $type)?) -> $result {
            // SAFETY: the helper touches no memory of ours.
            unsafe { $call }
        }
    )*};
}

plain_helpers! {
    cpu() -> u32 = helper::bpf_get_smp_processor_id();
    now() -> u64 = helper::bpf_ktime_get_ns();
    random() -> u32 = helper::bpf_get_prandom_u32();
    current_task() -> u64 = helper::bpf_get_current_task();
    current_pid_tgid() -> u64 = helper::bpf_get_current_pid_tgid();
    current_cgroup() -> u64 = helper::bpf_get_current_cgroup_id();
    ancestor_cgroup(level: i32) -> u64 = helper::bpf_get_current_ancestor_cgroup_id(level);
}

#[inline(always)]
pub fn current_comm(comm: &mut [u8; 16]) {
    // SAFETY: the helper writes `comm` alone.
    unsafe { helper::bpf_get_current_comm(untyped(comm), 16) };
}

/// Writes `name+0xoffset/0xsize [module]`, or the address if no symbol holds it.
#[inline(always)]
pub fn print_symbol<const N: usize>(text: &mut [u8; N], mut address: u64) {
    static FORMAT: [u8; 4] = *b"%pS\0";
    let (into, format) = (text.as_mut_ptr().cast(), FORMAT.as_ptr().cast());
    // SAFETY: the helper writes `text` alone, and reads the one argument.
    unsafe { helper::bpf_snprintf(into, N as u32, format, &raw mut address, 8) };
}

/// The count of this CPU's counter, or 0 if it has none. The newer helper, which gives its times
/// too, is missing from some 6.12 kernels.
#[inline(always)]
pub fn counter_value(counters: &'static PerfEventArray<()>) -> u64 {
    let map = ptr::from_ref(counters).cast_mut().cast();
    // SAFETY: the helper touches no memory of ours.
    let count_or_errno = unsafe { helper::bpf_perf_event_read(map, BPF_F_CURRENT_CPU) };
    (count_or_errno as i64).max(0) as u64
}

/// The bucket that now holds the stack, or a negative errno.
#[inline(always)]
pub fn get_stack_id(context: Context, map: &'static StackTrace, flags: u64) -> i64 {
    // SAFETY: these are the program's context and a stack map.
    unsafe { helper::bpf_get_stackid(context, ptr::from_ref(map).cast_mut().cast(), flags) }
}

/// The number of frames written.
#[inline(always)]
pub fn get_stack<const N: usize>(context: Context, frames: &mut [u64; N], flags: u64) -> u64 {
    // SAFETY: the helper writes `frames` alone.
    let bytes = unsafe { helper::bpf_get_stack(context, untyped(frames), N as u32 * 8, flags) };
    bytes.max(0) as u64 / 8
}

/// What the program of a task iterator is given. The verifier knows what these point to.
#[repr(C)]
pub struct TaskIterator {
    output: *const *mut seq_file,
    task: *mut task_struct,
}

impl TaskIterator {
    /// `None` at the end of the tasks.
    #[inline(always)]
    pub fn task(&self) -> Option<TaskPointer> {
        Some(read_volatile(&self.task)).filter(|task| !task.is_null()).map(TaskPointer)
    }

    /// False if the reader has no room. The kernel then visits the task again.
    #[inline(always)]
    pub fn write<T>(&self, record: &mut T) -> bool {
        // SAFETY: the kernel gave us `output`, and the helper reads `record` alone.
        unsafe { helper::bpf_seq_write(*self.output, untyped(record), size_of::<T>() as u32) == 0 }
    }
}

#[derive(Clone, Copy)]
pub struct TaskPointer(*mut task_struct);

impl TaskPointer {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper touches no memory of ours.
        Self(unsafe { helper::bpf_get_current_task_btf() })
    }

    /// A plain load, at a tenth of the cost of [`read`]. `offset` must come from the settings.
    #[inline(always)]
    pub fn field<T: Copy>(self, offset: u32) -> T {
        // SAFETY: the verifier checks it against the kernel's BTF, and a fault gives zero.
        unsafe { ptr::read_volatile(self.0.wrapping_byte_add(offset as usize).cast()) }
    }

    /// The user IP and stack pointer if it is in a system call, or else zeros.
    #[inline(always)]
    pub fn call_site(self) -> (u64, u64) {
        SavedRegisters::call_site(self.user_registers())
    }

    #[inline(always)]
    pub fn user_registers(self) -> UserRegisters {
        UserRegisters(self.user_registers_address() as *const u64)
    }

    #[inline(always)]
    pub fn address(self) -> u64 {
        self.0 as u64
    }

    #[inline(always)]
    pub fn user_registers_address(self) -> u64 {
        // SAFETY: the helper only computes an address.
        unsafe { helper::bpf_task_pt_regs(self.0) as u64 }
    }

    /// The kernel leaves out the scheduler's own functions, and fills the rest with zeros.
    #[inline(always)]
    pub fn kernel_stack<const N: usize>(self, frames: &mut [u64; N]) {
        // SAFETY: the helper writes `frames` alone.
        unsafe { helper::bpf_get_task_stack(self.0, untyped(frames), N as u32 * 8, 0) };
    }
}

/// A task's `pt_regs`, where the kernel keeps them.
#[derive(Clone, Copy)]
pub struct UserRegisters(*const u64);

impl UserRegisters {
    /// The word at `index`, or its start if the field there is narrower.
    #[inline(always)]
    pub fn load<T: Copy>(self, index: usize) -> T {
        // SAFETY: the verifier checks it against the kernel's BTF, and a fault gives zero.
        unsafe { ptr::read_volatile(self.0.wrapping_add(index).cast()) }
    }
}

/// Calls `body` until it returns nonzero, at most `times` times.
#[inline(always)]
pub fn bpf_loop<T>(times: u32, body: extern "C" fn(u64, &mut T) -> i64, state: &mut T) {
    // SAFETY: the kernel calls `body` with `state`, and only during this call.
    unsafe { helper::bpf_loop(times, body as *mut c_void, untyped(state), 0) };
}

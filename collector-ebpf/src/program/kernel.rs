//! The kernel's helpers, behind safe functions.
//! The verifier checks every access that these make.

use core::arch::asm;
use core::ffi::c_void;
use core::ptr;

use aya_ebpf::bindings::{BPF_F_CURRENT_CPU, seq_file, task_struct};
use aya_ebpf::helpers::generated as helper;
use aya_ebpf::maps::{Array, HashMap, PerfEventArray, StackTrace};
use collector_common::script::Memory;
use collector_common::unwind::Registers;

use super::maps::REQUESTS;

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
    // SAFETY: it writes only the word that the reference points to.
    unsafe {
        asm!("lock *(u64 *)({0} + 0) += {1}", in(reg) place, in(reg) 1_u64, options(nostack))
    };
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
        let registers = self.user_registers_address() as *const u64;
        // SAFETY: the same.
        let load = |index| unsafe { ptr::read_volatile(registers.wrapping_add(index)) };
        let is_call = !((load(SavedRegisters::SYSTEM_CALL) as i64 >> 63) as u64);
        (load(SavedRegisters::IP) & is_call, load(SavedRegisters::SP) & is_call)
    }

    /// Leaves the number of the system call, the flags and the stack segment as they are.
    #[inline(always)]
    pub fn load_user_registers(self, into: &mut SavedRegisters) {
        let registers = self.user_registers_address() as *const u64;
        macro_rules! load {
            ($($index:literal)*) => {
                // SAFETY: as in `field`.
                $(into.0[$index] = unsafe { ptr::read_volatile(registers.wrapping_add($index)) };)*
            };
        }
        load!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 16 19);
        let segment = registers.wrapping_add(SavedRegisters::CODE_SEGMENT).cast::<u16>();
        // SAFETY: the same. From Linux 6.9 on, the field is only this wide.
        into.0[SavedRegisters::CODE_SEGMENT] = unsafe { ptr::read_volatile(segment) }.into();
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

/// Calls `body` until it returns nonzero, at most `times` times.
#[inline(always)]
pub fn bpf_loop<T>(times: u32, body: extern "C" fn(u64, &mut T) -> i64, state: &mut T) {
    // SAFETY: the kernel calls `body` with `state`, and only during this call.
    unsafe { helper::bpf_loop(times, body as *mut c_void, untyped(state), 0) };
}

/// The kernel's `pt_regs`.
#[repr(C)]
pub struct SavedRegisters([u64; 21]);

impl SavedRegisters {
    const CX: usize = 11;
    const SYSTEM_CALL: usize = 15;
    const IP: usize = 16;
    const CODE_SEGMENT: usize = 17;
    const SP: usize = 19;
    /// Where each DWARF register lies.
    const POSITIONS: [usize; 16] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0];
    const USER_CODE_32: u16 = 0x23;
    const KERNEL_CODE: u16 = 0x10;

    /// Kernel threads and I/O workers have none.
    #[inline(always)]
    pub fn are_user(&self) -> bool {
        self.0[Self::CODE_SEGMENT] & 3 == 3 && self.0[Self::IP] != 0
    }

    #[inline(always)]
    pub fn are_32_bit(&self) -> bool {
        self.0[Self::CODE_SEGMENT] as u16 == Self::USER_CODE_32
    }

    #[inline(always)]
    pub fn are_kernel_at(&self, ip: u64) -> bool {
        self.0[Self::CODE_SEGMENT] as u16 == Self::KERNEL_CODE && self.0[Self::IP] == ip
    }

    #[inline(always)]
    pub fn sp(&self) -> u64 {
        self.0[Self::SP]
    }

    #[inline(always)]
    pub fn cx(&self) -> u64 {
        self.0[Self::CX]
    }

    #[inline(always)]
    pub fn copy_to(&self, registers: &mut Registers) {
        macro_rules! copy {
            ($($number:literal)*) => {$(registers.general[$number] = self.0[Self::POSITIONS[$number]];)*};
        }
        copy!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
        registers.ip = self.0[Self::IP];
        registers.known = Registers::ALL_KNOWN;
    }
}

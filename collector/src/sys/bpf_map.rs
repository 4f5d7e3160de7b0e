//! The map system calls, batches included, which aya does not offer.

use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::{io, ptr};

use anyhow::{Context, Result, bail, ensure};
use aya::Ebpf;
use aya::maps::{Map, MapData};
use bytemuck::Pod;

const LOOKUP: i32 = 1;
const UPDATE: i32 = 2;
const DELETE: i32 = 3;
const NEXT_KEY: i32 = 4;
const RUN: i32 = 10;
const LOOKUP_AND_DELETE_BATCH: i32 = 25;
const BATCH: usize = 512;

#[repr(C)]
struct ElementCall {
    fd: u64,
    key: u64,
    value: u64,
    flags: u64,
}

#[derive(Default)]
#[repr(C)]
struct BatchCall {
    from: u64,
    next: u64,
    keys: u64,
    values: u64,
    count: u32,
    fd: u32,
    flags: [u64; 2],
}

#[derive(Default)]
#[repr(C)]
struct RunCall {
    fd: u32,
    result: u32,
    packets_and_timing: [u64; 4],
    context_bytes: u32,
    context_bytes_out: u32,
    context: u64,
}

pub struct BpfMap<K, V> {
    map: MapData,
    types: PhantomData<(K, V)>,
}

/// # Safety
/// Each address in `call` must point to as much memory as `command` reads or writes there.
unsafe fn bpf<T>(command: i32, call: &mut T) -> io::Result<()> {
    // SAFETY: `call` is as long as we say, and the caller vouches for what it points to.
    let status =
        unsafe { libc::syscall(libc::SYS_bpf, command, ptr::from_mut(call), size_of::<T>()) };
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn address<T: ?Sized>(pointer: *const T) -> u64 {
    pointer.expose_provenance() as u64
}

/// Runs a raw tracepoint's program once. aya can do that only while the whole object is held.
pub fn run_program(program: BorrowedFd<'_>, argument: u64) -> io::Result<()> {
    let mut call = RunCall {
        fd: program.as_raw_fd() as u32,
        context_bytes: size_of::<u64>() as u32,
        context: address(&raw const argument),
        ..RunCall::default()
    };
    // SAFETY: the kernel reads the one argument.
    unsafe { bpf(RUN, &mut call) }
}

impl<K: Pod, V: Pod> BpfMap<K, V> {
    pub fn take(object: &mut Ebpf, name: &str) -> Result<Self> {
        let map = match object
            .take_map(name)
            .with_context(|| format!("the BPF object has no map {name}"))?
        {
            Map::HashMap(map)
            | Map::Array(map)
            | Map::StackTraceMap(map)
            | Map::PerfEventArray(map) => map,
            _ => bail!("the BPF map {name} has an unexpected type"),
        };
        let info = map.info()?;
        ensure!(
            (info.key_size() as usize, info.value_size() as usize)
                == (size_of::<K>(), size_of::<V>()),
            "the BPF map {name} does not match this program: run `cargo xtask build-ebpf` and build again"
        );
        Ok(Self { map, types: PhantomData })
    }

    /// # Safety
    /// `second` must be null or point to what `command` takes: a `V`, or a `K` for `NEXT_KEY`.
    unsafe fn call<T>(&self, command: i32, key: Option<&K>, second: *const T) -> io::Result<()> {
        let key = key.map_or(0, |key| address(key));
        let mut call = ElementCall {
            fd: self.as_fd().as_raw_fd() as u64,
            key,
            value: address(second),
            flags: 0,
        };
        // SAFETY: `take` checked that keys and values have the map's sizes.
        unsafe { bpf(command, &mut call) }
    }

    pub fn insert(&self, key: &K, value: &V) -> io::Result<()> {
        // SAFETY: the kernel reads a `V`.
        unsafe { self.call(UPDATE, Some(key), value) }
    }

    pub fn get(&self, key: &K) -> Option<V> {
        let mut value = V::zeroed();
        // SAFETY: the kernel writes a `V`.
        unsafe { self.call(LOOKUP, Some(key), &raw mut value) }.ok().map(|()| value)
    }

    /// A key that is not there is no error.
    pub fn remove(&self, key: &K) {
        // SAFETY: the command takes no value.
        let _ = unsafe { self.call(DELETE, Some(key), ptr::null::<V>()) };
    }

    /// Empties a map that has no batch operations, as a stack map has none.
    pub fn drain_one_by_one(&self, mut visit: impl FnMut(&K, &V)) -> io::Result<()> {
        let (mut key, mut value) = (None, V::zeroed());
        loop {
            let mut next = K::zeroed();
            // SAFETY: the kernel writes a `K`.
            let found = unsafe { self.call(NEXT_KEY, key.as_ref(), &raw mut next) };
            // Only now: after a key that is gone, the kernel would start over.
            key.inspect(|key| self.remove(key));
            match found {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
                other => other?,
            }
            // SAFETY: the kernel writes a `V`.
            unsafe { self.call(LOOKUP, Some(&next), &raw mut value) }?;
            visit(&next, &value);
            key = Some(next);
        }
    }

    pub fn drain(&self, mut visit: impl FnMut(&K, &V)) -> io::Result<()> {
        let (mut keys, mut values) = (vec![K::zeroed(); BATCH], vec![V::zeroed(); BATCH]);
        let mut position = 0_u64;
        let mut call = BatchCall {
            next: address(&raw mut position),
            keys: address(keys.as_mut_ptr()),
            values: address(values.as_mut_ptr()),
            fd: self.as_fd().as_raw_fd() as u32,
            ..BatchCall::default()
        };
        loop {
            call.count = BATCH as u32;
            // SAFETY: the buffers hold `count` keys and values, and a hash map's position is 4 bytes.
            let finished = match unsafe { bpf(LOOKUP_AND_DELETE_BATCH, &mut call) } {
                Err(error) if error.kind() == io::ErrorKind::NotFound => true,
                other => other.map(|()| false)?,
            };
            keys.iter()
                .zip(&values)
                .take(call.count as usize)
                .for_each(|(key, value)| visit(key, value));
            if finished {
                return Ok(());
            }
            call.from = call.next;
        }
    }
}

impl<K, V> AsFd for BpfMap<K, V> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.map.fd().as_fd()
    }
}

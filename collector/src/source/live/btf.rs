//! Finds the offsets of kernel fields in the kernel's BTF.
//!
//! aya keeps the members of structures private. `btf-rs` takes 145 ms and 47 MB where this takes
//! 7 ms and 6 MB, unless it can map the file, which kernels before 6.16 do not allow.

use std::fs::{self, File};
use std::io;

use bytes::Bytes;
use collector_common::config::{KernelOffsets, WaitOffsets};

use crate::sys::file_map::FileMap;

const PATH: &str = "/sys/kernel/btf/vmlinux";
const MAGIC: u32 = 0xeb9f;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const MAX_NESTING: usize = 4;
/// A field of `thread_struct`. arm64's `uw` is a struct that begins with `tp_value`.
const THREAD_POINTER: &str = if collector_common::IS_ARM64 { "uw" } else { "fsbase" };

struct Btf<'a> {
    types: &'a [[u8; 4]],
    strings: &'a [u8],
    /// Where each type starts in `types`; type 1 comes first.
    starts: Vec<u32>,
}

/// Each reads as a clause about the kernel.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoOffsets {
    #[error("there is no BTF (CONFIG_DEBUG_INFO_BTF)")]
    NoBtf,
    #[error("{PATH} cannot be read: {0}")]
    Unreadable(String),
    #[error(
        "the BTF has no field `{0}` where collector expects it; a newer collector may know this kernel"
    )]
    NoField(&'static str),
}

pub fn kernel_offsets() -> Result<KernelOffsets, NoOffsets> {
    offsets_in(&read()?)
}

/// Reading takes a system call for each page. From Linux 6.16 on, the file can be mapped instead.
fn read() -> Result<Bytes, NoOffsets> {
    let mapped = File::open(PATH).and_then(|file| FileMap::private(&file)).map(Bytes::from_owner);
    mapped.or_else(|_| fs::read(PATH).map(Bytes::from)).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => NoOffsets::NoBtf,
        _ => NoOffsets::Unreadable(error.to_string()),
    })
}

pub fn wait_offsets() -> Result<WaitOffsets, NoOffsets> {
    let bytes = read()?;
    let btf = Btf::parse(&bytes).ok_or(NoOffsets::Unreadable("it is not BTF".into()))?;
    let names =
        ["task_struct", "sched_entity", "css_set", "cgroup", "cgroup_subsys_state", "kernfs_node"];
    let [task, entity, set, cgroup, state, node] = btf.structures(names);
    let bits = |structure: Option<usize>, member| {
        structure.and_then(|it| btf.bit_offset(it, member, 0)).ok_or(NoOffsets::NoField(member))
    };
    let offset = |structure, member| bits(structure, member).map(|bits| bits / 8);
    Ok(WaitOffsets {
        task_state: offset(task, "__state")?,
        task_on_cpu: offset(task, "on_cpu")?,
        task_runtime: offset(task, "se")? + offset(entity, "sum_exec_runtime")?,
        task_comm: offset(task, "comm")?,
        task_in_iowait: bits(task, "in_iowait")?,
        task_cgroups: offset(task, "cgroups")?,
        default_cgroup: offset(set, "dfl_cgrp")?,
        // A cgroup starts with its `self`, so a pointer to that is one to the cgroup.
        cgroup_parent: offset(cgroup, "self")? + offset(state, "parent")?,
        cgroup_node: offset(cgroup, "kn")?,
        node_id: offset(node, "id")?,
        traces_resuming: memchr::memmem::find(btf.strings, b"\0btf_trace_sched_exit_tp\0")
            .is_some()
            .into(),
    })
}

fn offsets_in(bytes: &[u8]) -> Result<KernelOffsets, NoOffsets> {
    let btf = Btf::parse(bytes).ok_or(NoOffsets::Unreadable("it is not BTF".into()))?;
    let names = [
        "task_struct",
        "thread_struct",
        "mm_struct",
        "pid",
        "pid_namespace",
        "ns_common",
        "perf_sample_data",
    ];
    let [task, thread, mm, pid, namespace, common, sample] = btf.structures(names);
    let optional =
        |structure: Option<usize>, member| Some(btf.bit_offset(structure?, member, 0)? / 8);
    let offset = |structure, member| optional(structure, member).ok_or(NoOffsets::NoField(member));
    // Only `--mem` needs these, and `fsbase` and `start_stack` only end a copy of the stack early.
    let (sample_weight, sample_data_source) =
        optional(sample, "weight").zip(optional(sample, "data_src")).unwrap_or_default();
    let fs_base = optional(task, "thread").zip(optional(thread, THREAD_POINTER));
    Ok(KernelOffsets {
        task_leader: offset(task, "group_leader")?,
        task_parent: offset(task, "real_parent")?,
        task_tid: offset(task, "pid")?,
        task_tgid: offset(task, "tgid")?,
        task_start_time: offset(task, "start_time")?,
        task_exec_id: offset(task, "self_exec_id")?,
        task_mm: offset(task, "mm")?,
        task_pid: offset(task, "thread_pid")?,
        task_fs_base: fs_base.map_or(0, |(thread, base)| thread + base),
        task_flags: offset(task, "flags")?,
        task_stack: offset(task, "stack")?,
        mm_exec_pages: offset(mm, "exec_vm")?,
        mm_end_code: offset(mm, "end_code")?,
        mm_start_stack: optional(mm, "start_stack").unwrap_or(0),
        pid_level: offset(pid, "level")?,
        pid_numbers: offset(pid, "numbers")?,
        namespace_inode: offset(namespace, "ns")? + offset(common, "inum")?,
        sample_weight,
        sample_data_source,
        sample_flags: optional(sample, "sample_flags").unwrap_or(u32::MAX),
    })
}

fn word(words: &[[u8; 4]], position: usize) -> Option<u32> {
    words.get(position).copied().map(u32::from_ne_bytes)
}

fn kind_and_count(info: u32) -> (u32, usize) {
    (info >> 24 & 0x1f, (info & 0xffff) as usize)
}

impl<'a> Btf<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let header = |position| word(bytes.as_chunks().0, position).map(|value| value as usize);
        if header(0)? as u32 & 0xffff != MAGIC {
            return None;
        }
        let part =
            |position| bytes.get(header(1)? + header(position)?..)?.get(..header(position + 1)?);
        let (types, strings) = (part(2)?.as_chunks().0, part(4)?);
        let mut starts = Vec::new();
        let mut position = 0;
        while let Some(info) = word(types, position + 1) {
            starts.push(position as u32);
            // Three words, then what the kind adds: see `BTF_KIND_*` in `linux/btf.h`.
            position += 3 + match kind_and_count(info) {
                (2 | 7..=12 | 16 | 18, _) => 0,
                (1 | 14 | 17, _) => 1,
                (3, _) => 3,
                (6 | 13, count) => 2 * count,
                (STRUCT | UNION | 15 | 19, count) => 3 * count,
                // A newer kind, of unknown size: what came before it may be enough.
                _ => break,
            };
        }
        Some(Self { types, strings, starts })
    }

    fn is_named(&self, position: usize, name: &str) -> bool {
        let text =
            word(self.types, position).and_then(|offset| self.strings.get(offset as usize..));
        text.and_then(|text| text.strip_prefix(name.as_bytes()))
            .is_some_and(|rest| rest.first() == Some(&0))
    }

    fn structures<const N: usize>(&self, names: [&str; N]) -> [Option<usize>; N] {
        let is_structure = |start: &usize| {
            word(self.types, start + 1).is_some_and(|info| kind_and_count(info).0 == STRUCT)
        };
        let all: Vec<usize> =
            self.starts.iter().map(|start| *start as usize).filter(is_structure).collect();
        names.map(|name| all.iter().copied().find(|start| self.is_named(*start, name)))
    }

    /// It looks inside anonymous structures and unions.
    fn bit_offset(&self, start: usize, name: &str, depth: usize) -> Option<u32> {
        let info = word(self.types, start + 1)?;
        let (STRUCT | UNION, count) = kind_and_count(info) else { return None };
        (0..count).map(|index| start + 3 + 3 * index).find_map(|member| {
            let offset = word(self.types, member + 2)? & 0xff_ffff;
            if self.is_named(member, name) {
                return Some(offset);
            }
            if !self.is_named(member, "") || depth == MAX_NESTING {
                return None;
            }
            let inner =
                *self.starts.get((word(self.types, member + 1)? as usize).checked_sub(1)?)?;
            Some(offset + self.bit_offset(inner as usize, name, depth + 1)?)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What this kernel's BTF gives once a field has another name.
    fn without(field: &str) -> Result<KernelOffsets, NoOffsets> {
        let mut bytes = fs::read(PATH).unwrap();
        let at = memchr::memmem::rfind(&bytes, format!("\0{field}\0").as_bytes()).unwrap();
        bytes[at + 1] = b'?';
        offsets_in(&bytes)
    }

    #[test]
    fn a_missing_field_is_named_unless_the_unwinder_can_do_without() {
        collector_tests::require!(kernel_offsets().is_ok(), "needs the kernel's BTF");
        assert_eq!(without("self_exec_id").err(), Some(NoOffsets::NoField("self_exec_id")));
        assert_eq!(without("data_src").unwrap().sample_data_source, 0);
        assert_eq!(without(THREAD_POINTER).unwrap().task_fs_base, 0);
    }
}

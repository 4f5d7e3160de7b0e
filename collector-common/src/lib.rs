//! What `collector` and its BPF programs must agree on: map layouts and the unwind step.
#![no_std]

pub mod config;
pub mod counts;
pub mod cpu;
pub mod hotspot;
pub mod meter;
pub mod python;
pub mod request;
pub mod script;
pub mod store;
pub mod tables;
pub mod unwind;
pub mod v8;
pub mod waits;

/// Whether the processes that this build samples live are arm64's.
pub const IS_ARM64: bool = cfg!(any(target_arch = "aarch64", bpf_target_arch = "aarch64"));

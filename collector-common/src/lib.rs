//! What `collector` and its BPF programs must agree on: map layouts and the unwind step.
#![no_std]

pub mod unwind;

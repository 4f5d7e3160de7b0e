//! What the end-to-end tests share: the binary, workloads built from source, and JSON profiles.

mod backend;
mod collector;
mod guest;
mod host;
mod profile;
mod python;
mod script;
mod server;
mod skip;
mod terminal;
mod workload;

pub use backend::{BACKEND_PYTHON, Backend, Pushed, PushedProfile};
pub use collector::{Run, collector, collector_path, fail, record, succeed};
pub use guest::{ALL_KERNELS, Guest};
pub use host::CpuTimes;
pub use profile::{Event, Frame, Profile, Stack};
pub use python::pythons;
pub use script::{Place, Truth};
pub use server::{Client, Response, Server};
pub use skip::{has_program, is_root, report_skip};
pub use terminal::Terminal;
pub use workload::{
    ARM64_COMPILER, Background, assert_split, build_c, build_c_for_arm64, build_rust,
    workload_source,
};

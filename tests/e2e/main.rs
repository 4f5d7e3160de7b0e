//! End-to-end tests of the `collector` binary. Run them with `cargo xtask test`.

mod capture;
mod command;
mod kernels;
mod targets;
mod unwinding;

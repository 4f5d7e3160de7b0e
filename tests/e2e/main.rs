//! End-to-end tests of the `collector` binary. Run them with `cargo xtask test`.

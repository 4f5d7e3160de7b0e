//! Reads `perf.data` into a [`crate::sample::Recording`].

//! The merged result, and its filters.

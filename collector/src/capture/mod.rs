//! Live capture: load, attach, drain.

//! The tests of `trimtab-core`, in one binary.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a test's helpers fail by panicking")]

mod differences;
mod parsers;
mod support;
mod vectors;

//! The examples that people would run.

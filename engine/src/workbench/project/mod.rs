//! An author's project: making one, building it, and getting the tools for that.

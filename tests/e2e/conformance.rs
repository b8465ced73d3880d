//! The memory backend against the real server.

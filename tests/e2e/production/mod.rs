//! What is in `deploy/`.

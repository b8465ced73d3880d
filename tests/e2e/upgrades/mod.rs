//! Seeing what a module did and would do: `diff`, the gate, `rollback`, `status`, `explain` and `replay`.

mod explain;
mod port_forward;
mod preview;
mod recordings;

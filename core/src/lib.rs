//! What one reconcile means, with no I/O, clock or threads.
//!
//! [`execute`] runs a [`Reconciler`] over one object. Everything that it learns or changes passes
//! through a [`Backend`], so a live run and a test differ in that trait alone.
//!
//! This crate is internal to `trimtab` and `trimtab-sdk`. Only what they re-export is stable.

pub mod backend;
pub mod conditions;
pub mod crash;
pub mod dependency;
pub mod drift;
pub mod dry_run;
mod error;
mod execute;
pub mod field_path;
mod input;
pub mod json;
pub mod limits;
pub mod manifest;
pub mod memory;
pub mod names;
mod object;
pub mod options;
pub mod outbound;
mod outcome;
pub mod quantity;
pub mod recording;
mod redact;
mod reference;
pub mod report;
mod run;
pub mod selector;
pub mod text;

pub use backend::Backend;
pub use error::{HostError, reason};
pub use execute::{Reconciler, execute};
pub use input::{Input, Memo, Parting, Setup};
pub use object::{Object, Owner};
pub use outcome::{Outcome, Verdict};
pub use redact::secret_refusal;
pub use reference::{CLUSTER_SCOPED, Key, Kind, ObjectRef, check_name, check_namespace};
pub use report::Report;
pub use run::Run;

/// The result of a call that a reconciler makes.
pub type Result<T, E = HostError> = std::result::Result<T, E>;

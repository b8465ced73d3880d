//! Write a Kubernetes controller that ships as one `.wasm` file.
//!
//! ```
//! use k8s_openapi::api::core::v1::ConfigMap;
//! use trimtab_sdk::prelude::*;
//!
//! #[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
//! #[kube(group = "example.com", version = "v1", kind = "Note", namespaced, status = "StandardStatus")]
//! struct NoteSpec {
//!     text: String,
//! }
//!
//! fn reconcile(note: &Note, ctx: &Context) -> Result<Action> {
//!     ctx.apply(&ConfigMap {
//!         metadata: named(note.name_any()),
//!         data: Some([("text".into(), note.spec.text.clone())].into()),
//!         ..Default::default()
//!     })?;
//!     Ok(Action::done())
//! }
//!
//! export_controllers!(Controller::new(reconcile).with_crd().owns::<ConfigMap>());
//! ```
//!
//! `trimtab build` makes the module, and [`testing`] runs it under `cargo test`. Each run starts from
//! a fresh instance, so nothing survives in a static. Lines from the `log` crate reach the engine's
//! log, as do those from `tracing` with its `log` feature.

#![warn(missing_docs)]

mod access;
mod context;
mod controller;
mod crd;
mod declared;
mod error;
#[doc(hidden)]
pub mod export;
mod host;
mod logging;
mod metric;
mod outbound;
mod reference;
mod status;
#[cfg(not(target_arch = "wasm32"))]
pub mod testing;
mod webhook;

pub use access::{AccessFrom, NamespaceSelector};
pub use context::{ActiveWatch, Context, FinalizeCause};
pub use controller::{Change, Controller};
pub use crd::StandardStatus;
pub use error::{Error, Result};
pub use jiff::Timestamp;
pub use metric::Metric;
pub use outbound::{Request, Response};
pub use reference::{kind_of, named, reference_to};
pub use trimtab_core::{
    HostError, Kind, ObjectRef, Outcome as Action, Verdict,
    conditions::{Condition, Readiness, State},
    dependency::{Cycle, sort_by_dependencies},
    manifest::{Enqueue, FailurePolicy, Operation, Predicate, Watch},
    options, reason,
    report::Severity,
};
pub use webhook::{Admission, Webhook};

/// What nearly every controller uses.
pub mod prelude {
    pub use kube::{CustomResource, Resource, ResourceExt, core::DynamicObject};
    pub use schemars::JsonSchema;
    pub use serde::{Deserialize, Serialize};
    pub use serde_json::{Value, json};

    pub use crate::{
        Action, Admission, Change, Context, Controller, Enqueue, Error, Kind, Metric, ObjectRef, Predicate, Readiness,
        Request, Response, Result, Severity, StandardStatus, Verdict, Watch, Webhook, export_controllers, kind_of,
        named,
        options::{
            ApplyOptions, ChildrenOptions, CreateOptions, DeleteOptions, EventOptions, FoldOptions, GetOptions,
            ListOptions, MirrorOptions, PatchOptions, PatchType, Propagation, PruneOptions, Update,
        },
        reference_to,
    };
}

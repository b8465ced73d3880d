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
//! Build it as a `cdylib` for `wasm32-unknown-unknown`. Each run starts from a fresh instance, so
//! nothing survives in a static. Lines from the `log` crate reach the engine's log.

#![warn(missing_docs)]

mod access;
mod context;
mod controller;
mod crd;
mod error;
#[doc(hidden)]
pub mod export;
mod host;
mod logging;
mod metric;
mod reference;
mod status;

pub use access::{AccessFrom, NamespaceSelector};
pub use context::{Context, FinalizeCause};
pub use controller::{Change, Controller};
pub use crd::StandardStatus;
pub use error::{Error, Result};
pub use metric::Metric;
pub use reference::{kind_of, named, reference_to};
pub use trimtab_core::{
    HostError, Kind, ObjectRef, Outcome as Action, Verdict,
    conditions::{Condition, Readiness, State},
    dependency::{Cycle, sort_by_dependencies},
    manifest::{Enqueue, Predicate, Watch},
    options, reason,
    report::Severity,
};

/// What nearly every controller uses.
pub mod prelude {
    pub use kube::{CustomResource, Resource, ResourceExt, core::DynamicObject};
    pub use schemars::JsonSchema;
    pub use serde::{Deserialize, Serialize};
    pub use serde_json::{Value, json};

    pub use crate::{
        Action, Change, Context, Controller, Enqueue, Error, Kind, Metric, ObjectRef, Predicate, Readiness, Result,
        Severity, StandardStatus, Watch, export_controllers, kind_of, named,
        options::{
            ApplyOptions, ChildrenOptions, CreateOptions, DeleteOptions, EventOptions, FoldOptions, GetOptions,
            ListOptions, MirrorOptions, PatchOptions, PatchType, Propagation, PruneOptions, Update,
        },
        reference_to,
    };
}

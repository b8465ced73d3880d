//! A Kubernetes controller engine. It runs reconcilers that are shipped as `.wasm` files, and
//! native ones beside them, over shared caches.
//!
//! Most users run the `trimtab` binary. To embed the engine, make an [`Engine`], give it a
//! [`ControllerSpec`] for each controller, and call [`Engine::run`]. `examples/embedded.rs` is a
//! whole program.

#![warn(missing_docs)]

mod bucket;
mod cache;
mod cli;
mod cluster;
mod controller;
mod folder;
mod module;
mod outside;
mod queue;
mod sandbox;
mod server;
mod supervisor;
mod telemetry;
pub mod testenv;
mod units;
mod workbench;

pub use async_trait::async_trait;
pub use cache::{Listing, Source, SourceEvent};
#[doc(hidden)]
pub use cli::main;
pub use cluster::LeaderElection;
pub use controller::{
    CachedClient, ControllerSpec, Engine, EngineOptions, Error, Notification, ObjectEvent, Stage, StopSignal,
};
pub use queue::{Backoff, RateLimiter};
pub use sandbox::{Module, Sandbox, SandboxOptions};
pub use telemetry::MetricsOptions;
pub use trimtab_core::{
    HostError, Key, Kind, Object, ObjectRef, Outcome, Reconciler, Run, Verdict,
    conditions::{Condition, Readiness, State},
    dependency::{Cycle, sort_by_dependencies},
    manifest::{Enqueue, Predicate, Watch},
    options, reason,
    report::{Level, Severity},
};

/// rustls needs one provider to be named. A program that has named its own keeps it.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but it is the provider that kube uses")]
fn install_crypto() {
    rustls::crypto::ring::default_provider().install_default().ok();
}

/// Cryptographically secure bytes.
fn fill_random(bytes: &mut [u8]) {
    rand::fill(bytes);
}

fn uuid() -> String {
    uuid::Builder::from_random_bytes(rand::random()).into_uuid().to_string()
}

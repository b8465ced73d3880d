//! A module's `admit` and `convert`. They have instances of their own, so reconciles cannot starve them.

use std::sync::Arc;

use trimtab_core::{HostError, Result, Run};
use wasmtime::{Store, component::Instance};

use super::{
    Limits, Module,
    bindings::hooks,
    guest::{Guest, Slot},
    host::Host,
    linked::Linked,
};

/// What the module said, or its refusal.
pub(crate) type Said<T> = std::result::Result<T, String>;

#[derive(Clone)]
pub(crate) struct Hooks(Arc<Guest>);

pub(crate) struct Admitted {
    pub replacement: Option<String>,
    pub warnings: Vec<String>,
}

impl Hooks {
    pub fn new(module: &Module, limits: Limits) -> Self {
        Self(Arc::new(Guest::new(module, limits)))
    }

    pub async fn admit(&self, run: &Run, webhook: String, request: String) -> Result<Said<Admitted>> {
        let context = run.context().to_string();
        let said = self.0.call(run, Slot::Webhook, move |linked, store, instance| {
            Box::pin(
                async move { exports(linked, store, &instance)?.call_admit(store, &webhook, &request, &context).await },
            )
        });
        Ok(said.await?.map(|hooks::Admitted { replacement, warnings }| Admitted { replacement, warnings }))
    }

    pub async fn convert(&self, run: &Run, object: String, api_version: String) -> Result<Said<String>> {
        let context = run.context().to_string();
        let said = self.0.call(run, Slot::Webhook, move |linked, store, instance| {
            Box::pin(async move {
                exports(linked, store, &instance)?.call_convert(store, &object, &api_version, &context).await
            })
        });
        said.await
    }
}

pub(super) fn exports(linked: &Linked, store: &mut Store<Host>, instance: &Instance) -> wasmtime::Result<hooks::Guest> {
    let absent = || HostError::bad_request("the module does not export trimtab:controller/hooks");
    linked.hooks.as_ref().ok_or_else(absent)?.load(store, instance)
}

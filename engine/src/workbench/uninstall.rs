//! Removes a WasmController and what `install` made for it. CRDs and their objects stay.

use std::{ops::ControlFlow, time::Duration};

use anyhow::Result;
use serde_json::json;
use trimtab_core::{Key, Object, ObjectRef, conditions::current_readiness, options::PatchType};

use super::{Progress, Session, waiting::wait_for};
use crate::supervisor::{
    Holders,
    api::{self, WasmController},
    own_names, remove_finalizer,
    webhooks::{unregister_admission, unregister_conversion},
};

/// Returns what was removed. The rights go last, since finalizing needs them.
pub(crate) async fn uninstall(
    session: &Session,
    owner: &Key,
    orphan: bool,
    timeout: Duration,
    progress: Progress<'_>,
) -> Result<Vec<ObjectRef>> {
    let (resource, mut removed, mut namespaces) = (api::resource(), Vec::new(), Vec::new());
    if let Some(stored) = session.controller(owner).await? {
        let controller: WasmController = stored.parse()?;
        namespaces = controller.spec.scope().unwrap_or_default().namespaces;
        if orphan {
            // A running engine then stops the module, and so puts no finalizer back.
            session.patch(&resource, owner, PatchType::Merge, &json!({"spec": {"deletionPolicy": "Orphan"}})).await?;
        }
        session.delete(&resource, &stored).await?;
        if orphan {
            progress("Removing finalizers");
            let webhooks = controller
                .status
                .as_ref()
                .and_then(|status| status.active.as_ref()?.webhooks.clone())
                .unwrap_or_default();
            unregister_admission(&session.user, owner, &webhooks, None).await?;
            release_all(session, owner, &controller).await?;
            unregister_conversion(&session.user, owner, &webhooks, None).await?;
            if let Some(stored) = session.controller(owner).await? {
                remove_finalizer(&session.user, &resource, stored, &own_names(), None).await?;
            }
            // A last run may have added one. Without conversion, a write could lose fields.
            if webhooks.conversion.is_empty() {
                release_all(session, owner, &controller).await?;
            }
        }
        wait_for(session, owner, (timeout, "is still being deleted, so its rights were left"), progress, judge).await?;
        removed.push(resource.kind.at(owner));
    }
    for (resource, object) in session.installed(owner, &namespaces).await? {
        session.delete(&resource, &object).await?;
        removed.push(resource.kind.at(object.key()));
    }
    if removed.is_empty() {
        return Err(super::session::no_controller(owner));
    }
    Ok(removed)
}

async fn release_all(session: &Session, owner: &Key, controller: &WasmController) -> Result<()> {
    let Some(active) = controller.status.as_ref().and_then(|status| status.active.as_ref()) else { return Ok(()) };
    for each in &active.controllers {
        let holders =
            Holders::find(&session.discovery, &session.user, owner, each, &active.spec.scope().unwrap_or_default())
                .await?;
        holders.release(&session.user, None).await?;
    }
    Ok(())
}

fn judge(stored: Option<Object>) -> Result<ControlFlow<(), String>> {
    let unanswered = || "no engine has answered; start it, or add --orphan".into();
    let state = |stored| current_readiness(&stored).map_or_else(unanswered, |ready| ready.message);
    Ok(stored.map(state).map_or(ControlFlow::Break(()), ControlFlow::Continue))
}

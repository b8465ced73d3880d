//! Installs or upgrades a module.

use std::{ops::ControlFlow, time::Duration};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use trimtab_core::{
    Object,
    conditions::current_readiness,
    conditions::{self, STALLED, State},
    names::REQUESTED_AT_ANNOTATION,
    options::PatchType,
};

use super::{Bundle, Progress, Session, waiting::wait_for};
use crate::supervisor::api::{self, WasmController};

/// Returns the WasmController when it is Ready.
pub(crate) async fn install(
    session: &Session,
    bundle: &Bundle,
    existing: Option<&WasmController>,
    timeout: Duration,
    progress: Progress<'_>,
) -> Result<Object> {
    progress("Applying the account, the rights and the module");
    session.ensure(&bundle.namespace).await?;
    session.ensure(&bundle.account).await?;
    for grant in &bundle.grants {
        apply(session, &widened(session, grant).await?).await?;
    }
    if let Some(config_map) = &bundle.config_map {
        apply(session, config_map).await?;
    }
    let ready = offer(session, bundle, existing, timeout, progress).await?;
    narrow(session, bundle, &ready.parse()?, existing).await?;
    Ok(ready)
}

/// Writes the WasmController alone, and waits until it runs the bundle's module.
pub(super) async fn offer(
    session: &Session,
    bundle: &Bundle,
    existing: Option<&WasmController>,
    timeout: Duration,
    progress: Progress<'_>,
) -> Result<Object> {
    let mut request = None;
    if let Some(existing) = existing {
        let members = |spec: Value| spec.as_object().cloned().unwrap_or_default();
        let changes =
            trimtab_core::json::merge_diff(&members(json!(existing.spec)), &members(bundle.controller["spec"].clone()));
        let mut patch = json!({"spec": changes});
        // A tag may have moved although the spec has not.
        if bundle.controller["spec"]["module"]["oci"].is_object() {
            request = Some(jiff::Timestamp::now().to_string());
            patch["metadata"] = json!({"annotations": {REQUESTED_AT_ANNOTATION: request}});
        }
        session.patch(&api::resource(), &bundle.owner, PatchType::Merge, &patch).await?;
    } else {
        apply(session, &bundle.controller).await?;
    }
    wait_for(session, &bundle.owner, (timeout, "is applied, but not Ready"), progress, |stored| {
        judge(stored, bundle, request.as_deref())
    })
    .await
}

pub(super) async fn apply(session: &Session, object: &Value) -> Result<()> {
    let (resource, key) = session.resource_of(object).await?;
    let applied = session.patch(&resource, &key, PatchType::Apply, object).await;
    applied.map(drop).with_context(|| format!("cannot apply {}", resource.kind.at(&key)))
}

/// The module before keeps running if the new one is refused, so it keeps its rights until then.
async fn widened(session: &Session, grant: &Value) -> Result<Value> {
    let (resource, key) = session.resource_of(grant).await?;
    let stored: Value =
        session.user.get(&resource, &key, None).await?.map(|stored| stored.parse()).transpose()?.unwrap_or_default();
    let mut widened = grant.clone();
    if let (Some(rules), Some(earlier)) =
        (widened.get_mut("rules").and_then(Value::as_array_mut), stored["rules"].as_array())
    {
        let more: Vec<Value> = earlier.iter().filter(|rule| !rules.contains(rule)).cloned().collect();
        rules.extend(more);
    }
    Ok(widened)
}

/// Takes back the rights that only earlier modules needed, and the ConfigMaps that the history does not need.
async fn narrow(
    session: &Session,
    bundle: &Bundle,
    ready: &WasmController,
    existing: Option<&WasmController>,
) -> Result<()> {
    let Some(existing) = existing else { return Ok(()) };
    let before = existing
        .status
        .as_ref()
        .and_then(|status| status.active.as_ref())
        .map_or(&existing.spec, |active| &active.spec);
    for grant in &bundle.grants {
        apply(session, grant).await?;
    }
    for (resource, object) in session.installed(&bundle.owner, &before.scope().unwrap_or_default().namespaces).await? {
        let (kind, key) = (resource.kind.name(), object.key());
        let is_it = |wanted: &Value| {
            wanted["kind"] == kind
                && wanted["metadata"]["name"] == key.name()
                && wanted["metadata"]["namespace"].as_str() == key.namespace()
        };
        let history = ready.status.iter().flat_map(|status| status.history.iter().flatten());
        let sources = history.map(|earlier| &earlier.module).chain([&ready.spec.module]);
        let in_history = kind == "ConfigMap"
            && sources.flat_map(|source| &source.config_map).any(|source| source.name == key.name());
        if !bundle.objects().any(is_it) && !in_history {
            session.delete(&resource, &object).await?;
        }
    }
    Ok(())
}

/// `request` is the reconcile request that the engine must have answered.
fn judge(stored: Option<Object>, bundle: &Bundle, request: Option<&str>) -> Result<ControlFlow<Object, String>> {
    let owner = &bundle.owner;
    let stored = stored.with_context(|| format!("the WasmController {owner} was deleted"))?;
    let stalled = conditions::read(&stored.status()).iter().any(|it| it.name == STALLED && it.status == State::True);
    let status = Value::from(stored.status());
    let answered = request.is_none_or(|request| status["lastHandledReconcileAt"] == request);
    Ok(match current_readiness(&stored).filter(|_| answered) {
        Some(ready) if ready.status == State::True && status["active"]["digest"] == bundle.digest => {
            ControlFlow::Break(stored)
        }
        Some(ready) if ready.status == State::True => {
            bail!("{owner} runs another module than this one: {}", ready.message)
        }
        Some(ready) if stalled => bail!("the engine refused {owner}: {}", ready.message),
        Some(ready) => ControlFlow::Continue(ready.message),
        None => ControlFlow::Continue("no engine has answered; is `trimtab run` running against this cluster?".into()),
    })
}

//! Applies a module's CRDs, as the module's own identity.

use std::sync::Arc;

use serde_json::{Map, Value};
use trimtab_core::{
    HostError, Key, Result,
    backend::{Verb, Write},
    drift,
    manifest::Manifest,
    names,
    options::PatchType,
    reason,
};

use crate::cluster::{Identity, Leadership, Request, Resource};

/// Nothing is applied unless the server would accept all, and none loses a stored version.
pub(super) async fn apply(
    manifest: &Manifest,
    conversion: Option<Value>,
    owner: &Key,
    identity: &Identity,
    leadership: &Arc<Leadership>,
) -> Result<()> {
    let resource = Resource::crds();
    let manager = format!("{}crds/{}", names::CHILD_MANAGER_PREFIX, names::fit(owner.name(), &owner.to_string(), 63));
    let mut pending = Vec::new();
    for crd in &manifest.crds {
        let name = crd["metadata"]["name"].as_str().unwrap_or_default();
        let mut body = crd.as_object().cloned().unwrap_or_default();
        // In the same write as the versions, so that the server never converts by itself.
        if let Some(conversion) =
            conversion.as_ref().filter(|_| manifest.converted_crds().any(|converted| converted == crd))
        {
            trimtab_core::json::object_at(&mut body, "spec").insert("conversion".into(), conversion.clone());
        }
        drift::normalise(&mut body, &resource.kind);
        drop_empty_lists(&mut body);
        drift::seal(&mut body, &resource.kind);
        if let Some(live) = identity.get(&resource, &Key::new(None, name), None).await? {
            check_stored_versions(name, crd, &live.status())?;
            // Another WasmController may have applied the very same definition.
            if live.own_managers().any(|(any, _)| drift::is_settled(&body, &live, any)) {
                continue;
            }
        }
        let verb = Verb::Patch { how: PatchType::Apply, body: body.into(), force: true };
        let write = Write { target: resource.kind.named(name), subresource: None, manager: manager.clone(), verb };
        pending.push(Request::write(&resource, &write).while_leading(Some(leadership.clone())));
    }
    let rehearsals = pending.iter().filter(|_| pending.len() > 1).map(|request| request.clone().query("dryRun", "All"));
    for request in rehearsals.collect::<Vec<_>>().into_iter().chain(pending) {
        identity.send(request).await?;
    }
    Ok(())
}

/// Generators write `shortNames: []` and the like, which the server drops and which would then look like drift.
fn drop_empty_lists(crd: &mut Map<String, Value>) {
    let keep_filled = |part: &mut Value| {
        part.as_object_mut()
            .into_iter()
            .for_each(|map| map.retain(|_, value| value.as_array().is_none_or(|list| !list.is_empty())))
    };
    let Some(spec) = crd.get_mut("spec") else { return };
    spec.get_mut("names").into_iter().for_each(keep_filled);
    spec.get_mut("versions").and_then(Value::as_array_mut).into_iter().flatten().for_each(keep_filled);
}

fn check_stored_versions(name: &str, crd: &Value, status: &Map<String, Value>) -> Result<()> {
    let offered = |stored: &Value| {
        crd["spec"]["versions"].as_array().into_iter().flatten().any(|version| version["name"] == *stored)
    };
    let Some(lost) =
        status.get("storedVersions").and_then(Value::as_array).into_iter().flatten().find(|stored| !offered(stored))
    else {
        return Ok(());
    };
    let message = format!(
        "the CRD {name} has objects stored as {lost}, a version that the module's CRD lacks; \
         keep that version, or migrate the objects and remove it from status.storedVersions"
    );
    Err(HostError::new(422, reason::INVALID, message))
}

//! Copies an annotated Secret or ConfigMap into the namespaces that match a label selector.

use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use trimtab_sdk::{prelude::*, reason};

/// Its value is a label selector over namespaces.
const TO: &str = "replicator.example.com/to";

fn reconcile(source: &DynamicObject, ctx: &Context) -> Result<Action> {
    let selector = source.annotations().get(TO).filter(|selector| !selector.trim().is_empty());
    let selector =
        selector.ok_or_else(|| Error::stalled(format!("{TO} must hold a label selector, such as team=shop")))?;
    let namespaces =
        ctx.list_kind::<DynamicObject>(&kind_of::<Namespace>(), ListOptions::new().label_selector(selector));
    let namespaces = namespaces.map_err(|error| match error.is(reason::BAD_REQUEST) {
        true => Error::stalled(format!("{TO}: {error}")),
        false => error.into(),
    })?;

    let mut taken = Vec::new();
    for namespace in namespaces
        .iter()
        .filter(|it| it.metadata.deletion_timestamp.is_none() && it.metadata.name != source.metadata.namespace)
    {
        // The annotations stay behind, so a copy is not copied.
        let mut copy = DynamicObject { metadata: named(source.name_any()), ..source.clone() };
        copy.metadata.namespace = Some(namespace.name_any());
        // A Secret's type, and an immutable object's data, can only be changed by replacing it.
        match ctx.apply_with(&copy, ApplyOptions::new().update(Update::Recreate)) {
            Err(error) if error.is(reason::NOT_OWNED) => taken.push(namespace.name_any()),
            // The namespace is outside the WasmController's scope.
            Err(error) if error.is(reason::ACCESS_DENIED) => {}
            applied => drop(applied?),
        }
    }
    ctx.prune_with(PruneOptions::new().when_waiting())?;
    Ok(match taken.is_empty() {
        true => Action::done(),
        false => Action::waiting(format!("the name is taken in {}", taken.join(", "))).reason(reason::NOT_OWNED),
    })
}

fn replicate(kind: Kind) -> Controller<DynamicObject> {
    Controller::dynamic(&kind, reconcile).annotation_selector(TO).owns_kind(&kind).reads::<Namespace>()
}

export_controllers!(replicate(kind_of::<Secret>()), replicate(kind_of::<ConfigMap>()));

#[cfg(test)]
mod tests;

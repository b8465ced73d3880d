//! Applies a list of objects of any kind, each when those that it depends on are ready.

use std::collections::BTreeSet;

use trimtab_sdk::{prelude::*, reason, sort_by_dependencies};

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Composition", namespaced, status = "StandardStatus")]
struct CompositionSpec {
    parts: Vec<Part>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Part {
    name: String,
    /// The names of the parts that must be ready first.
    #[serde(default)]
    depends_on: Vec<String>,
    /// A whole object. It is put in the Composition's namespace.
    #[schemars(extend("type" = "object", "x-kubernetes-preserve-unknown-fields" = true))]
    object: Value,
}

impl Part {
    fn reference(&self) -> ObjectRef {
        let text = |pointer| self.object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        Kind::new(text("/apiVersion"), text("/kind")).named(text("/metadata/name"))
    }

    /// Applies the part, and says why it is not ready if it is not.
    fn apply(&self, ctx: &Context) -> Result<Option<String>> {
        let watch = Watch::new("parts", &self.reference().kind).label_selector("trimtab.dev/controller");
        match ctx.start_watch(&watch).and_then(|()| ctx.apply(&self.object)) {
            Ok(stored) => Ok(match Readiness::of(&stored) {
                Readiness::Current => None,
                other => Some(format!("it is {other:?}")),
            }),
            Err(error) if error.is(reason::UNKNOWN_KIND) || error.is(reason::TERMINATING) => Ok(Some(error.message)),
            Err(error) => Err(error.into()),
        }
    }

    /// Not every kind has a `Ready` condition, so each part gets one here.
    fn report(&self, obstacle: Option<&str>) -> Value {
        let (status, reason) = if obstacle.is_none() { ("True", "Succeeded") } else { ("False", "PartNotReady") };
        let ready =
            json!({"type": "Ready", "status": status, "reason": reason, "message": obstacle.unwrap_or("it is ready")});
        json!({"kind": "Part", "metadata": {"name": self.name}, "status": {"conditions": [ready]}})
    }
}

fn in_order(parts: &[Part]) -> Result<Vec<&Part>> {
    let invalid = |message: String| Error::stalled(message).with_reason("InvalidParts");
    // Whoever may write a Composition must not reach other namespaces with the controller's rights.
    if let Some(part) = parts.iter().find(|part| !part.object["metadata"]["namespace"].is_null()) {
        return Err(invalid(format!("the part {} names a namespace; leave it out", part.name)));
    }
    let graph: Vec<_> = parts.iter().map(|part| (&part.name, part.depends_on.iter().collect())).collect();
    let only = |name: &String| match parts.iter().filter(|part| part.name == *name).collect::<Vec<_>>()[..] {
        [part] => Ok(part),
        ref others => Err(invalid(format!("{} parts are named {name}; there must be one", others.len()))),
    };
    sort_by_dependencies(&graph).map_err(|cycle| invalid(cycle.to_string()))?.into_iter().map(only).collect()
}

fn reconcile(composition: &Composition, ctx: &Context) -> Result<Action> {
    let (mut ready, mut reports, mut first_obstacle) = (BTreeSet::new(), Vec::new(), None);
    for part in in_order(&composition.spec.parts)? {
        let obstacle = match part.depends_on.iter().find(|name| !ready.contains(name)) {
            None => part.apply(ctx)?,
            Some(name) => {
                // What was applied earlier stays while it waits. A kind that is absent has nothing to keep.
                ctx.keep(part.reference())
                    .or_else(|error| if error.is(reason::UNKNOWN_KIND) { Ok(()) } else { Err(error) })?;
                Some(format!("it waits for {name}"))
            }
        };
        reports.push(part.report(obstacle.as_deref()));
        match obstacle {
            Some(obstacle) => {
                first_obstacle = first_obstacle.or(Some(format!("the part {} is not ready: {obstacle}", part.name)))
            }
            None => drop(ready.insert(&part.name)),
        }
    }
    ctx.remove_condition("PartsReady")?;
    ctx.aggregate("PartsReady", &reports, FoldOptions::new().step_counter())?;
    ctx.prune_with(PruneOptions::new().when_waiting())?;
    Ok(first_obstacle.map_or_else(Action::done, |obstacle| Action::waiting(obstacle).reason("PartNotReady")))
}

export_controllers!(Controller::new(reconcile).with_crd().owned_conditions(&["PartsReady"]));

#[cfg(test)]
mod tests;

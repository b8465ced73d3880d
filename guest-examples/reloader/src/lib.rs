//! Rolls an annotated Deployment when a ConfigMap or Secret that it uses changes.

use std::collections::BTreeMap;

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Secret},
};
use sha2::{Digest, Sha256};
use trimtab_sdk::prelude::*;

/// On the Deployment: a digest of each object that it used when it was last looked at.
const SEEN: &str = "reloader.example.com/seen";
/// On its Pod template. A new value starts a rollout.
const ROLLED_FOR: &str = "reloader.example.com/rolled-for";

/// Volumes, projections, `env` and `envFrom` all name their source under one of these keys.
fn find_sources(tree: &Value, found: &mut Vec<ObjectRef>) {
    for (key, inner) in tree.as_object().into_iter().flatten() {
        let name = inner["name"].as_str().or(inner["secretName"].as_str());
        match key.as_str() {
            "configMap" | "configMapRef" | "configMapKeyRef" => {
                found.extend(name.map(|name| kind_of::<ConfigMap>().named(name)))
            }
            "secret" | "secretRef" | "secretKeyRef" => found.extend(name.map(|name| kind_of::<Secret>().named(name))),
            _ => find_sources(inner, found),
        }
    }
    tree.as_array().into_iter().flatten().for_each(|item| find_sources(item, found));
}

fn digest(content: &Value) -> String {
    format!("{:.16x}", Sha256::digest(content.to_string()))
}

fn reconcile(deployment: &DynamicObject, ctx: &Context) -> Result<Action> {
    let (mut sources, mut current) = (Vec::new(), BTreeMap::new());
    find_sources(&deployment.data["spec"]["template"]["spec"], &mut sources);
    for source in sources {
        // This read is all that it takes to be woken by a change.
        let object: Value = ctx.get_with(source.clone(), GetOptions::new())?.unwrap_or_default();
        // With the UID in it, who may read only the Deployment cannot guess a weak password from the digest.
        let salt = (source.kind == kind_of::<Secret>()).then(|| &object["metadata"]["uid"]);
        current.insert(source.to_string(), digest(&json!([salt, object["data"], object["binaryData"]])));
    }

    let seen = deployment.annotations().get(SEEN).and_then(|text| serde_json::from_str(text).ok());
    let seen: BTreeMap<String, String> = seen.unwrap_or_default();
    // A source that is new came with a change to the template, which has rolled it already.
    let changed = current.iter().find(|(source, now)| seen.get(*source).is_some_and(|before| before != *now));
    let mut patch = json!({"metadata": {"annotations": {SEEN: json!(current).to_string()}}});
    if changed.is_some() {
        patch["spec"] = json!({"template": {"metadata": {"annotations": {ROLLED_FOR: digest(&json!(current))}}}});
    }
    ctx.patch(kind_of::<Deployment>().named(deployment.name_any()), PatchType::Merge, &patch, PatchOptions::new())?;
    if let Some((source, _)) = changed {
        ctx.emit(Severity::Normal, "Rolled", &format!("{source} changed"))?;
    }
    Ok(Action::done())
}

export_controllers!(
    Controller::dynamic(&kind_of::<Deployment>(), reconcile)
        .annotation_selector("reloader.example.com/enabled=true")
        .reads::<ConfigMap>()
        .reads::<Secret>()
        .rule("apps", &["deployments"], &["patch"])
);

#[cfg(test)]
mod tests;

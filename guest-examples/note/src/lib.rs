//! Keeps one ConfigMap for each Note.

use k8s_openapi::api::core::v1::ConfigMap;
use trimtab_sdk::prelude::*;

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Note", namespaced, status = "StandardStatus")]
struct NoteSpec {
    text: String,
}

fn reconcile(note: &Note, ctx: &Context) -> Result<Action> {
    ctx.apply(&ConfigMap {
        metadata: named(note.name_any()),
        data: Some([("text".into(), note.spec.text.clone())].into()),
        ..Default::default()
    })?;
    Ok(Action::done())
}

export_controllers!(Controller::new(reconcile).with_crd().owns::<ConfigMap>());

#[cfg(test)]
mod tests;

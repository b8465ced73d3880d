//! What the two kube-rs controllers share.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{
    api::core::v1::ConfigMap,
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
};
use kube::{CustomResource, Resource, api::ObjectMeta, runtime::controller::Action};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const WORKERS: u16 = 8;

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Note", namespaced, status = "NoteStatus")]
pub struct NoteSpec {
    pub text: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NoteStatus {
    pub observed_generation: Option<i64>,
    pub conditions: Vec<Condition>,
}

impl Note {
    pub fn config_map(&self) -> ConfigMap {
        let owner_references = self.controller_owner_ref(&()).map(|owner| vec![owner]);
        ConfigMap {
            metadata: ObjectMeta { name: self.metadata.name.clone(), owner_references, ..ObjectMeta::default() },
            data: Some([("text".into(), self.spec.text.clone())].into()),
            ..ConfigMap::default()
        }
    }

    /// None if the status is current.
    pub fn status_patch(&self) -> Option<serde_json::Value> {
        let (generation, status) = (self.metadata.generation, self.status.as_ref());
        let since = status.and_then(|status| status.conditions.first()).map(|ready| ready.last_transition_time.clone());
        let ready = || Condition {
            type_: "Ready".into(),
            status: "True".into(),
            reason: "Succeeded".into(),
            message: "Reconciled".into(),
            observed_generation: generation,
            last_transition_time: since.unwrap_or_else(|| Time(jiff::Timestamp::now())),
        };
        let is_stale = status.is_none_or(|status| status.observed_generation != generation);
        is_stale.then(
            || serde_json::json!({"status": NoteStatus { observed_generation: generation, conditions: vec![ready()] }}),
        )
    }
}

pub fn retry<C>(_: Arc<Note>, _: &kube::Error, _: Arc<C>) -> Action {
    Action::requeue(Duration::from_secs(1))
}

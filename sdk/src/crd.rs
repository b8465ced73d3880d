//! The status that the engine keeps, and making a CRD fit for it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The status of a kind that needs no fields of its own. A status type of yours needs none of
/// these: [`Controller::with_crd`](crate::Controller::with_crd) adds them to its schema.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct StandardStatus {
    /// `Ready`, `Reconciling`, `Stalled` and the controller's own.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The last generation that ended Ready or Stalled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The last `reconcile.fluxcd.io/requestedAt` that was acted on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_handled_reconcile_at: Option<String>,
    /// The last `reconcile.fluxcd.io/forceAt` that was acted on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_handled_force_at: Option<String>,
}

impl JsonSchema for StandardStatus {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "StandardStatus".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "object", "properties": standard_fields()})
    }
}

fn standard_fields() -> Value {
    let (text, integer) = (json!({"type": "string"}), json!({"type": "integer", "format": "int64"}));
    let condition = json!({
        "type": "object", "required": ["type", "status"],
        "properties": {
            "type": text, "status": text, "reason": text, "message": text, "observedGeneration": integer,
            "lastTransitionTime": {"type": "string", "format": "date-time"},
        },
    });
    json!({
        "conditions": {"type": "array", "items": condition, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]},
        "observedGeneration": integer, "lastHandledReconcileAt": text, "lastHandledForceAt": text,
    })
}

/// Gives each version with a status the engine's fields, and columns for `kubectl get`.
pub(crate) fn complete(mut crd: Value) -> Value {
    let versions = crd["spec"]["versions"].as_array_mut().into_iter().flatten();
    for version in versions.filter(|version| version["subresources"]["status"].is_object()) {
        let status = &mut version["schema"]["openAPIV3Schema"]["properties"]["status"];
        for (name, schema) in standard_fields().as_object().into_iter().flatten() {
            if status["properties"][name].is_null() {
                status["properties"][name] = schema.clone();
            }
        }
        // A first run that fails writes only conditions.
        status.as_object_mut().map(|schema| schema.remove("required"));
        // Without it, kstatus takes an object that no controller has seen for a finished one.
        status["default"] = json!({"observedGeneration": -1});
        if version["additionalPrinterColumns"].as_array().is_none_or(Vec::is_empty) {
            let ready = |field: &str| format!(".status.conditions[?(@.type==\"Ready\")].{field}");
            version["additionalPrinterColumns"] = json!([
                {"name": "Ready", "type": "string", "jsonPath": ready("status")},
                {"name": "Status", "type": "string", "jsonPath": ready("message")},
                {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
            ]);
        }
    }
    crd
}

/// An author's status type need not have the engine's fields, and a conversion must not lose them.
pub(crate) fn keep_standard_status(original: &Value, converted: &mut Value) {
    for name in standard_fields().as_object().into_iter().flat_map(|fields| fields.keys()) {
        if let Some(value) = original["status"].get(name).filter(|_| converted["status"][name].is_null()) {
            converted["status"][name] = value.clone();
        }
    }
}

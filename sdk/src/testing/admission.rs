//! A user's writes, which pass the module's webhooks and conversion as they would on a server.

use serde_json::{Value, json};
use trimtab_core::{
    HostError, Input, Kind, Object, ObjectRef, Result, Run,
    manifest::{ControllerManifest, WebhookType},
};

use super::{Cluster, host::serving};
use crate::Operation;

impl Cluster {
    /// The object to store. It is null for a deletion.
    pub(super) fn admit(&self, target: &ObjectRef, mut object: Value) -> Result<Value> {
        let old = self.object(target.clone());
        let operation = match (&old, &object) {
            (_, Value::Null) => Operation::Delete,
            (Value::Null, _) => Operation::Create,
            _ => Operation::Update,
        };
        for form in [WebhookType::Mutating, WebhookType::Validating] {
            for webhook in self.manifest.webhooks.iter().filter(|webhook| {
                webhook.form == form
                    && webhook.kind().same_objects(&target.kind)
                    && webhook.operations.contains(&operation)
            }) {
                let [new, old] = [&object, &old].map(|side| self.converted(side.clone(), &webhook.kind()));
                let request = json!({
                    "operation": operation, "namespace": target.namespace, "name": target.name,
                    "object": new?, "oldObject": old?, "userInfo": {"username": "test"},
                });
                let setup = self.setup(&ControllerManifest::new("", &webhook.kind()));
                let input = Input::new(Object::placeholder(&target.key()), self.world.parts().store.now_ms, [0; 32]);
                let run = Run::read_only(self.world.clone(), setup, input);
                let admitted = serving(&run, || {
                    (self.module.admit)(&webhook.name, &request.to_string(), &run.context().to_string())
                });
                let admitted = admitted.map_err(|denial| HostError::new(403, "Forbidden", denial.to_string()))?;
                object = admitted.replacement.map_or(Ok(object), crate::host::decode)?;
            }
        }
        Ok(object)
    }

    pub(super) fn converted(&self, object: Value, to: &Kind) -> Result<Value> {
        let converts = self.manifest.conversion && self.manifest.crd_of(to).is_some();
        if !converts || object.is_null() || object["apiVersion"] == to.api_version() {
            return Ok(object);
        }
        let converted = (self.module.convert)(&object.to_string(), to.api_version());
        let mut converted: Value =
            crate::host::decode(converted.map_err(|error| HostError::bad_request(error.to_string()))?)?;
        converted["metadata"] = object["metadata"].clone();
        Ok(converted)
    }

    /// The version that the module's CRD stores, or else the one given.
    pub(super) fn stored_kind(&self, kind: &Kind) -> Kind {
        let versions = self.manifest.crd_of(kind).and_then(|crd| crd["spec"]["versions"].as_array());
        let stored = versions.into_iter().flatten().find(|version| version["storage"] == true);
        stored
            .and_then(|version| version["name"].as_str())
            .map_or_else(|| kind.clone(), |version| Kind::new(&format!("{}/{version}", kind.group()), kind.name()))
    }
}

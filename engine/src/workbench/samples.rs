//! The objects that `dev` and `verify` try a module on.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use http::Method;
use serde_json::{Value, json};
use trimtab_core::{HostError, Key, Kind, ObjectRef, manifest::Manifest, names, options::PatchType, reason};

use super::{Session, documents::read_objects};
use crate::{
    cluster::Request,
    supervisor::api::{self, SpecOptions},
};

/// For a kind whose CRD was applied a moment ago.
const SERVED_WITHIN: Duration = Duration::from_secs(5);

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Samples {
    /// From the WasmController among them, if there is one.
    pub options: SpecOptions,
    pub name: Option<String>,
    pub namespace: Option<String>,
    /// Namespaces and CRDs first.
    pub objects: Vec<Value>,
}

pub(super) fn kind_of(object: &Value) -> Kind {
    Kind::new(object["apiVersion"].as_str().unwrap_or_default(), object["kind"].as_str().unwrap_or_default())
}

/// A sample may have come from `kubectl get`, with ties to the cluster that it came from.
fn uproot(object: &mut Value) {
    let Some(members) = object.as_object_mut() else { return };
    let status = members.remove_entry("status");
    trimtab_core::drift::normalise(members, &Kind::new("", ""));
    members.extend(status);
    let metadata = trimtab_core::json::object_at(members, "metadata");
    metadata.remove("ownerReferences");
    let finalizers = metadata.get_mut("finalizers").and_then(Value::as_array_mut);
    finalizers
        .into_iter()
        .for_each(|all| all.retain(|name| !name.as_str().is_some_and(|name| name.starts_with(names::DOMAIN))));
}

impl Samples {
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let is_controller = |object: &Value| kind_of(object).same_objects(&api::resource().kind);
        let (controllers, mut objects): (Vec<_>, Vec<_>) = read_objects(paths)?.into_iter().partition(is_controller);
        ensure!(
            controllers.len() <= 1,
            "the samples hold {} WasmControllers; keep the one for this module",
            controllers.len()
        );
        objects.sort_by_key(|object| object["kind"] != "Namespace" && object["kind"] != "CustomResourceDefinition");
        objects.iter_mut().for_each(uproot);
        let controller = controllers.into_iter().next().unwrap_or_default();
        let mut spec = controller["spec"].as_object().cloned().unwrap_or_default();
        spec.remove("module");
        let options: SpecOptions =
            trimtab_core::json::parse("WasmController among the samples", &json!(spec).to_string())?;
        let unknown = spec.keys().find(|field| !spec[*field].is_null() && json!(options).get(field).is_none());
        ensure!(
            unknown.is_none(),
            "the WasmController among the samples has no field spec.{}; see `trimtab crd`",
            unknown.map_or("", |it| it)
        );
        let text = |field: &str| controller["metadata"][field].as_str().map(String::from);
        Ok(Self { options, name: text("name"), namespace: text("namespace"), objects })
    }

    /// Those that must wait until the module runs, since it defines, admits or reconciles them; and the others.
    pub fn split(&self, manifest: &Manifest) -> (Vec<&Value>, Vec<&Value>) {
        self.objects.iter().partition(|object| {
            let kind = kind_of(object);
            manifest.crd_of(&kind).is_some()
                || manifest.webhooks.iter().any(|webhook| webhook.kind().same_objects(&kind))
                || manifest.controllers.iter().any(|controller| controller.subject.kind().same_objects(&kind))
                    && !self.is_named_by_controller(object)
        })
    }

    fn is_named_by_controller(&self, object: &Value) -> bool {
        let spec = api::Spec { options: self.options.clone(), ..Default::default() };
        kind_of(object).is_secret() && spec.egress_secrets().iter().any(|name| object["metadata"]["name"] == **name)
    }
}

impl Session {
    /// With its status, since no other controller runs to give it one.
    pub(super) async fn apply_surrounding(&self, object: &Value) -> Result<ObjectRef> {
        let target = self.apply_sample(object).await?;
        if object["status"].is_object() && object["kind"] != "CustomResourceDefinition" {
            let resource = self.discovery.resolve(&self.user, &target.kind).await?;
            let request =
                Request::to(Method::PATCH, &resource, target.namespace.as_deref(), &target.name).segment("status");
            let set = self.user.send(request.patch(PatchType::Merge, &json!({"status": object["status"]}))).await;
            // Without the subresource, the apply has stored it.
            set.map(drop)
                .or_else(|error| if error.is(reason::NOT_FOUND) { Ok(()) } else { Err(error) })
                .with_context(|| format!("cannot set the status of {target}"))?;
        }
        Ok(target)
    }

    /// Creates its namespace if need be. A misspelt field is an error.
    pub(super) async fn apply_sample(&self, object: &Value) -> Result<ObjectRef> {
        let kind = kind_of(object);
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        let applied = async {
            let resource = self.resolve_within(&kind, SERVED_WITHIN).await?;
            let namespace = object["metadata"]["namespace"].as_str().unwrap_or(&self.namespace);
            let key = Key::new(resource.namespaced.then_some(namespace), name);
            if resource.namespaced {
                self.ensure(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})).await?;
            }
            self.patch(&resource, &key, PatchType::Apply, object).await.map(|_| kind.at(&key))
        };
        let withheld = |error: anyhow::Error| match error.downcast::<HostError>() {
            Ok(refusal) if kind.is_secret() => trimtab_core::secret_refusal(refusal).into(),
            other => other.map_or_else(|error| error, Into::into),
        };
        applied.await.map_err(withheld).with_context(|| format!("cannot apply the sample {}", kind.named(name)))
    }
}

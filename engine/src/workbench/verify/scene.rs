//! What a user and the cluster's own controllers do around a module: creating, tampering, deleting and
//! collecting garbage.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use http::Method;
use serde_json::{Value, json};
use trimtab_core::{Kind, Object, ObjectRef, names, options::PatchType, selector::Selector};

use super::state::State;
use crate::{
    cluster::{Request, Resource},
    workbench::Session,
};

/// The server refuses most edits to some kinds, such as Jobs.
const EDITS_TRIED: usize = 20;

pub(super) struct Scene<'a> {
    pub session: &'a Session,
    /// What the module is tried on, and what is only there for it to find.
    pub samples: Vec<&'a Value>,
    pub surroundings: Vec<&'a Value>,
    /// Each of the two as they were stored.
    pub applied: Vec<ObjectRef>,
    pub placed: BTreeSet<ObjectRef>,
    pub controller_labels: Vec<String>,
}

/// The JSON pointers of the plain values that a field manager owns, outside metadata.
fn owned_values(fields: &Value, tree: &Value, pointer: String, found: &mut Vec<String>) {
    if !tree.is_object() && !tree.is_array() {
        return found.extend((!tree.is_null()).then_some(pointer));
    }
    for (entry, inner) in fields.as_object().into_iter().flatten() {
        if let Some(key) = entry.strip_prefix("f:").filter(|key| *key != "metadata") {
            owned_values(
                inner,
                &tree[key],
                format!("{pointer}/{}", json_patch::jsonptr::Token::new(key).encoded()),
                found,
            );
        } else if let Some(Ok(Value::Object(key))) = entry.strip_prefix("k:").map(serde_json::from_str) {
            let mut items = tree.as_array().into_iter().flatten().enumerate();
            let Some((at, item)) = items.find(|(_, item)| key.iter().all(|(name, value)| item[name] == *value)) else {
                continue;
            };
            // Changing a key makes another item, which is not the module's to remove.
            let mut rest = inner.as_object().cloned().unwrap_or_default();
            rest.retain(|field, _| !key.contains_key(field.trim_start_matches("f:")));
            owned_values(&rest.into(), item, format!("{pointer}/{at}"), found);
        }
    }
}

impl Scene<'_> {
    async fn resource(&self, kind: &Kind) -> Result<Arc<Resource>> {
        Ok(self.session.discovery.resolve(&self.session.user, kind).await?)
    }

    pub async fn get(&self, target: &ObjectRef) -> Result<Option<Object>> {
        Ok(self.session.user.get(&*self.resource(&target.kind).await?, &target.key(), None).await?)
    }

    pub async fn create_samples(&mut self) -> Result<()> {
        self.applied.clear();
        for surrounding in &self.surroundings {
            self.placed.insert(self.session.apply_surrounding(surrounding).await?);
        }
        for sample in &self.samples {
            self.applied.push(self.session.apply_sample(sample).await?);
        }
        Ok(())
    }

    /// Those that exist, and the children among the same kinds, whose names a lost reply may have kept from us.
    pub async fn existing(
        &self,
        targets: &BTreeSet<ObjectRef>,
        owned: &BTreeSet<Kind>,
    ) -> Result<Vec<(ObjectRef, Object)>> {
        let mut found = Vec::new();
        for kind in targets.iter().map(|target| &target.kind).chain(owned).collect::<BTreeSet<_>>() {
            let resource = self.resource(kind).await?;
            let mut take = |object: Object| {
                let target = kind.at(object.key());
                found.extend((targets.contains(&target) || self.is_child(&object)).then_some((target, object)));
                Ok(())
            };
            self.session.user.list(&resource, Request::list(&resource, None, &Selector::default()), &mut take).await?;
        }
        Ok(found)
    }

    pub fn is_child(&self, object: &Object) -> bool {
        object.label(names::CONTROLLER_LABEL).is_some_and(|label| self.controller_labels.contains(&label))
    }

    pub fn state(objects: &[(ObjectRef, Object)]) -> Result<State> {
        let mut state = State::default();
        objects.iter().try_for_each(|(target, object)| object.parse().map(|tree| state.add(target.clone(), &tree)))?;
        Ok(state)
    }

    /// Changes one value that the module applied, and says where it was and what it held.
    pub async fn tamper(&self, target: &ObjectRef, child: &Object) -> Result<Option<(String, Value)>> {
        let (tree, resource, mut pointers) = (child.parse::<Value>()?, self.resource(&target.kind).await?, Vec::new());
        for (_, fields) in child.own_managers() {
            owned_values(&serde_json::from_str(fields).unwrap_or_default(), &tree, String::new(), &mut pointers);
        }
        for pointer in pointers.into_iter().take(EDITS_TRIED) {
            let before = tree.pointer(&pointer).cloned().unwrap_or_default();
            let value = match &before {
                Value::String(_) if target.kind.is_secret() => json!(BASE64_STANDARD.encode("edited")),
                Value::String(text) => json!(format!("{text}x")),
                Value::Bool(set) => json!(!set),
                number => json!(number.as_i64().unwrap_or(0).wrapping_add(1)),
            };
            let patch = json!([{"op": "replace", "path": pointer, "value": value}]);
            if self.session.patch(&resource, &target.key(), PatchType::Json, &patch).await.is_ok() {
                return Ok(Some((pointer, before)));
            }
        }
        Ok(None)
    }

    /// Also does the part of the controllers that hold Kubernetes' own finalizers, which do not run here.
    pub async fn delete(&self, target: &ObjectRef) -> Result<()> {
        let resource = self.resource(&target.kind).await?;
        let Some(object) = self.get(target).await? else { return Ok(()) };
        self.session.delete(&resource, &object).await?;
        let Some(object) = self.get(target).await? else { return Ok(()) };
        let is_built_in = |name: &String| !name.contains('/') || name.contains("kubernetes.io/");
        let (built_in, others): (Vec<_>, Vec<_>) = object.finalizers().into_iter().partition(is_built_in);
        if target.kind == Kind::new("v1", "Namespace") {
            let request = Request::to(Method::PUT, &resource, None, &target.name).segment("finalize");
            self.session
                .user
                .send(request.body(&json!({"metadata": object.parse::<Value>()?["metadata"], "spec": {}})))
                .await?;
        } else if !built_in.is_empty() {
            self.session
                .patch(&resource, &target.key(), PatchType::Merge, &json!({"metadata": {"finalizers": others}}))
                .await?;
        }
        Ok(())
    }

    /// Deletes those whose owners are all gone, and says whether there were any.
    pub async fn collect_garbage(&self, objects: &[(ObjectRef, Object)]) -> Result<bool> {
        let mut collected = false;
        for (target, object) in
            objects.iter().filter(|(_, object)| !object.owners().is_empty() && !object.is_deleting())
        {
            let mut is_owned = false;
            for owner in object.owners() {
                let named = Kind::new(&owner.api_version, &owner.kind)
                    .at(&trimtab_core::Key::new(target.namespace.as_deref(), &owner.name));
                is_owned |= self.get(&named).await?.is_some_and(|stored| stored.uid() == owner.uid);
            }
            if !is_owned {
                self.delete(target).await?;
                collected = true;
            }
        }
        Ok(collected)
    }
}

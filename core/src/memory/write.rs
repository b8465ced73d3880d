//! Creating, patching and deleting in the store, with garbage collection.

use serde_json::{Map, Value, json};

use super::{Entry, Store, not_found, place};
use crate::{
    HostError, Kind, Object, ObjectRef, Result,
    backend::{Verb, Write},
    drift,
    json::object_at,
    options::{PatchType, Propagation},
    reason,
};

/// What only the server sets.
const STAMPS: [&str; 5] = ["uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp"];

pub(super) fn check_subresource(name: Option<&str>) -> Result<()> {
    match name {
        None | Some("status") => Ok(()),
        Some(other) => Err(HostError::bad_request(format!("a cluster in memory has no {other} subresource"))),
    }
}

fn has_generation(kind: &Kind) -> bool {
    !matches!(kind.group(), "" | "rbac.authorization.k8s.io")
}

fn members(tree: &Value) -> Map<String, Value> {
    tree.as_object().cloned().unwrap_or_default()
}

/// Without what a write to the object itself cannot set.
fn writable(tree: &Value, kind: &Kind) -> Value {
    let mut body = members(tree);
    drift::normalise(&mut body, kind);
    body.into()
}

fn check_preconditions(sent: &Value, stored: &Value, target: &ObjectRef) -> Result<()> {
    let differs = |field: &str| sent["metadata"].get(field).is_some_and(|value| *value != stored["metadata"][field]);
    if !stored.is_null() && (differs("uid") || differs("resourceVersion")) || stored.is_null() && differs("uid") {
        return Err(HostError::new(409, reason::CONFLICT, format!("{target} has been modified")));
    }
    Ok(())
}

impl Store {
    pub fn write(&mut self, Write { target, subresource, manager, verb }: &Write) -> Result<Option<Object>> {
        check_subresource(subresource.as_deref())?;
        let mut target = target.clone();
        if let (Verb::Create(body), true) = (verb, target.name.is_empty()) {
            let unnamed = || HostError::new(422, reason::INVALID, "name or generateName is required");
            target.name =
                format!("{}{:05}", body["metadata"]["generateName"].as_str().ok_or_else(unnamed)?, self.revision);
        }
        let before = self.objects.get(&place(&target)).cloned().unwrap_or_default();
        let sent = match verb {
            Verb::Delete { uid, propagation } => {
                return self.delete(&target, uid.as_deref(), *propagation).map(|()| None);
            }
            Verb::Create(_) if !before.tree.is_null() => {
                return Err(HostError::new(409, "AlreadyExists", format!("{target} exists already")));
            }
            Verb::Create(body) => body.clone(),
            Verb::Patch { how: PatchType::Apply, body, .. } if subresource.is_none() => body.clone(),
            Verb::Patch { .. } if before.tree.is_null() => return Err(not_found(&target)),
            Verb::Patch { how, body, .. } => patched(before.tree.clone(), *how, body)?,
        };
        check_preconditions(&sent, &before.tree, &target)?;
        let (mut after, old) = (before.clone(), writable(&before.tree, &target.kind));
        match verb {
            _ if subresource.is_some() => after.tree["status"] = sent["status"].clone(),
            Verb::Patch { how: PatchType::Apply, force, .. } => {
                after.tree = after.owners.apply(&old, &writable(&sent, &target.kind), manager, *force)?;
            }
            _ => {
                after.tree = writable(&sent, &target.kind);
                after.owners.update(&old, &after.tree, manager);
            }
        }
        let mut tree = members(&after.tree);
        tree.entry("status").or_insert_with(|| before.tree["status"].clone());
        let metadata = object_at(&mut tree, "metadata");
        metadata.extend(STAMPS.map(|stamp| (stamp.into(), before.tree["metadata"][stamp].clone())));
        metadata.extend([("name".into(), json!(target.name)), ("namespace".into(), json!(target.namespace))]);
        metadata.retain(|_, value| !crate::json::is_zero(value));
        crate::json::drop_nulls(&mut tree);
        tree.retain(|_, value| !target.kind.group().is_empty() || !crate::json::is_zero(value));
        after.tree = tree.into();
        if after != before {
            self.stamp(&target.kind, &before.tree, &mut after.tree);
        }
        let stored = Object::from_tree(&after.whole())?;
        self.objects.insert(place(&target), after);
        self.collect_garbage();
        Ok(Some(stored))
    }

    fn now(&self) -> Value {
        jiff::Timestamp::from_second((self.now_ms / 1000) as i64).unwrap_or_default().to_string().into()
    }

    fn stamp(&mut self, kind: &Kind, before: &Value, after: &mut Value) {
        self.revision += 1;
        let content = |tree: &Value| {
            let mut content = members(tree);
            content.retain(|key, _| key != "metadata" && key != "status");
            (content, tree["metadata"]["deletionTimestamp"].clone())
        };
        if has_generation(kind) && content(before) != content(after) {
            after["metadata"]["generation"] = (before["metadata"]["generation"].as_i64().unwrap_or(0) + 1).into();
        }
        if before.is_null() {
            after["metadata"]["uid"] = format!("00000000-0000-4000-8000-{:012}", self.revision).into();
            after["metadata"]["creationTimestamp"] = self.now();
            if *kind == Kind::new("v1", "Namespace") {
                after["metadata"]["labels"]["kubernetes.io/metadata.name"] = after["metadata"]["name"].clone();
            }
        }
        // Version 1 is the one that an apply names in order to only create.
        after["metadata"]["resourceVersion"] = (self.revision + 1).to_string().into();
    }

    fn delete(&mut self, target: &ObjectRef, uid: Option<&str>, propagation: Propagation) -> Result<()> {
        let before = self.objects.get(&place(target)).ok_or_else(|| not_found(target))?.tree.clone();
        check_preconditions(&uid.map_or(Value::Null, |uid| json!({"metadata": {"uid": uid}})), &before, target)?;
        if propagation == Propagation::Orphan {
            let owners = self
                .objects
                .values_mut()
                .filter_map(|it| it.tree.pointer_mut("/metadata/ownerReferences")?.as_array_mut());
            owners.for_each(|owners| owners.retain(|owner| owner["uid"] != before["metadata"]["uid"]));
        }
        self.mark_deleted(&place(target));
        self.collect_garbage();
        Ok(())
    }

    fn mark_deleted(&mut self, place: &super::Place) {
        let Some(Entry { tree: before, owners }) = self.objects.remove(place) else { return };
        let mut tree = before.clone();
        if before["metadata"]["deletionTimestamp"].is_null() {
            tree["metadata"]["deletionTimestamp"] = self.now();
            self.stamp(&Kind::new(&format!("{}/v1", place.0), &place.1), &before, &mut tree);
        }
        self.objects.insert(place.clone(), Entry { tree, owners });
    }

    /// Removes what is deleted and has no finalizer, then deletes what that owned or held.
    fn collect_garbage(&mut self) {
        loop {
            let is_over =
                |metadata: &Value| metadata["deletionTimestamp"].is_string() && metadata["finalizers"].is_null();
            let gone: Vec<_> = self.objects.extract_if(.., |_, entry| is_over(&entry.tree["metadata"])).collect();
            if gone.is_empty() {
                return;
            }
            let exists = |uid: &Value| self.objects.values().any(|entry| entry.tree["metadata"]["uid"] == *uid);
            let is_doomed = |(_, _, key): &super::Place, entry: &Entry| {
                let owners = || entry.tree["metadata"]["ownerReferences"].as_array().into_iter().flatten();
                gone.iter().any(|((_, kind, name), went)| {
                    (kind == "Namespace" && key.namespace() == Some(name.name()))
                        || (owners().any(|owner| owner["uid"] == went.tree["metadata"]["uid"])
                            && !owners().any(|owner| exists(&owner["uid"])))
                })
            };
            let doomed = self.objects.iter().filter(|(place, entry)| is_doomed(place, entry));
            doomed
                .map(|(place, _)| place.clone())
                .collect::<Vec<_>>()
                .iter()
                .for_each(|place| self.mark_deleted(place));
        }
    }
}

fn patched(mut tree: Value, how: PatchType, body: &Value) -> Result<Value> {
    let invalid = |cause: String| HostError::new(422, reason::INVALID, cause);
    if how == PatchType::Json {
        let operations: json_patch::Patch =
            serde_json::from_value(body.clone()).map_err(|error| invalid(error.to_string()))?;
        json_patch::patch(&mut tree, &operations).map_err(|error| invalid(error.to_string()))?;
    } else {
        json_patch::merge(&mut tree, body);
    }
    Ok(tree)
}

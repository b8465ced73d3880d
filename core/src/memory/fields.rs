//! Which manager owns which field, as server-side apply tracks it. A list counts as one field.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

use crate::{HostError, Result, json::object_at, reason};

type Path = Vec<String>;

const UNOWNED: [&[&str]; 6] = [
    &["apiVersion"],
    &["kind"],
    &["metadata", "name"],
    &["metadata", "namespace"],
    &["metadata", "uid"],
    &["metadata", "resourceVersion"],
];

/// By manager, and whether it wrote by apply.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Owners(BTreeMap<(String, bool), BTreeSet<Path>>);

fn leaves(tree: &Value) -> BTreeMap<Path, &Value> {
    let (mut found, mut pending) = (BTreeMap::new(), vec![(Path::new(), tree)]);
    while let Some((path, value)) = pending.pop() {
        match value {
            Value::Null => {}
            Value::Object(members) if !members.is_empty() => {
                pending.extend(
                    members.iter().map(|(key, inner)| ([&path[..], std::slice::from_ref(key)].concat(), inner)),
                );
            }
            _ if UNOWNED.iter().any(|unowned| path == *unowned) => {}
            _ => drop(found.insert(path, value)),
        }
    }
    found
}

fn remove(tree: &mut Map<String, Value>, path: &[String]) {
    let Some((first, rest)) = path.split_first() else { return };
    if let (Some(Value::Object(inner)), false) = (tree.get_mut(first), rest.is_empty()) {
        remove(inner, rest);
    }
    let emptied = |inner: &Value| inner.as_object().map_or(rest.is_empty(), Map::is_empty);
    if tree.get(first).is_some_and(emptied) {
        tree.remove(first);
    }
}

impl Owners {
    /// What `manager` applied before and leaves out now is removed, unless another owns it too.
    pub fn apply(&mut self, before: &Value, body: &Value, manager: &str, force: bool) -> Result<Value> {
        let (wanted, stored) = (leaves(body), leaves(before));
        let earlier = self.0.remove(&(manager.into(), true)).unwrap_or_default();
        for ((other, _), paths) in &mut self.0 {
            let disputed = |path: &Path| wanted.get(path).is_some_and(|value| stored.get(path) != Some(value));
            if let Some(path) = paths.iter().find(|path| disputed(path)).filter(|_| !force) {
                let message = format!("Apply failed with a conflict with {other:?}: .{}", path.join("."));
                return Err(HostError::new(409, reason::CONFLICT, message));
            }
            paths.retain(|path| !disputed(path));
        }
        let mut members = before.as_object().cloned().unwrap_or_default();
        let shared = |path: &Path| self.0.values().any(|paths| paths.contains(path));
        earlier
            .iter()
            .filter(|path| !wanted.contains_key(*path) && !shared(path))
            .for_each(|path| remove(&mut members, path));
        let mut after = members.into();
        json_patch::merge(&mut after, body);
        self.0.insert((manager.into(), true), wanted.into_keys().collect());
        Ok(after)
    }

    /// Any other write takes the fields that it changes.
    pub fn update(&mut self, before: &Value, after: &Value, manager: &str) {
        let (old, new) = (leaves(before), leaves(after));
        self.0.values_mut().for_each(|paths| paths.retain(|path| old.get(path) == new.get(path)));
        let changed = new.iter().filter(|(path, value)| old.get(*path) != Some(value)).map(|(path, _)| path.clone());
        self.0.entry((manager.into(), false)).or_default().extend(changed);
        self.0.retain(|_, paths| !paths.is_empty());
    }

    pub fn managed_fields(&self) -> Value {
        let entry = |((manager, applied), paths): (&(String, bool), &BTreeSet<Path>)| {
            let mut fields = Map::new();
            for path in paths {
                path.iter().fold(&mut fields, |inner, step| object_at(inner, &format!("f:{step}")));
            }
            json!({"manager": manager, "operation": if *applied { "Apply" } else { "Update" }, "fieldsV1": fields})
        };
        self.0.iter().map(entry).collect()
    }
}

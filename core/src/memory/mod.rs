//! An API server's store in memory, for unit tests. It knows no schemas: nothing is defaulted or validated.

mod fields;
mod write;

use std::collections::BTreeMap;

use fields::Owners;
use serde_json::Value;

use crate::{
    CLUSTER_SCOPED, HostError, Key, Kind, Object, ObjectRef, Result,
    backend::{Answer, Query},
    manifest::{Index, Manifest},
    names,
};

/// The group, the kind and the key: an object is the same in every version.
type Place = (String, String, Key);

#[derive(Clone, Default)]
pub struct Store {
    pub now_ms: u64,
    objects: BTreeMap<Place, Entry>,
    revision: u64,
    crds: Vec<Value>,
    indexes: Vec<Index>,
}

#[derive(Clone, Default, PartialEq)]
struct Entry {
    tree: Value,
    owners: Owners,
}

fn place(target: &ObjectRef) -> Place {
    (target.kind.group().into(), target.kind.name().into(), target.key())
}

impl Entry {
    fn whole(&self) -> Value {
        let mut tree = self.tree.clone();
        tree["metadata"]["managedFields"] = self.owners.managed_fields();
        tree
    }
}

impl Store {
    pub fn new(manifest: &Manifest, now_ms: u64) -> Self {
        let indexes = manifest.controllers.iter().flat_map(|controller| controller.indexes.clone()).collect();
        Self { now_ms, crds: manifest.crds.clone(), indexes, ..Self::default() }
    }

    pub fn is_namespaced(&self, kind: &Kind) -> bool {
        let stored = self.objects.iter().filter(|((_, kind, _), _)| kind == "CustomResourceDefinition");
        let mut crds = self.crds.iter().chain(stored.map(|(_, entry)| &entry.tree));
        match crds.find(|crd| crate::manifest::defines(crd, kind)) {
            Some(crd) => crd["spec"]["scope"] != "Cluster",
            None => !CLUSTER_SCOPED.contains(&kind.name()),
        }
    }

    /// With its `managedFields`; null if there is none.
    pub fn tree(&self, target: &ObjectRef) -> Value {
        self.objects.get(&place(target)).map(Entry::whole).unwrap_or_default()
    }

    pub fn all(&self, kind: &Kind) -> Result<Vec<Object>> {
        let of_kind = self.objects.iter().filter(|((group, name, _), _)| group == kind.group() && name == kind.name());
        of_kind.map(|(_, entry)| Object::from_tree(&entry.whole())).collect()
    }

    pub fn read(&self, query: &Query) -> Result<Answer> {
        let select = |keep: &dyn Fn(&Object) -> bool| {
            Ok(Answer::Objects(self.all(query.kind())?.into_iter().filter(keep).collect()))
        };
        match query {
            Query::Namespaced(kind) => Ok(Answer::Flag(self.is_namespaced(kind))),
            Query::Get { target, subresource, .. } => {
                write::check_subresource(subresource.as_deref())?;
                self.get(target).map(Answer::one)
            }
            Query::Refresh(target) => self.get(target).map(Answer::one),
            Query::Child(target) => {
                Ok(Answer::one(self.get(target)?.filter(|it| it.label(names::CONTROLLER_LABEL).is_some())))
            }
            Query::Children { parent_uid, .. } => {
                select(&|object| object.label(names::PARENT_UID_LABEL).as_ref() == Some(parent_uid))
            }
            Query::List { kind, filter, .. } => select(&filter.admits_by(kind, self.indexes.iter())?),
        }
    }

    fn get(&self, target: &ObjectRef) -> Result<Option<Object>> {
        self.objects.get(&place(target)).map(|entry| Object::from_tree(&entry.whole())).transpose()
    }
}

fn not_found(target: &ObjectRef) -> HostError {
    HostError::new(404, crate::reason::NOT_FOUND, format!("{target} does not exist"))
}

//! The one door between a run and the world.
//!
//! References that arrive here are checked and complete: a namespaced object has its namespace and
//! a cluster-scoped one has none. Recordings hold these types, so their serialised form must stay readable.

use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    HostError, Kind, Object, ObjectRef, Result,
    manifest::{Index, Watch},
    options::{IndexMatch, OwnerMatch, PatchType, Propagation},
    outbound::{HttpRequest, HttpResponse},
    selector::Selector,
};

#[async_trait]
pub trait Backend: Send + Sync {
    async fn read(&self, query: Query) -> Result<Answer>;
    /// The object as stored; none after a delete.
    async fn write(&self, write: Write) -> Result<Option<Object>>;
    async fn call(&self, call: Call) -> Result<Answer>;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Query {
    /// Whether the kind is namespaced.
    Namespaced(Kind),
    Get {
        target: ObjectRef,
        live: bool,
        subresource: Option<String>,
    },
    List {
        kind: Kind,
        filter: Filter,
        live: bool,
    },
    /// Looks among labelled children only, so finding nothing does not prove absence.
    Child(ObjectRef),
    /// The labelled objects of a kind that name this parent's UID.
    Children {
        kind: Kind,
        parent_uid: String,
        live: bool,
    },
    /// Reads from the server after a conflict, without subscribing.
    Refresh(ObjectRef),
}

impl Query {
    pub fn kind(&self) -> &Kind {
        match self {
            Self::Namespaced(kind) | Self::List { kind, .. } | Self::Children { kind, .. } => kind,
            Self::Get { target, .. } | Self::Child(target) | Self::Refresh(target) => &target.kind,
        }
    }
}

/// Which objects of a kind a list wants.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Filter {
    /// None for every namespace in scope.
    pub namespace: Option<String>,
    pub labels: Selector,
    pub index: Option<IndexMatch>,
    pub owner: Option<OwnerMatch>,
}

impl Filter {
    /// Everything but the index, which only the backend can evaluate.
    pub fn admits(&self, object: &Object) -> bool {
        self.namespace.as_deref().is_none_or(|wanted| object.key().namespace() == Some(wanted))
            && self.labels.matches_labels(object)
            && self.owner.as_ref().is_none_or(|owner| owner.matches(object))
    }

    /// All of it, for a backend that keeps no indexes and evaluates the declared ones.
    pub fn admits_by<'a>(
        &self,
        kind: &Kind,
        mut declared: impl Iterator<Item = &'a Index>,
    ) -> Result<impl Fn(&Object) -> bool> {
        let mut index = None;
        if let Some(IndexMatch { name, value }) = &self.index {
            let absent =
                || HostError::bad_request(format!("there is no index {name:?} on {kind}; declare it in `indexes`"));
            let found = declared.find(|index| index.name == *name && index.kind() == *kind).ok_or_else(absent)?;
            index = Some((found.field.clone(), value));
        }
        Ok(move |object: &Object| {
            self.admits(object)
                && index
                    .as_ref()
                    .is_none_or(|(field, value)| field.values(&object.parse().unwrap_or_default()).contains(value))
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Write {
    /// A create under a generated name has an empty name.
    pub target: ObjectRef,
    pub subresource: Option<String>,
    pub manager: String,
    pub verb: Verb,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Verb {
    Create(Value),
    Patch { how: PatchType, body: Value, force: bool },
    Delete { uid: Option<String>, propagation: Propagation },
}

impl Write {
    /// Whether the new version can hold nothing but this write, so that its echo is no news.
    pub fn is_guarded(&self) -> bool {
        match &self.verb {
            Verb::Create(_) => true,
            Verb::Patch { body, .. } => body["metadata"]["resourceVersion"].is_string(),
            Verb::Delete { .. } => false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Call {
    StartWatch(Watch),
    StopWatch(Watch),
    ActiveWatches,
    /// Lets a competing writer finish.
    Pause(Duration),
    /// A request to a system outside the cluster.
    Send(HttpRequest),
    /// A write that the server checks and answers, and does not store.
    Rehearse(Write),
}

#[derive(Clone, Debug)]
pub enum Answer {
    Flag(bool),
    Objects(Vec<Object>),
    Watches(Vec<Watch>),
    Response(HttpResponse),
}

impl Answer {
    pub fn one(object: Option<Object>) -> Self {
        Self::Objects(object.into_iter().collect())
    }

    pub fn is_true(&self) -> bool {
        matches!(self, Self::Flag(true))
    }

    pub fn objects(self) -> Vec<Object> {
        match self {
            Self::Objects(objects) => objects,
            _ => Vec::new(),
        }
    }
}

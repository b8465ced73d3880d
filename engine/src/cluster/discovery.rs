//! Which resource serves a kind. Each group-version is asked on its own, so that a dead aggregated
//! API affects only those who use it.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use http::Method;
use parking_lot::RwLock;
use tokio::sync::watch;
use trimtab_core::{HostError, Kind, Result};

use super::{Identity, Request};

/// How long "no such kind" is believed.
const ABSENCE_LIFE: Duration = Duration::from_secs(10);
/// Discovery lags a CRD's change, so for this long after one its answers are hardly believed at all.
const UNSETTLED_FOR: Duration = Duration::from_secs(5);
const UNSETTLED_LIFE: Duration = Duration::from_millis(50);
const MAX_GROUP_VERSIONS: usize = 4096;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Resource {
    pub kind: Kind,
    pub plural: String,
    pub namespaced: bool,
}

impl Resource {
    pub fn new(kind: Kind, plural: &str, namespaced: bool) -> Arc<Self> {
        Arc::new(Self { kind, plural: plural.into(), namespaced })
    }

    pub fn crds() -> Arc<Self> {
        Self::new(Kind::new("apiextensions.k8s.io/v1", "CustomResourceDefinition"), "customresourcedefinitions", false)
    }

    /// `deployments.apps`, which is also the name of a custom resource's CRD.
    pub fn full_name(&self) -> String {
        match self.kind.group() {
            "" => self.plural.clone(),
            group => format!("{}.{group}", self.plural),
        }
    }
}

/// A resource with its short names.
type Entry = (Arc<Resource>, Vec<String>);

struct Served {
    resources: Vec<Entry>,
    asked: Instant,
}

#[derive(Default)]
pub(crate) struct Discovery {
    served: RwLock<HashMap<String, Served>>,
    /// When a CRD of each group last changed.
    changed: RwLock<HashMap<String, Instant>>,
    /// Kinds that an embedding program feeds itself.
    supplied: RwLock<HashMap<Kind, Arc<Resource>>>,
    changes: watch::Sender<()>,
}

impl Discovery {
    pub async fn resolve(&self, asker: &Identity, kind: &Kind) -> Result<Arc<Resource>> {
        let find = |entries: &[Entry]| entries.iter().map(|entry| &entry.0).find(|it| it.kind == *kind).cloned();
        if let Some(supplied) = self.supplied.read().get(kind) {
            return Ok(supplied.clone());
        }
        let changed = self.last_change(kind.group());
        if let Some(served) = self.served.read().get(kind.api_version()) {
            let unsettled = changed.is_some_and(|changed| served.asked < changed + UNSETTLED_FOR);
            match find(&served.resources) {
                Some(resource) => return Ok(resource),
                None if served.asked.elapsed() < if unsettled { UNSETTLED_LIFE } else { ABSENCE_LIFE } => {
                    return Err(HostError::unknown_kind(kind));
                }
                None => {}
            }
        }
        kind.validate()?;
        let asked = Instant::now();
        let resources = fetch(asker, kind).await?;
        let found = find(&resources);
        let mut served = self.served.write();
        if served.len() >= MAX_GROUP_VERSIONS {
            served.retain(|_, served| !served.resources.is_empty());
        }
        if self.last_change(kind.group()) == changed {
            served.insert(kind.api_version().into(), Served { resources, asked });
        }
        found.ok_or_else(|| HostError::unknown_kind(kind))
    }

    /// For a resource named as RBAC names it. One that is not served counts as namespaced.
    pub async fn is_namespaced(asker: &Identity, group: &str, plural: &str) -> bool {
        let mut listing = serde_json::json!({"versions": [{"groupVersion": "v1"}]});
        if !group.is_empty() {
            listing = asker.json(Request::new(Method::GET, "/apis").segment(group)).await.unwrap_or_default();
        }
        for version in listing["versions"].as_array().into_iter().flatten().filter_map(|it| it["groupVersion"].as_str())
        {
            let resources = fetch(asker, &Kind::new(version, "")).await.unwrap_or_default();
            if let Some((resource, _)) = resources.iter().find(|(resource, _)| resource.plural == plural) {
                return resource.namespaced;
            }
        }
        true
    }

    /// Whether `typed` is one of the ways in which kubectl names a resource that was just resolved.
    pub fn names(&self, typed: &str, resource: &Resource) -> bool {
        let (name, group) = typed.split_once('.').unwrap_or((typed, resource.kind.group()));
        let served = self.served.read();
        let entries = served.get(resource.kind.api_version()).into_iter().flat_map(|served| &served.resources);
        let short = entries.filter(|(it, _)| it.kind == resource.kind).flat_map(|(_, short)| short);
        let mut own = short.map(String::as_str).chain([resource.kind.name(), &resource.plural]);
        group == resource.kind.group() && own.any(|own| own.eq_ignore_ascii_case(name))
    }

    pub fn supply(&self, resource: Arc<Resource>) {
        self.supplied.write().insert(resource.kind.clone(), resource);
    }

    /// Forgets a group, because one of its kinds has come, gone or changed.
    pub fn invalidate(&self, group: &str) {
        self.changed.write().insert(group.into(), Instant::now());
        self.served.write().retain(|version, _| version.split_once('/').map_or("", |(group, _)| group) != group);
        self.changes.send_replace(());
    }

    pub fn last_change(&self, group: &str) -> Option<Instant> {
        self.changed.read().get(group).copied()
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }
}

async fn fetch(asker: &Identity, kind: &Kind) -> Result<Vec<Entry>> {
    let root = Request::new(Method::GET, if kind.group().is_empty() { "/api" } else { "/apis" });
    let listing = match asker.json(root.segment(kind.group()).segment(kind.version())).await {
        Err(error) if error.code == 404 => return Ok(Vec::new()),
        listing => listing?,
    };
    let resource = |entry: &serde_json::Value| {
        let plural = entry["name"].as_str().filter(|name| !name.contains(['/', '.']))?;
        let kind = Kind::new(kind.api_version(), entry["kind"].as_str()?);
        let short_names = serde_json::from_value(entry["shortNames"].clone()).unwrap_or_default();
        Some((Resource::new(kind, plural, entry["namespaced"] == true), short_names))
    };
    Ok(listing["resources"].as_array().into_iter().flatten().filter_map(resource).collect())
}

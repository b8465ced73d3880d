//! A backend with no caches and no subscriptions: every read goes to the API server. It serves runs
//! that no queue will repeat, such as webhooks and dry runs.

use std::{collections::HashMap, sync::Arc};

use async_trait::async_trait;
use trimtab_core::{
    Backend, HostError, Key, Kind, Object, ObjectRef, Result,
    backend::{Answer, Call, Filter, Query, Verb, Write},
    limits,
    manifest::ControllerManifest,
    names, reason,
    selector::Selector,
};

use super::Scope;
use crate::{
    cluster::{Discovery, Identity, Request, Resource},
    outside::Egress,
};

/// One kind's children, by their parent's UID.
type Families = HashMap<String, Vec<Object>>;
type Snapshot = tokio::sync::Mutex<HashMap<Kind, Families>>;

#[derive(Clone)]
pub(crate) struct Direct {
    identity: Arc<Identity>,
    discovery: Arc<Discovery>,
    scope: Scope,
    egress: Egress,
    controllers: Arc<[ControllerManifest]>,
    /// The controller's label, and its children as they were when each kind was first asked for.
    snapshot: Option<Arc<(String, Snapshot)>>,
    /// The namespace of the object that the run is for.
    home: Option<String>,
}

impl Direct {
    pub fn new(
        identity: Arc<Identity>,
        discovery: Arc<Discovery>,
        scope: Scope,
        egress: Egress,
        controllers: &[ControllerManifest],
    ) -> Self {
        Self { identity, discovery, scope, egress, controllers: controllers.into(), snapshot: None, home: None }
    }

    /// Lists each kind of child once for all parents. The server scans the kind for every list by label.
    pub(super) fn with_snapshot(&self, controller_label: &str) -> Self {
        Self { snapshot: Some(Arc::new((controller_label.into(), Default::default()))), ..self.clone() }
    }

    pub fn for_object(&self, key: &Key) -> Arc<Self> {
        Arc::new(Self { home: key.namespace().map(Into::into), ..self.clone() })
    }

    /// The objects of a controller's own kind within the scope; none if the kind is not served.
    pub async fn subjects(&self, kind: &Kind) -> Result<Vec<Object>> {
        match self.select(kind, None, &self.scope.labels, usize::MAX, |_| true).await {
            Err(error) if error.is(reason::UNKNOWN_KIND) => Ok(Vec::new()),
            found => found,
        }
    }

    async fn resolve(&self, kind: &Kind) -> Result<Arc<Resource>> {
        self.discovery.resolve(&self.identity, kind).await
    }

    async fn get(&self, target: &ObjectRef, subresource: Option<&str>) -> Result<Answer> {
        self.identity.get(&*self.resolve(&target.kind).await?, &target.key(), subresource).await.map(Answer::one)
    }

    async fn select(
        &self,
        kind: &Kind,
        namespace: Option<&str>,
        labels: &Selector,
        budget: usize,
        keep: impl Fn(&Object) -> bool + Send + Sync,
    ) -> Result<Vec<Object>> {
        let resource = self.resolve(kind).await?;
        let spans = if namespace.is_some() { vec![namespace] } else { self.scope.spans(resource.namespaced) };
        self.identity.select(&resource, &spans, labels, budget, keep).await
    }

    async fn list(&self, kind: &Kind, filter: &Filter) -> Result<Vec<Object>> {
        let admits = filter.admits_by(kind, self.controllers.iter().flat_map(|it| &it.indexes))?;
        self.select(kind, filter.namespace.as_deref(), &filter.labels, limits::REPLY_BYTES, admits).await
    }

    async fn children(&self, kind: &Kind, parent_uid: &str) -> Result<Vec<Object>> {
        let labelled = async |namespace: Option<&str>, label: &str, value: &str| {
            let labels = format!("{label}={value}").parse().map_err(HostError::bad_request)?;
            self.select(kind, namespace, &labels, usize::MAX, |_| true).await
        };
        let everywhere = async {
            let Some((label, kinds)) = self.snapshot.as_deref() else {
                return labelled(None, names::PARENT_UID_LABEL, parent_uid).await;
            };
            let mut kinds = kinds.lock().await;
            if !kinds.contains_key(kind) {
                let mut families = Families::new();
                for child in labelled(None, names::CONTROLLER_LABEL, label).await? {
                    families.entry(child.label(names::PARENT_UID_LABEL).unwrap_or_default()).or_default().push(child);
                }
                kinds.insert(kind.clone(), families);
            }
            Ok(kinds.get(kind).and_then(|families| families.get(parent_uid)).cloned().unwrap_or_default())
        };
        match everywhere.await {
            Err(error) if error.code == 403 && self.home.is_some() => {
                labelled(self.home.as_deref(), names::PARENT_UID_LABEL, parent_uid).await
            }
            found => found,
        }
    }

    async fn check_may_watch(&self, kind: &Kind) -> Result<()> {
        let resource = self.resolve(kind).await?;
        for span in self.scope.spans(resource.namespaced) {
            if !self.identity.may_watch(&resource, span).await? {
                return Err(HostError::new(
                    403,
                    reason::FORBIDDEN,
                    format!("it may not list and watch {}", resource.full_name()),
                ));
            }
        }
        Ok(())
    }

    async fn send(&self, write: &Write, dry_run: &str) -> Result<Option<Object>> {
        let resource = self.resolve(&write.target.kind).await?;
        let mut request = Request::write(&resource, write).query("dryRun", dry_run);
        if let (Verb::Delete { uid, propagation }, false) = (&write.verb, dry_run.is_empty()) {
            // The server ignores a delete's query if it has a body.
            let options = serde_json::json!({"dryRun": [dry_run], "propagationPolicy": propagation, "preconditions": {"uid": uid}});
            request = request.body(&options);
        }
        let reply = Object::from_json(&self.identity.send(request).await?, &resource.kind)?;
        Ok((!matches!(write.verb, Verb::Delete { .. })).then_some(reply))
    }
}

#[async_trait]
impl Backend for Direct {
    async fn read(&self, query: Query) -> Result<Answer> {
        match query {
            Query::Namespaced(kind) => Ok(Answer::Flag(self.resolve(&kind).await?.namespaced)),
            Query::Get { target, subresource, .. } => self.get(&target, subresource.as_deref()).await,
            Query::Child(target) => {
                self.scope.admit(&target)?;
                self.get(&target, None).await
            }
            Query::Refresh(target) => self.get(&target, None).await,
            Query::List { kind, filter, .. } => self.list(&kind, &filter).await.map(Answer::Objects),
            Query::Children { kind, parent_uid, .. } => self.children(&kind, &parent_uid).await.map(Answer::Objects),
        }
    }

    async fn write(&self, write: Write) -> Result<Option<Object>> {
        self.send(&write, "").await
    }

    async fn call(&self, call: Call) -> Result<Answer> {
        Ok(match call {
            Call::StartWatch(watch) => self.check_may_watch(&watch.kind()).await.map(|()| Answer::Flag(true))?,
            Call::StopWatch(_) => Answer::Flag(false),
            Call::ActiveWatches => Answer::Watches(self.controllers.iter().flat_map(|it| it.watches.clone()).collect()),
            Call::Pause(duration) => {
                tokio::time::sleep(duration).await;
                Answer::Flag(true)
            }
            Call::Send(request) => Answer::Response(self.egress.send(request).await?),
            Call::Rehearse(write) => Answer::one(self.send(&write, "All").await?),
        })
    }
}

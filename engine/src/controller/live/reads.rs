//! Which cache answers each kind of read, and when the server does instead.

use std::sync::Arc;

use trimtab_core::{
    HostError, Key, Kind, Object, ObjectRef, Result, backend::Filter, limits, names, selector::Selector,
};

use super::Live;
use crate::{
    cache::{Index, Interest},
    cluster::Resource,
    controller::{
        tap::{Role, Shape, Tap},
        watch_set::Obstacle,
    },
};

impl Live {
    pub(super) async fn get(
        &self,
        target: &ObjectRef,
        live: bool,
        subresource: Option<&str>,
    ) -> Result<Option<Object>> {
        let (resource, key) = (self.resolve(&target.kind).await?, target.key());
        let taps = &self.controller.taps;
        let has_it = |tap: &Arc<Tap>| tap.ready().is_some_and(|informer| informer.store().get(&key).is_some());
        let open = taps.covering(&resource, key.namespace(), &Shape::everything());
        let tap = match open.or_else(|| taps.covering(&resource, key.namespace(), &Shape::Children).filter(has_it)) {
            Some(tap) => Some(tap),
            None if self.is_supplied(&resource) => self.tap(&resource, key.namespace(), &Shape::everything()).await?,
            None => self.tap(&resource, key.namespace(), &Shape::Stamps).await?,
        };
        if let Some(tap) = &tap {
            self.subscribe(tap, Interest::Name(key.clone()), None)?;
            // Until a first list is in, the server answers, and the list's arrival wakes the object.
            if let Ok(informer) = self.filled(tap).await
                && !live
                && subresource.is_none()
            {
                let cached = informer.store().get(&key).cloned();
                match (cached, &tap.shape) {
                    (Some(stamp), Shape::Stamps) => {
                        if let Some(body) = tap.body(&stamp) {
                            return Ok(Some(body));
                        }
                    }
                    (None, _) if tap.shape == Shape::Children || informer.has_ended() => {}
                    (cached, _) => return Ok(cached),
                }
            }
        }
        if subresource.is_some() {
            return self.request(self.plan.identity.get(&resource, &key, subresource)).await;
        }
        let found = self.fetch(&resource, &key).await?;
        // Who asks the server now will ask it next time too.
        found.iter().filter(|_| !live).for_each(|object| self.hold_body(&resource, object));
        Ok(found)
    }

    pub(super) async fn list(&self, kind: &Kind, filter: Filter, live: bool) -> Result<Vec<Object>> {
        let resource = self.resolve(kind).await?;
        let index = filter.index.as_ref().map(|wanted| self.index(kind, &wanted.name)).transpose()?;
        let (filter, live) = (Arc::new(filter), live && !self.is_supplied(&resource));
        let spans = match &filter.namespace {
            Some(namespace) => vec![Some(namespace.as_str())],
            None => self.plan.spec.scope.spans(resource.namespaced),
        };
        let mut found = Vec::new();
        for namespace in spans {
            let tap = self.tap(&resource, namespace, &Shape::everything()).await?;
            if let Some(tap) = &tap {
                self.subscribe(tap, Interest::Selection(filter.clone()), index.as_ref())?;
                match self.filled(tap).await {
                    Ok(informer) if !live => {
                        found.extend(informer.select(namespace, &filter, index.as_ref())?);
                        continue;
                    }
                    Err(error) if !live => return Err(error),
                    _ => {}
                }
            }
            let in_index = |object: &Object| {
                index
                    .as_ref()
                    .zip(filter.index.as_ref())
                    .is_none_or(|(index, wanted)| index.values(object).contains(&wanted.value))
            };
            found.extend(
                self.list_live(&resource, namespace, &filter.labels, |object| {
                    filter.admits(object) && in_index(object)
                })
                .await?,
            );
        }
        Ok(found)
    }

    async fn list_live(
        &self,
        resource: &Resource,
        namespace: Option<&str>,
        labels: &Selector,
        keep: impl Fn(&Object) -> bool + Send + Sync,
    ) -> Result<Vec<Object>> {
        let spans = [namespace];
        let found =
            self.request(self.plan.identity.select(resource, &spans, labels, limits::REPLY_BYTES, keep)).await?;
        found.iter().for_each(|object| self.enter(resource, object));
        Ok(found)
    }

    fn index(&self, kind: &Kind, name: &str) -> Result<Index> {
        let id = (kind.clone(), name.to_owned());
        let found =
            self.plan.indexes.get(&id).cloned().or_else(|| self.controller.hub.indexes.read().get(&id).cloned());
        found.ok_or_else(|| {
            HostError::bad_request(format!("there is no index {name:?} on {kind}; declare it in `indexes`"))
        })
    }

    /// The tap on a kind's children in one namespace, kept alive for this object.
    async fn children_tap(&self, resource: &Arc<Resource>, namespace: Option<&str>) -> Result<Option<Arc<Tap>>> {
        let tap = self.tap(resource, namespace, &Shape::Children).await?;
        if let Some(tap) = tap.as_ref().filter(|tap| !tap.roles.read_recursive().contains(&Role::Children)) {
            self.subscribe(tap, Interest::Presence, None)?;
        }
        Ok(tap)
    }

    pub(super) async fn child(&self, target: &ObjectRef) -> Result<Option<Object>> {
        let (resource, key) = (self.resolve(&target.kind).await?, target.key());
        let scope = &self.plan.spec.scope;
        scope.admit(target)?;
        let tap = self.children_tap(&resource, key.namespace()).await?;
        // Only a list across the scope could find such a child again, to prune it or clean it up.
        let elsewhere = resource.namespaced && key.namespace() != self.reader.as_ref().and_then(Key::namespace);
        if elsewhere && scope.namespaces.is_empty() && tap.as_ref().is_none_or(|tap| tap.view.namespace.is_some()) {
            self.block_on(Obstacle::Denied(resource.clone(), None))?;
            return Err(self.controller.taps.denial(&resource, None));
        }
        match &tap {
            Some(tap) => Ok(self.filled(tap).await?.store().get(&key).cloned()),
            None => self.fetch(&resource, &key).await,
        }
    }

    pub(super) async fn children(&self, kind: &Kind, parent_uid: &str, live: bool) -> Result<Vec<Object>> {
        let resource = self.resolve(kind).await?;
        let own = self.reader.as_ref().and_then(Key::namespace).filter(|_| resource.namespaced);
        let mut found = Vec::new();
        for span in self.plan.spec.scope.spans(resource.namespaced) {
            // This tries the whole cluster first, and then the parent's namespace.
            let namespace = span.or(own);
            found.extend(match self.children_tap(&resource, namespace).await? {
                Some(tap) if !live => self.filled(&tap).await?.indexed(&Index::parent_uid(), parent_uid)?,
                tap => {
                    let namespace = if tap.is_some_and(|tap| tap.view.namespace.is_none()) { None } else { namespace };
                    let labels =
                        format!("{}={parent_uid}", names::PARENT_UID_LABEL).parse().map_err(HostError::bad_request)?;
                    self.list_live(&resource, namespace, &labels, |_| true).await?
                }
            });
        }
        Ok(found)
    }
}

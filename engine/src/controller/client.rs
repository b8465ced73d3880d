//! Reading the shared caches from outside any run.

use std::sync::{Arc, Weak};

use trimtab_core::{HostError, Kind, Object, ObjectRef, Result, backend::Filter, options::ListOptions};

use super::{
    Hub,
    running::Controller,
    tap::{Listener, Shape, Tap},
    watch_set::WatchSet,
};

/// Reads from the engine's informers, as the engine's own identity. A read of a kind starts an
/// informer for all of it, which runs until [`Engine::remove_informer`](super::Engine::remove_informer).
#[derive(Clone)]
pub struct CachedClient(Arc<WatchSet>);

impl CachedClient {
    pub(super) fn new(hub: &Arc<Hub>) -> Self {
        Self(WatchSet::new(hub, "", hub.identity.clone(), Weak::<Controller>::new() as Weak<dyn Listener>))
    }

    /// One object, or none if it does not exist.
    pub async fn get(&self, target: &ObjectRef) -> Result<Option<Object>> {
        let tap = self.tap(&target.kind, target.namespace.as_deref()).await?;
        if tap.view.resource.namespaced && target.namespace.is_none() {
            return Err(HostError::bad_request(format!("{} is namespaced; name a namespace", target.kind)));
        }
        let key =
            trimtab_core::Key::new(target.namespace.as_deref().filter(|_| tap.view.resource.namespaced), &target.name);
        Ok(tap.wait_ready().await?.store().get(&key).cloned())
    }

    /// Objects sorted by namespace and name; of every namespace, unless the options name one.
    pub async fn list(&self, kind: &Kind, options: ListOptions) -> Result<Vec<Object>> {
        if options.live {
            return Err(HostError::bad_request("the cached client cannot read live; use Engine::uncached"));
        }
        let registered = |name: &str| {
            let index = self.0.hub.indexes.read().get(&(kind.clone(), name.to_owned())).cloned();
            index.ok_or_else(|| {
                HostError::bad_request(format!("there is no index {name:?} on {kind}; call Engine::add_index"))
            })
        };
        let index = options.index.as_ref().map(|wanted| registered(&wanted.name)).transpose()?;
        let tap = self.tap(kind, options.namespace.as_deref()).await?;
        let filter = Filter {
            namespace: options.namespace.filter(|_| tap.view.resource.namespaced),
            labels: options.label_selector.parse().map_err(HostError::bad_request)?,
            index: options.index,
            owner: options.owner,
        };
        tap.wait_ready().await?.select(filter.namespace.as_deref(), &filter, index.as_ref())
    }

    pub(super) async fn tap(&self, kind: &Kind, namespace: Option<&str>) -> Result<Arc<Tap>> {
        namespace.map(trimtab_core::check_namespace).transpose()?;
        let resource = self.0.resolve(kind).await?;
        let namespace = namespace.filter(|_| resource.namespaced);
        for span in [None, namespace] {
            if let Some(tap) = self.0.open(&resource, span, &Shape::everything()).await? {
                return Ok(tap);
            }
        }
        Err(self.0.denial(&resource, namespace))
    }
}

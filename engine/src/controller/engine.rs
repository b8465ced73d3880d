//! The public face of the engine.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering},
};

use futures::Stream;
use parking_lot::Mutex;
use tokio::sync::{broadcast::error::RecvError, watch};
use trimtab_core::{Key, Kind, Object, manifest::Watch};

use super::{
    CachedClient, ControllerSpec, EngineOptions, Error, Health, Hub, Notification, lifecycle::Tasks, plan::Plan,
    running::Controller,
};
use crate::{cache::Index, queue::Priority};

/// Hosts controllers over shared caches. Clones are handles on the same engine, and every method
/// may be called at any time, from inside a reconcile too.
#[derive(Clone)]
pub struct Engine(pub(super) Arc<Inner>);

pub(super) struct Inner {
    pub hub: Arc<Hub>,
    pub tasks: Tasks,
    controllers: Mutex<HashMap<String, Arc<Controller>>>,
    cached: CachedClient,
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.controllers.get_mut().values().for_each(|controller| controller.halt(None));
        self.hub.closed.cancel();
    }
}

impl Engine {
    /// Must be called inside a Tokio runtime. The cluster need not be reachable yet.
    pub fn new(config: kube::Config, options: EngineOptions) -> Result<Self, Error> {
        let hub = Hub::new(config, options)?;
        Ok(Self(Arc::new(Inner {
            cached: CachedClient::new(&hub),
            hub,
            tasks: Tasks::default(),
            controllers: Mutex::default(),
        })))
    }

    /// Returns at once. The controller fills its caches now, and its workers begin when
    /// [`Engine::run`] says so. If one of that name is running, nothing changes.
    pub fn start(&self, spec: ControllerSpec) -> Result<(), Error> {
        let mut controllers = self.0.controllers.lock();
        controllers.retain(|_, controller| !controller.stop.is_cancelled());
        if !controllers.contains_key(&spec.name) {
            let plan = Plan::new(&self.0.hub, spec, None)?;
            controllers.insert(plan.spec.name.clone(), Controller::spawn(&self.0.hub, plan));
        }
        Ok(())
    }

    /// Gives a running controller new code and settings, and wakes all its objects. Its queue,
    /// back-off, caches and subscriptions stay.
    pub fn update(&self, spec: ControllerSpec) -> Result<(), Error> {
        let controller = self.controller(&spec.name)?;
        controller.replace_plan(Plan::new(&self.0.hub, spec, Some(&controller.plan()))?);
        Ok(())
    }

    /// Cancels the controller's runs, without waiting for them, and stops its watches.
    pub fn stop(&self, name: &str) {
        let removed = self.0.controllers.lock().remove(name);
        removed.iter().for_each(|controller| controller.halt(None));
    }

    /// True from [`Engine::start`] until it is stopped or fails, also before leadership.
    pub fn is_running(&self, name: &str) -> bool {
        self.controller(name).is_ok()
    }

    /// Starts watches that last until they are stopped, or their informer is removed. One that is
    /// there already is left as it is. Ends at the first error, keeping the earlier ones.
    pub async fn start_watches(&self, name: &str, watches: &[Watch]) -> Result<(), Error> {
        let controller = self.controller(name)?;
        for watch in watches {
            controller.plan().setup.manifest.validate_watch(watch).map_err(Error::Invalid)?;
            controller.start_watch(watch, None).await?;
        }
        Ok(())
    }

    /// Stops started watches, matched by name and kind, and says how many there were.
    pub async fn stop_watches(&self, name: &str, watches: &[Watch]) -> Result<usize, Error> {
        Ok(self.controller(name)?.stop_watches(|started| watches.iter().any(|watch| watch.is(started))).await)
    }

    /// A controller's declared and started watches.
    pub fn watches(&self, name: &str) -> Result<Vec<Watch>, Error> {
        Ok(self.controller(name)?.watches())
    }

    /// The kinds that have an informer.
    pub fn active_informers(&self) -> Vec<Kind> {
        self.0.hub.cache.kinds()
    }

    /// Stops a kind's informers and ends the started watches on it. A declared watch, or the next
    /// read, starts a new one.
    pub fn remove_informer(&self, kind: &Kind) {
        self.controllers().iter().for_each(|controller| controller.end_watches_of(kind));
        self.0.hub.cache.end_where(|informer| informer.view.resource.kind == *kind);
    }

    /// Adds an index that runs and the cached client can list by. It covers what is cached already.
    /// `values` must be quick, and must not call the engine.
    pub async fn add_index(
        &self,
        kind: &Kind,
        name: &str,
        values: impl Fn(&Object) -> Vec<String> + Send + Sync + 'static,
    ) -> Result<(), Error> {
        self.0.cached.tap(kind, None).await?;
        match self.0.hub.indexes.write().entry((kind.clone(), name.into())) {
            std::collections::hash_map::Entry::Occupied(_) => {
                Err(Error::Invalid(format!("{kind} has an index {name:?} already")))
            }
            std::collections::hash_map::Entry::Vacant(free) => {
                free.insert(Index::custom(name, values));
                Ok(())
            }
        }
    }

    /// Wakes an object, for an event from outside the cluster.
    pub fn enqueue(&self, name: &str, key: &Key) -> Result<(), Error> {
        self.controller(name)?.wake(key, Priority::Change, None, super::Cause::Requested);
        Ok(())
    }

    /// A client that reads the shared caches.
    pub fn cached(&self) -> CachedClient {
        self.0.cached.clone()
    }

    /// A client that goes to the API server, as the engine's own identity.
    pub fn uncached(&self) -> kube::Client {
        self.0.hub.identity.api.client.clone()
    }

    /// Returns when this replica leads. Without an election, that is when [`Engine::run`] has
    /// synced the caches.
    pub async fn elected(&self) {
        self.0.hub.leadership.elected.subscribe().wait_for(|elected| *elected).await.ok();
    }

    /// What happens from now on. A reader that falls 1024 behind misses the oldest.
    pub fn notifications(&self) -> impl Stream<Item = Notification> + Send + Unpin + use<> {
        Box::pin(futures::stream::unfold(self.0.hub.notifications.subscribe(), |mut receiver| async {
            loop {
                match receiver.recv().await {
                    Ok(notification) => return Some((notification, receiver)),
                    Err(RecvError::Lagged(_)) => {}
                    Err(RecvError::Closed) => return None,
                }
            }
        }))
    }
}

impl Engine {
    pub(crate) fn hub(&self) -> &Arc<Hub> {
        &self.0.hub
    }

    pub(crate) fn health(&self, name: &str) -> Option<watch::Receiver<Health>> {
        Some(self.controller(name).ok()?.health.subscribe())
    }

    /// Whether the controller was forbidden anything since this was last asked.
    pub(crate) fn take_denial(&self, name: &str) -> bool {
        self.controller(name).is_ok_and(|controller| controller.denied.swap(false, Ordering::Relaxed))
    }

    /// Lets a controller whose rights have come back try everything again at once.
    pub(crate) fn rights_restored(&self, name: &str) {
        if let Ok(controller) = self.controller(name) {
            controller.plan().identity.forget_denials();
            controller.wake_all_soon();
        }
    }

    pub(super) fn controllers(&self) -> Vec<Arc<Controller>> {
        self.0.controllers.lock().values().cloned().collect()
    }

    fn controller(&self, name: &str) -> Result<Arc<Controller>, Error> {
        let found = self.0.controllers.lock().get(name).filter(|controller| !controller.stop.is_cancelled()).cloned();
        found.ok_or_else(|| Error::NotRunning(name.into()))
    }
}

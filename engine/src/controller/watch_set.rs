//! One controller's taps. A tap exists only while the controller's own access review allows it, so
//! this is where a shared cache is kept from granting anything.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::{Mutex, RwLock};
use trimtab_core::{HostError, Key, Kind, ObjectRef, Result, reason, selector::Selector};

use super::{
    Hub,
    tap::{Listener, Role, Shape, Tap},
};
use crate::cluster::{Identity, Resource};

/// Informers that one controller may use.
const MAX_TAPS: usize = 512;
/// Distinct things that one controller's objects may be waiting to be allowed or installed.
const MAX_OBSTACLES: usize = 512;
const MAX_SCOPE_NAMESPACES: usize = 100;

/// The part of the cluster that a controller works in.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Scope {
    /// Sorted. Empty is every namespace.
    pub namespaces: Vec<String>,
    /// Applies to the controller's own kind alone.
    pub labels: Selector,
}

impl Scope {
    pub fn new(namespaces: impl IntoIterator<Item = String>, labels: Selector) -> Self {
        Self {
            namespaces: namespaces.into_iter().collect::<std::collections::BTreeSet<_>>().into_iter().collect(),
            labels,
        }
    }

    pub fn validate(&self) -> Result<(), String> {
        if self.namespaces.len() > MAX_SCOPE_NAMESPACES {
            return Err(format!("a scope may list {MAX_SCOPE_NAMESPACES} namespaces"));
        }
        self.namespaces.iter().try_for_each(|name| trimtab_core::check_namespace(name)).map_err(|error| error.message)
    }

    pub fn includes(&self, namespace: Option<&str>) -> bool {
        self.namespaces.is_empty() || namespace.is_none_or(|name| self.namespaces.iter().any(|own| own == name))
    }

    /// Refuses a child that the controller could never find again.
    pub(super) fn admit(&self, child: &ObjectRef) -> Result<()> {
        if self.includes(child.namespace.as_deref()) {
            return Ok(());
        }
        Err(HostError::new(403, reason::ACCESS_DENIED, format!("{child} is outside the controller's scope")))
    }

    /// Where a whole kind is listed; none is the whole cluster.
    pub fn spans(&self, namespaced: bool) -> Vec<Option<&str>> {
        if namespaced && !self.namespaces.is_empty() {
            self.namespaces.iter().map(|name| Some(name.as_str())).collect()
        } else {
            vec![None]
        }
    }
}

/// Why a run could not subscribe to something. Its end wakes the object.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Obstacle {
    Absent(Kind),
    Denied(Arc<Resource>, Option<String>),
}

pub(super) struct WatchSet {
    pub hub: Arc<Hub>,
    pub listener: Weak<dyn Listener>,
    name: String,
    identity: RwLock<Arc<Identity>>,
    taps: RwLock<Vec<Arc<Tap>>>,
    blocked: Mutex<HashMap<Obstacle, HashSet<Key>>>,
}

impl WatchSet {
    pub fn new(hub: &Arc<Hub>, name: &str, identity: Arc<Identity>, listener: Weak<dyn Listener>) -> Arc<Self> {
        let (taps, blocked) = Default::default();
        Arc::new(Self { hub: hub.clone(), listener, name: name.into(), identity: RwLock::new(identity), taps, blocked })
    }

    pub fn identity(&self) -> Arc<Identity> {
        self.identity.read().clone()
    }

    /// What the old identity was allowed says nothing of the new one.
    pub fn set_identity(&self, identity: &Arc<Identity>) {
        if !Arc::ptr_eq(&std::mem::replace(&mut *self.identity.write(), identity.clone()), identity) {
            self.lose(|_| true);
        }
    }

    pub async fn resolve(&self, kind: &Kind) -> Result<Arc<Resource>> {
        self.hub.cache.discovery.resolve(&self.identity(), kind).await
    }

    pub fn find(&self, picks: impl Fn(&Tap) -> bool) -> Option<Arc<Tap>> {
        self.taps.read_recursive().iter().find(|tap| picks(tap)).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Tap>> {
        self.taps.read_recursive().clone()
    }

    /// A tap that is there already and sees `namespace`.
    pub fn covering(&self, resource: &Resource, namespace: Option<&str>, shape: &Shape) -> Option<Arc<Tap>> {
        self.find(|tap| *tap.view.resource == *resource && tap.view.covers(namespace) && tap.shape == *shape)
            .inspect(|tap| tap.touch())
    }

    /// The tap for exactly this namespace, or for all. None if the identity may not list and watch there.
    pub async fn open(
        self: &Arc<Self>,
        resource: &Arc<Resource>,
        namespace: Option<&str>,
        shape: &Shape,
    ) -> Result<Option<Arc<Tap>>> {
        let is_it = |tap: &Tap| {
            tap.view.resource == *resource && tap.view.namespace.as_deref() == namespace && tap.shape == *shape
        };
        if let Some(tap) = self.find(is_it) {
            tap.touch();
            return Ok(Some(tap));
        }
        let identity = self.identity();
        if !self.allows(&identity, resource, namespace).await? {
            return Ok(None);
        }
        if self.taps.read_recursive().len() >= MAX_TAPS {
            return Err(HostError::limit(format!(
                "a controller may use {MAX_TAPS} informers; read fewer kinds, namespaces or selectors"
            )));
        }
        // Joined outside our lock, which the informer's fan-out takes while it holds its own.
        let joined = Tap::join(self, shape.clone(), shape.view(resource, namespace))?;
        let tap = {
            let mut taps = self.taps.write();
            taps.iter().find(|tap| is_it(tap)).cloned().unwrap_or_else(|| {
                taps.push(joined.clone());
                joined
            })
        };
        if tap.has_ended() || !Arc::ptr_eq(&identity, &self.identity()) {
            self.lose(|other| std::ptr::eq(other, &*tap));
            return Err(tap.obstacle());
        }
        Ok(Some(tap))
    }

    /// Taps that together see a kind within the scope.
    pub async fn across(
        self: &Arc<Self>,
        scope: &Scope,
        resource: &Arc<Resource>,
        shape: &Shape,
    ) -> Result<Vec<Arc<Tap>>> {
        let mut taps = Vec::new();
        for namespace in scope.spans(resource.namespaced) {
            taps.push(self.open(resource, namespace, shape).await?.ok_or_else(|| self.denial(resource, namespace))?);
        }
        Ok(taps)
    }

    pub fn denial(&self, resource: &Resource, namespace: Option<&str>) -> HostError {
        let identity = self.identity();
        let place = namespace.map_or_else(|| "across the cluster".into(), |name| format!("in the namespace {name}"));
        let message = format!(
            "{} may not list and watch {} {place}",
            identity.user().unwrap_or("the engine"),
            resource.full_name()
        );
        HostError::new(403, reason::FORBIDDEN, message)
    }

    async fn allows(&self, identity: &Identity, resource: &Resource, namespace: Option<&str>) -> Result<bool> {
        if identity.user().is_none() && self.hub.cache.has_source(&resource.kind) {
            return Ok(true);
        }
        identity.may_watch(resource, namespace).await
    }

    /// Gives each tap exactly the roles listed for it. Taps of an `unsure` kind keep theirs.
    pub fn assign(&self, wanted: &[(Arc<Tap>, Role)], unsure: &[Kind]) {
        for tap in self.all().iter().filter(|tap| !unsure.contains(tap.kind())) {
            let roles: Vec<Role> =
                wanted.iter().filter(|(own, _)| Arc::ptr_eq(own, tap)).map(|(_, role)| role.clone()).collect();
            if *tap.roles.read_recursive() == roles {
                continue;
            }
            let before = std::mem::replace(&mut *tap.roles.write(), roles.clone());
            before.iter().filter(|role| !roles.contains(role)).for_each(|role| self.count_stop(role));
            for role in roles.iter().filter(|role| !before.contains(role)) {
                self.hub.metrics.watches_started.with_label_values(&[self.name.as_str(), role.label()]).inc();
                tap.replay(role);
            }
        }
    }

    /// Drops the taps that the identity may no longer have. True if there were any.
    pub async fn review(&self) -> bool {
        let (identity, mut denied) = (self.identity(), false);
        for tap in self.all() {
            if self.allows(&identity, &tap.view.resource, tap.view.namespace.as_deref()).await != Ok(true) {
                self.lose(|other| std::ptr::eq(other, &*tap));
                denied = true;
            }
        }
        denied
    }

    pub fn collect(&self, period: Duration) {
        let unused: Vec<_> = self.all().into_iter().filter(|tap| tap.is_unused_for(period)).collect();
        self.lose(|tap| unused.iter().any(|other| std::ptr::eq(tap, &**other)));
    }

    /// Drops taps, and wakes whoever relied on them to find out what is true now.
    pub fn lose(&self, doomed: impl Fn(&Tap) -> bool) {
        let lost: Vec<Arc<Tap>> = self.taps.write().extract_if(.., |tap| doomed(tap)).collect();
        for tap in lost {
            let roles = std::mem::take(&mut *tap.roles.write());
            roles.iter().for_each(|role| self.count_stop(role));
            if let Some(listener) = self.listener.upgrade() {
                tap.all_readers().iter().for_each(|reader| listener.wake_reader(reader, None));
                listener.taps_changed(!roles.is_empty());
            }
        }
    }

    pub fn block(&self, obstacle: Obstacle, reader: &Key) {
        let mut blocked = self.blocked.lock();
        if blocked.len() < MAX_OBSTACLES || blocked.contains_key(&obstacle) {
            blocked.entry(obstacle).or_default().insert(reader.clone());
        }
    }

    pub fn unblock(&self, obstacle: &Obstacle, reader: &Key) {
        let mut blocked = self.blocked.lock();
        if blocked.get_mut(obstacle).is_some_and(|readers| readers.remove(reader) && readers.is_empty()) {
            blocked.remove(obstacle);
        }
    }

    /// Wakes the objects whose obstacle has gone. True if any obstacle is left.
    pub async fn retry_blocked(&self) -> bool {
        let obstacles: Vec<Obstacle> = self.blocked.lock().keys().cloned().collect();
        for obstacle in obstacles {
            let cleared = match &obstacle {
                Obstacle::Absent(kind) => self.resolve(kind).await.is_ok(),
                Obstacle::Denied(resource, namespace) => {
                    self.allows(&self.identity(), resource, namespace.as_deref()).await == Ok(true)
                }
            };
            if let (true, Some(listener)) = (cleared, self.listener.upgrade()) {
                let readers = self.blocked.lock().remove(&obstacle).unwrap_or_default();
                readers.iter().for_each(|reader| listener.wake_reader(reader, None));
            }
        }
        !self.blocked.lock().is_empty()
    }

    fn count_stop(&self, role: &Role) {
        self.hub.metrics.watches_stopped.with_label_values(&[self.name.as_str(), role.label()]).inc();
    }
}

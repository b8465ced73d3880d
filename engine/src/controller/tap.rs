//! One controller's use of one informer.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;
use trimtab_core::{HostError, Key, Kind, Object, Result, manifest::Watch, names, reason, selector::Selector};

use super::watch_set::WatchSet;
use crate::{
    cache::{Change, Informer, Interest, Progress, Sink, Subscriptions, View},
    cluster::{Identity, Resource},
    queue::Priority,
};

/// How long a read waits for a first list before it gives `NotSynced`.
const SYNC_WAIT: Duration = Duration::from_secs(5);
/// Bytes of bodies held beside one metadata-only informer. Past this they are fetched for each read.
const MAX_BODY_BYTES: usize = 64 << 20;

/// Which part of a kind a tap sees.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    /// Whole objects that match.
    Whole(Selector),
    /// Whole objects that any controller made.
    Children,
    /// When each object changes, and nothing of its content.
    Stamps,
}

impl Shape {
    pub fn everything() -> Self {
        Self::Whole(Selector::default())
    }

    pub fn view(&self, resource: &Arc<Resource>, namespace: Option<&str>) -> View {
        let labels = match self {
            Self::Whole(labels) => labels.clone(),
            Self::Children => Selector::exists(names::CONTROLLER_LABEL),
            Self::Stamps => Selector::default(),
        };
        View {
            resource: resource.clone(),
            namespace: namespace.map(Into::into),
            labels,
            stamps_only: *self == Self::Stamps,
        }
    }
}

/// A standing reason for a tap, as against a read by some run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Subject,
    Children,
    Watch(Watch),
}

impl Role {
    /// Its `type` in metrics and status.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Subject => "for",
            Self::Children => "owns",
            Self::Watch(_) => "watch",
        }
    }
}

/// Whoever a watch set works for.
pub(super) trait Listener: Send + Sync {
    /// A change reached one of its roles.
    fn observed(&self, kind: &Kind, role: &Role, change: &Change, priority: Priority);
    /// Something that `reader` read has changed, or can now be read.
    fn wake_reader(&self, reader: &Key, change: Option<(&Kind, &Change)>);
    fn cache_failed(&self, kind: &Kind, error: &HostError);
    /// A tap was synced or lost.
    fn taps_changed(&self, lost_role: bool);
}

#[derive(Default)]
struct Readers {
    subscriptions: Subscriptions,
    /// For a tap of stamps: the bodies that some run read.
    bodies: HashMap<Key, Object>,
    body_bytes: usize,
}

impl Readers {
    fn drop_body(&mut self, key: &Key) -> usize {
        let Some(body) = self.bodies.remove(key) else { return 0 };
        self.body_bytes -= body.json().len();
        1
    }
}

pub(super) struct Tap {
    pub shape: Shape,
    pub view: View,
    pub roles: RwLock<Vec<Role>>,
    informer: OnceLock<Arc<Informer>>,
    set: Weak<WatchSet>,
    readers: Mutex<Readers>,
    used_at: Mutex<Instant>,
    held_bodies: prometheus::IntGauge,
}

impl Tap {
    pub fn join(set: &Arc<WatchSet>, shape: Shape, view: View) -> Result<Arc<Self>> {
        let tap = Arc::new(Self {
            held_bodies: set
                .hub
                .metrics
                .cached_objects
                .with_label_values(&[view.resource.full_name().as_str(), "whole"]),
            shape,
            view,
            roles: RwLock::default(),
            informer: OnceLock::new(),
            set: Arc::downgrade(set),
            readers: Mutex::default(),
            used_at: Mutex::new(Instant::now()),
        });
        let informer = set.hub.cache.join(&tap.view, Arc::downgrade(&tap) as Weak<dyn Sink>)?;
        tap.informer.get_or_init(|| informer);
        Ok(tap)
    }

    pub fn kind(&self) -> &Kind {
        &self.view.resource.kind
    }

    /// None until the first list is in, and after the informer has ended.
    pub fn ready(&self) -> Option<&Informer> {
        self.informer.get().map(Arc::as_ref).filter(|informer| informer.is_synced())
    }

    pub fn has_ended(&self) -> bool {
        self.informer.get().is_some_and(|informer| informer.has_ended())
    }

    /// Why it is not ready.
    pub fn obstacle(&self) -> HostError {
        let progress = self.informer.get().map(|informer| informer.progress.borrow().clone());
        let cause = match progress {
            Some(Progress::Ended) => return HostError::unknown_kind(self.kind()),
            Some(Progress::Listing(Some(error))) => format!(": {error}"),
            _ => String::new(),
        };
        HostError::new(503, reason::NOT_SYNCED, format!("the cache of {} is not filled yet{cause}", self.kind()))
    }

    /// Waits a short while for the first list.
    pub async fn wait_ready(&self) -> Result<&Informer> {
        if let Some(informer) = self.informer.get().filter(|informer| !informer.is_synced()) {
            let mut progress = informer.progress.subscribe();
            tokio::time::timeout(SYNC_WAIT, progress.wait_for(|progress| *progress != Progress::Listing(None)))
                .await
                .ok();
        }
        self.ready().ok_or_else(|| self.obstacle())
    }

    pub fn touch(&self) {
        *self.used_at.lock() = Instant::now();
    }

    pub fn is_unused_for(&self, period: Duration) -> bool {
        self.roles.read().is_empty()
            && self.readers.lock().subscriptions.is_empty()
            && self.used_at.lock().elapsed() >= period
    }

    pub fn subscribe(&self, interest: Interest, reader: &Key, index: Option<&crate::cache::Index>) {
        self.readers.lock().subscriptions.add(interest, reader, index);
    }

    pub fn unsubscribe(&self, interest: &Interest, reader: &Key) {
        let mut readers = self.readers.lock();
        if let (true, Interest::Name(key)) = (readers.subscriptions.remove(interest, reader), interest) {
            self.held_bodies.sub(readers.drop_body(key) as i64);
        }
    }

    pub fn all_readers(&self) -> Vec<Key> {
        self.readers.lock().subscriptions.all_readers().cloned().collect()
    }

    /// The held body, if it is the version that `stamp` names.
    pub fn body(&self, stamp: &Object) -> Option<Object> {
        let current = |body: &&Object| body.uid() == stamp.uid() && body.resource_version() == stamp.resource_version();
        self.readers.lock().bodies.get(stamp.key()).filter(current).cloned()
    }

    /// Holds a body while some object is subscribed to it.
    pub fn hold_body(&self, body: &Object) {
        let mut readers = self.readers.lock();
        self.held_bodies.sub(readers.drop_body(body.key()) as i64);
        let read = readers.subscriptions.readers_of(&Interest::Name(body.key().clone())).next().is_some();
        if read && readers.body_bytes + body.json().len() <= MAX_BODY_BYTES {
            readers.body_bytes += body.json().len();
            readers.bodies.insert(body.key().clone(), body.clone());
            self.held_bodies.inc();
        }
    }

    /// Shows a role the objects that are there already, as creations.
    pub fn replay(&self, role: &Role) {
        let (Some(informer), Some(listener), false) = (self.ready(), self.listener(), *role == Role::Children) else {
            return;
        };
        let objects: Vec<Object> = informer.store().within(None).cloned().collect();
        for object in objects {
            listener.observed(self.kind(), role, &Change { before: None, after: Some(object) }, Priority::Background);
        }
    }

    fn listener(&self) -> Option<Arc<dyn Listener>> {
        self.set.upgrade()?.listener.upgrade()
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.held_bodies.sub(self.readers.get_mut().bodies.len() as i64);
    }
}

impl Sink for Tap {
    fn synced(&self) {
        let Some(listener) = self.listener() else { return };
        let roles = self.roles.read().clone();
        roles.iter().for_each(|role| self.replay(role));
        let waiting: Vec<Key> = self.readers.lock().subscriptions.readers_of(&Interest::Sync).cloned().collect();
        waiting.iter().for_each(|reader| listener.wake_reader(reader, None));
        listener.taps_changed(false);
    }

    fn changed(&self, change: &Change) {
        let Some(listener) = self.listener() else { return };
        if self.shape == Shape::Children {
            listener.observed(self.kind(), &Role::Children, change, Priority::Change);
        }
        for role in self.roles.read_recursive().iter().filter(|role| **role != Role::Children) {
            listener.observed(self.kind(), role, change, Priority::Change);
        }
        let woken = self.readers.lock().subscriptions.woken_by(change);
        woken.iter().for_each(|reader| listener.wake_reader(reader, Some((self.kind(), change))));
    }

    fn failed(&self, error: &HostError) {
        self.listener().iter().for_each(|listener| listener.cache_failed(self.kind(), error));
    }

    fn ended(&self) {
        self.set.upgrade().iter().for_each(|set| set.lose(|tap| std::ptr::eq(tap, self)));
    }

    fn identity(&self) -> Option<Arc<Identity>> {
        Some(self.set.upgrade()?.identity())
    }
}

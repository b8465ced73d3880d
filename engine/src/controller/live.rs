//! The backend of a live run. Each read subscribes before it answers, so that a change during the
//! run is not lost; each request goes out under the controller's identity; each reply enters the cache.

use std::{
    collections::HashSet,
    hash::{Hash, Hasher},
    sync::{Arc, Weak, atomic::Ordering},
    time::Duration,
};

use async_trait::async_trait;
use parking_lot::Mutex;
use trimtab_core::{
    Backend, HostError, Key, Kind, Object, ObjectRef, Result,
    backend::{Answer, Call, Filter, Query, Verb, Write},
    limits,
    manifest::Watch,
    names, reason,
    selector::Selector,
};

use super::{
    plan::Plan,
    running::Controller,
    tap::{Role, Shape, Tap},
    wake::{deletion_mark, version_mark},
    watch_set::Obstacle,
};
use crate::{
    cache::{Index, Informer, Interest, Observed},
    cluster::{Request, Resource, retry_after},
};

/// Subscriptions of all of one controller's objects together.
const MAX_SUBSCRIPTIONS: usize = 1_000_000;

/// Something that an object's last run keeps alive, and is woken by.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Hold {
    Read(TapId, Interest),
    Blocked(Box<Obstacle>),
    Watch(Box<Watch>),
}

/// Names a tap without keeping it.
#[derive(Clone)]
pub(super) struct TapId(Weak<Tap>);

impl PartialEq for TapId {
    fn eq(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }
}

impl Eq for TapId {}

impl Hash for TapId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.as_ptr().hash(state);
    }
}

impl Hold {
    pub fn release(&self, controller: &Controller, reader: &Key) {
        match self {
            Self::Read(tap, interest) => tap.0.upgrade().iter().for_each(|tap| tap.unsubscribe(interest, reader)),
            Self::Blocked(obstacle) => controller.taps.unblock(obstacle, reader),
            Self::Watch(watch) => controller.release_watch(watch, reader),
        }
    }
}

/// What the worker needs to know of a run, beyond its report.
#[derive(Default)]
pub(super) struct Trace {
    pub holds: HashSet<Hold>,
    /// Versions that hold nothing but this run's own writes.
    pub own_versions: HashSet<u64>,
    /// Something was read that cannot be watched.
    pub must_poll: bool,
    /// The server asked for a pause, so the rest of the run sends nothing.
    pub overloaded: Option<(Duration, HostError)>,
    closed: bool,
}

pub(super) struct Live {
    controller: Arc<Controller>,
    plan: Arc<Plan>,
    /// None for a hook, whose reads wake nobody.
    reader: Option<Key>,
    trace: Mutex<Trace>,
}

impl Live {
    pub fn new(controller: &Arc<Controller>, plan: &Arc<Plan>, reader: Option<&Key>) -> Arc<Self> {
        Arc::new(Self {
            controller: controller.clone(),
            plan: plan.clone(),
            reader: reader.cloned(),
            trace: Mutex::default(),
        })
    }

    /// Ends the run. A cancelled guest that is still unwinding can do nothing after this.
    pub fn close(&self) -> Trace {
        std::mem::replace(&mut *self.trace.lock(), Trace { closed: true, ..Trace::default() })
    }

    fn hold(&self, hold: Hold, enter: impl FnOnce(&Key)) -> Result<()> {
        let mut trace = self.trace.lock();
        let Some(reader) = self.reader.as_ref().filter(|_| !trace.closed) else { return Ok(()) };
        if self.controller.subscriptions.load(Ordering::Relaxed) + trace.holds.len() >= MAX_SUBSCRIPTIONS {
            return Err(HostError::limit(format!(
                "the controller's objects hold {MAX_SUBSCRIPTIONS} subscriptions, which is the limit"
            )));
        }
        enter(reader);
        trace.holds.insert(hold);
        Ok(())
    }

    fn subscribe(&self, tap: &Arc<Tap>, interest: Interest, index: Option<&Index>) -> Result<()> {
        self.hold(Hold::Read(TapId(Arc::downgrade(tap)), interest.clone()), |reader| {
            tap.subscribe(interest, reader, index)
        })
    }

    fn block_on(&self, obstacle: Obstacle) -> Result<()> {
        self.hold(Hold::Blocked(Box::new(obstacle.clone())), |reader| self.controller.taps.block(obstacle, reader))?;
        self.controller.upkeep_due.notify_one();
        Ok(())
    }

    async fn resolve(&self, kind: &Kind) -> Result<Arc<Resource>> {
        let resolved = self.controller.taps.resolve(kind).await;
        if resolved.is_err() {
            self.block_on(Obstacle::Absent(kind.clone()))?;
        }
        resolved
    }

    /// The widest tap within the scope that the identity may have. Without one, reads go to the
    /// server, which decides.
    async fn tap(&self, resource: &Arc<Resource>, namespace: Option<&str>, shape: &Shape) -> Result<Option<Arc<Tap>>> {
        let taps = &self.controller.taps;
        let mut tap = taps.covering(resource, namespace, shape);
        if tap.is_none() && namespace.is_some() && self.plan.spec.scope.namespaces.is_empty() {
            tap = taps.open(resource, None, shape).await?;
        }
        if tap.is_none() {
            tap = taps.open(resource, namespace, shape).await?;
        }
        if tap.is_none() {
            self.trace.lock().must_poll = true;
            self.block_on(Obstacle::Denied(resource.clone(), namespace.map(Into::into)))?;
        }
        Ok(tap)
    }

    async fn filled<'a>(&self, tap: &'a Arc<Tap>) -> Result<&'a Informer> {
        if let Ok(informer) = tap.wait_ready().await {
            return Ok(informer);
        }
        self.subscribe(tap, Interest::Sync, None)?;
        tap.ready().ok_or_else(|| tap.obstacle())
    }

    /// Every request leaves through here.
    async fn request<T>(&self, send: impl Future<Output = Result<T>>) -> Result<T> {
        if let Some((_, error)) = &self.trace.lock().overloaded {
            return Err(error.clone());
        }
        if self.trace.lock().closed {
            return Err(HostError::unavailable("the run has ended"));
        }
        send.await.inspect_err(|error| match error.code {
            403 => self.controller.note_denial(),
            429 | 503 => self.trace.lock().overloaded = retry_after(error).map(|pause| (pause, error.clone())),
            _ => {}
        })
    }

    /// Reads from the server, and brings the caches up to what it said.
    async fn fetch(&self, resource: &Resource, key: &Key) -> Result<Option<Object>> {
        let cached = self.cached_uid(resource, key);
        let found = self.request(self.plan.identity.get(resource, key, None)).await?;
        match (&found, cached) {
            (Some(object), _) => self.enter(resource, object),
            (None, Some(uid)) => self.controller.hub.cache.observe(&resource.kind, &Observed::Gone(key.clone(), uid)),
            (None, None) => {}
        }
        Ok(found)
    }

    fn cached_uid(&self, resource: &Resource, key: &Key) -> Option<String> {
        let taps = self.controller.taps.all();
        let mut of_kind = taps.iter().filter(|tap| *tap.kind() == resource.kind);
        of_kind.find_map(|tap| Some(tap.ready()?.store().get(key)?.uid().to_owned()))
    }

    fn enter(&self, resource: &Resource, object: &Object) {
        self.controller.hub.cache.observe(&resource.kind, &Observed::Stored(object.clone()));
        self.controller
            .taps
            .covering(resource, object.key().namespace(), &Shape::Stamps)
            .inspect(|tap| tap.hold_body(object));
    }

    async fn get(&self, target: &ObjectRef, live: bool, subresource: Option<&str>) -> Result<Option<Object>> {
        let (resource, key) = (self.resolve(&target.kind).await?, target.key());
        let taps = &self.controller.taps;
        let has_it = |tap: &Arc<Tap>| tap.ready().is_some_and(|informer| informer.store().get(&key).is_some());
        let open = taps.covering(&resource, key.namespace(), &Shape::everything());
        let tap = match open.or_else(|| taps.covering(&resource, key.namespace(), &Shape::Children).filter(has_it)) {
            Some(tap) => Some(tap),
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
        match subresource {
            Some(_) => self.request(self.plan.identity.get(&resource, &key, subresource)).await,
            None => self.fetch(&resource, &key).await,
        }
    }

    async fn list(&self, kind: &Kind, filter: Filter, live: bool) -> Result<Vec<Object>> {
        let resource = self.resolve(kind).await?;
        let index = filter.index.as_ref().map(|wanted| self.index(kind, &wanted.name)).transpose()?;
        let filter = Arc::new(filter);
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
        let (mut found, mut bytes) = (Vec::new(), 0);
        let mut take = |object: Object| {
            if keep(&object) {
                bytes += object.json().len();
                found.push(object);
            }
            let too_long =
                || HostError::limit(format!("the list has over {} bytes; use a selector", limits::REPLY_BYTES));
            if bytes > limits::REPLY_BYTES { Err(too_long()) } else { Ok(()) }
        };
        self.request(self.plan.identity.list(resource, Request::list(resource, namespace, labels), &mut take)).await?;
        found.sort_by(|a, b| a.key().cmp(b.key()));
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

    async fn child(&self, target: &ObjectRef) -> Result<Option<Object>> {
        let (resource, key) = (self.resolve(&target.kind).await?, target.key());
        let scope = &self.plan.spec.scope;
        if !scope.includes(key.namespace()) {
            return Err(HostError::new(
                403,
                reason::ACCESS_DENIED,
                format!("{target} is outside the controller's scope"),
            ));
        }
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

    async fn children(&self, kind: &Kind, parent_uid: &str) -> Result<Vec<Object>> {
        let resource = self.resolve(kind).await?;
        let own = self.reader.as_ref().and_then(Key::namespace).filter(|_| resource.namespaced);
        let mut found = Vec::new();
        for span in self.plan.spec.scope.spans(resource.namespaced) {
            // This tries the whole cluster first, and then the parent's namespace.
            let namespace = span.or(own);
            found.extend(match self.children_tap(&resource, namespace).await? {
                Some(tap) => self.filled(&tap).await?.indexed(&Index::parent_uid(), parent_uid)?,
                None => {
                    let labels =
                        format!("{}={parent_uid}", names::PARENT_UID_LABEL).parse().map_err(HostError::bad_request)?;
                    self.list_live(&resource, namespace, &labels, |_| true).await?
                }
            });
        }
        Ok(found)
    }

    /// Enters a write's reply, which is the object unless it is gone.
    fn enter_reply(&self, resource: &Resource, write: &Write, reply: &Object) {
        let cache = &self.controller.hub.cache;
        let deleted_uid = match &write.verb {
            Verb::Delete { uid, .. } if reply.uid().is_empty() => {
                uid.clone().or_else(|| self.cached_uid(resource, &write.target.key()))
            }
            Verb::Delete { .. } if !reply.is_deleting() => Some(reply.uid().to_owned()),
            _ => is_last_word(reply, &resource.kind).then(|| reply.uid().to_owned()),
        };
        if let Some(uid) = deleted_uid {
            self.trace.lock().own_versions.insert(deletion_mark(&uid));
            return cache.observe(&resource.kind, &Observed::Gone(write.target.key(), uid));
        }
        if write.is_guarded() {
            self.trace.lock().own_versions.insert(version_mark(reply));
        }
        if !reply.uid().is_empty() {
            self.enter(resource, reply);
        }
    }

    async fn start_watch(&self, watch: Watch) -> Result<()> {
        let resource = self.resolve(&watch.kind()).await?;
        match self.controller.start_watch(&watch, self.reader.as_ref()).await {
            Ok(()) => self.hold(Hold::Watch(Box::new(Watch::new(watch.name(), &resource.kind))), |_| {}),
            Err(error) => {
                for span in self.plan.spec.scope.spans(resource.namespaced) {
                    if self.plan.identity.may_watch(&resource, span).await == Ok(false) {
                        self.block_on(Obstacle::Denied(resource.clone(), span.map(Into::into)))?;
                    }
                }
                Err(error)
            }
        }
    }
}

/// The server answers the write that frees a deleted object with the object, although it is gone.
fn is_last_word(reply: &Object, kind: &Kind) -> bool {
    let lingers = || {
        reply
            .parse::<serde_json::Value>()
            .is_ok_and(|tree| tree["metadata"]["deletionGracePeriodSeconds"].as_u64() > Some(0))
    };
    // A Namespace has further finalizers in its spec.
    reply.is_deleting() && reply.finalizers().is_empty() && *kind != Kind::new("v1", "Namespace") && !lingers()
}

#[async_trait]
impl Backend for Live {
    async fn read(&self, query: Query) -> Result<Answer> {
        Ok(match query {
            Query::Namespaced(kind) => Answer::Flag(self.resolve(&kind).await?.namespaced),
            Query::Get { target, live, subresource } => {
                Answer::one(Box::pin(self.get(&target, live, subresource.as_deref())).await?)
            }
            Query::List { kind, filter, live } => Answer::Objects(Box::pin(self.list(&kind, filter, live)).await?),
            Query::Child(target) => Answer::one(Box::pin(self.child(&target)).await?),
            Query::Children { kind, parent_uid } => Answer::Objects(Box::pin(self.children(&kind, &parent_uid)).await?),
            Query::Refresh(target) => {
                Answer::one(Box::pin(self.fetch(&*self.resolve(&target.kind).await?, &target.key())).await?)
            }
        })
    }

    async fn write(&self, write: Write) -> Result<Option<Object>> {
        let resource = self.resolve(&write.target.kind).await?;
        let request = Request::write(&resource, &write).while_leading(self.plan.leadership.clone());
        let sent = self.request(self.plan.identity.send(request)).await;
        if let (Err(error), Verb::Delete { uid: Some(uid), .. }) = (&sent, &write.verb)
            && error.is(reason::NOT_FOUND)
        {
            self.controller.hub.cache.observe(&resource.kind, &Observed::Gone(write.target.key(), uid.clone()));
        }
        let reply = Object::from_json(&sent?, &resource.kind)?;
        if write.subresource.as_deref().is_none_or(|name| name == "status") {
            self.enter_reply(&resource, &write, &reply);
        }
        Ok((!matches!(write.verb, Verb::Delete { .. })).then_some(reply))
    }

    async fn call(&self, call: Call) -> Result<Answer> {
        Ok(match call {
            Call::StartWatch(watch) => Box::pin(self.start_watch(watch)).await.map(|()| Answer::Flag(true))?,
            Call::StopWatch(watch) => {
                Answer::Flag(Box::pin(self.controller.stop_watches(|other| other.is(&watch))).await > 0)
            }
            Call::ActiveWatches => Answer::Watches(self.controller.watches()),
            Call::Pause(duration) => {
                tokio::time::sleep(duration).await;
                Answer::Flag(true)
            }
        })
    }
}

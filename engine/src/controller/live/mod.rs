//! The backend of a live run. Each read subscribes before it answers, so that a change during the
//! run is not lost; each request goes out under the controller's identity; each reply enters the cache.

mod hold;
mod reads;

use std::{
    collections::HashSet,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use async_trait::async_trait;
pub(super) use hold::Hold;
use hold::TapId;
use parking_lot::Mutex;
use trimtab_core::{
    Backend, HostError, Key, Kind, Object, Result,
    backend::{Answer, Call, Query, Verb, Write},
    manifest::Watch,
    reason,
};

use super::{
    plan::Plan,
    running::Controller,
    tap::{Shape, Tap},
    wake::{deletion_mark, version_mark},
    watch_set::Obstacle,
};
use crate::{
    cache::{Index, Informer, Interest, Observed},
    cluster::{Request, Resource, retry_after},
};

/// Subscriptions of all of one controller's objects together.
const MAX_SUBSCRIPTIONS: usize = 1_000_000;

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
        let is_wide = tap.as_ref().is_some_and(|tap| tap.view.namespace.is_none());
        if !is_wide && namespace.is_some() && self.plan.spec.scope.namespaces.is_empty() {
            tap = taps.open(resource, None, shape).await?.or(tap);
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
    async fn fetch(&self, resource: &Arc<Resource>, key: &Key) -> Result<Option<Object>> {
        if self.is_supplied(resource) {
            let tap = self.tap(resource, key.namespace(), &Shape::everything()).await?;
            let tap = tap.ok_or_else(|| self.controller.taps.denial(resource, key.namespace()))?;
            return Ok(self.filled(&tap).await?.store().get(key).cloned());
        }
        let cached = self.cached_uid(resource, key);
        let found = self.request(self.plan.identity.get(resource, key, None)).await?;
        match (&found, cached) {
            (Some(object), _) => self.enter(resource, object),
            (None, Some(uid)) => self.controller.hub.cache.observe(&resource.kind, &Observed::Gone(key.clone(), uid)),
            (None, None) => {}
        }
        Ok(found)
    }

    /// The server knows nothing of a kind that the program feeds, so even a live read is the cache's.
    fn is_supplied(&self, resource: &Resource) -> bool {
        self.controller.hub.cache.has_source(&resource.kind)
    }

    fn cached_uid(&self, resource: &Resource, key: &Key) -> Option<String> {
        let taps = self.controller.taps.all();
        let mut of_kind = taps.iter().filter(|tap| *tap.kind() == resource.kind);
        of_kind.find_map(|tap| Some(tap.ready()?.store().get(key)?.uid().to_owned()))
    }

    fn enter(&self, resource: &Resource, object: &Object) {
        self.controller.hub.cache.observe(&resource.kind, &Observed::Stored(object.clone()));
    }

    /// Saves the next cached read of a kind that is watched by metadata alone a request.
    fn hold_body(&self, resource: &Resource, object: &Object) {
        let tap = self.controller.taps.covering(resource, object.key().namespace(), &Shape::Stamps);
        tap.inspect(|tap| tap.hold_body(object));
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
            self.hold_body(resource, reply);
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
            Query::Children { kind, parent_uid, live } => {
                Answer::Objects(Box::pin(self.children(&kind, &parent_uid, live)).await?)
            }
            Query::Refresh(target) => {
                Answer::one(Box::pin(self.fetch(&self.resolve(&target.kind).await?, &target.key())).await?)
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
        if sent.as_ref().is_err_and(|error| error.code >= 500) && resource.kind == self.plan.kind {
            let key = write.target.key();
            // Only an object that is cached will have a next change to clear this.
            if self.controller.subject(&self.plan, &key).is_ok_and(|cached| cached.is_some()) {
                self.controller.unconfirmed.lock().insert(key);
            }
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
            Call::Send(request) => Answer::Response(Box::pin(self.plan.spec.egress.send(request)).await?),
            Call::Rehearse(_) => return Err(HostError::bad_request("a live run rehearses nothing")),
            Call::Pause(duration) => {
                tokio::time::sleep(duration).await;
                Answer::Flag(true)
            }
        })
    }
}

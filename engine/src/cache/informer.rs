//! Keeps one store current by list and watch, and tells its sinks what changed.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use prometheus::IntGauge;
use tokio::{sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;
use trimtab_core::{HostError, Object, Result, backend::Filter};

use super::{
    Cache, Change, Index, Observed, Sink, View,
    feed::{Event, Feed},
    store::Store,
};
use crate::{
    cluster::retry_after,
    queue::{Backoff, RateLimiter},
};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// Only a watch that lasts this long resets the back-off. A list that succeeds proves nothing.
const HEALTHY_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Progress {
    /// With the last failure, if there was one.
    Listing(Option<HostError>),
    Synced,
    Ended,
}

pub(crate) struct Informer {
    pub view: View,
    pub progress: watch::Sender<Progress>,
    store: Mutex<Store>,
    /// Held from a change until all have heard of it. So when a write returns, its echo has been
    /// delivered, whichever stream brought it first.
    sinks: Mutex<Vec<Weak<dyn Sink>>>,
    idle_since: Mutex<Option<Instant>>,
    size: IntGauge,
    stop: CancellationToken,
}

impl Informer {
    pub(super) fn spawn(cache: &Arc<Cache>, view: View, sink: Weak<dyn Sink>) -> Arc<Self> {
        let form = if view.stamps_only { "metadata" } else { "whole" };
        let informer = Arc::new(Self {
            size: cache.metrics.cached_objects.with_label_values(&[view.resource.full_name().as_str(), form]),
            view,
            progress: watch::Sender::new(Progress::Listing(None)),
            store: Mutex::default(),
            sinks: Mutex::new(vec![sink]),
            idle_since: Mutex::default(),
            stop: CancellationToken::new(),
        });
        let task = informer.clone().keep_current(Arc::downgrade(cache));
        tokio::spawn(informer.stop.clone().run_until_cancelled_owned(task));
        informer
    }

    pub fn store(&self) -> MutexGuard<'_, Store> {
        self.store.lock()
    }

    /// The cached objects in `namespace` that the filter admits, in key order.
    pub fn select(&self, namespace: Option<&str>, filter: &Filter, index: Option<&Index>) -> Result<Vec<Object>> {
        let mut found = match index.zip(filter.index.as_ref()) {
            Some((index, wanted)) => self.indexed(index, &wanted.value)?,
            None => self.unless_ended(|store| store.within(namespace).cloned().collect())?,
        };
        found.retain(|object| {
            namespace.is_none_or(|name| object.key().namespace() == Some(name)) && filter.admits(object)
        });
        Ok(found)
    }

    pub fn indexed(&self, index: &Index, value: &str) -> Result<Vec<Object>> {
        self.unless_ended(|store| store.indexed(index, value))
    }

    /// An informer that ends empties its store, and an empty answer would be acted on.
    fn unless_ended(&self, read: impl FnOnce(&mut Store) -> Vec<Object>) -> Result<Vec<Object>> {
        let found = read(&mut self.store());
        if self.has_ended() { Err(HostError::unknown_kind(&self.view.resource.kind)) } else { Ok(found) }
    }

    pub fn is_synced(&self) -> bool {
        *self.progress.borrow() == Progress::Synced
    }

    pub fn has_ended(&self) -> bool {
        self.stop.is_cancelled()
    }

    pub(super) fn add_sink(&self, sink: Weak<dyn Sink>) {
        self.sinks.lock().push(sink);
        *self.idle_since.lock() = None;
    }

    /// How long it has been known to have no sink.
    pub(super) fn idle_for(&self) -> Option<Duration> {
        let mut sinks = self.sinks.lock();
        sinks.retain(|sink| sink.strong_count() > 0);
        sinks.is_empty().then(|| self.idle_since.lock().get_or_insert_with(Instant::now).elapsed())
    }

    pub(super) fn end(&self) {
        self.stop.cancel();
        self.progress.send_replace(Progress::Ended);
        self.update(|store| {
            *store = Store::default();
            None
        });
        self.live_sinks().iter().for_each(|sink| sink.ended());
    }

    pub(super) fn observe(&self, observed: &Observed) {
        match observed {
            Observed::Stored(object) if self.view.covers(object.key().namespace()) => {
                let matches = self.view.contains(object);
                self.update(|store| store.replied(self.shape(object.clone()), matches));
            }
            Observed::Gone(key, uid) if self.view.covers(key.namespace()) => {
                self.update(|store| store.replied_gone(key, uid))
            }
            _ => {}
        }
    }

    fn shape(&self, object: Object) -> Object {
        if self.view.stamps_only { object.stamp() } else { object }
    }

    fn live_sinks(&self) -> Vec<Arc<dyn Sink>> {
        self.sinks.lock().iter().filter_map(Weak::upgrade).collect()
    }

    fn update<C: IntoIterator<Item = Change>>(&self, edit: impl FnOnce(&mut Store) -> C) {
        let sinks = self.sinks.lock();
        let changes = {
            let mut store = self.store.lock();
            let before = store.len() as i64;
            let changes = edit(&mut store);
            if self.stop.is_cancelled() {
                *store = Store::default();
            }
            self.size.add(store.len() as i64 - before);
            changes
        };
        if self.is_synced() {
            for change in changes {
                sinks.iter().filter_map(Weak::upgrade).for_each(|sink| sink.changed(&change));
            }
        }
    }

    async fn keep_current(self: Arc<Self>, cache: Weak<Cache>) {
        let backoff = Backoff::new(FIRST_PAUSE, LONGEST_PAUSE);
        let (mut failures, mut resume) = (0_u32, None);
        loop {
            let Some((feed, relist_period)) =
                cache.upgrade().map(|cache| (self.feed(&cache, failures), cache.relist_period))
            else {
                return;
            };
            let Some(feed) = feed else {
                // Nobody is listening, so there is no identity to connect with.
                tokio::time::sleep(FIRST_PAUSE).await;
                continue;
            };
            let (lasted, result) = self.connect(&feed, &mut resume, relist_period).await;
            if lasted >= HEALTHY_AFTER {
                failures = 0;
            }
            let mut pause = backoff.delay(failures).mul_f64(1.0 + 0.2 * rand::random::<f64>());
            match result {
                Ok(()) if lasted >= HEALTHY_AFTER => continue,
                Ok(()) => {}
                Err(error) if error.code == 404 && self.end_if_gone(&cache, &feed).await => return,
                // The version has expired, or lies in the future of a restored etcd.
                Err(error) if error.code == 410 || error.message.contains("Too large resource version") => {
                    resume = None
                }
                Err(error) => {
                    pause = pause.max(retry_after(&error).unwrap_or_default());
                    self.report(&error);
                }
            }
            failures = failures.saturating_add(1);
            tokio::time::sleep(pause).await;
        }
    }

    /// After a failure the next sink's identity gets a turn.
    fn feed(&self, cache: &Cache, failures: u32) -> Option<Feed> {
        if let Some(source) = cache.sources.get(&self.view.resource.kind) {
            return Some(Feed::Supplied(source.clone()));
        }
        let identities: Vec<_> = self.live_sinks().iter().filter_map(|sink| sink.identity()).collect();
        identities.get((failures as usize).checked_rem(identities.len())?).cloned().map(Feed::Server)
    }

    /// Lists if need be, then watches once. Says how long the watch lasted.
    async fn connect(
        &self,
        feed: &Feed,
        resume: &mut Option<Resume>,
        relist_period: Duration,
    ) -> (Duration, Result<()>) {
        // A watch from a version that a restore undid can be accepted and stay mute for ever.
        let position = match resume.take().filter(|resume| Instant::now() < resume.relist_at) {
            Some(position) => position,
            None => match self.list(feed).await {
                Ok(version) => Resume {
                    version,
                    relist_at: Instant::now() + relist_period.mul_f64(0.8 + 0.2 * rand::random::<f64>()),
                },
                Err(error) => return (Duration::ZERO, Err(error)),
            },
        };
        let (began, from) = (Instant::now(), position.version.clone());
        let position = resume.insert(position);
        let mut take = |event| {
            let (Event::Put(object) | Event::Deleted(object) | Event::Bookmark(object)) = &event;
            object.resource_version().clone_into(&mut position.version);
            match event {
                Event::Put(object) => self.update(|store| store.watched_put(self.shape(object))),
                Event::Deleted(object) => self.update(|store| store.watched_delete(&object)),
                Event::Bookmark(object) => self.store().advance(object.revision()),
            }
        };
        let result = feed.watch(&self.view, &from, &mut take).await;
        (began.elapsed(), result)
    }

    async fn list(&self, feed: &Feed) -> Result<String> {
        self.store().begin_list();
        let mut listed = Vec::new();
        let mut take = |object| {
            listed.push(self.store().reuse(self.shape(object)));
            Ok(())
        };
        let version = feed.list(&self.view, &mut take).await?;
        self.update(|store| store.finish_list(listed, version.parse().ok()));
        let first = self.progress.send_if_modified(|progress| {
            matches!(progress, Progress::Listing(_))
                && std::mem::replace(progress, Progress::Synced) != Progress::Synced
        });
        if first {
            self.live_sinks().iter().for_each(|sink| sink.synced());
        }
        Ok(version)
    }

    fn report(&self, error: &HostError) {
        tracing::warn!(resource = self.view.resource.full_name(), %error, "cannot list or watch; trying again");
        self.progress.send_modify(|progress| {
            if let Progress::Listing(cause) = progress {
                *cause = Some(error.clone());
            }
        });
        self.live_sinks().iter().for_each(|sink| sink.failed(error));
    }

    /// Some kinds are served and cannot be listed. Their 404 is a failure like any other.
    async fn end_if_gone(&self, cache: &Weak<Cache>, feed: &Feed) -> bool {
        let (Some(cache), Feed::Server(identity)) = (cache.upgrade(), feed) else { return false };
        let resource = &self.view.resource;
        cache.discovery.invalidate(resource.kind.group());
        let gone = cache
            .discovery
            .resolve(identity, &resource.kind)
            .await
            .map_or_else(|error| error.code == 404, |now| now != *resource);
        cache.end_where(|informer| gone && std::ptr::eq(informer, self));
        gone
    }
}

struct Resume {
    version: String,
    relist_at: Instant,
}

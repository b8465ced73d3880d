//! What all of an engine's controllers share.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::RwLock;
use tokio::sync::{broadcast, watch};
use tokio_util::sync::CancellationToken;
use trimtab_core::{HostError, Kind, selector::Selector};

use super::{EngineOptions, Error, Notification};
use crate::{
    cache::{Cache, Change, Index, Sink, View},
    cluster::{Api, ApiSettings, Forwarder, Identity, Leadership, Resource},
    telemetry::Metrics,
};

const NOTIFICATION_BACKLOG: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Created,
    Syncing,
    Serving,
    Stopping,
}

pub(crate) struct Hub {
    pub options: EngineOptions,
    pub metrics: Arc<Metrics>,
    pub cache: Arc<Cache>,
    /// The engine's own.
    pub identity: Arc<Identity>,
    pub leadership: Arc<Leadership>,
    pub(super) config: kube::Config,
    pub(super) phase: watch::Sender<Phase>,
    /// What ends [`super::Engine::run`] early.
    pub(super) failure: watch::Sender<Option<Error>>,
    pub(super) notifications: broadcast::Sender<Notification>,
    pub(super) runs: broadcast::Sender<(String, Arc<super::Entry>)>,
    pub(super) indexes: RwLock<HashMap<(Kind, String), Index>>,
    pub(super) closed: CancellationToken,
    events_endpoint: Option<(reqwest::Client, reqwest::Url)>,
}

impl Hub {
    pub(super) fn new(config: kube::Config, options: EngineOptions) -> Result<Arc<Self>, Error> {
        crate::install_crypto();
        options.validate().map_err(Error::Invalid)?;
        let metrics = Arc::new(Metrics::new(&options.metrics).map_err(Error::invalid)?);
        let settings = ApiSettings {
            timeout: options.request_timeout,
            qps: options.qps,
            burst: options.burst,
            review_period: options.access_review_period,
        };
        let endpoint = |url: &str| {
            let parsed = reqwest::Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
            let parsed =
                parsed.ok_or_else(|| Error::invalid("the events address must be an http:// or https:// URL"))?;
            Ok::<_, Error>((Forwarder::client().map_err(Error::invalid)?, parsed))
        };
        let hub = Arc::new(Self {
            identity: Api::new(config.clone(), settings, metrics.clone()).map_err(Error::invalid)?.identity(None)?,
            cache: Cache::new(options.sources.clone(), metrics.clone(), options.relist_period),
            events_endpoint: options.events_url.as_deref().map(endpoint).transpose()?,
            leadership: Arc::default(),
            phase: watch::Sender::new(Phase::Created),
            failure: watch::Sender::new(None),
            notifications: broadcast::Sender::new(NOTIFICATION_BACKLOG),
            runs: broadcast::Sender::new(NOTIFICATION_BACKLOG),
            indexes: RwLock::default(),
            closed: CancellationToken::new(),
            config,
            metrics,
            options,
        });
        let tended = hub.clone();
        tokio::spawn(async move {
            tended.closed.run_until_cancelled(tended.tend_cache()).await;
            tended.cache.end_where(|_| true);
        });
        Ok(hub)
    }

    pub(super) fn forwarder(&self) -> Option<Forwarder> {
        self.events_endpoint.clone().map(|(client, url)| Forwarder::spawn(client, url))
    }

    pub(super) fn notify(&self, notification: Notification) {
        // An error only means that nobody listens.
        self.notifications.send(notification).ok();
    }

    pub(super) fn fail(&self, error: Error) {
        self.failure.send_modify(|first| *first = first.take().or(Some(error)));
    }

    async fn tend_cache(&self) {
        let follower = Arc::new(CrdFollower { cache: Arc::downgrade(&self.cache), identity: self.identity.clone() });
        let crds = View { resource: Resource::crds(), namespace: None, labels: Selector::default(), stamps_only: true };
        let period = self.options.watch_collection_period;
        let mut following = None;
        self.identity.probe_flow_control().await;
        loop {
            // Without the right to follow CRDs, a kind's arrival is found by polling and its removal by a 404.
            let ended = following.as_ref().is_none_or(|informer: &Arc<crate::cache::Informer>| informer.has_ended());
            if ended && self.identity.may_watch(&crds.resource, None).await != Ok(false) {
                following = self.cache.join(&crds, Arc::downgrade(&follower) as Weak<dyn Sink>).ok();
            }
            tokio::time::sleep(period / 2).await;
            self.cache.collect(period);
        }
    }
}

/// Keeps discovery true, and ends the informers of a deleted CRD.
struct CrdFollower {
    cache: Weak<Cache>,
    identity: Arc<Identity>,
}

impl Sink for CrdFollower {
    fn changed(&self, change: &Change) {
        let (Some(cache), Some(crd)) = (self.cache.upgrade(), change.versions().next()) else { return };
        let name = crd.key().name();
        cache.discovery.invalidate(name.split_once('.').map_or("", |(_, group)| group));
        if change.before.is_some() && change.update().is_none() {
            // Not from here: the fan-out holds a lock that the cache takes while it holds its own.
            let name = name.to_owned();
            tokio::spawn(async move { cache.end_where(|informer| informer.view.resource.full_name() == name) });
        }
    }

    fn identity(&self) -> Option<Arc<Identity>> {
        Some(self.identity.clone())
    }

    fn synced(&self) {}

    fn failed(&self, _: &HostError) {}

    fn ended(&self) {}
}

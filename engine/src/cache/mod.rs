//! Informers that all controllers share, and who is subscribed to what in them.

mod feed;
mod index;
mod informer;
mod store;
mod subscriptions;

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

pub use feed::{Listing, Source, SourceEvent};
pub(crate) use index::Index;
pub(crate) use informer::{Informer, Progress};
use parking_lot::RwLock;
pub(crate) use store::Observed;
pub(crate) use subscriptions::{Interest, Subscriptions};
use trimtab_core::{HostError, Kind, Object, Result, selector::Selector};

use crate::{
    cluster::{Discovery, Identity, Resource},
    telemetry::Metrics,
};

const MAX_INFORMERS: usize = 8192;

/// What one informer holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct View {
    pub resource: Arc<Resource>,
    pub namespace: Option<String>,
    pub labels: Selector,
    /// Holds only enough of each object to tell that it changed.
    pub stamps_only: bool,
}

/// A change to a cached object. One of the two is always there.
pub(crate) struct Change {
    pub before: Option<Object>,
    pub after: Option<Object>,
}

impl Change {
    pub fn versions(&self) -> impl Iterator<Item = &Object> {
        self.before.iter().chain(&self.after)
    }

    /// Both versions, if they are of one object and not of an object and its successor.
    pub fn update(&self) -> Option<(&Object, &Object)> {
        self.before.as_ref().zip(self.after.as_ref()).filter(|(before, after)| before.uid() == after.uid())
    }
}

/// A user of an informer. The informer waits for nobody, so no method may block, or call
/// the [`Cache`] while it hears of a change.
pub(crate) trait Sink: Send + Sync {
    /// The first list is in. It is not announced object by object.
    fn synced(&self);
    fn changed(&self, change: &Change);
    fn failed(&self, error: &HostError);
    /// The kind is gone, and the informer with it.
    fn ended(&self);
    /// Whose rights the informer may connect with.
    fn identity(&self) -> Option<Arc<Identity>>;
}

pub(crate) struct Cache {
    informers: RwLock<HashMap<Kind, Vec<Arc<Informer>>>>,
    sources: HashMap<Kind, Arc<dyn Source>>,
    pub discovery: Arc<Discovery>,
    metrics: Arc<Metrics>,
    relist_period: Duration,
}

impl Cache {
    pub fn new(sources: HashMap<Kind, Arc<dyn Source>>, metrics: Arc<Metrics>, relist_period: Duration) -> Arc<Self> {
        let discovery = Arc::new(Discovery::default());
        for (kind, source) in &sources {
            discovery.supply(Resource::new(
                kind.clone(),
                &format!("{}s", kind.name().to_lowercase()),
                source.namespaced(),
            ));
        }
        Arc::new(Self { informers: RwLock::default(), sources, discovery, metrics, relist_period })
    }

    /// Adds a sink to the view's informer, which is started if need be. The sink is in until it is
    /// dropped or leaves.
    pub fn join(self: &Arc<Self>, view: &View, sink: Weak<dyn Sink>) -> Result<Arc<Informer>> {
        let mut all = self.informers.write();
        let count: usize = all.values().map(Vec::len).sum();
        let of_kind = all.entry(view.resource.kind.clone()).or_default();
        if let Some(informer) = of_kind.iter().find(|informer| informer.view == *view) {
            informer.add_sink(sink);
            return Ok(informer.clone());
        }
        if count >= MAX_INFORMERS {
            return Err(HostError::limit(format!("the engine runs {MAX_INFORMERS} informers, which is its limit")));
        }
        let informer = Informer::spawn(self, view.clone(), sink);
        of_kind.push(informer.clone());
        self.metrics.informers.inc();
        Ok(informer)
    }

    /// Enters what a request learned, so that no later read sees the past.
    pub fn observe(&self, kind: &Kind, observed: &Observed) {
        let informers = self.informers.read().get(kind).cloned().unwrap_or_default();
        informers.iter().for_each(|informer| informer.observe(observed));
    }

    pub fn has_source(&self, kind: &Kind) -> bool {
        self.sources.contains_key(kind)
    }

    pub fn kinds(&self) -> Vec<Kind> {
        let mut kinds: Vec<Kind> = self.informers.read().keys().cloned().collect();
        kinds.sort();
        kinds
    }

    /// Stops the informers that have had no sink for `linger`. The wait lets a reload pick them up again.
    pub fn collect(&self, linger: Duration) {
        self.end_where(|informer| informer.idle_for().is_some_and(|idle| idle >= linger));
    }

    /// Stops the informers that `doomed` picks, and tells their sinks.
    pub fn end_where(&self, doomed: impl Fn(&Informer) -> bool) {
        let mut ended = Vec::new();
        self.informers.write().retain(|_, of_kind| {
            ended.extend(of_kind.extract_if(.., |informer| doomed(informer)));
            !of_kind.is_empty()
        });
        for informer in ended {
            self.metrics.informers.dec();
            informer.end();
        }
    }
}

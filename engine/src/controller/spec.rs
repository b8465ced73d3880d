//! How a controller is declared to the engine.

use std::{sync::Arc, time::Duration};

use serde_json::{Map, Value};
use trimtab_core::{
    Key, Kind, Object, Reconciler, Setup,
    manifest::{ControllerManifest, Index, Predicate, Watch},
};

use super::Scope;
use crate::{
    outside::Egress,
    queue::{Backoff, RateLimiter},
};

pub(super) type EventFilter = Arc<dyn Fn(&ObjectEvent) -> bool + Send + Sync>;
pub(super) type LogFields = Arc<dyn Fn(&Key) -> Map<String, Value> + Send + Sync>;

/// A change that is about to wake objects, as a custom predicate sees it.
#[derive(Debug)]
#[non_exhaustive]
pub struct ObjectEvent<'a> {
    /// The watch's name; none for the controller's own kind.
    pub watch: Option<&'a str>,
    /// None for a creation, and for each object of the initial list.
    pub before: Option<&'a Object>,
    /// None for a deletion.
    pub after: Option<&'a Object>,
}

/// One controller: its reconciler, what it watches and how it is run.
#[derive(Clone)]
#[must_use]
pub struct ControllerSpec {
    pub(crate) name: String,
    pub(crate) setup: Setup,
    pub(crate) reconciler: Arc<dyn Reconciler>,
    pub(crate) user: Option<String>,
    pub(crate) scope: Scope,
    pub(crate) egress: Egress,
    /// Of the module that it is from, if any.
    pub(crate) digest: String,
    pub(crate) workers: usize,
    pub(crate) resync: Duration,
    pub(crate) cache_sync_timeout: Duration,
    pub(crate) timeout: Option<Duration>,
    pub(crate) limiter: Arc<dyn RateLimiter>,
    pub(crate) max_retries: Option<u32>,
    pub(crate) needs_leadership: bool,
    pub(crate) suspended: bool,
    pub(crate) object_metrics: bool,
    /// For the engine's own controllers, to which `no_cross_namespace_refs` does not apply.
    pub(crate) unconfined: bool,
    /// Told when [`super::Health`] changes. A controller with one is not removed for failing to sync.
    pub(crate) observer: Option<Arc<dyn Fn() + Send + Sync>>,
    pub(super) managed: bool,
    pub(super) recover_panics: bool,
    pub(super) reports_gone: bool,
    pub(super) filter: Option<EventFilter>,
    pub(super) log_fields: Option<LogFields>,
    /// The first argument that could not be parsed, which starting reports.
    pub(super) fault: Option<String>,
}

impl ControllerSpec {
    /// A controller for `kind`. Its name labels metrics and logs, and its finalizer and field
    /// managers are derived from it, so it must stay the same from release to release.
    pub fn new(name: &str, kind: &Kind, reconciler: impl Reconciler + 'static) -> Self {
        Self::with_setup(
            name,
            Setup::new(Key::new(None, name), ControllerManifest::new(name, kind)),
            Arc::new(reconciler),
        )
    }

    pub(crate) fn with_setup(name: &str, setup: Setup, reconciler: Arc<dyn Reconciler>) -> Self {
        Self {
            name: name.into(),
            setup,
            reconciler,
            user: None,
            scope: Scope::default(),
            egress: Egress::default(),
            digest: String::new(),
            workers: 8,
            resync: Duration::from_secs(10 * 3600),
            cache_sync_timeout: Duration::from_secs(120),
            timeout: None,
            limiter: Arc::new(Backoff::default()),
            max_retries: None,
            needs_leadership: true,
            suspended: false,
            object_metrics: false,
            unconfined: false,
            observer: None,
            managed: true,
            recover_panics: true,
            reports_gone: false,
            filter: None,
            log_fields: None,
            fault: None,
        }
    }

    /// The name by which the engine knows it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether the engine keeps `Ready`, `Reconciling`, `Stalled` and `observedGeneration` on each object.
    pub fn status(mut self, kept: bool) -> Self {
        self.setup.manifest.status = Some(kept);
        self
    }

    /// Holds each object with a finalizer until [`Reconciler::finalize`] returns `done`.
    pub fn with_finalizer(mut self) -> Self {
        self.setup.manifest.finalizer = true;
        self
    }

    /// Calls [`Reconciler::gone`] for each object that disappears.
    pub fn report_gone(mut self) -> Self {
        self.reports_gone = true;
        self
    }

    /// Declares a kind of child.
    pub fn owns(mut self, kind: &Kind) -> Self {
        self.setup.manifest.owns.push(kind.clone());
        self
    }

    /// Declares a watch.
    pub fn watches(mut self, watch: Watch) -> Self {
        self.setup.manifest.watches.push(watch);
        self
    }

    /// Declares an index on a field, such as `spec.secretRef.name`.
    pub fn index(mut self, name: &str, kind: &Kind, field: &str) -> Self {
        let index = |field| Index {
            name: name.into(),
            api_version: kind.api_version().into(),
            kind: kind.name().into(),
            field,
        };
        let index = self.parsed(field).map(index);
        self.setup.manifest.indexes.extend(index);
        self
    }

    /// Reconciles only objects with these labels. One that stops matching is finalized.
    pub fn label_selector(mut self, selector: &str) -> Self {
        self.setup.manifest.subject.label_selector = self.parsed(selector).unwrap_or_default();
        self
    }

    /// Reconciles only objects with these annotations. One that stops matching is finalized.
    pub fn annotation_selector(mut self, selector: &str) -> Self {
        self.setup.manifest.subject.annotation_selector = self.parsed(selector).unwrap_or_default();
        self
    }

    /// Reconciles only objects with these field values. One that stops matching is finalized.
    pub fn field_selector(mut self, selector: &str) -> Self {
        self.setup.manifest.subject.field_selector = self.parsed(selector).unwrap_or_default();
        self
    }

    /// Caches and reconciles only these namespaces (none is all), and of its own kind only objects
    /// that match the selector. An object that leaves the scope is handed on, not finalized.
    pub fn scope(mut self, namespaces: &[&str], label_selector: &str) -> Self {
        self.scope =
            Scope::new(namespaces.iter().map(|name| (*name).into()), self.parsed(label_selector).unwrap_or_default());
        self
    }

    /// Which updates wake an object. The default is generation, labels and annotations.
    pub fn predicates(mut self, predicates: impl IntoIterator<Item = Predicate>) -> Self {
        self.setup.manifest.subject.predicates = Some(predicates.into_iter().collect());
        self
    }

    /// A further predicate, over events on its own kind and on its watches. It must be quick.
    pub fn filter(mut self, passes: impl Fn(&ObjectEvent) -> bool + Send + Sync + 'static) -> Self {
        self.filter = Some(Arc::new(passes));
        self
    }

    /// Condition types on which it overrules other writers.
    pub fn owned_conditions(mut self, types: &[&str]) -> Self {
        self.setup.manifest.conditions.owned = types.iter().map(|name| (*name).into()).collect();
        self
    }

    /// Condition types for which `True` means trouble.
    pub fn negative_conditions(mut self, types: &[&str]) -> Self {
        self.setup.manifest.conditions.negative = types.iter().map(|name| (*name).into()).collect();
        self
    }

    /// What [`Run::config`](crate::Run::config) gives.
    pub fn config(mut self, config: Map<String, Value>) -> Self {
        self.setup.config = config;
        self
    }

    /// Makes every request as this user, such as `system:serviceaccount:team-a:note`.
    pub fn impersonate(mut self, user: impl Into<String>) -> Self {
        self.user = Some(user.into());
        self
    }

    /// Runs at once. The default is 8.
    pub fn workers(mut self, workers: usize) -> Self {
        self.workers = workers;
        self
    }

    /// How often every object runs although nothing changed. The default is 10 h; zero is never.
    pub fn resync(mut self, period: Duration) -> Self {
        self.resync = period;
        self
    }

    /// The controller fails if its first lists take longer. The default is 2 min.
    pub fn cache_sync_timeout(mut self, timeout: Duration) -> Self {
        self.cache_sync_timeout = timeout;
        self
    }

    /// Cancels a run that takes longer. There is no default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Replaces the default [`Backoff`].
    pub fn rate_limiter(mut self, limiter: impl RateLimiter + 'static) -> Self {
        self.limiter = Arc::new(limiter);
        self
    }

    /// After this many retries an object is left until it next changes. The default is no end.
    pub fn max_retries(mut self, retries: u32) -> Self {
        self.max_retries = Some(retries);
        self
    }

    /// False runs it on every replica.
    pub fn leader_election(mut self, needed: bool) -> Self {
        self.needs_leadership = needed;
        self
    }

    /// It runs as soon as its caches are synced, whatever [`Engine::run`](super::Engine::run) and
    /// the election do, until it is stopped by name.
    pub fn unmanaged(mut self) -> Self {
        (self.managed, self.needs_leadership) = (false, false);
        self
    }

    /// False makes a panic end [`Engine::run`](super::Engine::run) with an error. By default it
    /// fails that run alone.
    pub fn recover_panics(mut self, recover: bool) -> Self {
        self.recover_panics = recover;
        self
    }

    /// Keeps the `gotk_*` series for each object.
    pub fn object_metrics(mut self) -> Self {
        self.object_metrics = true;
        self
    }

    /// Adds to the `fields` of every log line about an object.
    pub fn log_fields(mut self, fields: impl Fn(&Key) -> Map<String, Value> + Send + Sync + 'static) -> Self {
        self.log_fields = Some(Arc::new(fields));
        self
    }

    fn parsed<T: std::str::FromStr<Err = String>>(&mut self, text: &str) -> Option<T> {
        text.parse().map_err(|fault| self.fault.get_or_insert(fault)).ok()
    }
}

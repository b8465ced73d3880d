//! A running controller: its queue, its watch set, and the loop that hands keys to workers.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::Instant,
};

use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, watch};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use trimtab_core::{HostError, Key, Object, manifest::Watch};

use super::{
    Error, Hub, Notification,
    hub::Phase,
    journal::{Cause, Journal},
    mapper::Mapper,
    plan::Plan,
    state::ObjectState,
    tap::{Listener, Role},
    watch_set::WatchSet,
    watches::Started,
};
use crate::{
    bucket::Bucket,
    cluster::Recorder,
    queue::{Queue, Retries, Taken},
    telemetry::{ControllerMetrics, Scraped},
};

const LOG_LINES_PER_SECOND: f64 = 100.0;
const LOG_BURST: u32 = 2000;

/// How a controller's watches stand.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Health {
    /// The first lists are in. It stays true from then on.
    pub synced: bool,
    /// They took longer than allowed.
    pub overdue: bool,
    /// Why a declared watch is not running.
    pub problem: Option<HostError>,
    /// Each with its type.
    pub watches: Vec<(&'static str, Watch)>,
}

/// Status fields that the schema lacks, as learned since the kind's CRDs last changed.
#[derive(Default)]
pub(super) struct DroppedFields {
    pub crds_changed: Option<Instant>,
    pub paths: Arc<BTreeSet<Vec<String>>>,
}

pub(super) struct Controller {
    pub name: String,
    pub hub: Arc<Hub>,
    pub plan: RwLock<Arc<Plan>>,
    pub taps: Arc<WatchSet>,
    pub started: Mutex<Vec<Started>>,
    pub attaching: tokio::sync::Mutex<()>,
    pub queue: Arc<Queue<Key>>,
    pub retries: Retries<Key>,
    pub mapper: Mapper,
    pub states: Mutex<HashMap<Key, ObjectState>>,
    /// For each running key, the versions that have asked to wake it meanwhile.
    pub in_flight: Mutex<HashMap<Key, Vec<(u64, Cause)>>>,
    pub journal: Mutex<Journal>,
    /// The last versions of objects that left the cache with our finalizer on.
    pub departed: Mutex<HashMap<Key, Vec<Object>>>,
    /// Objects on which a write of ours may have landed unseen. A later run may have judged them by
    /// the version before, so their next change wakes them whatever the predicates say.
    pub unconfirmed: Mutex<HashSet<Key>>,
    pub subscriptions: AtomicUsize,
    pub dropped_fields: Mutex<DroppedFields>,
    pub health: watch::Sender<Health>,
    /// A request was forbidden since the observer last asked.
    pub denied: AtomicBool,
    /// Set by events, which must not do the work themselves, and carried out by upkeep.
    pub wake_all_wanted: AtomicBool,
    pub upkeep_due: Notify,
    pub recorder: Recorder,
    pub metrics: ControllerMetrics,
    pub log_budget: Mutex<Bucket>,
    pub runs: TaskTracker,
    pub stop: CancellationToken,
    /// Changes when the plan does, and when a worker comes free.
    capacity: watch::Sender<()>,
    busy: AtomicUsize,
}

impl Controller {
    pub fn spawn(hub: &Arc<Hub>, plan: Arc<Plan>) -> Arc<Self> {
        let name = plan.spec.name.clone();
        let metrics = hub.metrics.controller(&name);
        metrics.max_workers.set(plan.spec.workers as i64);
        hub.metrics.controllers_started.with_label_values(&[&name]).inc();
        let controller = Arc::new_cyclic(|own: &Weak<Self>| Self {
            taps: WatchSet::new(hub, &name, plan.identity.clone(), own.clone() as Weak<dyn Listener>),
            hub: hub.clone(),
            plan: RwLock::new(plan),
            started: Mutex::default(),
            attaching: tokio::sync::Mutex::default(),
            queue: Queue::new(Some(metrics.clone())),
            retries: Retries::default(),
            mapper: Mapper::default(),
            states: Mutex::default(),
            in_flight: Mutex::default(),
            journal: Mutex::default(),
            departed: Mutex::default(),
            unconfirmed: Mutex::default(),
            subscriptions: AtomicUsize::new(0),
            dropped_fields: Mutex::default(),
            health: watch::Sender::default(),
            denied: AtomicBool::new(false),
            wake_all_wanted: AtomicBool::new(false),
            upkeep_due: Notify::new(),
            recorder: Recorder::spawn(&name, hub.forwarder()),
            log_budget: Mutex::new(Bucket::new(LOG_LINES_PER_SECOND, LOG_BURST)),
            runs: TaskTracker::new(),
            stop: hub.closed.child_token(),
            capacity: watch::Sender::default(),
            busy: AtomicUsize::new(0),
            metrics,
            name,
        });
        hub.metrics.scrape(Arc::downgrade(&controller) as Weak<dyn Scraped>);
        tokio::spawn(controller.stop.clone().run_until_cancelled_owned(controller.clone().keep_up()));
        tokio::spawn(controller.stop.clone().run_until_cancelled_owned(controller.clone().dispatch()));
        tokio::spawn(controller.stop.clone().run_until_cancelled_owned(controller.clone().map_events()));
        controller
    }

    pub fn plan(&self) -> Arc<Plan> {
        self.plan.read_recursive().clone()
    }

    /// Runs under way keep the plan that they began with.
    pub fn replace_plan(&self, plan: Arc<Plan>) {
        self.metrics.max_workers.set(plan.spec.workers as i64);
        self.metrics.peak_memory.set(0);
        *self.plan.write() = plan.clone();
        self.taps.set_identity(&plan.identity);
        self.capacity.send_replace(());
        self.wake_all_soon();
    }

    /// Cancels its runs and drops its watches. Only the first call does anything.
    pub fn halt(&self, error: Option<String>) {
        let states = {
            let mut states = self.states.lock();
            if self.stop.is_cancelled() {
                return;
            }
            self.stop.cancel();
            std::mem::take(&mut *states)
        };
        self.taps.lose(|_| true);
        self.journal.lock().recorders.clear();
        states.iter().for_each(|(key, state)| state.forget_series(self, key));
        self.hub.metrics.forget_controller(&self.name);
        self.hub.metrics.controllers_stopped.with_label_values(&[&self.name]).inc();
        self.hub.notify(Notification::Stopped { controller: self.name.clone(), error });
    }

    /// The cached object, or why the cache cannot say.
    pub fn subject(&self, plan: &Plan, key: &Key) -> Result<Option<Object>, Error> {
        let tap = self.taps.find(|tap| {
            tap.view.covers(key.namespace())
                && *tap.kind() == plan.kind
                && tap.roles.read_recursive().contains(&Role::Subject)
        });
        let informer = tap.as_ref().and_then(|tap| tap.ready()).ok_or_else(|| Error::NotRunning(self.name.clone()))?;
        let found = informer.store().get(key).cloned();
        // An informer that ends empties its store, which says nothing about the objects.
        if informer.has_ended() { Err(Error::NotRunning(self.name.clone())) } else { Ok(found) }
    }

    pub fn tell_observer(&self) {
        self.plan().spec.observer.iter().for_each(|observer| observer());
    }

    pub fn note_denial(&self) {
        if !self.denied.swap(true, Ordering::Relaxed) {
            self.tell_observer();
        }
    }

    pub fn may_work(&self) -> bool {
        let plan = self.plan();
        let turn = *self.hub.phase.borrow() == Phase::Serving
            && (!plan.spec.needs_leadership || *self.hub.leadership.elected.borrow());
        (turn || !plan.spec.managed) && !plan.spec.suspended && self.health.borrow().synced
    }

    /// Waits until the controller may work and `also` holds.
    pub async fn wait_to_work(&self, also: impl Fn() -> bool) {
        if self.may_work() && also() {
            return;
        }
        let (mut phase, mut elected) = (self.hub.phase.subscribe(), self.hub.leadership.elected.subscribe());
        let (mut health, mut capacity) = (self.health.subscribe(), self.capacity.subscribe());
        while !(self.may_work() && also()) {
            tokio::select! {
                _ = phase.changed() => {}
                _ = elected.changed() => {}
                _ = health.changed() => {}
                _ = capacity.changed() => {}
            }
        }
    }

    async fn dispatch(self: Arc<Self>) {
        self.wait_to_work(|| true).await;
        self.hub.notify(Notification::Started { controller: self.name.clone() });
        loop {
            self.wait_to_work(|| self.busy.load(Ordering::Acquire) < self.plan().spec.workers).await;
            let taken = self.queue.take().await;
            if !self.may_work() {
                self.queue.add(&taken.key, taken.priority);
                continue;
            }
            let worker = Worker::occupy(self.clone());
            self.runs.spawn(self.stop.clone().run_until_cancelled_owned(Box::pin(worker.work(taken))));
        }
    }
}

/// Counts as busy until it is dropped.
struct Worker(Arc<Controller>);

impl Worker {
    async fn work(self, taken: Taken<Key>) {
        self.0.work(taken).await;
    }

    fn occupy(controller: Arc<Controller>) -> Self {
        controller.busy.fetch_add(1, Ordering::AcqRel);
        controller.metrics.active_workers.inc();
        Self(controller)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.0.busy.fetch_sub(1, Ordering::AcqRel);
        self.0.metrics.active_workers.dec();
        self.0.capacity.send_replace(());
    }
}

impl Scraped for Controller {
    fn families(&self) -> Vec<prometheus::proto::MetricFamily> {
        if self.stop.is_cancelled() {
            Vec::new()
        } else {
            self.hub.metrics.running_work(&self.name, &self.queue.running_ages())
        }
    }
}

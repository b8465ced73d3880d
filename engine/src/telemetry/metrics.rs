//! Every metric that the engine defines. The names are controller-runtime's, so that existing
//! dashboards work.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use prometheus::{
    Counter, CounterVec, Gauge, GaugeVec, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge,
    IntGaugeVec, Opts, Registry,
    core::{Collector, Desc},
    proto::MetricFamily,
};

use super::objects::ObjectMetrics;

const RECONCILE_BUCKETS: [f64; 40] = [
    0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.25, 1.5,
    1.75, 2.0, 2.5, 3.0, 3.5, 4.0, 4.5, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0, 15.0, 20.0, 25.0, 30.0, 40.0, 50.0, 60.0,
];
const QUEUE_BUCKETS: [f64; 12] = [1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0, 100.0, 1000.0];
const PROCESSED_BUCKETS: [f64; 12] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];
const REQUEST_BUCKETS: [f64; 12] = [0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0, 60.0];
const WEBHOOK_BUCKETS: [f64; 10] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0];
const RESULTS: [&str; 4] = ["success", "error", "requeue", "requeue_after"];
/// How an object's last run ended.
pub(crate) const STATES: [&str; 4] = ["done", "waiting", "failed", "stalled"];
const PRIORITIES: [&str; 2] = ["0", "-100"];

/// Where an engine's metrics go, and how they are named.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct MetricsOptions {
    /// None keeps no metrics.
    pub registry: Option<Registry>,
    /// Goes before every name, as in `myapp_`.
    pub prefix: String,
    /// Seconds, for the time that keys wait in a queue.
    pub queue_buckets: Option<Vec<f64>>,
    /// Seconds, for the time that work takes.
    pub work_buckets: Option<Vec<f64>>,
}

/// Names and registers metrics.
pub(super) struct Definer {
    registry: Registry,
    prefix: String,
}

impl Definer {
    pub fn opts(&self, name: &str, help: &str) -> Opts {
        Opts::new(format!("{}{name}", self.prefix), help)
    }

    fn register<C: Collector + Clone + 'static>(&self, collector: C) -> prometheus::Result<C> {
        self.registry.register(Box::new(collector.clone())).map(|()| collector)
    }

    fn counter(&self, name: &str, help: &str, labels: &[&str]) -> prometheus::Result<IntCounterVec> {
        self.register(IntCounterVec::new(self.opts(name, help), labels)?)
    }

    pub fn gauge(&self, name: &str, help: &str, labels: &[&str]) -> prometheus::Result<IntGaugeVec> {
        self.register(IntGaugeVec::new(self.opts(name, help), labels)?)
    }

    pub fn histogram(
        &self,
        name: &str,
        help: &str,
        labels: &[&str],
        buckets: &[f64],
    ) -> prometheus::Result<HistogramVec> {
        let opts = HistogramOpts::from(self.opts(name, help)).buckets(buckets.to_vec());
        // A vector checks its buckets only when the first series is made, and panics then.
        Histogram::with_opts(opts.clone())?;
        self.register(HistogramVec::new(opts, labels)?)
    }
}

/// Something whose series are made when they are scraped.
pub(crate) trait Scraped: Send + Sync {
    fn families(&self) -> Vec<MetricFamily>;
}

#[derive(Clone)]
struct OnScrape {
    identity: Desc,
    sources: Arc<Mutex<Vec<Weak<dyn Scraped>>>>,
}

impl Collector for OnScrape {
    fn desc(&self) -> Vec<&Desc> {
        vec![&self.identity]
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let sources: Vec<_> = self.sources.lock().iter().filter_map(Weak::upgrade).collect();
        let mut families: Vec<_> = sources.iter().flat_map(|source| source.families()).collect();
        // Two modules may give one name two types, which would spoil the whole page.
        let mut types = HashMap::new();
        families.retain(|family| {
            *types.entry(family.name().to_owned()).or_insert(family.get_field_type()) == family.get_field_type()
        });
        families
    }
}

pub(crate) struct Metrics {
    pub(super) definer: Definer,
    on_scrape: OnScrape,
    reconciles: IntCounterVec,
    errors: IntCounterVec,
    terminal_errors: IntCounterVec,
    panics: IntCounterVec,
    timeouts: IntCounterVec,
    reconcile_time: HistogramVec,
    max_workers: IntGaugeVec,
    active_workers: IntGaugeVec,
    depth: IntGaugeVec,
    adds: IntCounterVec,
    retries: IntCounterVec,
    queue_time: HistogramVec,
    work_time: HistogramVec,
    processed_time: HistogramVec,
    throttled: IntCounterVec,
    writes: IntCounterVec,
    cpu_seconds: CounterVec,
    peak_memory: IntGaugeVec,
    objects_by_state: IntGaugeVec,
    pub webhook_requests: IntCounterVec,
    pub webhook_time: HistogramVec,
    pub dropped: IntCounterVec,
    pub controllers_started: IntCounterVec,
    pub controllers_stopped: IntCounterVec,
    pub watches_started: IntCounterVec,
    pub watches_stopped: IntCounterVec,
    pub informers: IntGauge,
    pub cached_objects: IntGaugeVec,
    pub tracked_objects: IntGaugeVec,
    pub compilations: IntCounterVec,
    pub requests: IntCounterVec,
    pub request_time: HistogramVec,
    pub limiter_time: HistogramVec,
    pub leading: IntGaugeVec,
    pub lease_slow_path: IntCounterVec,
    pub objects: ObjectMetrics,
}

impl Metrics {
    pub fn new(options: &MetricsOptions) -> prometheus::Result<Self> {
        let define = Definer { registry: options.registry.clone().unwrap_or_default(), prefix: options.prefix.clone() };
        let (one, queue) = (&["controller"], &["name", "controller"]);
        let waiting = options.queue_buckets.as_deref().unwrap_or(&QUEUE_BUCKETS);
        let working = |default: &'static [f64]| options.work_buckets.as_deref().unwrap_or(default);
        let identity = Desc::new(format!("{}trimtab_scraped", define.prefix), "-".into(), Vec::new(), HashMap::new())?;
        Ok(Self {
            on_scrape: define.register(OnScrape { identity, sources: Arc::default() })?,
            reconciles: define.counter(
                "controller_runtime_reconcile_total",
                "Runs, by result.",
                &["controller", "result"],
            )?,
            errors: define.counter("controller_runtime_reconcile_errors_total", "Runs that failed or stalled.", one)?,
            terminal_errors: define.counter(
                "controller_runtime_terminal_reconcile_errors_total",
                "Runs that stalled.",
                one,
            )?,
            panics: define.counter(
                "controller_runtime_reconcile_panics_total",
                "Runs that panicked or trapped.",
                one,
            )?,
            timeouts: define.counter(
                "controller_runtime_reconcile_timeouts_total",
                "Runs that ran out of time.",
                one,
            )?,
            reconcile_time: define.histogram(
                "controller_runtime_reconcile_time_seconds",
                "Length of a run.",
                one,
                &RECONCILE_BUCKETS,
            )?,
            max_workers: define.gauge("controller_runtime_max_concurrent_reconciles", "Workers.", one)?,
            active_workers: define.gauge("controller_runtime_active_workers", "Busy workers.", one)?,
            depth: define.gauge(
                "workqueue_depth",
                "Keys that are ready to run.",
                &["name", "controller", "priority"],
            )?,
            adds: define.counter("workqueue_adds_total", "Keys that became ready.", queue)?,
            retries: define.counter("workqueue_retries_total", "Delayed adds.", queue)?,
            queue_time: define.histogram("workqueue_queue_duration_seconds", "From ready to taken.", queue, waiting)?,
            work_time: define.histogram(
                "workqueue_work_duration_seconds",
                "From taken to done.",
                queue,
                working(&QUEUE_BUCKETS),
            )?,
            processed_time: define.histogram(
                "processed_event_duration_seconds",
                "Length of a run, by success.",
                &["controller", "success"],
                working(&PROCESSED_BUCKETS),
            )?,
            throttled: define.counter("trimtab_throttled_runs_total", "Runs that were slowed by a fight.", one)?,
            writes: define.counter("trimtab_writes_total", "Writes that runs made.", one)?,
            cpu_seconds: define.register(CounterVec::new(
                define.opts("trimtab_run_cpu_seconds_total", "Processor time of modules' runs."),
                one,
            )?)?,
            peak_memory: define.gauge(
                "trimtab_run_memory_bytes",
                "The most that one run took since the last reload.",
                one,
            )?,
            objects_by_state: define.gauge(
                "trimtab_objects",
                "Objects, by how their last run ended.",
                &["controller", "state"],
            )?,
            webhook_requests: define.counter(
                "controller_runtime_webhook_requests_total",
                "Webhook requests, by status code.",
                &["webhook", "code"],
            )?,
            webhook_time: define.histogram(
                "controller_runtime_webhook_latency_seconds",
                "Length of a webhook request.",
                &["webhook"],
                &WEBHOOK_BUCKETS,
            )?,
            dropped: define.counter("trimtab_dropped_total", "Output dropped at a limit.", &["controller", "what"])?,
            controllers_started: define.counter("trimtab_controllers_started_total", "Controllers started.", one)?,
            controllers_stopped: define.counter("trimtab_controllers_stopped_total", "Controllers stopped.", one)?,
            watches_started: define.counter(
                "trimtab_watches_started_total",
                "Watches started.",
                &["controller", "type"],
            )?,
            watches_stopped: define.counter(
                "trimtab_watches_stopped_total",
                "Watches stopped.",
                &["controller", "type"],
            )?,
            informers: define.register(IntGauge::with_opts(define.opts("trimtab_informers", "Running informers."))?)?,
            cached_objects: define.gauge("trimtab_cached_objects", "Objects in caches.", &["resource", "form"])?,
            tracked_objects: define.gauge(
                "trimtab_tracked_objects",
                "Objects that a controller keeps state for.",
                one,
            )?,
            compilations: define.counter("trimtab_compilations_total", "Modules compiled.", &["result"])?,
            requests: define.counter(
                "rest_client_requests_total",
                "Requests to the API server.",
                &["code", "method", "host"],
            )?,
            request_time: define.histogram(
                "rest_client_request_duration_seconds",
                "Length of a request.",
                &["verb", "host"],
                &REQUEST_BUCKETS,
            )?,
            limiter_time: define.histogram(
                "rest_client_rate_limiter_duration_seconds",
                "Wait for the client's rate limit.",
                &["verb", "host"],
                &REQUEST_BUCKETS,
            )?,
            leading: define.gauge("leader_election_master_status", "1 while this replica leads.", &["name"])?,
            lease_slow_path: define.counter(
                "leader_election_slowpath_total",
                "Renewals that needed a read.",
                &["name"],
            )?,
            objects: ObjectMetrics::new(&define)?,
            definer: define,
        })
    }

    pub fn scrape(&self, source: Weak<dyn Scraped>) {
        let mut sources = self.on_scrape.sources.lock();
        sources.retain(|source| source.strong_count() > 0);
        sources.push(source);
    }

    /// Resolves one controller's series once, so that a run looks up no label.
    pub fn controller(&self, name: &str) -> ControllerMetrics {
        let (one, queue) = (&[name], &[name, name]);
        ControllerMetrics {
            results: RESULTS.map(|result| self.reconciles.with_label_values(&[name, result])),
            errors: self.errors.with_label_values(one),
            terminal_errors: self.terminal_errors.with_label_values(one),
            panics: self.panics.with_label_values(one),
            timeouts: self.timeouts.with_label_values(one),
            throttled: self.throttled.with_label_values(one),
            writes: self.writes.with_label_values(one),
            cpu_seconds: self.cpu_seconds.with_label_values(one),
            peak_memory: self.peak_memory.with_label_values(one),
            objects: STATES.map(|state| self.objects_by_state.with_label_values(&[name, state])),
            reconcile_time: self.reconcile_time.with_label_values(one),
            max_workers: self.max_workers.with_label_values(one),
            active_workers: self.active_workers.with_label_values(one),
            tracked_objects: self.tracked_objects.with_label_values(one),
            depth: PRIORITIES.map(|priority| self.depth.with_label_values(&[name, name, priority])),
            adds: self.adds.with_label_values(queue),
            retries: self.retries.with_label_values(queue),
            queue_time: self.queue_time.with_label_values(queue),
            work_time: self.work_time.with_label_values(queue),
            processed_time: ["false", "true"].map(|success| self.processed_time.with_label_values(&[name, success])),
        }
    }

    /// Removes a stopped controller's series, apart from the counts of starts and stops.
    pub fn forget_controller(&self, name: &str) {
        for counter in
            [&self.errors, &self.terminal_errors, &self.panics, &self.timeouts, &self.throttled, &self.writes]
        {
            counter.remove_label_values(&[name]).ok();
        }
        for gauge in [&self.max_workers, &self.active_workers, &self.tracked_objects, &self.peak_memory] {
            gauge.remove_label_values(&[name]).ok();
        }
        self.reconcile_time.remove_label_values(&[name]).ok();
        for (counter, histogram) in [(&self.adds, &self.queue_time), (&self.retries, &self.work_time)] {
            counter.remove_label_values(&[name, name]).ok();
            histogram.remove_label_values(&[name, name]).ok();
        }
        self.cpu_seconds.remove_label_values(&[name]).ok();
        for (result, state) in RESULTS.into_iter().zip(STATES) {
            self.objects_by_state.remove_label_values(&[name, state]).ok();
            self.reconciles.remove_label_values(&[name, result]).ok();
        }
        for (priority, success) in PRIORITIES.into_iter().zip(["false", "true"]) {
            self.depth.remove_label_values(&[name, name, priority]).ok();
            self.processed_time.remove_label_values(&[name, success]).ok();
        }
    }

    /// The ages, in seconds, of a controller's running work.
    pub fn running_work(&self, controller: &str, ages: &[f64]) -> Vec<MetricFamily> {
        let longest = ages.iter().copied().fold(0.0, f64::max);
        let gauges = [
            (
                "workqueue_unfinished_work_seconds",
                "Summed age of running work.",
                ages.iter().fold(0.0, |sum, age| sum + age),
            ),
            ("workqueue_longest_running_processor_seconds", "Age of the oldest running work.", longest),
        ];
        let family = |(name, help, value)| {
            let gauges = GaugeVec::new(self.definer.opts(name, help), &["name", "controller"]).ok()?;
            Gauge::set(&gauges.with_label_values(&[controller, controller]), value);
            gauges.collect().pop()
        };
        gauges.into_iter().filter_map(family).collect()
    }
}

#[derive(Clone)]
pub(crate) struct ControllerMetrics {
    /// In the order success, error, requeue, requeue after.
    pub results: [IntCounter; 4],
    pub errors: IntCounter,
    pub terminal_errors: IntCounter,
    pub panics: IntCounter,
    pub timeouts: IntCounter,
    pub throttled: IntCounter,
    pub writes: IntCounter,
    pub cpu_seconds: Counter,
    pub peak_memory: IntGauge,
    /// In the order of [`STATES`].
    pub objects: [IntGauge; 4],
    pub reconcile_time: Histogram,
    pub max_workers: IntGauge,
    pub active_workers: IntGauge,
    pub tracked_objects: IntGauge,
    /// Changes, then background work.
    pub depth: [IntGauge; 2],
    pub adds: IntCounter,
    pub retries: IntCounter,
    pub queue_time: Histogram,
    pub work_time: Histogram,
    /// Failures, then successes.
    pub processed_time: [Histogram; 2],
}

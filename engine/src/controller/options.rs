//! Settings for a whole engine.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use trimtab_core::Kind;

use crate::{cache::Source, cluster::LeaderElection, telemetry::MetricsOptions};

/// The gates that `trimtab run` knows, with their defaults.
pub(crate) fn feature_gates() -> BTreeMap<String, bool> {
    BTreeMap::from([(super::fight::GATE.into(), true)])
}

/// Settings for a whole engine. Start from `EngineOptions::default()` and set fields.
#[derive(Clone)]
#[non_exhaustive]
pub struct EngineOptions {
    /// None counts this process as elected from the start.
    pub leader_election: Option<LeaderElection>,
    /// Where metrics go.
    pub metrics: MetricsOptions,
    /// The gates that runs may ask about.
    pub feature_gates: BTreeMap<String, bool>,
    /// Kinds that the program feeds itself.
    pub sources: HashMap<Kind, Arc<dyn Source>>,
    /// How often unused watches are collected, and how long an unused informer lingers. 15 s by default.
    pub watch_collection_period: Duration,
    /// How often each informer lists again, in case etcd was restored. 1 h by default.
    pub relist_period: Duration,
    /// How long an access review is trusted. 25 s by default.
    pub access_review_period: Duration,
    /// The deadline of each request, and about the length of each watch. 30 s by default.
    pub request_timeout: Duration,
    /// Requests a second for each identity, unless the server runs API Priority and Fairness. 50 by default.
    pub qps: f64,
    /// The burst before `qps` applies. 300 by default.
    pub burst: u32,
    /// A requested requeue is stretched or shortened by up to this percentage. 5 by default.
    pub interval_jitter_percentage: u8,
    /// Keeps each run to its object's namespace and to cluster-scoped reads.
    pub no_cross_namespace_refs: bool,
    /// Where to post events, in Flux's format.
    pub events_url: Option<String>,
    /// How long running reconciles, and then tasks, get to finish on shutdown. 30 s by default.
    pub shutdown_grace: Duration,
}

impl Default for EngineOptions {
    fn default() -> Self {
        Self {
            leader_election: None,
            metrics: MetricsOptions::default(),
            feature_gates: BTreeMap::new(),
            sources: HashMap::new(),
            watch_collection_period: Duration::from_secs(15),
            relist_period: Duration::from_secs(3600),
            access_review_period: Duration::from_secs(25),
            request_timeout: Duration::from_secs(30),
            qps: 50.0,
            burst: 300,
            interval_jitter_percentage: 5,
            no_cross_namespace_refs: false,
            events_url: None,
            shutdown_grace: Duration::from_secs(30),
        }
    }
}

impl EngineOptions {
    pub(super) fn validate(&self) -> Result<(), String> {
        let periods =
            [self.watch_collection_period, self.relist_period, self.access_review_period, self.request_timeout];
        if periods.iter().any(|period| period.is_zero() || *period > trimtab_core::limits::MAX_REQUEUE) {
            return Err("each period and timeout must be above 0 and at most a year".into());
        }
        if self.qps.is_nan() || self.qps <= 0.0 || self.burst == 0 {
            return Err("the request rate and its burst must be above 0".into());
        }
        if self.interval_jitter_percentage > 99 {
            return Err("the interval jitter must be 0 to 99 percent".into());
        }
        self.leader_election.iter().try_for_each(LeaderElection::validate)
    }
}

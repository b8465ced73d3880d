//! Flux's series for each reconciled object.

use std::time::Duration;

use prometheus::{HistogramVec, IntGaugeVec};
use trimtab_core::{
    Key, Object,
    conditions::{self, READY, RECONCILING, STALLED, State},
    names,
};

use super::metrics::Definer;

const TYPES: [&str; 3] = [READY, RECONCILING, STALLED];
const STATES: [(State, &str); 3] = [(State::True, "True"), (State::False, "False"), (State::Unknown, "Unknown")];

pub(crate) struct ObjectMetrics {
    condition: IntGaugeVec,
    suspended: IntGaugeVec,
    duration: HistogramVec,
}

impl ObjectMetrics {
    pub(super) fn new(define: &Definer) -> prometheus::Result<Self> {
        let object = &["kind", "name", "namespace"];
        let buckets = prometheus::exponential_buckets(0.01, 180_000_f64.powf(1.0 / 9.0), 10)?;
        let condition_labels = &["kind", "name", "namespace", "type", "status"];
        Ok(Self {
            condition: define.gauge(
                "gotk_reconcile_condition",
                "1 for a condition's current status.",
                condition_labels,
            )?,
            suspended: define.gauge("gotk_suspend_status", "1 if the object is paused or suspended.", object)?,
            duration: define.histogram(
                "gotk_reconcile_duration_seconds",
                "Length of the object's runs.",
                object,
                &buckets,
            )?,
        })
    }

    pub fn record(&self, kind: &str, object: &Object, took: Duration) {
        let (name, namespace) = (object.key().name(), object.key().namespace().unwrap_or_default());
        let stored = conditions::read(&object.status());
        for condition in TYPES {
            let current =
                stored.iter().find(|stored| stored.name == condition).map_or(State::Unknown, |found| found.status);
            for (state, label) in STATES {
                self.condition
                    .with_label_values(&[kind, name, namespace, condition, label])
                    .set((state == current).into());
            }
        }
        let suspended = object.annotation(names::PAUSED_ANNOTATION).as_deref() == Some("true")
            || object.parse::<serde_json::Value>().is_ok_and(|tree| tree["spec"]["suspend"] == true);
        self.suspended.with_label_values(&[kind, name, namespace]).set(suspended.into());
        self.duration.with_label_values(&[kind, name, namespace]).observe(took.as_secs_f64());
    }

    pub fn forget(&self, kind: &str, key: &Key) {
        let (name, namespace) = (key.name(), key.namespace().unwrap_or_default());
        for condition in TYPES {
            for (_, label) in STATES {
                self.condition.remove_label_values(&[kind, name, namespace, condition, label]).ok();
            }
        }
        self.suspended.remove_label_values(&[kind, name, namespace]).ok();
        self.duration.remove_label_values(&[kind, name, namespace]).ok();
    }
}

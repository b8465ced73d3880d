//! Declaring a metric.

use serde::Serialize;

/// A metric that runs feed with [`Context::metric`](crate::Context::metric). The engine serves it
/// as `trimtab_guest_<name>`, with a `controller` label.
#[derive(Clone, Debug, Serialize)]
#[must_use]
pub struct Metric {
    name: &'static str,
    r#type: &'static str,
    help: &'static str,
    labels: &'static [&'static str],
    buckets: &'static [f64],
}

impl Metric {
    /// Each sample is added to it.
    pub const fn counter(name: &'static str, help: &'static str) -> Self {
        Self { name, r#type: "counter", help, labels: &[], buckets: &[] }
    }

    /// Each sample replaces its value.
    pub const fn gauge(name: &'static str, help: &'static str) -> Self {
        Self { r#type: "gauge", ..Self::counter(name, help) }
    }

    /// Each sample is counted in rising `buckets`.
    pub const fn histogram(name: &'static str, help: &'static str, buckets: &'static [f64]) -> Self {
        Self { r#type: "histogram", buckets, ..Self::counter(name, help) }
    }

    /// The labels that every sample must have.
    pub const fn labels(self, labels: &'static [&'static str]) -> Self {
        Self { labels, ..self }
    }
}

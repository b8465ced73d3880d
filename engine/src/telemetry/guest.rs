//! The metrics that a module declares.

use std::collections::HashSet;

use parking_lot::Mutex;
use prometheus::{CounterVec, GaugeVec, HistogramOpts, HistogramVec, core::Collector, proto::MetricFamily};
use trimtab_core::{
    manifest::{Metric, MetricForm},
    report::Sample,
};

use super::{Metrics, Scraped};

/// Label combinations of one controller, over all its metrics.
const MAX_SERIES: usize = 1000;

enum Series {
    Counter(CounterVec),
    Gauge(GaugeVec),
    Histogram(HistogramVec),
}

pub(crate) struct GuestMetrics {
    declared: Vec<(String, Series)>,
    in_use: Mutex<HashSet<(String, Vec<String>)>>,
}

impl GuestMetrics {
    pub fn new(metrics: &Metrics, controller: &str, declared: &[Metric]) -> prometheus::Result<Self> {
        let define = |metric: &Metric| {
            let help = if metric.help.is_empty() { "Declared by a module." } else { &metric.help };
            let opts = metrics
                .definer
                .opts(&format!("trimtab_guest_{}", metric.name), help)
                .const_label("controller", controller);
            let labels: Vec<&str> = metric.labels.iter().map(String::as_str).collect();
            let series = match metric.form {
                MetricForm::Counter => Series::Counter(CounterVec::new(opts, &labels)?),
                MetricForm::Gauge => Series::Gauge(GaugeVec::new(opts, &labels)?),
                MetricForm::Histogram => Series::Histogram(HistogramVec::new(
                    HistogramOpts::from(opts).buckets(metric.buckets.clone()),
                    &labels,
                )?),
            };
            Ok((metric.name.clone(), series))
        };
        Ok(Self { declared: declared.iter().map(define).collect::<prometheus::Result<_>>()?, in_use: Mutex::default() })
    }

    /// False if the sample was dropped.
    pub fn record(&self, Sample { name, value, labels }: Sample) -> bool {
        let Some((_, series)) = self.declared.iter().find(|(declared, _)| *declared == name) else { return false };
        let mut in_use = self.in_use.lock();
        let identity = (name, labels);
        if in_use.len() >= MAX_SERIES && !in_use.contains(&identity) {
            return false;
        }
        let recorded = match series {
            Series::Counter(all) => all.get_metric_with_label_values(&identity.1).map(|one| one.inc_by(value)),
            Series::Gauge(all) => all.get_metric_with_label_values(&identity.1).map(|one| one.set(value)),
            Series::Histogram(all) => all.get_metric_with_label_values(&identity.1).map(|one| one.observe(value)),
        };
        in_use.insert(identity);
        recorded.is_ok()
    }
}

impl Scraped for GuestMetrics {
    fn families(&self) -> Vec<MetricFamily> {
        let collect = |(_, series): &(String, Series)| match series {
            Series::Counter(all) => all.collect(),
            Series::Gauge(all) => all.collect(),
            Series::Histogram(all) => all.collect(),
        };
        self.declared.iter().flat_map(collect).collect()
    }
}

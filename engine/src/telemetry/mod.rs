//! Metric definitions and log set-up.

mod guest;
pub(crate) mod logs;
mod metrics;
mod objects;

pub(crate) use guest::GuestMetrics;
pub use metrics::MetricsOptions;
pub(crate) use metrics::{ControllerMetrics, Metrics, STATES, Scraped};

/// A registry with the series of the process itself.
pub(crate) fn process_registry() -> prometheus::Result<prometheus::Registry> {
    let (registry, runtime) = (prometheus::Registry::new(), tokio::runtime::Handle::current());
    let tasks = Box::new(move || runtime.metrics().num_alive_tasks() as f64);
    registry.register(Box::new(prometheus::PullingGauge::new("trimtab_tasks", "Live asynchronous tasks.", tasks)?))?;
    #[cfg(target_os = "linux")]
    registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
    Ok(registry)
}

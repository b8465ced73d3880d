//! What a run leaves for people: metrics, log lines, events and notifications.

use std::time::Duration;

use serde_json::{Map, Value};
use trimtab_core::{
    Key, Outcome, Verdict,
    report::{Emitted, Level},
};

use super::{
    Error, Notification,
    guarded::{PANIC, TIMEOUT},
    plan::Plan,
    running::Controller,
};

impl Controller {
    pub fn count(&self, outcome: &Outcome, took: Duration) {
        let metrics = &self.metrics;
        let failed = matches!(outcome.verdict, Verdict::Failed | Verdict::Stalled);
        let [success, error, requeue, requeue_after] = &metrics.results;
        match (outcome.verdict, outcome.after) {
            _ if failed => error.inc(),
            (_, Some(_)) => requeue_after.inc(),
            (Verdict::Waiting, None) => requeue.inc(),
            _ => success.inc(),
        }
        if failed {
            metrics.errors.inc();
            metrics.terminal_errors.inc_by((outcome.verdict == Verdict::Stalled).into());
            metrics.panics.inc_by((outcome.reason == PANIC).into());
            metrics.timeouts.inc_by((outcome.reason == TIMEOUT).into());
        }
        metrics.reconcile_time.observe(took.as_secs_f64());
        metrics.processed_time[usize::from(!failed)].observe(took.as_secs_f64());
    }

    /// Sends out a run's log lines, samples and events, each within the controller's budget.
    pub fn publish(&self, plan: &Plan, key: &Key, id: &str, outcome: Option<&Outcome>, emitted: Emitted) {
        let dropped = |what: &str, count: usize| {
            if count > 0 {
                self.hub.metrics.dropped.with_label_values(&[self.name.as_str(), what]).inc_by(count as u64);
            }
        };
        let log = |level, message: &str, error: Option<&str>, fields| {
            dropped("logs", (!self.log(plan, key, id, level, message, error, fields)).into())
        };
        for line in emitted.logs {
            log(line.level, &line.message, None, line.fields);
        }
        dropped("logs", emitted.dropped_logs);
        dropped(
            "samples",
            emitted.samples.into_iter().map(|sample| usize::from(!plan.guest_metrics.record(sample))).sum(),
        );
        let record = |event| usize::from(!self.recorder.record(event, &plan.identity, plan.leadership.clone()));
        dropped("events", emitted.events.into_iter().map(record).sum());

        let Some(outcome) = outcome else { return };
        match outcome.verdict {
            Verdict::Failed | Verdict::Stalled => {
                log(Level::Error, "the run failed", Some(outcome.shown_message()), Map::new())
            }
            _ => log(Level::Debug, outcome.shown_message(), None, Map::new()),
        }
        if outcome.verdict == Verdict::Failed && outcome.reason == PANIC {
            self.hub.notify(Notification::Panicked {
                controller: self.name.clone(),
                key: key.clone(),
                message: outcome.message.clone(),
            });
            if !plan.spec.recover_panics {
                self.hub.fail(Error::Failed(format!("controller {} {}", self.name, outcome.message)));
            }
        }
    }

    /// False if the line was dropped.
    #[allow(clippy::too_many_arguments, reason = "they are the fields of one line")]
    fn log(
        &self,
        plan: &Plan,
        key: &Key,
        id: &str,
        level: Level,
        message: &str,
        error: Option<&str>,
        mut fields: Map<String, Value>,
    ) -> bool {
        macro_rules! line {
            ($level:expr) => {{
                if !tracing::enabled!($level) {
                    return true;
                }
                if !self.log_budget.lock().take() {
                    return false;
                }
                fields.extend(plan.spec.log_fields.iter().flat_map(|more| more(key)));
                let fields = (!fields.is_empty()).then(|| Value::Object(fields).to_string());
                let (controller, namespace, name) = (self.name.as_str(), key.namespace(), key.name());
                tracing::event!($level, controller, namespace, name, reconcileID = id, error, fields, "{message}");
            }};
        }
        match level {
            Level::Trace => line!(tracing::Level::TRACE),
            Level::Debug => line!(tracing::Level::DEBUG),
            Level::Warn => line!(tracing::Level::WARN),
            Level::Error => line!(tracing::Level::ERROR),
            _ => line!(tracing::Level::INFO),
        }
        true
    }
}

//! What a run leaves for people: metrics, log lines, events and notifications.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::{Map, Value};
use trimtab_core::{
    Key, Outcome, Report, Verdict,
    report::{Emitted, Level, LogLine},
};

use super::{
    Error, Notification,
    guarded::{PANIC, TIMEOUT},
    journal::{Cause, Entry, MAX_STEPS},
    plan::Plan,
    running::Controller,
};
use crate::telemetry::logs;

/// What the worker knows of a run, beyond its report.
pub(super) struct Turn<'a> {
    pub id: &'a str,
    pub cause: Cause,
    pub attempt: u32,
    pub began_ms: u64,
    pub took: Duration,
    /// The delay before the next run, if a timer is set.
    pub next: Option<Duration>,
}

impl Controller {
    /// Counts a run, and moves its steps into the journal.
    pub fn account(&self, plan: &Plan, report: &mut Report, turn: Turn) {
        let (metrics, cost) = (&self.metrics, report.cost);
        let writes = report.steps.iter().filter(|step| step.wrote()).count();
        self.count(&report.outcome, turn.took);
        metrics.writes.inc_by(writes as u64);
        metrics.cpu_seconds.inc_by(cost.cpu_time.as_secs_f64());
        metrics.peak_memory.set(metrics.peak_memory.get().max(cost.memory_bytes as i64));
        let (mut steps, began) = (
            std::mem::take(&mut report.steps),
            jiff::Timestamp::from_millisecond(turn.began_ms as i64).unwrap_or_default(),
        );
        let steps_not_shown = steps.len().saturating_sub(MAX_STEPS);
        if steps_not_shown > 0 {
            // Writes and failures say the most, so the others make room.
            let mut excess = steps_not_shown;
            steps.retain(|step| {
                step.wrote() || step.error.is_some() || excess.checked_sub(1).map(|less| excess = less).is_none()
            });
            steps.truncate(MAX_STEPS);
            steps.shrink_to_fit();
        }
        let entry = Arc::new(Entry {
            object: plan.kind.at(report.subject.key()),
            reconcile_id: turn.id.into(),
            began,
            seconds: turn.took.as_secs_f64(),
            attempt: turn.attempt,
            cause: Some(turn.cause),
            steps,
            steps_not_shown,
            outcome: (&report.outcome).into(),
            next_run: turn.next.and_then(|delay| began.checked_add(turn.took + delay).ok()),
        });
        if self.hub.runs.receiver_count() > 0 {
            self.hub.runs.send((self.name.clone(), entry.clone())).ok();
        }
        let failed = matches!(report.outcome.verdict, Verdict::Failed | Verdict::Stalled);
        let (amounts, now) = ([1.0, f64::from(failed), writes as f64, cost.cpu_time.as_secs_f64()], Instant::now());
        let mut journal = self.journal.lock();
        journal.rates.iter_mut().zip(amounts).for_each(|(rate, amount)| rate.add(amount, now));
        journal.enter(report.subject.key(), entry);
    }

    /// Moves an object from one state's count to another's.
    pub fn recount(&self, before: Option<Verdict>, after: Option<Verdict>) {
        let count = |verdict: Option<Verdict>| self.metrics.objects.get(verdict? as usize);
        count(before).inspect(|count| count.dec());
        count(after).inspect(|count| count.inc());
    }

    fn count(&self, outcome: &Outcome, took: Duration) {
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
        let log = |level, message: &str, error: Option<&str>, mut fields: Map<String, Value>| {
            if !logs::is_enabled(level) {
                return;
            }
            if !self.log_budget.lock().take() {
                return dropped("logs", 1);
            }
            fields.extend(plan.spec.log_fields.iter().flat_map(|more| more(key)));
            logs::relay(&self.name, key, id, error, LogLine { level, message: message.into(), fields });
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
}

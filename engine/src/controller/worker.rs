//! One run of one key, and acting on its report.

use std::{collections::HashSet, sync::Arc, time::Duration};

use tokio::time::Instant;
use trimtab_core::{
    Backend, HostError, Input, Key, Object, Outcome, Parting, Reconciler, Report, Run, Verdict,
    limits::MAX_REQUEUE,
    recording::Record,
    report::{Event, Severity},
};

use super::{
    Notification, fight,
    guarded::Guarded,
    journal::Cause,
    live::{Live, Trace},
    output::Turn,
    plan::Plan,
    running::Controller,
    wake::concerns,
};
use crate::queue::{Priority, Taken};

/// How often an object runs if it read something that its identity may get and not watch.
const POLL_PERIOD: Duration = Duration::from_secs(60);
const MAX_DROPPED_FIELDS: usize = 1000;

/// Delivers the wakes that came during a run when it ends, however it ends.
struct Flight<'a> {
    controller: &'a Controller,
    key: &'a Key,
    own_versions: HashSet<u64>,
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        let marks = self.controller.in_flight.lock().remove(self.key).unwrap_or_default();
        if let Some((_, cause)) = marks.into_iter().find(|(mark, _)| !self.own_versions.contains(mark)) {
            self.controller.wake(self.key, Priority::Change, None, cause);
        }
    }
}

/// A run's input, with a fresh clock reading, seed and id.
pub(crate) fn new_input(subject: Object) -> Input {
    let mut seed = [0; 32];
    crate::fill_random(&mut seed);
    let mut input = Input::new(subject, jiff::Timestamp::now().as_millisecond().unsigned_abs(), seed);
    input.reconcile_id = crate::uuid();
    input
}

impl Controller {
    pub async fn work(self: &Arc<Self>, taken: Taken<Key>) {
        let (plan, key) = (self.plan(), &taken.key);
        self.in_flight.lock().insert(key.clone(), Vec::new());
        let mut flight = Flight { controller: self, key, own_versions: HashSet::new() };
        if self.departed.lock().contains_key(key) && !Box::pin(self.settle_departures(&plan, key)).await {
            return;
        }
        match self.subject(&plan, key) {
            Ok(Some(subject)) if concerns(&plan, &subject) => {
                flight.own_versions = self.reconcile(&plan, subject, taken.priority).await
            }
            Ok(None) => Box::pin(self.see_off(&plan, key)).await,
            // The tap that is missing wakes every object when it is back.
            _ => self.forget(key),
        }
    }

    /// Returns the versions that only this run's writes made.
    async fn reconcile(self: &Arc<Self>, plan: &Arc<Plan>, subject: Object, priority: Priority) -> HashSet<u64> {
        let (key, began) = (subject.key().clone(), Instant::now());
        let mut input = new_input(subject);
        let timing = self.recall(plan, &mut input);
        if let Some(wait) = timing.not_before.map(|at| at - began).filter(|wait| !wait.is_zero()) {
            self.queue.add_after(&key, priority, wait);
            return Default::default();
        }
        let (id, was_throttled) = (input.reconcile_id.clone(), input.throttled.is_some());
        let live = Live::new(self, plan, Some(&key));
        let (attempt, began_ms) = (input.attempt, input.now_ms);
        let (cause, recorders) = self.journal.lock().begin(&key);
        let record = (!recorders.is_empty()).then(|| Arc::new(Record::new(live.clone(), &input)));
        let backend = record.clone().map_or(live.clone() as Arc<dyn Backend>, |record| record);
        let mut report = trimtab_core::execute(&Guarded(&plan.spec), backend, plan.setup.clone(), input).await;
        let mut trace = live.close();

        self.learn_dropped_fields(plan, &mut report);
        let by_timer = timing.timer_due.is_some_and(|due| due <= began);
        let next = self.schedule(plan, &key, &report.outcome, &trace, priority);
        let complaint = self.remember(plan, &mut report, &mut trace, by_timer, next, began.elapsed());
        if let Some(complaint) = complaint {
            // The first of these puts up the condition, and the last takes it down.
            self.queue.add_after(&key, priority, if was_throttled { fight::TRUCE } else { fight::PAUSE });
            report.emitted.events.extend((!was_throttled).then(|| warning(plan, &report.subject, "Fight", &complaint)));
        }
        let unprompted = match (by_timer, attempt) {
            (false, _) => Cause::Sweep,
            (true, 1) => Cause::Timer,
            (true, _) => Cause::Retry,
        };
        let turn = Turn { id: &id, cause: cause.unwrap_or(unprompted), attempt, began_ms, took: began.elapsed(), next };
        self.account(plan, &mut report, turn);
        if let Some(recording) = record.map(|record| record.finish(&plan.setup, &report.outcome)) {
            recorders.into_iter().for_each(|recorder| drop(recorder.send(recording.clone())));
        }
        self.publish(plan, &key, &id, Some(&report.outcome), report.emitted);
        trace.own_versions
    }

    /// The object is not in the cache: it was deleted, or it left the scope.
    async fn see_off(self: &Arc<Self>, plan: &Arc<Plan>, key: &Key) {
        if !plan.spec.reports_gone {
            return self.forget(key);
        }
        self.journal.lock().forget(key);
        if self.states.lock().contains_key(key) {
            self.forget(key);
        }
        let live = Live::new(self, plan, None);
        let input = new_input(Object::placeholder(key));
        let id = input.reconcile_id.clone();
        let run = Run::read_only(live.clone(), plan.setup.clone(), input);
        let outcome = Guarded(&plan.spec)
            .gone(&run)
            .await
            .unwrap_or_else(|error| Outcome::failed(error.message).reason(error.reason));
        self.schedule(plan, key, &outcome, &live.close(), Priority::Change);
        let report = run.into_report(outcome);
        self.publish(plan, key, &id, Some(&report.outcome), report.emitted);
    }

    /// Sees to objects that left with our finalizer on, before any namesake runs. False if that
    /// failed and will be tried again.
    async fn settle_departures(self: &Arc<Self>, plan: &Arc<Plan>, key: &Key) -> bool {
        let mut pending = self.departed.lock().remove(key).unwrap_or_default();
        while let Some(last) = pending.last() {
            let live = Live::new(self, plan, None);
            if let Err(error) = self.settle_departure(plan, &live, last).await {
                self.departed.lock().entry(key.clone()).or_default().extend(pending);
                let failure = Outcome::failed(error.message).reason(error.reason);
                self.schedule(plan, key, &failure, &live.close(), Priority::Change);
                self.publish(plan, key, &crate::uuid(), Some(&failure), Default::default());
                return false;
            }
            pending.pop();
        }
        true
    }

    async fn settle_departure(&self, plan: &Plan, live: &Arc<Live>, last: &Object) -> trimtab_core::Result<()> {
        let resource = self.taps.resolve(&plan.kind).await?;
        let input = match plan.identity.get(&resource, last.key(), None).await?.filter(|now| now.uid() == last.uid()) {
            Some(now) if !plan.spec.scope.labels.matches_labels(&now) => {
                Input { parting: Some(Parting::HandedOn), ..new_input(now) }
            }
            None if !last.is_deleting() => Input { parting: Some(Parting::Vanished), ..new_input(last.clone()) },
            _ => return Ok(()),
        };
        match trimtab_core::execute(&Guarded(&plan.spec), live.clone(), plan.setup.clone(), input).await.outcome {
            outcome if outcome.verdict == Verdict::Done => Ok(()),
            outcome => Err(HostError::unavailable(outcome.message)),
        }
    }

    /// Sets the key's timer, and returns its delay.
    fn schedule(
        &self,
        plan: &Plan,
        key: &Key,
        outcome: &Outcome,
        trace: &Trace,
        priority: Priority,
    ) -> Option<Duration> {
        let spread = if outcome.exact { 0.0 } else { f64::from(self.hub.options.interval_jitter_percentage) / 100.0 };
        let mut delay = outcome
            .after
            .map(|after| after.min(MAX_REQUEUE).mul_f64(1.0 + spread * (2.0 * rand::random::<f64>() - 1.0)));
        match outcome.verdict {
            Verdict::Failed if plan.spec.max_retries.is_some_and(|max| self.retries.count(key) >= max) => {
                self.retries.forget(key);
                let error = outcome.shown_message().into();
                self.hub.notify(Notification::RetriesExhausted {
                    controller: self.name.clone(),
                    key: key.clone(),
                    error,
                });
                return None;
            }
            Verdict::Failed => delay = outcome.after.max(Some(self.retries.fail(key, &*plan.spec.limiter))),
            Verdict::Stalled => {}
            _ => self.retries.forget(key),
        }
        if trace.must_poll && outcome.verdict != Verdict::Failed {
            delay = Some(delay.map_or(POLL_PERIOD, |delay| delay.min(POLL_PERIOD)));
        }
        if let Some((pause, _)) = trace.overloaded {
            delay = delay.filter(|_| outcome.verdict == Verdict::Failed).max(Some(pause));
        }
        let delay = delay?.min(MAX_REQUEUE);
        self.queue.add_after(key, priority, delay);
        Some(delay)
    }

    fn learn_dropped_fields(&self, plan: &Plan, report: &mut Report) {
        for path in std::mem::take(&mut report.dropped_fields) {
            let field = format!("status.{}", path.join("."));
            let paths = &mut self.dropped_fields.lock().paths;
            if paths.len() < MAX_DROPPED_FIELDS && !paths.contains(&path) {
                Arc::make_mut(paths).insert(path);
                let message =
                    format!("the schema of {} has no {field}, so the server drops it; add it to the CRD", plan.kind);
                tracing::warn!(controller = self.name, "{message}");
                report.emitted.events.push(warning(plan, &report.subject, "StatusFieldDropped", &message));
            }
        }
    }
}

fn warning(plan: &Plan, subject: &Object, reason: &str, message: &str) -> Event {
    let mut event = Event::new(plan.kind.at(subject.key()), Severity::Warning, reason, message);
    event.uid = subject.uid().into();
    event
}
